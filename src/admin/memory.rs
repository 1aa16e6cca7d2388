//! One user's memory, for the app that holds their credential and for the operator alike.

use hyper::Method;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::page::Page;
use super::past_chats::PastChat;
use super::{Admin, Outcome, deletion, no_such_page, ok, store_down};
use crate::config::Config;
use crate::engine::memory::Passage;
use crate::http::error::ProxyError;
use crate::http::parameter;
use crate::model::Project;
use crate::proxy::identity;
use crate::state::Owner;
use crate::state::erasure::Target;
use crate::state::passages::Within;
use crate::state::search::search;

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
            let nearest = nearest(admin, config, owner, &words)
                .await
                .unwrap_or_default();
            let found = search(store, owner, &words, nearest)
                .await
                .map_err(store_down)?;
            let all = found.holding.iter().chain(&found.related).enumerate();
            let on_page = all
                .skip(page.offset)
                .take(page.limit + 1)
                .map(|(nth, passage)| {
                    let mut passage = listed(passage);
                    passage["is_related"] = json!(nth >= found.holding.len());
                    passage
                });
            let mut answer = page.json(on_page.collect());
            answer["matches"] = json!(found.holding.len() + found.related.len());
            answer["related"] = json!(found.related.len());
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
        (&Method::DELETE, []) => deletion::delete(admin, Target::Memory(owner), head).await,
        (&Method::DELETE, [id]) => {
            let id = id
                .parse()
                .map_err(|_| deletion::unknown(Target::Memory(owner)))?;
            deletion::delete(admin, Target::Passages(owner, &[id]), head).await
        }
        (_, [] | [_]) => Err(ProxyError::WrongMethod),
        _ => Err(no_such_page()),
    }
}

/// The passages that are nearest in meaning, by the first route that has embeddings. `None` where they
/// are not to be had, and the search goes by words alone.
async fn nearest(
    admin: &Admin,
    config: &Config,
    owner: &Owner,
    words: &str,
) -> Option<Vec<(i64, f32)>> {
    let route = config
        .routes
        .iter()
        .find(|route| route.embedder.is_some())?;
    let embedder = route.embedder.as_ref()?;
    let words = crate::text::secrets::withhold(words);
    let vector = admin
        .jobs
        .embed_query(embedder, &words, route.embeddings.wait.0)
        .await
        .ok()??;
    let within = Within {
        owner,
        project: Project::ANY,
    };
    admin
        .store
        .vectors
        .nearest(within, embedder.model(), &vector, None)
        .await
        .ok()
}
