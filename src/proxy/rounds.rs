//! The hidden loop's decisions: what to do with each turn of the model, within the budget.

use std::sync::Arc;

use super::exchange::Exchange;
use super::tools;
use super::trail::{Alias, AnsweredCall, Round};
use crate::engine::plan::{Change, Edit};
use crate::json::Object;
use crate::model::{FRAME_TOKENS, Kind, Measure, Message, Part, reply_digest};
use crate::text::tokens::Tokens;
use crate::wire::Format;
use crate::wire::reply::{Hides, Turn};
use crate::wire::write::Piece;

/// A smaller page says nothing.
const SMALLEST_PAGE: Tokens = 96;
/// What a turn with one call is taken to cost when deciding whether another round would fit.
const TURN_TOKENS: Tokens = 60;
/// A round that outgrows this share of the room is not worth a compaction.
const LARGEST_ROUND: f64 = 0.7;

/// The hidden round in progress.
#[derive(Default)]
pub struct Pending {
    pub messages: Vec<String>,
    pub tokens: Tokens,
    calls: Vec<AnsweredCall>,
    /// The text and calls that the client has been given.
    shown: Vec<Part>,
    /// The client's echo will hold more than the last turn said.
    has_shown_earlier: bool,
    turns: usize,
    has_compacted: bool,
    stage: Stage,
}

#[derive(Clone, Copy, Default, Eq, PartialEq)]
enum Stage {
    #[default]
    Open,
    /// The last call: with the tools, so that the cache holds, but with a choice that forbids them.
    Forbidden,
    /// The last call where that choice is not possible or was ignored.
    Withheld,
}

pub enum Next {
    Ask,
    Finish,
    /// The model will not answer, and has said nothing yet.
    GiveUp,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.turns == 0
    }

    /// Whether the model has read anything in this round that a tool, and not the user, may have written.
    pub fn has_read_outputs(&self) -> bool {
        self.calls.iter().any(|call| tools::is_recall(&call.tool))
            || self.shown.iter().any(|part| part.kind == Kind::Opaque)
    }

    pub fn forbids_tools(&self) -> bool {
        self.stage == Stage::Forbidden
    }

    pub fn withholds_tools(&self) -> bool {
        self.stage == Stage::Withheld
    }

    pub fn withhold_tools(&mut self) {
        self.stage = Stage::Withheld;
    }

    pub fn drop_reasoning(&mut self, format: &dyn Format) {
        drop_reasoning(format, &mut self.messages);
    }
}

impl Exchange {
    pub fn hides(&self) -> Hides {
        match (self.layout.tools, self.arrival.request.envelope.tools.as_slice()) {
            ([], _) => Hides::Named(&[]),
            (_, []) => Hides::All,
            _ => Hides::Named(&tools::NAMES),
        }
    }

    /// Answers the turn's hidden calls. Before `Finish`, the round is stored. `shown_id` is the id by
    /// which the client knows the reply, where that is not the last turn's.
    pub async fn after_turn(&mut self, turn: Turn, shown_id: Option<String>) -> Next {
        let (format, hides) = (self.arrival.request.format, self.hides());
        let (messages, decoded): (Vec<String>, Vec<Message>) =
            turn.messages.into_iter().map(|raw| replayable(format, raw, hides)).unzip();
        let parts = || decoded.iter().flat_map(|message| &message.parts);
        let is_hidden = |part: &&Part| part.kind == Kind::Call && hides.call(&part.name);
        let hidden: Vec<&Part> = parts().filter(is_hidden).collect();
        if hidden.is_empty() && self.pending.is_empty() {
            return Next::Finish;
        }
        let turn_tokens = decoded.iter().map(|message| Measure::of(message).tokens).sum::<Tokens>();
        let is_last =
            hidden.is_empty() || turn.is_cut_off || parts().any(|part| part.kind == Kind::Call && !is_hidden(&part));
        self.pending.shown.extend(parts().filter(|part| !is_hidden(part)).cloned());
        self.pending.turns += 1;

        if is_last {
            let mut results = Vec::new();
            let replaces_reply =
                !turn.is_cut_off && (self.pending.has_shown_earlier || !hidden.is_empty()) && !messages.is_empty();
            if replaces_reply {
                // The next request has yet to make room for these, as for any output.
                let page = self.page() / hidden.len().max(1);
                results = self.add_turn(messages, turn_tokens, &hidden, page.max(SMALLEST_PAGE)).await;
            }
            if replaces_reply || !self.pending.has_shown_earlier {
                self.store_round(
                    replaces_reply,
                    shown_id.unwrap_or_else(|| turn.id.clone()),
                    Alias { id: turn.id, results },
                )
                .await;
            }
            return Next::Finish;
        }
        self.pending.has_shown_earlier |=
            parts().any(|part| !is_hidden(&part) && (part.kind != Kind::Text || !part.text.trim().is_empty()));
        let has_text = self.pending.shown.iter().any(|part| part.kind == Kind::Text && !part.text.trim().is_empty());
        match self.pending.stage {
            Stage::Open => self.answer_turn(messages, turn_tokens, &hidden).await,
            Stage::Forbidden => self.pending.withhold_tools(),
            Stage::Withheld => return if has_text { Next::Finish } else { Next::GiveUp },
        }
        Next::Ask
    }

