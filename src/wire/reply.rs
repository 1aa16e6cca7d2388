//! Replies in neutral terms, and what a format's stream has to do for the hidden loop.

use super::sse::Event;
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

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// All input, cached or not.
    pub input: Tokens,
    pub cached: Tokens,
    pub output: Tokens,
}

impl Usage {
    /// Events of one stream report running totals, each perhaps of only some fields.
    pub fn latest(self, next: Self) -> Self {
        Self {
            input: self.input.max(next.input),
            cached: self.cached.max(next.cached),
            output: self.output.max(next.output),
        }
    }
}

/// What the model said in one round.
#[derive(Debug, Default)]
pub struct Turn {
    pub id: String,
    /// As they go into a later request.
    pub messages: Vec<String>,
    pub usage: Option<Usage>,
    /// Stopped by the output limit, a filter or a refusal.
    pub is_cut_off: bool,
}

/// How far a round's stream has come.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Progress {
    Going,
    Ended,
    /// The upstream sent an error, and it was passed on.
    Failed,
}

/// Joins the streams of several rounds into the one stream that the client sees.
pub trait Splice: Send {
    /// Passes on what the client may see of `event`. The events that end a reply are held back.
    fn event(&mut self, event: &Event, out: &mut String) -> Progress;
    /// Closes the round. `None` where its stream broke off.
    fn end_round(&mut self, out: &mut String) -> Option<Turn>;
    /// Ends the reply on the last round that was closed.
    fn finish(&mut self, out: &mut String);
    fn fail(&mut self, code: &str, message: &str, out: &mut String);
    /// The id under which the client may later continue this reply on the upstream's side.
    fn shown_id(&self) -> Option<String> {
        None
    }
    fn keep_alive(&self) -> &'static str {
        ": keep-alive\n\n"
    }
}

/// Usage objects nest their details this deep.
pub const USAGE_DEPTH: usize = 3;

/// Usage summed over rounds, as JSON.
pub fn total_usage<'a>(rounds: impl IntoIterator<Item = &'a str>) -> Option<String> {
    rounds.into_iter().map(str::to_owned).reduce(|total, next| crate::json::sum(&total, &next, USAGE_DEPTH))
}
