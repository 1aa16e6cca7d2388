//! Finds a call of weir's tools that a model has written as text, as small models do where their
//! server does not know their notation.
//!
//! The notations are many: bare JSON, a code block, tags, or Python. In all of them, only
//! punctuation and a few stock words come before the tool's name. A call either opens the model's
//! text or is the end of it. Anywhere else the model is quoting one.

use crate::json::{self, Object};
use crate::model::OWN_TOOL_PREFIX;
use crate::text::pattern;

/// The words that notations put before a tool's name or around its arguments.
const STOCK_WORDS: [&str; 19] = [
    "action",
    "arguments",
    "call",
    "function",
    "function_call",
    "function_calls",
    "invoke",
    "json",
    "name",
    "python",
    "python_tag",
    "tool",
    "tool_call",
    "tool_calls",
    "tool_code",
    "tool_name",
    "tools",
    "type",
    "xml",
];
/// The most bytes up to the tool's name. More would find wordier notations, and hold ordinary text
/// back for longer. Chosen by judgement, as is the next.
const LONGEST_OPENING: usize = 160;
/// The most bytes of a call that follows other text.
const LONGEST_CALL: usize = 4096;

pub type Tools = &'static [&'static str];

/// How the model's text ends before the part that is being looked at.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub enum Before {
    #[default]
    Nothing,
    LineBreak,
    Words,
}

