//! Reads Codex's logs under `~/.codex/sessions`: the items of the Responses API, between events.

use serde_json::{Value, json};

use crate::agents::log::{self, Call, Compaction, LoggedUsage, Rows, Siblings, Thread, tokens};
use crate::model::{Digest, Usage};

/// A fork of a fork is followed back this far, which also ends a cycle. Chosen by judgement.
const MOST_ANCESTORS: usize = 16;

pub fn is_own_row(row: &Value) -> bool {
    matches!(row["type"].as_str(), Some("session_meta" | "response_item"))
        && row["payload"].is_object()
}

pub fn read(heading: &Value, rows: Rows<'_>, siblings: Siblings<'_>) -> Vec<Thread> {
    let inherited = inherited_rows(heading, siblings, MOST_ANCESTORS);
    let mut reader = Reader::default();
    reader.thread.lacks_its_start = inherited.is_none();
    for row in inherited.into_iter().flatten().chain(rows) {
        reader.read(row);
    }
    let mut threads = reader.left_branches;
    threads.push(reader.thread);
    threads
}

/// The rows of the parent's log that a fork only points to. `None` where that log is missing.
fn inherited_rows(
    heading: &Value,
    siblings: Siblings<'_>,
    ancestors_left: usize,
) -> Option<Vec<Value>> {
    let base = &heading["payload"]["history_base"];
    let Some(parent) = base["thread_id"].as_str() else {
        return Some(Vec::new());
    };
    let text = siblings(parent)?;
    let parents_heading = log::rows(&text).next()?;
    let mut rows = inherited_rows(&parents_heading, siblings, ancestors_left.checked_sub(1)?)?;
    let end = base["end_ordinal_exclusive"].as_u64();
    rows.extend(log::rows(&text).take_while(|row| end.is_none() || row["ordinal"].as_u64() < end));
    Some(rows)
}

#[derive(Default)]
struct Reader {
    thread: Thread,
    left_branches: Vec<Thread>,
    run_id: Value,
    model: Option<String>,
    /// The index of the message with which each of the user's turns begins.
    turn_starts: Vec<usize>,
    /// The number of messages, and the running total of usage, at the last count of tokens.
    counted_messages: usize,
    counted_total: Value,
    /// Hashes all items so far. A fork copies rows under new times, so this identifies a call.
    items_hash: Digest,
}

impl Reader {
    fn read(&mut self, mut row: Value) {
        let payload = row["payload"].take();
        match row["type"].as_str().unwrap_or_default() {
            "session_meta" => self.run_id = payload["id"].clone(),
            "turn_context" => self.model = payload["model"].as_str().map(str::to_owned),
            "response_item" => {
                self.items_hash = self.items_hash.with(&payload.to_string());
                self.thread.messages.extend(item(payload));
            }
            "compacted" => self.compact(&payload),
            "event_msg" => match payload["type"].as_str().unwrap_or_default() {
                "user_message" => self.begin_turn(),
                "thread_rolled_back" => self.roll_back(tokens(&payload["num_turns"])),
                "token_count" if payload["info"].is_object() => {
                    self.count_call(&payload["info"], &row["timestamp"]);
                }
                _ => {}
            },
            _ => {}
        }
    }

    /// The event may come before the user's item, or after it.
    fn begin_turn(&mut self) {
        let messages = &self.thread.messages;
        let is_logged_already = messages.last().is_some_and(|last| last["role"] == "user");
        self.turn_starts
            .push(messages.len() - usize::from(is_logged_already));
    }

    fn roll_back(&mut self, turns: usize) {
        let kept_turns = self.turn_starts.len().saturating_sub(turns);
        let Some(&length) = self.turn_starts.get(kept_turns) else {
            return;
        };
        self.turn_starts.truncate(kept_turns);
        let thread = &mut self.thread;
        log::keep_left_branch(&mut self.left_branches, || thread.clone());
        thread.messages.truncate(length);
        thread.calls.retain(|call| call.at < length);
        thread
            .compactions
            .retain(|compaction| compaction.at <= length);
        self.counted_messages = thread.messages.len();
    }

    fn count_call(&mut self, info: &Value, time: &Value) {
        let total = &info["total_token_usage"];
        // A count is repeated when the rate limits change.
        let is_repeated = self.counted_messages == self.thread.messages.len()
            || (!total.is_null() && *total == self.counted_total);
        if is_repeated {
            return;
        }
        let counts = &info["last_token_usage"];
        let id = format!("{} {} {counts}", self.run_id, self.items_hash);
        self.thread.calls.push(Call {
            at: self.start_of_uncounted_reply(),
            id: Some(Digest::of([id.as_str()])),
            time: log::unix_milliseconds(time),
            model: self.model.clone(),
            usage: usage(counts),
        });
        self.counted_messages = self.thread.messages.len();
        self.counted_total = total.clone();
    }

    /// The model's first item since the last count, or else the end, where its reply is to come.
    fn start_of_uncounted_reply(&self) -> usize {
        let messages = &self.thread.messages;
        let last_call = self.thread.calls.last();
        (self.counted_messages..messages.len())
            .find(|at| is_the_models(&messages[*at]))
            .filter(|at| last_call.is_none_or(|last| last.at < *at))
            .unwrap_or(messages.len())
    }

    fn compact(&mut self, payload: &Value) {
        let summary = payload["message"].as_str().unwrap_or_default().to_owned();
        let thread = &mut self.thread;
        // The model's answer to the call for a summary is logged as if it were a reply.
        thread.messages.pop_if(|last| {
            last["role"] == "assistant" && summary.ends_with(&log::text_of(&last["content"]))
        });
        let at = thread.messages.len();
        thread.calls.retain(|call| call.at < at);
        thread.compactions.retain(|earlier| earlier.at <= at);
        let replacement = match payload["replacement_history"].as_array() {
            Some(items) => items.iter().cloned().filter_map(item).collect(),
            None => vec![json!({"role": "user", "content": summary})],
        };
        thread.compactions.push(Compaction {
            at,
            replacement,
            summary,
        });
        self.counted_messages = at;
    }
}

/// Codex's count of input includes what was read from the cache and written to it.
fn usage(counts: &Value) -> Option<Usage> {
    let cached = log::tokens_if_given(&counts["cached_input_tokens"]);
    let written = tokens(&counts["cache_write_input_tokens"]);
    let logged = LoggedUsage {
        uncached: tokens(&counts["input_tokens"]).saturating_sub(cached.unwrap_or(0) + written),
        cached,
        written,
        output: tokens(&counts["output_tokens"]),
        ..LoggedUsage::default()
    };
    logged.usage()
}

/// An item as it is sent, without the fields and items that Codex keeps for itself.
fn item(mut payload: Value) -> Option<Value> {
    payload
        .as_object_mut()?
        .retain(|key, _| !key.starts_with("internal_"));
    (payload["type"] != "ghost_snapshot").then_some(payload)
}

fn is_the_models(item: &Value) -> bool {
    item["role"] == "assistant"
        || item["type"]
            .as_str()
            .is_some_and(|kind| kind == "reasoning" || kind.ends_with("_call"))
}
