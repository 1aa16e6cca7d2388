//! Reading and rewriting a request to Ollama. Its clients drop the ids of calls, so calls and results pair in order.

use std::borrow::Cow;

use super::Ollama;
use crate::json::{self, Object};
use crate::model::{
    Attachment, Decode, Digest, Envelope, Kind, Level, Message, OWN_TOOL_PREFIX, Part, Role,
};
use crate::text::tokens::Tokens;
use crate::wire::content::{self, Side};
use crate::wire::write::{Draft, Piece, Prompt};
use crate::wire::{Answered, FieldNames, RequestCodec, chat, tools};

impl Decode for Ollama {
    /// The parts are: the content, then each call, then the thinking. `edit` relies on this order.
    fn decode(&self, raw: &str) -> Option<Message> {
        let message = content::message(raw)?;
        let role = match &*message.word("role").to_ascii_lowercase() {
            "system" | "developer" => Role::System,
            "user" => Role::User,
            "assistant" => Role::Assistant,
            "tool" => Role::Tool,
            _ => Role::Other,
        };
        let own = Part {
            name: message.text("tool_name"),
            attachments: images(&message)
                .map(|(digest, _)| Attachment {
                    label: "image".into(),
                    text: None,
                    digest,
                    is_document: false,
                })
                .collect(),
            ..Part::new(
                if role == Role::Tool {
                    Kind::Result
                } else {
                    Kind::Text
                },
                message.text("content"),
            )
        };
        let calls = message
            .items("tool_calls")
            .into_iter()
            .map(Object::of)
            .map(|call| {
                let function = call.object("function");
                let arguments = json::compact(function.get("arguments").unwrap_or("{}"));
                Part {
                    own_id: call.string("id"),
                    ..Part::call(String::new(), function.text("name"), arguments)
                }
            });
        let thinking = message
            .string("thinking")
            .map(|text| Part::new(Kind::Reasoning, text));
        Some(Message {
            role,
            parts: [own].into_iter().chain(calls).chain(thinking).collect(),
            ..Message::default()
        })
    }
}

