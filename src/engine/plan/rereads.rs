//! Helping a model that reads a file again, and is told only that it has not changed.
//!
//! The client takes the earlier read to be in view. If a cut has removed it, weir adds its
//! reference.

use super::input::PlanInput;
use crate::engine::agents::{self, Effect, NOTICE_TOKENS};
use crate::model::{Conversation, Kind, Level, Part, PartMeasure, Replacement, Spans};

/// How many results back an earlier read is looked for. This bounds the work on each request.
const MOST_EARLIER_RESULTS: usize = 2000;

/// The output at `position` in `message`, with the reference of the read that it may point to.
///
/// Clients word their notice in many ways, so any short answer to a read counts.
pub fn pointer(
    input: &PlanInput<'_>,
    gone: &Spans,
    message: usize,
    position: usize,
) -> Option<Replacement> {
    let conversation = input.conversation();
    let entry = &conversation.entries[message];
    let measure = &entry.measure.parts[position];
    if !input.recall || gone.is_empty() || measure.text_tokens > NOTICE_TOKENS {
        return None;
    }
    let place = conversation.call_of(message, &measure.id)?;
    if !agents::is_reader(&conversation.measure(place).name) {
        return None;
    }
    let answer = &entry.message().parts[position].text;
    let earlier = earlier_read(
        conversation,
        place.message,
        conversation.part(place),
        answer,
    )?;
    let reference = earlier.measure.reference().to_string();
    if !gone.contains(earlier.message) || overview_mentions(input, &reference) {
        return None;
    }
    let text = format!(
        "{answer}\n[The earlier read of this file has left this conversation. \
         weir_read has it as {reference}.]"
    );
    Some(Replacement {
        message,
        part: measure.identity,
        level: Level::Shortened(text.into()),
    })
}

struct Read<'a> {
    message: usize,
    measure: &'a PartMeasure,
}

/// The latest result before the message `before` that holds the file which `call` asks for.
fn earlier_read<'a>(
    conversation: &'a Conversation,
    before: usize,
    call: &Part,
    answer: &str,
) -> Option<Read<'a>> {
    let Effect::Read(path) = Effect::of(call) else {
        return None;
    };
    let results = (0..before).rev().flat_map(|message| {
        let parts = conversation.entries[message]
            .measure
            .parts
            .iter()
            .enumerate();
        parts
            .filter(|(_, measure)| measure.kind == Kind::Result)
            .map(move |(position, measure)| (position, Read { message, measure }))
    });
    for (position, read) in results.take(MOST_EARLIER_RESULTS) {
        if !read.is_of(conversation, &call.name, &path) {
            continue;
        }
        let text = &conversation.entries[read.message].message().parts[position].text;
        // A short result may be a notice itself, in words that weir does not know.
        let is_long = read.measure.text_tokens > NOTICE_TOKENS;
        if !agents::is_unchanged_notice(text) && (is_long || agents::is_unchanged_notice(answer)) {
            return Some(read);
        }
    }
    None
}

impl Read<'_> {
    /// Whether this result answers a call of `tool` that read `path`.
    fn is_of(&self, conversation: &Conversation, tool: &str, path: &str) -> bool {
        let Some(call) = conversation.call_of(self.message, &self.measure.id) else {
            return false;
        };
        // Looking at the bytes first spares decoding nearly every call. JSON may escape a name that
        // is not ASCII, so such a name proves nothing by being absent.
        let name = agents::file_name(path);
        let may_name_it = !name.is_ascii() || conversation.entries[call.message].raw.contains(name);
        may_name_it
            && *conversation.measure(call).name == *tool
            && matches!(Effect::of(conversation.part(call)), Effect::Read(read) if read == path)
    }
}

fn overview_mentions(input: &PlanInput<'_>, reference: &str) -> bool {
    let overview = input
        .checkpoint
        .and_then(|earlier| earlier.overview.as_ref());
    overview.is_some_and(|overview| overview.text.contains(reference))
}
