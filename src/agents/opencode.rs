//! opencode.

use super::Agent;
use super::habits::{self, Habits};
use super::launch::{ANTHROPIC_VARIABLE, BY_VARIABLES, Launcher, OPENAI_VARIABLE};

pub static AGENT: Agent = Agent {
    command: "opencode",
    user_agent: "opencode/",
    habits: Habits {
        kept_tools: &["todowrite"],
        question_tools: &["question"],
        declines: &["the user rejected permission to use this specific tool call"],
        ..habits::NONE
    },
    read_log: None,
    launcher: Launcher {
        redirect: |launch, weir| {
            launch.set(OPENAI_VARIABLE, &weir.openai);
            launch.set(ANTHROPIC_VARIABLE, &weir.anthropic);
            Ok(())
        },
        ..BY_VARIABLES
    },
};
