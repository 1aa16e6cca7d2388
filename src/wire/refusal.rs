//! What an upstream's error means for the next attempt. Providers agree on no code, so this reads their words.

use hyper::StatusCode;
use regex::Regex;

use crate::json::{self, Object};
use crate::text::pattern;
use crate::text::tokens::Tokens;

/// A smaller number in an error is not a context window.
const SMALLEST_WINDOW: Tokens = 256;

#[derive(Debug, Eq, PartialEq)]
pub enum Refusal {
    Overflow(Overflow),
    /// Signed reasoning no longer matches what precedes it.
    StaleReasoning,
    /// The model wants back the reasoning that was dropped as stale.
    MissingReasoning,
    NoSystemRole,
    /// Any other complaint about the request itself.
    BadRequest,
    Other,
}

#[derive(Debug, Default, Eq, PartialEq)]
pub struct Overflow {
    pub window: Option<Tokens>,
    /// The request's input as the upstream counted it.
    pub input: Option<Tokens>,
}

impl Refusal {
    pub fn of(status: StatusCode, body: &str) -> Self {
        let body = &own_words(body);
        if !matches!(status.as_u16(), 400 | 413 | 422) {
            // OpenRouter answers 404 where no provider of a model takes tools, and llama.cpp 500.
            let about_tools = pattern!(r"(?i)support tool|tools param requires").is_match(body);
            return if about_tools && matches!(status.as_u16(), 404 | 500) { Self::BadRequest } else { Self::Other };
        }
        if let Some(overflow) = Overflow::of(body) {
            Self::Overflow(overflow)
        } else if pattern!(r"(?i)bound to a different conversation|invalid .?signature.? in .?thinking").is_match(body)
        {
            Self::StaleReasoning
        } else if pattern!(r"(?i)expected .?thinking.? or .?redacted_thinking|must start with a thinking block")
            .is_match(body)
        {
            Self::MissingReasoning
        } else if pattern!(r"(?i)system (?:role|message|prompt|instruction)s?.{0,30}not (?:supported|enabled|allowed)|not support .?system|developer instruction is not").is_match(body) {
            Self::NoSystemRole
        } else if status == StatusCode::PAYLOAD_TOO_LARGE {
            Self::Other
        } else {
            Self::BadRequest
        }
    }
}

impl Overflow {
    pub fn of(body: &str) -> Option<Self> {
        let signs = pattern!(
            r"(?ix) context_length_exceeded | exceed_context_size | maximum\ context\ length | prompt\ is\ too\ long
            | exceeds?\ (the\ )?(context|configured|available\ context)\ (limit|window|size) | input\ is\ too\ long
            | exceeds\ the\ maximum\ number\ of\ tokens | longer\ than\ the\ context\ length
            | reduce\ the\ length\ of\ the\ messages | maximum\ prompt\ length"
        );
        let window = pattern!(
            r#"(?ix) "n_ctx"\s*:\s*(\d+) | maximum\ (?:context|prompt)\ length\ is\ (\d[\d,]*) | limit\ of\ (\d[\d,]*)\ tokens
            | (?:>|\\u003e)\ (\d[\d,]*) | tokens\ allowed\ \((\d+) | with\ (\d+)\ maximum\ context | context\ size\ \((\d+)"#
        );
        let input = pattern!(
            r#"(?ix) "n_prompt_tokens"\s*:\s*(\d+) | resulted\ in\ (\d[\d,]*) | \((\d+)\ (?:in\ the\ messages|of\ text\ input)
            | too\ long:\ (\d+) | context\ limit:\ (\d+) | token\ count\ \((\d+) | contains\ (\d+)\ tokens"#
        );
        signs.is_match(body).then(|| Self {
            window: number(window, body).filter(|window| *window >= SMALLEST_WINDOW),
            input: number(input, body),
        })
    }
}

/// An error without any echo of the request, whose text must not be taken for the upstream's.
fn own_words(body: &str) -> String {
    const TELLING: [&str; 8] = ["message", "code", "type", "error", "detail", "raw", "n_ctx", "n_prompt_tokens"];
    let Some(outer) = Object::parse(unlisted(body)) else { return body.to_owned() };
    let inner = outer.object("error");
    let metadata = inner.object("metadata");
    let fields = outer.fields().chain(inner.fields()).chain(metadata.fields());
    let telling = fields.filter(|(key, value)| TELLING.contains(key) && !value.starts_with(['{', '[']));
    telling.map(|(key, value)| format!("\"{key}\":{value}\n")).collect()
}

/// Some upstreams wrap their error in an array.
fn unlisted(body: &str) -> &str {
    json::items(body).and_then(|items| items.first().copied()).unwrap_or(body)
}

/// The code and the message of an error body, however it is wrapped.
pub fn describe(body: &str) -> (String, String) {
    let outer = Object::of(unlisted(body));
    let inner = outer.object("error");
    let find = |key: &str| inner.string(key).or_else(|| outer.string(key));
    let message = find("message").or_else(|| outer.string("error")).unwrap_or_else(|| crate::text::one_line(body, 300));
    (find("code").or_else(|| inner.string("type")).unwrap_or_else(|| "upstream_error".into()), message)
}

fn number(pattern: &Regex, body: &str) -> Option<Tokens> {
    let digits = pattern.captures(body)?.iter().skip(1).flatten().next()?.as_str().replace(',', "");
    digits.parse::<u32>().ok().map(|number| number as Tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overflows_are_read_in_each_providers_words() {
        for (body, window, input) in [
            (
                "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens.",
                Some(8192),
                Some(9000),
            ),
            ("Input tokens exceed the configured limit of 272,000 tokens.", Some(272_000), None),
            ("Your input exceeds the context window of this model", None, None),
            ("prompt is too long: 210000 tokens > 200000 maximum", Some(200_000), Some(210_000)),
            (r"exceed context limit: 190000 + 20000 \u003e 200000", Some(200_000), Some(190_000)),
            (
                "The input token count (1200) exceeds the maximum number of tokens allowed (1000)",
                Some(1000),
                Some(1200),
            ),
            (
                "maximum context length is 4096 tokens. Your prompt contains at least 4097 input tokens",
                Some(4096),
                None,
            ),
            (r#"{"type":"exceed_context_size_error","n_prompt_tokens":2500,"n_ctx":2048}"#, Some(2048), Some(2500)),
            ("the prompt is longer than the context length", None, None),
            (
                "maximum context length is 65536 tokens (60000 in the messages, 8000 in the completion)",
                Some(65_536),
                Some(60_000),
            ),
            (
                "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
                Some(32_768),
                Some(40_000),
            ),
            ("Please reduce the length of the messages or completion", None, None),
            ("Input is too long for requested model.", None, None),
        ] {
            assert_eq!(
                Refusal::of(StatusCode::BAD_REQUEST, body),
                Refusal::Overflow(Overflow { window, input }),
                "{body}"
            );
        }
        assert_eq!(Refusal::of(StatusCode::PAYLOAD_TOO_LARGE, "tokens per minute (TPM): Limit 6000"), Refusal::Other);
    }
}
