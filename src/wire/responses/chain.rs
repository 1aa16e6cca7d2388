//! Requests that name the reply before them, and send only what is new.

use serde::{Deserialize, Serialize};

use crate::json::{self, Object};
use crate::model::Digest;
use crate::wire::read::Parsed;

pub const LINK: &str = "previous_response_id";
const HISTORY: &str = "input";

/// The items that the upstream holds under an id: a call's input, and its output.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Held {
    id: String,
    /// Of the items with commas between them.
    bytes: usize,
    digest: Digest,
}

/// The input of a call, until its output is known.
#[derive(Clone)]
pub struct Sent(Box<blake3::Hasher>);

impl Sent {
    pub fn held_as(&self, id: String, output: &[String]) -> Held {
        let mut all = self.0.clone();
        output
            .iter()
            .for_each(|item| _ = all.update(b",").update(item.as_bytes()));
        Held {
            id,
            bytes: all.count() as usize,
            digest: all.finalize().into(),
        }
    }
}

/// The id of the stored reply that a path names.
pub fn reply_in(path: &str) -> Option<&str> {
    let (_, id) = path.trim_end_matches('/').rsplit_once("/responses/")?;
    (!id.contains('/')).then_some(id)
}

/// A request's own items, with commas between them.
pub fn items(parsed: &Parsed) -> String {
    parsed
        .system
        .iter()
        .chain(&parsed.request.conversation.entries)
        .map(|entry| &*entry.raw)
        .collect::<Vec<_>>()
        .join(",")
}

/// The request with this whole history, and without its link.
pub fn unlinked<'a>(parsed: &Parsed, history: impl Iterator<Item = &'a str>) -> String {
    let mut fields = parsed.fields().with(
        HISTORY,
        json::array(history.filter(|items| !items.is_empty())),
    );
    fields.remove(LINK);
    fields.json()
}

/// Takes a body that weir has written. Where it opens with all that is `held`, also gives it with a link in place of that.
pub fn link(body: &str, held: Option<&Held>) -> (Sent, Option<String>) {
    let fields = Object::of(body);
    let items = fields
        .get(HISTORY)
        .and_then(|list| list.strip_prefix('[')?.strip_suffix(']'))
        .unwrap_or_default();
    let mut hasher = Box::new(blake3::Hasher::new());
    let (opening, rest) = held
        .and_then(|held| items.split_at_checked(held.bytes))
        .unwrap_or((items, ""));
    let opening = Digest::from(hasher.update(opening.as_bytes()).finalize());
    hasher.update(rest.as_bytes());
    let linked = held
        .filter(|held| held.digest == opening)
        .zip(rest.strip_prefix(','));
    (
        Sent(hasher),
        linked.map(|(held, new)| {
            fields
                .clone()
                .with(HISTORY, format!("[{new}]"))
                .with(LINK, json::quote(&held.id))
                .json()
        }),
    )
}
