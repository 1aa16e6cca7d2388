//! A model's reply in each format. This file writes it whole, `streaming` writes it as events, and
//! `reading` reads either back as strictly as a client would.

mod reading;
mod streaming;

pub use super::values::{data_of, list, text};
use super::{Api, Value, json};

/// One reply of a model, in no format.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turn {
    pub reasoning: String,
    pub text: String,
    /// Id, name and arguments.
    pub calls: Vec<(String, String, String)>,
    /// Whether the model ran out of output tokens.
    pub is_cut_off: bool,
    /// The input that the reply's usage reports.
    pub input_tokens: u64,
}

impl Turn {
    pub fn say(text: &str) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    pub fn thinking(self, reasoning: &str) -> Self {
        Self {
            reasoning: reasoning.into(),
            ..self
        }
    }

    pub fn call(mut self, id: &str, name: &str, arguments: Value) -> Self {
        self.calls
            .push((id.into(), name.into(), arguments.to_string()));
        self
    }

    /// The reply as it stands in a client's history.
    pub fn messages(&self, api: Api) -> Vec<Value> {
        match api {
            Api::Chat => vec![self.chat_message()],
            Api::Responses => self.responses_items(),
            Api::Messages => vec![json!({"role": "assistant", "content": self.messages_blocks()})],
        }
    }

    /// The body of the reply to `request`, where that is not streamed.
    pub fn whole(&self, api: Api, id: &str, request: &Value) -> Value {
        let input = self.input_tokens;
        let ending = self.ending(api);
        match api {
            Api::Chat => json!({
                "id": id,
                "choices": [{"index": 0, "message": self.chat_message(), "finish_reason": ending}],
                "usage": {
                    "prompt_tokens": input,
                    "completion_tokens": 1,
                    "prompt_tokens_details": {"cached_tokens": input / 2},
                },
            }),
            Api::Responses => {
                json!({
                    "id": id,
                    "status": ending,
                    "output": self.responses_items(),
                    "tools": request["tools"],
                    "instructions": request["instructions"],
                    "usage": {"input_tokens": input, "output_tokens": 1},
                })
            }
            Api::Messages => {
                json!({
                    "id": id,
                    "role": "assistant",
                    "content": self.messages_blocks(),
                    "stop_reason": ending,
                    "usage": {"input_tokens": input, "output_tokens": 1},
                })
            }
        }
    }

    /// The format's word for why the reply ended.
    fn ending(&self, api: Api) -> &'static str {
        match api {
            Api::Chat if self.is_cut_off => "length",
            Api::Chat if self.calls.is_empty() => "stop",
            Api::Chat => "tool_calls",
            Api::Responses if self.is_cut_off => "incomplete",
            Api::Responses => "completed",
            Api::Messages if self.is_cut_off => "max_tokens",
            Api::Messages if self.calls.is_empty() => "end_turn",
            Api::Messages => "tool_use",
        }
    }

    fn chat_message(&self) -> Value {
        let content = (!self.text.is_empty()).then_some(&self.text);
        let mut message = json!({"role": "assistant", "content": content});
        if !self.reasoning.is_empty() {
            message["reasoning_content"] = json!(self.reasoning);
        }
        let mut calls = Vec::new();
        for (id, name, arguments) in &self.calls {
            let function = json!({"name": name, "arguments": arguments});
            calls.push(json!({"id": id, "type": "function", "function": function}));
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        message
    }

    fn responses_items(&self) -> Vec<Value> {
        let mut items = Vec::new();
        if !self.reasoning.is_empty() {
            let summary = json!([{"type": "summary_text", "text": self.reasoning}]);
            items.push(
                json!({"type": "reasoning", "summary": summary, "encrypted_content": "sealed"}),
            );
        }
        if !self.text.is_empty() {
            let content = json!([{"type": "output_text", "text": self.text}]);
            items.push(json!({"type": "message", "role": "assistant", "content": content}));
        }
        for (id, name, arguments) in &self.calls {
            items.push(json!({
                "type": "function_call",
                "call_id": id,
                "name": name,
                "arguments": arguments,
            }));
        }
        items
    }

    fn messages_blocks(&self) -> Vec<Value> {
        let mut blocks = Vec::new();
        if !self.reasoning.is_empty() {
            blocks.push(
                json!({"type": "thinking", "thinking": self.reasoning, "signature": "signed"}),
            );
        }
        if !self.text.is_empty() {
            blocks.push(json!({"type": "text", "text": self.text}));
        }
        for (id, name, arguments) in &self.calls {
            let input: Value = serde_json::from_str(arguments).unwrap();
            blocks.push(json!({"type": "tool_use", "id": id, "name": name, "input": input}));
        }
        blocks
    }
}
