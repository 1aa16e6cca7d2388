//! The command line.

mod chat_exports;
mod check;
mod deletion;
mod facts;
mod live;
mod log;
mod memory;
mod report;
mod run;
mod serve;
mod steer;
mod transfer;
mod whose;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::admin::token;
use crate::config::{self, Config, OverviewMode, Sources};
use crate::replay;

/// Keeps any conversation with a language model under a token budget.
#[derive(Parser)]
#[command(
    name = "weir",
    version,
    after_help = "Start with `weir run claude`, or for an app of your own `weir serve --upstream https://api.openai.com/v1`."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a coding agent, or any command, through a weir of its own
    Run(run::RunArgs),
    /// Print one line on a `weir run`: sizes, compactions, money, the cache, and any problem
    Status(steer::SteerArgs),
    /// Let a run's requests through whole, until `weir resume`
    Pause(steer::SteerArgs),
    /// End a pause
    Resume(steer::SteerArgs),
    /// Print what the model of a run saw last, and what left
    Show(steer::SteerArgs),
    /// Run the proxy
    Serve(SettingFlags),
    /// Validate the settings and print the routes in effect; with --live, try the upstream too
    Check(check::CheckArgs),
    /// Run a generated agent conversation through weir, with no key and no network
    Demo(replay::DemoArgs),
    /// Measure what weir would save on an agent's logs, or on recorded requests
    Replay(replay::ReplayArgs),
    /// Print what was billed and saved, why the cache was missed, and what the trial shows
    Report(report::ReportArgs),
    /// List, add, edit or remove a user's facts
    Facts(facts::FactsArgs),
    /// List, search, delete or import what is remembered of a user's chats
    Memory(memory::MemoryArgs),
    /// Write the store, one user's data or one conversation to a file
    Export(transfer::Export),
    /// Add an export to a store
    Import(transfer::Import),
    /// Print the admin token, which opens the dashboard
    Token {
        /// Make one if there is none yet
        #[arg(long)]
        create: bool,
        #[command(flatten)]
        place: Place,
    },
}

/// Where the settings and the data are.
#[derive(Args)]
struct Place {
    /// A TOML file of settings
    #[arg(long, short, value_name = "FILE", env = "WEIR_CONFIG", global = true)]
    config: Option<PathBuf>,
    /// The folder for the embedded store and the admin token
    #[arg(long, value_name = "DIR", global = true)]
    data_dir: Option<String>,
    /// postgres://… for a store that replicas share
    #[arg(long, value_name = "URL", global = true)]
    store: Option<String>,
}

#[derive(Args)]
struct SettingFlags {
    #[command(flatten)]
    place: Place,
    /// The address to listen on [default: 127.0.0.1:8484]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The listener's certificate and its chain, in PEM form. A renewed file is picked up by itself
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<String>,
    /// The key of --tls-cert, in PEM form
    #[arg(long, value_name = "FILE")]
    tls_key: Option<String>,
    /// The base URL to forward /v1 to
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// The most input tokens in one request, for routes that name none [default: 64k, 128k with --history auto, or none with another --history]
    #[arg(long, value_name = "TOKENS")]
    budget: Option<String>,
    /// `auto` to compact whenever that pays, or the most tokens of history on top of the system prompt and tools
    #[arg(long, value_name = "TOKENS|auto")]
    history: Option<String>,
    /// Spend a little in a pause to keep the provider's prompt cache alive
    #[arg(long)]
    keep_warm: bool,
    /// Let this share of conversations through unchanged, such as 50%, to measure the saving; see `weir report`
    #[arg(long, value_name = "SHARE")]
    holdout: Option<String>,
    /// The input that a reply reports after weir's own lookups: of all calls, or of the last [default: context]
    #[arg(long, ignore_case = true, value_parser = ["summed", "context"])]
    usage: Option<String>,
    /// How overviews are made, for routes that do not say [default: model, but extract with a subscription's token]
    #[arg(long, ignore_case = true)]
    overview: Option<OverviewMode>,
    /// For a weir of your own: the user of each request that names none, whatever its credential
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Let the model save facts about users
    #[arg(long)]
    learn_facts: bool,
    /// Remember what each user said, and bring it back in their other chats
    #[arg(long)]
    memory: bool,
    /// Find memories by meaning too: `local` for a small model inside weir, or the folder of another
    #[arg(long, value_name = "local|DIR")]
    embeddings: Option<String>,
    /// Keep a large list of tools out of the prompt, and let the model load them as it needs them
    #[arg(long)]
    defer_tools: bool,
    /// Change no request, and report what weir would have saved
    #[arg(long)]
    observe: bool,
    /// Dollars for a million input tokens, for routes that name no price [default: the model's list price]
    #[arg(long, value_name = "DOLLARS")]
    price: Option<String>,
}

