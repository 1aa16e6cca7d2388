//! `weir replay` and `weir demo`: conversations through the real proxy, against a scripted upstream.

mod bench;
mod generated;
mod input;
mod meter;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use bench::Bench;
use indicatif::{ProgressBar, ProgressStyle};
use input::Recording;
use meter::Score;

use crate::config::{self, OverviewMode, Sources};
use crate::text::{counted, grouped, one_line};

#[derive(clap::Args)]
pub struct Options {
    /// Request bodies in any of the three formats: JSON or JSON Lines, plain or gzipped.
    /// A body with a whole conversation is replayed one request at a time
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The budget to try [default: the config's, or 64k]
    #[arg(long, value_name = "TOKENS")]
    budget: Option<String>,
    /// Plan with the settings of this file's routes
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the request that the model would see instead of the figures: the last one, or with --show=N the Nth
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true)]
    show: Option<Option<usize>>,
    /// Print the figures as JSON Lines
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct DemoOptions {
    #[arg(long, value_name = "TOKENS", default_value = "32k")]
    budget: String,
    /// Also print the whole overview that the model sees at the end
    #[arg(long)]
    show: bool,
}

pub async fn run(options: &Options) -> Result<()> {
    let recordings: Vec<Recording> = options.files.iter().map(|file| input::read(file)).collect::<Result<_>>()?;
    let bench = Bench::start(settings(options.config.clone(), options.budget.clone())?).await?;
    let progress = progress_bar(recordings.iter().map(Recording::len).sum());
    let (mut total, mut out) = (Score::default(), std::io::stdout());
    let mut rows = Vec::new();
    for recording in &recordings {
        let until = options.show.flatten().unwrap_or(recording.len());
        if !(1..=recording.len()).contains(&until) {
            bail!("{} has {}; --show counts from 1", recording.name, counted(recording.len(), "request"));
        }
        let outcome = bench.replay(recording, until, || progress.inc(1)).await?;
        if options.show.is_some() {
            let pretty = serde_json::from_str::<serde_json::Value>(&outcome.last)
                .map_or(outcome.last, |body| format!("{body:#}"));
            progress.suspend(|| writeln!(out, "{pretty}"))?;
        }
        total.add(&outcome.score);
        rows.push((recording.name.as_str(), outcome.score));
    }
    progress.finish_and_clear();
    if recordings.len() > 1 {
        rows.push(("all", total));
    }
    match (options.show, options.json) {
        (Some(_), _) => {}
        (None, true) => rows.iter().try_for_each(|(name, score)| writeln!(out, "{}", score.json(name)))?,
        (None, false) => {
            writeln!(
                out,
                "{:32} {:>8} {:>13} {:>13} {:>9} {:>11} {:>5} {:>6}",
                "", "requests", "tokens sent", "forwarded", "largest", "compactions", "over", "bill"
            )?;
            for (name, score) in &rows {
                let [sent, forwarded, largest] = [score.sent, score.forwarded, score.largest].map(grouped);
                writeln!(
                    out,
                    "{:32} {:8} {sent:>13} {forwarded:>13} {largest:>9} {:11} {:5} {:6.3}",
                    one_line(name, 31),
                    score.requests,
                    score.compactions,
                    score.over,
                    score.bill()
                )?;
            }
            writeln!(
                out,
                "\nThe upstream is scripted, and overviews are extracted only. \"bill\" estimates the cost of input against\nno proxy, with a prompt cache on both sides. \"over\" counts requests above the budget."
            )?;
        }
    }
    Ok(())
}

pub async fn demo(options: &DemoOptions) -> Result<()> {
    let config = settings(None, Some(options.budget.clone()))?;
    let (budget, prices) = (config.routes[0].engine.budget.unwrap_or_default(), config.routes[0].prices);
    let recording = input::parse("demo".into(), &generated::conversation())?;
    let mut out = std::io::stdout();
    writeln!(
        out,
        "A generated coding agent makes {} through the real proxy, under a budget of {} tokens.",
        counted(recording.len(), "request"),
        grouped(budget)
    )?;
    writeln!(out, "The upstream is scripted: no model runs, and nothing leaves this machine.\n")?;
    let progress = progress_bar(recording.len());
    let outcome = Bench::start(config).await?.replay(&recording, recording.len(), || progress.inc(1)).await?;
    progress.finish_and_clear();

    let score = &outcome.score;
    let most = outcome.sizes.iter().map(|(sent, _)| *sent).max().unwrap_or(1);
    writeln!(out, "request      sent  forwarded")?;
    for (index, (sent, forwarded)) in outcome.sizes.iter().enumerate().filter(|(index, _)| (index + 1) % 10 == 0) {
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
    if let Some(overview) = outcome.overview() {
        let shown: Vec<String> = overview
            .lines()
            .take(if options.show { usize::MAX } else { 9 })
            .map(|line| one_line(line, if options.show { usize::MAX } else { 150 }))
            .collect();
        writeln!(
            out,
            "\nIn place of the old history, the model now sees{}:\n  {}",
            if options.show { "" } else { " (--show prints all of it)" },
            shown.join("\n  ")
        )?;
    }
    writeln!(
        out,
        "\nSent {} tokens and forwarded {}, with {}. The largest request had {}.",
        grouped(score.sent),
        grouped(score.forwarded),
        counted(score.compactions, "compaction"),
        grouped(score.largest)
    )?;
    writeln!(
        out,
        "Estimated cost of input at ${:.2} a million tokens, with a prompt cache: ${:.2} directly and ${:.2} through weir ({:.0}%).",
        prices.input,
        score.direct_cost,
        score.cost,
        score.bill() * 100.0,
    )?;
    Ok(())
}

fn settings(file: Option<PathBuf>, budget: Option<String>) -> Result<config::Config> {
    let mut flags = vec![("overview", OverviewMode::Extract.name().to_owned())];
    flags.extend(budget.clone().map(|budget| ("budget", budget)));
    let sources = Sources { file, flags, ignores_variables: true, tolerates_missing_keys: true };
    Ok(config::load(&sources)?.for_rehearsal(budget.is_some()))
}

fn progress_bar(requests: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:40} {pos}/{len} requests").unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(requests as u64).with_style(style)
}
