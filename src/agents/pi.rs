//! pi. It takes its base URLs from `models.json` alone, never from a variable.

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Result, ensure};
use figment::providers::Json;
use figment::value::Dict;
use serde_json::json;

use super::Agent;
use super::launch::{self, BaseUrls, Launch, Launcher};

const PROVIDERS: [&str; 3] = ["openai", "anthropic", "openai-codex"];
/// Each counts only as the first word, and calls no model.
const SUBCOMMANDS: [&str; 8] = ["install", "remove", "uninstall", "update", "list", "config", "auth", "mcp"];

pub static AGENT: Agent = Agent { command: "pi", user_agent: "pi/", launcher: Launcher { base_urls, redirect } };

fn base_urls(_: &[OsString]) -> Result<BaseUrls<Option<String>>> {
    let file = launch::folder("PI_CODING_AGENT_DIR", ".pi/agent").join("models.json");
    let settings = launch::settings::<Json>(&file, "baseUrl")?;
    for provider in PROVIDERS {
        let models: Vec<Dict> = settings.extract_inner(&format!("providers.{provider}.models")).unwrap_or_default();
        ensure!(
            !models.iter().any(|model| model.contains_key("baseUrl")),
            "in {}, a model of `{provider}` has its own",
            file.display()
        );
    }
    let [openai, anthropic, chatgpt] =
        PROVIDERS.map(|name| settings.extract_inner(&format!("providers.{name}.baseUrl")).ok());
    Ok(BaseUrls { openai, anthropic, chatgpt })
}

fn redirect(launch: &mut Launch, weir: &BaseUrls<String>) -> Result<()> {
    if launch.arguments.first().is_some_and(|word| SUBCOMMANDS.iter().any(|name| word == name)) {
        return Ok(());
    }
    let moved = PROVIDERS
        .into_iter()
        .zip([&weir.openai, weir.anthropic_origin(), &weir.chatgpt])
        .filter(|(_, url)| !url.is_empty());
    let calls: String = moved
        .map(|(name, url)| format!("pi.registerProvider({}, {});\n", json!(name), json!({"baseUrl": url})))
        .collect();
    let mut file = tempfile::Builder::new().prefix("weir-").suffix(".ts").tempfile()?;
    write!(file, "export default function (pi) {{\n{calls}}}\n")?;
    launch.arguments.splice(..0, ["--extension".into(), file.path().into()]);
    launch.file = Some(file);
    Ok(())
}
