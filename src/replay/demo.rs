//! `weir demo`: replays a generated conversation, and draws what weir would forward of it.

use std::io::{self, Write};

use anyhow::Result;

use super::progress::Progress;
use super::score::Score;
use super::settings::offline_sources;
use super::simulation::{Outcome, Simulation};
use super::{generated, input};
use crate::config;
use crate::text::{counted, grouped, one_line};

/// The chart has a bar for one request in this many, and its longest bar has this many cells.
const REQUESTS_PER_BAR: usize = 10;
const LONGEST_BAR: usize = 48;
/// Without `--show`, the overview is cut to this many lines of this many characters.
const SAMPLE_LINES: usize = 9;
const SAMPLE_WIDTH: usize = 150;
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
    let mut sources = offline_sources();
    sources.add_flag("budget", Some(&options.budget));
    sources.add_flag("price", Some(PRICE));
    let route = config::load(&sources)?.routes[0].for_rehearsal(None, false);
    let recording = input::parse("demo".into(), &generated::conversation(), &|_| None)?;
    let mut out = io::stdout();
    writeln!(
        out,
        "A generated coding agent makes {} through weir's engine, under a budget of {} tokens.",
        counted(recording.len(), "request"),
        grouped(route.engine.policy.budget().unwrap_or_default())
    )?;
    writeln!(
        out,
        "Its replies are scripted: no model runs, and nothing leaves this machine.\n"
    )?;

    let progress = Progress::default();
    progress.begin("demo".into(), recording.len());
    let mut simulation = Simulation::new(vec![route]);
    let outcome = simulation.replay(&recording, recording.len(), || progress.tick())?;
    drop(progress);

    write_chart(&outcome, &mut out)?;
    if let Some(overview) = outcome.overview.as_deref().and_then(within_tags) {
        write_overview(overview, options, &mut out)?;
    }
    Ok(write_totals(&outcome.score, &mut out)?)
}

fn write_chart(outcome: &Outcome, out: &mut impl Write) -> io::Result<()> {
    let largest = outcome
        .sizes
        .iter()
        .map(|(sent, _)| *sent)
        .max()
        .unwrap_or(1);
    writeln!(out, "request      sent  forwarded")?;
    for (number, &(sent, forwarded)) in (1..).zip(&outcome.sizes) {
        if number % REQUESTS_PER_BAR != 0 {
            continue;
        }
        let forwarded_cells = (forwarded * LONGEST_BAR).div_ceil(largest);
        let cut_cells = (sent * LONGEST_BAR / largest).saturating_sub(forwarded_cells);
        let bar = "█".repeat(forwarded_cells) + &"·".repeat(cut_cells);
        writeln!(
            out,
            "{number:7} {:>9} {:>10}  {bar}",
            grouped(sent),
            grouped(forwarded)
        )?;
    }
    Ok(())
}

fn within_tags(overview: &str) -> Option<&str> {
    let (_, rest) = overview.split_once("<weir-overview>\n")?;
    rest.split("</weir-overview>").next()
}

fn write_overview(overview: &str, options: &DemoArgs, out: &mut impl Write) -> io::Result<()> {
    let hint = if options.show {
        ""
    } else {
        " (--show prints all of it)"
    };
    let lines: Vec<String> = if options.show {
        overview
            .lines()
            .map(|line| one_line(line, usize::MAX))
            .collect()
    } else {
        overview
            .lines()
            .take(SAMPLE_LINES)
            .map(|line| one_line(line, SAMPLE_WIDTH))
            .collect()
    };
    writeln!(
        out,
        "\nIn place of the old history, the model now sees{hint}:\n  {}",
        lines.join("\n  ")
    )
}

fn write_totals(score: &Score, out: &mut impl Write) -> io::Result<()> {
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
        "Estimated cost of input at ${PRICE} a million tokens, with a prompt cache: \
         ${:.2} directly and ${:.2} through weir ({:.0}%).",
        score.direct.dollars,
        score.proxied.dollars,
        score.bill() * 100.0,
    )
}
