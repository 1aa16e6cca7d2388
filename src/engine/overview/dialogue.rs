//! What the user said, and how the assistant ended each turn.

use foldhash::HashMap;

use super::quotes::{Quote, sounds_like_a_rule};
use crate::engine::agents::{self, Effect, Outcome, Step};
use crate::model::{Conversation, Entry, Kind, Role};
use crate::text::tokens::Tokens;
use crate::text::{one_line, pattern};

/// The first request and the latest ones are the likeliest to be the task.
const TASK_WEIGHT: usize = 4;
const LATEST_REQUESTS: usize = 2;
/// A shorter text, such as "yes", means something else in each place, so it is quoted each time that it comes.
const SHORTEST_REPEAT_BYTES: usize = 80;
/// A remark between calls is a finding, and not an announcement, from this length on.
const FINDING_BYTES: usize = 120;

pub struct Dialogue {
    /// In the order of their messages, as are the others.
    pub user: Vec<Quote>,
    pub conclusions: Vec<Quote>,
    /// What the assistant found on its way.
    pub findings: Vec<Quote>,
}

pub fn gather(
    conversation: &Conversation,
    steps: &[(Step<'_>, Effect)],
    observations: bool,
) -> Dialogue {
    let (entries, first_reply) = (
        &conversation.entries,
        conversation.first_reply().unwrap_or(conversation.len()),
    );
    let is_observation =
        |at: usize| at > first_reply && (observations || agents::is_observation(conversation, at));
    let mut dialogue = Dialogue {
        user: Vec::new(),
        conclusions: Vec::new(),
        findings: Vec::new(),
    };
    for (at, entry) in entries.iter().enumerate() {
        match entry.role() {
            Role::User | Role::Tool if !(entry.role() == Role::User && is_observation(at)) => {
                let words = agents::own_words(conversation, at) + &attachments(entry);
                if !words.trim().is_empty() {
                    dialogue.user.push(Quote::new(
                        at,
                        "<weir-user>\n".into(),
                        &words,
                        text_reference(entry),
                    ));
                }
            }
            Role::Assistant if !entry.message().text().trim().is_empty() => {
                let next = (at + 1..entries.len())
                    .find(|next| !matches!(entries[*next].role(), Role::System | Role::Other));
                let ends_turn = !entry.measure.has(Kind::Call)
                    && next.is_none_or(|next| {
                        entries[next].role() == Role::User && !is_observation(next)
                    });
                let quote = |text: &str| {
                    Quote::new(at, "<weir-assistant>\n".into(), text, text_reference(entry))
                };
                match ends_turn {
                    true => dialogue.conclusions.push(quote(entry.message().text())),
                    false => dialogue
                        .findings
                        .extend(finding(entry.message().text()).map(quote)),
                }
            }
            _ => {}
        }
    }
    for (step, effect) in steps {
        if let Some(words) = step.relayed_words() {
            let (tool, subject) = (
                one_line(&step.call.0.name, 64),
                one_line(&step.subject(), 120),
            );
            let what = if step.outcome(effect) == Outcome::Declined {
                "was declined by the user, with these words"
            } else {
                "passed this on from the user"
            };
            let text = format!("{tool} `{subject}` {what}: {words}");
            dialogue.user.push(Quote::new(
                step.answered_at,
                "<weir-tool-result>\n".into(),
                &text,
                step.result.1.reference(),
            ));
        }
    }
    dialogue.user.sort_by_key(|quote| quote.at);
    drop_earlier_repeats(&mut dialogue.user, conversation.settled());
    let latest = dialogue.user.len().saturating_sub(LATEST_REQUESTS + 1);
    for (nth, quote) in dialogue.user.iter_mut().enumerate() {
        quote.weight = if quote.at < first_reply || nth >= latest {
            TASK_WEIGHT
        } else {
            1
        };
    }
    dialogue
}

impl Dialogue {
    /// The longest request within `limit` that the user has said little since.
    pub fn open_task(&self, limit: Tokens) -> Option<&Quote> {
        let mut since = 0;
        let is_open = |quote: &&Quote| {
            since += quote.tokens();
            2 * (since - quote.tokens()) < quote.tokens()
        };
        self.user
            .iter()
            .rev()
            .filter(is_open)
            .filter(|quote| quote.tokens() <= limit)
            .max_by_key(|quote| quote.tokens())
    }
}

/// The task first, then rules, then the rest from the newest back.
pub fn by_importance<'a>(words: impl DoubleEndedIterator<Item = &'a Quote>) -> Vec<&'a Quote> {
    let mut words: Vec<&Quote> = words.rev().collect();
    words.sort_by_cached_key(|quote| (quote.weight == 1, !sounds_like_a_rule(&quote.text)));
    words
}

/// Of quotes with equal text the last one stays, since a rule that is given again overrides what came between.
///
/// A quote from the message `tail` on displaces none, because the client may yet take it back.
fn drop_earlier_repeats(quotes: &mut Vec<Quote>, tail: usize) {
    let mut last_places: HashMap<String, usize> = HashMap::default();
    for quote in quotes.iter() {
        if quote.at < tail && quote.text.len() >= SHORTEST_REPEAT_BYTES {
            last_places.insert(quote.text.clone(), quote.at);
        }
    }
    quotes.retain(|quote| {
        last_places
            .get(&quote.text)
            .is_none_or(|last| quote.at >= *last)
    });
}

/// A remark without its code and its announcement of the next step, if enough is left.
fn finding(text: &str) -> Option<&str> {
    let end = pattern!(
        r"```|(?:^|[.!:]\s+|\n)(?:Now,? )?(?i:let me|let's|let us|i'll|i will|i need to|next,? i)\b"
    )
    .find(text);
    let end = end.map_or(text.len(), |found| {
        found.start() + usize::from(found.as_str().starts_with(['.', '!', ':']))
    });
    Some(text[..end].trim()).filter(|finding| finding.len() >= FINDING_BYTES)
}

fn text_reference(entry: &Entry) -> crate::model::Reference {
    entry
        .measure
        .parts
        .iter()
        .find(|part| part.kind == Kind::Text)
        .map(|part| part.reference())
        .unwrap_or_default()
}

fn attachments(entry: &Entry) -> String {
    /// A list of more would crowd out the words.
    const MOST: usize = 8;
    let attachments = entry
        .message()
        .parts
        .iter()
        .filter(|part| part.kind == Kind::Text)
        .flat_map(|part| &part.attachments);
    attachments
        .take(MOST)
        .map(|attachment| {
            format!(
                "\n[{}: {}]",
                attachment.label,
                attachment.digest.reference()
            )
        })
        .collect()
}
