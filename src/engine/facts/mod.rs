//! What weir knows about a user, and the rules for changing it. Storing it is the store's job.

pub mod extraction;

pub mod showing;
mod tombstones;
pub mod tools;

use std::collections::BTreeSet;

use jiff::Timestamp;

use serde::{Deserialize, Serialize};
use tombstones::{Digests, Tombstone};

use super::dates;
use super::settings::{FactKind, FactLimits};
use crate::model::{Digest, Project, Reference, Tags, Zone};
use crate::text::phrase::Phrase;
use crate::text::{one_line, words};

/// They are read with the profile on each request, so the oldest go.
const MOST_TOMBSTONES: usize = 1000;

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Author {
    Person,
    Model,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Fact {
    pub id: String,
    pub text: String,
    pub author: Author,
    pub kind: Option<FactKind>,
    /// The user's own words that a model's fact rests on.
    pub quote: Option<String>,
    /// The conversation that it was learned in.
    pub source: Option<String>,
    /// Who said it, in a group chat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speaker: Option<String>,
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    pub tags: Tags,
    /// Its text was cut to the limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trimmed: bool,
    pub created: Timestamp,
    pub updated: Timestamp,
}

impl Fact {
    /// Names it among the sources of a reply.
    pub fn reference(&self) -> Reference {
        Digest::of(["fact", &self.id]).reference()
    }

    /// Its quote, unless that is only assent, such as "yes please", which could agree to anything.
    pub fn telling_quote(&self) -> Option<Phrase> {
        let quote = self.quote.as_deref()?;
        (!words::telling_stems(quote).is_empty()).then(|| Phrase::of(quote))
    }

    /// Whether `name` is its id, or its exact text, with or without the date that the model sees.
    pub fn is_named(&self, name: &str) -> bool {
        let phrase = Phrase::of(name);
        name.trim() == self.id
            || phrase == Phrase::of(&self.text)
            || phrase == Phrase::of(&self.line())
    }

    fn tombstone(&self) -> Tombstone {
        Tombstone::of(&self.text, self.telling_quote().as_ref())
    }

    fn digests(&self) -> Digests {
        Digests::of(&self.text, self.telling_quote().as_ref())
    }

    pub fn by_person(text: &str, now: Timestamp) -> Self {
        let id = Digest::random().to_string()[..12].to_owned();
        Self {
            id,
            text: text.to_owned(),
            author: Author::Person,
            kind: None,
            quote: None,
            source: None,
            speaker: None,
            tags: Tags::default(),
            trimmed: false,
            created: now,
            updated: now,
        }
    }
}

/// Where and when a model learns a fact.
#[derive(Clone, Copy)]
pub struct Learning<'a> {
    pub settings: &'a FactLimits,
    pub project: Project<'a>,
    pub conversation: &'a str,
    pub now: Timestamp,
    pub zone: Zone,
}

impl Learning<'_> {
    fn today(self) -> jiff::civil::Date {
        self.zone.0.to_datetime(self.now).date()
    }

    fn fact(self, text: &str, quote: &str, speaker: Option<&str>) -> Fact {
        Fact {
            author: Author::Model,
            quote: Some(one_line(quote, 400)),
            source: Some(self.conversation.to_owned()),
            speaker: speaker.map(|name| one_line(name, 64)),
            tags: self.project.tags.clone(),
            ..Fact::by_person(&dates::resolve(text, self.today()), self.now)
        }
    }
}

/// One user's facts, oldest first.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Profile {
    pub facts: Vec<Fact>,
    /// Changes with each edit by a person, which running conversations then show at once.
    pub revision: Digest,
    tombstones: Vec<Tombstone>,
}

#[derive(Debug, Serialize)]
pub struct Saved {
    #[serde(flatten)]
    pub fact: Fact,
    pub trimmed: bool,
    #[serde(skip)]
    pub is_new: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Refused {
    #[error("a fact needs some text")]
    Empty,
    #[error("this user already has {0} facts, which is the limit")]
    Full(usize),
    #[error("this user has no fact with that id")]
    Unknown,
}

impl Profile {
    pub fn add(&mut self, mut fact: Fact, settings: &FactLimits) -> Result<Saved, Refused> {
        let (text, trimmed) = tidy(&fact.text, settings)?;
        if let Some(known) = self.facts.iter().find(|known| {
            (&known.text, &known.tags, &known.speaker) == (&text, &fact.tags, &fact.speaker)
        }) {
            return Ok(Saved {
                fact: known.clone(),
                trimmed,
                is_new: false,
            });
        }
        if self.facts.len() >= settings.per_user.0 {
            return Err(Refused::Full(self.facts.len()));
        }
        if fact.author == Author::Person {
            self.revision = Digest::random();
        }
        (fact.text, fact.trimmed) = (text, trimmed || fact.trimmed);
        self.facts.push(fact.clone());
        Ok(Saved {
            fact,
            trimmed,
            is_new: true,
        })
    }

    /// A person's edit, which makes the fact theirs.
    pub fn edit(
        &mut self,
        id: &str,
        text: &str,
        settings: &FactLimits,
        now: Timestamp,
    ) -> Result<Saved, Refused> {
        let (text, trimmed) = tidy(text, settings)?;
        let index = self
            .facts
            .iter()
            .position(|fact| fact.id == id)
            .ok_or(Refused::Unknown)?;
        let fact = Fact {
            text,
            trimmed,
            author: Author::Person,
            quote: None,
            updated: now,
            ..self.facts[index].clone()
        };
        let old = std::mem::replace(&mut self.facts[index], fact.clone());
        self.bury(&old);
        self.revision = Digest::random();
        Ok(Saved {
            fact,
            trimmed,
            is_new: false,
        })
    }

