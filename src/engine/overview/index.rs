//! A ranked index of the paths, symbols and ids that are no longer in view.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{Source, section};
use crate::model::{Kind, Role};
use crate::text::tokens::{self, Tokens};
use crate::text::{names, one_line};

/// Going back from the newest message, no name is added after this many.
const MOST_NAMES: usize = 200_000;
/// A name that the model or the user wrote counts this much more than one in a short output.
const WRITTEN_WEIGHT: f64 = 6.0;
/// A mention this many messages back counts half.
const HALF_LIFE: f64 = 100.0;
/// A source with this many names gets a line of its own, with its reference.
const GROUP_SIZE: usize = 8;
const GROUP_HEADING_TOKENS: Tokens = 26;

type Place = (usize, usize);

struct Name {
    score: f64,
    /// The part that gave most to the score, with what it gave.
    source: (Place, f64),
    order: usize,
}

/// `shown` is the rest of the overview, whose names need no entry.
pub fn render(source: &Source<'_>, shown: &[&str], limit: Tokens) -> String {
    let mut ranked: Vec<(String, Name)> = scores(source, shown).into_iter().collect();
    ranked.sort_by(|(_, a), (_, b)| b.score.total_cmp(&a.score).then(a.order.cmp(&b.order)));
    ranked.truncate(limit);
    let mut priced: Vec<(Tokens, String, Name)> =
        ranked.into_iter().map(|(text, name)| (tokens::count(&format!(" {text}")), text, name)).collect();
    let worth = |(cost, _, name): &(Tokens, String, Name)| name.score / (*cost as f64).sqrt();
    priced.sort_by(|a, b| worth(b).total_cmp(&worth(a)));

    let mut left = limit.saturating_sub(32);
    let mut groups: BTreeMap<Place, Vec<(usize, &str)>> = BTreeMap::new();
    for (cost, text, name) in &priced {
        let group = groups.entry(name.source.0).or_default();
        let heading = if group.len() + 1 == GROUP_SIZE { GROUP_HEADING_TOKENS } else { 0 };
        if let Some(rest) = left.checked_sub(cost + heading) {
            left = rest;
            group.push((name.order, text));
        }
    }
    let joined = |names: &mut Vec<(usize, &str)>| {
        names.sort_unstable();
        names.iter().map(|(_, text)| *text).collect::<Vec<_>>().join(" ")
    };
    let (mut lines, mut paths, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for (place, mut names) in groups {
        if names.len() >= GROUP_SIZE {
            lines.push(format!("- In {}: {}", label(source, place), joined(&mut names)));
        } else {
            names
                .into_iter()
                .for_each(|name| if names::is_path(name.1) { paths.push(name) } else { others.push(name) });
        }
    }
    for (title, names) in [("Paths elsewhere", &mut paths), ("Other names", &mut others)] {
        if !names.is_empty() {
            lines.push(format!("- {title}: {}", joined(names)));
        }
    }
    section("Names that came up, spelled exactly", &lines)
}

/// Recent, repeated and self-written names score highest. Names that are still in view get no score.
fn scores(source: &Source<'_>, shown: &[&str]) -> HashMap<String, Name> {
    let mut in_view: HashSet<String> = shown.iter().flat_map(|text| names::find(text)).map(str::to_owned).collect();
    let mut scored: HashMap<String, Name> = HashMap::default();
    let entries = &source.conversation.entries;
    for (index, entry) in entries.iter().enumerate().rev() {
        let recency = 1.0 / (1.0 + source.gone.end().saturating_sub(index) as f64 / HALF_LIFE);
        for (position, part) in entry.message().parts.iter().enumerate().filter(|(_, part)| !part.kind.is_reasoning()) {
            let text = part.plain_text();
            let edit = source.replacements.level(index, &entry.measure.parts[position]);
            if !source.gone.contains(index) {
                in_view.extend(
                    names::find(
                        edit.map_or(Some(&*text), |level| level.text().map(|new| &*new.text)).unwrap_or_default(),
                    )
                    .map(str::to_owned),
                );
                if edit.is_none() {
                    continue;
                }
            }
            let mut counts: HashMap<&str, usize> = HashMap::default();
            let distinct: Vec<&str> = names::find(&text)
                .take(MOST_NAMES)
                .filter(|name| *counts.entry(name).and_modify(|count| *count += 1).or_insert(1) == 1)
                .collect();
            // The more names a text has, the less each stands out.
            let is_written = entry.role() == Role::Assistant || (part.kind == Kind::Text && !source.observations);
            let weight =
                recency * if is_written { WRITTEN_WEIGHT } else { 1.0 } / (1.0 + distinct.len() as f64 / 30.0).sqrt();
            for text in distinct {
                let gain = weight * (1.0 + (counts[text] as f64).ln() / 2.0);
                let order = scored.len();
                if let Some(name) = scored.get_mut(text) {
                    name.score += gain;
                    if gain > name.source.1 {
                        name.source = ((index, position), gain);
                    }
                } else if order < MOST_NAMES {
                    scored.insert(text.to_owned(), Name { score: gain, source: ((index, position), gain), order });
                }
            }
        }
    }
    scored.retain(|text, _| !in_view.contains(text));
    scored
}

/// Such as `the output of Read main.rs (weir:…)`.
fn label(source: &Source<'_>, (index, position): Place) -> String {
    let entries = &source.conversation.entries;
    let (entry, part) = (&entries[index], &entries[index].message().parts[position]);
    let mut earlier_calls = entries[..index].iter().rev().take(64).flat_map(|entry| entry.message().calls());
    let call = if part.kind == Kind::Call {
        Some(part)
    } else {
        earlier_calls.find(|call| part.kind == Kind::Result && call.id == part.id)
    };
    let what = match call {
        Some(call) => {
            let arguments = call.plain_text();
            let subject =
                names::find(&arguments).find(|name| names::is_path(name)).and_then(|path| path.rsplit('/').next());
            format!("{} {}", one_line(&call.name, 32), one_line(subject.unwrap_or(&arguments), 32))
        }
        None if entry.role() == Role::Assistant => "a reply".into(),
        None => "a message".into(),
    };
    format!("{} ({})", what.trim_end(), entry.measure.parts[position].reference())
}
