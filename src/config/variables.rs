//! Which `WEIR_*` variables weir reads, and what to say of the others.

use figment::Figment;
use figment::error::Kind;

use super::Route;

/// The keys that have a variable. Others are left alone: Kubernetes sets `WEIR_PORT` and more for a service named weir.
pub const KEYS: [&str; 26] = [
    "listen",
    "tls_cert",
    "tls_key",
    "upstream",
    "budget",
    "history",
    "keep_warm",
    "holdout",
    "usage",
    "overview",
    "learn_facts",
    "memory",
    "defer_tools",
    "embeddings",
    "observe",
    "price",
    "user",
    "data_dir",
    "store",
    "admin_token",
    "allowed_hosts",
    "allowed_origins",
    "ca_file",
    "log_format",
    "limits",
    "retention",
];
/// Variables that are no keys.
const OTHERS: [&str; 4] = ["config", "log", "key", "run"];

/// A warning for each variable that seems to be meant for weir, and has no effect.
pub fn ignored_variables() -> Vec<String> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names
        .filter_map(|name| Some(format!("{name} is ignored: {}", advice(&name)?)))
        .collect()
}

fn advice(name: &str) -> Option<String> {
    let typed = name.to_lowercase().strip_prefix("weir_")?.to_owned();
    let key = typed.split("__").next().unwrap_or_default();
    let real = || KEYS.iter().chain(&OTHERS).copied();
    if real().any(|known| known == key) {
        return None;
    }
    let opens = |known: &str| {
        key.strip_prefix(known)
            .and_then(|rest| rest.strip_prefix('_'))
    };
    let is_near =
        |known: &&str| strsim::damerau_levenshtein(key, known) <= (known.len() / 3).min(2);
    let of_route = route_keys();
    if let Some((table, rest)) = ["limits", "retention"]
        .into_iter()
        .find_map(|table| Some((table, opens(table)?)))
    {
        Some(format!(
            "a key in a table takes two underscores, as in {}",
            format!("WEIR_{table}__{rest}").to_uppercase()
        ))
    } else if let Some(known) = of_route.iter().find(|known| **known == key) {
        Some(format!(
            "`{known}` is a key of a route; set it under [[routes]] in a config file"
        ))
    } else if let Some(known) = real()
        .find(is_near)
        .or_else(|| real().find(|known| opens(known).is_some()))
    {
        Some(format!("did you mean WEIR_{}?", known.to_uppercase()))
    } else {
        let known = of_route
            .iter()
            .chain(&["routes"])
            .find(|known| is_near(known) || opens(known).is_some())?;
        Some(format!(
            "`{known}` can be set only in a config file, under [[routes]]"
        ))
    }
}

/// serde lists them when it meets an unknown one.
fn route_keys() -> &'static [&'static str] {
    match Figment::from(("?", 0))
        .extract::<Route>()
        .map_err(|error| error.kind)
    {
        Err(Kind::UnknownField(_, keys)) => keys,
        _ => &[],
    }
}
