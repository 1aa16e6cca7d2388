//! opencode.

use super::Agent;
use super::launch::{ANTHROPIC_VARIABLE, BY_VARIABLES, Launcher, OPENAI_VARIABLE};

pub static AGENT: Agent = Agent {
    command: "opencode",
    user_agent: "opencode/",
    launcher: Launcher {
        redirect: |launch, weir| {
            launch.set(OPENAI_VARIABLE, &weir.openai);
            launch.set(ANTHROPIC_VARIABLE, &weir.anthropic);
            Ok(())
        },
        ..BY_VARIABLES
    },
};
