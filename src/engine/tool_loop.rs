//! The hidden round in progress: what to do with each turn of the model, within the budget.

use std::sync::Arc;

use super::facts::tools::Reading;
use super::fingerprint::Fingerprint;
use super::state::{AnsweredCall, HiddenRound};
use super::tools;
use crate::model::{
    ATTACHMENT_TOKENS, CALL_TOOL, Digest, FRAME_TOKENS, Hides, Insertion, Kind, Part, ToolResult,
    View,
};
use crate::text::tokens::{self, Tokens};

/// A smaller page says nothing.
const SMALLEST_PAGE: Tokens = 96;
/// What a turn with one call and a short answer is taken to cost.
const TURN_TOKENS: Tokens = 60;
/// A round that outgrows this share of the room is not worth a compaction.
const LARGEST_ROUND: f64 = 0.7;
/// In one reply, so many turns with a wrong call of a deferred tool are answered. The next reaches the client.
const MOST_CORRECTIONS: usize = 3;
const LAST_LOOKUP: &str =
    "\n\n[That was the last use of weir's tools in this reply. Go on with what you have.]";
const NO_MORE: &str = "Not run: weir's tools are used up for this reply. Go on with what you have.";

/// Each stage presses harder for an answer. The first three leave the prompt as it is, so that the cache holds.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Stage {
    /// weir answers the model's calls.
    #[default]
    Open,
    /// The last result has said that no more will be answered.
    Warned,
    /// The model called again, and was turned down.
    Declined,
    /// The tool choice forbids calls. That is possible only where the client has no tools.
    Forbidden,
    /// weir's tools are taken away.
    Withheld,
}

/// One turn of the model, as sent back to it and as understood.
#[derive(Default)]
pub struct ModelTurn {
    pub messages: Vec<String>,
    pub parts: Vec<Part>,
    pub item_ids: Vec<String>,
    pub tokens: Tokens,
    pub is_cut_off: bool,
    pub is_garbled: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Step {
    /// The reply is complete, and there is nothing to replay.
    Deliver,
    /// The reply is complete. Keep the round, with this turn and the answers to its calls where it `replaces_reply`.
    Close { replaces_reply: bool },
    /// Answer the calls, record them, and ask again.
    Answer,
    /// Record the calls as turned down, and ask again.
    Decline,
    /// Ask again at the next stage, without this turn.
    Press,
    /// The model will not answer, and has said nothing yet.
    GiveUp,
}

/// What a decision leaves for the round.
#[derive(Clone, Copy)]
pub struct Space {
    /// The budget less the request without the round.
    pub free: Tokens,
    pub room: Tokens,
    pub page: Tokens,
}

pub struct ToolLoop {
    hides: Hides,
    most_turns: usize,
    stage: Stage,
    turns: usize,
    corrections: usize,
    /// What a compaction was asked to hold free for the round. That happens once.
    reserve: Option<Tokens>,
    messages: Vec<String>,
    stale: usize,
    tokens: Tokens,
    calls: Vec<AnsweredCall>,
    /// What the client has been given, and how much of that came before the latest turn.
    shown: Vec<Part>,
    shown_earlier: usize,
    item_ids: Vec<String>,
}

impl ToolLoop {
    pub fn new(hides: Hides, most_turns: usize) -> Self {
        Self {
            hides,
            most_turns,
            stage: Stage::Open,
            turns: 0,
            corrections: 0,
            reserve: None,
            messages: Vec::new(),
            stale: 0,
            tokens: 0,
            calls: Vec::new(),
            shown: Vec::new(),
            shown_earlier: 0,
            item_ids: Vec::new(),
        }
    }

    pub fn hides(&self) -> Hides {
        self.hides
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn has_begun(&self) -> bool {
        self.turns > 0
    }

    /// Whether a wrong call of a deferred tool would still be answered with its declaration.
    pub fn may_correct(&self) -> bool {
        self.stage == Stage::Open && self.corrections < MOST_CORRECTIONS
    }

    pub fn tokens(&self) -> Tokens {
        self.tokens
    }

    /// What a decision has to hold free for the round.
    pub fn reserve(&self) -> Tokens {
        self.reserve.unwrap_or(0).max(self.tokens)
    }

    pub fn reading(&self) -> Reading {
        if self.shown.iter().any(|part| part.kind == Kind::Opaque) {
            Reading::HostedTools
        } else if self.calls.iter().any(|call| tools::is_recall(&call.tool)) {
            Reading::Lookups
        } else {
            Reading::Nothing
        }
    }

    pub fn hidden_calls<'a>(&self, turn: &'a ModelTurn) -> Vec<&'a Part> {
        turn.parts
            .iter()
            .filter(|part| self.is_hidden(part))
            .collect()
    }

