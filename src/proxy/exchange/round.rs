//! The hidden round: answering the model's calls of weir's tools, and storing them at its end.

use std::sync::atomic::Ordering;
use std::time::SystemTime;

use super::Exchange;
use crate::engine::calls;
use crate::engine::catalog;
use crate::engine::facts::tools::Reading;
use crate::engine::tool_loop::{ModelTurn, Space, Step};
use crate::json::Object;
use crate::model::{Kind, Measure, Message, Part, ToolResult, Turn};
use crate::proxy::identity::{self, MemoryAccess};
use crate::proxy::tools::{self, Toolbox};
use crate::state::ancestry;
use crate::state::turns::Alias;
use crate::text::tokens;
use crate::wire::write;

/// What follows a turn of the model.
pub enum Next {
    Ask,
    Finish,
    /// The model will not answer, and has said nothing yet.
    GiveUp,
}

impl Exchange {
    /// `shown_id` is the id by which the client knows the reply, where that is not the last turn's.
    pub async fn after_turn(&mut self, turn: Turn, shown_id: Option<String>) -> Next {
        let (proxy, route) = (self.proxy.clone(), self.arrival.route.clone());
        proxy
            .fail_open(&route, "a hidden round", self.follow(turn, shown_id))
            .await
            .unwrap_or(Next::Finish)
    }

    async fn follow(&mut self, turn: Turn, shown_id: Option<String>) -> Next {
        let (id, parsed) = (turn.id.clone(), self.arrival.parsed.clone());
        let is_kept = self.arrival.access == MemoryAccess::On
            && self.memory().is_some()
            && !self.arrival.is_side_request();
        let reply = is_kept.then(|| turn.messages.clone());
        // A sound call of a deferred tool is the client's own from here on.
        let dispatch = self.dispatch();
        let revealed = |raw: &str| dispatch.as_ref().and_then(|dispatch| dispatch.reveal(raw));
        let decoded = turn.messages.iter().map(|raw| {
            parsed
                .codec
                .decode(revealed(raw).as_deref().unwrap_or(raw))
                .unwrap_or_default()
        });
        let decoded: Vec<Message> = decoded.collect();
        self.note_summary(&decoded).await;
        let hides = self.tool_loop.hides();
        let last = self.chain.as_mut().map(|chain| {
            let is_shown = |message: &Message| {
                !message
                    .parts
                    .iter()
                    .any(|part| part.kind == Kind::Call && hides.call(&part.name))
            };
            let shown = turn
                .messages
                .iter()
                .zip(&decoded)
                .filter(|(_, message)| is_shown(message));
            shown.for_each(|(raw, _)| chain.add_shown(revealed(raw).as_deref().unwrap_or(raw)));
            Turn {
                id: id.clone(),
                messages: turn.messages.clone(),
                ..Turn::default()
            }
        });
        // A later request wraps them again, together with their results.
        let messages = turn
            .messages
            .iter()
            .map(|raw| revealed(raw).unwrap_or_else(|| raw.clone()))
            .collect();
        let turn = self.understand(Turn { messages, ..turn }, decoded);
        match self.tool_loop.on(&turn) {
            Step::GiveUp => return Next::GiveUp,
            Step::Press => {}
            step @ (Step::Deliver | Step::Close { .. }) => {
                if let Some((memory, reply)) = self.memory().zip(reply) {
                    Box::pin(memory.keep(&reply)).await;
                }
                let shown_id = shown_id.unwrap_or_else(|| id.clone());
                if self.tool_loop.has_begun() {
                    self.close(step, turn, shown_id.clone(), id).await;
                }
                if let Some((chain, last)) = self.chain.take().zip(last) {
                    chain
                        .close(
                            &self.proxy,
                            &self.arrival.route,
                            &self.lineage,
                            &shown_id,
                            &last,
                        )
                        .await;
                }
                return Next::Finish;
            }
            step @ (Step::Answer | Step::Decline) => {
                let results = match step {
                    Step::Answer => {
                        let mut space = self.space_for(&turn);
                        if self.tool_loop.asks_for_room(&turn, space) {
                            self.decide_again(turn.messages.len()).await;
                            space = self.space_for(&turn);
                        }
                        self.answer(&turn, self.tool_loop.page(&turn, space), true)
                            .await
                    }
                    _ => self.tool_loop.declined(&turn),
                };
                self.tool_loop
                    .record(turn, results, self.space(), |results| {
                        write::results(&parsed, results)
                    });
            }
        }
        self.drop_what_was_erased().await;
        Next::Ask
    }

    /// Any reply without a call may be the summary that its client goes on from.
    async fn note_summary(&self, reply: &[Message]) {
        let Self {
            proxy,
            arrival,
            lineage,
            decision,
            ..
        } = self;
        if arrival.route.archive && decision.view.leaves_out_anything() {
            let parts: Vec<&Part> = reply.iter().flat_map(|message| &message.parts).collect();
            if let Some(text) = parts
                .iter()
                .rfind(|part| part.kind == Kind::Text)
                .filter(|_| parts.iter().all(|part| part.kind != Kind::Call))
            {
                Box::pin(ancestry::leave_to_summary(
                    &proxy.store,
                    lineage,
                    &arrival.parsed.request,
                    &text.text,
                ))
                .await;
            }
        }
    }

