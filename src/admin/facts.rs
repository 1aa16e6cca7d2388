//! One user's facts, for the app that holds their credential and for the operator alike.

use std::collections::HashSet;

use hyper::Method;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use jiff::Timestamp;
use serde_json::json;

use super::{Admin, Outcome, deletion, no_such_page, ok, store_down};
use crate::config::Config;
use crate::engine::facts::{Fact, Profile, Refused};
use crate::http::error::ProxyError;
use crate::json::Object;
use crate::proxy::identity;
use crate::state::erasure::{change_facts, forget};
use crate::state::profiles::ListedFact;
use crate::state::{Origin, Owner};

const LARGEST_FACT: usize = 64 << 10;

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
        (&Method::GET, []) => {
            let facts = store.profiles.facts(owner).await.map_err(store_down)?;
            let mut profile = Profile::default();
            profile
                .facts
                .extend(facts.iter().map(|listed| listed.fact.clone()));
            let shown = tokio::task::block_in_place(|| reaching_the_model(config, &profile));
            let describe = |listed: &ListedFact| {
                let mut fact = json!(listed);
                (fact["trimmed"], fact["reaches_model"]) = (
                    json!(listed.fact.trimmed),
                    json!(shown.contains(&*listed.fact.id)),
                );
                fact
            };
            ok(&json!({"data": facts.iter().map(describe).collect::<Vec<_>>()}))
        }
        (&Method::PUT, [id]) => {
            let body = admin.intake.read(body).await?;
            let fact = Some(&body)
                .filter(|body| body.len() <= LARGEST_FACT)
                .and_then(|body| serde_json::from_slice::<Fact>(body).ok());
            let fact = fact.filter(|fact| fact.id == *id).ok_or_else(|| {
                ProxyError::BadRequest("the body must be the fact as it was listed".into())
            })?;
            ok(&json!(
                change_facts(store, origin, |profile| profile
                    .restore(fact.clone(), &settings))
                .await
                .map_err(store_down)??
            ))
        }
        (&Method::POST, []) => {
            let fact = Fact {
                tags: identity::tags(&head.headers)?,
                ..Fact::by_person(&text_of(admin, body).await?, Timestamp::now())
            };
            let saved = change_facts(store, origin, |profile| {
                profile.add(fact.clone(), &settings)
            })
            .await
            .map_err(store_down)??;
            ok(&json!(saved))
        }
        (&Method::DELETE, []) => {
            let run = deletion::run_of(head)?;
            let (count, erased) = forget(store, origin, &[], run, Profile::clear)
                .await
                .map_err(store_down)?;
            deletion::answer(&erased, count, run)
        }
        (&Method::PATCH, [id]) => {
            let text = text_of(admin, body).await?;
            ok(&json!(
                change_facts(store, origin, |profile| profile.edit(
                    id,
                    &text,
                    &settings,
                    Timestamp::now()
                ))
                .await
                .map_err(store_down)??
            ))
        }
        (&Method::DELETE, [id]) => {
            let run = deletion::run_of(head)?;
            let (removed, erased) = forget(store, origin, &[], run, |profile| profile.remove(id))
                .await
                .map_err(store_down)?;
            removed?;
            deletion::answer(&erased, 1, run)
        }
        (_, [] | [_]) => Err(ProxyError::WrongMethod),
        _ => Err(no_such_page()),
    }
}

/// The ids of the facts that a new conversation starts with, on some route and where its own prompt is small.
fn reaching_the_model<'a>(config: &Config, profile: &'a Profile) -> HashSet<&'a str> {
    let mut tags: Vec<_> = profile.facts.iter().map(|fact| &fact.tags).collect();
    tags.dedup();
    let routes = config
        .routes
        .iter()
        .filter(|route| !route.observes())
        .map(|route| &route.engine);
    let shown = routes.flat_map(|settings| {
        let room = settings
            .policy
            .history()
            .into_iter()
            .chain(settings.policy.budget())
            .min()
            .unwrap_or_default();
        tags.iter().flat_map(move |tags| {
            profile.fitting(settings.project(tags), &settings.facts, room / 4)
        })
    });
    shown.map(|fact| &*fact.id).collect()
}

async fn text_of(admin: &Admin, body: Incoming) -> Result<String, ProxyError> {
    let body = admin.intake.read(body).await?;
    let text = tokio::task::block_in_place(|| {
        Object::of(&encoding_rs::UTF_8.decode(&body).0).string("text")
    });
    text.ok_or_else(|| {
        ProxyError::BadRequest(r#"the body must be JSON like {"text": "Lives in Lisbon."}"#.into())
    })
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
