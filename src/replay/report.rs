//! What a replay prints: the figures for each budget, and which budget to take.

use std::io::{self, Write};

use serde_json::json;

use super::meter::{Score, Side};
use crate::config::Allowance;
use crate::text::{counted, grouped, one_line};

/// A budget is not recommended where more edits than this share would be made without their text in view.
const MOST_BLIND_EDITS: f64 = 0.15;
/// A smaller budget is recommended over a larger one only if it saves this much more of the bill.
const LEAST_GAIN: f64 = 0.03;

/// One budget, with its score on each recording.
pub struct Trial {
    /// `None` for the config's own.
    pub allowance: Option<Allowance>,
    /// As a flag, such as `--history 32k`.
    pub flag: String,
    pub scores: Vec<(String, Score)>,
}

impl Trial {
    fn total(&self) -> Score {
        let mut total = Score::default();
        self.scores.iter().for_each(|(_, score)| total.add(score));
        total
    }

    fn rows(&self) -> impl Iterator<Item = (&str, Score)> {
        self.scores
            .iter()
            .map(|(name, score)| (&**name, *score))
            .chain((self.scores.len() > 1).then(|| ("all", self.total())))
    }
}

pub fn flag(allowance: Allowance) -> String {
    let (name, tokens) = match allowance {
        Allowance::Budget(tokens) => ("budget", tokens),
        Allowance::History(tokens) => ("history", tokens),
        Allowance::Auto => return "--history auto".into(),
    };
    if tokens % 1000 == 0 { format!("--{name} {}k", tokens / 1000) } else { format!("--{name} {tokens}") }
}

pub fn json(trials: &[Trial], out: &mut impl Write) -> io::Result<()> {
    let best = recommended(trials);
    for trial in trials {
        for (name, score) in trial.rows() {
            let mut row = score.json(name);
            match trial.allowance {
                Some(Allowance::Budget(tokens)) => row["budget"] = json!(tokens),
                Some(Allowance::History(tokens)) => row["history"] = json!(tokens),
                Some(Allowance::Auto) => row["history"] = json!("auto"),
                None => {}
            }
            row["recommended"] = json!(best.is_some_and(|best| std::ptr::eq(best, trial)));
            writeln!(out, "{row}")?;
        }
    }
    Ok(())
}

/// `agent` is the command whose logs these are.
pub fn text(trials: &[Trial], agent: Option<&str>, out: &mut impl Write) -> io::Result<()> {
    if let [only] = trials {
        by_recording(only, out)?;
    }
    let Some(first) = trials.first().map(Trial::total) else { return Ok(()) };
    let cost = |side: Side| if first.has_price() { format!("${:.2}", side.dollars) } else { grouped(side.tokens) };
    let blind = |side: Side| format!("{} of {}", side.blind_edits, first.edits);
    let mut line = |cells: [&str; 6]| {
        writeln!(
            out,
            "{:18} {:>13} {:>13} {:>6} {:>12} {:>18}",
            cells[0], cells[1], cells[2], cells[3], cells[4], cells[5]
        )
    };
    line([
        "",
        if first.has_price() { "input cost" } else { "tokens" },
        "saved",
        "",
        "compactions",
        "edits out of view",
    ])?;
    line(["without weir", &cost(first.direct), "", "", &first.direct.compactions.to_string(), &blind(first.direct)])?;
    for (trial, total) in trials.iter().map(|trial| (trial, trial.total())) {
        let share = format!("{:.0}%", (1.0 - total.bill()) * 100.0);
        line([
            &trial.flag,
            &cost(total.proxied),
            &saved(&total),
            &share,
            &total.proxied.compactions.to_string(),
            &blind(total.proxied),
        ])?;
    }
    writeln!(
        out,
        "\n{} in {}, against a scripted upstream, with a prompt cache on both sides.\n\
         Overviews are extracted only. An edit is out of view where the text that it replaces had left the request.",
        counted(first.requests, "request"),
        counted(trials[0].scores.len(), "recording")
    )?;
    if first.unpriced > 0 {
        let requests = counted(first.unpriced, "request");
        writeln!(
            out,
            "No price is known for the model of {requests}; give one with --price. Percentages assume the usual cache discount."
        )?;
    }
    writeln!(out, "\n{}", advice(trials, agent))
}

fn by_recording(trial: &Trial, out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        "{:32} {:>8} {:>13} {:>13} {:>9} {:>11} {:>5} {:>6}",
        "", "requests", "tokens sent", "forwarded", "largest", "compactions", "over", "bill"
    )?;
    for (name, score) in trial.rows() {
        let [sent, forwarded, largest] =
            [score.direct.tokens, score.proxied.tokens, score.proxied.largest].map(grouped);
        let (name, Score { requests, over, .. }, compactions) = (one_line(name, 31), score, score.proxied.compactions);
        writeln!(
            out,
            "{name:32} {requests:8} {sent:>13} {forwarded:>13} {largest:>9} {compactions:11} {over:5} {:6.3}",
            score.bill()
        )?;
    }
    writeln!(
        out,
        "\"bill\" is the cost of input as a share of that without weir. \"over\" counts requests above the budget.\n"
    )
}

fn saved(score: &Score) -> String {
    let (dollars, [direct, proxied]) =
        (score.direct.dollars - score.proxied.dollars, [score.direct.tokens, score.proxied.tokens]);
    match score.has_price() {
        true => format!("{}${:.2}", if dollars < 0.0 { "-" } else { "" }, dollars.abs()),
        false => format!("{}{}", if proxied > direct { "-" } else { "" }, grouped(direct.abs_diff(proxied))),
    }
}

fn recommended(trials: &[Trial]) -> Option<&Trial> {
    let saving = || {
        trials
            .iter()
            .map(|trial| (trial, trial.total()))
            .filter(|(_, total)| total.bill() < 1.0 && total.over * 20 <= total.requests)
    };
    let keeps_edits = |total: &Score| total.proxied.blind_edits as f64 <= MOST_BLIND_EDITS * total.edits as f64;
    let least = saving().filter(|(_, total)| keeps_edits(total)).map(|(_, total)| total.bill()).reduce(f64::min);
    let is_good = |total: &Score| least.is_none_or(|least| keeps_edits(total) && total.bill() <= least + LEAST_GAIN);
    saving().filter(|(_, total)| is_good(total)).max_by_key(|(_, total)| total.proxied.largest).map(|(trial, _)| trial)
}

fn advice(trials: &[Trial], agent: Option<&str>) -> String {
    let Some(trial) = recommended(trials) else {
        return match trials.iter().any(|trial| trial.total().over > 0) {
            true => {
                "Recommended: none of these, since too many requests stay over the budget. Try --history 32k.".into()
            }
            false => "Recommended: none of these, since they save nothing. weir saves on runs that outgrow the budget."
                .into(),
        };
    };
    let (flag, total) = (&trial.flag, trial.total());
    let command = agent.map_or(format!("weir serve {flag} --upstream URL"), |agent| format!("weir run {flag} {agent}"));
    let caution = match total.proxied.blind_edits as f64 > MOST_BLIND_EDITS * total.edits as f64 {
        true => " It leaves many edits out of view, so try a larger one too.",
        false => "",
    };
    format!("Recommended: {flag}, which saves {:.0}%.{caution}\n    {command}", (1.0 - total.bill()) * 100.0)
}
