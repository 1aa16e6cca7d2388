//! A plan, and the two that need no compaction.

use std::sync::Arc;

use super::costs::{self, Costs};
use super::input::PlanInput;
use super::previews;
use crate::engine::state::Checkpoint;
use crate::model::{MESSAGE_OVERHEAD, Replacements, Request, Spans};
use crate::text::tokens::Tokens;

/// One way to show a history to the model.
#[derive(Default)]
pub struct Plan {
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub replacements: Replacements,
    /// The cost of the history as planned, without the fixed part.
    pub tokens: Tokens,
    /// The tokens that a compaction keeps of standing text and the user's words. Otherwise 0.
    pub core: Tokens,
}

impl Plan {
    pub fn leaves_out_anything(&self) -> bool {
        !self.replacements.is_empty() || self.gone().is_some_and(|gone| !gone.is_empty())
    }

    /// How many attachments are in view.
    pub fn attachments(&self, request: &Request) -> usize {
        let nothing = Spans::default();
        costs::attachments(request, self.gone().unwrap_or(&nothing), &self.replacements)
    }

    fn gone(&self) -> Option<&Spans> {
        self.checkpoint.as_ref().map(|checkpoint| &checkpoint.gone)
    }
}

/// The history as the client sent it.
pub fn untouched(request: &Request) -> Plan {
    Plan {
        tokens: request.tokens - request.fixed_tokens,
        ..Plan::default()
    }
}

/// The plan that extends the one before it: the same checkpoint, and previews for what is new.
pub fn extend(input: &PlanInput<'_>) -> Plan {
    let blank = Checkpoint::default();
    let checkpoint = input.checkpoint.map_or(&blank, Arc::as_ref);
    let replacements =
        previews::replacements(input, &checkpoint.gone).overlaid(&checkpoint.replacements);
    let costs = Costs {
        input,
        replacements: &replacements,
        rounds_from: checkpoint.rounds_from,
    };
    let overview = checkpoint.overview.as_ref();
    let overview_tokens = overview.map_or(0, |overview| overview.tokens + MESSAGE_OVERHEAD);
    Plan {
        checkpoint: input.checkpoint.cloned(),
        tokens: costs.kept(&checkpoint.gone) + overview_tokens,
        replacements,
        core: 0,
    }
}