    /// A person's deletion, also one that they ask the model for.
    pub fn remove(&mut self, id: &str) -> Result<Fact, Refused> {
        let fact = self.facts.remove(
            self.facts
                .iter()
                .position(|fact| fact.id == id)
                .ok_or(Refused::Unknown)?,
        );
        self.bury(&fact);
        self.revision = Digest::random();
        Ok(fact)
    }

    /// Undoes a person's deletion.
    pub fn restore(&mut self, fact: Fact, settings: &FactLimits) -> Result<Saved, Refused> {
        if let Some(known) = self.facts.iter().find(|known| known.id == fact.id) {
            return Ok(Saved {
                fact: known.clone(),
                trimmed: false,
                is_new: false,
            });
        }
        let buried = fact.tombstone();
        let saved = self.add(fact, settings)?;
        self.facts.sort_by_key(|fact| fact.created);
        self.tombstones.retain(|tombstone| *tombstone != buried);
        self.revision = Digest::random();
        Ok(saved)
    }

    pub fn clear(&mut self) -> usize {
        let facts = std::mem::take(&mut self.facts);
        facts.iter().for_each(|fact| self.bury(fact));
        self.revision = Digest::random();
        facts.len()
    }

    /// Adds the facts of another store's profile that this one lacks.
    pub fn absorb(&mut self, other: Self) {
        let is_new = |fact: &Fact| !self.was_deleted(fact) || fact.author == Author::Person;
        let new: Vec<Fact> = other
            .facts
            .into_iter()
            .filter(|fact| {
                is_new(fact)
                    && self.facts.iter().all(|own| {
                        own.id != fact.id && (&own.text, &own.tags) != (&fact.text, &fact.tags)
                    })
            })
            .collect();
        self.revision = if self.facts.is_empty() {
            other.revision
        } else {
            Digest::random()
        };
        self.facts.extend(new);
        self.tombstones.extend(other.tombstones);
        self.tombstones
            .drain(..self.tombstones.len().saturating_sub(MOST_TOMBSTONES));
    }

    /// The facts that a request of `project` may see. What a person wrote without tags holds everywhere.
    pub fn within(&self, project: Project<'_>) -> impl Iterator<Item = &Fact> {
        self.facts.iter().filter(move |fact| {
            project.admits(&fact.tags) || (fact.author == Author::Person && fact.tags.is_empty())
        })
    }

    /// The facts of `before` that were deleted since, and not only changed or replaced.
    pub fn forgotten_since(&self, before: &Self) -> Vec<Fact> {
        let is_gone = |old: &&Fact| self.facts.iter().all(|fact| fact.id != old.id);
        before
            .facts
            .iter()
            .filter(is_gone)
            .filter(|old| self.tombstones.contains(&old.tombstone()))
            .cloned()
            .collect()
    }

    fn bury(&mut self, fact: &Fact) {
        self.tombstones.push(fact.tombstone());
        self.tombstones
            .drain(..self.tombstones.len().saturating_sub(MOST_TOMBSTONES));
    }

    /// Whether a deleted fact rested on the same words of the user.
    fn quote_was_deleted(&self, fact: &Fact) -> bool {
        let digests = fact.digests();
        self.tombstones.iter().any(|old| digests.has_quote_of(old))
    }

    fn was_deleted(&self, fact: &Fact) -> bool {
        let digests = fact.digests();
        self.tombstones
            .iter()
            .any(|old| digests.has_text_of(old) || digests.has_quote_of(old))
    }

    /// The ids of the facts of `before` that a person has changed or deleted since. What a model
    /// replaces stays pinned in running conversations, for the sake of their cache.
    pub fn withdrawn_since(&self, before: &Self) -> Vec<String> {
        if self.revision == before.revision {
            return Vec::new();
        }
        self.changed_since(before)
    }

    /// The ids of the facts of `before` that are gone, or have another text.
    pub fn changed_since(&self, before: &Self) -> Vec<String> {
        let now: BTreeSet<(&str, &str)> = self
            .facts
            .iter()
            .map(|fact| (&*fact.id, &*fact.text))
            .collect();
        let changed = before
            .facts
            .iter()
            .filter(|old| !now.contains(&(&*old.id, &*old.text)));
        changed.map(|old| old.id.clone()).collect()
    }
}

/// The stems that say what a fact is about.
fn gist(text: &str) -> BTreeSet<String> {
    let mut stems = words::meaningful(text);
    stems.retain(|stem| !matches!(stem.as_str(), "user" | "person"));
    stems
}

/// The text on one line and within the limit, and whether it had to be trimmed.
fn tidy(text: &str, settings: &FactLimits) -> Result<(String, bool), Refused> {
    let line = one_line(text.trim_start_matches('\u{feff}'), settings.length.0 + 1);
    let trimmed = line.chars().count() > settings.length.0;
    let line = if trimmed {
        line.chars()
            .take(settings.length.0)
            .collect::<String>()
            .trim_end()
            .to_owned()
    } else {
        line
    };
    if line.is_empty() {
        Err(Refused::Empty)
    } else {
        Ok((line, trimmed))
    }
}

/// Whether `quote` was copied from `said`.
fn is_quote_of(quote: &str, said: &str) -> bool {
    /// A syllable or two could be found in any message.
    const SHORTEST_PART: usize = 6;
    let quote = Phrase::of(quote);
    let said = Phrase::of(said);
    said.holds(&quote) && (quote.as_str().len() >= SHORTEST_PART || quote == said)
}
