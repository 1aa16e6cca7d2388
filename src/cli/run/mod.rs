//! `weir run`: a private weir for as long as one program runs.

mod agents;
mod child;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};

use super::{Settings, load_with_routes, log, serve};
use crate::admin::token;
use crate::config::Sources;
use crate::server::{self, App};
use crate::state::ledger::{Counter, Tally};
use crate::telemetry::Telemetry;
use crate::text::{counted, grouped};

const MOST_PROBLEMS: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    settings: Settings,
    /// claude, codex, opencode or pi with its arguments, or after `--` any command that reads OPENAI_BASE_URL or
    /// ANTHROPIC_BASE_URL. Without --budget, it gets --history 32k
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// It ends the process as the program ended.
pub async fn run(Options { mut settings, command }: Options) -> Result<()> {
    // An address from a file or a variable is that of a weir which may be running.
    settings.listen.get_or_insert_with(|| "127.0.0.1:0".into());
    let sources = settings.sources();
    let fallback_routes = if settings.upstream.is_some() { Vec::new() } else { agents::routes(&command[0])? };
    let config = load_with_routes(&Sources { fallback_routes, serves_one_program: true, ..sources })?;
    // The terminal is the program's, so there is a log only on request.
    let log = std::env::var_os("WEIR_LOG").map(|_| log::start(config.log_format));
    let made_token = config.admin_token.is_none().then(|| token::read_or_make(&config).ok()).flatten();
    let wanted = config.listen.0;
    let listener = serve::listen(wanted).with_context(|| format!("cannot listen on {wanted}"))?;
    let origin = format!("http://{}", serve::reachable(listener.local_addr()?));
    let launch = agents::launch(&command, &config, &origin)?;
    let app = App::start(config, made_token).await?;
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let serving = tokio::spawn(server::run(app.clone(), listener, async { _ = stopped.await }));

    let ending = tokio::task::spawn_blocking(move || launch.run(&format!("{origin}/_weir/"))).await?;
    drop(stop);
    serving.await?;
    drop(log);
    match ending {
        Ok(ending) => {
            // The terminal may be gone.
            let _ = std::io::stderr().write_all(summary(app.telemetry()).as_bytes());
            ending.repeat()
        }
        Err(error) => {
            eprintln!("weir: cannot run {}: {error}", command[0].display());
            std::process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
        }
    }
}

fn summary(telemetry: &Telemetry) -> String {
    let problems = telemetry.problems.list();
    let problems = problems.iter().take(MOST_PROBLEMS).map(|problem| {
        format!(
            "{} ({})",
            problem.cause.trim_start_matches("weir: ").trim_end_matches('.'),
            counted(problem.count, "time")
        )
    });
    [saving(telemetry.total())].into_iter().chain(problems).map(|line| format!("weir: {line}\n")).collect()
}

fn saving(total: Tally) -> String {
    let count = |number: i64| grouped(number.unsigned_abs() as usize);
    let requests = counted(total[Counter::Requests] as usize, "request");
    let (verb, tokens, dollars) = match total[Counter::Observed] {
        0 => ("saved", total.tokens_saved(), total.dollars_saved()),
        _ => ("would have saved", total[Counter::WouldSaveTokens], total.dollars(Counter::WouldSaveCost)),
    };
    let direct = total.dollars(Counter::CostDirect);
    let in_tokens = format!("{} of {} input tokens", count(tokens.max(0)), count(total[Counter::Received]));
    match total[Counter::Requests] {
        0 => "no request was answered through weir. If the program made any, its own settings may name a base URL."
            .into(),
        _ if !total.has_price() && tokens < 0 => {
            format!("added {} tokens to {requests}. Savings begin once a history outgrows its budget.", count(tokens))
        }
        _ if !total.has_price() => {
            format!("{verb} {in_tokens} in {requests}. The model has no known price; give one with --price.")
        }
        _ if dollars <= 0.0 => format!(
            "{verb} nothing in {requests}: their input cost about ${direct:.2} without weir and ${:.2} with it. Savings grow with the length of a run.",
            direct - dollars
        ),
        _ => format!(
            "{verb} about ${dollars:.2} of ${direct:.2} ({:.0}%), and {in_tokens}, in {requests}, against sending each whole history and net of its own calls.",
            dollars / direct * 100.0
        ),
    }
}
