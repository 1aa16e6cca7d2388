//! What a request and its reply leave in the log: the words of people and the assistant, never a tool's or an app's.

use super::echoes::Originals;
use super::{Passage, Voice, procedure};
use crate::engine::agents;
use crate::engine::facts::{announces_secret, holds_secret};
use crate::engine::settings::Settings;
use crate::model::{Conversation, Digest, Kind, Message, Request, Role, Tags};
use crate::text::words;

/// Each message has this many positions, and the last is for a procedure. A longer one loses its middle.
pub const POSITIONS: usize = 2048;
/// About a paragraph: enough to stand alone, and little enough to show several.
const PASSAGE_BYTES: usize = 700;
/// A shorter text, such as "yes please", is the same only after the same words.
const SELF_CONTAINED_BYTES: usize = 80;
/// Of a history that weir has not seen, this many of the latest messages are kept.
const MOST_MESSAGES: usize = 400;
const SECRET_MARK: &str = "[left out: it looked like a secret] ";

pub struct Source<'a> {
    pub request: &'a Request,
    pub reply: &'a [Message],
    pub conversation: &'a str,
    /// A conversation that opened just as this one does, and has not gone on.
    pub repeats: Option<&'a str>,
    pub tags: &'a Tags,
    /// Whether the earlier turns are in the log already.
    pub is_known: bool,
    /// What weir has shown the model of the user's other chats and facts.
    pub brought: &'a Originals,
    pub now: i64,
}

/// The end of a thread as it now stands. The ids of its passages are the store's to give.
pub struct Update {
    pub thread: String,
    pub passages: Vec<Entry>,
    /// These are kept out of the log, also when the history is sent again.
    pub withheld: Vec<Entry>,
    /// Any other passage from this position on was edited away or regenerated; any procedure from the second on.
    pub supersedes: Option<(i64, i64)>,
    /// A thread that opened on the same words and never went on. If nothing was said since, it was asked again.
    pub repeats: Option<String>,
}

/// What the first words of a chat follow.
pub const OPENING: i64 = -1;

/// A passage on its way into the log. The same words after the same turn are a history that is sent again, unless
/// they were said just now.
pub struct Entry {
    pub passage: Passage,
    /// Names the turn before it.
    pub follows: i64,
    pub is_newest: bool,
}

struct Said {
    index: usize,
    voice: Voice,
    speaker: String,
    text: String,
}

pub fn update(source: &Source<'_>, settings: &Settings) -> Option<Update> {
    let (history, is_structured) = (
        &source.request.conversation,
        source.request.envelope.wants_structure,
    );
    let ends_turn = !source
        .reply
        .iter()
        .flat_map(|message| &message.parts)
        .any(|part| part.kind == Kind::Call);
    let said = |index: usize| said(history, index, settings);
    let has_news =
        ends_turn || (history.settled()..history.len()).any(|index| said(index).is_some());
    if !has_news || answers_an_errand(history, history.len()) {
        return None;
    }
    let repeats = source
        .repeats
        .and_then(|conversation| Some(thread(history, conversation, settings)?.1));
    let (opening, thread) = thread(history, source.conversation, settings)?;

    // The turn before is taken again, since the client may have rewritten it or chosen another reply.
    let mut turns: Vec<Said> = Vec::new();
    let (mut replies, mut context) = (0, String::new());
    for turn in (opening..history.len())
        .rev()
        .filter_map(said)
        .take(MOST_MESSAGES)
    {
        replies += usize::from(turn.voice == Voice::Assistant);
        if source.is_known && replies == 2 {
            context = turn.text;
            break;
        }
        turns.push(turn);
    }
    turns.reverse();
    let asked = turns.iter().rev().find(|turn| turn.voice == Voice::User)?;
    let supersedes =
        (!is_structured).then_some((position(turns.first()?.index, 0), position(asked.index, 0)));
    let how_to = (ends_turn && settings.learns_facts)
        .then(|| procedure::of(history, asked.index, &asked.text))
        .flatten();
    let newest = asked.index.max(history.settled());
    if ends_turn && !is_structured {
        let text = source
            .reply
            .iter()
            .map(|message| agents::answer(message.text()))
            .collect::<Vec<_>>()
            .join("\n");
        turns.push(Said {
            index: history.len(),
            voice: Voice::Assistant,
            speaker: String::new(),
            text,
        });
    }

    let blank = Passage {
        conversation: source.conversation.to_owned(),
        thread: thread.clone(),
        at: source.now,
        tags: source.tags.clone(),
        ..Passage::default()
    };
    let mut passages = Vec::new();
    for turn in &turns {
        for mut entry in entries(turn, &context, &blank) {
            entry.is_newest = turn.index >= newest;
            if turn.voice == Voice::Assistant {
                source.brought.trace(&mut entry.passage, &context);
            }
            passages.push(entry);
        }
        context.clone_from(&turn.text);
    }
    let run = Said {
        index: history.len(),
        voice: Voice::Procedure,
        speaker: String::new(),
        text: String::new(),
    };
    passages.extend(how_to.map(|text| Entry {
        passage: passage(&run, POSITIONS - 1, text, "", &blank),
        follows: OPENING,
        is_newest: true,
    }));
    Some(Update {
        thread,
        passages,
        withheld: Vec::new(),
        supersedes,
        repeats,
    })
}

