//! Reads the data exports of ChatGPT and Claude: a zip file, its folder, or the
//! `conversations.json` in it.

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

/// One chat of an export. ChatGPT writes the first two fields, and Claude the last.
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
    let mut lists = Vec::new();
    if path.is_dir() {
        for file in std::fs::read_dir(path)?.flatten() {
            if is_list_of_chats(&file.file_name().to_string_lossy()) {
                lists.push(read_list(File::open(file.path())?)?);
            }
        }
    } else if let Ok(mut zip) = zip::ZipArchive::new(File::open(path)?) {
        for nth in 0..zip.len() {
            let file = zip.by_index(nth)?;
            if let Some(name) = file.enclosed_name()
                && is_list_of_chats(&name.to_string_lossy())
            {
                lists.push(read_list(file)?);
            }
        }
    } else {
        lists.push(read_list(File::open(path)?)?);
    }
    ensure!(!lists.is_empty(), "it holds no conversations.json");
    Ok(lists.concat())
}

/// ChatGPT splits a large export into numbered files.
fn is_list_of_chats(file_name: &str) -> bool {
    pattern!(r"(?i)(?:^|/)conversations(?:-[0-9]+)?\.json$").is_match(file_name)
}

/// Like [`read`], for one file. Chats in which nothing was said are left out.
fn read_list(list: impl Read) -> Result<Vec<Option<String>>> {
    const UNKNOWN: &str = "it is no export of ChatGPT's or Claude's, or is not whole";
    let reader = BufReader::new(crate::files::decoded(list));
    // The parser's own message is dropped, since it may quote a chat.
    let chats: Vec<Box<RawValue>> = serde_json::from_reader(reader).ok().context(UNKNOWN)?;
    let mut is_an_export = chats.is_empty();
    let mut bodies = Vec::new();
    for chat in chats {
        let Some(messages) = messages_of(&chat) else {
            bodies.push(None);
            continue;
        };
        is_an_export = true;
        if !messages.is_empty() {
            bodies.push(Some(json!({"messages": messages}).to_string()));
        }
    }
    ensure!(is_an_export, UNKNOWN);
    Ok(bodies)
}

fn messages_of(chat: &RawValue) -> Option<Vec<Value>> {
    let chat: Chat = serde_json::from_value(crate::json::value(chat.get())?).ok()?;
    match &chat.mapping {
        Some(nodes) => Some(shown_branch(nodes, chat.current_node.as_deref())),
        None => Some(latest_branch(&chat.chat_messages?)),
    }
}

/// Claude lists every branch, in the order of time. Older exports name no parents.
fn latest_branch(messages: &[ClaudeMessage]) -> Vec<Value> {
    let mut branch = Vec::new();
    let mut parent = None;
    for message in messages.iter().rev() {
        if parent.is_none() || message.uuid.as_ref() == parent {
            branch.extend(message.said());
            parent = message.parent_message_uuid.as_ref();
        }
    }
    branch.reverse();
    branch
}

/// The branch of ChatGPT's tree that ends at `last`. The others were edited away or regenerated.
fn shown_branch(nodes: &HashMap<String, Node>, last: Option<&str>) -> Vec<Value> {
    let last = last
        .and_then(|id| nodes.get(id))
        .or_else(|| nodes.values().max_by(|a, b| a.time().total_cmp(&b.time())));
    let mut branch: Vec<Value> =
        std::iter::successors(last, |node| nodes.get(node.parent.as_ref()?))
            // A damaged tree may have a cycle.
            .take(nodes.len())
            .filter_map(|node| node.message.as_ref()?.said())
            .collect();
    branch.reverse();
    branch
}

impl Node {
    fn time(&self) -> f64 {
        self.message
            .as_ref()
            .and_then(|message| message.create_time)
            .unwrap_or(0.0)
    }
}

impl ChatGptMessage {
    fn said(&self) -> Option<Value> {
        if !self.is_shown() {
            return None;
        }
        // Speech is an object with its transcript.
        let parts: Vec<&str> = self.content["parts"]
            .as_array()?
            .iter()
            .filter_map(|part| part.as_str().or(part["text"].as_str()))
            .collect();
        let time = self
            .create_time
            .and_then(|seconds| Timestamp::from_millisecond((seconds * 1000.0) as i64).ok());
        message(
            self.author["role"].as_str()?,
            &without_citations(&parts.join("\n")),
            time.map(|time| time.to_string()),
        )
    }

    /// Whether the user saw this message, as text.
    fn is_shown(&self) -> bool {
        let content_type = self.content["content_type"].as_str();
        matches!(self.recipient.as_deref(), None | Some("all"))
            && self.metadata["is_visually_hidden_from_conversation"] != true
            && matches!(content_type, Some("text" | "multimodal_text"))
    }
}

/// ChatGPT puts citations between characters of the private use area. It marks names in the same
/// way, as `["city","Lisbon",…]`, and of those the name stays.
fn without_citations(text: &str) -> String {
    let mark =
        pattern!(r#"\u{e200}(?:entity\u{e202}\["[^"]*", ?"(?<name>[^"]*)")?[^\u{e201}]*\u{e201}"#);
    mark.replace_all(text, "$name").into_owned()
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
        let role = if self.sender == "human" {
            "user"
        } else {
            &self.sender
        };
        message(role, &text, self.created_at.clone())
    }
}

fn message(role: &str, text: &str, time: Option<String>) -> Option<Value> {
    (matches!(role, "user" | "assistant") && !text.trim().is_empty())
        .then(|| json!({"role": role, "content": text, "time": time}))
}
