//! The logs that coding agents keep. Each reader gives the conversation in the agent's own wire format.

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::model::Api;
use crate::text::tokens::Tokens;

/// Takes one of a log's first rows, and all of them. `None` where that row is not its agent's.
pub type Reader = fn(&Value, &mut dyn Iterator<Item = Value>) -> Option<Log>;

/// An agent's run, with all that it later compacted away.
#[derive(Default)]
pub struct Log {
    /// The agent's command.
    pub agent: &'static str,
    pub api: Api,
    pub messages: Vec<Value>,
    pub compactions: Vec<Compaction>,
    /// The input that the provider first reported, with the number of messages that it was for.
    pub first_usage: Option<(usize, Tokens)>,
    /// Lines that are no JSON, apart from a last one that is still being written.
    pub damaged_lines: usize,
    /// How many replies each model gave.
    models: HashMap<String, usize>,
}

/// One of the agent's own.
pub struct Compaction {
    /// The number of messages before it.
    pub at: usize,
    /// What the agent sent in their place from then on.
    pub replacement: Vec<Value>,
    /// What the model wrote for it.
    pub summary: String,
}

/// `None` for a text that is no agent's log. Lines that are cut off or damaged are passed over.
pub fn read(text: &str) -> Option<Log> {
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    let rows = || lines().filter_map(crate::json::value).filter(Value::is_object);
    let by_row = |row: Value| {
        super::KNOWN
            .into_iter()
            .find_map(|agent| Some(Log { agent: agent.command, ..agent.read_log?(&row, &mut rows())? }))
    };
    let log = rows().take(64).find_map(by_row)?;
    Some(Log {
        damaged_lines: lines().rev().skip(1).filter(|line| crate::json::Object::parse(line).is_none()).count(),
        ..log
    })
}

impl Log {
    pub(super) fn new(api: Api) -> Self {
        Self { api, ..Self::default() }
    }

    /// The one that gave the most replies.
    pub fn model(&self) -> Option<&str> {
        self.models.iter().max_by_key(|(name, replies)| (**replies, *name)).map(|(name, _)| &**name)
    }

    /// For a reply that followed the first `messages`.
    pub(super) fn count_reply(&mut self, model: &Value, messages: usize, input: Tokens) {
        if let Some(model) = model.as_str() {
            *self.models.entry(model.to_owned()).or_default() += 1;
        }
        if input > 0 && self.compactions.is_empty() {
            self.first_usage.get_or_insert((messages, input));
        }
    }

    /// For Messages, where the results of one reply's calls share a message.
    pub(super) fn add_blocks(&mut self, role: &str, blocks: Vec<Value>) {
        let is_open = self.compactions.last().is_none_or(|compaction| compaction.at < self.messages.len());
        match self.messages.last_mut().filter(|last| last["role"] == role && is_open) {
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
    blocks(content).iter().filter_map(|block| block["text"].as_str()).collect()
}

pub(super) fn sum(usage: &Value, keys: &[&str]) -> Tokens {
    keys.iter().filter_map(|key| usage[*key].as_u64()).fold(0, |sum, tokens| sum.saturating_add(tokens as Tokens))
}

/// Where a user went back and asked anew, only the branch that they stayed on counts.
pub(super) fn last_branch(
    rows: impl Iterator<Item = Value>,
    [id, parent]: [&str; 2],
    is_prompt: fn(&Value) -> bool,
) -> Vec<Value> {
    let (mut kept, mut places): (Vec<Value>, HashMap<String, usize>) = Default::default();
    for row in rows {
        let place_of = |name: &Value| {
            places.get(name.as_str()?).copied().filter(|place| kept.get(*place).is_some_and(|known| known[id] == *name))
        };
        if place_of(&row[id]).is_some() {
            continue;
        }
        if let Some(place) =
            place_of(&row[parent]).filter(|place| is_prompt(&row) && kept[place + 1..].iter().any(is_prompt))
        {
            kept.truncate(place + 1);
        }
        places.extend(row[id].as_str().map(|name| (name.to_owned(), kept.len())));
        kept.push(row);
    }
    kept
}
