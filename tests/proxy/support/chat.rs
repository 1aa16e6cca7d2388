//! A client's conversation, in any format.

use super::values::list;
use super::{Dialect, Reply, Turn, Value, Weir, json, words};

/// The formats that tests write by hand.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Api {
    Chat,
    Responses,
    Messages,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Messages];

    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
        }
    }

    /// The field that holds the messages.
    pub fn history(self) -> &'static str {
        if self == Self::Responses {
            "input"
        } else {
            "messages"
        }
    }

    /// The field that asks for JSON.
    pub fn json_output(self) -> (&'static str, Value) {
        match self {
            Self::Chat => ("response_format", json!({"type": "json_object"})),
            Self::Responses => ("text", json!({"format": {"type": "json_object"}})),
            Self::Messages => ("output_config", json!({"format": {"type": "json_schema"}})),
        }
    }

    /// The field that caps the reply's tokens.
    pub fn limit(self) -> &'static str {
        if self == Self::Responses {
            "max_output_tokens"
        } else {
            "max_tokens"
        }
    }
}

/// A client with its history. Methods that take `self` set it up, and those that take `&mut self`
/// add to the history.
#[derive(Clone)]
pub struct Chat {
    pub api: Api,
    pub system: Option<String>,
    pub history: Vec<Value>,
    /// More top-level fields.
    pub fields: Value,
    pub headers: Vec<(&'static str, String)>,
}

impl Chat {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            system: None,
            history: Vec::new(),
            fields: json!({"model": "m"}),
            headers: vec![("authorization", "Bearer sk-first".into())],
        }
    }

    /// A chat with a system prompt and one tool, `shell`.
    pub fn agent(api: Api) -> Self {
        Self {
            system: Some("You are an agent.".into()),
            ..Self::new(api)
        }
        .tool("shell", "", json!({"type": "object"}))
    }

    pub fn tool(mut self, name: &str, description: &str, schema: Value) -> Self {
        let mut function = json!({"name": name, "description": description});
        if description.is_empty() {
            function.as_object_mut().unwrap().remove("description");
        }
        let key = if self.api == Api::Messages {
            "input_schema"
        } else {
            "parameters"
        };
        function[key] = schema;
        let tool = match self.api {
            Api::Chat => json!({"type": "function", "function": function}),
            Api::Responses => {
                function["type"] = json!("function");
                function
            }
            Api::Messages => function,
        };
        self.fields["tools"] = list(&self.fields["tools"])
            .iter()
            .cloned()
            .chain([tool])
            .collect();
        self
    }

    /// Declares sixty tools of about a hundred tokens, `depot_job0` and on. Each takes the text
    /// `command`.
    pub fn with_many_tools(self) -> Self {
        let schema = json!({
            "type": "object",
            "properties": {"command": {"type": "string"}},
            "required": ["command"],
        });
        (0..60).fold(self, |chat, nth| {
            chat.tool(
                &format!("depot_job{nth}"),
                &format!("Runs errand{nth}. {}", words(nth, 70)),
                schema.clone(),
            )
        })
    }

    /// Sets a top-level field.
    pub fn with(mut self, key: &str, value: Value) -> Self {
        self.fields[key] = value;
        self
    }

    pub fn with_system(mut self, system: impl Into<String>) -> Self {
        self.system = Some(system.into());
        self
    }

    pub fn streaming(self, stream: bool) -> Self {
        self.with("stream", stream.into())
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.retain(|(known, _)| *known != name);
        self.headers.push((name, value.into()));
        self
    }

    /// Names the user to weir.
    pub fn of(self, user: &str) -> Self {
        self.header("x-weir-user", user)
    }

    /// Adds a user's message.
    pub fn user(&mut self, text: &str) -> &mut Self {
        self.history.push(json!({"role": "user", "content": text}));
        self
    }

    pub fn reply(&mut self, turn: &Turn) -> &mut Self {
        self.history.extend(turn.messages(self.api));
        self
    }

    /// Adds tool results, each as the id of its call and its text.
    pub fn results(&mut self, results: &[(&str, &str)]) -> &mut Self {
        let each = results.iter().map(|(id, text)| match self.api {
            Api::Chat => json!({"role": "tool", "tool_call_id": id, "content": text}),
            Api::Responses => {
                json!({"type": "function_call_output", "call_id": id, "output": text})
            }
            Api::Messages => json!({"type": "tool_result", "tool_use_id": id, "content": text}),
        });
        let each: Vec<Value> = each.collect();
        self.history.extend(if self.api == Api::Messages {
            vec![json!({"role": "user", "content": each})]
        } else {
            each
        });
        self
    }

    /// One step with a call for each output. Ids repeat from step to step, as some models' do.
    pub fn step(&mut self, command: &str, outputs: &[&str]) -> &mut Self {
        let ids: Vec<String> = (0..outputs.len()).map(|nth| format!("call{nth}")).collect();
        let turn = ids.iter().fold(Turn::default(), |turn, id| {
            turn.call(id, "shell", json!({"command": command}))
        });
        self.reply(&turn).results(
            &ids.iter()
                .map(String::as_str)
                .zip(outputs.iter().copied())
                .collect::<Vec<_>>(),
        )
    }

    /// Turns of small talk, each of about `tokens` tokens.
    pub fn talk(&mut self, turns: usize, tokens: usize) -> &mut Self {
        for _ in 0..turns {
            let seed = self.history.len();
            self.user(&words(seed, tokens / 2))
                .reply(&Turn::say(&words(seed + 1, tokens / 2)));
        }
        self
    }

    pub fn image(&mut self, text: &str, base64: &str) -> &mut Self {
        let url = format!("data:image/png;base64,{base64}");
        let content = match self.api {
            Api::Chat => {
                json!([
                    {"type": "text", "text": text},
                    {"type": "image_url", "image_url": {"url": url}},
                ])
            }
            Api::Responses => {
                json!([
                    {"type": "input_text", "text": text},
                    {"type": "input_image", "image_url": url},
                ])
            }
            Api::Messages => {
                json!([
                    {"type": "text", "text": text},
                    {
                        "type": "image",
                        "source": {"type": "base64", "media_type": "image/png", "data": base64},
                    },
                ])
            }
        };
        self.history
            .push(json!({"role": "user", "content": content}));
        self
    }

    pub fn body(&self) -> Value {
        let mut body = self.fields.clone();
        let mut history = self.history.clone();
        match (&self.system, self.api) {
            (None, _) => {}
            (Some(system), Api::Chat) => {
                history.insert(0, json!({"role": "system", "content": system}))
            }
            (Some(system), Api::Responses) => body["instructions"] = json!(system),
            (Some(system), Api::Messages) => body["system"] = json!(system),
        }
        body[self.api.history()] = history.into();
        body
    }

    /// Sends the history, in the test's dialect if it speaks one.
    pub async fn try_send(&self, weir: &Weir) -> Reply {
        let Some(dialect) = Dialect::spoken().filter(|dialect| dialect.base() == self.api) else {
            return weir
                .request(
                    "POST",
                    self.api.path(),
                    &self.headers,
                    self.body().to_string(),
                )
                .await;
        };
        let (path, body) = dialect.request(self.body());
        let response = weir
            .open("POST", &path, &self.headers, body.to_string())
            .await;
        if response.status().is_success() {
            Reply::of(response, |body| dialect.read(body)).await
        } else {
            Reply::of(response, |body| String::from_utf8_lossy(body).into()).await
        }
    }

    /// Sends the history, which has to be answered with 200.
    pub async fn send(&self, weir: &Weir) -> Reply {
        let reply = self.try_send(weir).await;
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply
    }

    /// Says something, and takes the answer into the history as a client would.
    pub async fn ask(&mut self, weir: &Weir, text: &str) -> Turn {
        self.user(text).go_on(weir).await
    }

    /// Sends the history, and adds the answer to it.
    pub async fn go_on(&mut self, weir: &Weir) -> Turn {
        let turn = Turn::read(self.api, &self.send(weir).await.body);
        self.reply(&turn);
        turn
    }
}