impl RequestCodec for Ollama {
    fn names(&self) -> &'static FieldNames {
        &FieldNames {
            history: "messages",
            system: "",
            counted: &["tools"],
            limits: &[],
            terms: &["keep_alive"],
            dispensable_terms: &[],
        }
    }

    fn envelope(&self, fields: &Object<'_>) -> Envelope {
        let options = fields.object("options");
        Envelope {
            model: fields.string("model"),
            stream: fields.get("stream") != Some("false"),
            max_output: options.number("num_predict"),
            window: options.number("num_ctx").filter(|window| *window > 0),
            wants_structure: fields.get("format").is_some_and(|format| format != r#""""#),
            ..tools::envelope(fields)
        }
    }

    fn edit(&self, piece: &Piece<'_>) -> String {
        let source = Object::of(piece.raw);
        let (mut message, calls) = (source.clone(), source.items("tool_calls"));
        if let Some(level) = piece.level(0) {
            message.set(
                "content",
                json::quote(piece.new_text(0).unwrap_or_default()),
            );
            if !matches!(level, Level::Shortened(_)) {
                message.remove("images");
            }
        }
        if (1..=calls.len()).any(|part| piece.level(part).is_some()) {
            let edited = calls
                .iter()
                .map(|raw| Object::of(raw))
                .zip(1..)
                .map(|(call, part)| {
                    let function = piece
                        .new_text(part)
                        .map(|text| call.object("function").with("arguments", text).json());
                    function.map_or_else(
                        || call.json(),
                        |function| call.clone().with("function", function).json(),
                    )
                });
            message.set("tool_calls", json::array(edited));
        }
        if piece.level(calls.len() + 1).is_some() {
            message.set(
                "thinking",
                json::quote(piece.new_text(calls.len() + 1).unwrap_or_default()),
            );
        }
        let edited = message.json();
        piece.head.map_or(edited.clone(), |head| {
            content::add_to_message(&edited, head, Side::Head, "")
        })
    }

    fn attachment(&self, raw: &str, wanted: Digest) -> Option<String> {
        images(&Object::of(raw))
            .find(|(digest, _)| *digest == wanted)
            .map(|(_, image)| image.to_owned())
    }

    fn results(&self, answers: &[Answered<'_>]) -> Vec<String> {
        let result = |answer: &Answered<'_>| {
            let mut message = Object::of(r#"{"role":"tool"}"#)
                .with("content", json::quote(answer.text))
                .with("tool_name", json::quote(answer.tool));
            if !answer.call_id.is_empty() {
                message.set("tool_call_id", json::quote(answer.call_id));
            }
            answer
                .attachment
                .iter()
                .fold(message, |message, image| {
                    message.with("images", json::array([image]))
                })
                .json()
        };
        answers.iter().map(result).collect()
    }

    fn tool(&self, name: &str, description: &str, parameters: &str) -> String {
        chat::FORMAT.requests.tool(name, description, parameters)
    }

    fn changes_every_request(&self) -> bool {
        true
    }

    fn finish(&self, draft: &mut Draft<'_>) {
        let Draft {
            view,
            extras,
            fields,
            system,
            history,
            ..
        } = draft;
        if let Some(facts) = &view.facts {
            // A system message of weir's would displace the model's own.
            let (holder, side) = system
                .last_mut()
                .map_or((history.first_mut(), Side::Head), |prompt| {
                    (Some(prompt), Side::Tail)
                });
            holder
                .into_iter()
                .for_each(|raw| *raw = content::add_to_message(raw, &facts.text, side, "").into());
        }
        if let Some(limit) = view.max_output {
            self.set_limit(fields, &Object::default(), limit);
        }
        if extras.instruction.is_some() {
            as_job(fields);
        }
        if !view.insertions.is_empty() {
            order_results(history);
        }
        // Ollama would otherwise drop the oldest messages in silence, the overview first.
        if !extras.overflows {
            fields.set("truncate", "false");
        }
    }

    /// Another `num_ctx` would reload the model, so a job repeats the client's options.
    fn set_limit(&self, fields: &mut Object<'_>, like: &Object<'_>, limit: Tokens) {
        let options = Object::of(
            fields
                .get("options")
                .or(like.get("options"))
                .unwrap_or("{}"),
        );
        fields.set(
            "options",
            options.with("num_predict", limit.to_string()).json(),
        );
    }

    fn make_ping(&self, _fields: &mut Object<'_>) -> Option<()> {
        None
    }

    fn finish_prompt<'a>(&self, fields: &mut Object<'a>, prompt: &Prompt<'a>) {
        for (key, value) in prompt
            .like
            .fields()
            .filter(|(key, _)| matches!(*key, "think" | "shift"))
        {
            fields.set(key, value);
        }
        fields.set("truncate", "false");
        as_job(fields);
    }
}

/// weir's results precede the client's, and have to stand in the order of the calls.
fn order_results(history: &mut [Cow<'_, str>]) {
    for at in 0..history.len() {
        let is_own = |call: &&str| {
            Object::of(call)
                .object("function")
                .word("name")
                .starts_with(OWN_TOOL_PREFIX)
        };
        let message = if history[at].contains(OWN_TOOL_PREFIX) {
            Object::of(&history[at])
        } else {
            continue;
        };
        let own: Vec<usize> = (0..)
            .zip(message.items("tool_calls"))
            .filter(|(_, call)| is_own(call))
            .map(|(place, _)| place)
            .collect();
        let results = history[at + 1..]
            .iter()
            .take_while(|raw| Object::of(raw).word("role") == "tool");
        let answered = if own.is_empty() { 0 } else { results.count() };
        for (nth, place) in own
            .into_iter()
            .enumerate()
            .rev()
            .filter(|(_, place)| *place < answered)
        {
            history[at + 1..][nth..=place].rotate_left(1);
        }
    }
}

fn as_job(fields: &mut Object<'_>) {
    let mut options = fields.object("options");
    options.remove("stop");
    fields.set("options", options.json());
    fields.set("stream", "false");
}

fn images<'a>(message: &'a Object<'_>) -> impl Iterator<Item = (Digest, &'a str)> {
    message
        .items("images")
        .into_iter()
        .take(content::MOST_BLOCKS)
        .map(|image| (Digest::of(["image", image]), image))
}
