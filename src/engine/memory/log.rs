//! What a request and its reply leave in the log: the words of people and the assistant, never a tool's.

use super::{Passage, Voice, procedure};
use crate::engine::agents;
use crate::engine::facts::holds_secret;
use crate::engine::settings::Settings;
use crate::model::{Conversation, Digest, Kind, Message, Request, Role, Tags};
use crate::text::words;

/// Each message has this many positions. Its last is for a procedure, and text beyond the others is not kept.
const POSITIONS: usize = 64;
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
    pub now: i64,
}

/// The end of a thread as it now stands. The ids of its passages are the store's to give.
pub struct Update {
    pub thread: String,
    pub passages: Vec<Entry>,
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
    let (history, is_structured) = (&source.request.conversation, source.request.envelope.wants_structure);
    let ends_turn = !source.reply.iter().flat_map(|message| &message.parts).any(|part| part.kind == Kind::Call);
    let said = |index: usize| said(history, index, settings);
    if !ends_turn && (history.settled()..history.len()).all(|index| said(index).is_none()) {
        return None;
    }
    let repeats = source.repeats.and_then(|conversation| Some(thread(history, conversation, settings)?.1));
    let (opening, thread) = thread(history, source.conversation, settings)?;

    // The turn before is taken again, since the client may have rewritten it or chosen another reply.
    let mut turns: Vec<Said> = Vec::new();
    let (mut replies, mut context) = (0, String::new());
    for turn in (opening..history.len()).rev().filter_map(said).take(MOST_MESSAGES) {
        replies += usize::from(turn.voice == Voice::Assistant);
        if source.is_known && replies == 2 {
            context = turn.text;
            break;
        }
        turns.push(turn);
    }
    turns.reverse();
    let asked = turns.iter().rev().find(|turn| turn.voice == Voice::User)?;
    let newest = asked.index;
    let supersedes = (!is_structured).then_some((position(turns.first()?.index, 0), position(asked.index, 0)));
    let how_to =
        (ends_turn && settings.learns_facts).then(|| procedure::of(history, asked.index, &asked.text)).flatten();
    if ends_turn && !is_structured {
        let text = source.reply.iter().map(Message::text).collect::<Vec<_>>().join("\n");
        turns.push(Said { index: history.len(), voice: Voice::Assistant, speaker: String::new(), text });
    }

    let tags = source.tags.to_string();
    let passage = |turn: &Said, nth: usize, text: String, context: &str| Passage {
        reference: Digest::of([turn.voice.name(), &turn.speaker, &tags, &text, context.trim()]).reference(),
        conversation: source.conversation.to_owned(),
        thread: thread.clone(),
        position: position(turn.index, nth),
        at: source.now,
        voice: turn.voice,
        speaker: turn.speaker.clone(),
        tags: source.tags.clone(),
        text,
        ..Passage::default()
    };
    let mut passages = Vec::new();
    for turn in &turns {
        let is_brief = turn.text.trim().len() < SELF_CONTAINED_BYTES && words::telling_stems(&turn.text).len() < 2;
        let pieces = split(&turn.text).into_iter().take(POSITIONS - 1).enumerate();
        let follows = if context.is_empty() { OPENING } else { Digest::of([context.trim()]).reference().number() };
        let pieces = pieces.map(|(nth, text)| passage(turn, nth, text, if is_brief { &context } else { "" }));
        passages.extend(pieces.map(|passage| Entry { passage, follows, is_newest: turn.index >= newest }));
        context.clone_from(&turn.text);
    }
    let run = Said { index: history.len(), voice: Voice::Procedure, speaker: String::new(), text: String::new() };
    passages.extend(how_to.map(|text| Entry {
        passage: passage(&run, POSITIONS - 1, text, ""),
        follows: OPENING,
        is_newest: true,
    }));
    Some(Update { thread, passages, supersedes, repeats })
}

/// The first message that is more than small talk, and the thread that it opens.
pub fn thread(history: &Conversation, conversation: &str, settings: &Settings) -> Option<(usize, String)> {
    let mut said = (0..history.len()).filter_map(|index| Some((index, users_words(history, index, settings)?)));
    let (index, words) = said.find(|(_, words)| !words::telling_stems(words).is_empty())?;
    Some((index, Digest::of([conversation, &words]).to_string()))
}

/// What a person typed in a message. An agent's observations and a client's boilerplate are no part of it.
pub fn users_words(history: &Conversation, index: usize, settings: &Settings) -> Option<String> {
    history.entries.get(index).filter(|entry| entry.role() == Role::User && has_text(entry))?;
    let is_observation = settings.observations && history.first_reply().is_some_and(|first| index > first);
    Some(agents::own_words(history, index)).filter(|words| !is_observation && !words.trim().is_empty())
}

fn said(history: &Conversation, index: usize, settings: &Settings) -> Option<Said> {
    let entry = &history.entries[index];
    let ends_turn = || {
        let next = history.entries.get(index + 1);
        !entry.measure.has(Kind::Call) && next.is_some_and(|next| !next.measure.has(Kind::Call))
    };
    let (voice, text) = match entry.role() {
        Role::Assistant if has_text(entry) && ends_turn() => (Voice::Assistant, entry.message().text().to_owned()),
        _ => (Voice::User, users_words(history, index, settings)?),
    };
    Some(Said { index, voice, speaker: entry.message().speaker.clone().unwrap_or_default(), text })
}

pub fn has_text(entry: &crate::model::Entry) -> bool {
    entry.measure.parts.iter().any(|part| part.kind == Kind::Text && part.text_tokens > 0)
}

fn position(message: usize, nth: usize) -> i64 {
    (message * POSITIONS + nth) as i64
}

/// Runs of whole sentences, without those that look like a secret.
pub fn split(text: &str) -> Vec<String> {
    let text = &text[..text.floor_char_boundary(POSITIONS * PASSAGE_BYTES)];
    let (mut passages, mut announces_secret) = (vec![String::new()], false);
    for sentence in words::sentences(text) {
        let is_secret = announces_secret || holds_secret(sentence);
        announces_secret = is_secret && (sentence.trim().is_empty() || sentence.trim_end().ends_with([':', '=']));
        let mut rest = if is_secret { SECRET_MARK } else { sentence };
        while !rest.is_empty() {
            let most = rest.floor_char_boundary(PASSAGE_BYTES);
            let cut = if most < rest.len() { rest[..most].rfind(' ').map_or(most, |space| space + 1) } else { most };
            let (piece, later) = rest.split_at(cut);
            match passages.last_mut().filter(|last| last.len() + piece.len() <= PASSAGE_BYTES) {
                Some(last) if is_secret && last.ends_with(SECRET_MARK) => {}
                Some(last) => last.push_str(piece),
                None => passages.push(piece.to_owned()),
            }
            rest = later;
        }
    }
    passages.iter().map(|passage| passage.trim().to_owned()).filter(|passage| !passage.is_empty()).collect()
}
