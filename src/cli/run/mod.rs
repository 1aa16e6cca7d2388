//! `weir run`: a private weir for as long as one program runs.

mod routes;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::process::Command;

use anyhow::{Context, Result};

use super::{SettingFlags, load_with_routes, log, serve, steer};
use crate::admin::token;
use crate::agents::launch::{BY_VARIABLES, Launch};
use crate::config::{ChildPrograms, Sources};
use crate::model::Digest;
use crate::secret::Secret;
use crate::server::{self, App};
use crate::state::PERSONAL_TENANT;
use crate::state::ledger::Counter;
use crate::system::child;
use crate::telemetry::Telemetry;
use crate::text::{counted, printable};
use crate::wire::provider::Provider;

const MOST_PROBLEMS: usize = 3;

#[derive(clap::Args)]
#[command(
    mut_arg("listen", |flag| flag.help("The address to listen on [default: a free port on 127.0.0.1]")),
    mut_arg("upstream", |flag| flag.help("The base URL to forward to [default: where the program would send its requests]")),
    mut_arg("budget", |flag| flag.help("The most input tokens in one request [default: 128k with --history auto, or else none]")),
    mut_arg("history", |flag| flag.help("`auto` to compact whenever that pays, or the most tokens of history on top of the system prompt and tools [default: auto, or none with --budget]")),
    mut_arg("user", |flag| flag.help("The user of each request that names none [default: me]")),
)]
pub struct RunArgs {
    #[command(flatten)]
    settings: SettingFlags,
    /// claude, codex, gemini, opencode or pi with its arguments, or after `--` any command that reads OPENAI_BASE_URL or
    /// ANTHROPIC_BASE_URL
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// It ends the process as the program ended.
pub async fn run(
    RunArgs {
        mut settings,
        command,
    }: RunArgs,
) -> Result<()> {
    // An address from a file or a variable is that of a weir which may be running.
    settings.listen.get_or_insert_with(|| "127.0.0.1:0".into());
    let sources = settings.sources();
    let agent = crate::agents::by_command(&command[0]);
    let launcher = agent.map_or(&BY_VARIABLES, |agent| &agent.launcher);
    let mut launch = Launch {
        arguments: command[1..].to_vec(),
        ..Launch::default()
    };
    let mut sources = Sources {
        serves_one_program: true,
        ..sources
    };
    if crate::config::load(&sources)?.routes.is_empty() {
        let own = (launcher.base_urls)(&launch.arguments);
        sources.fallback_routes = routes::for_program(
            &own.context("cannot tell the agent's base URL; give it with --upstream")?,
        )?;
    }
    let mut config = load_with_routes(&sources)?;
    // The program is given a plain address on this machine.
    (config.tls_cert, config.tls_key) = (None, None);
    config.own_tenant = Some(own_tenant(&config)?);
    // The terminal is the program's, so there is a log only on request.
    let log = std::env::var_os("WEIR_LOG").map(|_| log::start(config.log_format));
    let made_token = config
        .admin_token
        .is_none()
        .then(|| token::read_or_make(&config).ok())
        .flatten();
    let wanted = config.listen.0;
    let listener = serve::listen(wanted).with_context(|| format!("cannot listen on {wanted}"))?;
    let address = serve::reachable(listener.local_addr()?);
    let origin = format!("http://{address}");
    let label = format!(
        "{} in {}",
        command[0].to_string_lossy(),
        std::env::current_dir().unwrap_or_default().display()
    );
    let this_run = steer::Run {
        address,
        token: Digest::random().to_string(),
        label,
    };
    // Without a data directory, the program is still served.
    let listed = this_run.list(&config).ok();
    config.run_token = Some(Secret::new(this_run.token));
    launch.weir = std::env::current_exe().ok().filter(|_| listed.is_some());
    launch.is_to_anthropic = routes::serving(&config, Provider::Anthropic)
        .is_some_and(|route| route.host_provider() == Some(Provider::Anthropic));
    (launcher.redirect)(&mut launch, &routes::base_urls(&config, &origin))?;
    let inherited = routes::for_bystanders(&config, &launch)?;
    config.child_programs = agent
        .filter(|_| !inherited.is_empty())
        .map(|agent| ChildPrograms {
            agent: agent.user_agent,
            routes: inherited,
        });
    let mut program = child::command(&command[0]);
    keep_off_proxies(
        program
            .args(&launch.arguments)
            .envs(launch.variables.clone()),
    );
    program.envs(listed.iter().map(|listed| (steer::VARIABLE, &listed.0)));
    let app = App::start(config, made_token).await?;
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let serving = tokio::spawn(server::run(app.clone(), listener, async {
        _ = stopped.await
    }));

    if let Some(upgrade) = app.store().access.upgrade_notice() {
        eprintln!("weir: {upgrade}");
    }
    eprintln!(
        "weir: the dashboard of this run is at {origin}/_weir/, and `weir token` prints its token. Also try `weir status`, `weir show` and `weir pause`."
    );
    let ending = tokio::task::spawn_blocking(move || child::run(&mut program)).await?;
    let left_behind = listed
        .as_ref()
        .map(|listed| child::left_behind(steer::VARIABLE, &listed.0))
        .unwrap_or_default();
    drop((stop, launch, listed));
    serving.await?;
    drop(log);
    match ending {
        Ok(ending) => {
            // The terminal may be gone.
            let _ = std::io::stderr()
                .write_all((warning(&left_behind) + &summary(app.telemetry())).as_bytes());
            ending.repeat()
        }
        Err(error) => {
            eprintln!(
                "weir: cannot run {}: {error}",
                printable(&command[0].to_string_lossy())
            );
            std::process::exit(if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            })
        }
    }
}

