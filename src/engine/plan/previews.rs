//! Which outputs are previewed. That depends only on the history and the prefix's room, so it needs no state.

use super::PlanInput;
use crate::engine::agents::{self, Effect, NOTICE_TOKENS};
use crate::engine::preview::{self, Spec};
use crate::model::{
    Conversation, Counted, Kind, Level, Part, Replacement, Replacements, Role, Spans,
};
use crate::text::tokens::Tokens;

/// A preview takes at most this share of the base.
const LARGEST_PREVIEW: f64 = 0.08;
/// The files that one step reads arrive whole up to this share of the room.
const LARGEST_READ: f64 = 0.5;
/// How many calls back an earlier read of a file is looked for.
const MOST_EARLIER_CALLS: usize = 2000;

/// Tells an agent's observations from what a person said.
#[derive(Clone, Copy)]
pub struct Outputs {
    observations_from: usize,
}

impl Outputs {
    pub fn new(input: &PlanInput<'_>) -> Self {
        let first_reply = input
            .settings
            .observations
            .then(|| input.request.conversation.first_reply())
            .flatten();
        Self {
            observations_from: first_reply.unwrap_or(usize::MAX),
        }
    }

    pub fn is_output(self, index: usize, role: Role, kind: Kind) -> bool {
        kind == Kind::Result
            || (kind == Kind::Text && role == Role::User && index > self.observations_from)
    }
}

struct Output {
    message: usize,
    part: usize,
    tokens: Tokens,
}

/// The replacements that follow from what is gone and from the settings alone.
///
/// An output is previewed only where the model can read it back. Otherwise it stays whole until it has to be fitted.
pub fn replacements(input: &PlanInput<'_>, gone: &Spans) -> Replacements {
    if input.recall {
        with_previews(input, gone)
    } else {
        orphaned_results(input, gone).into_iter().collect()
    }
}

/// The same with large outputs as previews in any case. A cut goes by these, so that no step leaves for the size of its output.
pub fn with_previews(input: &PlanInput<'_>, gone: &Spans) -> Replacements {
    let entries = &input.request.conversation.entries;
    let outputs = Outputs::new(input);
    let mut replacements = orphaned_results(input, gone);
    let mut step = Vec::new();
    for message in gone
        .others(input.whole_from)
        .filter(|index| !input.request.is_fixed(*index))
    {
        let entry = &entries[message];
        if entry.role() == Role::Assistant {
            preview_step(input, &mut step, &mut replacements);
        }
        for (part, measure) in entry.measure.parts.iter().enumerate() {
            if outputs.is_output(message, entry.role(), measure.kind) {
                let output = Output {
                    message,
                    part,
                    tokens: measure.text_tokens,
                };
                replacements.extend(pointer(input, gone, &output));
                step.push(output);
            }
        }
    }
    preview_step(input, &mut step, &mut replacements);
    replacements.into_iter().collect()
}

/// A message that follows a gap has lost the calls that its results answer.
fn orphaned_results(input: &PlanInput<'_>, gone: &Spans) -> Vec<Replacement> {
    let entries = &input.request.conversation.entries;
    let mut replacements = Vec::new();
    for message in gone.runs().iter().map(|run| run.end) {
        let results = entries
            .get(message)
            .into_iter()
            .flat_map(|entry| &entry.measure.parts)
            .filter(|part| part.kind == Kind::Result);
        replacements.extend(results.map(|part| Replacement {
            message,
            part: part.identity,
            level: Level::Gone,
        }));
    }
    replacements
}

pub fn size(input: &PlanInput<'_>) -> Tokens {
    input
        .settings
        .previews
        .size
        .0
        .min((input.prefix_base as f64 * LARGEST_PREVIEW) as Tokens)
}

