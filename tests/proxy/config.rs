//! Settings, as `weir check` reports them.

use crate::support::*;

const ROUTE: &str = "[[routes]]\nupstream = 'http://127.0.0.1:1/v1'\n";

fn check(
    file: impl AsRef<[u8]>,
    flags: &[&str],
    variables: &[(&str, &str)],
) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("my.toml"), file).unwrap();
    run(
        folder.path(),
        &[&["check", "--config", "my.toml"], flags].concat(),
        variables,
    )
    .map(|out| out.lines().skip(1).collect())
}

#[test]
fn every_example_loads() {
    let files: Vec<_> = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert_ge!(files.len(), 5);
    for file in files {
        check(
            std::fs::read(&file).unwrap(),
            &[],
            &[("OPENAI_API_KEY", "k"), ("APP_KEY", "a")],
        )
        .unwrap_or_else(|error| panic!("{file:?}: {error}"));
    }
}

#[test]
fn the_documented_defaults_are_valid_settings() {
    let page = include_str!("../../docs/configuration.md");
    let examples: Vec<&str> = page
        .split("```toml\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap())
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        check(example, &[], &[("OPENAI_API_KEY", "k"), ("APP_KEY", "a")]).unwrap();
    }
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let file = format!("budget = 1000\n{ROUTE}{ROUTE}path = '/own'\nbudget = 5000");
    let variables = [
        ("WEIR_BUDGET", "2k"),
        ("WEIR_USER", "007"),
        ("WEIR_LEARN_FACTS", "true"),
        ("WEIR_PORT", "tcp://set-by-kubernetes"),
    ];
    assert_contains!(
        check(&file, &[], &[]).unwrap(),
        "budget 1,000; overview model"
    );
    assert_contains!(
        check(&file, &[], &variables).unwrap(),
        "budget 2,000; overview model; learns facts"
    );
    let out = check(
        &file,
        &["--budget", "3000", "--overview", "extract"],
        &variables,
    )
    .unwrap();
    assert_contains!(out, "budget 3,000; overview extract");
    assert_contains!(out, "budget 5,000");
}

#[test]
fn a_file_works_as_people_save_and_type_it() {
    let clean = "[[routes]]\npath = \"/v1\"\nupstream = \"https://example.com/v1\"\n\
        budget = 32000\noverview = \"extract\"\nmodels = [\"a\"]\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let typed = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace("32000", "\"32K\""),
        clean.replace("32000", "\"32,000\""),
        clean
            .replace("/v1", "/v1/")
            .replace("https://example", " HTTPS://Example"),
        clean
            .replace("extract", "Extract")
            .replace("budget", "Budget")
            .replace("[\"a\"]", "\"a\""),
    ];
    for variant in typed.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(check(variant, &[], &[]), check(clean, &[], &[]));
    }
}

#[test]
fn an_error_names_the_file_the_key_and_the_fix() {
    for (more, key, fix) in [
        ("budgit = 1", "routes.0.budgit", "budget"),
        ("budget = 32.000", "routes.0.budget", "\"32k\""),
        ("budget = 199", "routes.0.budget", "at least 200"),
        ("budget = 32k", "line 3", "quotes"),
        ("budget = “32k”", "line 3", "replace the character '“'"),
        ("overview = 'llm'", "routes.0.overview", "model, extract"),
        (
            "compaction.trigger = 90",
            "routes.0.compaction.trigger",
            "\"25%\"",
        ),
        (
            "compaction.target = '95%'",
            "routes.0.compaction.target",
            "below",
        ),
        ("writer.wait = 5", "routes.0.writer.wait", "\"30s\""),
        (
            "api_key_env = 'NOT_SET'",
            "routes.0.api_key_env",
            "export it",
        ),
        (
            "[[routes]]\nupstream = 'api.openai.com/v1'",
            "routes.1.upstream",
            "https://",
        ),
        (
            "[[routes]]\nupstream = 'https://a.example/v1/chat/completions'",
            "routes.1.upstream",
            "leave out",
        ),
        ("[[routes]]", "routes.1.upstream", "add a line"),
    ] {
        let error = check(format!("{ROUTE}{more}"), &[], &[]).unwrap_err();
        for part in ["my.toml", key, fix] {
            assert_contains!(error, part);
        }
    }
}

#[test]
fn an_error_in_a_variable_names_the_variable() {
    assert_contains!(
        check(ROUTE, &[], &[("WEIR_BUDGET", "lots")]).unwrap_err(),
        "WEIR_BUDGET"
    );
}

#[test]
fn an_empty_file_asks_for_an_upstream() {
    assert_contains!(check("", &[], &[]).unwrap_err(), "--upstream");
}

#[test]
fn a_held_key_is_not_lent_to_all_comers() {
    let file = format!("{ROUTE}api_key_env = 'KEY'\n");
    let key = [("KEY", "sk-held")];
    assert!(check(&file, &[], &key).is_ok());
    assert_contains!(
        check(&file, &["--listen", "0.0.0.0:8484"], &key).unwrap_err(),
        "[[routes.clients]]"
    );
    assert!(
        check(
            file + "clients = [{tenant = 'a', key = 'k'}]",
            &["--listen", "0.0.0.0:8484"],
            &key
        )
        .is_ok()
    );
}

#[test]
fn a_variable_that_seems_meant_for_weir_gets_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    for (name, advice) in [
        ("WEIR_BUGDET", "did you mean WEIR_BUDGET?"),
        ("WEIR_UPSTREAM_URL", "did you mean WEIR_UPSTREAM?"),
        ("WEIR_ARCHIVE", "`archive` is a key of a route"),
        (
            "WEIR_COMPACTION__TARGET",
            "`compaction` is a key of a route",
        ),
        ("WEIR_LIMITS_BODY", "WEIR_LIMITS__BODY"),
        ("WEIR_PORT", ""),
        ("WEIR_PORT_8484_TCP", ""),
        ("WEIR_SERVICE_HOST", ""),
        ("WEIR_OBSERVE", ""),
    ] {
        let mut weir = crate::support::weir::command(folder.path());
        let output = weir
            .args(["check", "--upstream", "http://127.0.0.1:1"])
            .env(name, "true")
            .output()
            .unwrap();
        let warning = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{name}: {warning}");
        assert_contains!(warning, advice, "{name}");
        assert_eq!(warning.is_empty(), advice.is_empty(), "{name}: {warning}");
    }
}

#[test]
fn a_token_is_made_only_on_request() {
    let folder = tempfile::tempdir().unwrap();
    assert_contains!(
        run(folder.path(), &["token"], &[]).unwrap_err(),
        "--data-dir"
    );
    assert!(!folder.path().join("data").exists());
    let made = run(folder.path(), &["token", "--create"], &[]).unwrap();
    assert_eq!(run(folder.path(), &["token"], &[]), Ok(made));
}
