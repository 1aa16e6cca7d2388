//! Finds room for the answers to a turn's hidden calls, and has the toolbox give them.

use std::time::SystemTime;

use super::Exchange;
use crate::engine::calls::MOST_CALLS;
use crate::engine::tool_loop::{ModelTurn, Space};
use crate::model::{Part, ToolResult};
use crate::proxy::tools::{self, Toolbox};
use crate::text::tokens::{self, Tokens};

/// Added to a declaration's size, for the frame of its result.
const DECLARATION_MARGIN: Tokens = 200;

/// Whether an answer may hold an image or a file that the model asks to read again.
#[derive(Clone, Copy)]
pub enum Attachments {
    WhereTheyFit,
    LeftOut,
}

impl Exchange {
    /// Compacts first where the answers would not fit otherwise.
    pub(super) async fn answer_with_room(&mut self, turn: &ModelTurn) -> Vec<ToolResult> {
        let mut space = self.space_for(turn);
        if self.tool_loop.asks_for_room(turn, space) {
            self.decide_again(turn.messages.len()).await;
            space = self.space_for(turn);
        }
        self.answer(
            turn,
            self.tool_loop.page(turn, space),
            Attachments::WhereTheyFit,
        )
        .await
    }

    pub(super) async fn answer(
        &self,
        turn: &ModelTurn,
        page: Tokens,
        attachments: Attachments,
    ) -> Vec<ToolResult> {
        let calls = self.tool_loop.hidden_calls(turn);
        let span = self.arrival.span.step("hidden round", SystemTime::now());
        span.set("gen_ai.operation.name", || "execute_tool");
        span.set("gen_ai.tool.name", || self.offered_names(&calls));
        let attachment_room = match attachments {
            Attachments::WhereTheyFit => self
                .space()
                .free
                .saturating_sub(self.tool_loop.tokens() + turn.tokens),
            Attachments::LeftOut => 0,
        };
        let toolbox = Toolbox {
            proxy: &self.proxy,
            arrival: &self.arrival,
            lineage: &self.lineage,
            recalled: &self.recalled,
            decision: &self.decision,
            reading: self.tool_loop.reading(),
            attachment_room,
        };
        toolbox.answer(&calls, page).await
    }

    pub(super) fn space(&self) -> Space {
        let decision = &self.decision;
        Space {
            free: decision.budget.saturating_sub(decision.tokens),
            room: decision.room,
            page: self.arrival.route.engine.recall.page.of(decision.base),
        }
    }

    /// A tool's declaration is of no use in pages, so its page is as large as it needs, up to half
    /// the room.
    pub(super) fn space_for(&self, turn: &ModelTurn) -> Space {
        let space = self.space();
        let most = space.room / 2;
        let calls = self.tool_loop.hidden_calls(turn);
        let request = &self.arrival.parsed.request;
        let answers = calls
            .iter()
            .take(MOST_CALLS)
            .filter_map(|call| tools::about_tools(request, call, most));
        let largest = answers
            .map(|answer| tokens::count(&answer) + DECLARATION_MARGIN)
            .max()
            .unwrap_or(0);
        Space {
            page: space.page.max((largest * calls.len()).min(most)),
            ..space
        }
    }

    /// The name of any other tool is the model's own text, which a trace must not hold.
    fn offered_names(&self, calls: &[&Part]) -> String {
        let offered = self.decision.view.tools.iter().map(|tool| tool.name);
        let called: Vec<&str> = offered
            .filter(|name| calls.iter().any(|call| call.name == *name))
            .collect();
        called.join(",")
    }
}
