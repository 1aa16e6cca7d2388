//! What models cost. All money that weir shows is an estimate from these.

use serde::Serialize;

use crate::state::ledger::DOLLAR;
use crate::text::tokens::Tokens;

/// When [`TABLE`] was last checked.
pub const TABLE_DATE: &str = "December 2026";

/// List prices at the smallest context tier, as LiteLLM's price file and Claude Code's own cost report give them.
/// Names have `-` for `.`.
const TABLE: [(&[&str], Prices); 31] = [
    (&["claude-opus-5-6", "claude-opus-5-5"], at(4.0, 0.05, 1.25, 5.0)),
    (
        &["claude-opus-5", "claude-opus-4-8", "claude-opus-4-7", "claude-opus-4-6", "claude-opus-4-5"],
        at(5.0, 0.1, 1.25, 5.0),
    ),
    (&["claude-sonnet-5-5"], at(2.0, 0.05, 1.25, 5.0)),
    (&["claude-sonnet-5"], at(2.0, 0.1, 1.25, 5.0)),
    (&["claude-sonnet-4-6", "claude-sonnet-4-5"], at(3.0, 0.1, 1.25, 5.0)),
    (&["claude-haiku-5-5"], at(0.1, 0.1, 1.25, 5.0)),
    (&["claude-haiku-4-5"], at(1.0, 0.1, 1.25, 5.0)),
    (&["claude-fable-5-2"], at(8.0, 0.025, 1.25, 5.0)),
    (&["claude-fable-5-1"], at(10.0, 0.025, 1.25, 5.0)),
    (&["claude-fable-5"], at(10.0, 0.1, 1.25, 5.0)),
    (&["gpt-6-2-astra"], at(8.0, 0.05, 1.25, 5.0)),
    (&["gpt-6-2-sol", "gpt-6-1-sol"], at(2.0, 0.05, 1.25, 5.0)),
    (&["gpt-6-1-terra"], at(1.0, 0.05, 1.25, 5.0)),
    (&["gpt-6-astra"], at(10.0, 0.1, 1.25, 5.0)),
    (&["gpt-6-sol"], at(2.0, 0.1, 1.25, 5.0)),
    (&["gpt-6-luna"], at(0.1, 0.1, 1.25, 5.0)),
    (&["gpt-5-6", "gpt-5-6-sol"], at(5.0, 0.1, 1.25, 6.0)),
    (&["gpt-5-6-terra"], at(2.0, 0.1, 1.25, 6.0)),
    (&["gpt-5-6-luna"], at(0.2, 0.1, 1.25, 6.0)),
    (&["gpt-5-5"], at(5.0, 0.1, 1.0, 6.0)),
    (&["gpt-5-4"], at(2.5, 0.1, 1.0, 6.0)),
    (&["gpt-5-4-mini"], at(0.75, 0.1, 1.0, 6.0)),
    (&["gpt-5-2", "gpt-5-3-codex"], at(1.75, 0.1, 1.0, 8.0)),
    (&["gpt-5", "gpt-5-1"], at(1.25, 0.1, 1.0, 8.0)),
    (&["gpt-5-mini"], at(0.25, 0.1, 1.0, 8.0)),
    (&["gpt-4-1"], at(2.0, 0.25, 1.0, 4.0)),
    (&["gpt-4-1-mini"], at(0.4, 0.25, 1.0, 4.0)),
    (&["gpt-4o"], at(2.5, 0.5, 1.0, 4.0)),
    (&["gpt-4o-mini"], at(0.15, 0.5, 1.0, 4.0)),
    (&["gemini-3-5-flash"], at(1.5, 0.1, 1.0, 6.0)),
    (&["gemini-2-5-pro"], at(1.25, 0.1, 1.0, 8.0)),
];

/// `input` is dollars for a million tokens; the others are multiples of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Prices {
    pub input: f64,
    pub cache_read: f64,
    pub cache_write: f64,
    pub output: f64,
}

/// How a model's calls are booked.
#[derive(Clone, Debug, Default)]
pub struct Tariff {
    pub model: String,
    /// Stands for the model in metrics, where no client's text may appear.
    pub label: std::borrow::Cow<'static, str>,
    pub prices: Option<Prices>,
}

const fn at(input: f64, cache_read: f64, cache_write: f64, output: f64) -> Prices {
    Prices { input, cache_read, cache_write, output }
}

impl Prices {
    /// The commonest multiples, without a price.
    pub const USUAL: Self = at(0.0, 0.1, 1.25, 5.0);

    /// In the units of the ledger. `cached` is a part of `input`.
    pub fn cost(&self, input: Tokens, cached: Tokens, output: Tokens) -> i64 {
        (self.weighted(input, cached, output) * self.input / 1e6 * DOLLAR).round() as i64
    }

    /// The same in tokens of plain input, which needs no price.
    pub fn weighted(&self, input: Tokens, cached: Tokens, output: Tokens) -> f64 {
        cached as f64 * self.cache_read
            + input.saturating_sub(cached) as f64 * self.cache_write
            + output as f64 * self.output
    }
}

/// The table's name and prices for a model, whatever vendor's prefix or date its name carries.
pub fn listed(model: &str) -> Option<(&'static str, Prices)> {
    let name = model.to_lowercase().replace('.', "-");
    let name = &name[["claude-", "gpt-", "gemini-"].iter().find_map(|family| name.find(family))?..];
    let is_only_a_version = |rest: &str| {
        rest.is_empty()
            || rest == "-latest"
            || rest.starts_with(['[', '@'])
            || rest.starts_with("-202")
            || rest.starts_with("-v1")
    };
    let mut all = TABLE.iter().flat_map(|(names, prices)| names.iter().map(|name| (*name, *prices)));
    all.find(|(known, _)| name.strip_prefix(known).is_some_and(is_only_a_version))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_model_is_known_under_its_dated_names_and_not_by_a_shared_opening() {
        for (model, known) in [
            ("claude-sonnet-4-5-20250929", Some("claude-sonnet-4-5")),
            ("us.anthropic.claude-opus-4-5-20251101-v1:0", Some("claude-opus-4-5")),
            ("anthropic/Claude-Sonnet-4.6", Some("claude-sonnet-4-6")),
            ("gpt-4o-mini-2024-07-18", Some("gpt-4o-mini")),
            ("gpt-5.4-pro", None),
            ("gpt-5.20", None),
            ("llama3", None),
        ] {
            assert_eq!(super::listed(model).map(|(name, _)| name), known, "{model}");
        }
    }
}
