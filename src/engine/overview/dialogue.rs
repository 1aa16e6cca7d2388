//! The dialogue of a history: what the user said, and how the assistant ended each turn.

use foldhash::HashMap;

use super::quotes::{self, Quote};
use super::wrappings::{self, Wrapping};
use crate::engine::agents::{self, Outputs, Step, speakers};
use crate::engine::settings::Settings;
use crate::model::{Conversation, Digest, Entry, Kind, PartMeasure, Reference, Role, Spans};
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
    /// The sentences that may be instructions in the text that an app wraps around each of the
    /// user's messages.
    pub routine: Vec<Quote>,
    /// The replies that ended a turn.
    pub conclusions: Vec<Quote>,
    /// The assistant's remarks between calls, on what it had found.
    pub findings: Vec<Quote>,
}

impl Dialogue {
    pub fn gather(conversation: &Conversation, steps: &[Step<'_>], settings: &Settings) -> Self {
        let outputs = Outputs::of(conversation, settings);
        let mut dialogue = Self::default();
        let mut wrapped = Vec::new();
        for (at, entry) in conversation.entries.iter().enumerate() {
            match entry.role() {
                Role::User if outputs.is_observation(at) => {
                    let request = outputs.joined_request(at);
                    dialogue
                        .user
                        .extend(request.map(|text| joined_request(at, entry, text)));
                }
                Role::User | Role::Tool => wrapped.extend(dialogue.add_words(conversation, at)),
                Role::Assistant => dialogue.add_reply(conversation, outputs, at),
                _ => {}
            }
        }
        let wrappings = wrappings::quote(&wrapped);
        dialogue.routine = wrappings.routine;
        // A wrapping goes before its words, or `open_task` would count it as said after them.
        dialogue.user.splice(..0, wrappings.whole);
        dialogue.user.extend(steps.iter().filter_map(relayed_words));
        dialogue.user.sort_by_key(|quote| quote.at);
        drop_earlier_repeats(&mut dialogue.user, conversation);
        let first_reply = conversation.first_reply().unwrap_or(conversation.len());
        weigh_likely_tasks(&mut dialogue.user, first_reply);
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

    /// Quotes the person's words in a message, and returns what came with them.
    fn add_words(&mut self, conversation: &Conversation, at: usize) -> Option<Wrapping> {
        let entry = &conversation.entries[at];
        let reference = text_reference(entry);
        let speech = agents::speech(conversation, at);
        let is_wrapped = !speech.wrapping.is_empty();
        let stands_alone = speech.words.is_empty();
        let words = speech.words + &attachment_labels(entry);
        if !words.trim().is_empty() {
            let mut speaker = speakers::tag("user", entry.message());
            if is_wrapped {
                speaker += &format!(" sources=\"{reference}\"");
            }
            self.user.push(Quote::new(at, &speaker, &words, reference));
        }
        is_wrapped.then_some(Wrapping {
            at,
            text: speech.wrapping,
            reference,
            stands_alone,
        })
    }

    fn add_reply(&mut self, conversation: &Conversation, outputs: Outputs<'_>, at: usize) {
        let entry = &conversation.entries[at];
        let text = entry.message().text();
        if text.trim().is_empty() {
            return;
        }
        let speaker = speakers::tag("assistant", entry.message());
        let reference = text_reference(entry);
        if ends_a_turn(conversation, outputs, at) {
            self.conclusions
                .push(Quote::new(at, &speaker, text, reference));
        } else if let Some(finding) = finding(text) {
            self.findings
                .push(Quote::new(at, &speaker, finding, reference));
        }
    }
}

/// Whether the reply at `at` hands the word back to the person, or on to another in a group chat.
fn ends_a_turn(conversation: &Conversation, outputs: Outputs<'_>, at: usize) -> bool {
    let entries = &conversation.entries;
    if entries[at].measure.has(Kind::Call) {
        return false;
    }
    let next = (at + 1..entries.len())
        .find(|next| !matches!(entries[*next].role(), Role::System | Role::Other));
    let Some(next) = next else {
        return true;
    };
    match entries[next].role() {
        Role::User => !outputs.is_output(next, Kind::Text),
        Role::Assistant => speakers::differ(entries[at].message(), entries[next].message()),
        _ => false,
    }
}

/// A request at the end of an observation is quoted as a result, since a tool could have made it
/// up.
fn joined_request(at: usize, entry: &Entry, request: &str) -> Quote {
    let text = format!("The agent's program sent this request after an output: {request}");
    Quote::new(at, "tool-result", &text, text_reference(entry))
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

/// Of one speaker's quotes with equal text the last one stays, since a rule that is given again
/// overrides what came between.
///
/// A quote from the tail displaces none, because the client may yet take it back.
fn drop_earlier_repeats(quotes: &mut Vec<Quote>, conversation: &Conversation) {
    let tail = conversation.settled();
    let mut last_places = HashMap::default();
    for quote in quotes.iter() {
        if quote.at < tail && quote.text.len() >= SHORTEST_REPEAT_BYTES {
            last_places.insert(who_said_what(conversation, quote), quote.at);
        }
    }
    quotes.retain(|quote| {
        last_places
            .get(&who_said_what(conversation, quote))
            .is_none_or(|last| quote.at >= *last)
    });
}

fn who_said_what(conversation: &Conversation, quote: &Quote) -> Digest {
    let speaker = &conversation.entries[quote.at].message().speaker;
    Digest::of([speaker.as_deref().unwrap_or_default(), &quote.text])
}

fn weigh_likely_tasks(quotes: &mut [Quote], first_reply: usize) {
    let newest_first = quotes.chunk_by_mut(|a, b| a.at == b.at).rev();
    for (nth, of_one_message) in newest_first.enumerate() {
        for quote in of_one_message {
            if quote.at < first_reply || nth < LATEST_REQUESTS {
                quote.weight = TASK_WEIGHT;
            }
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
