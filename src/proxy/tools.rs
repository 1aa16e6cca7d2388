//! Answers the model's calls to weir's own tools.

use super::Proxy;
use super::memory::{Memory, Recalled};
use crate::config::Route;
use crate::engine::Decision;
use crate::engine::calls::{self, Wish};
use crate::engine::catalog;
use crate::engine::facts::tools::{Change, Reading};
use crate::engine::facts::{Learning, showing};
use crate::engine::recall::{self, Found, Library};
use crate::engine::state::StoredFacts;
use crate::engine::tools::{NAMES, is_recall};
use crate::json::Object;
use crate::model::{CALL_TOOL, Digest, FIND_TOOL, Part, Reference, Request, Role, ToolResult};
use crate::state::ancestry;
use crate::state::erasure::{Run, forget};
use crate::state::lineage::Lineage;
use crate::state::profiles::Use;
use crate::text::phrase::Phrase;
use crate::text::tokens::{self, Tokens};
use crate::wire::read::Parsed;

pub struct Toolbox<'a> {
    pub proxy: &'a Proxy,
    pub route: &'a std::sync::Arc<Route>,
    pub parsed: &'a Parsed,
    pub lineage: &'a Lineage,
    pub recalled: &'a Recalled,
    /// The id of the agent's run, where it gives one.
    pub run: Option<&'a [u8]>,
    pub decision: &'a Decision,
    pub reading: Reading,
    /// What attachments may take.
    pub attachment_room: Tokens,
}

/// The answer to a look-up of deferred tools, or to a call of one that is not sound.
pub fn about_tools(request: &Request, call: &Part, limit: Tokens) -> Option<String> {
    let tools = request.catalog.as_ref()?;
    match &*call.name {
        FIND_TOOL => {
            let arguments = Object::of(&call.text);
            Some(catalog::find(
                tools,
                &request.envelope.tools,
                &arguments
                    .string("query")
                    .unwrap_or_else(|| call.plain_text().into_owned()),
                limit,
            ))
        }
        CALL_TOOL => catalog::dispatch(tools, &request.envelope.tools, &call.text).err(),
        _ => None,
    }
}

