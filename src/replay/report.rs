//! What a replay prints: the figures for each budget, and which budget to take.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;

use super::score::{Score, Side, ToolUse};
use crate::config::Allowance;
use crate::text::{counted, dollars, grouped, one_line, printable};

/// A budget is not recommended where more edits than this share would be made without their text in view.
const MOST_BLIND_EDITS: f64 = 0.15;
/// A setting has to save this share of the bill, and that much more than one that cuts less.
const LEAST_GAIN: f64 = 0.03;
/// Fewer requests than this are no evidence, and fewer edits say nothing for a history below the usual.
const FEWEST_REQUESTS: usize = 100;
const FEWEST_EDITS: usize = 20;
const USUAL_HISTORY: usize = 32_000;

/// One budget, with its score on each recording.
pub struct Trial {
    /// `None` for the config's own.
    pub allowance: Option<Allowance>,
    pub keeps_warm: bool,
    /// As a flag, such as `--history 32k`.
    pub flag: String,
    pub scores: Vec<(String, Score)>,
    pub tools: ToolUse,
}

impl Trial {
    pub fn new(allowance: Option<Allowance>, keeps_warm: bool, config: Option<&Path>) -> Self {
        let own = || {
            printable(&format!(
                "--config {}",
                config.unwrap_or(Path::new("")).display()
            ))
        };
        let flag = allowance.map_or_else(own, flag) + if keeps_warm { " --keep-warm" } else { "" };
        Self {
            allowance,
            keeps_warm,
            flag,
            scores: Vec::new(),
            tools: ToolUse::default(),
        }
    }

    /// Whether it is known to leave the model what it works from.
    fn keeps_enough(&self, total: &Score) -> bool {
        match self.allowance {
            _ if total.edits >= FEWEST_EDITS => {
                total.proxied.blind_edits as f64 <= MOST_BLIND_EDITS * total.edits as f64
            }
            Some(Allowance::Budget(tokens) | Allowance::History(tokens)) => tokens >= USUAL_HISTORY,
            _ => true,
        }
    }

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

fn flag(allowance: Allowance) -> String {
    let (name, tokens) = match allowance {
        Allowance::Budget(tokens) => ("budget", tokens),
        Allowance::History(tokens) => ("history", tokens),
        Allowance::Auto => return "--history auto".into(),
    };
    if tokens % 1000 == 0 {
        format!("--{name} {}k", tokens / 1000)
    } else {
        format!("--{name} {tokens}")
    }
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
            if !trial.tools.called.is_empty() {
                let ToolUse {
                    tokens,
                    is_deferred,
                    ..
                } = trial.tools;
                row["tools"] = json!({"deferred": is_deferred, "tokens": tokens, "never_called": trial.tools.never_called()});
            }
            row["keep_warm"] = json!(trial.keeps_warm);
            row["recommended"] = json!(best.is_some_and(|best| std::ptr::eq(best, trial)));
            writeln!(out, "{row}")?;
        }
    }
    Ok(())
}

/// `agents` are the commands whose logs these are.
pub fn text(
    trials: &[Trial],
    agents: &BTreeSet<Option<&str>>,
    out: &mut impl Write,
) -> io::Result<()> {
    if let [only] = trials {
        by_recording(only, out)?;
    }
    let Some(first) = trials.first().map(Trial::total) else {
        return Ok(());
    };
    let cost = |side: Side| {
        if first.has_price() {
            dollars(side.dollars)
        } else {
            grouped(side.tokens)
        }
    };
    let blind = |side: Side| format!("{} of {}", side.blind_edits, first.edits);
    let mut line = |cells: [&str; 6]| {
        writeln!(
            out,
            "{:27} {:>13} {:>13} {:>6} {:>12} {:>18}",
            cells[0], cells[1], cells[2], cells[3], cells[4], cells[5]
        )
    };
    line([
        "",
        if first.has_price() { "cost" } else { "tokens" },
        "saved",
        "",
        "compactions",
        "edits out of view",
    ])?;
    line([
        "without weir",
        &cost(first.direct),
        "",
        "",
        &first.direct.compactions.to_string(),
        &blind(first.direct),
    ])?;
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
        "\n{} in {}. The cost without weir is what their usage adds up to, where they have one. The cost with weir is an\n\
 estimate, with notes and files read again. An edit is out of view where the text that it replaces had left the request.",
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
    let (tools, unused) = (&trials[0].tools, trials[0].tools.never_called());
    if !tools.called.is_empty() {
        let (verb, tokens) = (
            if tools.is_deferred {
                "keeps"
            } else {
                "would keep"
            },
            grouped(tools.tokens),
        );
        writeln!(
            out,
            "\n--defer-tools {verb} {tokens} tokens out of these requests."
        )?;
        let (declared, names) = (
            counted(tools.called.len(), "tool"),
            one_line(&unused.join(", "), 300),
        );
        writeln!(out, "Never called, {} of {declared}: {names}", unused.len())?;
    }
    writeln!(out, "\n{}", advice(trials, agents))
}