    async fn answer_turn(&mut self, mut messages: Vec<String>, turn_tokens: Tokens, calls: &[&Part]) {
        let spent = self.pending.tokens + turn_tokens + calls.len() * 2 * FRAME_TOKENS;
        let page_within = |exchange: &Self| {
            exchange.page().min(exchange.layout.budget.saturating_sub(exchange.layout.tokens + spent) / calls.len())
        };
        let most = (self.layout.room as f64 * LARGEST_ROUND) as Tokens;
        let wanted = (spent + self.page() * (calls.len() + 1)).min(most);
        if page_within(self) < (self.page() / 2).max(SMALLEST_PAGE)
            && !self.pending.has_compacted
            && spent + SMALLEST_PAGE < most
        {
            self.pending.has_compacted = true;
            self.restraints.reserve = wanted;
            let checkpoint = self.state.trail.checkpoint;
            self.lay_out().await;
            if self.state.trail.checkpoint != checkpoint {
                self.drop_reasoning();
                drop_reasoning(self.arrival.request.format, &mut messages);
                self.save().await;
                super::archive::queue(self);
            }
        }
        let before = (self.pending.messages.len(), self.pending.tokens, self.pending.calls.len());
        self.add_turn(messages, turn_tokens, calls, page_within(self)).await;
        let left = self.layout.budget.checked_sub(self.layout.tokens + self.pending.tokens);
        if left.is_none() {
            self.pending.messages.truncate(before.0);
            self.pending.tokens = before.1;
            self.pending.calls.truncate(before.2);
        }
        let can_go_on = left.is_some_and(|left| left >= TURN_TOKENS + SMALLEST_PAGE || !self.pending.has_compacted);
        if !can_go_on || self.pending.turns >= self.arrival.route.recall.rounds {
            self.pending.stage =
                if self.arrival.request.envelope.tools.is_empty() { Stage::Forbidden } else { Stage::Withheld };
        }
    }

    /// Adds a turn and the answers to its calls to the round, and returns the answers' messages.
    async fn add_turn(
        &mut self,
        messages: Vec<String>,
        turn_tokens: Tokens,
        calls: &[&Part],
        page: Tokens,
    ) -> Vec<String> {
        let answers = if calls.is_empty() { Vec::new() } else { tools::answer(self, calls, page).await };
        let by_id: Vec<(String, String)> =
            calls.iter().zip(&answers).map(|(call, answer)| (call.id.clone(), answer.clone())).collect();
        let results = if calls.is_empty() { Vec::new() } else { self.arrival.request.format.results(&by_id) };
        self.pending.tokens += turn_tokens
            + answers.iter().map(|answer| crate::text::tokens::count(answer) + 2 * FRAME_TOKENS).sum::<Tokens>();
        self.pending.messages.extend(messages.into_iter().chain(results.clone()));
        let answered = calls.iter().zip(answers).map(|(call, result)| AnsweredCall {
            tool: call.name.clone(),
            arguments: call.text.clone(),
            result,
        });
        self.pending.calls.extend(answered);
        results
    }

    fn page(&self) -> Tokens {
        self.arrival.route.recall.page.of(self.layout.room).max(2 * SMALLEST_PAGE)
    }

    /// Under the request and the reply that the client got, so that it is replayed only where that reply follows.
    async fn store_round(&mut self, replaces_reply: bool, shown_id: String, alias: Alias) {
        let store = &self.arrival.app.store;
        if self.arrival.request.format.keeps_replies() {
            store.put(&self.origin, self.chain[0].with(&shown_id), Arc::new(alias));
        }
        let key = self.head().then(reply_digest(self.pending.shown.iter()));
        let Pending { messages, tokens, calls, .. } = std::mem::take(&mut self.pending);
        let bound_to = self.origin.owner.binding(self.arrival.request.system_digest);
        store.put(&self.origin, key, Arc::new(Round { messages, replaces_reply, tokens, calls, bound_to }));
        self.state.trail.has_round = true;
        self.save().await;
    }
}

fn drop_reasoning(format: &dyn Format, messages: &mut [String]) {
    messages.iter_mut().for_each(|raw| *raw = format.edit(&Piece { raw, is_stale: true, ..Piece::default() }));
}

/// A message of the model with its neutral form. Upstreams refuse to take back arguments that are
/// not JSON, so those of a hidden call are emptied.
fn replayable(format: &dyn Format, raw: String, hides: Hides) -> (String, Message) {
    let message = format.decode(&raw).unwrap_or_default();
    let is_broken = |(_, part): &(usize, &Part)| {
        part.kind == Kind::Call && hides.call(&part.name) && Object::parse(&part.text).is_none()
    };
    let empty = |(part, _)| Edit { message: 0, part, change: Change::Text("{}".to_owned().into()) };
    let edits: Vec<Edit> = message.parts.iter().enumerate().filter(is_broken).map(empty).collect();
    (if edits.is_empty() { raw } else { format.edit(&Piece { raw: &raw, edits: &edits, ..Piece::default() }) }, message)
}
