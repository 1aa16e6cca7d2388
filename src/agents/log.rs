//! The logs that coding agents keep. Each reader gives the conversation in the agent's own wire format.

use std::path::PathBuf;

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::model::{Api, Digest, Usage};
use crate::text::tokens::Tokens;

/// Each is a copy of the history up to it. The requests on any further ones go uncounted.
const MOST_BRANCHES: usize = 64;

pub type Rows<'a> = &'a mut dyn Iterator<Item = Value>;
/// Gives the text of the log whose file has this id in its name.
pub type Siblings<'a> = &'a dyn Fn(&str) -> Option<String>;

/// How an agent keeps its logs.
pub struct Logs {
    pub places: fn() -> Vec<PathBuf>,
    pub api: Api,
    /// Takes one of a log's first rows, and all of them. `None` where that row is not its agent's.
    pub read: fn(&Value, Rows<'_>, Siblings<'_>) -> Option<Vec<Thread>>,
    /// For logs in SQLite: the query whose one column gives the rows.
    pub query: Option<&'static str>,
}

pub struct Log {
    /// The agent's command.
    pub agent: &'static str,
    pub api: Api,
    /// Sub-agents and branches that the user left, and last the main one.
    pub threads: Vec<Thread>,
    /// Lines that are no JSON, apart from a last one that is still being written.
    pub damaged_lines: usize,
}

/// One history, with all that the agent later compacted away.
#[derive(Clone, Default)]
pub struct Thread {
    pub messages: Vec<Value>,
    pub compactions: Vec<Compaction>,
    pub calls: Vec<Call>,
    /// It goes on from a log that was not found.
    pub lacks_its_start: bool,
}

/// One request that the agent made.
#[derive(Clone, Default)]
pub struct Call {
    /// The number of messages before its reply.
    pub at: usize,
    /// The same in every copy of it, such as a fork's.
    pub id: Option<Digest>,
    /// In Unix milliseconds.
    pub time: Option<i64>,
    pub model: Option<String>,
    pub usage: Option<Usage>,
}

/// One of the agent's own.
#[derive(Clone)]
pub struct Compaction {
    /// The number of messages before it.
    pub at: usize,
    /// What the agent sent in their place from then on.
    pub replacement: Vec<Value>,
    /// What the model wrote for it.
    pub summary: String,
}

/// `None` for a text that is no agent's log. Lines that are cut off or damaged are passed over.
pub fn read(text: &str, siblings: Siblings<'_>) -> Option<Log> {
    let by_row = |row: Value| {
        super::KNOWN.into_iter().find_map(|agent| {
            let threads = (agent.logs.read)(&row, &mut rows(text), siblings)?;
            Some(Log {
                agent: agent.command,
                api: agent.logs.api,
                threads,
                damaged_lines: 0,
            })
        })
    };
    let log = rows(text).take(64).find_map(by_row)?;
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    Some(Log {
        damaged_lines: lines
            .rev()
            .skip(1)
            .filter(|line| crate::json::Object::parse(line).is_none())
            .count(),
        ..log
    })
}

pub(super) fn rows(text: &str) -> impl Iterator<Item = Value> {
    text.lines()
        .filter_map(crate::json::value)
        .filter(Value::is_object)
}

impl Call {
    /// `usage` has the input that was not cached, cache reads, cache writes, and the output.
    pub(super) fn new(
        at: usize,
        id: &Value,
        time: &Value,
        model: &Value,
        usage: [&Value; 4],
    ) -> Self {
        let [uncached, cached, written, output] = usage.map(tokens);
        let usage = Usage {
            input: uncached + cached + written,
            cached,
            written,
            output,
            tells_of_cache: usage[1].is_number(),
            ..Usage::default()
        };
        let in_words = || {
            Some(
                time.as_str()?
                    .parse::<jiff::Timestamp>()
                    .ok()?
                    .as_millisecond(),
            )
        };
        Self {
            at,
            id: id.as_str().map(|id| Digest::of([id])),
            time: time.as_i64().or_else(in_words),
            model: model.as_str().map(str::to_owned),
            usage: Some(usage).filter(|usage| usage.input > 0),
        }
    }
}

impl Thread {
    /// For Messages, where the results of one reply's calls share a message.
    pub(super) fn add_blocks(&mut self, role: &str, blocks: Vec<Value>) {
        let is_open = self
            .compactions
            .last()
            .is_none_or(|compaction| compaction.at < self.messages.len());
        match self
            .messages
            .last_mut()
            .filter(|last| last["role"] == role && is_open)
        {
            Some(last) => append(last, blocks),
            None if blocks.is_empty() => {}
            None => self.messages.push(json!({"role": role, "content": blocks})),
        }
    }
}

pub(super) fn append(message: &mut Value, blocks: Vec<Value>) {
    if let Some(content) = message["content"].as_array_mut() {
        content.extend(blocks);
    }
}

pub(super) fn blocks(content: &Value) -> Vec<Value> {
    match content {
        Value::String(text) => vec![json!({"type": "text", "text": text})],
        other => other.as_array().cloned().unwrap_or_default(),
    }
}

pub(super) fn text_of(content: &Value) -> String {
    blocks(content)
        .iter()
        .filter_map(|block| block["text"].as_str())
        .collect()
}

pub(super) fn tokens(count: &Value) -> Tokens {
    count.as_u64().unwrap_or(0).min(u32::MAX.into()) as Tokens
}

/// Where a user went back and asked anew: the branches that they left, and last the one that they stayed on.
pub(super) fn branches(
    rows: impl Iterator<Item = Value>,
    [id, parent]: [&str; 2],
    is_prompt: fn(&Value) -> bool,
    read: fn(&[Value]) -> Thread,
) -> Vec<Thread> {
    let (mut kept, mut places, mut threads): (Vec<Value>, HashMap<String, usize>, Vec<Thread>) =
        Default::default();
    for row in rows {
        let place_of = |name: &Value| {
            places
                .get(name.as_str()?)
                .copied()
                .filter(|place| kept.get(*place).is_some_and(|known| known[id] == *name))
        };
        if place_of(&row[id]).is_some() {
            continue;
        }
        if let Some(place) = place_of(&row[parent])
            .filter(|place| is_prompt(&row) && kept[place + 1..].iter().any(is_prompt))
        {
            leave(&mut threads, || read(&kept));
            kept.truncate(place + 1);
        }
        places.extend(row[id].as_str().map(|name| (name.to_owned(), kept.len())));
        kept.push(row);
    }
    threads.push(read(&kept));
    threads
}

pub(super) fn leave(threads: &mut Vec<Thread>, branch: impl FnOnce() -> Thread) {
    threads.extend((threads.len() < MOST_BRANCHES).then(branch));
}