impl Toolbox<'_> {
    /// One result for each call. An answer from the history is at most `page` tokens long.
    pub async fn answer(&self, calls: &[&Part], page: Tokens) -> Vec<ToolResult> {
        let (proxy, request) = (self.proxy, &self.parsed.request);
        let has_lookups = calls.iter().any(|call| is_recall(&call.name));
        let earlier = if has_lookups {
            self.lineage.retired_rounds(&proxy.store, request).await
        } else {
            Vec::new()
        };
        let inherited = if has_lookups {
            self.inherited().await
        } else {
            Vec::new()
        };
        let (mut library, mut results) = (None, Vec::new());
        for (nth, call) in calls.iter().enumerate() {
            proxy.telemetry.metrics.count_tool_call(
                NAMES
                    .into_iter()
                    .find(|name| *name == call.name)
                    .unwrap_or("unknown"),
            );
            let answer = match calls::understand(nth, call, page) {
                Ok((wish @ (Wish::Search | Wish::Read), arguments)) => {
                    let look_up = || {
                        let Decision {
                            view, checkpoint, ..
                        } = self.decision;
                        let library = library.get_or_insert_with(|| {
                            Library::new(
                                &request.conversation,
                                view,
                                checkpoint.as_deref(),
                                &earlier,
                                &inherited,
                            )
                        });
                        match wish {
                            Wish::Read => recall::read(library, &arguments, page),
                            _ => recall::search(
                                library,
                                &arguments,
                                if self.has_other_sources() {
                                    page / 2
                                } else {
                                    page
                                },
                            )
                            .map(Found::from),
                        }
                    };
                    let found = proxy.cpu.run(self.parsed.size, look_up).await;
                    self.with_memory(wish == Wish::Search, &arguments, found, page)
                        .await
                }
                Ok((Wish::FindTools | Wish::CallTool, _)) => {
                    let answer = proxy
                        .cpu
                        .run(request.tools_tokens, || about_tools(request, call, page))
                        .await;
                    answer.map(Found::from).ok_or_else(|| {
                        "All of your tools are declared already. Call them by their names.".into()
                    })
                }
                Ok((wish, arguments)) => self.change_facts(wish, &arguments).await.map(Found::from),
                Err(complaint) => Err(complaint),
            };
            results.push(calls::result(call, answer, page));
        }
        calls::drop_attachments_without_room(&mut results, self.attachment_room);
        results
    }

    async fn inherited(&self) -> Vec<(Reference, String)> {
        let run = self.run.filter(|_| {
            self.parsed
                .system
                .iter()
                .any(|entry| entry.role() == Role::Summary)
        });
        let originals =
            ancestry::originals(&self.proxy.store, self.lineage, &self.parsed.request, run).await;
        originals
            .into_iter()
            .map(|original| {
                (
                    original
                        .reference
                        .unwrap_or_else(|| Digest::of([&original.text]).reference()),
                    original.text,
                )
            })
            .collect()
    }

    fn memory(&self) -> Option<Memory<'_>> {
        Memory::of(
            self.proxy,
            self.route,
            self.parsed,
            self.lineage,
            self.recalled,
        )
    }

    fn has_other_sources(&self) -> bool {
        self.memory().is_some()
            || self
                .decision
                .facts
                .as_ref()
                .is_some_and(|facts| facts.is_partial())
    }

    /// What this conversation had comes first. The user's facts and other chats get the rest of the page.
    async fn with_memory(
        &self,
        is_search: bool,
        arguments: &Object<'_>,
        own: Result<Found, String>,
        page: Tokens,
    ) -> Result<Found, String> {
        match (
            own,
            recall::reference_argument(arguments).and_then(|text| Reference::parse(&text)),
            self.memory(),
        ) {
            (Err(unknown), Some(reference), Some(memory)) => memory
                .read(reference, page)
                .await
                .map(Found::from)
                .ok_or(unknown),
            (Ok(own), None, memory) if is_search && self.has_other_sources() => {
                let (query, mut parts) = (arguments.text("query"), vec![own.text.clone()]);
                parts.retain(|text| text != recall::NOTHING);
                parts.extend(self.search_facts(&query, page / 4));
                if let Some(memory) = memory {
                    let left =
                        page.saturating_sub(parts.iter().map(|part| tokens::count(part) + 1).sum());
                    parts.extend(memory.search(&query, left).await);
                }
                Ok(if parts.is_empty() {
                    own
                } else {
                    parts.join("\n").into()
                })
            }
            (own, ..) => own,
        }
    }

    fn search_facts(&self, query: &str, limit: Tokens) -> Option<String> {
        let Lineage {
            snapshot, origin, ..
        } = self.lineage;
        let StoredFacts::Known(profile) = &snapshot.facts else {
            return None;
        };
        let found = profile.search(
            self.route.engine.project(&snapshot.tags),
            self.decision.facts.as_deref(),
            query,
            limit,
        );
        found.first()?;
        self.proxy
            .store
            .profiles
            .note_use(origin, found.iter().copied(), Use::Found);
        Some(showing::found(&found))
    }

    async fn change_facts(&self, wish: Wish, arguments: &Object<'_>) -> Result<String, String> {
        let (settings, snapshot) = (&self.route.engine, &self.lineage.snapshot);
        if !settings.learns_facts || !snapshot.has_user {
            return Err(
                "Nothing changed: facts are not kept for this conversation. Do not retry.".into(),
            );
        }
        let asked = Change::check(arguments, &self.parsed.request.conversation, self.reading)?;
        let (route, store, origin) = (
            self.route.clone(),
            self.proxy.store.clone(),
            self.lineage.origin.clone(),
        );
        let (tags, zone, patience) = (
            snapshot.tags.clone(),
            snapshot.zone,
            3 * store.access.request_deadline,
        );
        let is_repeat = self.lineage.is_repeat();
        let mut said = Vec::new();
        if wish == Wish::Forget {
            self.recalled.note_forgetting(asked.clone());
            if let Some(memory) = self.memory() {
                said = memory.sentences_near(&asked.text).await;
            }
        }
        let mut sentences = vec![Phrase::of(&asked.text)];
        sentences.retain(|named| said.iter().any(|sentence| Phrase::of(sentence) == *named));
        // The erasure that follows a deletion must not stop midway.
        let changing = self.proxy.jobs.detached(async move {
            let (settings, project, now) = (
                &route.engine.facts,
                route.engine.project(&tags),
                jiff::Timestamp::now(),
            );
            let learning = Learning {
                settings,
                project,
                conversation: &origin.conversation,
                now,
                zone,
            };
            let change = |profile: &mut _| match wish {
                Wish::Remember => Ok(asked.remember(profile, learning, is_repeat)),
                _ => asked.forget(profile, project, &said),
            };
            let (answer, _) = forget(&store, &origin, &sentences, Run::Real, change)
                .await
                .ok()?;
            Some(answer.unwrap_or_else(|refusal| refusal))
        });
        let changed = tokio::time::timeout(patience, changing).await;
        changed
            .ok()
            .flatten()
            .flatten()
            .ok_or_else(|| "Facts cannot be changed just now. Do not retry; tell the user.".into())
    }
}