impl Place {
    fn sources(&self, flags: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Sources {
        let own = [
            ("data_dir", self.data_dir.clone()),
            ("store", self.store.clone()),
        ];
        Sources {
            file: self.config.clone(),
            flags: own
                .into_iter()
                .chain(flags)
                .filter_map(|(key, value)| Some((key, value?)))
                .collect(),
            ..Sources::default()
        }
    }

    /// For commands that only open the store, and so need no upstream's key.
    fn load(&self) -> Result<Config> {
        config::load(&Sources {
            tolerates_missing_keys: true,
            ..self.sources([])
        })
    }
}

impl SettingFlags {
    fn sources(&self) -> Sources {
        self.place.sources([
            ("listen", self.listen.clone()),
            ("tls_cert", self.tls_cert.clone()),
            ("tls_key", self.tls_key.clone()),
            ("upstream", self.upstream.clone()),
            ("budget", self.budget.clone()),
            ("history", self.history.clone()),
            ("holdout", self.holdout.clone()),
            ("keep_warm", self.keep_warm.then(|| "true".to_owned())),
            ("usage", self.usage.clone()),
            ("overview", self.overview.map(|mode| mode.name().to_owned())),
            ("user", self.user.clone()),
            ("memory", self.memory.then(|| "true".to_owned())),
            ("embeddings", self.embeddings.clone()),
            ("defer_tools", self.defer_tools.then(|| "true".to_owned())),
            ("observe", self.observe.then(|| "true".to_owned())),
            ("price", self.price.clone()),
            ("learn_facts", self.learn_facts.then(|| "true".to_owned())),
        ])
    }
}

/// Settings that can serve requests.
fn load_with_routes(sources: &Sources) -> Result<Config> {
    let config = config::load(sources)?;
    anyhow::ensure!(
        !config.routes.is_empty(),
        "there is no route; pass --upstream https://api.openai.com/v1, or --config with a file that has [[routes]]"
    );
    Ok(config)
}

pub fn run() -> ExitCode {
    let cli = Cli::parse();
    // A panic's message may quote a conversation, so only its place is printed.
    std::panic::set_hook(Box::new(|panic| {
        let _ = writeln!(
            std::io::stderr(),
            "weir: an internal fault at {}",
            panic
                .location()
                .map(ToString::to_string)
                .unwrap_or_default()
        );
    }));
    let outcome = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .max_blocking_threads(64)
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(dispatch(cli.command));
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has seen enough.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("weir: {}", crate::text::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

async fn dispatch(command: Command) -> Result<()> {
    // `serve` has a log for these, and the last two read no variables.
    if !matches!(
        command,
        Command::Serve(_) | Command::Demo(_) | Command::Replay(_)
    ) {
        config::ignored_variables()
            .iter()
            .for_each(|warning| eprintln!("weir: {warning}"));
    }
    match command {
        Command::Run(options) => run::run(options).await,
        Command::Status(options) => steer::run(options, hyper::Method::GET, "status").await,
        Command::Pause(options) => steer::run(options, hyper::Method::POST, "pause").await,
        Command::Resume(options) => steer::run(options, hyper::Method::POST, "resume").await,
        Command::Show(options) => steer::run(options, hyper::Method::GET, "show").await,
        Command::Serve(settings) => serve::run(settings.sources()).await,
        Command::Check(options) => check::run(&options).await,
        Command::Report(options) => report::run(options).await,
        Command::Demo(options) => replay::demo(&options),
        Command::Replay(options) => replay::run(&options),
        Command::Facts(options) => facts::run(options).await,
        Command::Memory(options) => memory::run(options).await,
        Command::Export(options) => transfer::export(options).await,
        Command::Import(options) => transfer::import(options).await,
        Command::Token { create, place } => {
            let config = place.load()?;
            let stored = if create {
                token::read_or_make
            } else {
                token::read
            };
            let token = config
                .admin_token
                .clone()
                .map_or_else(|| stored(&config), Ok)?;
            Ok(writeln!(std::io::stdout(), "{}", token.expose())?)
        }
    }
}
