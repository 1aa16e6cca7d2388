//! Text that stays in force: what a person marked, rule files, skills, the newest to-do list, an approved plan.

use foldhash::HashSet;

use super::quotes::{Quote, tool_name};
use crate::engine::agents::{self, Effect, Outcome, Piece, Step};
use crate::engine::catalog;
use crate::engine::settings::Settings;
use crate::model::{CALL_TOOL, Conversation, Request, Role};
use crate::text::pattern;

/// Where standing text does not fit, all the rest is shortened first.
const MARKED_WEIGHT: usize = 64;

/// The newest of each, wherever in the history it stands, in the order of importance.
pub fn gather(
    conversation: &Conversation,
    steps: &[(Step<'_>, Effect)],
    settings: &Settings,
) -> Vec<Quote> {
    let mut topics: HashSet<String> = HashSet::default();
    let mut quotes = Vec::new();
    let first_reply = conversation.first_reply().unwrap_or(conversation.len());
    let messages = |roles: &'static [Role]| {
        conversation
            .entries
            .iter()
            .enumerate()
            .rev()
            .filter(move |(_, entry)| roles.contains(&entry.role()))
    };

    for (at, entry) in messages(&[Role::User, Role::Tool])
        .filter(|(at, _)| !settings.observations || *at < first_reply)
    {
        for piece in agents::pieces(entry.message().text()).into_iter().rev() {
            let (topic, text) = match piece {
                Piece::Standing { topic, text } => (topic, text),
                // What a program says before the first reply sets the scene.
                Piece::Boilerplate(text) if at < first_reply && !text.starts_with("Caveat:") => {
                    (text, text)
                }
                _ => continue,
            };
            if topics.insert(topic.to_owned()) {
                quotes.push(Quote::new(
                    at,
                    "<weir-user>\n".into(),
                    text,
                    entry.reference(),
                ));
            }
        }
    }
    quotes.reverse();
    let mut marked = Vec::new();
    for (at, entry) in conversation.entries.iter().enumerate().rev() {
        let is_system = entry.role() == Role::System;
        let counts = is_system || !settings.observations || at < first_reply;
        for text in (counts && entry.message().text().contains("</"))
            .then(|| agents::kept_texts(conversation, at))
            .into_iter()
            .flatten()
        {
            let mut quote = Quote::new(
                at,
                if is_system {
                    "<weir-system>\n"
                } else {
                    "<weir-user>\n"
                }
                .into(),
                &text,
                entry.reference(),
            );
            quote.weight = MARKED_WEIGHT;
            marked.extend(topics.insert(text).then_some(quote));
        }
    }
    quotes.splice(..0, marked);
    for (step, effect) in steps.iter().rev() {
        quotes.extend(
            of_step(step, effect, settings)
                .filter(|(topic, _)| topics.insert(topic.clone()))
                .map(|(_, quote)| quote),
        );
    }
    // These are here only if they did not fit in their own role.
    for (at, entry) in
        messages(&[Role::System]).filter(|(_, entry)| !entry.message().text().is_empty())
    {
        if topics.insert(entry.measure.digest.to_string()) {
            quotes.push(Quote::new(
                at,
                "<weir-system>\n".into(),
                entry.message().text(),
                entry.reference(),
            ));
        }
    }
    quotes
}

/// Those of the deferred tools in use, whose look-ups leave with a cut.
pub fn declarations(request: &Request) -> impl Iterator<Item = Quote> {
    let in_use = request
        .catalog
        .iter()
        .flat_map(|tools| catalog::in_use(tools, &request.conversation));
    in_use.map(|(at, tool)| {
        Quote::new(
            at,
            format!("<weir-tool use=\"{CALL_TOOL}\">\n"),
            &tool.json(),
            request.conversation.entries[at].reference(),
        )
    })
}

/// A step's standing text, with the topic under which a later step replaces it.
fn of_step(step: &Step<'_>, effect: &Effect, settings: &Settings) -> Option<(String, Quote)> {
    let ((call, asked), (result, answered)) = (step.call, step.result);
    let is_rule_file = matches!(effect, Effect::Read(path) if agents::is_rule_file(path));
    if !(is_rule_file || settings.keeps(&call.name))
        || agents::is_unchanged_notice(&result.text)
        || step.outcome(&Effect::Lookup) != Outcome::Done
    {
        return None;
    }
    let name = tool_name(step);
    // A list or a plan is in the call, and the next one replaces it. A skill is in the result.
    if pattern!(r"(?i)todo|plan").is_match(&name) && asked.text_tokens > 12 {
        let text = call
            .arguments()
            .and_then(|arguments| Some(arguments["plan"].as_str()?.to_owned()))
            .unwrap_or_else(|| call.text.clone());
        let answer = if answered.text_tokens < 60 && !name.to_lowercase().contains("todo") {
            format!("\n(Result: {})", result.text.trim())
        } else {
            String::new()
        };
        let quote = Quote::new(
            step.called_at,
            format!("<weir-call tool=\"{name}\">\n"),
            &(text + &answer),
            asked.reference(),
        );
        return Some((name, quote));
    }
    // A short answer may only point to the earlier one, in words that weir does not know.
    let topic = format!(
        "{name} {} {}",
        asked.content,
        is_rule_file && answered.text_tokens <= agents::NOTICE_TOKENS
    );
    Some((topic, Quote::of_result(step, 400)))
}
