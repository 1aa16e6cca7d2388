//! The direction of the modules, as `docs/architecture.md` gives it.

use std::path::{Path, PathBuf};

use regex::Regex;

/// Each module may use only those before it.
const ORDER: [&str; 25] = [
    "system",
    "json",
    "text",
    "units",
    "files",
    "secret",
    "tls",
    "work",
    "model",
    "cost",
    "agents",
    "engine",
    "wire",
    "db",
    "http",
    "state",
    "upstream",
    "telemetry",
    "config",
    "jobs",
    "proxy",
    "admin",
    "server",
    "replay",
    "cli",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect(),
        Err(_) => path
            .extension()
            .filter(|extension| *extension == "rs")
            .map(|_| path.to_owned())
            .into_iter()
            .collect(),
    }
}

/// Each file with its module and its code.
fn modules() -> Vec<(String, PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let described = |file: PathBuf| {
        let top = file
            .strip_prefix(&root)
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs")
            .to_owned();
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect::<Vec<_>>()
            .join("\n");
        (top, file, code)
    };
    sources(&root)
        .into_iter()
        .map(described)
        .filter(|(top, ..)| !["lib", "main", "fuzz"].contains(&&**top))
        .collect()
}

fn used(code: &str) -> Vec<&str> {
    let paths = Regex::new(r"crate::(\{[^;]*|\w+)").unwrap();
    let names = paths
        .captures_iter(code)
        .flat_map(|found| found.get(1).unwrap().as_str().split([',', '{']));
    names
        .filter_map(|name| name.trim().split([':', '}']).next())
        .filter(|name| ORDER.contains(name))
        .collect()
}

#[test]
fn modules_depend_one_way() {
    let place = |module: &str| {
        ORDER
            .iter()
            .position(|known| *known == module)
            .unwrap_or_else(|| panic!("{module} has no layer"))
    };
    assert_eq!(
        used("use crate::{state, text::x};\ncrate::db::y"),
        ["state", "text", "db"]
    );
    for (module, file, code) in modules() {
        for other in used(&code) {
            assert!(
                place(other) <= place(&module),
                "{} uses {other}, which stands above it",
                file.display()
            );
            let is_sideways = ["wire", "db"].contains(&&*module)
                && ["engine", "wire"].contains(&other)
                && other != module;
            assert!(
                !is_sideways,
                "{} uses {other}, which stands beside it",
                file.display()
            );
        }
    }
}

#[test]
fn the_engine_knows_no_runtime_socket_file_or_clock() {
    let outside = Regex::new(
        r"\b(tokio|hyper|moka|rusqlite|tracing|async fn|await|std::(fs|net|thread)|(Instant|SystemTime|Timestamp)::now)\b",
    )
    .unwrap();
    for (_, file, code) in modules()
        .into_iter()
        .filter(|(module, ..)| ["engine", "model"].contains(&&**module))
    {
        assert!(
            outside.find(&code).is_none(),
            "{} uses {:?}",
            file.display(),
            outside.find(&code)
        );
        assert!(!code.contains("agents::launch"), "{}", file.display());
        assert!(
            used(&code).iter().all(|other| [
                "engine", "agents", "cost", "model", "text", "json", "units"
            ]
            .contains(other)),
            "{}",
            file.display()
        );
    }
}

/// Each of the engine's modules may use only those before it.
const ENGINE_ORDER: &str = "policy settings summaries dates relevance catalog fingerprint limits agents preview facts memory overview state recall tools retry \
    calls tool_loop pinning unasked plan forecast economy decide schedule turn resume mode tests";

#[test]
fn the_engine_depends_one_way_too() {
    let place = |module: &str| ENGINE_ORDER.split(' ').position(|known| known == module);
    let mut edges = 0;
    for (_, file, code) in modules()
        .into_iter()
        .filter(|(module, file, _)| module == "engine" && !file.ends_with("engine/mod.rs"))
    {
        let path = file.to_str().unwrap().rsplit_once("src/engine/").unwrap().1;
        let own = path.split(['/', '.']).next().unwrap();
        // Below a folder's own file, `super` is that folder.
        let is_at_top = !path.contains('/') || path.ends_with("/mod.rs");
        let paths = Regex::new(if is_at_top {
            r"(?:engine|super)::(\{[^;]*|\w+)"
        } else {
            r"engine::(\{[^;]*|\w+)"
        })
        .unwrap();
        let names = paths
            .captures_iter(&code)
            .flat_map(|found| found.get(1).unwrap().as_str().split([',', '{']));
        for name in names.filter_map(|name| name.trim().split([':', '}']).next()) {
            let other = match name {
                "Decision" | "NeedsNotes" => "decide",
                "Mode" => "mode",
                module => module,
            };
            edges += usize::from(place(other).is_some());
            assert!(
                place(other) <= Some(place(own).unwrap_or_else(|| panic!("{own} has no place"))),
                "{path} uses {other}"
            );
        }
    }
    assert!(edges > 50);
}
