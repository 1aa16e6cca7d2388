//! A request as it reached the upstream, which is what most tests assert on.

use bytes::Bytes;
use hyper::HeaderMap;

use super::values::{list, text};
use super::{Api, Dialect, Value, count};

/// The fields that hold text for the model, in any format and in the order that it reads them.
const READABLE_FIELDS: [&str; 9] = [
    "reasoning_content",
    "thinking",
    "summary",
    "content",
    "text",
    "output",
    "tool_calls",
    "function",
    "arguments",
];

#[derive(Clone)]
pub struct Seen {
    pub method: String,
    pub uri: String,
    pub version: hyper::Version,
    pub headers: HeaderMap,
    pub raw: Bytes,
    /// The body in the test's own format; see [`Dialect`].
    pub body: Value,
}

impl Seen {
    pub fn api(&self) -> Api {
        if let Some(dialect) = Dialect::of(&self.uri) {
            return dialect.base();
        }
        Api::ALL
            .into_iter()
            .find(|api| self.uri.contains(api.path().trim_start_matches("/v1")))
            .unwrap_or(Api::Chat)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    /// Why weir made this call for itself. Empty for a client's request.
    pub fn purpose(&self) -> &str {
        self.header("x-weir-purpose")
    }

    pub fn history(&self) -> &[Value] {
        list(&self.body[self.api().history()])
    }

    /// All that the model reads, tools aside.
    pub fn text(&self) -> String {
        ["system", "instructions", self.api().history()]
            .map(|key| readable(&self.body[key]))
            .join("\n")
    }

    pub fn system(&self) -> String {
        let leading = self
            .history()
            .iter()
            .take_while(|message| message["role"] == "system");
        [&self.body["system"], &self.body["instructions"]]
            .into_iter()
            .chain(leading)
            .map(readable)
            .collect()
    }

    /// The input, counted independently of weir, with an image at 1,000.
    pub fn tokens(&self) -> usize {
        let tools = if self.body["tools"].is_null() {
            0
        } else {
            count(&self.body["tools"].to_string())
        };
        let images = String::from_utf8_lossy(&self.raw).matches("base64").count();
        tools
            + count(&self.system())
            + images * 1000
            + self
                .history()
                .iter()
                .filter(|message| message["role"] != "system")
                .map(|message| 3 + count(&readable(message)))
                .sum::<usize>()
    }

    /// The names of the declared tools.
    pub fn tools(&self) -> Vec<&str> {
        list(&self.body["tools"])
            .iter()
            .map(|tool| {
                tool["name"]
                    .as_str()
                    .unwrap_or(text(&tool["function"]["name"]))
            })
            .collect()
    }

    /// The text of each tool result.
    pub fn results(&self) -> Vec<String> {
        self.items()
            .filter(|item| result_id(item).is_some())
            .map(readable)
            .collect()
    }

    pub fn last_result(&self) -> String {
        self.results().pop().expect("there is no tool result")
    }

    /// The text that stands for the messages that were cut. Empty if there is none.
    pub fn overview(&self) -> String {
        self.text()
            .split_once("<weir-overview>")
            .and_then(|(_, rest)| rest.split_once("</weir-overview>"))
            .map_or("", |(overview, _)| overview)
            .to_owned()
    }

    /// Whether a prefix cache that holds `earlier` would serve all of it.
    pub fn extends(&self, earlier: &Self) -> bool {
        ["tools", "system", "instructions"]
            .iter()
            .all(|key| self.body[key] == earlier.body[key])
            && self.history().starts_with(earlier.history())
    }

    /// Each message, followed by its calls and blocks.
    fn items(&self) -> impl Iterator<Item = &Value> {
        self.history().iter().flat_map(|message| {
            [message]
                .into_iter()
                .chain(list(&message["content"]))
                .chain(list(&message["tool_calls"]))
        })
    }

    /// Why a provider would refuse the request, if it would.
    pub(super) fn fault(&self) -> Option<String> {
        let fault = self
            .check_items()
            .and_then(|()| self.check_opening())
            .err()?;
        Some(fault.into())
    }

    /// Checks that calls and results pair up, and that each is well-formed.
    fn check_items(&self) -> Result<(), &'static str> {
        let is_linked = self.body["previous_response_id"].is_string();
        let mut unanswered = Vec::new();
        let mut server_calls = Vec::new();
        for item in self.items() {
            check_form(item)?;
            if item["type"] == "server_tool_use" {
                server_calls.push(&item["id"]);
            } else if text(&item["type"]).ends_with("_tool_result") {
                if !server_calls.contains(&&item["tool_use_id"]) {
                    return Err("a server tool's result without its call");
                }
            } else if let Some(id) = call_id(item) {
                unanswered.push(id);
            } else if let Some(id) = result_id(item) {
                if let Some(position) = unanswered.iter().position(|call| *call == id) {
                    unanswered.remove(position);
                } else if !is_linked {
                    return Err("a result without its call");
                }
            } else if !unanswered.is_empty() && is_speech(item) {
                return Err("a call without its result");
            }
        }
        if unanswered.is_empty() {
            Ok(())
        } else {
            Err("a last call without its result")
        }
    }

