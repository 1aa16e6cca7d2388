//! `weir report`, and the line at the end of `weir run`.

use std::io::Write;

use anyhow::{Result, ensure};

use super::Place;
use super::whose::open_store;
use crate::cost::DOLLAR;
use crate::state::ledger::{Counter, Tally};
use crate::text::{counted, dollars, grouped};

#[derive(clap::Args)]
pub struct ReportArgs {
    /// Print JSON, as the dashboard's API gives it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

pub async fn run(options: ReportArgs) -> Result<()> {
    let store = open_store(&options.place.load()?, true).await?;
    ensure!(
        store.access.format() >= 3,
        "an older weir wrote this store, and kept no bill; run this one on it first"
    );
    let mut total = Tally::default();
    store
        .ledger
        .by_route()
        .await?
        .into_iter()
        .for_each(|(_, tally)| total += tally);
    let (misses, trial, mut out) = (
        store.misses.list().await?,
        store.conversations.trial().await?,
        std::io::stdout(),
    );
    if options.json {
        let tools = store.tools.by_route().await?;
        return Ok(writeln!(
            out,
            "{:#}",
            serde_json::json!({"total": total, "misses": misses, "tools": tools, "trial": trial})
        )?);
    }
    if total[Counter::Requests] == 0 {
        return Ok(writeln!(out, "No request has come through weir yet.")?);
    }
    let usage = total.billed_usage();
    let [new, read, written, output] =
        [usage.uncached(), usage.cached, usage.written, usage.output].map(grouped);
    writeln!(
        out,
        "{}\nThe provider reported {new} tokens of new input, {read} read from its cache, {written} written to it, and {output} of output.",
        saving(total).join("\n")
    )?;
    for tools in store.tools.by_route().await? {
        writeln!(out, "\n{}", crate::text::printable(&tools.summary))?;
    }
    if !misses.is_empty() {
        writeln!(out, "\nWhy the cache was missed:")?;
    }
    for missed in &misses {
        let cost = if missed.cost > 0 {
            dollars(missed.cost as f64 / DOLLAR)
        } else {
            format!("{} tokens", grouped(missed.tokens as usize))
        };
        let place = if missed.place.is_empty() {
            String::new()
        } else {
            format!(" The latest differed at {}.", missed.place)
        };
        writeln!(
            out,
            "  {cost} in {}. {}{place}",
            counted(missed.requests as usize, "request"),
            missed.advice()
        )?;
    }
    if trial.with_weir.conversations + trial.held_out.conversations == 0 {
        return Ok(writeln!(
            out,
            "\nTo measure the saving instead of estimating it, start weir with --holdout 50%."
        )?);
    }
    writeln!(out, "\nThe trial: {}", trial.summary)?;
    for (name, ratio, figures) in [
        (
            "Requests",
            trial.requests,
            [trial.with_weir.requests, trial.held_out.requests],
        ),
        (
            "Errors",
            trial.errors,
            [trial.with_weir.errors, trial.held_out.errors],
        ),
    ] {
        let each = ratio
            .map(|ratio| format!(" A conversation with weir has {ratio} as many."))
            .unwrap_or_default();
        writeln!(
            out,
            "{name}: {} with weir, and {} without.{each}",
            figures[0], figures[1]
        )?;
    }
    Ok(())
}

/// What was billed, and what weir saved or lost by estimate, in sentences.
pub fn saving(total: Tally) -> Vec<String> {
    let count = |number: i64| grouped(number.unsigned_abs() as usize);
    let (requests, is_observed) = (
        counted(total[Counter::Requests] as usize, "request"),
        total[Counter::Observed] > 0,
    );
    let (verbs, tokens, saved) = match is_observed {
        false => (
            ["saved", "lost", "added"],
            total.tokens_saved(),
            total.dollars_saved(),
        ),
        true => (
            ["would have saved", "would have lost", "would have added"],
            total[Counter::WouldSaveTokens],
            total.dollars(Counter::WouldSaveCost),
        ),
    };
    if !total.has_price() {
        let change = if tokens < 0 {
            format!("{} {} tokens to", verbs[2], count(tokens))
        } else {
            format!(
                "{} {} of {} input tokens in",
                verbs[0],
                count(tokens),
                count(total[Counter::Received])
            )
        };
        return vec![format!(
            "weir {change} {requests}. The model has no known price; give one with --price."
        )];
    }
    let billed = total.dollars(Counter::BilledCost);
    let guessed = match total[Counter::GuessedCalls] {
        0 => String::new(),
        calls => format!(
            " {} of that is an estimate, for {} without a usage.",
            dollars(total.dollars(Counter::GuessedCost)),
            counted(calls as usize, "call")
        ),
    };
    let share = saved.abs()
        / (billed + total.dollars_saved())
            .max(saved.abs())
            .max(f64::MIN_POSITIVE)
        * 100.0;
    let own = total.dollars(Counter::CostOwn);
    let outcome = match total[Counter::Compactions] + total[Counter::WouldCompact] {
        _ if saved >= 0.0 => {
            format!(
                "{} {} ({share:.0}%) against the client alone, net of its own calls.",
                verbs[0],
                dollars(saved)
            )
        }
        0 if own < -saved / 2.0 => format!(
            "{} {} ({share:.0}%) on what it adds to each request: nothing was long enough to cut.",
            verbs[1],
            dollars(-saved)
        ),
        cuts => format!(
            "{} {} ({share:.0}%): {} and {} of its own calls were not repaid.",
            verbs[1],
            dollars(-saved),
            counted(cuts as usize, "compaction"),
            dollars(own)
        ),
    };
    vec![
        format!(
            "{} billed for {requests}, at API prices.{guessed}",
            dollars(billed)
        ),
        format!("By estimate, weir {outcome}"),
    ]
}
