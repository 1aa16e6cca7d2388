//! The calls that weir makes for itself: with whose leave, and on which terms.

use crate::support::*;

crate::in_written_formats!(jobs_keep_the_terms_of_storage_and_billing);

const NOTES: &str = "## Goal\n- Cross the river.";
/// JSON Web Tokens whose issuers are `https://auth.openai.com` and `https://sts.windows.net/x`.
const CHATGPT_TOKEN: &str =
    "Bearer eyJhbGciOiJub25lIn0.eyJpc3MiOiJodHRwczovL2F1dGgub3BlbmFpLmNvbSJ9.x";
const AZURE_TOKEN: &str =
    "Bearer eyJhbGciOiJub25lIn0.eyJpc3MiOiJodHRwczovL3N0cy53aW5kb3dzLm5ldC94In0.x";

/// With the default for `overview`, unless `route` has one.
async fn start(route: &str) -> (Weir, Upstream) {
    let upstream = Upstream::start(|_| Answer::say(NOTES)).await;
    let config = format!(
        "[[routes]]\nupstream = '{}/v1'\nbudget = 8000\n{route}",
        upstream.url
    );
    let folder = std::sync::Arc::new(tempfile::tempdir().unwrap());
    (
        Weir::start_in(folder, &config, &[("WRITER_KEY", "sk-writer")]),
        upstream,
    )
}

/// Sends a history of so many turns, and lets its jobs end. Eight nearly fill the room, and thirty
/// need a transcript.
async fn send_turns(weir: &Weir, chat: &Chat, turns: usize) {
    chat.clone()
        .talk(turns, 750)
        .user("Go on.")
        .send(weir)
        .await;
    weir.finish_jobs().await;
}

async fn jobs_keep_the_terms_of_storage_and_billing(api: Api) {
    let terms = match api {
        Api::Messages => json!({
            "billing_policy": {"bill_to": "user_profile"},
            "service_tier": "standard_only",
            "metadata": {"user_id": "ann"},
        }),
        _ => json!({
            "store": false,
            "service_tier": "flex",
            "prompt_cache_retention": "in_memory",
            "metadata": {"note": "long ".repeat(500)},
            "provider": {"zdr": true},
        }),
    };
    let terms = terms.as_object().unwrap();
    let mut chat = Chat::new(api).header("openai-project", "p1");
    for (key, value) in terms {
        chat = chat.with(key, value.clone());
    }
    for turns in [8, 30] {
        let (weir, upstream) = start("").await;
        send_turns(&weir, &chat, turns).await;
        assert!(!upstream.jobs().is_empty());
        for job in upstream.jobs() {
            assert_eq!(job.header("openai-project"), "p1");
            for (key, value) in terms {
                assert_eq!(job.body[key], *value, "{key} after {turns} turns");
            }
        }
    }
}

#[tokio::test]
async fn a_writer_elsewhere_gets_only_the_opt_out_and_only_if_it_knows_it() {
    let writer = Upstream::start(|job| match job.body.get("store") {
        Some(_) => Answer::error(422, "store: Extra inputs are not permitted"),
        None => Answer::say(NOTES),
    })
    .await;
    let (weir, _upstream) = start(&format!("writer.upstream = '{}'", writer.url)).await;
    let chat = Chat::new(Api::Responses)
        .with("store", json!(false))
        .with("service_tier", json!("flex"));
    send_turns(&weir, &chat, 8).await;
    let jobs = writer.jobs();
    assert_eq!(jobs[0].body["store"], false);
    assert_eq!(jobs[0].body.get("service_tier"), None);
    assert_eq!(jobs.last().unwrap().body.get("store"), None);
}

#[tokio::test]
async fn a_subscriptions_token_makes_no_job_unless_that_was_asked_for() {
    let claude = ("authorization", "Bearer sk-ant-oat01-x");
    for (route, (name, value), has_jobs) in [
        ("", claude, false),
        ("", ("authorization", CHATGPT_TOKEN), false),
        ("", ("chatgpt-account-id", "x"), false),
        ("", ("authorization", AZURE_TOKEN), true),
        ("overview = 'model'", claude, true),
        ("writer.api_key_env = 'WRITER_KEY'", claude, true),
    ] {
        let (weir, upstream) =
            start(&format!("learn_facts = true\nfacts.idle = '10ms'\n{route}")).await;
        send_turns(
            &weir,
            &Chat::new(Api::Chat).of("ann").header(name, value),
            30,
        )
        .await;
        assert_eq!(!upstream.jobs().is_empty(), has_jobs, "{route} {value}");
    }
}

#[tokio::test]
async fn a_subscriptions_token_looks_up_no_model() {
    for (token, is_listed) in [("Bearer sk-key", true), ("Bearer sk-ant-oat01-x", false)] {
        let (weir, upstream) = plain(8000, "").await;
        upstream.list_models(json!({"data": [{"id": "m", "max_model_len": 3000}]}));
        send_turns(
            &weir,
            &Chat::new(Api::Chat).header("authorization", token),
            6,
        )
        .await;
        assert_eq!(upstream.last().tokens() <= 3000, is_listed, "{token}");
    }
}
