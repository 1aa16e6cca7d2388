//! Where each coding agent sends its requests, and how to point it elsewhere without touching its files.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use figment::Figment;
use figment::providers::{Format, Json, Toml};
use serde_json::json;
use tempfile::NamedTempFile;

use super::child::{self, Ending};
use crate::config::{Config, Route, Upstream};
use crate::files::read_text;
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

/// Each provider at its own address, or at the one that the agent's settings or the user's environment give it.
pub fn routes(program: &OsStr) -> Result<Vec<Route>> {
    let [openai, anthropic] =
        own_base_urls(name_of(program)).context("cannot tell the agent's base URL; give it with --upstream")?;
    let given = |variable: &str| std::env::var(variable).ok().filter(|url| !url.trim().is_empty());
    let (openai, anthropic) = (openai.or(given(OPENAI_VARIABLE)), anthropic.or(given(ANTHROPIC_VARIABLE)));
    let upstream = |provider: &str, url: &str| {
        url.parse::<Upstream>().map_err(|problem| anyhow!("the base URL for {provider}: {problem}"))
    };
    let anthropic = anthropic.unwrap_or("https://api.anthropic.com".into());
    let anthropic = format!("{}/v1", anthropic.trim().trim_end_matches('/').trim_end_matches("/v1"));
    let subscription = upstream("ChatGPT", &format!("{}/codex", CHATGPT.0))?;
    let subscription = openai.is_none().then(|| Route::named("codex", "/openai/v1", subscription, Some(CHATGPT.1)));
    let by_path = [
        Route::named(
            "openai",
            "/openai/v1",
            upstream("OpenAI", openai.as_deref().unwrap_or("https://api.openai.com/v1"))?,
            None,
        ),
        Route::named("anthropic", "/anthropic/v1", upstream("Anthropic", &anthropic)?, None),
        Route::named("chatgpt", CHATGPT_PATH, upstream("ChatGPT", CHATGPT.0)?, None),
    ];
    Ok(subscription.into_iter().chain(by_path).collect())
}

/// For OpenAI and for Anthropic, where weir overrides them. The key for a gateway must not go to the provider instead.
fn own_base_urls(agent: &str) -> Result<[Option<String>; 2]> {
    let (variable, usual, name, keys): (_, _, _, &[&str]) = match agent {
        "codex" => ("CODEX_HOME", ".codex", "config.toml", &["openai_base_url"]),
        "pi" => (
            "PI_CODING_AGENT_DIR",
            ".pi/agent",
            "models.json",
            &["providers.openai.baseUrl", "providers.anthropic.baseUrl"],
        ),
        _ => return Ok([None, None]),
    };
    let folder = std::env::var_os(variable).map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(usual)));
    let Some(file) = folder.map(|folder| folder.join(name)).filter(|file| file.exists()) else {
        return Ok([None, None]);
    };
    let text = read_text(&file).map_err(anyhow::Error::msg)?;
    let settings = if agent == "pi" { Figment::from(Json::string(&text)) } else { Figment::from(Toml::string(&text)) };
    // A parser's message may quote a key.
    ensure!(
        settings.extract::<figment::value::Dict>().is_ok()
            || !text.contains(keys[0].rsplit('.').next().unwrap_or_default()),
        "weir cannot read {}",
        file.display()
    );
    Ok([0, 1].map(|nth| settings.extract_inner(keys.get(nth)?).ok()))
}

fn name_of(program: &OsStr) -> &str {
    Path::new(program).file_stem().and_then(OsStr::to_str).unwrap_or_default()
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
    match name_of(&words[0]) {
        // Behind a base URL it would load every tool into its prompt.
        "claude" if std::env::var_os("ENABLE_TOOL_SEARCH").is_none() => _ = command.env("ENABLE_TOOL_SEARCH", "true"),
        "codex" if !arguments.iter().any(|word| word.to_string_lossy().contains("openai_base_url=")) => {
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
