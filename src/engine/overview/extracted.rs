//! The part of an overview that needs no model: requests, steps, errors and names.

use foldhash::HashSet;

use super::{Source, index, section, take_within};
use crate::engine::preview::{self, Spec};
use crate::model::{Entry, Kind, Part, Role};
use crate::text::one_line;
use crate::text::tokens::{self, Tokens};
use crate::text::trouble::{self, Trouble};

/// Shares of the extracted part. The index of names has the rest, and hands back what it does not need.
const FIRST_REQUEST: f64 = 0.12;
const LATER_REQUESTS: f64 = 0.10;
const STEPS: f64 = 0.10;
const ERRORS: f64 = 0.03;
const HEADINGS: Tokens = 48;

pub fn render(source: &Source<'_>, written: &str, limit: Tokens) -> String {
    let limit = limit.saturating_sub(HEADINGS);
    let share = |share: f64| (limit as f64 * share) as Tokens;
    let story = |extra: Tokens| {
        let mut left = share(FIRST_REQUEST) + extra / 4;
        let first = first_request(source, &mut left);
        left += share(LATER_REQUESTS) + extra / 2;
        let later = later_requests(source, &mut left);
        left += share(ERRORS);
        let errors = errors(source, &mut left.min(share(ERRORS) + extra / 8));
        left = left.saturating_sub(tokens::count(&errors)) + share(STEPS) + extra / 4;
        [first, later, steps(source, &mut left), errors].concat()
    };
    let told = story(0);
    let left = (limit + HEADINGS).saturating_sub(tokens::count(&told));
    let names = index::render(source, &[written, &told], left);
    match left.saturating_sub(tokens::count(&names) + HEADINGS) {
        unused if unused > limit / 20 => story(unused) + &names,
        _ => told + &names,
    }
}

/// What the user, or the app in a later system message, asked for.
fn requests<'a>(source: &'a Source<'_>) -> impl DoubleEndedIterator<Item = (usize, &'a Entry)> {
    let until = source.observations.then(|| source.conversation.first_reply()).flatten().unwrap_or(usize::MAX);
    let entries = &source.conversation.entries;
    let kept: HashSet<_> = source.gone.others(entries.len()).map(|index| entries[index].measure.digest).collect();
    let is_lost_system = move |entry: &Entry| entry.role() == Role::System && !kept.contains(&entry.measure.digest);
    source
        .removed()
        .filter(move |(index, entry)| (entry.role() == Role::User && *index < until) || is_lost_system(entry))
}

/// The index of the request that opened the conversation, if it was cut. An agent may send context in messages before it.
fn first_index(source: &Source<'_>) -> Option<usize> {
    let before_reply = &source.conversation.entries[..source.conversation.first_reply().unwrap_or(1)];
    let opening = before_reply.iter().rposition(|entry| entry.role() == Role::User);
    opening.or_else(|| requests(source).next().map(|(index, _)| index)).filter(|index| source.gone.contains(*index))
}

fn first_request(source: &Source<'_>, left: &mut Tokens) -> String {
    let Some(entry) = first_index(source).map(|index| &source.conversation.entries[index]) else {
        return String::new();
    };
    let (text, reference) = (entry.message().text(), entry.reference());
    let quote = |limit: Tokens| {
        let shown = tokens::count_within(text, limit)
            .map_or_else(|| preview::shorten(text, Spec { reference, limit, recall: false }), |_| text.to_owned());
        let lines = shown
            .lines()
            .chain([attachments(entry).as_str()])
            .map(|line| one_line(line, usize::MAX))
            .collect::<Vec<_>>();
        lines.into_iter().filter(|line| !line.is_empty()).map(|line| format!("> {line}")).collect::<Vec<_>>()
    };
    let limit = tokens::largest(*left, |limit| tokens::count(&quote(limit).join("\n")) <= *left);
    let lines = quote(limit);
    *left = left.saturating_sub(tokens::count(&lines.join("\n")));
    section(&format!("The user's first request ({reference})"), &lines)
}