/// The user's latest words in a history, as the log would have them.
pub fn users_passages(history: &Conversation, tags: &Tags, settings: &Settings) -> Vec<Entry> {
    let (blank, mut context, mut passages) = (
        Passage {
            tags: tags.clone(),
            ..Passage::default()
        },
        String::new(),
        Vec::new(),
    );
    let turns: Vec<Said> = (0..history.len())
        .rev()
        .filter_map(|index| said(history, index, settings))
        .take(MOST_MESSAGES)
        .collect();
    let last = turns
        .iter()
        .find(|turn| turn.voice == Voice::User)
        .map(|turn| turn.index)
        .filter(|last| *last >= history.settled());
    for turn in turns.into_iter().rev() {
        if turn.voice == Voice::User {
            let is_newest = Some(turn.index) == last;
            passages.extend(
                entries(&turn, &context, &blank)
                    .into_iter()
                    .map(|entry| Entry { is_newest, ..entry }),
            );
        }
        context = turn.text;
    }
    passages
}

/// A whole chat from elsewhere, with the time of each message. `blank` has what its passages share.
pub fn past(history: &Conversation, times: &[i64], blank: &Passage) -> Vec<Entry> {
    let (settings, mut context, mut passages) = (Settings::default(), String::new(), Vec::new());
    for turn in (0..history.len()).filter_map(|index| said(history, index, &settings)) {
        passages.extend(entries(
            &turn,
            &context,
            &Passage {
                at: times[turn.index],
                ..blank.clone()
            },
        ));
        context = turn.text;
    }
    passages
}

/// `context` is the text of the turn before.
fn entries(turn: &Said, context: &str, blank: &Passage) -> Vec<Entry> {
    let is_brief =
        turn.text.trim().len() < SELF_CONTAINED_BYTES && words::telling_stems(&turn.text).len() < 2;
    let follows = if context.is_empty() {
        OPENING
    } else {
        Digest::of([context.trim()]).reference().number()
    };
    let mut pieces = split(&turn.text);
    let excess = pieces.len().saturating_sub(POSITIONS - 1);
    if excess > 0 {
        pieces.drain(POSITIONS / 2..POSITIONS / 2 + excess);
    }
    let entry = |(nth, text)| Entry {
        passage: passage(turn, nth, text, if is_brief { context } else { "" }, blank),
        follows,
        is_newest: false,
    };
    pieces.into_iter().enumerate().map(entry).collect()
}

fn passage(turn: &Said, nth: usize, text: String, context: &str, blank: &Passage) -> Passage {
    let (tags, wording, context) = (
        blank.tags.to_string(),
        agents::timeless(&text),
        agents::timeless(context.trim()),
    );
    Passage {
        reference: Digest::of([turn.voice.name(), &turn.speaker, &tags, &wording, &context])
            .reference(),
        position: position(turn.index, nth),
        voice: turn.voice,
        speaker: turn.speaker.clone(),
        text,
        ..blank.clone()
    }
}

