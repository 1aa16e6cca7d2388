//! The routes of `weir run`. Each key goes where it would have gone without weir.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::agents::launch::{ANTHROPIC_VARIABLE, BaseUrls, Launch, OPENAI_VARIABLE};
use crate::config::{Config, DraftRoute, Route, Upstream};
use crate::wire::provider::Provider;

const OPENAI_URL: &str = "https://api.openai.com/v1";
const ANTHROPIC_URL: &str = "https://api.anthropic.com";
/// Serves ChatGPT subscriptions, whose requests carry [`CHATGPT_HEADER`].
const CHATGPT_URL: &str = "https://chatgpt.com/backend-api";
const CHATGPT_HEADER: &str = "chatgpt-account-id";
const CHATGPT_PATH: &str = "/chatgpt";

/// A route to each provider: at the address that the program has for it, or else at its usual one.
pub fn for_program(own: &BaseUrls<Option<String>>) -> Result<Vec<DraftRoute>> {
    if let Some(google) = &own.google {
        let google = upstream("Google", google)?;
        return Ok(vec![DraftRoute::named("google", "/google", google)]);
    }
    let mut routes = Vec::new();
    if own.openai.is_none() {
        // Codex has one base URL, whether it signs in with a subscription or with a key.
        let codex = upstream("ChatGPT", &format!("{CHATGPT_URL}/codex"))?;
        routes.push(DraftRoute::named("codex", "/openai/v1", codex).requiring(CHATGPT_HEADER));
    }
    let openai = upstream("OpenAI", own.openai.as_deref().unwrap_or(OPENAI_URL))?;
    let anthropic = anthropic_upstream(own.anthropic.as_deref().unwrap_or(ANTHROPIC_URL))?;
    let chatgpt = upstream("ChatGPT", own.chatgpt.as_deref().unwrap_or(CHATGPT_URL))?;
    routes.push(DraftRoute::named("openai", "/openai/v1", openai));
    routes.push(DraftRoute::named("anthropic", "/anthropic/v1", anthropic));
    routes.push(DraftRoute::named("chatgpt", CHATGPT_PATH, chatgpt));
    Ok(routes)
}

/// The routes for the programs that an agent starts, which inherit the variables of its `launch`.
///
/// Where the user's own environment names a base URL, their requests go there.
pub fn for_child_programs(config: &Config, launch: &Launch) -> Result<Vec<Arc<Route>>> {
    let without_weir = BaseUrls::of_variables();
    let mut routes = Vec::new();
    if launch.sets(ANTHROPIC_VARIABLE)
        && let Some(route) = serving(config, Provider::Anthropic)
    {
        let mut route = match &without_weir.anthropic {
            Some(url) => redirected(route, anthropic_upstream(url)?),
            None => Route::clone(route),
        };
        route.required_header = launch.sets(OPENAI_VARIABLE).then_some("anthropic-version");
        // Where the agent needs `/v1` in the variable, Anthropic's libraries add a second.
        let mut doubled = route.clone();
        doubled.path.push_str("/v1");
        routes.extend([doubled, route]);
    }
    if launch
        .variables
        .iter()
        .any(|(name, _)| name.starts_with("GOOGLE_"))
        && let Some(route) = serving(config, Provider::Google)
    {
        routes.push(Route::clone(route));
    }
    if launch.sets(OPENAI_VARIABLE)
        && let Some(route) = serving(config, Provider::OpenAi)
    {
        routes.push(match &without_weir.openai {
            Some(url) => redirected(route, upstream("OpenAI", url)?),
            None => Route::clone(route),
        });
    }
    Ok(routes.into_iter().map(Arc::new).collect())
}

/// The base URLs to give the program, for a weir that listens at `origin`.
pub fn base_urls(config: &Config, origin: &str) -> BaseUrls<String> {
    let has_chatgpt = config.routes.iter().any(|route| route.path == CHATGPT_PATH);
    let chatgpt = if has_chatgpt {
        format!("{origin}{CHATGPT_PATH}")
    } else {
        String::new()
    };
    let google = if serving(config, Provider::Google).is_some_and(|route| route.is_bare) {
        origin.into()
    } else {
        base_url(config, origin, Provider::Google)
    };
    BaseUrls {
        openai: base_url(config, origin, Provider::OpenAi),
        anthropic: base_url(config, origin, Provider::Anthropic),
        chatgpt,
        google,
    }
}

/// The best route for `provider`: one that is named for it, serves it, may serve it, or is first.
pub fn serving(config: &Config, provider: Provider) -> Option<&Arc<Route>> {
    let routes = &config.routes;
    let name = provider.name().to_lowercase();
    let named = routes.iter().find(|route| route.name == name);
    named
        .or_else(|| {
            routes
                .iter()
                .find(|route| route.is_for(provider) == Some(true))
        })
        .or_else(|| routes.iter().find(|route| route.is_for(provider).is_none()))
        .or(routes.first())
}

fn base_url(config: &Config, origin: &str, provider: Provider) -> String {
    let path = serving(config, provider).map_or("", |route| &route.path);
    format!("{origin}{path}")
}

/// A route with the same path to another upstream, which must not get the keys of `route`.
fn redirected(route: &Route, upstream: Upstream) -> Route {
    Route::passing_through(&route.name, &route.path, upstream)
}

/// People write Anthropic's base URL both with `/v1` and without.
fn anthropic_upstream(url: &str) -> Result<Upstream> {
    let origin = url.trim().trim_end_matches('/').trim_end_matches("/v1");
    upstream("Anthropic", &format!("{origin}/v1"))
}

fn upstream(provider: &str, url: &str) -> Result<Upstream> {
    url.parse()
        .map_err(|problem| anyhow!("the base URL for {provider}: {problem}"))
}
