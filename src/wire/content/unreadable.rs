//! Estimates for content whose tokens weir cannot count: encrypted reasoning, signatures, and
//! encoded data in blocks of unknown types.

use crate::json::Object;
use crate::model::{ATTACHMENT_TOKENS, Digest, Kind, Part};
use crate::text::tokens::Tokens;

/// The usual rule of thumb for English text.
const BYTES_PER_TOKEN: usize = 4;
/// Base64 is a third longer than the text that it holds; this is rounded up.
const ENCODED_BYTES_PER_TOKEN: usize = 6;

/// A part for a block that weir only carries. Pictures and encrypted data in it are priced by an
/// estimate and stand in its text as a hash. The rest is counted as text.
pub fn opaque(block: Object<'_>) -> Part {
    let is_picture = ["image", "computer"]
        .iter()
        .any(|word| block.word("type").contains(word));
    let json = block.without("cache_control").json();
    let mut part = Part::new(Kind::Opaque, String::new());
    for run in json.split_inclusive(|c: char| !is_base64(c)) {
        match encoded_tokens(run, &part.text, is_picture) {
            Some(tokens) => {
                part.unreadable_tokens += tokens;
                // The run took the string's closing quote with it.
                part.text
                    .push_str(&format!("[encoded data {}]\"", Digest::of([run])));
            }
            None => part.text.push_str(run),
        }
    }
    part
}

pub fn encrypted_tokens(encoded: &str) -> Tokens {
    encoded.len() / ENCODED_BYTES_PER_TOKEN
}

/// The tokens that a signature carries beyond the `shown` text. Providers bill the whole thinking,
/// even where they omit or abridge it.
pub fn signed_tokens(signature: &str, shown: &str) -> Tokens {
    /// A signature that carries nothing is about this long.
    const BARE_SIGNATURE: usize = 400;
    let carried = encrypted_tokens(signature.get(BARE_SIGNATURE..).unwrap_or_default());
    carried.saturating_sub(shown.len() / BYTES_PER_TOKEN)
}

fn is_base64(c: char) -> bool {
    c.is_ascii_alphanumeric() || "+/=_-".contains(c)
}

/// The price of a run of base64 characters that follows the text `before`. `None` for plain text.
fn encoded_tokens(run: &str, before: &str, is_picture: bool) -> Option<Tokens> {
    /// A shorter run may be an id or a hash, and costs little as text. Chosen by judgement.
    const SHORTEST_ENCODED: usize = 1024;
    /// Enough to hold a key such as `"encrypted_content":"`.
    const KEY_BYTES: usize = 24;
    if run.len() < SHORTEST_ENCODED {
        return None;
    }
    let key = &before[before.floor_char_boundary(before.len().saturating_sub(KEY_BYTES))..];
    if is_picture || key.ends_with("base64,") {
        Some(ATTACHMENT_TOKENS)
    } else if key.contains("encrypted") {
        Some(encrypted_tokens(run))
    } else {
        None
    }
}