fn later_requests(source: &Source<'_>, left: &mut Tokens) -> String {
    let first = first_index(source);
    let later: Vec<&Entry> = requests(source)
        .rev()
        .filter(|(index, _)| Some(*index) != first)
        .map(|(_, entry)| entry)
        .take(*left / 4)
        .collect();
    let characters = (*left * 4 / later.len().max(1)).clamp(140, 1200);
    let line = |entry: &&Entry| {
        let text = one_line(entry.message().text(), characters);
        let reference = if text.ends_with('…') { format!(" ({})", entry.reference()) } else { String::new() };
        let speaker = if entry.role() == Role::System { "(system) " } else { "" };
        format!("- {speaker}{text}{reference}{}", attachments(entry))
    };
    let mut lines = take_within(later.iter().map(line), left);
    lines.reverse();
    section(
        if lines.len() < later.len() {
            "The user's later requests (the most recent)"
        } else {
            "The user's later requests"
        },
        &lines,
    )
}

fn attachments(entry: &Entry) -> String {
    let attachments = entry.message().parts.iter().flat_map(|part| &part.attachments);
    attachments
        .take(4)
        .map(|attachment| format!(" [{}: {}]", attachment.label, attachment.digest.reference()))
        .collect()
}

fn steps(source: &Source<'_>, left: &mut Tokens) -> String {
    let entries = &source.conversation.entries;
    let result_of = |index: usize, call: &Part| {
        let later = entries[index + 1..].iter().take(256).flat_map(|entry| &entry.measure.parts);
        later
            .filter(|part| part.kind == Kind::Result)
            .find(|part| *part.id == call.id)
            .map(|part| format!(" → {}", part.reference()))
    };
    let lines_of = |(index, entry): (usize, &Entry)| {
        let message = entry.message();
        let calls = message.calls().map(|call| {
            format!(
                "- {} {}{}",
                one_line(&call.name, 64),
                one_line(&call.plain_text(), 100),
                result_of(index, call).unwrap_or_default()
            )
        });
        // What the model says at the end of a turn is its conclusion, and worth more room.
        let ends_turn = message.calls().next().is_none();
        let text = one_line(message.text(), if ends_turn { 260 } else { 120 });
        let reference =
            if ends_turn && text.ends_with('…') { format!(" ({})", entry.reference()) } else { String::new() };
        let said = (!text.is_empty()).then(|| format!("- Said: {text}{reference}"));
        said.into_iter().chain(calls).collect::<Vec<_>>().into_iter().rev()
    };
    let replies = source.removed().rev().filter(|(_, entry)| entry.role() == Role::Assistant);
    let mut lines = take_within(replies.flat_map(lines_of), left);
    lines.reverse();
    section("The assistant's last steps before this point, all done", &lines)
}

fn errors(source: &Source<'_>, left: &mut Tokens) -> String {
    const OUTPUTS_SEARCHED: usize = 200;
    /// Outside a log, an error in the middle of an output is most often quoted code.
    const EDGE_LINES: usize = 12;
    const LOG_LINES: usize = 2000;
    let is_logged =
        |line: &&str| crate::text::pattern!(r"^\[?[0-9]+[-:/][0-9]|^(?:ERROR|FATAL|FAILED) ").is_match(line);
    let mut seen = HashSet::default();
    let outputs =
        source.removed().rev().flat_map(|(_, entry)| entry.parts()).filter(|(part, _)| part.kind == Kind::Result);
    let found = outputs.take(OUTPUTS_SEARCHED).filter_map(|(part, measure)| {
        let mut edges = part
            .text
            .lines()
            .rev()
            .take(EDGE_LINES)
            .chain(part.text.lines().take(EDGE_LINES))
            .chain(part.text.lines().take(LOG_LINES).filter(is_logged));
        let is_quoted = |line: &str| crate::text::pattern!(r"^\s*[0-9]+[\t→]|^[+-]|^\S+:[0-9]+:\s{2,}").is_match(line);
        let line = one_line(
            edges.find(|line| line.len() < 1000 && !is_quoted(line) && trouble::of(line) == Some(Trouble::Error))?,
            140,
        );
        seen.insert(line.clone()).then(|| format!("- {line} ({})", measure.reference()))
    });
    let mut lines = take_within(found, left);
    lines.reverse();
    section("Errors seen, some perhaps fixed since", &lines)
}