    /// The next call must not repeat what was erased while the model wrote.
    async fn drop_what_was_erased(&mut self) {
        let (lineage, store) = (&mut self.lineage, &self.proxy.store);
        if lineage.snapshot.has_user && lineage.renew(store).await {
            // The model's own call to forget something has to stay, or it would call again.
            if !self.recalled.has_forgotten() || self.tool_loop.reading() == Reading::Lookups {
                self.tool_loop.discard();
            }
            self.decide_again(0).await;
        }
    }

    fn space(&self) -> Space {
        let (free, room) = (
            self.decision.budget.saturating_sub(self.decision.tokens),
            self.decision.room,
        );
        Space {
            free,
            room,
            page: self.arrival.route.engine.recall.page.of(self.decision.base),
        }
    }

    /// A declaration is of no use in pages, so its page is as large as it needs.
    fn space_for(&self, turn: &ModelTurn) -> Space {
        let (space, calls) = (self.space(), self.tool_loop.hidden_calls(turn));
        let whole = |call: &&Part| {
            tools::about_tools(&self.arrival.parsed.request, call, space.room / 2)
                .map(|answer| tokens::count(&answer))
        };
        let largest = calls
            .iter()
            .take(calls::MOST_CALLS)
            .filter_map(whole)
            .max()
            .map_or(0, |tokens| tokens + 200);
        Space {
            page: space.page.max((largest * calls.len()).min(space.room / 2)),
            ..space
        }
    }

    fn understand(&self, turn: Turn, decoded: Vec<Message>) -> ModelTurn {
        let (codec, hides) = (self.arrival.parsed.codec, self.tool_loop.hides());
        let mut understood = ModelTurn {
            item_ids: turn.item_ids,
            is_cut_off: turn.is_cut_off,
            is_garbled: turn.is_garbled,
            ..ModelTurn::default()
        };
        let is_hidden = |part: &Part| part.kind == Kind::Call && hides.call(&part.name);
        let is_in_round = self.tool_loop.has_begun()
            || decoded
                .iter()
                .flat_map(|message| &message.parts)
                .any(is_hidden);
        let calls_the_client = decoded
            .iter()
            .flat_map(|message| &message.parts)
            .any(|part| part.kind == Kind::Call && !is_hidden(part));
        self.awaits_tool.store(calls_the_client, Ordering::Relaxed);
        for (raw, message) in turn.messages.iter().zip(decoded).filter(|_| is_in_round) {
            let broken = message
                .parts
                .iter()
                .enumerate()
                .filter(|(_, part)| is_hidden(part) && Object::parse(&part.text).is_none());
            understood.messages.push(write::with_empty_arguments(
                codec,
                raw,
                broken.map(|(position, _)| position),
            ));
            let wrapped = message
                .parts
                .iter()
                .filter(|part| self.arrival.parsed.request.defers(&part.name))
                .count();
            understood.tokens += Measure::of(&message).tokens + wrapped * catalog::WRAPPING;
            understood.parts.extend(message.parts);
        }
        understood
    }

    async fn answer(
        &self,
        turn: &ModelTurn,
        page: usize,
        can_show_attachments: bool,
    ) -> Vec<ToolResult> {
        let Self {
            proxy,
            arrival,
            lineage,
            decision,
            tool_loop,
            ..
        } = self;
        let attachment_room = if can_show_attachments {
            self.space()
                .free
                .saturating_sub(tool_loop.tokens() + turn.tokens)
        } else {
            0
        };
        let (route, parsed, reading) = (&arrival.route, &arrival.parsed, tool_loop.reading());
        let (calls, span) = (
            tool_loop.hidden_calls(turn),
            arrival.span.step("hidden round", SystemTime::now()),
        );
        span.set("gen_ai.operation.name", || "execute_tool");
        // The name of any other tool is the model's own text.
        let offered = decision
            .view
            .tools
            .iter()
            .filter(|tool| calls.iter().any(|call| call.name == tool.name));
        span.set("gen_ai.tool.name", || {
            offered.map(|tool| tool.name).collect::<Vec<_>>().join(",")
        });
        Toolbox {
            proxy,
            route,
            parsed,
            lineage,
            recalled: &self.recalled,
            run: identity::run_of(&arrival.target.headers),
            decision,
            reading,
            attachment_room,
        }
        .answer(&calls, page)
        .await
    }

    /// Stores the round, with its `last` turn where that takes the place of the client's echo.
    async fn close(&mut self, step: Step, last: ModelTurn, shown_id: String, id: String) {
        let (parsed, replaces_reply) = (
            self.arrival.parsed.clone(),
            step == Step::Close {
                replaces_reply: true,
            },
        );
        let declined = write::results(&parsed, &self.tool_loop.declined(&last));
        let mut owed = declined.clone();
        if replaces_reply {
            let results = self
                .answer(
                    &last,
                    self.tool_loop.last_page(&last, self.space_for(&last)),
                    false,
                )
                .await;
            owed = write::results(&parsed, &results);
            self.tool_loop.add(last, results, owed.clone());
        }
        let (store, request, snapshot) =
            (&self.proxy.store, &parsed.request, &self.lineage.snapshot);
        if request.api.replies().are_kept() {
            let [alias, bare] = [owed, declined].map(|results| Alias {
                id: id.clone(),
                results: results.into(),
            });
            self.lineage.commit_alias(store, &shown_id, alias, bare);
        }
        if step == Step::Deliver {
            return store.access.settle().await;
        }
        let round = self.tool_loop.close(
            replaces_reply,
            snapshot.chain[request.conversation.len()],
            snapshot.binding(request),
        );
        self.lineage.commit_round(store, request, round).await;
    }
}
