//! One user's facts, for the app that holds their credential and for the operator alike.

use hyper::Method;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use jiff::Timestamp;
use serde_json::json;

use super::{Admin, Outcome, no_such_page, ok, store_down};
use crate::config::Config;
use crate::engine::facts::{Fact, Refused};
use crate::http::error::ProxyError;
use crate::json::Object;
use crate::proxy::identity;
use crate::state::{Origin, Owner};

pub async fn handle(
    admin: &Admin,
    config: &Config,
    owner: &Owner,
    id: &[&str],
    head: &Parts,
    body: Incoming,
) -> Outcome {
    let (store, settings, origin) = (&admin.store, config.fact_settings(), &Origin::of(owner));
    match (&head.method, id) {
        (&Method::GET, []) => ok(&json!({"data": store.facts(owner).await.map_err(store_down)?})),
        (&Method::POST, []) => {
            let fact = Fact {
                tags: identity::tags(&head.headers)?,
                ..Fact::by_person(&text_of(admin, body).await?, Timestamp::now())
            };
            let saved = store
                .change_profile(origin, |profile| profile.add(fact.clone(), &settings))
                .await
                .map_err(store_down)??;
            ok(&json!(saved))
        }
        (&Method::DELETE, []) => {
            ok(&json!({"deleted": store.change_profile(origin, |profile| profile.clear()).await.map_err(store_down)?}))
        }
        (&Method::PATCH, [id]) => {
            let text = text_of(admin, body).await?;
            ok(&json!(
                store
                    .change_profile(origin, |profile| profile.edit(id, &text, &settings, Timestamp::now()))
                    .await
                    .map_err(store_down)??
            ))
        }
        (&Method::DELETE, [id]) => {
            store.change_profile(origin, |profile| profile.remove(id)).await.map_err(store_down)??;
            ok(&json!({"deleted": 1}))
        }
        (_, [] | [_]) => Err(ProxyError::WrongMethod),
        _ => Err(no_such_page()),
    }
}

async fn text_of(admin: &Admin, body: Incoming) -> Result<String, ProxyError> {
    let body = admin.intake.read(body).await?;
    let text = tokio::task::block_in_place(|| Object::of(&encoding_rs::UTF_8.decode(&body).0).string("text"));
    text.ok_or_else(|| ProxyError::BadRequest(r#"the body must be JSON like {"text": "Lives in Lisbon."}"#.into()))
}

impl From<Refused> for ProxyError {
    fn from(refused: Refused) -> Self {
        match refused {
            Refused::Empty => Self::BadRequest(refused.to_string()),
            Refused::Full(_) => Self::Conflict(refused.to_string()),
            Refused::Unknown => Self::NotFound(refused.to_string()),
        }
    }
}
