//! The paths, symbols and ids that are no longer in view: those that the agent itself used, and then the
//! symbols of the code that it chose to read.

use foldhash::{HashMap, HashSet};

use super::{Folder, Source, section};
use crate::model::{Kind, Role};
use crate::text::tokens::{self, Tokens};
use crate::text::{names, pattern};

/// Going back from the newest message, no name is added after this many, nor from this many messages before the cut.
const MOST_NAMES: usize = 100_000;
const MOST_MESSAGES: usize = 300;
/// A mention this many messages back counts half.
const HALF_LIFE: f64 = 100.0;
/// What a name counts that the agent has only read, beside one that it wrote.
const ONLY_READ: f64 = 0.5;
const HEADING_TOKENS: Tokens = 16;

/// `shown` is the rest of the overview, whose names need no entry. `logs` are the messages with what commands printed.
pub fn render(
    source: &Source<'_>,
    shown: &str,
    logs: &HashSet<usize>,
    folder: &Folder,
    limit: Tokens,
) -> String {
    let mut ranked: Vec<(String, (f64, usize))> = scores(source, shown, logs).into_iter().collect();
    ranked.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    ranked.truncate(limit);
    let mut priced: Vec<(f64, Tokens, usize, String)> = ranked
        .into_iter()
        .map(|(name, score)| (folder.shorten(&name), score))
        .map(|(name, (score, order))| (score, tokens::count(&format!(" {name}")), order, name))
        .collect();
    priced.sort_by(|a, b| (b.0 / (b.1 as f64).sqrt()).total_cmp(&(a.0 / (a.1 as f64).sqrt())));
    let mut left = limit.saturating_sub(HEADING_TOKENS);
    priced.retain(|(_, cost, ..)| left.checked_sub(*cost).map(|rest| left = rest).is_some());
    // Names that were used together stay together.
    priced.sort_by_key(|(.., order, _)| *order);
    let (paths, others): (Vec<&str>, Vec<&str>) = priced
        .iter()
        .map(|(.., name)| &**name)
        .partition(|name| names::is_path(name));
    let lines: Vec<String> = [paths, others]
        .iter()
        .filter(|names| !names.is_empty())
        .map(|names| format!("- {}", names.join(" ")))
        .collect();
    section("Other names from the work", &lines)
}

/// Each name with its score and the order in which it was found. Recent and repeated names score highest.
fn scores(
    source: &Source<'_>,
    shown: &str,
    logs: &HashSet<usize>,
) -> HashMap<String, (f64, usize)> {
    let mut in_view: HashSet<String> = names::find(shown).map(str::to_owned).collect();
    let mut scored: HashMap<String, (f64, usize)> = HashMap::default();
    for (index, entry) in source
        .conversation
        .entries
        .iter()
        .enumerate()
        .skip(source.gone.end().saturating_sub(MOST_MESSAGES))
        .rev()
    {
        let recency = 1.0 / (1.0 + source.gone.end().saturating_sub(index) as f64 / HALF_LIFE);
        for (part, measure) in entry.parts().filter(|(part, _)| !part.kind.is_reasoning()) {
            let (is_gone, level) = (
                source.gone.contains(index),
                source.replacements.level(index, measure),
            );
            match level.map(|level| level.text()) {
                _ if is_gone => {}
                Some(text) => in_view.extend(
                    text.into_iter()
                        .flat_map(|new| names::find(&new.text))
                        .map(str::to_owned),
                ),
                None => in_view.extend(names::find(&part.plain_text()).map(str::to_owned)),
            }
            let is_used = entry.role() == Role::Assistant;
            let is_read = !logs.contains(&index) && !part.text.trim_start().starts_with(['{', '[']);
            if !(is_used || is_read) || part.kind == Kind::Opaque || (!is_gone && level.is_none()) {
                continue;
            }
            let (text, mut seen) = (part.plain_text(), HashSet::default());
            let distinct: Vec<&str> = names::find(&text)
                .take(MOST_NAMES)
                .filter(|name| seen.insert(*name))
                .collect();
            // The more names a text has, the less each stands out.
            let gain = if is_used {
                recency
            } else {
                recency * ONLY_READ
            } / (1.0 + distinct.len() as f64 / 30.0).sqrt();
            for name in distinct {
                let order = scored.len();
                match scored.get_mut(name) {
                    Some((score, _)) => *score += gain,
                    None if order < MOST_NAMES => {
                        scored.insert(name.to_owned(), (gain, order));
                    }
                    None => {}
                }
            }
        }
    }
    scored.retain(|name, _| !in_view.contains(name) && !can_be_guessed(name));
    scored
}

/// A measurement, a pair of words such as "and/or", or a call into a language's own library.
fn can_be_guessed(name: &str) -> bool {
    pattern!(
        r"(?x)^[0-9][0-9.:/-]*[A-Za-z]{1,3}$
        | ^(?:os|sys|re|json|time|fmt|io|strings|strconv|errors|filepath|context|testing|bytes|exec|t|console|Math|JSON|Object|Array|Promise|process|std|np|pd)\.\w+(?:\.\w+)?$"
    )
    .is_match(name)
        && !names::is_path(name)
        || pattern!(r"^[A-Za-z]+/[a-z]+$").is_match(name)
}
