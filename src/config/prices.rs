//! Prices that the settings give, and which price holds for a model.

use serde::Deserialize;
use wildmatch::WildMatch;

use super::Route;
use crate::cost::{Prices, Tariff, catalog};
use crate::text::one_line;
use crate::text::tokens::Tokens;
use crate::units::Price;

/// What it leaves out comes from the next source.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GivenPrices {
    /// Empty for all.
    models: Vec<String>,
    pub(super) input: Option<Price>,
    cache_read: Option<Price>,
    cache_write: Option<Price>,
    output: Option<Price>,
}

impl GivenPrices {
    /// The pattern that `model` matches, which is empty where there are none.
    fn pattern_for(&self, model: &str) -> Option<&str> {
        let matching = self
            .models
            .iter()
            .find(|pattern| WildMatch::new_case_insensitive(pattern).matches(model));
        matching
            .map(String::as_str)
            .or(self.models.is_empty().then_some(""))
    }

    fn over(&self, under: Prices) -> Prices {
        let given = |price: Option<Price>, otherwise: f64| price.map_or(otherwise, |price| price.0);
        Prices {
            input: given(self.input, under.input),
            cache_read: given(self.cache_read, under.cache_read),
            cache_write: given(self.cache_write, under.cache_write),
            long_cache_write: given(self.cache_write, under.long_cache_write),
            output: given(self.output, under.output),
        }
    }
}

impl Route {
    /// The first of `[[prices]]` that matches comes before the route's own, and those before the list prices.
    pub fn tariff(&self, model: Option<&str>) -> Tariff {
        let model = one_line(model.unwrap_or_default(), 80);
        let listed = catalog::listing(&model);
        let by_model = self
            .model_prices
            .iter()
            .find_map(|given| Some((given, given.pattern_for(&model)?)));
        let by_route = self.prices.pattern_for(&model).map(|_| &self.prices);
        let given = || by_route.into_iter().chain(by_model.map(|(given, _)| given));
        let is_priced = listed.is_some() || given().any(|given| given.input.is_some());
        let adjusted = |(above, prices): &(Tokens, Prices)| {
            (
                *above,
                given().fold(*prices, |under, given| given.over(under)),
            )
        };
        let tiers = match &listed {
            Some(listed) => listed.tiers.iter().map(adjusted).collect(),
            None => [adjusted(&(0, Prices::USUAL))].into(),
        };
        let label = match (listed, by_model) {
            (Some(listed), _) => listed.name.into(),
            (_, Some((_, pattern))) if !pattern.is_empty() => pattern.to_owned().into(),
            _ => "other".into(),
        };
        Tariff {
            model,
            label,
            is_priced,
            tiers,
        }
    }
}
