//! Gemini's replies. Each event of a stream has the form of a whole reply, and a call arrives in one piece.

use hyper::StatusCode;
use serde_json::json;

use super::Gemini;
use super::contents::{is_text, parts};
use crate::json::{self, Object};
use crate::model::{OWN_TOOL_PREFIX, Turn, Usage};
use crate::wire::framing::{Event, Output};
use crate::wire::reply::{Joining, Progress, ReplyCodec, Splice};

const SIGNATURE: &str = "thoughtSignature";
/// It quotes a call that could not be read.
const EXPLANATION: &str = "finishMessage";

impl ReplyCodec for Gemini {
    fn turn(&self, body: &Object<'_>) -> Option<Turn> {
        body.items("candidates").first()?;
        Some(turn_of(body, &parts_of(body)))
    }

    fn merge(&self, bodies: &[Object<'_>], joining: &Joining) -> String {
        let Some(last) = bodies.last() else {
            return String::new();
        };
        let all: Vec<String> = bodies
            .iter()
            .flat_map(|body| shown(parts_of(body), joining))
            .collect();
        with_total(with_parts(last, &all), bodies, joining).json()
    }

    fn answer_field(&self) -> &'static str {
        "candidates"
    }

    fn splice(&self, joining: Joining) -> Box<dyn Splice> {
        Box::new(GeminiSplice {
            joining,
            endings: Vec::new(),
            round: Arriving::default(),
        })
    }

    fn progress(&self, data: &str) -> Progress {
        match Object::of(data) {
            chunk if chunk.has("error") => Progress::Failed,
            chunk if is_last(&chunk) => Progress::Ended,
            _ => Progress::Going,
        }
    }

    fn usage_mark(&self) -> &'static str {
        "TokenCount\""
    }

    fn usage(&self, body: &Object<'_>) -> Option<Usage> {
        let usage = body.object("usageMetadata");
        let count = |key: &str| usage.number(key).unwrap_or(0);
        Some(Usage {
            input: usage.number("promptTokenCount")?,
            cached: count("cachedContentTokenCount"),
            output: count("candidatesTokenCount") + count("thoughtsTokenCount"),
            reasoning: count("thoughtsTokenCount"),
            // A count of 0 is left out.
            tells_of_cache: true,
            ..Usage::default()
        })
    }

    fn error(&self, status: StatusCode, _code: &str, message: &str) -> String {
        let name = match status.as_u16() {
            401 => "UNAUTHENTICATED",
            403 => "PERMISSION_DENIED",
            404 => "NOT_FOUND",
            502 | 503 => "UNAVAILABLE",
            504 => "DEADLINE_EXCEEDED",
            500.. => "INTERNAL",
            _ => "INVALID_ARGUMENT",
        };
        json!({"error": {"code": status.as_u16(), "message": message, "status": name}}).to_string()
    }
}

/// The first one. A request for several has none of weir's tools.
fn candidate<'a>(body: &'a Object<'_>) -> Object<'a> {
    body.items("candidates")
        .into_iter()
        .map(Object::of)
        .find(|one| one.number("index").unwrap_or(0) == 0)
        .unwrap_or_default()
}

fn is_last(chunk: &Object<'_>) -> bool {
    !candidate(chunk).word("finishReason").is_empty()
        || chunk.object("promptFeedback").has("blockReason")
}

fn parts_of(body: &Object<'_>) -> Vec<String> {
    parts(candidate(body).get("content").unwrap_or_default())
        .into_iter()
        .map(str::to_owned)
        .collect()
}