    fn check_opening(&self) -> Result<(), &'static str> {
        let first = self.history().iter().find(|item| !is_setting(item));
        let opens_badly = first.is_some_and(|first| first["role"] != "user");
        if opens_badly && self.body["previous_response_id"].is_null() {
            return Err("no user message first");
        }
        Ok(())
    }
}

/// How many of these requests could not use the prefix cache of the one before.
pub fn cache_breaks(requests: &[Seen]) -> usize {
    requests
        .windows(2)
        .filter(|two| !two[1].extends(&two[0]))
        .count()
}

fn check_form(item: &Value) -> Result<(), &'static str> {
    let arguments = item["arguments"]
        .as_str()
        .or(item["function"]["arguments"].as_str());
    if arguments.is_some_and(|arguments| serde_json::from_str::<Value>(arguments).is_err()) {
        return Err("arguments that are not JSON");
    }
    if item["type"] == "tool_use" && !item["input"].is_object() {
        return Err("an input that is no object");
    }
    if item["type"] == "text" && item["text"] == "" {
        return Err("an empty text block");
    }
    Ok(())
}

/// Whether an item is someone's words, which may not stand between a call and its result.
fn is_speech(item: &Value) -> bool {
    item["role"] == "assistant" || item["content"].is_string() || item["type"] == "text"
}

/// Whether an item may come before the user's first message.
fn is_setting(item: &Value) -> bool {
    ["system", "developer", "control"].contains(&text(&item["role"]))
        || ["configuration_update", "novelty"].contains(&text(&item["type"]))
}

fn call_id(item: &Value) -> Option<&Value> {
    match text(&item["type"]) {
        "function" | "function_call" | "custom_tool_call" | "tool_use" => {
            Some(item.get("call_id").unwrap_or(&item["id"]))
        }
        _ => None,
    }
}

fn result_id(item: &Value) -> Option<&Value> {
    let is_output = text(&item["type"]).ends_with("_output");
    [&item["tool_call_id"], &item["tool_use_id"]]
        .into_iter()
        .chain(is_output.then_some(&item["call_id"]))
        .find(|id| !id.is_null())
}

fn readable(value: &Value) -> String {
    let mut texts: Vec<String> = match value {
        Value::String(text) => return text.clone(),
        Value::Object(_) if value["type"] == "tool_use" => return value["input"].to_string(),
        Value::Object(_) => READABLE_FIELDS.map(|key| readable(&value[key])).into(),
        Value::Array(items) => items.iter().map(readable).collect(),
        _ => Vec::new(),
    };
    texts.retain(|text| !text.is_empty());
    texts.join("\n")
}
