//! Which format a request is in, and what its path says of it.

use hyper::{StatusCode, Uri};
use regex::Regex;

use super::framing::Framing;
use super::{bedrock, gemini, messages, ollama, vertex};
use crate::json::Object;
use crate::model::{Api, Envelope};
use crate::text::pattern;

/// A way in whose path names the model, and says whether the reply streams.
pub(super) struct Door {
    pub api: Api,
    /// For logs.
    pub name: &'static str,
    pub framing: &'static dyn Framing,
    /// The end of its path, with the groups `model` and `verb`.
    pub path: fn() -> &'static Regex,
    /// Whether a body with these fields, for this model, is in the format.
    pub takes: fn(&str, &Object<'_>) -> bool,
    /// The verb for a whole reply.
    pub whole: &'static str,
    /// What a stream's query has to hold, for it to come in this framing.
    pub framed_by: Option<&'static str>,
    /// Its errors have their message at the top.
    pub has_flat_errors: bool,
}

static DOORS: [&Door; 3] = [&bedrock::DOOR, &vertex::DOOR, &gemini::DOOR];

/// A path whose body weir plans.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub api: Api,
    pub framing: &'static dyn Framing,
    /// The upstream only counts the request.
    pub counts_only: bool,
    door: Option<&'static Door>,
}

impl Endpoint {
    pub fn of(path: &str) -> Option<Self> {
        // Threads have a `/messages` of another kind.
        let path = Some(path.trim_end_matches('/')).filter(|path| !path.contains("/threads/"))?;
        let plain = Api::ALL.into_iter().find_map(|api| {
            let counted = api
                .format()
                .counting_path
                .and_then(|ending| path.strip_suffix(ending));
            counted.unwrap_or(path).ends_with(api.path()).then(|| Self {
                counts_only: counted.is_some(),
                ..api.endpoint()
            })
        });
        plain.or_else(|| {
            let door = DOORS.into_iter().find(|door| {
                (door.path)()
                    .captures(path)
                    .is_some_and(|found| &found["model"] != "count-tokens")
            })?;
            Some(Self {
                api: door.api,
                framing: door.framing,
                counts_only: false,
                door: Some(door),
            })
        })
    }

    /// The endpoint whose errors a client expects.
    pub fn for_errors(path: &str, headers: &hyper::HeaderMap) -> Self {
        Self::of(path).unwrap_or_else(|| {
            if headers.contains_key("anthropic-version") {
                Api::Messages
            } else {
                Api::Chat
            }
            .endpoint()
        })
    }

    pub fn name(self) -> &'static str {
        self.door.map_or(&self.api.path()[1..], |door| door.name)
    }

    /// Whether the model goes in the body.
    pub fn has_model_in_body(self) -> bool {
        self.door.is_none()
    }

    pub fn model_in(self, uri: &Uri) -> Option<String> {
        let found = (self.door?.path)().captures(uri.path())?;
        Some(
            percent_encoding::percent_decode_str(&found["model"])
                .decode_utf8_lossy()
                .into_owned(),
        )
    }

    pub fn takes(self, uri: &Uri, fields: &Object<'_>) -> bool {
        self.door
            .zip(self.model_in(uri))
            .is_none_or(|(door, model)| (door.takes)(&model, fields))
    }

    /// Adds what the request's address says.
    pub fn complete(self, envelope: &mut Envelope, uri: &Uri) {
        let Some((door, found)) = self
            .door
            .and_then(|door| Some((door, (door.path)().captures(uri.path())?)))
        else {
            return;
        };
        (envelope.model, envelope.stream) = (self.model_in(uri), &found["verb"] != door.whole);
        let is_framed = door.framed_by.is_none_or(|pair| {
            uri.query()
                .is_some_and(|query| query.split('&').any(|own| own == pair))
        });
        // weir could not keep its own calls out of any other stream.
        envelope.excludes_tools |= envelope.stream && !is_framed;
    }

    /// The address for a job's whole reply, from another `model` where one is given.
    pub fn for_job(self, uri: &Uri, model: Option<&str>) -> Uri {
        let changed = || {
            let (door, text) = (self.door?, uri.to_string());
            let (path, query) = text.split_once('?').unwrap_or((&text, ""));
            let found = (door.path)().captures(path)?;
            let (named, verb) = (found.name("model")?, found.name("verb")?);
            let model = model.map_or(named.as_str().to_owned(), |model| model.replace('/', "%2F"));
            let query: Vec<&str> = query
                .split('&')
                .filter(|pair| !pair.is_empty() && Some(*pair) != door.framed_by)
                .collect();
            let path = [
                &path[..named.start()],
                &model,
                &path[named.end()..verb.start()],
                door.whole,
            ]
            .concat();
            [path, query.join("&")]
                .join("?")
                .trim_end_matches('?')
                .parse()
                .ok()
        };
        changed().unwrap_or_else(|| uri.clone())
    }

    pub fn error(self, status: StatusCode, code: &str, message: &str) -> String {
        match self.door {
            Some(door) if door.has_flat_errors => {
                serde_json::json!({"message": message}).to_string()
            }
            _ => self.api.replies().error(status, code, message),
        }
    }
}

impl Api {
    pub fn endpoint(self) -> Endpoint {
        Endpoint {
            api: self,
            framing: self.framing(),
            counts_only: false,
            door: None,
        }
    }

    /// What follows a base URL in a call to this model.
    pub fn path_for(self, model: &str) -> String {
        if self == Self::Gemini {
            gemini::path_for(model)
        } else {
            self.path().into()
        }
    }

    /// In OpenTelemetry's words.
    pub fn operation(self) -> &'static str {
        if self == Self::Gemini {
            "generate_content"
        } else {
            "chat"
        }
    }

    /// The format of a body that comes without a path.
    pub fn of_body(body: &Object<'_>) -> Self {
        match body {
            _ if body.has("input") => Self::Responses,
            _ if body.has("contents") => Self::Gemini,
            _ if ollama::recognises(body) => Self::Ollama,
            _ if messages::recognises(body) => Self::Messages,
            _ => Self::Chat,
        }
    }
}

/// Whether a path under `/v1` is Google's, whose base URLs leave the version to the client.
pub fn is_versioned_by_client(path: &str) -> bool {
    pattern!(
        r"^/v1/(?:projects/|publishers/|cachedContents|(?:tunedM|m)odels/[^/]+:[a-z]+[A-Z]\w*$)"
    )
    .is_match(path)
}

/// The name of an API that reaches a model through this path, and that weir relays without reading.
pub fn unbudgeted(path: &str) -> Option<&'static str> {
    let known = [
        ("/converse", "Bedrock's Converse"),
        ("/converse-stream", "Bedrock's Converse"),
        ("/invoke", "a model on Bedrock that is not Claude"),
        (
            "/invoke-with-response-stream",
            "a model on Bedrock that is not Claude",
        ),
        (
            "awPredict",
            "a model on Vertex that is not Claude or Gemini",
        ),
        ("/api/generate", "Ollama's /api/generate"),
        ("/completions", "the Completions API"),
        ("/interactions", "Gemini's Interactions API"),
        ("/runs", "the Assistants API"),
        ("Content", "a form of Gemini's API"),
    ];
    let path = Some(path.trim_end_matches('/'))
        .filter(|path| !pattern!("(?i)embed|count-tokens").is_match(path))?;
    known
        .into_iter()
        .find(|(ending, _)| path.ends_with(ending))
        .map(|(_, name)| name)
}
