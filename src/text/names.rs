//! Finds paths, symbols and ids: the words that a model cannot guess and has to copy.

use std::ops::{Range, RangeInclusive};

use super::pattern;

/// The bytes in a name. A shorter word is easily guessed, and a longer one is likely encoded data.
/// Both ends are chosen by judgement.
const LENGTHS: RangeInclusive<usize> = 5..=200;

/// Every name in `text`, in order, with repeats.
pub fn find(text: &str) -> impl Iterator<Item = &str> {
    let bytes = text.as_bytes();
    std::iter::successors(next_word(bytes, 0), |word| next_word(bytes, word.end))
        .filter(|word| is_name(&bytes[word.clone()]))
        .map(|name| with_opening_mark(text, name))
}

/// Whether a name looks like a file or a folder.
pub fn is_path(name: &str) -> bool {
    name.contains('/') || has_file_extension(name)
}

fn has_file_extension(name: &str) -> bool {
    pattern!(
        r"(?x-u) \w\.(?:[ch]|cc|cpp|cs|css|csv|go|html|java|jsx?|jsonl?|kt|lock|log|md|pdf|php|png
            |py|rb|rs|sh|sql|swift|toml|tsx?|txt|xlsx|xml|ya?ml)$"
    )
    .is_match(name)
}

/// The place of the first word at or after `from`.
fn next_word(bytes: &[u8], from: usize) -> Option<Range<usize>> {
    let mut start = from + bytes.get(from..)?.iter().position(is_word)?;
    // In JSON that is quoted as text, `\n` is a line break and no part of the next word.
    if start > 0 && bytes[start - 1..].starts_with(b"\\n") {
        start += 1;
    }
    let mut end = start;
    while continues_a_word(&bytes[end..]) {
        end += 1;
    }
    Some(start..end)
}

/// A dot, a slash or a hyphen belongs to a word if more of the word follows, and so does the slash
/// before a hidden file, as in `app/.env`.
fn continues_a_word(rest: &[u8]) -> bool {
    match rest {
        [b'/', b'.', next, ..] | [b'.' | b'/' | b'-', next, ..] => is_word(next),
        [byte, ..] => is_word(byte),
        [] => false,
    }
}

/// A path keeps the slash or the dot that it opens with.
fn with_opening_mark(text: &str, name: Range<usize>) -> &str {
    let has_mark = matches!(
        text.as_bytes()[..name.start],
        [b'/' | b'.'] | [.., b' ' | b'\n' | b'"' | b'`' | b'\'', b'/' | b'.']
    );
    if has_mark && is_path(&text[name.clone()]) {
        &text[name.start - 1..name.end]
    } else {
        &text[name]
    }
}

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn is_name(word: &[u8]) -> bool {
    LENGTHS.contains(&word.len())
        && word.iter().any(u8::is_ascii_alphabetic)
        && (has_mark_or_digit(word) || is_camel_case(word) || is_slug(word))
}

fn has_mark_or_digit(word: &[u8]) -> bool {
    word.iter()
        .any(|byte| matches!(byte, b'_' | b'.' | b'/' | b'0'..=b'9'))
}

fn is_camel_case(word: &[u8]) -> bool {
    word.windows(2)
        .any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
}

/// `kube-system-proxy` is a name; `well-known` is a word.
fn is_slug(word: &[u8]) -> bool {
    word.iter().filter(|byte| **byte == b'-').count() >= 2
}
