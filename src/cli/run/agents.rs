//! Where each coding agent sends its requests, and how to point it elsewhere without touching its files.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, anyhow};
use serde_json::json;
use tempfile::NamedTempFile;

use super::child::{self, Ending};
use crate::config::{Config, Route, Upstream};
use crate::wire::provider::Provider;

const OPENAI_VARIABLE: &str = "OPENAI_BASE_URL";
const ANTHROPIC_VARIABLE: &str = "ANTHROPIC_BASE_URL";
/// Serves ChatGPT subscriptions, whose requests carry this header.
const CHATGPT: (&str, &str) = ("https://chatgpt.com/backend-api", "chatgpt-account-id");
const CHATGPT_PATH: &str = "/chatgpt";

pub struct Launch {
    command: Command,
    /// It has to outlive the program.
    _extension: Option<NamedTempFile>,
}

/// Each provider at its own address, or at the one that the user's environment gives it.
pub fn routes() -> Result<Vec<Route>> {
    let given = |variable: &str| std::env::var(variable).ok().filter(|url| !url.trim().is_empty());
    let upstream = |source: &str, url: &str| url.parse::<Upstream>().map_err(|problem| anyhow!("{source}: {problem}"));
    let openai = given(OPENAI_VARIABLE).unwrap_or("https://api.openai.com/v1".into());
    let anthropic = given(ANTHROPIC_VARIABLE).unwrap_or("https://api.anthropic.com".into());
    let anthropic = format!("{}/v1", anthropic.trim().trim_end_matches('/').trim_end_matches("/v1"));
    let subscription = upstream("", &format!("{}/codex", CHATGPT.0))?;
    let subscription =
        given(OPENAI_VARIABLE).is_none().then(|| Route::named("codex", "/openai/v1", subscription, Some(CHATGPT.1)));
    let by_path = [
        Route::named("openai", "/openai/v1", upstream(OPENAI_VARIABLE, &openai)?, None),
        Route::named("anthropic", "/anthropic/v1", upstream(ANTHROPIC_VARIABLE, &anthropic)?, None),
        Route::named("chatgpt", CHATGPT_PATH, upstream("", CHATGPT.0)?, None),
    ];
    Ok(subscription.into_iter().chain(by_path).collect())
}

/// `words` are the program and its arguments.
pub fn launch(words: &[OsString], config: &Config, origin: &str) -> Result<Launch> {
    let base_url = |provider: Provider, name: &str| {
        let routes = || config.routes.iter();
        let route = routes()
            .find(|route| route.name == name)
            .or_else(|| routes().find(|route| route.is_for(provider) == Some(true)));
        let route =
            route.or_else(|| routes().find(|route| route.is_for(provider).is_none())).or_else(|| routes().next());
        format!("{origin}{}", route.map_or("", |route| &route.path))
    };
    let (openai, anthropic_v1) = (base_url(Provider::OpenAi, "openai"), base_url(Provider::Anthropic, "anthropic"));
    // Anthropic's libraries add it themselves.
    let anthropic = anthropic_v1.trim_end_matches("/v1");
    let (mut command, mut extension) = (Command::new(&words[0]), None);
    command.env(OPENAI_VARIABLE, &openai).env(ANTHROPIC_VARIABLE, anthropic);
    keep_off_proxies(&mut command);
    let mut arguments = words[1..].to_vec();
    match Path::new(&words[0]).file_stem().and_then(|name| name.to_str()).unwrap_or_default() {
        // Behind a base URL it would load every tool into its prompt.
        "claude" if std::env::var_os("ENABLE_TOOL_SEARCH").is_none() => _ = command.env("ENABLE_TOOL_SEARCH", "true"),
        "codex" => {
            // A subcommand's own `-c` replaces those before it, so this one goes beside the last.
            let is_setting = |word: &OsString| {
                word.to_str().is_some_and(|word| word.starts_with("-c") || word.starts_with("--config"))
            };
            let options = arguments.iter().take_while(|word| *word != "--").count();
            let at = arguments[..options].iter().rposition(is_setting).unwrap_or(0);
            arguments.insert(at, format!("--config=openai_base_url={}", json!(openai)).into());
        }
        "opencode" => _ = command.env(ANTHROPIC_VARIABLE, &anthropic_v1),
        // It takes a subcommand only as its first word, and those call no model.
        "pi" if !arguments.first().is_some_and(|word| {
            ["install", "remove", "uninstall", "update", "list", "config"].iter().any(|name| word == name)
        }) =>
        {
            let has_chatgpt = config.routes.iter().any(|route| route.path == CHATGPT_PATH);
            let subscription = has_chatgpt.then(|| ("openai-codex", format!("{origin}{CHATGPT_PATH}")));
            let providers = [("openai", openai), ("anthropic", anthropic.to_owned())].into_iter().chain(subscription);
            let calls: String = providers
                .map(|(name, url)| format!("pi.registerProvider({}, {});\n", json!(name), json!({"baseUrl": url})))
                .collect();
            let mut file = tempfile::Builder::new().prefix("weir-").suffix(".ts").tempfile()?;
            write!(file, "export default function (pi) {{\n{calls}}}\n")?;
            command.arg("--extension").arg(file.path());
            extension = Some(file);
        }
        _ => {}
    }
    command.args(arguments);
    Ok(Launch { command, _extension: extension })
}

/// A company's HTTP proxy cannot reach this machine's loopback.
fn keep_off_proxies(command: &mut Command) {
    let variable = |name: &str| {
        std::env::var(name).or_else(|_| std::env::var(name.to_lowercase())).ok().filter(|value| !value.is_empty())
    };
    if ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].into_iter().any(|name| variable(name).is_some()) {
        let exempt = match variable("NO_PROXY") {
            Some(all) if all == "*" => all,
            some => some.into_iter().chain(["127.0.0.1".into()]).collect::<Vec<_>>().join(","),
        };
        command.env("NO_PROXY", &exempt).env("no_proxy", exempt);
    }
}

impl Launch {
    pub fn run(mut self, dashboard: &str) -> std::io::Result<Ending> {
        eprintln!("weir: the dashboard is at {dashboard} while this runs; `weir token` prints its token.");
        child::run(&mut self.command)
    }
}
