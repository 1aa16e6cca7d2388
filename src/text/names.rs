//! Paths, symbols and ids: the words that a model cannot guess and has to copy.

const LENGTHS: std::ops::RangeInclusive<usize> = 5..=200;

/// Every name in `text`, in order, with repeats.
pub fn find(text: &str) -> impl Iterator<Item = &str> {
    let bytes = text.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let mut start = at + bytes.get(at..)?.iter().position(is_word)?;
            // In JSON that is quoted as text, `\n` is a line break and no part of the next word.
            start += usize::from(start > 0 && bytes[start - 1..].starts_with(b"\\n"));
            at = start;
            while let Some(byte) = bytes.get(at) {
                let joins =
                    matches!(byte, b'.' | b'/' | b'-') && bytes.get(at + 1).is_some_and(is_word);
                let hides = *byte == b'/'
                    && bytes.get(at + 1) == Some(&b'.')
                    && bytes.get(at + 2).is_some_and(is_word);
                if !(is_word(byte) || joins || hides) {
                    break;
                }
                at += 1;
            }
            if is_name(&bytes[start..at]) {
                // A path keeps the slash or the dot that it opens with.
                let opens = start > 0 && matches!(bytes[start - 1], b'/' | b'.');
                if opens
                    && (start == 1
                        || matches!(bytes[start - 2], b' ' | b'\n' | b'"' | b'`' | b'\''))
                {
                    start -= usize::from(is_path(&text[start..at]));
                }
                return Some(&text[start..at]);
            }
        }
    })
}

/// Whether a name looks like a file or a folder.
pub fn is_path(name: &str) -> bool {
    name.contains('/') || super::pattern!(r"(?-u)\w\.(?:[ch]|cc|cpp|cs|css|csv|go|html|java|jsx?|jsonl?|kt|lock|log|md|pdf|php|png|py|rb|rs|sh|sql|swift|toml|tsx?|txt|xlsx|xml|ya?ml)$").is_match(name)
}

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn is_name(word: &[u8]) -> bool {
    let camel = || {
        word.windows(2)
            .any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    LENGTHS.contains(&word.len())
        && word.iter().any(u8::is_ascii_alphabetic)
        && (word
            .iter()
            .any(|byte| matches!(byte, b'_' | b'.' | b'/' | b'0'..=b'9'))
            || camel()
            || is_slug(word))
}

/// `kube-system-proxy` is a name; `well-known` is a word.
fn is_slug(word: &[u8]) -> bool {
    word.iter().filter(|byte| **byte == b'-').count() >= 2
}
