//! The dialogue of a history: what the user said, and how the assistant ended each turn.

use foldhash::HashMap;

use super::quotes::{self, Quote};
use crate::engine::agents::{self, Step};
use crate::engine::settings::Settings;
use crate::model::{Conversation, Entry, Kind, PartMeasure, Reference, Role, Spans};
use crate::text::tokens::Tokens;
use crate::text::{one_line, pattern};

/// The opening and the latest few requests are the likeliest to be the task, so they may be this
/// many times as long as the user's other words.
const TASK_WEIGHT: usize = 4;
/// The request in hand and the two before it.
const LATEST_REQUESTS: usize = 3;
/// A shorter text, such as "yes", means something else in each place, so it is quoted each time.
const SHORTEST_REPEAT_BYTES: usize = 80;
/// A shorter remark between calls mostly announces the next step, and is no finding.
const FINDING_BYTES: usize = 120;
/// A list of more attachments would crowd out the words.
const MOST_ATTACHMENTS: usize = 8;

/// Each list is in the order of the messages.
#[derive(Default)]
pub struct Dialogue {
    pub user: Vec<Quote>,
    /// The replies that ended a turn.
    pub conclusions: Vec<Quote>,
    /// The assistant's remarks between calls, on what it had found.
    pub findings: Vec<Quote>,
}

impl Dialogue {
    pub fn gather(conversation: &Conversation, steps: &[Step<'_>], settings: &Settings) -> Self {
        let turns = Turns {
            conversation,
            first_reply: conversation.first_reply().unwrap_or(conversation.len()),
            only_observations_follow: settings.observations,
        };
        let mut dialogue = Self::default();
        for (at, entry) in conversation.entries.iter().enumerate() {
            match entry.role() {
                Role::User if turns.is_observation(at) => {}
                Role::User | Role::Tool => dialogue.user.extend(users_words(conversation, at)),
                Role::Assistant => dialogue.add_reply(&turns, at),
                _ => {}
            }
        }
        dialogue.user.extend(steps.iter().filter_map(relayed_words));
        dialogue.user.sort_by_key(|quote| quote.at);
        drop_earlier_repeats(&mut dialogue.user, conversation.settled());
        weigh_likely_tasks(&mut dialogue.user, turns.first_reply);
        dialogue
    }

    /// The longest request within `limit` after which the user has said less than half as much.
    pub fn open_task(&self, limit: Tokens) -> Option<&Quote> {
        let mut open = Vec::new();
        let mut said_since = 0;
        for quote in self.user.iter().rev() {
            if 2 * said_since < quote.tokens() && quote.tokens() <= limit {
                open.push(quote);
            }
            said_since += quote.tokens();
        }
        open.into_iter().max_by_key(|quote| quote.tokens())
    }

    /// The user's words that are `gone`: likely tasks, then rules, then the rest, the newest first.
    pub fn users_words_by_importance(&self, gone: &Spans) -> Vec<&Quote> {
        let mut words: Vec<&Quote> = quotes::among(&self.user, gone).rev().collect();
        words.sort_by_cached_key(|quote| {
            (
                quote.weight != TASK_WEIGHT,
                !quotes::sounds_like_a_rule(&quote.text),
            )
        });
        words
    }

    fn add_reply(&mut self, turns: &Turns<'_>, at: usize) {
        let entry = &turns.conversation.entries[at];
        let text = entry.message().text();
        if text.trim().is_empty() {
            return;
        }
        let reference = text_reference(entry);
        if turns.ends_at(at) {
            self.conclusions
                .push(Quote::new(at, "assistant", text, reference));
        } else if let Some(finding) = finding(text) {
            self.findings
                .push(Quote::new(at, "assistant", finding, reference));
        }
    }
}

/// Tells where a person speaks, also for an agent that sends its tools' outputs as user messages.
struct Turns<'a> {
    conversation: &'a Conversation,
    first_reply: usize,
    /// The route says that every user message after the first reply is such an output.
    only_observations_follow: bool,
}

impl Turns<'_> {
    fn is_observation(&self, at: usize) -> bool {
        at > self.first_reply
            && (self.only_observations_follow || agents::is_observation(self.conversation, at))
    }

    /// Whether the reply at `at` hands the word back to the person.
    fn ends_at(&self, at: usize) -> bool {
        let entries = &self.conversation.entries;
        if entries[at].measure.has(Kind::Call) {
            return false;
        }
        let next = (at + 1..entries.len())
            .find(|next| !matches!(entries[*next].role(), Role::System | Role::Other));
        next.is_none_or(|next| entries[next].role() == Role::User && !self.is_observation(next))
    }
}

fn users_words(conversation: &Conversation, at: usize) -> Option<Quote> {
    let entry = &conversation.entries[at];
    let words = agents::own_words(conversation, at) + &attachment_labels(entry);
    if words.trim().is_empty() {
        return None;
    }
    Some(Quote::new(at, "user", &words, text_reference(entry)))
}

/// The user's words that came in a tool's result. They are quoted as a result, since a tool could
/// have made them up.
fn relayed_words(step: &Step<'_>) -> Option<Quote> {
    let words = step.relayed_words()?;
    let how = if step.is_declined() {
        "was declined by the user, with these words"
    } else {
        "passed this on from the user"
    };
    let subject = one_line(&step.subject(), 120);
    let text = format!("{} `{subject}` {how}: {words}", step.short_tool());
    Some(Quote::new(
        step.answered_at,
        "tool-result",
        &text,
        step.reference(),
    ))
}

/// Of quotes with equal text the last one stays, since a rule that is given again overrides what
/// came between.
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

fn weigh_likely_tasks(quotes: &mut [Quote], first_reply: usize) {
    let latest = quotes.len().saturating_sub(LATEST_REQUESTS);
    for (nth, quote) in quotes.iter_mut().enumerate() {
        if quote.at < first_reply || nth >= latest {
            quote.weight = TASK_WEIGHT;
        }
    }
}

/// A remark up to its first code or its announcement of the next step, if enough is left.
fn finding(text: &str) -> Option<&str> {
    let code_or_announcement = pattern!(
        r"(?x) ``` | (?:^|[.!:]\s+|\n) (?:Now,?\ )?
                     (?i:let\ me|let's|let\ us|i'll|i\ will|i\ need\ to|next,?\ i)\b"
    );
    let end = match code_or_announcement.find(text) {
        // The mark that ends the sentence before stays.
        Some(found) if found.as_str().starts_with(['.', '!', ':']) => found.start() + 1,
        Some(found) => found.start(),
        None => text.len(),
    };
    let finding = text[..end].trim();
    (finding.len() >= FINDING_BYTES).then_some(finding)
}

fn text_reference(entry: &Entry) -> Reference {
    let text = entry
        .measure
        .parts
        .iter()
        .find(|part| part.kind == Kind::Text);
    text.map(PartMeasure::reference).unwrap_or_default()
}

fn attachment_labels(entry: &Entry) -> String {
    let parts = entry.message().parts.iter();
    parts
        .filter(|part| part.kind == Kind::Text)
        .flat_map(|part| &part.attachments)
        .take(MOST_ATTACHMENTS)
        .map(|attached| format!("\n[{}: {}]", attached.label, attached.digest.reference()))
        .collect()
}
