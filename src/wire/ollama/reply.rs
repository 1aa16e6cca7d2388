//! Ollama's replies. Each line of a stream has the form of a whole reply, and a call arrives in one piece.

use hyper::StatusCode;

use super::Ollama;
use crate::json::{self, Object};
use crate::model::{Turn, Usage};
use crate::wire::framing::{Event, Output};
use crate::wire::reply::{Joining, Progress, ReplyCodec, Splice};

const TEXTS: [&str; 2] = ["content", "thinking"];

impl ReplyCodec for Ollama {
    fn turn(&self, body: &Object<'_>) -> Option<Turn> {
        let message = Object::parse(body.get("message")?)?;
        Some(Turn {
            is_garbled: false,
            messages: vec![message.with("role", r#""assistant""#).json()],
            usage: self.usage(body),
            is_cut_off: body.get("done") == Some("false")
                || !matches!(body.word("done_reason"), "" | "stop"),
            ..Turn::default()
        })
    }

    fn merge(&self, bodies: &[Object<'_>], joining: &Joining) -> String {
        let Some(last) = bodies.last() else {
            return String::new();
        };
        let mut message = shown(last.object("message"), joining);
        for key in TEXTS {
            let texts = bodies
                .iter()
                .map(|body| body.object("message").word(key).to_owned())
                .filter(|text| !text.is_empty());
            let joined = texts.collect::<Vec<_>>().join(r"\n\n");
            if !joined.is_empty() {
                message.set(key, format!("\"{joined}\""));
            }
        }
        with_total(last.clone(), bodies, joining)
            .with("message", message.json())
            .json()
    }

    fn answer_field(&self) -> &'static str {
        "message"
    }

    fn splice(&self, joining: Joining) -> Box<dyn Splice> {
        Box::new(OllamaSplice {
            joining,
            endings: Vec::new(),
            has_shown_text: false,
            round: Arriving::default(),
        })
    }

    fn progress(&self, data: &str) -> Progress {
        match Object::of(data) {
            line if line.has("error") => Progress::Failed,
            line if line.is_true("done") => Progress::Ended,
            _ => Progress::Going,
        }
    }

    fn usage_mark(&self) -> &'static str {
        "eval_count\""
    }

    fn usage(&self, body: &Object<'_>) -> Option<Usage> {
        Some(Usage {
            input: body.number("prompt_eval_count")?,
            output: body.number("eval_count").unwrap_or(0),
            ..Usage::default()
        })
    }

    fn error(&self, _status: StatusCode, _code: &str, message: &str) -> String {
        serde_json::json!({"error": message}).to_string()
    }
}

/// A message with only the calls that are the client's.
fn shown(message: Object<'_>, joining: &Joining) -> Object<'static> {
    let own = message.items("tool_calls").into_iter().filter_map(|raw| {
        joining.reveal(raw).or_else(|| {
            (!joining
                .hides
                .call(Object::of(raw).object("function").word("name")))
            .then(|| raw.to_owned())
        })
    });
    let (calls, mut message) = (json::array(own), message.into_owned());
    if calls == "[]" {
        message.remove("tool_calls")
    } else {
        message.set("tool_calls", calls)
    }
    message
}

/// `last` with the counts and times of all `endings`.
fn with_total<'a>(last: Object<'a>, endings: &[Object<'_>], joining: &Joining) -> Object<'a> {
    let figures = |ending: &Object<'_>| {
        ending
            .fields()
            .filter(|(key, _)| key.ends_with("_count") || key.ends_with("_duration"))
            .collect::<Object<'_>>()
            .json()
    };
    let each: Vec<String> = endings.iter().map(figures).collect();
    let total = joining
        .usage
        .total(each.iter().map(String::as_str))
        .unwrap_or_default();
    Object::of(&total)
        .fields()
        .fold(last, |last, (key, value)| last.with(key, value.to_owned()))
}

struct OllamaSplice {
    joining: Joining,
    /// The last line of each closed round.
    endings: Vec<Object<'static>>,
    has_shown_text: bool,
    round: Arriving,
}

/// What has come of the reply to one call.
#[derive(Default)]
struct Arriving {
    texts: Object<'static>,
    calls: Vec<String>,
    ending: Option<Object<'static>>,
}

impl Splice for OllamaSplice {
    fn event(&mut self, event: &Event, out: &mut Output) -> Progress {
        let (line, progress) = (Object::of(&event.data), Ollama.progress(&event.data));
        let (message, round) = (line.object("message"), &mut self.round);
        let mut own = shown(message.clone(), &self.joining);
        if !message.word("content").is_empty()
            && std::mem::replace(&mut self.has_shown_text, true)
            && round.texts.word("content").is_empty()
        {
            own.set("content", format!(r#""\n\n{}""#, message.word("content")));
        }
        TEXTS.iter().for_each(|key| {
            message
                .get(key)
                .into_iter()
                .for_each(|text| round.texts.append(key, text))
        });
        round
            .calls
            .extend(message.items("tool_calls").into_iter().map(str::to_owned));
        let has_news = own.has("tool_calls") || TEXTS.iter().any(|key| !own.word(key).is_empty());
        if progress == Progress::Ended {
            round.ending = Some(
                line.clone()
                    .with("message", r#"{"role":"assistant","content":""}"#)
                    .into_owned(),
            );
        }
        if progress != Progress::Ended && own.fields().eq(message.fields()) {
            out.pass(event);
        } else if has_news {
            let opening: Object<'_> = line
                .fields()
                .filter(|(key, _)| matches!(*key, "model" | "created_at"))
                .collect();
            out.unnamed(
                &opening
                    .with("message", own.json())
                    .with("done", "false")
                    .json(),
            );
        }
        progress
    }

    fn end_round(&mut self, _out: &mut Output) -> Option<Turn> {
        let Arriving {
            mut texts,
            calls,
            ending,
        } = std::mem::take(&mut self.round);
        if !calls.is_empty() {
            texts.set("tool_calls", json::array(calls));
        }
        let turn = Ollama.turn(&ending.clone()?.with("message", texts.json()));
        self.endings.extend(ending);
        turn
    }

    fn finish(&mut self, out: &mut Output) {
        self.endings.last().inspect(|last| {
            out.unnamed(&with_total((*last).clone(), &self.endings, &self.joining).json())
        });
    }

    fn fail(&mut self, code: &str, message: &str, out: &mut Output) {
        out.unnamed(&Ollama.error(StatusCode::BAD_GATEWAY, code, message));
    }
}
