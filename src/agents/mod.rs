//! What weir knows of each coding agent. Nothing outside this folder knows one by name.

mod claude_code;
mod codex;
mod gemini_cli;
pub mod habits;
pub mod launch;
pub mod log;
mod opencode;
mod pi;
pub mod side_requests;

use std::ffi::OsStr;
use std::path::Path;

use habits::Habits;
use launch::Launcher;

pub static KNOWN: [&Agent; 5] = [
    &claude_code::AGENT,
    &codex::AGENT,
    &gemini_cli::AGENT,
    &opencode::AGENT,
    &pi::AGENT,
];

pub struct Agent {
    pub command: &'static str,
    /// Opens the `User-Agent` of its requests.
    pub user_agent: &'static str,
    /// The headers that name its run, which its sub-agents share. The first that is there counts.
    pub run_headers: &'static [&'static str],
    pub habits: Habits,
    pub launcher: Launcher,
    pub logs: log::Logs,
}

/// Those of every agent, and those that many share.
pub fn all_habits() -> impl Iterator<Item = &'static Habits> {
    KNOWN
        .into_iter()
        .map(|agent| &agent.habits)
        .chain([&habits::COMMON])
}

pub fn by_command(program: &OsStr) -> Option<&'static Agent> {
    KNOWN.into_iter().find(|agent| {
        Path::new(program)
            .file_stem()
            .is_some_and(|name| name == agent.command)
    })
}
