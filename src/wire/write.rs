//! From a view back to bytes, in the request's own format. A message that stays whole keeps its bytes.

use std::borrow::Cow;

use super::read::Parsed;
use super::{Answered, RequestCodec, calls};
use crate::json::{self, Object};
use crate::model::{Digest, Entry, Kind, Level, Role, ToolResult, View};
use crate::text::pattern;
use crate::text::tokens::Tokens;

/// What a route, or a job, asks for beside the view.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    /// Mark the prompt for caching where the format needs that and the client did not.
    pub marks_cache: bool,
    /// The id by which the upstream knows the reply that the request continues.
    pub continues: Option<&'a str>,
    /// Only this many of the conversation's messages are written.
    pub until: Option<usize>,
    /// Makes the request one of weir's own jobs: it ends on this text, and its reply is whole.
    pub instruction: Option<&'a str>,
    /// It is over the model's window even at its smallest, so an upstream that would cut it by itself is left to.
    pub overflows: bool,
}

/// One message, with what changes in it.
#[derive(Clone, Default)]
pub struct Piece<'a> {
    pub raw: &'a str,
    /// The parts that are not whole, in order, each by its position among the parts that `decode` gives.
    pub levels: Vec<(usize, &'a Level)>,
    /// Text to put before the message's own.
    pub head: Option<&'a str>,
    /// What precedes the message has changed since its bound reasoning was signed.
    pub is_stale: bool,
    /// A document has left, so citations that count documents would point at the wrong one.
    pub drops_citations: bool,
}

impl Piece<'_> {
    pub fn level(&self, part: usize) -> Option<&Level> {
        self.levels
            .binary_search_by_key(&part, |(position, _)| *position)
            .ok()
            .map(|index| self.levels[index].1)
    }

    pub fn new_text(&self, part: usize) -> Option<&str> {
        Some(&self.level(part)?.text()?.text)
    }

    fn is_untouched(&self) -> bool {
        self.levels.is_empty() && self.head.is_none() && !self.is_stale && !self.drops_citations
    }
}

/// A request that is being written.
pub struct Draft<'a> {
    pub source: &'a Parsed,
    pub view: &'a View,
    pub extras: Extras<'a>,
    pub fields: Object<'a>,
    pub system: Vec<Cow<'a, str>>,
    pub history: Vec<Cow<'a, str>>,
}

/// A request that weir makes for itself from plain text.
pub struct Prompt<'a> {
    pub model: Option<&'a str>,
    pub text: &'a str,
    pub max_output: Tokens,
    /// The fields of the client's request, where this one goes to the same upstream with the same headers.
    pub like: &'a Object<'a>,
}

/// The body for the upstream; `None` where that is the client's own.
pub fn render(parsed: &Parsed, view: &View, extras: Extras<'_>) -> Option<String> {
    let adds_nothing = view.insertions.is_empty()
        && view.additions.is_empty()
        && view.tools.is_empty()
        && view.facts.is_none();
    let changes_nothing =
        !view.leaves_out_anything() && view.stale_before == 0 && view.max_output.is_none();
    let is_plain = !extras.marks_cache
        && extras.continues.is_none()
        && extras.until.is_none()
        && parsed.request.catalog.is_none();
    (!(adds_nothing && changes_nothing && is_plain) || parsed.codec.changes_every_request())
        .then(|| write(parsed, view, extras))
}

pub fn write(parsed: &Parsed, view: &View, extras: Extras<'_>) -> String {
    let codec = parsed.codec;
    let mut draft = Draft {
        source: parsed,
        view,
        extras,
        fields: parsed.fields(),
        system: parsed
            .system
            .iter()
            .map(|entry| Cow::Borrowed(&*entry.raw))
            .collect(),
        history: history(parsed, view, extras.until),
    };
    if !view.tools.is_empty() {
        let declared = view
            .tools
            .iter()
            .map(|tool| codec.tool(tool.name, tool.description, tool.parameters));
        codec.add_tools(&mut draft.fields, declared.collect());
    }
    codec.finish(&mut draft);
    let Draft {
        fields,
        system,
        mut history,
        ..
    } = draft;
    if parsed.request.catalog.is_some() {
        // Only now, since some formats pair results with calls by their names.
        for message in history
            .iter_mut()
            .filter(|message| message.contains("name\""))
        {
            calls::wrap(message, |name| parsed.request.defers(name))
                .into_iter()
                .for_each(|wrapped| *message = wrapped.into());
        }
    }
    history.extend(
        extras
            .instruction
            .map(|instruction| codec.user_message(instruction).into()),
    );
    fields.json_with_list(
        codec.names().history,
        system.iter().chain(&history).map(|message| &**message),
    )
}