    pub fn on(&mut self, turn: &ModelTurn) -> Step {
        let is_empty = turn
            .parts
            .iter()
            .all(|part| is_blank(part) || part.kind.is_reasoning());
        if turn.is_garbled && is_empty && self.hides.might("") && self.stage != Stage::Withheld {
            // The first time may be chance.
            if self.has_begun() {
                self.press();
            }
            self.turns += 1;
            return Step::Press;
        }
        let has_hidden_calls = turn.parts.iter().any(|part| self.is_hidden(part));
        if !has_hidden_calls && !self.has_begun() {
            return Step::Deliver;
        }
        let shown: Vec<Part> = turn
            .parts
            .iter()
            .filter(|part| !self.is_hidden(part) && !is_blank(part))
            .cloned()
            .collect();
        let is_last = !has_hidden_calls
            || turn.is_cut_off
            || shown.iter().any(|part| part.kind == Kind::Call);
        (self.turns, self.shown_earlier) = (self.turns + 1, self.shown.len());
        self.shown.extend(shown);
        self.item_ids.extend(turn.item_ids.iter().cloned());
        if is_last {
            // The client's echo will hold more than this turn said, or less.
            let differs = self.shown_earlier > 0 || has_hidden_calls;
            let replaces_reply = differs && !turn.is_cut_off && !turn.messages.is_empty();
            return if replaces_reply || self.shown_earlier == 0 {
                Step::Close { replaces_reply }
            } else {
                Step::Deliver
            };
        }
        if self
            .hidden_calls(turn)
            .iter()
            .any(|call| call.name == CALL_TOOL)
        {
            self.corrections += 1;
        }
        match self.stage {
            Stage::Open => Step::Answer,
            Stage::Warned => Step::Decline,
            Stage::Declined | Stage::Forbidden => {
                self.press();
                Step::Press
            }
            Stage::Withheld if self.shown.iter().any(|part| part.kind == Kind::Text) => {
                Step::Deliver
            }
            Stage::Withheld => Step::GiveUp,
        }
    }

    /// Changes the prompt so that the model has to answer.
    pub fn press(&mut self) {
        let can_forbid = matches!(self.hides, Hides::All) && self.stage != Stage::Forbidden;
        self.stage = if can_forbid {
            Stage::Forbidden
        } else {
            Stage::Withheld
        };
    }

    /// Whether the request should be decided again with a larger [`Self::reserve`], so that `turn` gets useful answers.
    pub fn asks_for_room(&mut self, turn: &ModelTurn, space: Space) -> bool {
        let (calls, most) = (
            self.hidden_calls(turn).len(),
            (space.room as f64 * LARGEST_ROUND) as Tokens,
        );
        let spent = self.spent_with(turn);
        let is_tight = self.page(turn, space) < (space.page / 2).max(SMALLEST_PAGE);
        let asks = is_tight && self.reserve.is_none() && spent + SMALLEST_PAGE < most;
        if asks {
            self.reserve =
                Some((spent + space.page.max(2 * SMALLEST_PAGE) * (calls + 1)).min(most));
        }
        asks
    }

    /// The longest answer to each call of `turn`.
    pub fn page(&self, turn: &ModelTurn, space: Space) -> Tokens {
        let left = space
            .free
            .saturating_sub(self.spent_with(turn) + TURN_TOKENS);
        space
            .page
            .max(2 * SMALLEST_PAGE)
            .min(left / self.hidden_calls(turn).len().max(1))
    }

    /// The same for a turn that ends the reply. The next request has yet to make room for these, as for any output.
    pub fn last_page(&self, turn: &ModelTurn, space: Space) -> Tokens {
        (space.page / self.hidden_calls(turn).len().max(1)).max(SMALLEST_PAGE)
    }