/// The first message that is more than small talk, and the thread that it opens.
pub fn thread(
    history: &Conversation,
    conversation: &str,
    settings: &Settings,
) -> Option<(usize, String)> {
    let mut said = (0..history.len())
        .filter_map(|index| Some((index, users_words(history, index, settings)?)));
    let (index, words) = said.find(|(_, words)| !words::telling_stems(words).is_empty())?;
    Some((index, Digest::of([conversation, &words]).to_string()))
}

/// What a person typed in a message. An agent's observations and what an app adds are no part of it.
pub fn users_words(history: &Conversation, index: usize, settings: &Settings) -> Option<String> {
    history
        .entries
        .get(index)
        .filter(|entry| entry.role() == Role::User && has_text(entry))?;
    let is_observation =
        settings.observations && history.first_reply().is_some_and(|first| index > first);
    Some(agents::spoken(history, index)).filter(|words| !is_observation && !words.is_empty())
}

fn said(history: &Conversation, index: usize, settings: &Settings) -> Option<Said> {
    let entry = &history.entries[index];
    let ends_turn = || {
        let next = history.entries.get(index + 1);
        !entry.measure.has(Kind::Call) && next.is_none_or(|next| !next.measure.has(Kind::Call))
    };
    let (voice, text) = match entry.role() {
        Role::Assistant if has_text(entry) && ends_turn() && !answers_an_errand(history, index) => {
            (
                Voice::Assistant,
                agents::answer(entry.message().text()).into_owned(),
            )
        }
        _ => (Voice::User, users_words(history, index, settings)?),
    };
    Some(Said {
        index,
        voice,
        speaker: entry.message().speaker.clone().unwrap_or_default(),
        text,
    })
}

fn answers_an_errand(history: &Conversation, reply: usize) -> bool {
    let mut earlier = (0..reply).rev().take(MOST_MESSAGES);
    let asked = earlier.find(|index| history.entries[*index].role() == Role::User);
    let instructed = reply
        .checked_sub(1)
        .filter(|index| history.entries[*index].role() == Role::System);
    asked
        .into_iter()
        .chain(instructed)
        .any(|index| agents::orders_an_errand(history, index))
}

pub fn has_text(entry: &crate::model::Entry) -> bool {
    entry
        .measure
        .parts
        .iter()
        .any(|part| part.kind == Kind::Text && part.text_tokens > 0)
}

fn position(message: usize, nth: usize) -> i64 {
    (message * POSITIONS + nth) as i64
}

/// Runs of whole sentences, without those that look like a secret.
pub fn split(text: &str) -> Vec<String> {
    let half = POSITIONS * PASSAGE_BYTES / 2;
    let (head, rest) = text.split_at(text.floor_char_boundary(if text.len() > 2 * half {
        half
    } else {
        text.len()
    }));
    let tail = &rest[rest.floor_char_boundary(rest.len().saturating_sub(half))..];
    let (mut passages, mut is_announced) = (vec![String::new()], false);
    for sentence in words::sentences(head).chain(words::sentences(tail)) {
        let is_secret = is_announced || holds_secret(sentence);
        let is_label = || {
            sentence
                .trim_end()
                .chars()
                .last()
                .is_none_or(|last| last == ':')
        };
        is_announced = (is_announced && is_label()) || announces_secret(sentence);
        let mut rest = if is_secret { SECRET_MARK } else { sentence };
        while !rest.is_empty() {
            let most = rest.floor_char_boundary(PASSAGE_BYTES);
            let cut = if most < rest.len() {
                rest[..most].rfind(' ').map_or(most, |space| space + 1)
            } else {
                most
            };
            let (piece, later) = rest.split_at(cut);
            match passages
                .last_mut()
                .filter(|last| last.len() + piece.len() <= PASSAGE_BYTES)
            {
                Some(last) if is_secret && last.ends_with(SECRET_MARK) => {}
                Some(last) => last.push_str(piece),
                None => passages.push(piece.to_owned()),
            }
            rest = later;
        }
    }
    passages
        .iter()
        .map(|passage| passage.trim().to_owned())
        .filter(|passage| !passage.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_announced_secret_is_left_out_past_blank_lines_and_labels() {
        let kept = split("Here are my passwords:\n\nMail:\notter77\nI keep bees.");
        assert_eq!(kept, [format!("{SECRET_MARK}I keep bees.")]);
    }
}
