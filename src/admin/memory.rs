//! One user's memory, for the app that holds their credential and for the operator alike.

use hyper::Method;
use hyper::http::request::Parts;
use serde_json::json;

use super::page::Page;
use super::{Outcome, no_such_page, ok, store_down};
use crate::http::error::ProxyError;
use crate::http::parameter;
use crate::state::{Owner, Store};

pub async fn handle(store: &Store, owner: &Owner, id: &[&str], head: &Parts) -> Outcome {
    let unknown = || ProxyError::NotFound("this user's memory has no passage with that id".into());
    let query = parameter(&head.uri, "q");
    match (&head.method, id) {
        (&Method::GET, []) => {
            let page = Page::of(head)?;
            store.flush(store.request_deadline).await;
            let passages = store.list_memory(owner, query.as_deref(), page.limit + 1, page.offset).await;
            page.reply(passages.map_err(store_down)?.iter().map(|passage| json!(passage)).collect())
        }
        (&Method::DELETE, []) if query.is_some() => {
            Err(ProxyError::BadRequest("this would delete all; search with GET, then delete by id".into()))
        }
        (&Method::DELETE, []) => ok(&json!({"deleted": store.forget(owner, None).await.map_err(store_down)?})),
        (&Method::DELETE, [id]) => {
            match store.forget(owner, Some(id.parse().map_err(|_| unknown())?)).await.map_err(store_down)? {
                0 => Err(unknown()),
                deleted => ok(&json!({"deleted": deleted})),
            }
        }
        (_, [] | [_]) => Err(ProxyError::WrongMethod),
        _ => Err(no_such_page()),
    }
}
