//! List prices, from Pydantic's `genai-prices` and from a short list of what that lacks.

use std::sync::LazyLock;
use std::time::Duration;

use genai_prices::{PriceRequest, Usage, UsageKey};
use moka::sync::Cache;

use super::prices::{Prices, Tiers};
use crate::text::pattern;
use crate::text::tokens::{self, Tokens};

/// When the prices were last checked.
pub const DATE: &str = "December 2026";
/// The library is asked about prompts from the one size to the other.
const PROBED: (Tokens, Tokens) = (1000, 10_000_000);
/// Above this size, OpenAI's input costs twice as much, and its output half as much again.
const OPENAI_LONG_CONTEXT: Tokens = 272_000;

/// With dollars for a million input tokens, and the multiple for a cached one. Names have `-` for `.`.
/// From LiteLLM's price file and Claude Code's own cost report.
const NEWER: [(&str, f64, f64); 6] = [
    ("claude-opus-5-6", 4.0, 0.05),
    ("claude-sonnet-5-6", 2.0, 0.05),
    ("claude-fable-5-2", 8.0, 0.025),
    ("gpt-6-3-astra", 8.0, 0.05),
    ("gpt-6-2-astra", 8.0, 0.05),
    ("gpt-6-2-sol", 2.0, 0.05),
];

#[derive(Clone)]
pub struct Listing {
    /// One name for all the spellings of a model.
    pub name: String,
    pub tiers: Tiers,
}

/// The library takes some tens of milliseconds to load.
pub fn warm_up() {
    listing("gpt-5");
}

/// Whatever vendor's prefix or date the name carries.
pub fn listing(model: &str) -> Option<Listing> {
    // Some prices go by the time of day.
    static KNOWN: LazyLock<Cache<String, Option<Listing>>> = LazyLock::new(|| {
        Cache::builder()
            .max_capacity(1024)
            .time_to_live(Duration::from_mins(10))
            .build()
    });
    KNOWN.get_with_by_ref(model, || {
        let name = model.to_lowercase();
        let found = pattern!(
            r"^(?:.*/)?(?:(?:[\w-]+\.)?anthropic\.)?([^:@\[]+?)(?:-v\d:\d(?::\d+k)?|[@\[].*)?$"
        )
        .captures(&name)?;
        newer(&found[1]).or_else(|| from_library(&found[1]))
    })
}

fn newer(model: &str) -> Option<Listing> {
    let model = model.replace('.', "-");
    let is_only_a_date = |rest: &str| {
        rest.is_empty() || rest == "-latest" || rest == "-v1" || rest.starts_with("-202")
    };
    let (name, input, cache_read) = NEWER
        .into_iter()
        .find(|(name, ..)| model.strip_prefix(name).is_some_and(is_only_a_date))?;
    let prices = Prices {
        input,
        cache_read,
        ..Prices::USUAL
    };
    let tiers = match name.starts_with("gpt") {
        true => {
            let prices = Prices {
                long_cache_write: 2.5,
                ..prices
            };
            [
                (0, prices),
                (
                    OPENAI_LONG_CONTEXT,
                    Prices {
                        input: 2.0 * input,
                        output: 3.75,
                        ..prices
                    },
                ),
            ]
            .into()
        }
        false => [(0, prices)].into(),
    };
    Some(Listing {
        name: name.into(),
        tiers,
    })
}

/// The library prices calls and does not show its tiers, so they are found by asking.
fn from_library(model: &str) -> Option<Listing> {
    let name = genai_prices::calculate(&PriceRequest::new(model, &Usage::default()))
        .ok()?
        .model_id
        .replace('.', "-");
    let (mut tiers, mut size) = (vec![(0, prices_at(model, PROBED.0)?)], PROBED.0);
    while let Some((_, latest)) = tiers.last().copied().filter(|_| size < PROBED.1) {
        let holds_at = |size: Tokens| {
            prices_at(model, size)
                .is_some_and(|prices| (prices.input / latest.input - 1.0).abs() < 1e-6)
        };
        let last = size + tokens::largest(PROBED.1 - size, |more| holds_at(size + more));
        size = last + 1;
        tiers.extend(
            prices_at(model, size)
                .filter(|_| last < PROBED.1)
                .map(|prices| (last, prices)),
        );
    }
    Some(Listing {
        name,
        tiers: tiers.into(),
    })
}

fn prices_at(model: &str, size: Tokens) -> Option<Prices> {
    let per_million = |kinds: &[UsageKey], is_output: bool| {
        let counts = kinds
            .iter()
            .cloned()
            .chain([UsageKey::INPUT_TOKENS])
            .map(|kind| (kind, size as f64));
        let price = genai_prices::calculate(&PriceRequest::new(model, &counts.collect())).ok()?;
        Some(
            if is_output {
                price.output_price
            } else {
                price.input_price
            } / size as f64
                * 1e6,
        )
    };
    let input = per_million(&[], false).filter(|input| *input > 0.0)?;
    let cache_write = per_million(&[UsageKey::CACHE_WRITE_TOKENS], false)? / input;
    let for_an_hour = per_million(
        &[
            UsageKey::CACHE_WRITE_TOKENS,
            UsageKey::CACHE_WRITE_1H_TOKENS,
        ],
        false,
    )? / input;
    Some(Prices {
        input,
        cache_read: per_million(&[UsageKey::CACHE_READ_TOKENS], false)? / input,
        cache_write,
        // The library lacks OpenAI's twelve hours, which cost twice a write wherever a write costs extra.
        long_cache_write: if model.starts_with("gpt") && cache_write > 1.01 {
            2.0 * cache_write
        } else {
            for_an_hour
        },
        output: per_million(&[UsageKey::OUTPUT_TOKENS], true)? / input,
    })
}

#[cfg(test)]
mod tests {
    use super::listing;

    #[test]
    fn a_model_is_known_under_its_dated_names_and_not_by_a_shared_opening() {
        for (model, known) in [
            ("claude-sonnet-4-5-20250929", Some("claude-sonnet-4-5")),
            (
                "us.anthropic.claude-opus-4-5-20251101-v1:0",
                Some("claude-opus-4-5"),
            ),
            ("anthropic/Claude-Sonnet-4.6", Some("claude-sonnet-4-6")),
            ("claude-opus-5-6[1m]", Some("claude-opus-5-6")),
            (
                "us-gov.anthropic.claude-opus-5-6-v1",
                Some("claude-opus-5-6"),
            ),
            (
                "anthropic.claude-sonnet-4-5-20250929-v1:0:200k",
                Some("claude-sonnet-4-5"),
            ),
            ("gpt-4o-mini-2024-07-18", Some("gpt-4o-mini")),
            ("gpt-5.20", None),
            ("deepseek-r1:8b", None),
            ("llama3", None),
        ] {
            assert_eq!(
                listing(model).map(|listing| listing.name).as_deref(),
                known,
                "{model}"
            );
        }
    }

    #[test]
    fn a_long_prompt_has_its_own_prices() {
        for model in ["gpt-5.5", "gpt-6.3-astra"] {
            let [(0, short), (272_000, long)] = listing(model).unwrap().tiers[..] else {
                panic!("{model}: {:?}", listing(model).unwrap().tiers)
            };
            assert!((long.input / short.input - 2.0).abs() < 1e-6, "{model}");
        }
    }
}
