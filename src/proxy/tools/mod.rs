//! Answers the model's calls to weir's own tools.

mod facts;
mod lookups;

use super::Proxy;
use super::arrival::Arrival;
use super::memory::{Memory, Recalled};
use crate::engine::calls::{self, OwnTool};
use crate::engine::facts::tools::Reading;
use crate::engine::recall::Found;
use crate::engine::tools::{NAMES, is_recall};
use crate::engine::{Decision, catalog};
use crate::json::Object;
use crate::model::{CALL_TOOL, FIND_TOOL, Part, Request, ToolResult};
use crate::state::lineage::Lineage;
use crate::text::tokens::Tokens;

/// The content of a tool's result. An `Err` tells the model what it did wrong.
type Answer = Result<Found, String>;

pub struct Toolbox<'a> {
    pub proxy: &'a Proxy,
    pub arrival: &'a Arrival,
    pub lineage: &'a Lineage,
    pub recalled: &'a Recalled,
    pub decision: &'a Decision,
    pub reading: Reading,
    /// The tokens that attachments may take.
    pub attachment_room: Tokens,
}

/// The answer to a look-up of deferred tools, or to a call of one that is not sound.
pub fn about_tools(request: &Request, call: &Part, limit: Tokens) -> Option<String> {
    let deferred = request.catalog.as_ref()?;
    let declared = &request.envelope.tools;
    match &*call.name {
        FIND_TOOL => {
            let query = Object::of(&call.text).string("query");
            let query = query.unwrap_or_else(|| call.plain_text().into_owned());
            Some(catalog::find(deferred, declared, &query, limit))
        }
        CALL_TOOL => catalog::dispatch(deferred, declared, &call.text).err(),
        _ => None,
    }
}

impl Toolbox<'_> {
    /// One result for each call. An answer from the history is at most `page` tokens long.
    pub async fn answer(&self, calls: &[&Part], page: Tokens) -> Vec<ToolResult> {
        let mut stored = Default::default();
        if calls.iter().any(|call| is_recall(&call.name)) {
            stored = self.stored_sources().await;
        }
        // The first look-up builds the library, and the others use it too.
        let mut library = None;
        let mut results = Vec::new();
        for (nth, call) in calls.iter().enumerate() {
            let name = NAMES.into_iter().find(|name| *name == call.name);
            self.proxy
                .telemetry
                .metrics
                .count_tool_call(name.unwrap_or("unknown"));
            let answer = match calls::parse(nth, call, page) {
                Ok((tool @ (OwnTool::Search | OwnTool::Read), arguments)) => {
                    self.look_up(tool, &arguments, &stored, &mut library, page)
                        .await
                }
                Ok((OwnTool::FindTools | OwnTool::CallTool, _)) => {
                    self.tell_of_tools(call, page).await
                }
                Ok((tool @ (OwnTool::Remember | OwnTool::Forget), arguments)) => {
                    self.change_facts(tool, &arguments).await
                }
                Err(complaint) => Err(complaint),
            };
            results.push(calls::result(call, answer, page));
        }
        calls::drop_attachments_without_room(&mut results, self.attachment_room);
        results
    }

    async fn tell_of_tools(&self, call: &Part, page: Tokens) -> Answer {
        let request = self.request();
        match self
            .proxy
            .cpu
            .run(request.tools_tokens, || about_tools(request, call, page))
            .await
        {
            Some(answer) => Ok(answer.into()),
            None => Err("All of your tools are declared already. Call them by their names.".into()),
        }
    }

    fn request(&self) -> &Request {
        &self.arrival.parsed.request
    }

    fn memory(&self) -> Option<Memory<'_>> {
        Memory::of(self.proxy, self.arrival, self.lineage, self.recalled)
    }
}
