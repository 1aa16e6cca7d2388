//! Token counts in OpenAI's `o200k_base` encoding.

use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::quality::RandomState;

pub type Tokens = usize;

/// The tokenizer panics on very long runs of white space, so it only ever sees slices this long.
const SLICE_BYTES: usize = 2048;
const MEMO_SLOTS: usize = 1 << 18;
const COUNT_MASK: u64 = 0xfff;

static MEMO: LazyLock<Memo> = LazyLock::new(|| Memo {
    hasher: RandomState::default(),
    slots: (0..MEMO_SLOTS).map(|_| AtomicU64::new(0)).collect(),
});

/// Loads the encoding, so that the first request does not pay for it.
pub fn warm_up() {
    count("ready");
}

pub fn count(text: &str) -> Tokens {
    let memo = &*MEMO;
    chunks(text)
        .map(|(chunk, slack)| memo.count(chunk) + slack)
        .sum()
}

/// The count, or `None` as soon as it passes `limit`.
pub fn count_within(text: &str, limit: Tokens) -> Option<Tokens> {
    chunks(text).try_fold(0, |sum, (chunk, slack)| {
        Some(sum + MEMO.count(chunk) + slack).filter(|sum| *sum <= limit)
    })
}

/// The longest opening of `text` within `limit`.
pub fn head(text: &str, mut limit: Tokens) -> &str {
    let mut end = 0;
    for (chunk, slack) in chunks(text) {
        match limit.checked_sub(MEMO.count(chunk) + slack) {
            Some(left) => (limit, end) = (left, end + chunk.len()),
            None => {
                let piece = |bytes| &chunk[..chunk.floor_char_boundary(bytes)];
                return &text[..end
                    + piece(largest(chunk.len(), |bytes| count(piece(bytes)) <= limit)).len()];
            }
        }
    }
    text
}

/// The longest ending of `text` within `limit`.
pub fn tail(text: &str, limit: Tokens) -> &str {
    let piece = |bytes| &text[text.ceil_char_boundary(text.len() - bytes)..];
    piece(largest(text.len().min(limit.saturating_mul(12)), |bytes| {
        count_within(piece(bytes), limit).is_some()
    }))
}

/// The largest number up to `most` that `fits`, or zero.
pub fn largest(most: usize, fits: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, most);
    while low < high {
        let middle = high - (high - low) / 2;
        if fits(middle) {
            low = middle
        } else {
            high = middle - 1
        }
    }
    low
}

/// Splits where the encoding itself always splits, so that the counts add up: before a space that
/// follows a visible character, and before a letter that opens a line. A forced split may cost a
/// token, which is the slack beside the chunk.
fn chunks(mut text: &str) -> impl Iterator<Item = (&str, Tokens)> {
    std::iter::from_fn(move || {
        let window = &text.as_bytes()[..text.len().min(SLICE_BYTES)];
        let natural = window.windows(2).position(|pair| {
            (pair[1] == b' ' && pair[0].is_ascii_graphic())
                || (pair[0] == b'\n' && pair[1].is_ascii_alphanumeric())
        });
        let end = natural.map_or_else(|| text.floor_char_boundary(SLICE_BYTES), |index| index + 1);
        let (chunk, rest) = text.split_at(end);
        text = rest;
        (!chunk.is_empty()).then_some((chunk, usize::from(natural.is_none() && !rest.is_empty())))
    })
}

/// Counts of recent chunks, which are mostly words. A slot holds a hash and a count, never text.
struct Memo {
    hasher: RandomState,
    slots: Box<[AtomicU64]>,
}

impl Memo {
    fn count(&self, chunk: &str) -> Tokens {
        let hash = self.hasher.hash_one(chunk);
        let slot = &self.slots[hash as usize % MEMO_SLOTS];
        let known = slot.load(Relaxed);
        if known != 0 && known & !COUNT_MASK == hash & !COUNT_MASK {
            return (known & COUNT_MASK) as Tokens;
        }
        let count = tiktoken_rs::o200k_base_singleton().count_ordinary(chunk);
        slot.store(hash & !COUNT_MASK | count as u64, Relaxed);
        count
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn chunked_counts_equal_the_encodings(text in "([a-zA-Z']{1,9}|[0-9]{1,5}|[ \t\r\n]{1,4}|[.,/(){}\"]{1,3}|[é語🙂\u{a0}]){0,60}") {
            prop_assert_eq!(count(&text), tiktoken_rs::o200k_base_singleton().count_ordinary(&text));
        }

        #[test]
        fn heads_and_tails_fit(text in "\\PC{0,300}", limit in 0usize..80) {
            prop_assert!(count(head(&text, limit)) <= limit && text.starts_with(head(&text, limit)));
            prop_assert!(count(tail(&text, limit)) <= limit && text.ends_with(tail(&text, limit)));
        }
    }
}
