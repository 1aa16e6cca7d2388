//! Claude Code.

use super::Agent;
use super::launch::{ANTHROPIC_VARIABLE, BY_VARIABLES, Launcher};

pub static AGENT: Agent = Agent {
    command: "claude",
    user_agent: "claude-",
    launcher: Launcher {
        redirect: |launch, weir| {
            launch.set(ANTHROPIC_VARIABLE, weir.anthropic_origin());
            // Behind a base URL it would load every tool into its prompt.
            if std::env::var_os("ENABLE_TOOL_SEARCH").is_none() {
                launch.set("ENABLE_TOOL_SEARCH", "true");
            }
            Ok(())
        },
        ..BY_VARIABLES
    },
};