fn by_recording(trial: &Trial, out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        "{:32} {:>8} {:>13} {:>13} {:>9} {:>11} {:>5} {:>6}",
        "", "requests", "tokens sent", "forwarded", "largest", "compactions", "over", "bill"
    )?;
    for (name, score) in trial.rows() {
        let [sent, forwarded, largest] = [
            score.direct.tokens,
            score.proxied.tokens,
            score.proxied.largest,
        ]
        .map(grouped);
        let (name, Score { requests, over, .. }, compactions) =
            (one_line(name, 31), score, score.proxied.compactions);
        writeln!(
            out,
            "{name:32} {requests:8} {sent:>13} {forwarded:>13} {largest:>9} {compactions:11} {over:5} {:6.3}",
            score.bill()
        )?;
    }
    writeln!(
        out,
        "\"bill\" is the cost as a share of that without weir. \"over\" counts requests above the budget.\n"
    )
}

fn saved(score: &Score) -> String {
    let [direct, proxied] = [score.direct.tokens, score.proxied.tokens];
    match score.has_price() {
        true => dollars(score.direct.dollars - score.proxied.dollars),
        false => format!(
            "{}{}",
            if proxied > direct { "-" } else { "" },
            grouped(direct.abs_diff(proxied))
        ),
    }
}

/// Of those that are about as cheap as the cheapest, the one that leaves the most and does without pings.
fn recommended(trials: &[Trial]) -> Option<&Trial> {
    let is_sound = |(trial, total): &(&Trial, Score)| {
        total.requests >= FEWEST_REQUESTS
            && total.bill() <= 1.0 - LEAST_GAIN
            && total.over * 20 <= total.requests
            && trial.keeps_enough(total)
    };
    let sound = || {
        trials
            .iter()
            .map(|trial| (trial, trial.total()))
            .filter(is_sound)
    };
    let least = sound().map(|(_, total)| total.bill()).reduce(f64::min)?;
    let cheap = sound().filter(|(_, total)| total.bill() <= least + LEAST_GAIN);
    cheap
        .max_by_key(|(trial, total)| {
            (
                !trial.keeps_warm,
                trial.allowance == Some(Allowance::Auto),
                total.proxied.largest,
            )
        })
        .map(|(trial, _)| trial)
}

fn advice(trials: &[Trial], agents: &BTreeSet<Option<&str>>) -> String {
    let Some(trial) = recommended(trials) else {
        let totals = || trials.iter().map(Trial::total);
        let reason = if totals().all(|total| total.requests < FEWEST_REQUESTS) {
            format!("since fewer than {FEWEST_REQUESTS} requests are too little to go by.")
        } else if totals().all(|total| total.bill() > 1.0 - LEAST_GAIN) {
            "since weir would not pay on these runs. It saves on runs whose history grows long."
                .into()
        } else if totals().any(|total| total.over > 0) {
            "since too many requests stay over the budget. Try --history auto.".into()
        } else {
            "since those that save are not shown to leave the model enough. Try --history auto."
                .into()
        };
        return format!("Recommended: none of these, {reason}");
    };
    let flag = &trial.flag;
    let command = |agent: &Option<&str>| match agent {
        Some(agent) => format!("\n    weir run {flag} {agent}"),
        None => format!("\n    weir serve {flag} --upstream URL"),
    };
    format!(
        "Recommended: {flag}, which saves {:.0}%.{}",
        (1.0 - trial.total().bill()) * 100.0,
        agents.iter().map(command).collect::<String>()
    )
}
