//! Joins the deltas of a stream into the message that a whole reply would have had, without its
//! calls. A hidden round has to send that message back to the upstream.

use super::reply::belongs_in_history;
use crate::json::{self, Object};

#[derive(Default)]
pub struct JoinedMessage {
    fields: Object<'static>,
    lists: Vec<BlockList>,
}

/// A field that is a list of blocks, such as `reasoning_details`. Each block arrives in pieces.
struct BlockList {
    key: String,
    blocks: Vec<Object<'static>>,
}

impl JoinedMessage {
    pub fn add(&mut self, delta: &Object<'_>) {
        for (key, value) in delta.fields() {
            if belongs_in_history(key, value) && !matches!(key, "role" | "tool_calls") {
                self.add_field(key, value);
            }
        }
    }

    pub fn whole(&self) -> Object<'_> {
        let mut message = Object::of(r#"{"role":"assistant","content":null}"#);
        for (key, value) in self.fields.fields() {
            message.set(key, value);
        }
        for list in &self.lists {
            message.set(&list.key, list.json());
        }
        message
    }

    fn add_field(&mut self, key: &str, value: &str) {
        if let Some(pieces) = json::items(value) {
            for piece in pieces {
                self.list(key).add(Object::of(piece));
            }
        } else if let Some(list) = self.lists.iter_mut().find(|list| list.key == key) {
            // Mistral sends its thinking as lists, and the text after it as strings.
            list.add_text(value);
        } else if value.starts_with('"') && !key.contains("signature") {
            self.fields.append(key, value);
        } else {
            self.fields.set(key, value.to_owned());
        }
    }

    /// The list under `key`. A new one opens on the text that came under that key before.
    fn list(&mut self, key: &str) -> &mut BlockList {
        let known = self.lists.iter().position(|list| list.key == key);
        let position = known.unwrap_or(self.lists.len());
        if known.is_none() {
            let mut list = BlockList {
                key: key.to_owned(),
                blocks: Vec::new(),
            };
            list.add_text(self.fields.get(key).unwrap_or_default());
            self.lists.push(list);
        }
        &mut self.lists[position]
    }
}

impl BlockList {
    fn add_text(&mut self, json_string: &str) {
        if !json::escaped(json_string).is_empty() {
            self.add(Object::from_iter([
                ("type", r#""text""#),
                ("text", json_string),
            ]));
        }
    }

    fn add(&mut self, piece: Object<'_>) {
        match self.blocks.last_mut() {
            Some(open) if continues(open, &piece) => extend_block(open, &piece),
            _ => self.blocks.push(piece.into_owned()),
        }
    }

    fn json(&self) -> String {
        // OpenRouter's details keep their index. Anywhere else it only numbers a stream's pieces.
        let keeps_index = self.key == "reasoning_details";
        json::array(
            self.blocks
                .iter()
                .map(|block| block.only(|key| keeps_index || key != "index").json()),
        )
    }
}

/// Whether `piece` is more of the block `open`. Encrypted `data` always comes as a whole block.
fn continues(open: &Object<'_>, piece: &Object<'_>) -> bool {
    let is_same = open.get("type") == piece.get("type") && open.get("index") == piece.get("index");
    // Without an index, only a signature tells where a block ends.
    let is_closed = !open.word("signature").is_empty() && !open.has("index");
    is_same && !is_closed && !piece.has("data")
}

fn extend_block(open: &mut Object<'static>, piece: &Object<'_>) {
    let is_signed = !piece.word("signature").is_empty();
    for (key, value) in piece.fields() {
        // Some gateways repeat the whole text beside the signature.
        let is_repeated = is_signed && open.get(key) == Some(value);
        if json::is_blank(value) || is_repeated {
            continue;
        }
        match key {
            "thinking" if value.starts_with('[') => {
                let joined = joined_text_block(open.objects(key).chain(piece.objects(key)));
                open.set(key, json::array([joined]));
            }
            "text" | "summary" | "thinking" => open.append(key, value),
            _ => open.set(key, value.to_owned()),
        }
    }
}

fn joined_text_block<'a>(blocks: impl Iterator<Item = Object<'a>>) -> String {
    let mut joined = Object::of(r#"{"type":"text","text":""}"#);
    for block in blocks {
        joined.append("text", block.get("text").unwrap_or_default());
    }
    joined.json()
}
