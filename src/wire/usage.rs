//! The usage that one reply reports, when it took several calls to the upstream.

use serde::Deserialize;

use crate::json::{self, Object};

/// Usage objects nest their details this deep.
const USAGE_DEPTH: usize = 3;

/// Which input a reply reports after hidden rounds. Output and cost are always summed.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum UsageMode {
    /// The input of all calls, which is what was billed.
    Summed,
    /// The input of the last call, which apps take for the size of their context.
    #[default]
    Context,
}

impl UsageMode {
    /// The usage of a whole reply from that of each call, as JSON.
    pub fn total<'a>(self, calls: impl IntoIterator<Item = &'a str>) -> Option<String> {
        let calls: Vec<&str> = calls.into_iter().collect();
        let (first, later) = calls.split_first()?;
        let mut sum = (*first).to_owned();
        for call in later {
            sum = json::sum(&sum, call, USAGE_DEPTH);
        }
        match (self, later.last()) {
            (Self::Context, Some(last)) => {
                Some(with_input_of(&Object::of(&sum), &Object::of(last)))
            }
            _ => Some(sum),
        }
    }

    /// [`Self::total`], for a format whose clients tolerate an unknown field. Where the total is
    /// not the sum of all calls, that sum is added under `weir`.
    pub fn total_with_sum<'a>(self, calls: impl IntoIterator<Item = &'a str>) -> Option<String> {
        let calls: Vec<&str> = calls.into_iter().collect();
        let total = self.total(calls.iter().copied())?;
        if self == Self::Summed || calls.len() == 1 {
            return Some(total);
        }
        let sum = Self::Summed.total(calls)?;
        Some(Object::of(&total).with("weir", sum).json())
    }
}

/// `sum` with the input counts of the `last` call, and a total that agrees with them.
fn with_input_of(sum: &Object<'_>, last: &Object<'_>) -> String {
    let mut usage: Object<'_> = sum
        .fields()
        .filter_map(|(key, summed)| {
            let value = if counts_input(key) {
                last.get(key)?
            } else {
                summed
            };
            Some((key, value))
        })
        .collect();
    for key in ["total_tokens", "totalTokenCount"] {
        if let Some(total) = sum.number(key) {
            let total = (total + input_tokens(last)).saturating_sub(input_tokens(sum));
            usage.set(key, total.to_string());
        }
    }
    usage.json()
}

fn counts_input(key: &str) -> bool {
    ["input", "prompt", "cache"]
        .iter()
        .any(|word| key.contains(word))
        && !key.contains("cost")
}

fn input_tokens(usage: &Object<'_>) -> usize {
    ["input_tokens", "prompt_tokens", "promptTokenCount"]
        .iter()
        .find_map(|key| usage.number(key))
        .unwrap_or(0)
}