/// It lasts while credentials change. On a store that several people share, it is this data directory's.
fn own_tenant(config: &crate::config::Config) -> Result<String> {
    if !crate::state::Store::new(&config.store_settings(), true)?
        .access
        .is_shared()
    {
        return Ok(PERSONAL_TENANT.into());
    }
    let id = token::read_or_make_at(&config.data_dir().join("tenant"))?;
    Ok(format!("run-{}", id.expose()))
}

/// A company's HTTP proxy cannot reach this machine's loopback.
fn keep_off_proxies(command: &mut Command) {
    let variable = |name: &str| {
        std::env::var(name)
            .or_else(|_| std::env::var(name.to_lowercase()))
            .ok()
            .filter(|value| !value.is_empty())
    };
    if ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"]
        .into_iter()
        .any(|name| variable(name).is_some())
    {
        let exempt = match variable("NO_PROXY") {
            Some(all) if all == "*" => all,
            some => some
                .into_iter()
                .chain(["127.0.0.1".into()])
                .collect::<Vec<_>>()
                .join(","),
        };
        command.env("NO_PROXY", &exempt).env("no_proxy", exempt);
    }
}

fn warning(left_behind: &[String]) -> String {
    match left_behind {
        [] => String::new(),
        processes => format!(
            "weir: these still run, and any base URL that they have from weir is now dead: {}\n",
            printable(&processes.join(", "))
        ),
    }
}

fn summary(telemetry: &Telemetry) -> String {
    let problems = telemetry.problems.list();
    let problems = problems.iter().take(MOST_PROBLEMS).map(|problem| {
        format!(
            "{} ({})",
            problem
                .cause
                .trim_start_matches("weir: ")
                .trim_end_matches('.'),
            counted(problem.count, "time")
        )
    });
    let saving = match telemetry.total() {
        total if total[Counter::Requests] > 0 => super::report::saving(total),
        _ => vec![
            "no request was answered through weir. If the program made any, its own settings may name a base URL."
                .into(),
        ],
    };
    saving
        .into_iter()
        .chain(problems)
        .map(|line| format!("weir: {line}\n"))
        .collect()
}