pub struct WrittenCall {
    /// The end of the model's text, from the call's opening on. Any words after the call were
    /// written without its result, and go with it.
    pub text: String,
    pub tool: &'static str,
    /// A JSON object.
    pub arguments: String,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Verdict {
    NoCall,
    /// The text ends before it tells.
    Undecided,
    Call,
}

impl Before {
    pub fn after(self, text: &str) -> Self {
        match text.chars().next_back() {
            None => self,
            Some('\n') => Self::LineBreak,
            Some(_) => Self::Words,
        }
    }
}

/// Whether an event's JSON may have text that opens a call or a line. This spares most events of a
/// stream the parsing.
pub fn may_matter(json: &str) -> bool {
    pattern!(r#""(?:content|text|delta)" *: *"(?:[^"\\]|\\.)*(?:[{\[<`]|\\n|\\u003[cC])"#)
        .is_match(json)
}

/// The offset from which a text that still grows may turn out to be a call.
pub fn possible_start(text: &str, before: Before, tools: Tools) -> Option<usize> {
    if opening_verdict(text, before, tools) != Verdict::NoCall {
        return Some(0);
    }
    starts_near_end(text, before).find(|start| verdict(&text[*start..], tools) != Verdict::NoCall)
}

/// The call in a text that is complete. Of several, the model gets an answer to the first.
pub fn read(text: &str, before: Before, tools: Tools) -> Option<WrittenCall> {
    let start = if opening_verdict(text, before, tools) == Verdict::Call {
        0
    } else {
        let mut starts = starts_near_end(text, before);
        starts.find(|start| {
            verdict(&text[*start..], tools) == Verdict::Call && ends_on_arguments(&text[*start..])
        })?
    };
    let text = &text[start..];
    if !has_arguments(text) || (has_arguments_first(text.trim_start()) && !has_name_field(text)) {
        return None;
    }
    let mut names = text
        .match_indices(OWN_TOOL_PREFIX)
        .filter_map(|(at, _)| Some((at, tool_at(&text[at..], tools)?)));
    let (_, tool) = names.next()?;
    let end = names.next().map_or(text.len(), |(at, _)| at);
    Some(WrittenCall {
        text: text.to_owned(),
        tool,
        arguments: arguments(&text[..end]).json(),
    })
}

/// Whether the model's text opens on a call.
fn opening_verdict(text: &str, before: Before, tools: Tools) -> Verdict {
    let opening = text.trim_start();
    if before != Before::Nothing || text.is_empty() {
        Verdict::NoCall
    } else if opening.is_empty() && text.len() < LONGEST_OPENING {
        Verdict::Undecided
    } else if has_arguments_first(opening) && text.len() <= LONGEST_CALL {
        Verdict::Call
    } else if can_open_call(opening, true) {
        verdict(opening, tools)
    } else {
        Verdict::NoCall
    }
}

/// Some models name the tool only after its arguments.
fn has_arguments_first(opening: &str) -> bool {
    pattern!(r#"^(?:<tool_call>|```json)?[ \n]*\{[ \n]*"arguments" *:[ \n]*[{"]"#).is_match(opening)
}

fn has_name_field(call: &str) -> bool {
    pattern!(&format!(r#""name" *: *"{OWN_TOOL_PREFIX}"#)).is_match(call)
}

/// A tool's name alone, as in a list of the tools that were used, is no call.
fn has_arguments(call: &str) -> bool {
    pattern!(&format!(
        r#"{OWN_TOOL_PREFIX}[a-z]+\(|\b(?:query|ref|text|arguments|parameters)["']? *[:=>]"#
    ))
    .is_match(call)
}

/// Whether the text closes a call after its last argument, and says no more.
fn ends_on_arguments(call: &str) -> bool {
    let Some(last) = named_values().find_iter(call).last() else {
        return false;
    };
    let rest = call[last.end()..].trim_end();
    let mut words = rest.split(|c| !is_in_word(c));
    rest.ends_with(['}', ']', ')', '>', '`'])
        && words.all(|word| word.is_empty() || word == "parameter" || STOCK_WORDS.contains(&word))
}

/// The offsets in the last paragraph at which a call could open.
fn starts_near_end(text: &str, before: Before) -> impl Iterator<Item = usize> {
    let earliest = text.ceil_char_boundary(text.len().saturating_sub(LONGEST_CALL));
    let paragraph = earliest + text[earliest..].trim_end().rfind("\n\n").unwrap_or(0);
    let offsets = text[paragraph..]
        .char_indices()
        .map(move |(at, _)| paragraph + at);
    offsets.filter(move |at| {
        let opens_line = before.after(&text[..*at]) != Before::Words;
        can_open_call(&text[*at..], opens_line)
    })
}

fn can_open_call(text: &str, opens_line: bool) -> bool {
    text.starts_with(['{', '[', '<'])
        || (opens_line && (may_begin_with(text, "```") || may_begin_with(text, OWN_TOOL_PREFIX)))
}

fn may_begin_with(text: &str, opening: &str) -> bool {
    text.starts_with(opening) || (!text.is_empty() && opening.starts_with(text))
}

/// Whether only punctuation and stock words lead up to the name of a tool, and no prose follows it.
fn verdict(text: &str, tools: Tools) -> Verdict {
    let mut rest = &text[..text.floor_char_boundary(LONGEST_OPENING)];
    loop {
        let (word, after) = split_word(rest.trim_start_matches(|c| !is_in_word(c)));
        let word = word.to_ascii_lowercase();
        rest = after.trim_start_matches(' ');
        if rest.is_empty() {
            let mut known = tools.iter().chain(&STOCK_WORDS);
            let may_go_on =
                text.len() < LONGEST_OPENING && known.any(|known| known.starts_with(&word));
            return if may_go_on {
                Verdict::Undecided
            } else {
                Verdict::NoCall
            };
        }
        if tools.contains(&&*word) && rest.starts_with(['"', '\'', '(', '{', '[', '<', '>', '\n']) {
            return Verdict::Call;
        }
        if !STOCK_WORDS.contains(&&*word) {
            return Verdict::NoCall;
        }
    }
}

fn tool_at(text: &str, tools: Tools) -> Option<&'static str> {
    let (word, _) = split_word(text);
    tools.iter().copied().find(|tool| *tool == word)
}

/// The word that opens a text, and the rest.
fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !is_in_word(c)).unwrap_or(text.len()))
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// weir's tools take only texts and whole numbers, so each such value with a name is an argument,
/// in any notation.
fn arguments(call: &str) -> Object<'static> {
    /// Bounds the work for a model that runs on. No tool takes so many.
    const MOST_VALUES: usize = 16;
    let mut arguments = Object::default();
    for found in named_values().captures_iter(call).take(MOST_VALUES) {
        let key = found
            .name("tag")
            .or(found.name("key"))
            .map_or("", |key| key.as_str());
        let value = value_in(&found);
        if key == "arguments"
            && let Some(nested) = json::string(&value)
        {
            return Object::of(&nested).into_owned();
        }
        if !STOCK_WORDS.contains(&key) && !arguments.has(key) {
            arguments.set(key, value);
        }
    }
    arguments
}

fn named_values() -> &'static regex::Regex {
    pattern!(concat!(
        r#"<parameter(?:=| name=")(?<tag>[a-z_]+)"?>(?<content>[^<]*)|"#,
        r#"(?<key>[a-z_]+)["']? *[:=] *"#,
        r#"(?:(?<string>"(?:[^"\\]|\\.)*")|'(?<quoted>[^']*)'|(?<number>[1-9][0-9]*|0))"#,
    ))
}

/// The JSON for the value that [`arguments`] has matched.
fn value_in(found: &regex::Captures<'_>) -> String {
    if let Some(number) = found.name("number") {
        number.as_str().to_owned()
    } else if let Some(string) = found.name("string") {
        json::quote(&json::string(string.as_str()).unwrap_or_default())
    } else {
        let text = found.name("content").or(found.name("quoted"));
        json::quote(text.map_or("", |text| text.as_str().trim()))
    }
}
