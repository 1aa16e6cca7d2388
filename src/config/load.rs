//! Merges the sources of settings, and says which of them is at fault.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use figment::error::Kind;
use figment::providers::{Env, Format, Toml};
use figment::value::{Dict, Map, Value};
use figment::{Figment, Metadata, Profile, Provider};

use super::route::{BUDGET_RULE, SMALLEST_BUDGET};
use super::{Config, Route};
use crate::files::read_text;

/// Keys whose values are keywords, in any letter case.
const KEYWORD_KEYS: [&str; 7] = [
    "overview",
    "usage",
    "no_room",
    "user_messages",
    "api",
    "kinds",
    "log_format",
];
/// Keys that take a list, or one string with commas.
const LIST_KEYS: [&str; 8] = [
    "core_tools",
    "match_tags",
    "models",
    "keep",
    "exempt",
    "kinds",
    "allowed_hosts",
    "allowed_origins",
];

#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    /// Keys with their values as typed.
    pub flags: Vec<(&'static str, String)>,
    pub ignores_variables: bool,
    /// For commands that call no upstream, and so can do without its key.
    pub tolerates_missing_keys: bool,
    /// For settings that give no route.
    pub fallback_routes: Vec<Route>,
    pub serves_one_program: bool,
}

pub fn load(sources: &Sources) -> Result<Config> {
    let mut figment = Figment::new();
    if let Some(file) = &sources.file {
        let text = read_text(file).map_err(|problem| anyhow!(problem))?;
        let dict: Dict = Toml::from_str(&text).map_err(|error| {
            // The parser quotes the line, which may hold a key.
            let (before, after) = text.split_at(
                error
                    .span()
                    .map_or(0, |span| text.floor_char_boundary(span.start)),
            );
            let fix = match after
                .chars()
                .next()
                .filter(|found| !found.is_ascii() || *found == '\r')
            {
                Some(found) => format!("replace the character {found:?} there with a plain one"),
                None => {
                    r#"write key = value, with text such as "32k" or a URL in quotes"#.to_owned()
                }
            };
            let (line, problem) = (
                before.matches('\n').count() + 1,
                error.message().replace('\n', ", "),
            );
            anyhow!(
                "{}: line {line} is not valid TOML: {problem}; {fix}",
                file.display()
            )
        })?;
        figment = figment.merge(Layer {
            name: file.display().to_string(),
            dict,
        });
    }
    let variables = Env::prefixed("WEIR_").split("__");
    for (key, value) in variables
        .iter()
        .filter(|(_, value)| !sources.ignores_variables && !value.is_empty())
    {
        if super::variables::KEYS.contains(&key.as_str().split('.').next().unwrap_or_default()) {
            figment = figment.merge(Layer::one(
                format!("WEIR_{}", key.as_str().to_uppercase().replace('.', "__")),
                key.as_str(),
                value,
            ));
        }
    }
    for (key, value) in &sources.flags {
        figment = figment.merge(Layer::one(
            format!("--{}", key.replace('_', "-")),
            key,
            value.clone(),
        ));
    }
    let mut config: Config = figment.extract_lossy().map_err(explain)?;

    let source_of = |key: &str| {
        figment.find_metadata(key).map_or_else(
            || "the settings".to_owned(),
            |metadata| metadata.name.to_string(),
        )
    };
    let folder = sources
        .file
        .as_deref()
        .and_then(Path::parent)
        .unwrap_or(Path::new(""));
    let is_in_file = |key: &str| {
        sources
            .file
            .as_ref()
            .is_some_and(|file| file.display().to_string() == source_of(key))
    };
    for (key, path) in [
        ("data_dir", &mut config.data_dir),
        ("ca_file", &mut config.ca_file),
        ("tls_cert", &mut config.tls_cert),
        ("tls_key", &mut config.tls_key),
    ] {
        *path = path
            .take()
            .map(|path| match (path.strip_prefix("~"), dirs::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ if is_in_file(key) => folder.join(path),
                _ => path,
            });
    }
    if config.tls_cert.is_some() != config.tls_key.is_some() {
        return Err(anyhow!(
            "`tls_cert` and `tls_key` go together, and only one of them is set"
        ));
    }
    config.user = config.user.filter(|user| !user.is_empty());
    if config
        .admin_token
        .as_ref()
        .is_some_and(|token| token.expose().trim().is_empty())
    {
        return Err(anyhow!(
            "{}: key `admin_token`: it is empty; set one, or leave the key out to have one made",
            source_of("admin_token")
        ));
    }
    for (key, tokens) in [
        ("budget", config.budget.map(|budget| budget.0)),
        (
            "history",
            config.history.and_then(crate::units::History::tokens),
        ),
    ] {
        if tokens.is_some_and(|tokens| tokens < SMALLEST_BUDGET) {
            return Err(anyhow!("{}: key `{key}`: {BUDGET_RULE}", source_of(key)));
        }
    }
    if config.limits.buffered.0 < config.limits.body.0 {
        return Err(anyhow!(
            "{}: key `limits.buffered`: it must be at least `limits.body`",
            source_of("limits")
        ));
    }

    let mut routes: Vec<(Option<usize>, Route)> = config
        .routes
        .drain(..)
        .map(Arc::unwrap_or_clone)
        .enumerate()
        .map(|(index, route)| (Some(index), route))
        .collect();
    let mut comes_first = false;
    if let Some(upstream) = config.upstream.clone() {
        let mut lacking = routes
            .iter_mut()
            .filter(|(_, route)| route.upstream.origin().is_empty())
            .peekable();
        if lacking.peek().is_some() {
            lacking.for_each(|(_, route)| route.upstream = upstream.clone());
        } else {
            // Beside other routes it keeps to `/v1`, and so takes none of their requests.
            let mut route = Route::to(upstream.clone());
            route.is_bare = routes.is_empty() && !upstream.has_path();
            routes.insert(
                if is_in_file("upstream") {
                    routes.len()
                } else {
                    0
                },
                (None, route),
            );
            comes_first = !is_in_file("upstream");
        }
    }
    if routes.is_empty() {
        routes.extend(
            sources
                .fallback_routes
                .iter()
                .map(|route| (None, route.clone())),
        );
    }
    config.serves_one_program = sources.serves_one_program;
    for (index, mut route) in routes {
        route
            .resolve(&config, folder, sources.tolerates_missing_keys)
            .map_err(|(key, problem)| match index {
                Some(index) => anyhow!(
                    "{}: key `routes.{index}.{key}`: {problem}",
                    source_of("routes")
                ),
                None => anyhow!("{}: key `{key}`: {problem}", source_of(&key)),
            })?;
        config.routes.push(Arc::new(route));
    }
    if config.embeddings.is_given()
        && !config.routes.is_empty()
        && config.routes.iter().all(|route| route.embedder.is_none())
    {
        return Err(anyhow!(
            "{}: key `embeddings`: they serve memory alone; add --memory",
            source_of("embeddings")
        ));
    }
    if let Some((added, others)) = config.routes.split_first().filter(|_| comes_first) {
        let overlaps = |route: &Route| {
            route
                .rest_of(&added.path)
                .or(added.rest_of(&route.path))
                .is_some()
        };
        if let Some(guarded) = others
            .iter()
            .find(|route| !route.clients.is_empty() && overlaps(route))
        {
            let (flag, file, name) = (source_of("upstream"), source_of("routes"), &guarded.name);
            return Err(anyhow!(
                "{flag} would take the requests of the route `{name}` in {file}, without asking for its client keys; \
                 leave {flag} out, or change that route's `upstream`"
            ));
        }
    }
    Ok(config)
}

