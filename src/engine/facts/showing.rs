//! Facts as the model reads them: in the system prompt as far as they fit, and the rest in a search.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Author, Fact, FactLimits, Profile, gist};
use crate::model::{Counted, FACTS_OPENING, Project};
use crate::text::tokens::{self, Tokens};
use crate::text::{counted, defuse, words};

const LEFT_OUT: &str = "left out for lack of space.)";
/// What the block takes beside its facts.
const FRAME_TOKENS: Tokens = 56;
/// More facts than this mean that the query was too vague.
const MOST_FOUND: usize = 12;

impl Fact {
    /// With its date, and who said it.
    pub fn line(&self) -> String {
        let speaker = self
            .speaker
            .as_ref()
            .map(|name| format!(", said by {name}"))
            .unwrap_or_default();
        defuse(&format!(
            "{} ({}{speaker})\n",
            self.text,
            self.updated.strftime("%Y-%m-%d")
        ))
        .into_owned()
    }
}

impl Profile {
    /// The facts that a conversation starts with, oldest first. Where not all fit, a person's and the newest do.
    pub fn fitting(
        &self,
        project: Project<'_>,
        settings: &FactLimits,
        token_limit: Tokens,
    ) -> Vec<&Fact> {
        let (mut characters, mut left) = (
            settings.per_request.0,
            token_limit.saturating_sub(FRAME_TOKENS),
        );
        let mut facts: Vec<(usize, &Fact)> = self.within(project).enumerate().collect();
        facts.sort_by_key(|(nth, fact)| {
            std::cmp::Reverse((fact.author == Author::Person, fact.updated, *nth))
        });
        let fitting = facts.into_iter().map_while(|(nth, fact)| {
            characters = characters.checked_sub(fact.text.chars().count())?;
            left = left.checked_sub(tokens::count(&format!("- {}", fact.line())))?;
            Some((nth, fact))
        });
        fitting.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// The text for the end of the system prompt.
    pub fn block(
        &self,
        project: Project<'_>,
        settings: &FactLimits,
        token_limit: Tokens,
    ) -> Option<String> {
        token_limit.checked_sub(FRAME_TOKENS)?;
        let (shown, all) = (
            self.fitting(project, settings, token_limit),
            self.within(project).count(),
        );
        let mut text: String = shown
            .iter()
            .map(|fact| format!("- {}", fact.line()))
            .collect();
        if shown.len() < all {
            text += &format!("({} {LEFT_OUT}\n", counted(all - shown.len(), "more fact"));
        }
        let heading = "What is known about this user from earlier, as background, each with the day it was noted:";
        (!text.is_empty()).then(|| format!("{FACTS_OPENING}\n{heading}\n{text}</weir-facts>"))
    }

    /// The facts on `query` that the conversation does not show, the best first, as far as they fit `limit`.
    pub fn search(
        &self,
        project: Project<'_>,
        shown: Option<&PinnedFacts>,
        query: &str,
        mut limit: Tokens,
    ) -> Vec<&Fact> {
        let asked = gist(query);
        let unseen = self
            .within(project)
            .filter(|fact| !shown.is_some_and(|shown| shown.shows(fact)));
        let unseen: Vec<_> = unseen
            .map(|fact| (fact, words::meaningful(&fact.line())))
            .collect();
        let rarity = |stem: &String| {
            1.0 / unseen
                .iter()
                .filter(|(_, stems)| stems.contains(stem))
                .count() as f32
        };
        let mut found: Vec<(f32, &Fact)> = unseen
            .iter()
            .rev()
            .map(|(fact, stems)| (stems.intersection(&asked).map(rarity).sum(), *fact))
            .collect();
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        let best = found.first().map_or(0.0, |(score, _)| *score);
        let fits = |fact: &&Fact| {
            limit
                .checked_sub(tokens::count(&fact.line()) + 1)
                .map(|left| limit = left)
                .is_some()
        };
        found
            .into_iter()
            .filter(|(score, _)| *score > best / 4.0)
            .map(|(_, fact)| fact)
            .take(MOST_FOUND)
            .take_while(fits)
            .collect()
    }
}

/// For the result of a search.
pub fn found(facts: &[&Fact]) -> String {
    let lines: String = facts
        .iter()
        .map(|fact| format!("- {}", fact.line()))
        .collect();
    format!("Facts about this user, each with the day it was noted:\n{lines}")
}

/// A user's facts as a conversation shows them.
#[derive(Debug, Deserialize, Serialize)]
pub struct PinnedFacts(pub Counted);

impl PinnedFacts {
    pub fn shows(&self, fact: &Fact) -> bool {
        self.0.text.contains(&format!("\n- {}", fact.line()))
    }

    pub fn is_partial(&self) -> bool {
        self.0
            .text
            .trim_end_matches("\n</weir-facts>")
            .ends_with(LEFT_OUT)
    }
}
