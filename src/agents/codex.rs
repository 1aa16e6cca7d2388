//! Codex. It takes its base URL from its settings alone, never from a variable.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use figment::providers::Toml;
use serde_json::json;

use super::Agent;
use super::launch::{self, BaseUrls, Launch, Launcher};

const BASE_URL: &str = "openai_base_url";

pub static AGENT: Agent = Agent { command: "codex", user_agent: "codex", launcher: Launcher { base_urls, redirect } };

fn base_urls(arguments: &[OsString]) -> Result<BaseUrls<Option<String>>> {
    let (home, options) = (launch::folder("CODEX_HOME", ".codex"), options(arguments));
    let profile_at = |nth: usize| match options[nth].strip_prefix("--profile").or(options[nth].strip_prefix("-p"))? {
        "" => options.get(nth + 1).map(String::as_str),
        attached => Some(attached.trim_start_matches('=')),
    };
    let mut profiles: Vec<&str> = (0..options.len()).filter_map(profile_at).collect();
    profiles.dedup();
    let ignores_config = options.iter().any(|word| word == "--ignore-user-config");
    ensure!(profiles.len() + usize::from(ignores_config) <= 1, "its arguments choose more than one file of settings");

    // Each overrides those before it.
    let layers = [PathBuf::from("/etc/codex/config.toml")]
        .into_iter()
        .chain((!ignores_config).then(|| home.join("config.toml")))
        .chain(profiles.iter().map(|name| home.join(format!("{name}.config.toml"))));
    let mut openai = None;
    for file in layers {
        let settings = launch::settings::<Toml>(&file, BASE_URL)?;
        let in_table = |name: &&str| settings.contains(&format!("profiles.{name}.{BASE_URL}"));
        ensure!(!profiles.iter().any(in_table), "{} has a table for that profile", file.display());
        openai = settings.extract_inner::<String>(BASE_URL).ok().or(openai);
    }
    Ok(BaseUrls { openai: openai.filter(|url| !url.is_empty()), ..BaseUrls::default() })
}

fn redirect(launch: &mut Launch, weir: &BaseUrls<String>) -> Result<()> {
    let options = options(&launch.arguments);
    if !options.iter().any(|word| word.split_once(BASE_URL).is_some_and(|(_, rest)| rest.trim_start().starts_with('=')))
    {
        // A subcommand's own `-c` replaces those before it, so this one goes beside the last.
        let at = options.iter().rposition(|word| word.starts_with("-c") || word.starts_with("--config")).unwrap_or(0);
        launch.arguments.insert(at, format!("--config={BASE_URL}={}", json!(weir.openai)).into());
    }
    Ok(())
}

fn options(arguments: &[OsString]) -> Vec<String> {
    arguments.iter().map(|word| word.to_string_lossy().into_owned()).take_while(|word| word != "--").collect()
}
