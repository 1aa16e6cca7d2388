//! What a model answers, and what weir answers to its calls.

use super::Digest;
use crate::text::tokens::Tokens;

/// Which calls are weir's to answer.
#[derive(Clone, Copy, Debug)]
pub enum Hides {
    Named(&'static [&'static str]),
    /// The client has no tools, so no call may reach it.
    All,
}

impl Hides {
    pub fn call(self, name: &str) -> bool {
        match self {
            Self::Named(names) => names.contains(&name),
            Self::All => true,
        }
    }

    /// Whether a name of which only `opening` has arrived may yet be hidden.
    pub fn might(self, opening: &str) -> bool {
        match self {
            Self::Named(names) => names.iter().any(|name| name.starts_with(opening)),
            Self::All => true,
        }
    }
}

/// The tokens of one call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// All input, cached or not.
    pub input: Tokens,
    /// The parts of it that were read from the cache, and written to it.
    pub cached: Tokens,
    pub written: Tokens,
    /// The part of `written` whose lifetime costs extra.
    pub written_for_long: Tokens,
    pub output: Tokens,
    /// A part of `output`.
    pub reasoning: Tokens,
    /// The provider says how much was cached, if only that it was nothing.
    pub tells_of_cache: bool,
}

impl Usage {
    /// Whatever an upstream says, no part is larger than its whole, and no sum of such counts overflows.
    pub fn bounded(self) -> Self {
        let [input, output] = [self.input, self.output].map(|count| count.min(u32::MAX as Tokens));
        let (cached, written) = (self.cached.min(input), self.written.min(input));
        Self {
            input,
            cached,
            written,
            written_for_long: self.written_for_long.min(written),
            output,
            reasoning: self.reasoning.min(output),
            ..self
        }
    }

    /// The input that was neither read from the cache nor written to it.
    pub fn uncached(&self) -> Tokens {
        self.input
            .saturating_sub(self.cached)
            .saturating_sub(self.written)
    }

    /// For a provider that does not say which writes were for a lifetime that costs extra.
    pub fn as_asked(self, is_dearer: bool) -> Self {
        Self {
            written_for_long: if is_dearer && self.written_for_long == 0 {
                self.written
            } else {
                self.written_for_long
            },
            ..self
        }
    }

    /// Events of one stream report running totals, each perhaps of only some fields.
    pub fn latest(self, next: Self) -> Self {
        Self {
            input: self.input.max(next.input),
            cached: self.cached.max(next.cached),
            written: self.written.max(next.written),
            written_for_long: self.written_for_long.max(next.written_for_long),
            output: self.output.max(next.output),
            reasoning: self.reasoning.max(next.reasoning),
            tells_of_cache: self.tells_of_cache || next.tells_of_cache,
        }
    }
}

/// What the model said in one call.
#[derive(Debug, Default)]
pub struct Turn {
    pub id: String,
    /// As they go into a later request.
    pub messages: Vec<String>,
    /// The ids by which a client may refer to these messages instead of repeating them.
    pub item_ids: Vec<String>,
    pub usage: Option<Usage>,
    /// Stopped by the output limit, a filter or a refusal.
    pub is_cut_off: bool,
    /// The upstream could not read a call of weir's tools, and said so in a reply that is no error.
    pub is_garbled: bool,
}

/// weir's answer to one call of its own tools.
#[derive(Clone, Debug, Default)]
pub struct ToolResult {
    pub call_id: String,
    pub tool: String,
    pub text: String,
    /// An attachment to show again: the index of its message, and its digest.
    pub attachment: Option<(usize, Digest)>,
}

impl ToolResult {
    pub fn of(call: &super::Part, text: String) -> Self {
        Self {
            call_id: call.own_id.as_ref().unwrap_or(&call.id).clone(),
            tool: call.name.clone(),
            text,
            attachment: None,
        }
    }
}