/// The request again, for nothing but to renew the provider's cache of it.
pub fn ping(parsed: &Parsed, view: &View, extras: Extras<'_>) -> Option<String> {
    let body = write(parsed, view, extras);
    let mut fields = Object::parse(&body)?;
    parsed.codec.make_ping(&mut fields)?;
    Some(fields.json())
}

/// A job's request, written before its instruction is known, so that the client's request need not be held until then.
pub struct Template {
    before: String,
    after: String,
}

impl Template {
    /// The first `until` messages as `view` has them.
    pub fn new(parsed: &Parsed, view: &View, until: usize, marks_cache: bool) -> Option<Self> {
        let placeholder = Digest::random().to_string();
        let extras = Extras {
            marks_cache,
            until: Some(until),
            instruction: Some(&placeholder),
            ..Extras::default()
        };
        let body = write(parsed, view, extras);
        body.rsplit_once(&placeholder).map(|(before, after)| Self {
            before: before.into(),
            after: after.into(),
        })
    }

    pub fn fill(&self, instruction: &str) -> String {
        [
            &self.before,
            json::escaped(&json::quote(instruction)),
            &self.after,
        ]
        .concat()
    }
}

fn history<'a>(parsed: &'a Parsed, view: &'a View, until: Option<usize>) -> Vec<Cow<'a, str>> {
    let (codec, conversation) = (parsed.codec, &parsed.request.conversation);
    let (entries, length) = (&conversation.entries, until.unwrap_or(conversation.len()));
    let written = |piece: Piece<'a>| {
        if piece.is_untouched() {
            piece.raw.into()
        } else {
            codec.edit(&piece).into()
        }
    };
    let overview = view
        .overview_place(conversation)
        .zip(view.overview.as_ref().map(|overview| &*overview.text));
    let is_stubbed = |one: &&crate::model::Replacement| !matches!(one.level, Level::Shortened(_));
    let has_lost_document = || {
        let mut left_out = view.gone.iter().chain(
            view.replacements
                .iter()
                .filter(is_stubbed)
                .map(|one| one.message),
        );
        left_out.any(|index| {
            entries
                .get(index)
                .is_some_and(|entry| entry.measure.has_document)
        })
    };
    let drops_citations = view
        .kept(length)
        .any(|index| entries[index].measure.ties.cites)
        && has_lost_document();
    let mut history: Vec<Cow<'a, str>> = Vec::new();
    let (mut insertions, mut replaced_until) = (view.insertions.iter().peekable(), 0);
    for index in view.kept(length).chain(until.is_none().then_some(length)) {
        let entry = entries.get(index);
        let mut head = overview
            .filter(|(place, _)| *place == index)
            .map(|(_, text)| text);
        if entry.map(Entry::role) != Some(Role::User) {
            history.extend(head.take().map(|text| codec.user_message(text).into()));
        }
        while let Some(insertion) = insertions.next_if(|insertion| insertion.at <= index) {
            let is_stale = |nth: usize| nth < insertion.stale || insertion.at < view.stale_before;
            let pieces = insertion.messages.iter().enumerate();
            history.extend(pieces.map(|(nth, raw)| {
                written(Piece {
                    raw,
                    is_stale: is_stale(nth),
                    ..Piece::default()
                })
            }));
            replaced_until = insertion.at + insertion.replaces;
        }
        let added = view
            .additions
            .iter()
            .find(|(message, _)| *message == index)
            .map(|(_, added)| &*added.text);
        let both = head
            .zip(added)
            .map(|(overview, added)| format!("{overview}\n{added}"));
        history.extend(entry.filter(|_| index >= replaced_until).map(|entry| {
            let piece = Piece {
                raw: &entry.raw,
                levels: view
                    .replacements
                    .of_message(index, &entry.measure)
                    .collect(),
                head: both.as_deref().or(head).or(added),
                is_stale: index < view.stale_before && entry.measure.has(Kind::BoundReasoning),
                drops_citations: drops_citations && entry.measure.ties.cites,
            };
            if piece.is_untouched() {
                Cow::Borrowed(&*entry.raw)
            } else {
                codec.edit(&piece).into()
            }
        }));
    }
    history
}

