//! Answers the model's calls to weir's own tools.

use std::sync::Arc;

use super::exchange::Exchange;
use super::trail::Round;
use crate::engine::facts::tools::{FORGET, REMEMBER, Statement};
use crate::engine::recall::{self, Item, Library, READ, SEARCH};
use crate::json::Object;
use crate::model::{Digest, Part};
use crate::text::one_line;
use crate::text::tokens::{self, Tokens};
use crate::wire::Tool;

static TOOLS: [Tool; 4] = [SEARCH, READ, REMEMBER, FORGET];
pub static NAMES: [&str; 4] = [SEARCH.name, READ.name, REMEMBER.name, FORGET.name];
const MOST_CALLS: usize = 16;

pub fn offered(learns_facts: bool) -> &'static [Tool] {
    if learns_facts { &TOOLS } else { &TOOLS[..2] }
}

pub fn is_recall(tool: &str) -> bool {
    [SEARCH.name, READ.name].contains(&tool)
}

/// One answer for each call. An answer from the history is at most `page` tokens long.
pub async fn answer(exchange: &Exchange, calls: &[&Part], page: Tokens) -> Vec<String> {
    let (app, request) = (&exchange.arrival.app, &exchange.arrival.request);
    let is_recall = |call: &&Part| is_recall(&call.name);
    let earlier = if calls.iter().any(is_recall) { retired_rounds(exchange).await } else { Vec::new() };
    let mut library = None;
    let mut answers = Vec::new();
    for (nth, call) in calls.iter().enumerate() {
        let label = NAMES.into_iter().find(|name| *name == call.name);
        app.metrics.count_tool_call(label.unwrap_or("unknown"));
        let arguments = Object::parse(if call.text.trim().is_empty() { "{}" } else { &call.text });
        let answer = match (label, arguments) {
            _ if nth >= MOST_CALLS => Err("Too many calls at once.".into()),
            (None, _) => Err(format!("There is no tool named {:?}. Answer in words.", one_line(&call.name, 64))),
            (_, None) => Err("The arguments were not a JSON object. Call again with valid JSON.".into()),
            (_, Some(arguments)) if is_recall(call) => {
                let look_up = || {
                    let library = library.get_or_insert_with(|| {
                        Library::new(&request.conversation, &exchange.layout.plan, asides(&earlier))
                    });
                    if call.name == SEARCH.name {
                        recall::search(library, &arguments, page)
                    } else {
                        recall::read(library, &arguments, page)
                    }
                };
                app.compute(request.size, look_up).await
            }
            (_, Some(arguments)) => change_facts(exchange, &call.name, &arguments).await,
        };
        let answer = answer.unwrap_or_else(|complaint| complaint);
        answers.push(if is_recall(call) && page < 64 {
            "There is no room left to look anything up. Answer with what you have.".into()
        } else {
            answer
        });
    }
    answers.into_iter().map(|answer| tokens::head(&answer, page.max(96)).to_owned()).collect()
}

async fn change_facts(exchange: &Exchange, tool: &str, arguments: &Object<'_>) -> Result<String, String> {
    if !exchange.learns_facts() {
        return Err("Nothing changed: facts are not kept for this conversation. Do not retry.".into());
    }
    let statement =
        Statement::check(arguments, &exchange.arrival.request.conversation, exchange.pending.has_read_outputs())?;
    let (settings, origin) = (&exchange.arrival.route.facts, &exchange.origin);
    let change = |profile: &mut _| match tool == REMEMBER.name {
        true => statement.remember(profile, settings, &origin.conversation, jiff::Timestamp::now()),
        false => statement.forget(profile),
    };
    let store = &exchange.arrival.app.store;
    let changed = tokio::time::timeout(3 * store.request_deadline, store.change_profile(&origin.owner, change)).await;
    changed
        .ok()
        .and_then(Result::ok)
        .ok_or_else(|| "Facts cannot be changed just now. Do not retry; tell the user.".into())
}

async fn retired_rounds(exchange: &Exchange) -> Vec<Arc<Round>> {
    let mut rounds = Vec::new();
    for key in exchange.state.checkpoint.iter().flat_map(|saved| &saved.retired_rounds) {
        rounds.extend(
            exchange
                .arrival
                .app
                .store
                .get::<Round>(*key)
                .await
                .filter(|round| round.is_for(exchange.arrival.request.system_digest)),
        );
    }
    rounds
}

fn asides(rounds: &[Arc<Round>]) -> Vec<Item<'static>> {
    let item = |call: &super::trail::AnsweredCall| {
        let text = format!("{} {}\n{}", call.tool, call.arguments, call.result);
        Item::aside(Digest::of([&text]).reference(), format!("earlier {}", one_line(&call.tool, 40)), text)
    };
    rounds.iter().flat_map(|round| &round.calls).map(item).collect()
}
