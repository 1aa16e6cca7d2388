//! One user's memory, for the app that holds their credential and for the operator alike.

use hyper::Method;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::page::Page;
use super::past_chats::PastChat;
use super::{Admin, Outcome, erase, no_such_page, ok, store_down};
use crate::config::Config;
use crate::engine::memory::Passage;
use crate::http::error::ProxyError;
use crate::http::parameter;
use crate::proxy::identity;
use crate::state::Owner;
use crate::state::erasure::Scope;
use crate::state::passages::MOST_LISTED;

/// A passage as the API and the command line show it. Its id is text, since JavaScript would round the number.
pub fn listed(
    Passage {
        id,
        at,
        voice,
        speaker,
        text,
        tags,
        conversation,
        uses,
        used_at,
        ..
    }: &Passage,
) -> Value {
    let time = |at: &i64| Timestamp::from_millisecond(*at).unwrap_or_default();
    let (speaker, used_at) = (
        Some(speaker).filter(|name| !name.is_empty()),
        (*uses > 0).then(|| time(used_at)),
    );
    json!({
        "id": id.to_string(), "at": time(at), "voice": voice, "speaker": speaker, "text": text, "tags": tags,
        "conversation": conversation, "uses": uses, "used_at": used_at,
    })
}

pub async fn handle(
    admin: &Admin,
    config: &Config,
    owner: &Owner,
    id: &[&str],
    head: &Parts,
    body: Incoming,
) -> Outcome {
    let store = &admin.store;
    let unknown = || ProxyError::NotFound("this user's memory has no passage with that id".into());
    let query = parameter(&head.uri, "q");
    match (&head.method, id) {
        (&Method::GET, []) => {
            let page = Page::of(head)?;
            store.access.flush(store.access.request_deadline).await;
            let Some(words) = query else {
                let passages = store
                    .passages
                    .list(owner, page.limit + 1, page.offset)
                    .await
                    .map_err(store_down)?;
                return page.reply(passages.iter().map(listed).collect());
            };
            let matches = store
                .passages
                .matching(owner, &words)
                .await
                .map_err(store_down)?;
            let mut answer = page.json(
                matches
                    .iter()
                    .skip(page.offset)
                    .take(page.limit + 1)
                    .map(listed)
                    .collect(),
            );
            (answer["matches"], answer["is_capped"]) =
                (json!(matches.len()), json!(matches.len() >= MOST_LISTED));
            ok(&answer)
        }
        (&Method::POST, []) => {
            let (tags, body) = (
                identity::tags(&head.headers)?,
                admin.intake.read(body).await?,
            );
            let chat = tokio::task::block_in_place(|| PastChat::read(store, owner, tags, body))
                .map_err(ProxyError::BadRequest)?;
            let (conversation, began) = (chat.conversation.clone(), chat.began);
            let added = chat.store(store, owner).await.map_err(store_down)?;
            config
                .routes
                .iter()
                .for_each(|route| crate::jobs::embeddings::start(&admin.jobs, route, owner, began));
            ok(&json!({"conversation": conversation, "added": added}))
        }
        (&Method::DELETE, []) if query.is_some() => Err(ProxyError::BadRequest(
            "this would delete all; search with GET, then delete by id".into(),
        )),
        (&Method::DELETE, []) => {
            ok(&json!({"deleted": erase(admin, Scope::Passages(owner, None)).await?}))
        }
        (&Method::DELETE, [id]) => {
            match erase(
                admin,
                Scope::Passages(owner, Some(id.parse().map_err(|_| unknown())?)),
            )
            .await?
            {
                0 => Err(unknown()),
                deleted => ok(&json!({"deleted": deleted})),
            }
        }
        (_, [] | [_]) => Err(ProxyError::WrongMethod),
        _ => Err(no_such_page()),
    }
}