fn explain(error: figment::Error) -> anyhow::Error {
    let source = error
        .metadata
        .as_ref()
        .map_or("the settings", |metadata| &metadata.name);
    let problem = match &error.kind {
        Kind::UnknownField(_, known) => {
            format!("weir has no such key; use one of {}", known.join(", "))
        }
        Kind::UnknownVariant(found, known) => {
            format!("`{found}` is not a choice; use one of {}", known.join(", "))
        }
        Kind::MissingField(key) => format!("add the key `{key}`"),
        Kind::InvalidType(_, expected) if expected == "a sequence" => {
            "it is a list; start each entry with double brackets, as in [[routes]]".into()
        }
        Kind::InvalidType(_, expected) => format!("the value has the wrong type; write {expected}"),
        other => other.to_string(),
    };
    anyhow!("{source}: key `{}`: {problem}", error.path.join("."))
}

/// Settings under the name of their source.
struct Layer {
    name: String,
    dict: Dict,
}

impl Layer {
    fn one(name: String, key: &str, value: String) -> Self {
        Self {
            name,
            dict: figment::util::nest(key, value.into())
                .into_dict()
                .unwrap_or_default(),
        }
    }
}

impl Provider for Layer {
    fn metadata(&self) -> Metadata {
        Metadata::named(self.name.clone())
    }

    fn data(&self) -> Result<Map<Profile, Dict>, figment::Error> {
        Ok(Profile::Default.collect(normalise_table(self.dict.clone())))
    }
}

fn normalise_table(table: Dict) -> Dict {
    let keyed = table
        .into_iter()
        .map(|(key, value)| (key.to_lowercase().replace('-', "_"), value));
    keyed
        .map(|(key, value)| {
            (
                key.clone(),
                normalise(&key, value, LIST_KEYS.contains(&&*key)),
            )
        })
        .collect()
}

fn normalise(key: &str, value: Value, wants_list: bool) -> Value {
    match value {
        Value::Dict(tag, table) => Value::Dict(tag, normalise_table(table)),
        Value::Array(tag, items) => Value::Array(
            tag,
            items
                .into_iter()
                .map(|item| normalise(key, item, false))
                .collect(),
        ),
        Value::String(tag, text) if wants_list => Value::Array(
            tag,
            text.split(',')
                .map(|item| normalise(key, item.into(), false))
                .collect(),
        ),
        Value::String(tag, text) if key == "embeddings" => {
            let key = if text.contains(['/', '\\']) {
                "folder"
            } else {
                "model"
            };
            Value::Dict(
                tag,
                Dict::from([(key.to_owned(), Value::String(tag, text.trim().to_owned()))]),
            )
        }
        Value::String(tag, text) if KEYWORD_KEYS.contains(&key) => {
            Value::String(tag, text.trim().to_lowercase())
        }
        Value::String(tag, text) if key != "user" => Value::String(tag, text.trim().to_owned()),
        other => other,
    }
}
