//! The routes of `weir run`. Each key goes where it would have gone without weir.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::agents::launch::{ANTHROPIC_VARIABLE, BaseUrls, Launch, OPENAI_VARIABLE};
use crate::config::{Config, Route, Upstream};
use crate::wire::provider::Provider;

/// Serves ChatGPT subscriptions, whose requests carry this header.
const CHATGPT: (&str, &str) = ("https://chatgpt.com/backend-api", "chatgpt-account-id");
const CHATGPT_PATH: &str = "/chatgpt";

/// Each provider at its own address, or at the one that the program has for it.
pub fn for_program(own: &BaseUrls<Option<String>>) -> Result<Vec<Route>> {
    if let Some(google) = &own.google {
        return Ok(vec![Route::named(
            "google",
            "/google",
            upstream("Google", google)?,
            None,
        )]);
    }
    let subscription = upstream("ChatGPT", &format!("{}/codex", CHATGPT.0))?;
    let subscription = own
        .openai
        .is_none()
        .then(|| Route::named("codex", "/openai/v1", subscription, Some(CHATGPT.1)));
    let by_path = [
        (
            "openai",
            "/openai/v1",
            upstream(
                "OpenAI",
                own.openai.as_deref().unwrap_or("https://api.openai.com/v1"),
            )?,
        ),
        (
            "anthropic",
            "/anthropic/v1",
            anthropic(
                own.anthropic
                    .as_deref()
                    .unwrap_or("https://api.anthropic.com"),
            )?,
        ),
        (
            "chatgpt",
            CHATGPT_PATH,
            upstream("ChatGPT", own.chatgpt.as_deref().unwrap_or(CHATGPT.0))?,
        ),
    ];
    Ok(subscription
        .into_iter()
        .chain(by_path.map(|(name, path, to)| Route::named(name, path, to, None)))
        .collect())
}

/// For the programs that an agent starts, which inherit the variables of its `launch`.
pub fn for_bystanders(config: &Config, launch: &Launch) -> Result<Vec<Arc<Route>>> {
    let (ambient, mut routes) = (BaseUrls::of_variables(), Vec::new());
    let inherits = |variable: &str| launch.variables.iter().any(|(name, _)| *name == variable);
    let moved = |route: &Route, to: Option<Upstream>| {
        to.map_or(route.clone(), |to| {
            Route::named(&route.name, &route.path, to, None)
        })
    };
    if let Some(route) =
        serving(config, Provider::Anthropic).filter(|_| inherits(ANTHROPIC_VARIABLE))
    {
        let mut route = moved(
            route,
            ambient.anthropic.as_deref().map(anthropic).transpose()?,
        );
        route.required_header = inherits(OPENAI_VARIABLE).then_some("anthropic-version");
        // Where the agent needs `/v1` in the variable, Anthropic's libraries add a second.
        let mut doubled = route.clone();
        doubled.path.push_str("/v1");
        routes.extend([doubled, route]);
    }
    if launch
        .variables
        .iter()
        .any(|(name, _)| name.starts_with("GOOGLE_"))
    {
        routes.extend(serving(config, Provider::Google).map(|route| Route::clone(route)));
    }
    if let Some(route) = serving(config, Provider::OpenAi).filter(|_| inherits(OPENAI_VARIABLE)) {
        routes.push(moved(
            route,
            ambient
                .openai
                .map(|url| upstream("OpenAI", &url))
                .transpose()?,
        ));
    }
    Ok(routes.into_iter().map(Arc::new).collect())
}

/// weir's own, where it listens at `origin`.
pub fn base_urls(config: &Config, origin: &str) -> BaseUrls<String> {
    let url = |provider: Provider| {
        format!(
            "{origin}{}",
            serving(config, provider).map_or("", |route| &route.path)
        )
    };
    let has_chatgpt = config.routes.iter().any(|route| route.path == CHATGPT_PATH);
    let chatgpt = if has_chatgpt {
        format!("{origin}{CHATGPT_PATH}")
    } else {
        String::new()
    };
    let google = if serving(config, Provider::Google).is_some_and(|route| route.is_bare) {
        origin.into()
    } else {
        url(Provider::Google)
    };
    BaseUrls {
        openai: url(Provider::OpenAi),
        anthropic: url(Provider::Anthropic),
        chatgpt,
        google,
    }
}

pub fn serving(config: &Config, provider: Provider) -> Option<&Arc<Route>> {
    let by_fit = |fit: Option<bool>| {
        config
            .routes
            .iter()
            .find(|route| route.is_for(provider) == fit)
    };
    let by_name = config
        .routes
        .iter()
        .find(|route| route.name == provider.name().to_lowercase());
    by_name
        .or_else(|| by_fit(Some(true)))
        .or_else(|| by_fit(None))
        .or(config.routes.first())
}

fn anthropic(url: &str) -> Result<Upstream> {
    upstream(
        "Anthropic",
        &format!(
            "{}/v1",
            url.trim().trim_end_matches('/').trim_end_matches("/v1")
        ),
    )
}

fn upstream(provider: &str, url: &str) -> Result<Upstream> {
    url.parse()
        .map_err(|problem| anyhow!("the base URL for {provider}: {problem}"))
}
