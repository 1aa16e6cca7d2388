//! `weir_search` and `weir_read`, answered from the request in hand.

mod exact;
mod hit;
mod library;
mod rank;
mod search;
mod terms;

use library::Item;
pub use library::Library;
pub use search::NOTHING;

use crate::json::Object;
use crate::model::{Digest, Reference, Tool};
use crate::text::tokens::{self, Tokens};
use crate::text::{grouped, one_line};

pub const SEARCH: Tool = Tool {
    name: "weir_search",
    description: "Search the earlier messages and tool outputs that were left out of this conversation, for an exact string or a question. An empty query lists them.",
    parameters: r#"{"type":"object","properties":{"query":{"type":"string"},"ref":{"type":"string","description":"Only this item"}},"required":["query"]}"#,
};

pub const SEARCH_WITH_MEMORY: Tool = Tool {
    description: "Search what was left out of this conversation, and this user's earlier chats, for an exact string or a question. Words such as \"last week\" or \"in March\" narrow it to that time.",
    ..SEARCH
};

pub const READ: Tool = Tool {
    name: "weir_read",
    description: "Read the original behind a weir: reference, a page at a time. Offset and limit are in characters.",
    parameters: r#"{"type":"object","properties":{"ref":{"type":"string"},"offset":{"type":"integer"},"limit":{"type":"integer"}},"required":["ref"]}"#,
};

/// The most that the first line of a page costs.
const PAGE_HEADING_TOKENS: Tokens = 48;

/// What a tool answers.
pub struct Found {
    pub text: String,
    /// An attachment that goes with the text: the index of its message, and its digest.
    pub attachment: Option<(usize, Digest)>,
}

impl From<String> for Found {
    fn from(text: String) -> Self {
        Self {
            text,
            attachment: None,
        }
    }
}

pub fn search(
    library: &Library<'_>,
    arguments: &Object<'_>,
    page: Tokens,
) -> Result<String, String> {
    let query = match arguments.get("query") {
        Some(json) if json.starts_with(['{', '[']) => {
            return Err("\"query\" must be a string. Call weir_search again with one.".into());
        }
        Some(json) => crate::json::string(json).unwrap_or_else(|| json.to_owned()),
        None => String::new(),
    };
    let reference = reference_argument(arguments).filter(|text| !text.trim().is_empty());
    let within = reference
        .map(|text| find(library, &text))
        .transpose()?
        .filter(|item| !item.is_listing);
    Ok(match (query.trim(), within) {
        ("", Some(item)) => page_of(item, 0, usize::MAX, page),
        ("", None) => page_of(library.listing(), 0, usize::MAX, page),
        (query, Some(item)) => search::hits(&[item], query, page),
        (query, None) => search::hits(&library.left_out().collect::<Vec<_>>(), query, page),
    })
}

pub fn read(library: &Library<'_>, arguments: &Object<'_>, page: Tokens) -> Result<Found, String> {
    let text = reference_argument(arguments)
        .ok_or("weir_read needs \"ref\", a reference that starts with weir:. weir_search finds references.")?;
    let number = |key: &str| match arguments
        .get(key)
        .map(|json| json.trim_matches('"').parse::<f64>())
    {
        None => Ok(None),
        Some(Ok(number)) if number >= 0.0 => Ok(Some(number as usize)),
        Some(_) => Err(format!(
            "\"{key}\" must be a number of characters, 0 or more."
        )),
    };
    let limit = number("limit")?
        .filter(|limit| *limit > 0)
        .unwrap_or(usize::MAX);
    let offset = number("offset")?.unwrap_or(0);
    let item = find(library, &text)?;
    let text = match item.attachment {
        Some(_) => format!("[{}, the {}]", item.reference, item.label),
        None => page_of(item, offset, limit, page),
    };
    Ok(Found {
        text,
        attachment: item.attachment,
    })
}

pub fn reference_argument(arguments: &Object<'_>) -> Option<String> {
    arguments
        .string("ref")
        .or_else(|| arguments.get("ref").map(str::to_owned))
}

fn find<'a, 'b>(library: &'a Library<'b>, text: &str) -> Result<&'a Item<'b>, String> {
    Reference::parse(text).and_then(|reference| library.get(reference)).ok_or_else(|| {
        format!(
            "There is nothing under {:?} in this conversation. Do not retry it; weir_search lists what there is.",
            one_line(text, 40)
        )
    })
}

/// A heading line, and then the original's own characters to the end of the answer.
fn page_of(item: &Item<'_>, offset: usize, limit: usize, page: Tokens) -> String {
    let total = item.text.chars().count();
    let byte_at = |text: &str, characters: usize| {
        text.char_indices()
            .nth(characters)
            .map_or(text.len(), |(byte, _)| byte)
    };
    if offset >= total && offset > 0 {
        return format!(
            "{} has {} characters, so offset {offset} is past its end.",
            item.reference,
            grouped(total)
        );
    }
    let rest = &item.text[byte_at(&item.text, offset)..];
    let fitting = tokens::head(rest, page.saturating_sub(PAGE_HEADING_TOKENS));
    // However small the page, it moves on.
    let text = &rest[..byte_at(fitting, limit).max(byte_at(rest, 1))];
    let end = offset + text.chars().count();
    let next = if end < total {
        format!("next offset {end}")
    } else {
        "the end".into()
    };
    format!(
        "[{}, characters {offset} to {end} of {total}; {next}]\n{text}",
        item.reference
    )
}