/// The messages that carry weir's answers to the model's calls.
pub fn results(parsed: &Parsed, results: &[ToolResult]) -> Vec<String> {
    let entries = &parsed.request.conversation.entries;
    let answers = results.iter().map(
        |ToolResult {
             call_id,
             tool,
             text,
             attachment,
         }| Answered {
            call_id,
            tool,
            text,
            attachment: attachment.and_then(|(message, digest)| {
                parsed.codec.attachment(&entries.get(message)?.raw, digest)
            }),
        },
    );
    if results.is_empty() {
        Vec::new()
    } else {
        parsed.codec.results(&answers.collect::<Vec<_>>())
    }
}

/// A message of the model as a later request can hold it. Upstreams refuse to take back arguments
/// that are not JSON, so those of the calls at `broken` are emptied.
pub fn with_empty_arguments(
    codec: &dyn RequestCodec,
    raw: &str,
    broken: impl Iterator<Item = usize>,
) -> String {
    let empty = Level::Shortened("{}".to_owned().into());
    let piece = Piece {
        raw,
        levels: broken.map(|position| (position, &empty)).collect(),
        ..Piece::default()
    };
    if piece.is_untouched() {
        raw.to_owned()
    } else {
        codec.edit(&piece)
    }
}

/// A copy of a request's terms and small fields, for [`Prompt::like`].
pub fn settings_of(parsed: &Parsed) -> Object<'static> {
    const LONGEST: usize = 2048;
    const LONGEST_TERM: usize = 64 << 10;
    let names = parsed.codec.names();
    let fields = parsed.fields();
    let mut settings: Object<'_> = fields
        .fields()
        .filter(|(key, value)| {
            value.len()
                <= if names.is_term(key) {
                    LONGEST_TERM
                } else {
                    LONGEST
                }
        })
        .collect();
    if let Some(first) = fields
        .items("system")
        .first()
        .filter(|first| first.len() <= LONGEST)
    {
        settings.set("system", json::array([first]));
    }
    settings.into_owned()
}

/// What a writer on another upstream gets of the client's `settings`: only its wish not to be stored.
pub fn opt_out_of(settings: &Object<'_>) -> Object<'static> {
    let mut opt_out = Object::default();
    if settings.get("store") == Some("false") {
        opt_out.set("store", "false");
    }
    opt_out
}

pub fn prompt(codec: &dyn RequestCodec, prompt: &Prompt<'_>) -> String {
    let mut fields = Object::default();
    if let Some(model) = prompt.model {
        fields.set("model", json::quote(model));
    }
    fields.set(
        codec.names().history,
        json::array([codec.user_message(prompt.text)]),
    );
    for (key, value) in prompt.like.fields() {
        if codec.names().is_term(key) {
            fields.set(key, value.to_owned());
        }
    }
    codec.set_limit(&mut fields, prompt.like, prompt.max_output);
    codec.finish_prompt(&mut fields, prompt);
    fields.json()
}

/// A changed request that may pass where the upstream refused one of weir's own with `error`.
/// `known_limit` is an output limit that it has taken from the client.
pub fn amend(
    codec: &dyn RequestCodec,
    body: &str,
    error: &str,
    known_limit: Option<Tokens>,
) -> Option<String> {
    let mut fields = Object::parse(body)?;
    if pattern!(
        r"(?i)stream\w*\W+must be|only supports? stream|streaming is required|non-streaming"
    )
    .is_match(error)
    {
        return (!fields.is_true("stream")).then(|| fields.with("stream", "true").json());
    }
    let is_unknown = |term: &str| {
        fields.has(term)
            && error.contains(term)
            && pattern!(r"(?i)unknown|unrecognized|not permitted|unsupported|not support")
                .is_match(error)
    };
    if let Some(term) = codec
        .names()
        .dispensable_terms
        .iter()
        .find(|term| is_unknown(term))
    {
        fields.remove(term);
        return Some(fields.json());
    }
    let names = codec.names().limits;
    let (used, limit) = names
        .iter()
        .find_map(|name| Some((name, fields.number(name)?)))?;
    // OpenAI's reasoning models know the limit only by its newer name, and some other servers only by its older one.
    if let Some(wanted) = names[1..]
        .iter()
        .find(|name| *name != used && error.contains(**name))
    {
        fields.remove(used);
        return Some(fields.with(wanted, limit.to_string()).json());
    }
    match known_limit {
        _ if !pattern!(r"(?i)max\w*[ _]tokens|output tokens").is_match(error) => return None,
        Some(known) => fields.set(
            used,
            Some(known).filter(|known| *known < limit)?.to_string(),
        ),
        None => fields.remove(used),
    }
    Some(fields.json())
}
