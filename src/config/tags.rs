//! A route's `tags`, in each of the ways that TOML lets a person write them.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::model::Tags;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Spelling")]
pub struct RouteTags(pub Tags);

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = r#"write them like "project=kitchen, team=blue""#
)]
enum Spelling {
    /// As in the header.
    Text(String),
    List(Vec<String>),
    Table(BTreeMap<String, String>),
}

impl TryFrom<Spelling> for RouteTags {
    type Error = String;

    fn try_from(spelling: Spelling) -> Result<Self, String> {
        let pairs = match spelling {
            Spelling::Text(text) => vec![text],
            Spelling::List(pairs) => pairs,
            Spelling::Table(table) => table
                .iter()
                .map(|(key, value)| format!("{key}={value}"))
                .collect(),
        };
        Tags::parse(&pairs.join(",")).map(Self)
    }
}
