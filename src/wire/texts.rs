//! Reads and changes the model's text within a reply or an event, by a format's paths to it.

use crate::json::{self, Object};

/// The keys that lead to a text. A list on the way stands for each of its items.
pub type Path = &'static [&'static str];

/// The places where a format has the model's text.
pub struct TextPaths {
    /// The `type` of a stream's events with text. Empty where events have no type.
    pub piece_event: &'static str,
    /// The next piece of the text, in such an event.
    pub piece: Path,
    /// A whole text, in a reply or in an event that repeats it.
    pub whole: &'static [Path],
}

/// The texts at `path`, without reasoning.
pub fn read(json: &str, path: Path) -> Vec<String> {
    let mut texts = Vec::new();
    change(json, path, &mut |text| {
        texts.push(text);
        None
    });
    texts
}

/// Takes a text, and gives another for it. `None` leaves it as it is.
type Change<'a> = &'a mut dyn FnMut(String) -> Option<String>;

/// `json` with each text at `path` changed, but not reasoning. `None` where nothing changes.
pub fn change(json: &str, path: Path, new_text: Change<'_>) -> Option<String> {
    let Some((key, rest)) = path.split_first() else {
        return new_text(json::string(json)?).map(|text| json::quote(&text));
    };
    let object = Object::parse(json).filter(|object| !is_reasoning(object))?;
    let value = object.get(key)?;
    let changed = match json::items(value) {
        Some(items) => change_items(&items, rest, new_text)?,
        None => change(value, rest, new_text)?,
    };
    Some(object.with(key, changed).json())
}

fn change_items(items: &[&str], path: Path, new_text: Change<'_>) -> Option<String> {
    let mut changed = Vec::new();
    for item in items {
        changed.push(change(item, path, new_text));
    }
    if changed.iter().all(Option::is_none) {
        return None;
    }
    let all = changed.iter().zip(items);
    Some(json::array(
        all.map(|(new, old)| new.as_deref().unwrap_or(old)),
    ))
}

fn is_reasoning(object: &Object<'_>) -> bool {
    object.is_true("thought") || object.word("type") == "reasoning"
}
