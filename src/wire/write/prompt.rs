//! Requests that weir's jobs make from plain text, and how they are mended after a refusal.

use crate::json::{self, Object};
use crate::text::pattern;
use crate::text::tokens::Tokens;
use crate::wire::codec::{FieldNames, Prompt, RequestCodec};
use crate::wire::read::Parsed;

/// The body of a job's request. It carries the client's terms, so it is stored and billed alike.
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

/// A copy of a request's terms and small fields, for [`Prompt::like`].
pub fn settings_of(parsed: &Parsed) -> Object<'static> {
    // The copy is held while a job waits, so these bound its bytes. Both are chosen by judgement;
    // a term gets more, since dropping one would change how the call is stored or billed.
    const LONGEST_FIELD: usize = 2048;
    const LONGEST_TERM: usize = 64 << 10;
    let names = parsed.codec.names();
    let fields = parsed.fields();
    let mut settings: Object<'_> = fields
        .fields()
        .filter(|(key, value)| {
            let longest = if names.is_term(key) {
                LONGEST_TERM
            } else {
                LONGEST_FIELD
            };
            value.len() <= longest
        })
        .collect();
    // The first system block may say which program is calling, which `finish_prompt` repeats.
    if let Some(first) = fields.items("system").first()
        && first.len() <= LONGEST_FIELD
    {
        settings.set("system", json::array([first]));
    }
    settings.into_owned()
}

/// The only one of the client's `settings` that goes to another upstream: not to be stored.
pub fn opt_out_of(settings: &Object<'_>) -> Object<'static> {
    let mut opt_out = Object::default();
    if settings.is_false("store") {
        opt_out.set("store", "false");
    }
    opt_out
}

/// A changed request that may pass where the upstream refused one of weir's own with `error`.
/// `known_limit` is an output limit that the upstream has accepted from the client.
pub fn amend(
    codec: &dyn RequestCodec,
    body: &str,
    error: &str,
    known_limit: Option<Tokens>,
) -> Option<String> {
    let mut fields = Object::parse(body)?;
    if demands_a_stream(error) {
        if fields.is_true("stream") {
            return None;
        }
        fields.set("stream", "true");
    } else if let Some(term) = refused_term(codec.names(), &fields, error) {
        fields.remove(term);
    } else {
        amend_limit(codec.names().limits, &mut fields, error, known_limit)?;
    }
    Some(fields.json())
}

fn demands_a_stream(error: &str) -> bool {
    pattern!(r"(?i)stream\w*\W+must be|only supports? stream|streaming is required|non-streaming")
        .is_match(error)
}

/// The dispensable term that the upstream says it does not know.
fn refused_term(names: &FieldNames, fields: &Object<'_>, error: &str) -> Option<&'static str> {
    let term = names
        .dispensable_terms
        .iter()
        .find(|term| fields.has(term) && error.contains(**term))?;
    let says_unknown = pattern!(r"(?i)unknown|unrecognized|not permitted|unsupported|not support");
    says_unknown.is_match(error).then_some(*term)
}

/// Renames, lowers or removes the output limit. `None` where none of that would help.
fn amend_limit(
    names: &[&str],
    fields: &mut Object<'_>,
    error: &str,
    known_limit: Option<Tokens>,
) -> Option<()> {
    let (used, limit) = names
        .iter()
        .find_map(|name| Some((name, fields.number(name)?)))?;
    // OpenAI's reasoning models know the limit only by its newer name, and some other servers only
    // by its older one.
    let wanted = names[1..]
        .iter()
        .find(|name| *name != used && error.contains(**name));
    if let Some(wanted) = wanted {
        fields.remove(used);
        fields.set(wanted, limit.to_string());
        return Some(());
    }
    if !pattern!(r"(?i)max\w*[ _]tokens|output tokens").is_match(error) {
        return None;
    }
    match known_limit {
        Some(known) if known < limit => fields.set(used, known.to_string()),
        Some(_) => return None,
        None => fields.remove(used),
    }
    Some(())
}
