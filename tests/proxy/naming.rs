//! Who names a request's user and its tenant.

use crate::support::*;

const FACT: &str = "Lives in Lisbon.";

/// A weir that knows one fact of ann's. `top` is TOML for the top level.
async fn knowing_ann(top: &str, route: &str) -> (Weir, Upstream) {
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let weir = Weir::start(&format!("{top}\n{}", settings(&upstream, 4000, route)));
    weir.facts("POST", "?user=ann", FACT).await;
    (weir, upstream)
}

async fn is_ann(weir: &Weir, upstream: &Upstream, mut chat: Chat) -> bool {
    chat.user("Hello.").send(weir).await;
    upstream.last().system().contains(FACT)
}

fn chat() -> Chat {
    Chat::new(Api::Chat)
}

#[tokio::test]
async fn a_routes_header_is_the_only_source_of_the_name() {
    let (weir, upstream) = knowing_ann("", "user_header = 'X-Verified'").await;
    for (request, expected) in [
        (chat().header("x-verified", "ann").of("bob"), true),
        (chat().header("x-verified", "bob").of("ann"), false),
        (chat().of("ann"), false),
        (chat().with("user", json!("ann")), false),
    ] {
        assert_eq!(is_ann(&weir, &upstream, request).await, expected);
    }
}

#[tokio::test]
async fn a_personal_weir_names_only_the_nameless() {
    let (weir, upstream) = knowing_ann("user = 'ann'", "").await;
    let installation = Chat::new(Api::Messages)
        .header("user-agent", "claude-cli/2.1.358")
        .with("metadata", json!({"user_id": "a-device"}));
    for (request, expected) in [
        (chat(), true),
        (installation, true),
        (chat().of("bob"), false),
        (chat().with("user", json!("bob")), false),
    ] {
        assert_eq!(is_ann(&weir, &upstream, request).await, expected);
    }
}

#[tokio::test]
async fn a_routes_tenant_outlasts_a_token_and_keeps_users_apart() {
    let (weir, upstream) = knowing_ann("", "tenant = 'vertex'").await;
    let renewed = chat().header("authorization", "Bearer an-hour-later");
    assert!(is_ann(&weir, &upstream, renewed.clone().of("ann")).await);
    assert!(!is_ann(&weir, &upstream, renewed.of("bob")).await);
}

#[test]
fn a_routes_tenant_is_refused_where_strangers_could_reach_it() {
    let folder = tempfile::tempdir().unwrap();
    let config = "listen = '0.0.0.0:8484'\n[[routes]]\nupstream = 'http://127.0.0.1:1/v1'\n\
        tenant = 'vertex'";
    std::fs::write(folder.path().join("weir.toml"), config).unwrap();
    let error = run(folder.path(), &["check", "--config", "weir.toml"], &[]).unwrap_err();
    assert_contains!(error, "this tenant's data");
}
