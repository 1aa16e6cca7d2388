//! The list of conversations, and the parts of one.

use hyper::Method;
use hyper::http::request::Parts;
use serde_json::json;

use super::page::Page;
use super::{Admin, Outcome, deletion, no_such_page, ok, store_down};
use crate::engine::state::{Checkpoint, HiddenRound, PinnedFacts};
use crate::engine::turn::TurnState;
use crate::http::error::ProxyError;
use crate::http::parameter;
use crate::state::archive::Preview;
use crate::state::conversations::{Cursor, Filter, Summary};
use crate::state::erasure::Target;
use crate::state::{Owner, Store};

pub async fn handle(admin: &Admin, owner: &Owner, path: &[&str], head: &Parts) -> Outcome {
    let (store, page) = (&admin.store, Page::of(head)?);
    let unknown = || ProxyError::NotFound("there is no such conversation".into());
    let summary = async |id: &str| {
        store
            .conversations
            .get(id)
            .await
            .map_err(store_down)?
            .ok_or_else(unknown)
    };
    match (&head.method, path) {
        (&Method::GET, []) => {
            let bad_cursor = || {
                ProxyError::BadRequest("`after` must be the `next_after` of an earlier page".into())
            };
            let after = parameter(&head.uri, "after")
                .map(|text| Cursor::parse(&text).ok_or_else(bad_cursor))
                .transpose()?;
            let summaries = store
                .conversations
                .list(&filter(owner, head)?, after, page.limit + 1, page.offset)
                .await
                .map_err(store_down)?;
            let mut answer = page.json(summaries.iter().map(|summary| json!(summary)).collect());
            answer["next_after"] =
                json!((summaries.len() > page.limit).then(|| summaries[page.limit - 1].cursor()));
            ok(&answer)
        }
        (&Method::GET, [id]) => ok(&json!(summary(id).await?)),
        (&Method::DELETE, [id]) => deletion::delete(admin, Target::Conversation(id), head).await,
        (&Method::GET, [id, "latest"]) => latest(store, &summary(id).await?).await,
        (&Method::GET, [id, "requests"]) => {
            let show = |TurnState {
                            messages,
                            received,
                            forwarded,
                            compaction,
                            is_observed,
                            ..
                        }| {
                let cause = compaction.as_ref().filter(|cause| !cause.is_empty());
                let (forwarded, planned) = if is_observed {
                    (received, Some(forwarded))
                } else {
                    (forwarded, None)
                };
                json!({
                    "messages": messages, "received": received, "forwarded": forwarded, "planned": planned,
                    "compacted": compaction.is_some() && !is_observed, "cause": cause,
                })
            };
            page.of_records(store, id, show).await
        }
        (&Method::GET, [id, "overviews"]) => {
            let show = |checkpoint: Checkpoint| {
                let (text, tokens) = checkpoint
                    .overview
                    .as_ref()
                    .map(|overview| (&overview.text, overview.tokens))
                    .unzip();
                json!({"messages": checkpoint.gone.end(), "text": text, "tokens": tokens, "written": checkpoint.notes.is_some()})
            };
            page.of_records(store, id, show).await
        }
        (&Method::GET, [id, "previews"]) => {
            page.of_records(store, id, |preview: Preview| json!(preview))
                .await
        }
        (&Method::GET, [id, "recalls"]) => {
            page.of_records(
                store,
                id,
                |round: HiddenRound| json!({"calls": round.calls}),
            )
            .await
        }
        (&Method::GET, _) => Err(no_such_page()),
        _ => Err(ProxyError::WrongMethod),
    }
}

fn filter(owner: &Owner, head: &Parts) -> Result<Filter, ProxyError> {
    let given = |name: &str| parameter(&head.uri, name).unwrap_or_default();
    let start_of = |day: String| {
        Some(
            format!("{day}T00:00Z")
                .parse::<jiff::Timestamp>()
                .ok()?
                .as_millisecond(),
        )
    };
    let day = parameter(&head.uri, "day").map(|day| {
        start_of(day).ok_or_else(|| {
            ProxyError::BadRequest("`day` must be a date, such as 2026-12-24".into())
        })
    });
    Ok(Filter {
        owner: owner.clone(),
        phrase: given("q"),
        model: given("model"),
        day: day.transpose()?,
    })
}

/// The latest request as it was forwarded. A message that this does not name was whole.
async fn latest(store: &Store, summary: &Summary) -> Outcome {
    let shown = crate::state::shown::get(store, summary)
        .await
        .map_err(store_down)?;
    let shown = shown.ok_or_else(|| {
        ProxyError::NotFound("what its latest request showed the model is not stored".into())
    })?;
    let facts = match shown.facts {
        Some(key) => {
            let pinned = store
                .records
                .read::<PinnedFacts>(&key.to_string())
                .await
                .map_err(store_down)?;
            json!({"text": pinned.map(|facts| facts.0.text)})
        }
        None => json!(null),
    };
    ok(&json!({
        "messages": summary.messages,
        "gone": shown.gone.iter().map(|run| json!({"first": run.start, "last": run.end - 1})).collect::<Vec<_>>(),
        "gone_parts": shown.gone_parts,
        "overview": shown.overview,
        "shortened": shown.shortened,
        "recalled": shown.recalled.iter().map(|(message, text)| json!({"message": message, "text": text.text})).collect::<Vec<_>>(),
        "facts": facts,
    }))
}
