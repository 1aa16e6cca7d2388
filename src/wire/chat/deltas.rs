//! Joins the deltas of a stream, its calls aside, into the message that a whole reply would have had.

use super::reply::is_replayed;
use crate::json::{self, Object};

#[derive(Default)]
pub struct Joined {
    fields: Object<'static>,
    /// The fields that are lists of blocks, which arrive in pieces too.
    lists: Vec<(String, Vec<Object<'static>>)>,
}

impl Joined {
    pub fn has_text(&self) -> bool {
        !self.fields.word("content").is_empty()
            || self.lists.iter().any(|(key, _)| key == "content")
    }

    pub fn add(&mut self, delta: &Object<'_>) {
        let is_joined = |(key, value): &(&str, &str)| {
            is_replayed(key)
                && !matches!(*key, "role" | "tool_calls")
                && !matches!(*value, "null" | "[]")
        };
        for (key, value) in delta.fields().filter(is_joined) {
            let is_list = self.lists.iter().any(|(known, _)| known == key);
            match json::items(value) {
                Some(pieces) => pieces
                    .into_iter()
                    .for_each(|piece| self.add_block(key, Object::of(piece))),
                // Mistral sends its thinking as lists, and the text after it as strings.
                None if is_list => self.add_text_block(key, value),
                None if value.starts_with('"') && !key.contains("signature") => {
                    self.fields.append(key, value)
                }
                None => self.fields.set(key, value.to_owned()),
            }
        }
    }

    pub fn message(&self) -> Object<'_> {
        let mut message = Object::of(r#"{"role":"assistant","content":null}"#);
        self.fields
            .fields()
            .for_each(|(key, value)| message.set(key, value));
        for (key, blocks) in &self.lists {
            let whole = |block: &Object<'_>| {
                // OpenRouter's details keep their index; anywhere else it only numbers a stream's pieces.
                block
                    .fields()
                    .filter(|(name, _)| *name != "index" || key == "reasoning_details")
                    .collect::<Object<'_>>()
                    .json()
            };
            message.set(key, json::array(blocks.iter().map(whole)));
        }
        message
    }

    fn add_text_block(&mut self, key: &str, json_string: &str) {
        if !json::escaped(json_string).is_empty() {
            self.add_block(
                key,
                [("type", r#""text""#), ("text", json_string)]
                    .into_iter()
                    .collect(),
            );
        }
    }

    fn add_block(&mut self, key: &str, piece: Object<'_>) {
        let Some((_, blocks)) = self.lists.iter_mut().find(|(known, _)| known == key) else {
            self.lists.push((key.to_owned(), Vec::new()));
            let earlier = self.fields.get(key).unwrap_or_default().to_owned();
            self.add_text_block(key, &earlier);
            return self.add_block(key, piece);
        };
        // A signature closes its block.
        let continues = |open: &&mut Object<'static>| {
            let is_same = ["type", "index"]
                .iter()
                .all(|key| open.get(key) == piece.get(key));
            is_same
                && !piece.has("data")
                && (open.word("signature").is_empty() || open.has("index"))
        };
        let Some(open) = blocks.last_mut().filter(continues) else {
            return blocks.push(piece.into_owned());
        };
        let is_signed = !piece.word("signature").is_empty();
        for (key, value) in piece
            .fields()
            .filter(|(_, value)| !matches!(*value, "null" | r#""""#))
        {
            match key {
                // Some gateways repeat the whole text beside the signature.
                _ if is_signed && open.get(key) == Some(value) => {}
                "thinking" if value.starts_with('[') => {
                    let mut whole = Object::of(r#"{"type":"text","text":""}"#);
                    for chunk in open
                        .items(key)
                        .into_iter()
                        .chain(piece.items(key))
                        .map(Object::of)
                    {
                        whole.append("text", chunk.get("text").unwrap_or_default());
                    }
                    open.set(key, json::array([whole.json()]));
                }
                "text" | "summary" | "thinking" => open.append(key, value),
                _ => open.set(key, value.to_owned()),
            }
        }
    }
}