    pub fn declined(&self, turn: &ModelTurn) -> Vec<ToolResult> {
        let decline = |call: &Part| ToolResult::of(call, NO_MORE.into());
        self.hidden_calls(turn).into_iter().map(decline).collect()
    }

    /// Adds a turn that the model will be asked to go on from, and moves to the stage that the limits allow.
    /// `write` puts results into the wire format.
    pub fn record(
        &mut self,
        turn: ModelTurn,
        mut results: Vec<ToolResult>,
        space: Space,
        write: impl FnOnce(&[ToolResult]) -> Vec<String>,
    ) {
        let notice = if self.stage == Stage::Open {
            tokens::count(LAST_LOOKUP)
        } else {
            0
        };
        let Some(left) = space
            .free
            .checked_sub(self.tokens + turn.tokens + cost(&results) + notice)
        else {
            return self.press();
        };
        let can_go_on = left >= 2 * TURN_TOKENS + SMALLEST_PAGE || self.reserve.is_none();
        if self.stage == Stage::Warned {
            self.stage = Stage::Declined;
        } else if !can_go_on || self.turns >= self.most_turns {
            self.stage = Stage::Warned;
            results
                .last_mut()
                .into_iter()
                .for_each(|last| last.text.push_str(LAST_LOOKUP));
        }
        let messages = write(&results);
        self.add(turn, results, messages);
    }

    /// Adds a turn with its results, and the `messages` that carry those.
    pub fn add(&mut self, turn: ModelTurn, results: Vec<ToolResult>, messages: Vec<String>) {
        self.tokens += turn.tokens + cost(&results);
        let answered = |(call, result): (&Part, ToolResult)| AnsweredCall {
            tool: call.name.clone(),
            arguments: call.text.clone(),
            result: result.text,
        };
        self.calls.extend(
            self.hidden_calls(&turn)
                .into_iter()
                .zip(results)
                .map(answered),
        );
        self.messages
            .extend(turn.messages.into_iter().chain(messages));
    }

    /// Takes back what the round has read. Its turns still count.
    pub fn discard(&mut self) {
        (self.messages, self.calls, self.stale, self.tokens) = Default::default();
    }

    /// What precedes the round has changed, which voids its signed reasoning so far and that of `more` messages to come.
    pub fn void_reasoning(&mut self, more: usize) {
        self.stale = self.messages.len() + more;
    }

    /// `view` with the round at its end, and with this stage's pressure.
    pub fn extend(&self, mut view: View, length: usize, drops_reasoning: bool) -> View {
        let stale = if drops_reasoning { self.stale } else { 0 };
        if !self.messages.is_empty() {
            let messages = self.messages.as_slice().into();
            view.insertions.push(Insertion {
                at: length,
                replaces: 0,
                messages,
                stale,
            });
        }
        view.forbids_tools = self.stage == Stage::Forbidden;
        if self.stage == Stage::Withheld {
            view.tools = &[];
            view.stale_before = if drops_reasoning { usize::MAX } else { 0 };
        }
        view
    }

    /// The finished round. `history` names the request that it answered.
    pub fn close(
        &mut self,
        replaces_reply: bool,
        history: Digest,
        bound_to: Option<Digest>,
    ) -> HiddenRound {
        HiddenRound {
            messages: Arc::from(std::mem::take(&mut self.messages)),
            stale: self.stale,
            replaces_reply,
            tokens: self.tokens,
            calls: std::mem::take(&mut self.calls),
            bound_to,
            echo: Fingerprint::of(history, &self.shown, std::mem::take(&mut self.item_ids)),
        }
    }

    fn is_hidden(&self, part: &Part) -> bool {
        part.kind == Kind::Call && self.hides.call(&part.name)
    }

    fn spent_with(&self, turn: &ModelTurn) -> Tokens {
        self.tokens + turn.tokens + self.hidden_calls(turn).len() * 2 * FRAME_TOKENS
    }
}

fn is_blank(part: &Part) -> bool {
    part.kind == Kind::Text && part.text.trim().is_empty()
}

fn cost(results: &[ToolResult]) -> Tokens {
    let attachment = |result: &ToolResult| {
        result
            .attachment
            .map_or(0, |_| ATTACHMENT_TOKENS + TURN_TOKENS / 2)
    };
    results
        .iter()
        .map(|result| tokens::count(&result.text) + attachment(result) + 2 * FRAME_TOKENS)
        .sum()
}