fn with_parts(body: &Object<'_>, parts: &[String]) -> Object<'static> {
    let parts = if parts.is_empty() {
        r#"[{"text":""}]"#.into()
    } else {
        json::array(parts)
    };
    let mut changed =
        candidate(body).with("content", format!(r#"{{"role":"model","parts":{parts}}}"#));
    if names_weir(&changed) {
        changed.remove(EXPLANATION);
    }
    body.clone()
        .with("candidates", json::array([changed.json()]))
        .into_owned()
}

fn names_weir(candidate: &Object<'_>) -> bool {
    candidate.word(EXPLANATION).contains(OWN_TOOL_PREFIX)
}

fn with_total(last: Object<'static>, endings: &[Object<'_>], joining: &Joining) -> Object<'static> {
    let total = joining.usage.total(
        endings
            .iter()
            .filter_map(|ending| ending.get("usageMetadata")),
    );
    total
        .into_iter()
        .fold(last, |last, total| last.with("usageMetadata", total))
}

fn is_call(part: &str) -> bool {
    Object::of(part).has("functionCall")
}

/// One turn's parts without weir's calls. Only a turn's first call is signed, and the client's first has to be.
fn shown(parts: Vec<String>, joining: &Joining) -> Vec<String> {
    let mut signature = None;
    let own = |raw: String| {
        let raw = joining.reveal(&raw).unwrap_or(raw);
        let part = Object::of(&raw);
        if !part.has("functionCall") {
            return Some(raw);
        }
        if joining.hides.call(part.object("functionCall").word("name")) {
            signature = signature.take().or(part.get(SIGNATURE).map(str::to_owned));
            return None;
        }
        Some(
            signature
                .take()
                .filter(|_| !part.has(SIGNATURE))
                .map_or(raw.clone(), |moved| part.with(SIGNATURE, moved).json()),
        )
    };
    parts.into_iter().filter_map(own).collect()
}

/// As a request may hold it: with its text joined, and without the thoughts that carry no signature.
fn turn_of(ending: &Object<'_>, parts: &[String]) -> Turn {
    let mut kept: Vec<Object<'_>> = Vec::new();
    for part in parts.iter().map(|raw| Object::of(raw)) {
        let is_plain = |part: &Object<'_>| is_text(part) && !part.has(SIGNATURE);
        match kept.last_mut() {
            _ if part.has("text")
                && !part.has(SIGNATURE)
                && (part.is_true("thought") || part.word("text").is_empty()) => {}
            Some(last) if is_plain(last) && is_plain(&part) => {
                last.append("text", part.get("text").unwrap_or_default())
            }
            _ => kept.push(part),
        }
    }
    let content = format!(
        r#"{{"role":"model","parts":{}}}"#,
        json::array(kept.iter().map(Object::json))
    );
    Turn {
        id: ending.text("responseId"),
        messages: Vec::from_iter((!kept.is_empty()).then_some(content)),
        item_ids: Vec::new(),
        usage: Gemini.usage(ending),
        is_cut_off: candidate(ending).word("finishReason") != "STOP",
        is_garbled: candidate(ending).word("finishReason") == "MALFORMED_FUNCTION_CALL"
            && (!candidate(ending).has(EXPLANATION) || names_weir(&candidate(ending))),
    }
}

struct GeminiSplice {
    joining: Joining,
    /// The last event of each closed round, with only the parts that the client has yet to get.
    endings: Vec<Object<'static>>,
    round: Arriving,
}

/// What has come of the reply to one call.
#[derive(Default)]
struct Arriving {
    parts: Vec<String>,
    /// From the first call on, parts wait for the end of the round, which says who gets which call.
    held: Vec<String>,
    usage: Option<String>,
    ending: Option<Object<'static>>,
}

impl Splice for GeminiSplice {
    fn event(&mut self, event: &Event, out: &mut Output) -> Progress {
        let (chunk, round) = (Object::of(&event.data), &mut self.round);
        let (parts, hides_nothing) = (parts_of(&chunk), !self.joining.hides.might(""));
        round.parts.extend(parts.iter().cloned());
        round.usage = chunk
            .get("usageMetadata")
            .map(str::to_owned)
            .or(round.usage.take());
        let first_held = if round.held.is_empty() {
            parts
                .iter()
                .position(|part| is_call(part))
                .unwrap_or(parts.len())
        } else {
            0
        };
        if chunk.has("error") {
            out.pass(event);
            return Progress::Failed;
        } else if hides_nothing {
            // Other candidates may go on after the first has ended.
            round.ending = is_last(&chunk)
                .then(|| chunk.clone().into_owned())
                .or(round.ending.take());
            out.pass(event);
        } else if is_last(&chunk) {
            round.held.extend(parts);
            round.ending = Some(chunk.into_owned());
        } else if first_held == parts.len() {
            out.pass(event);
        } else {
            if first_held > 0 {
                out.unnamed(&with_parts(&chunk, &parts[..first_held]).json());
            }
            round.held.extend_from_slice(&parts[first_held..]);
        }
        // The stream has no last event of its own, and the usage may follow the finish reason.
        Progress::Going
    }

    fn end_round(&mut self, out: &mut Output) -> Option<Turn> {
        let Arriving {
            parts,
            held,
            usage,
            ending,
        } = std::mem::take(&mut self.round);
        let ending = usage
            .into_iter()
            .fold(ending?, |ending, usage| ending.with("usageMetadata", usage));
        let (turn, own) = (turn_of(&ending, &parts), shown(held, &self.joining));
        let is_hiding =
            own.iter().all(|part| !is_call(part)) && parts.iter().any(|part| is_call(part));
        let has_news = |part: &String| {
            !Object::of(part).has("text") || !Object::of(part).word("text").is_empty()
        };
        if is_hiding && own.iter().any(has_news) {
            let mut unfinished = candidate(&ending);
            unfinished.remove("finishReason");
            out.unnamed(
                &with_parts(
                    &ending
                        .clone()
                        .with("candidates", json::array([unfinished.json()])),
                    &own,
                )
                .json(),
            );
        }
        let rest = if is_hiding { &[] } else { &own[..] };
        self.endings.push(if ending.has("candidates") {
            with_parts(&ending, rest)
        } else {
            ending
        });
        Some(turn)
    }

    fn finish(&mut self, out: &mut Output) {
        if let Some(last) = self.endings.last().filter(|_| self.joining.hides.might("")) {
            out.unnamed(&with_total(last.clone(), &self.endings, &self.joining).json());
        }
    }

    fn fail(&mut self, code: &str, message: &str, out: &mut Output) {
        out.unnamed(&Gemini.error(StatusCode::BAD_GATEWAY, code, message));
    }

    /// Google's libraries take a comment for the opening of an error, and forget a turn with an event that has no part.
    fn keep_alive(&self, out: &mut Output) {
        out.unnamed(r#"{"candidates":[{"content":{"role":"model","parts":[{"text":""}]}}]}"#);
    }
}
