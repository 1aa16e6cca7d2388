//! Who speaks in a group chat.
//!
//! Only Chat Completions has a field for a speaker's name. Front ends such as SillyTavern otherwise
//! open each speaker's text with a *label*, as in `Ines: Hello`, and may join several into one
//! message. "Note:" looks the same, so a label is only ever quoted, and never called a name.

use crate::model::Message;
use crate::text::pattern;

/// A longer opening is a sentence. Chosen by judgement.
const LONGEST_LABEL_BYTES: usize = 64;

/// The inside of one of weir's tags for a `message`, such as `user name="Ines"`.
pub fn tag(role: &str, message: &Message) -> String {
    format!("{role}{}", attribute(message.speaker.as_deref()))
}

/// The attribute that names a speaker, with a space before it. Empty without a name.
pub fn attribute(name: Option<&str>) -> String {
    name.map_or_else(String::new, |name| format!(" name=\"{}\"", harmless(name)))
}

/// A name or a label that can close neither the quotes nor the tag around it.
pub fn harmless(name: &str) -> String {
    name.replace('"', "'").replace('<', "‹").replace('>', "›")
}

/// Whether two messages each say who speaks, and it is not the same one.
pub fn differ(first: &Message, second: &Message) -> bool {
    let both = name_or_label(first).zip(name_or_label(second));
    both.is_some_and(|(first, second)| first != second)
}

/// The label that `text` opens with, such as `Ines:` or `[Dr. Tomas Reis]:`.
pub fn label(text: &str) -> Option<&str> {
    let opening = &text[..text.floor_char_boundary(LONGEST_LABEL_BYTES)];
    let found = pattern!(r"^\[?\p{L}[^\s:]*(?: [^\s:\p{Ll}][^\s:]*){0,2}: ").find(opening)?;
    Some(found.as_str().trim_end())
}

/// The label that a reader who begins at `byte` has missed. Only a `message` that opens with a
/// label has any.
pub fn label_before(message: &str, byte: usize) -> Option<&str> {
    let first = label(message)?;
    if label(&message[byte..]).is_some() && starts_a_line(message, byte) {
        return None;
    }
    let mut line_breaks = message[..byte].rmatch_indices('\n');
    let nearest = line_breaks.find_map(|(at, _)| label(&message[at + 1..]));
    Some(nearest.unwrap_or(first))
}

fn starts_a_line(text: &str, byte: usize) -> bool {
    byte == 0 || text[..byte].ends_with('\n')
}

fn name_or_label(message: &Message) -> Option<&str> {
    message.speaker.as_deref().or_else(|| label(message.text()))
}
