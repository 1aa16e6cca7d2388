//! Whole Responses replies.

use crate::json::{self, Object};
use crate::model::{Hides, Turn, Usage};
use crate::wire::reply::Joining;

pub fn turn(body: &Object<'_>) -> Option<Turn> {
    Some(turn_of(body, &json::items(body.get("output")?)?))
}

pub fn turn_of(response: &Object<'_>, output: &[&str]) -> Turn {
    // Where nothing is stored, the upstream can only take back reasoning that carries its content.
    let can_return = |raw: &&&str| {
        let item = Object::of(raw);
        item.word("type") != "reasoning"
            || response.get("store") != Some("false")
            || item.has("encrypted_content")
            || item.has("content")
    };
    let is_refusal = |item: &&str| {
        Object::of(item)
            .items("content")
            .into_iter()
            .any(|part| Object::of(part).has("refusal"))
    };
    Turn {
        is_garbled: false,
        id: response.text("id"),
        messages: output
            .iter()
            .filter(can_return)
            .map(|item| (*item).to_owned())
            .collect(),
        item_ids: output
            .iter()
            .filter_map(|item| Object::of(item).string("id"))
            .collect(),
        usage: response.get("usage").and_then(usage),
        is_cut_off: !matches!(response.word("status"), "" | "completed")
            || output
                .iter()
                .any(|item| Object::of(item).word("status") == "incomplete")
            || output.iter().any(is_refusal),
    }
}

pub fn is_hidden(item: &Object<'_>, hides: Hides) -> bool {
    item.word("type") == "function_call" && hides.call(item.word("name"))
}

pub fn usage(json: &str) -> Option<Usage> {
    let usage = Object::of(json);
    let details = usage.object("input_tokens_details");
    Some(Usage {
        input: usage.number("input_tokens")?,
        cached: details.number("cached_tokens").unwrap_or(0),
        written: details.number("cache_write_tokens").unwrap_or(0),
        written_for_long: 0,
        reasoning: usage
            .object("output_tokens_details")
            .number("reasoning_tokens")
            .unwrap_or(0),
        tells_of_cache: details.has("cached_tokens"),
        output: usage.number("output_tokens").unwrap_or(0),
    })
}

/// A response repeats the request's instructions and tools, with weir's additions to both.
pub fn hide_additions(response: &mut Object<'_>, Joining { hides, echoed, .. }: &Joining) {
    if let Some((own, _)) = response
        .text("instructions")
        .rsplit_once(crate::model::FACTS_OPENING)
    {
        response.set(
            "instructions",
            if own.is_empty() {
                "null".into()
            } else {
                json::quote(own.strip_suffix("\n\n").unwrap_or(own))
            },
        );
    }
    if response.has("tools") {
        let is_clients = |tool: &&str| !hides.call(Object::of(tool).word("name"));
        response.set(
            "tools",
            json::array(response.items("tools").into_iter().filter(is_clients)),
        );
    }
    echoed
        .iter()
        .for_each(|(key, own)| response.set(key, own.to_string()));
}

pub fn merge(bodies: &[Object<'_>], joining: &Joining) -> String {
    let Joining { hides, usage, .. } = *joining;
    let Some(mut merged) = bodies.last().cloned() else {
        return String::new();
    };
    let output = bodies
        .iter()
        .flat_map(|body| body.items("output"))
        .filter(|item| !is_hidden(&Object::of(item), hides));
    merged.set("output", json::array(output));
    if let Some(usage) = usage.total_with_sum(bodies.iter().filter_map(|body| body.get("usage"))) {
        merged.set("usage", usage);
    }
    if let Some(choice) = bodies.first().and_then(|first| first.get("tool_choice")) {
        merged.set("tool_choice", choice);
    }
    hide_additions(&mut merged, joining);
    merged.json()
}
