//! The paths, symbols and ids that the model itself wrote, and that are no longer in view.
//!
//! A model cannot guess how it spelled a function, and it can only search for a name that it knows.
//! A bare list of names tells it little, so each stands after the place where it was last used.

use foldhash::{HashMap, HashSet};

use super::framing::Removal;
use super::layout::{line_tokens, section};
use crate::engine::agents::{self, Effect};
use crate::model::{Kind, Part, Role};
use crate::text::allowance::Allowance;
use crate::text::tokens::{self, Tokens};
use crate::text::{defuse, names, one_line, pattern};

const TITLE: &str = "Names that the assistant used, by where it last did";
/// Names are hints, so they get no more in a larger room.
const MOST_TOKENS: Tokens = 300;
/// A longer line reads as noise, and leaves room for fewer places.
const MOST_FOR_A_PLACE: usize = 8;
/// A mention this many messages before the cut counts half. A lower value favours the newest names
/// over the commonest.
const HALF_LIFE: f64 = 100.0;
/// Older messages are not looked at, which bounds the work.
const MOST_MESSAGES: usize = 300;
/// The most characters that are shown of a place.
const PLACE_LENGTH: usize = 64;

/// The tokens that names get, where the whole record has `record`.
pub fn limit(record: Tokens) -> Tokens {
    (record / 4).min(MOST_TOKENS)
}

/// The most used names within `limit`. One that the overview has `shown` already needs no entry.
pub fn render(removal: &Removal<'_>, shown: &str, limit: Tokens) -> String {
    let mut in_view = names_in_view(removal);
    in_view.extend(names::find(shown).map(str::to_owned));
    let mut names = used_names(removal);
    names.retain(|name| !in_view.contains(&name.text) && !can_be_guessed(&name.text));
    names.sort_by(|a, b| b.score.total_cmp(&a.score));

    let mut allowance = Allowance::new(limit);
    allowance.spend(tokens::count(TITLE));
    let mut lines: Vec<Line<'_>> = Vec::new();
    for name in &names {
        let cost = tokens::count(&name.text) + 1;
        match lines.iter_mut().find(|line| line.place == name.place) {
            Some(line) => {
                if line.names.len() < MOST_FOR_A_PLACE && allowance.try_spend(cost) {
                    line.names.push(&name.text);
                }
            }
            None => {
                if allowance.try_spend(cost + line_tokens(&name.place) + 1) {
                    lines.push(Line {
                        place: &name.place,
                        names: vec![&name.text],
                    });
                }
            }
        }
    }
    let lines: Vec<String> = lines
        .iter()
        .map(|line| format!("- {}: {}", line.place, line.names.join(", ")))
        .collect();
    defuse(&section(TITLE, &lines)).into_owned()
}

struct Line<'a> {
    place: &'a str,
    names: Vec<&'a str>,
}

struct Name {
    text: String,
    /// Where it was last used: an edited file, a tool, or a reply.
    place: String,
    /// The sum of its mentions, each weighed by how recent it is.
    score: f64,
}

/// The names in the model's messages that are gone, the latest first.
fn used_names(removal: &Removal<'_>) -> Vec<Name> {
    let mut names: Vec<Name> = Vec::new();
    let mut positions: HashMap<String, usize> = HashMap::default();
    for (age, index) in removal.gone.iter().rev().take(MOST_MESSAGES).enumerate() {
        let entry = &removal.conversation.entries[index];
        if entry.role() != Role::Assistant {
            continue;
        }
        let parts = entry.message().parts.iter();
        for part in parts.filter(|part| matches!(part.kind, Kind::Text | Kind::Call)) {
            let place = place(part);
            for text in distinct_names(&part.plain_text()) {
                let position = *positions.entry(text.to_owned()).or_insert(names.len());
                if position == names.len() {
                    names.push(Name {
                        text: text.to_owned(),
                        place: place.clone(),

                        score: 0.0,
                    });
                }
                names[position].score += 1.0 / (1.0 + age as f64 / HALF_LIFE);
            }
        }
    }
    names
}

fn distinct_names(text: &str) -> Vec<&str> {
    let mut seen = HashSet::default();
    let mut distinct = Vec::new();
    for name in names::find(text) {
        if seen.insert(name) {
            distinct.push(name);
        }
    }
    distinct
}

fn place(part: &Part) -> String {
    if part.kind != Kind::Call {
        return "replies".into();
    }
    match Effect::of(part) {
        Effect::Edit(paths) if paths.len() == 1 => {
            format!(
                "edits of {}",
                one_line(agents::file_name(&paths[0]), PLACE_LENGTH)
            )
        }
        _ => format!("calls of {}", one_line(&part.name, PLACE_LENGTH)),
    }
}

/// A measurement, a pair of words such as "and/or", or a call into a language's own library.
fn can_be_guessed(name: &str) -> bool {
    pattern!(
        r"(?x)^(?: [0-9][0-9.:/-]*[A-Za-z]{1,3} | [A-Za-z]+/[a-z]+
                 | (?: os|sys|re|json|time|fmt|io|strings|errors|filepath|t|console|Math|JSON
                     | Object|Array|Promise|process|np|pd ) \.\w{4,} )$"
    )
    .is_match(name)
}

fn names_in_view(removal: &Removal<'_>) -> HashSet<String> {
    let entries = &removal.conversation.entries;
    let mut in_view = HashSet::default();
    for index in removal.gone.others(entries.len()) {
        let parts = entries[index].message().parts.iter();
        for part in parts.filter(|part| !part.kind.is_reasoning()) {
            in_view.extend(names::find(&part.plain_text()).map(str::to_owned));
        }
    }
    in_view
}
