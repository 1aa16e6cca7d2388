//! The data exports of ChatGPT and Claude: a zip file, its folder, or the `conversations.json` in it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::text::pattern;

/// ChatGPT has the first two fields, and Claude the last.
#[derive(Deserialize)]
struct Chat {
    mapping: Option<HashMap<String, Node>>,
    current_node: Option<String>,
    chat_messages: Option<Vec<ClaudeMessage>>,
}

#[derive(Deserialize)]
struct Node {
    parent: Option<String>,
    message: Option<ChatGptMessage>,
}

#[derive(Deserialize)]
struct ChatGptMessage {
    author: Value,
    create_time: Option<f64>,
    #[serde(default)]
    content: Value,
    recipient: Option<String>,
    #[serde(default)]
    metadata: Value,
}

#[derive(Deserialize)]
struct ClaudeMessage {
    uuid: Option<String>,
    parent_message_uuid: Option<String>,
    sender: String,
    text: Option<String>,
    content: Option<Vec<ClaudeBlock>>,
    created_at: Option<String>,
}

#[derive(Deserialize)]
struct ClaudeBlock {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
}

/// Each chat as the body that `POST /_weir/memory` takes, or `None` for one that cannot be read.
pub fn read(path: &Path) -> Result<Vec<Option<String>>> {
    // ChatGPT splits a large export into numbered files.
    let is_list =
        |name: &str| pattern!(r"(?i)(?:^|/)conversations(?:-[0-9]+)?\.json$").is_match(name);
    let mut lists = Vec::new();
    if path.is_dir() {
        for file in std::fs::read_dir(path)?
            .flatten()
            .filter(|file| is_list(&file.file_name().to_string_lossy()))
        {
            lists.push(chats(File::open(file.path())?)?);
        }
    } else if let Ok(mut zip) = zip::ZipArchive::new(File::open(path)?) {
        for nth in 0..zip.len() {
            let file = zip.by_index(nth)?;
            if file
                .enclosed_name()
                .is_some_and(|name| is_list(&name.to_string_lossy()))
            {
                lists.push(chats(file)?);
            }
        }
    } else {
        lists.push(chats(File::open(path)?)?);
    }
    ensure!(!lists.is_empty(), "it holds no conversations.json");
    Ok(lists.concat())
}

fn chats(list: impl Read) -> Result<Vec<Option<String>>> {
    const UNKNOWN: &str = "it is no export of ChatGPT's or Claude's, or is not whole";
    // The parser's message may quote a chat.
    let all: Vec<Box<RawValue>> =
        serde_json::from_reader(BufReader::new(crate::files::decoded(list)))
            .ok()
            .context(UNKNOWN)?;
    let messages = |chat: Box<RawValue>| {
        let Chat {
            mapping,
            current_node,
            chat_messages,
        } = serde_json::from_value(crate::json::value(chat.get())?).ok()?;
        mapping
            .map(|nodes| shown_branch(&nodes, current_node.as_deref()))
            .or_else(|| Some(latest_branch(&chat_messages?)))
    };
    let all: Vec<Option<Vec<Value>>> = all.into_iter().map(messages).collect();
    ensure!(all.is_empty() || all.iter().any(Option::is_some), UNKNOWN);
    let chats = all.into_iter().filter(|messages| {
        messages
            .as_ref()
            .is_none_or(|messages| !messages.is_empty())
    });
    Ok(chats
        .map(|messages| Some(json!({"messages": messages?}).to_string()))
        .collect())
}

/// Claude lists every branch, in the order of time. Older exports name no parents.
fn latest_branch(messages: &[ClaudeMessage]) -> Vec<Value> {
    let mut wanted = None;
    let on_branch = messages.iter().rev().filter(|message| {
        let is_it = wanted.is_none_or(|id| message.uuid.as_ref() == Some(id));
        wanted = if is_it {
            message.parent_message_uuid.as_ref()
        } else {
            wanted
        };
        is_it
    });
    let mut said: Vec<Value> = on_branch.filter_map(ClaudeMessage::said).collect();
    said.reverse();
    said
}

/// The other branches were edited away or regenerated.
fn shown_branch(nodes: &HashMap<String, Node>, last: Option<&str>) -> Vec<Value> {
    let time = |node: &&Node| {
        node.message
            .as_ref()
            .and_then(|message| message.create_time)
            .unwrap_or(0.0)
    };
    let last = last
        .and_then(|id| nodes.get(id))
        .or_else(|| nodes.values().max_by(|a, b| time(a).total_cmp(&time(b))));
    let branch =
        std::iter::successors(last, |node| nodes.get(node.parent.as_ref()?)).take(nodes.len());
    let mut messages: Vec<Value> = branch
        .filter_map(|node| node.message.as_ref()?.said())
        .collect();
    messages.reverse();
    messages
}

impl ChatGptMessage {
    fn said(&self) -> Option<Value> {
        let is_shown = self
            .recipient
            .as_deref()
            .is_none_or(|recipient| recipient == "all")
            && self.metadata["is_visually_hidden_from_conversation"] != true
            && matches!(
                self.content["content_type"].as_str(),
                Some("text" | "multimodal_text")
            );
        let parts = self.content["parts"]
            .as_array()
            .filter(|_| is_shown)?
            .iter();
        // What was spoken aloud is an object with its transcript.
        let text = parts
            .filter_map(|part| part.as_str().or(part["text"].as_str()))
            .collect::<Vec<_>>()
            .join("\n");
        let time = self
            .create_time
            .and_then(|seconds| Timestamp::from_millisecond((seconds * 1000.0) as i64).ok());
        // Citations stand between characters of the private use area, and so do names, as ["city","Lisbon",…].
        let mark = pattern!(
            r#"\u{e200}(?:entity\u{e202}\["[^"]*", ?"(?<name>[^"]*)")?[^\u{e201}]*\u{e201}"#
        );
        let text = mark.replace_all(&text, "$name");
        message(
            self.author["role"].as_str()?,
            &text,
            time.map(|time| time.to_string()),
        )
    }
}

impl ClaudeMessage {
    fn said(&self) -> Option<Value> {
        // `text` joins all blocks, the thinking too.
        let text = match self.content.as_deref() {
            None | Some([]) => self.text.clone()?,
            Some(blocks) => blocks
                .iter()
                .filter(|block| block.kind == "text")
                .filter_map(|block| block.text.as_deref())
                .collect::<Vec<_>>()
                .join("\n"),
        };
        message(
            if self.sender == "human" {
                "user"
            } else {
                &self.sender
            },
            &text,
            self.created_at.clone(),
        )
    }
}

fn message(role: &str, text: &str, time: Option<String>) -> Option<Value> {
    (matches!(role, "user" | "assistant") && !text.trim().is_empty())
        .then(|| json!({"role": role, "content": text, "time": time}))
}
