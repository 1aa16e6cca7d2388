//! Tells from a request's path which format it is in, and reads what else the path says.

use hyper::{HeaderMap, StatusCode, Uri};

use super::format::ModelPath;
use super::framing::Framing;
use super::{bedrock, gemini, messages, ollama, vertex};
use crate::json::Object;
use crate::model::{Api, Envelope};
use crate::text::pattern;

static MODEL_PATHS: [&ModelPath; 3] = [&bedrock::PATH, &vertex::PATH, &gemini::PATH];

/// A path whose requests weir reads and keeps under the budget.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub api: Api,
    pub framing: &'static dyn Framing,
    /// The upstream only counts the request's tokens.
    pub counts_only: bool,
    /// `None` where the body names the model.
    model_path: Option<&'static ModelPath>,
}

impl Endpoint {
    /// `None` for a path that weir only relays.
    pub fn of(path: &str) -> Option<Self> {
        let path = path.trim_end_matches('/');
        // Threads have a `/messages` of another kind.
        if path.contains("/threads/") {
            return None;
        }
        Api::ALL
            .into_iter()
            .find_map(|api| Self::of_format(api, path))
            .or_else(|| Self::of_model_path(path))
    }

    /// The endpoint whose form of errors a client expects, even on a path that weir does not know.
    pub fn for_errors(path: &str, headers: &HeaderMap) -> Self {
        match Self::of(path) {
            Some(endpoint) => endpoint,
            None if headers.contains_key("anthropic-version") => Api::Messages.endpoint(),
            None => Api::Chat.endpoint(),
        }
    }

    pub fn name(self) -> &'static str {
        match self.model_path {
            Some(model_path) => model_path.name,
            None => &self.api.path()[1..],
        }
    }

    pub fn has_model_in_body(self) -> bool {
        self.model_path.is_none()
    }

    pub fn model_in(self, uri: &Uri) -> Option<String> {
        let found = (self.model_path?.pattern)().captures(uri.path())?;
        let model = percent_encoding::percent_decode_str(&found["model"]);
        Some(model.decode_utf8_lossy().into_owned())
    }

    /// Whether a body is in this endpoint's format. On Bedrock that depends on the model.
    pub fn takes(self, uri: &Uri, fields: &Object<'_>) -> bool {
        match (self.model_path, self.model_in(uri)) {
            (Some(model_path), Some(model)) => (model_path.takes)(&model, fields),
            _ => true,
        }
    }

    /// Adds what the request's address says to what its body has said.
    pub fn complete(self, envelope: &mut Envelope, uri: &Uri) {
        let Some(model_path) = self.model_path else {
            return;
        };
        let Some(found) = (model_path.pattern)().captures(uri.path()) else {
            return;
        };
        envelope.model = self.model_in(uri);
        envelope.stream = &found["verb"] != model_path.whole_verb;
        // weir could not keep its own calls out of a stream in any other framing.
        let is_framed = model_path
            .framing_parameter
            .is_none_or(|wanted| has_parameter(uri, wanted));
        envelope.excludes_tools |= envelope.stream && !is_framed;
    }

    /// The address for a job's whole reply, from another `model` where one is given.
    pub fn for_job(self, uri: &Uri, model: Option<&str>) -> Uri {
        self.model_path
            .and_then(|model_path| address_of_whole_reply(model_path, uri, model))
            .unwrap_or_else(|| uri.clone())
    }

    /// The body of an error of weir's own.
    pub fn error(self, status: StatusCode, code: &str, message: &str) -> String {
        if self.model_path.is_some_and(|path| path.has_flat_errors) {
            serde_json::json!({"message": message}).to_string()
        } else {
            self.api.replies().error(status, code, message)
        }
    }

    fn of_format(api: Api, path: &str) -> Option<Self> {
        let counting_suffix = api.format().counting_path;
        let without_suffix = counting_suffix.and_then(|suffix| path.strip_suffix(suffix));
        let is_its_path = without_suffix.unwrap_or(path).ends_with(api.path());
        is_its_path.then(|| Self {
            counts_only: without_suffix.is_some(),
            ..api.endpoint()
        })
    }

    fn of_model_path(path: &str) -> Option<Self> {
        let model_path = MODEL_PATHS.into_iter().find(|model_path| {
            // Vertex counts tokens at a path with `count-tokens` in the model's place.
            let found = (model_path.pattern)().captures(path);
            found.is_some_and(|found| &found["model"] != "count-tokens")
        })?;
        Some(Self {
            api: model_path.api,
            framing: model_path.framing,
            counts_only: false,
            model_path: Some(model_path),
        })
    }
}

impl Api {
    pub fn endpoint(self) -> Endpoint {
        Endpoint {
            api: self,
            framing: self.framing(),
            counts_only: false,
            model_path: None,
        }
    }

    /// The path that follows a base URL in a call to this model.
    pub fn path_for(self, model: &str) -> String {
        if self == Self::Gemini {
            gemini::path_for(model)
        } else {
            self.path().into()
        }
    }

    /// The name of the operation in OpenTelemetry's conventions.
    pub fn operation(self) -> &'static str {
        if self == Self::Gemini {
            "generate_content"
        } else {
            "chat"
        }
    }

    /// The format of a body that comes without a path.
    pub fn of_body(body: &Object<'_>) -> Self {
        if body.has("input") {
            Self::Responses
        } else if body.has("contents") {
            Self::Gemini
        } else if ollama::recognises(body) {
            Self::Ollama
        } else if messages::recognises(body) {
            Self::Messages
        } else {
            Self::Chat
        }
    }
}

/// A path without the `/v1` of a base URL, where the client has added a whole path of its own to
/// that, as those of Ollama, Bedrock, Anthropic and Google do.
pub fn without_spare_version(path: &str) -> &str {
    match path.strip_prefix("/v1") {
        Some(rest) if pattern!("^/(?:api|model|v1[a-z0-9]*)/").is_match(rest) => rest,
        _ => path,
    }
}

/// The name of the API behind a path that reaches a model, but that weir relays without reading.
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
    let path = path.trim_end_matches('/');
    let generates_nothing = pattern!("(?i)embed|count-tokens").is_match(path);
    if generates_nothing {
        return None;
    }
    let (_, name) = known
        .into_iter()
        .find(|(ending, _)| path.ends_with(ending))?;
    Some(name)
}

fn has_parameter(uri: &Uri, wanted: &str) -> bool {
    uri.query()
        .is_some_and(|query| query.split('&').any(|pair| pair == wanted))
}

/// `uri` with the verb for a whole reply, and without the parameter that frames a stream.
fn address_of_whole_reply(model_path: &ModelPath, uri: &Uri, model: Option<&str>) -> Option<Uri> {
    let text = uri.to_string();
    let (path, query) = text.split_once('?').unwrap_or((&text, ""));
    let found = (model_path.pattern)().captures(path)?;
    let old_model = found.name("model")?;
    let old_verb = found.name("verb")?;

    let mut path = path[..old_verb.start()].to_owned();
    if let Some(model) = model {
        path.replace_range(old_model.range(), &model.replace('/', "%2F"));
    }
    path.push_str(model_path.whole_verb);
    let query: Vec<&str> = query
        .split('&')
        .filter(|pair| !pair.is_empty() && Some(*pair) != model_path.framing_parameter)
        .collect();
    let address = format!("{path}?{}", query.join("&"));
    address.trim_end_matches('?').parse().ok()
}