fn preview_step(
    input: &PlanInput<'_>,
    step: &mut Vec<Output>,
    replacements: &mut Vec<Replacement>,
) {
    let (settings, limit) = (&input.settings.previews, size(input));
    let (above, step_above) = (
        settings.above.of(input.prefix_base),
        settings.step_above.of(input.prefix_base),
    );
    let mut total: Tokens = step.iter().map(|output| output.tokens).sum();
    if total <= above.min(step_above) {
        return step.clear();
    }
    step.sort_by_key(|output| output.tokens);
    let mut for_reads = (input.prefix_room as f64 * LARGEST_READ) as Tokens;
    step.retain(
        |output| match call_of(&input.request.conversation, output) {
            _ if output.tokens <= limit => false,
            Some((_, call)) if input.settings.keeps(&call.name) => false,
            Some((_, call))
                if output.message >= input.reads_from
                    && output.tokens <= for_reads
                    && matches!(Effect::of(call), Effect::Read(_)) =>
            {
                (for_reads, total) = (for_reads - output.tokens, total - output.tokens);
                false
            }
            _ => true,
        },
    );
    for output in step.drain(..).rev() {
        if output.tokens > above || total > step_above {
            let entry = &input.request.conversation.entries[output.message];
            let measure = &entry.measure.parts[output.part];
            let spec = Spec {
                reference: measure.reference(),
                limit,
                recall: input.recall,
            };
            let make = || {
                Counted::from(preview::preview(
                    &entry.message().parts[output.part].text,
                    spec,
                ))
            };
            let preview = measure.memoized((limit, spec.recall), make);
            if preview.tokens < output.tokens {
                total -= output.tokens - preview.tokens;
                replacements.push(Replacement {
                    message: output.message,
                    part: measure.identity,
                    level: Level::Shortened(preview),
                });
            }
        }
    }
}

/// Says where an earlier read of a file is, if it has left and the client may be pointing to it. Clients word that in
/// many ways, so any short answer to a read counts.
fn pointer(input: &PlanInput<'_>, gone: &Spans, output: &Output) -> Option<Replacement> {
    let conversation = &input.request.conversation;
    let part = |message: usize, part: usize| {
        (
            &conversation.entries[message].message().parts[part],
            &conversation.entries[message].measure.parts[part],
        )
    };
    let measure = &conversation.entries[output.message].measure.parts[output.part];
    if !input.recall
        || gone.is_empty()
        || output.tokens > NOTICE_TOKENS
        || !agents::is_reader(conversation.tool_name(output.message, &measure.id)?)
    {
        return None;
    }
    let notice = &part(output.message, output.part).0.text;
    let (at, call) = call_of(conversation, output)?;
    let Effect::Read(path) = Effect::of(call) else {
        return None;
    };
    let (message, read) =
        earlier_reads(conversation, at, call, &path).find(|(message, read)| {
            let (text, measure) = part(*message, *read);
            !agents::is_unchanged_notice(&text.text)
                && (measure.text_tokens > NOTICE_TOKENS || agents::is_unchanged_notice(notice))
        })?;
    let reference = part(message, read).1.reference().to_string();
    let overview = input
        .checkpoint
        .and_then(|checkpoint| checkpoint.overview.as_ref());
    (gone.contains(message) && !overview.is_some_and(|overview| overview.text.contains(&reference))).then(|| {
        let text = format!(
            "{notice}\n[The earlier read of this file has left this conversation. weir_read has it as {reference}.]"
        );
        Replacement { message: output.message, part: measure.identity, level: Level::Shortened(text.into()) }
    })
}

fn call_of<'a>(conversation: &'a Conversation, output: &Output) -> Option<(usize, &'a Part)> {
    let (message, position) = conversation.call_of(
        output.message,
        &conversation.entries[output.message].measure.parts[output.part].id,
    )?;
    Some((
        message,
        &conversation.entries[message].message().parts[position],
    ))
}

/// The message and position of each result that the same tool gave for `path` before the message `before`, the latest first.
fn earlier_reads<'a>(
    conversation: &'a Conversation,
    before: usize,
    call: &'a Part,
    path: &'a str,
) -> impl Iterator<Item = (usize, usize)> {
    let entries = &conversation.entries;
    let results = (0..before).rev().flat_map(|message| {
        let parts = entries[message].measure.parts.iter().enumerate();
        parts
            .filter(|(_, part)| part.kind == Kind::Result)
            .map(move |(part, _)| Output {
                message,
                part,
                tokens: 0,
            })
    });
    let file_name = path
        .rsplit(['/', '\\'])
        .next()
        .filter(|name| name.is_ascii())
        .unwrap_or_default();
    let read_it = move |output: &Output| {
        let id = &entries[output.message].measure.parts[output.part].id;
        // Looking at the bytes first spares decoding nearly every call.
        let may_have = conversation
            .call_of(output.message, id)
            .is_some_and(|(at, _)| entries[at].raw.contains(file_name));
        let same = may_have
            .then(|| call_of(conversation, output))
            .flatten()
            .filter(|(_, earlier)| earlier.name == call.name);
        same.is_some_and(
            |(_, earlier)| matches!(Effect::of(earlier), Effect::Read(read) if read == path),
        )
    };
    results
        .take(MOST_EARLIER_CALLS)
        .filter(read_it)
        .map(|output| (output.message, output.part))
}
