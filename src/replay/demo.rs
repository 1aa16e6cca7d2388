//! `weir demo`.

use std::io::Write;

use anyhow::Result;

use super::progress::Progress;
use super::simulation::Simulation;
use super::{generated, input, settings};
use crate::text::{counted, grouped, one_line};

/// Dollars for a million input tokens. The demo's model is made up, and so is this.
const PRICE: &str = "2.50";

#[derive(clap::Args)]
pub struct DemoArgs {
    #[arg(long, value_name = "TOKENS", default_value = "32k")]
    budget: String,
    /// Also print the whole overview that the model sees at the end
    #[arg(long)]
    show: bool,
}

pub fn demo(options: &DemoArgs) -> Result<()> {
    let config = settings(
        None,
        vec![("budget", options.budget.clone()), ("price", PRICE.into())],
    )?;
    let budget = config.routes[0].engine.policy.budget().unwrap_or_default();
    let recording = input::parse("demo".into(), &generated::conversation(), &|_| None)?;
    let mut out = std::io::stdout();
    writeln!(
        out,
        "A generated coding agent makes {} through weir's engine, under a budget of {} tokens.",
        counted(recording.len(), "request"),
        grouped(budget)
    )?;
    writeln!(
        out,
        "Its replies are scripted: no model runs, and nothing leaves this machine.\n"
    )?;
    let progress = Progress::default();
    progress.begin("demo".into(), recording.len());
    let outcome = Simulation::new(vec![config.routes[0].for_rehearsal(None, false)]).replay(
        &recording,
        recording.len(),
        || progress.tick(),
    )?;
    drop(progress);

    let score = &outcome.score;
    let most = outcome
        .sizes
        .iter()
        .map(|(sent, _)| *sent)
        .max()
        .unwrap_or(1);
    writeln!(out, "request      sent  forwarded")?;
    for (index, (sent, forwarded)) in outcome
        .sizes
        .iter()
        .enumerate()
        .filter(|(index, _)| (index + 1) % 10 == 0)
    {
        let (kept, all) = ((forwarded * 48).div_ceil(most), sent * 48 / most);
        writeln!(
            out,
            "{:7} {:>9} {:>10}  {}{}",
            index + 1,
            grouped(*sent),
            grouped(*forwarded),
            "█".repeat(kept),
            "·".repeat(all.saturating_sub(kept))
        )?;
    }
    if let Some(overview) = outcome.overview.as_ref().and_then(|text| {
        text.split_once("<weir-overview>\n")?
            .1
            .split("</weir-overview>")
            .next()
    }) {
        let shown: Vec<String> = overview
            .lines()
            .take(if options.show { usize::MAX } else { 9 })
            .map(|line| one_line(line, if options.show { usize::MAX } else { 150 }))
            .collect();
        writeln!(
            out,
            "\nIn place of the old history, the model now sees{}:\n  {}",
            if options.show {
                ""
            } else {
                " (--show prints all of it)"
            },
            shown.join("\n  ")
        )?;
    }
    writeln!(
        out,
        "\nSent {} tokens and forwarded {}, with {}. The largest request had {}.",
        grouped(score.direct.tokens),
        grouped(score.proxied.tokens),
        counted(score.proxied.compactions, "compaction"),
        grouped(score.proxied.largest)
    )?;
    writeln!(
        out,
        "Estimated cost of input at ${PRICE} a million tokens, with a prompt cache: ${:.2} directly and ${:.2} through weir ({:.0}%).",
        score.direct.dollars,
        score.proxied.dollars,
        score.bill() * 100.0,
    )?;
    Ok(())
}
