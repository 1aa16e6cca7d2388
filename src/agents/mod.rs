//! What weir knows of each coding agent. Nothing outside this folder knows one by name.

mod claude_code;
mod codex;
pub mod launch;
mod opencode;
mod pi;

use std::ffi::OsStr;
use std::path::Path;

use launch::Launcher;

pub static KNOWN: [&Agent; 4] = [&claude_code::AGENT, &codex::AGENT, &opencode::AGENT, &pi::AGENT];

pub struct Agent {
    pub command: &'static str,
    /// Opens the `User-Agent` of its requests.
    pub user_agent: &'static str,
    pub launcher: Launcher,
}

pub fn by_command(program: &OsStr) -> Option<&'static Agent> {
    KNOWN.into_iter().find(|agent| Path::new(program).file_stem().is_some_and(|name| name == agent.command))
}
