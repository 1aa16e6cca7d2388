//! weir under strain: background spend, stalled clients, broken
//! streams, a drain.

use fastrand::Rng;
use tokio::io::AsyncWriteExt;

use crate::support::weir::raw_exchange;
use crate::support::*;

crate::in_written_formats!(
    jobs_spend_no_more_than_they_earn,
    a_broken_stream_is_logged_as_failed
);

const WRITES: &str = "overview = 'model'";

fn writer(seen: &Seen) -> Answer {
    Answer::say(if seen.purpose() == "overview" {
        "## Key facts: APPEND\n- It was checked."
    } else {
        "ok"
    })
}

#[derive(Clone, Copy, Debug)]
enum Habit {
    Appends,
    RewritesTail,
    Slides,
    Forks,
    Regenerates,
    Masks,
}

/// The history of `length` steps that a client with this habit sends.
fn request(api: Api, habit: Habit, length: usize, random: &mut Rng) -> Chat {
    let mut chat = Chat::agent(api).of("ann");
    let first = if matches!(habit, Habit::Slides) {
        length - 12
    } else {
        0
    };
    let fork = if matches!(habit, Habit::Forks) {
        random.usize(8..length)
    } else {
        length
    };
    for nth in first..length {
        let seed = match habit {
            Habit::Regenerates if nth + 1 == length => random.usize(1000..9000),
            _ if nth >= fork => nth + 1000 * length,
            _ => nth,
        };
        let is_masked = matches!(habit, Habit::Masks) && nth + 6 < length;
        let output = if is_masked {
            "(masked)".into()
        } else {
            words(seed, 200)
        };
        chat.user(&words(seed + 500, 150))
            .step("ls", &[&output])
            .reply(&Turn::say(&words(seed + 700, 100)));
    }
    let context = if matches!(habit, Habit::RewritesTail) {
        words(random.usize(..9000), 200)
    } else {
        String::new()
    };
    chat.user(&(context + &words(length + 500, 150)));
    chat
}

async fn jobs_spend_no_more_than_they_earn(api: Api) {
    const ALLOWANCE: usize = 5000;
    let route =
        format!("{WRITES}\nlearn_facts = true\nfacts.idle = '0s'\nwriter.allowance = {ALLOWANCE}");
    for habit in [
        Habit::Appends,
        Habit::RewritesTail,
        Habit::Slides,
        Habit::Forks,
        Habit::Regenerates,
        Habit::Masks,
    ] {
        let (weir, upstream) = scripted(4000, &route, writer).await;
        let mut random = Rng::with_seed(7);
        let mut forwarded = 0;
        for length in 12..26 {
            let reply = request(api, habit, length, &mut random).send(&weir).await;
            forwarded += reply
                .header("x-weir-tokens-forwarded")
                .parse::<usize>()
                .unwrap();
            weir.finish_jobs().await;
            let spent: usize = upstream.jobs().iter().map(Seen::tokens).sum();
            assert_le!(
                spent,
                ALLOWANCE + forwarded / 2,
                "{habit:?}: {spent} for {forwarded} forwarded"
            );
        }
        assert!(!upstream.jobs().is_empty(), "{habit:?}");
    }
}

#[tokio::test]
async fn notes_that_are_never_used_are_not_bought_again() {
    let (weir, upstream) = scripted(4000, WRITES, writer).await;
    for length in 12..22 {
        request(Api::Chat, Habit::Slides, length, &mut Rng::with_seed(0))
            .send(&weir)
            .await;
        weir.finish_jobs().await;
    }
    assert_eq!(weir.metric("weir_jobs_total").await, 2.0);
    assert_eq!(
        weir.metric(r#"weir_jobs_skipped_total{purpose="overview",reason="notes_unused"}"#)
            .await,
        8.0
    );
    let jobs = upstream.jobs().len();
    let mut other = Chat::new(Api::Chat).header("authorization", "Bearer sk-other");
    other.talk(30, 200).ask(&weir, "Next.").await;
    eventually("another tenant's job runs", async || {
        upstream.jobs().len() > jobs
    })
    .await;
}

#[tokio::test]
async fn a_writer_that_ignores_the_format_is_asked_three_times() {
    let (weir, _upstream) = plain(3000, WRITES).await;
    let mut chat = Chat::new(Api::Chat);
    for turn in 0..40 {
        chat.ask(&weir, &words(turn, 400)).await;
        weir.finish_jobs().await;
    }
    assert_eq!(weir.metric("weir_jobs_total").await, 3.0);
    assert_gt!(
        weir.metric(r#"weir_jobs_skipped_total{purpose="overview",reason="bad_writer"}"#)
            .await,
        0.0
    );
}

#[tokio::test]
async fn forks_of_one_history_share_a_job() {
    let (weir, _upstream) = scripted(4000, WRITES, writer).await;
    for fork in 0..5 {
        Chat::new(Api::Chat)
            .talk(30, 200)
            .ask(&weir, &format!("Question {fork}"))
            .await;
        weir.finish_jobs().await;
    }
    assert_eq!(weir.metric("weir_jobs_total").await, 1.0);
    assert_eq!(weir.metric("weir_jobs_skipped_total").await, 0.0);
}

#[tokio::test]
async fn a_tenant_with_stalled_jobs_leaves_slots_to_another() {
    let stalls = |seen: &Seen| match seen.purpose() {
        "overview" if seen.header("authorization") == "Bearer sk-busy" => Answer::Hang,
        _ => writer(seen),
    };
    let (weir, upstream) = scripted(3000, WRITES, stalls).await;
    let start = async |key: &str, nth: usize| {
        let mut chat = Chat::new(Api::Chat).header("authorization", key);
        chat.ask(&weir, &words(nth, 1200)).await;
        chat.ask(&weir, &words(nth + 100, 1200)).await;
    };
    for nth in 0..20 {
        start("Bearer sk-busy", nth).await;
    }
    start("Bearer sk-quiet", 0).await;
    eventually("the other tenant's job ends", async || {
        weir.metric("weir_jobs_total").await == 1.0
    })
    .await;
    assert_eq!(upstream.jobs().len(), 8 + 1);
}

#[tokio::test]
async fn a_drain_runs_the_jobs_that_wait_for_idleness() {
    let fact = r#"{"kind":"profile","text":"Is vegan.","quote":"I am vegan"}"#;
    let learns = move |seen: &Seen| {
        Answer::say(if seen.purpose() == "facts" {
            fact
        } else {
            "ok"
        })
    };
    let (mut weir, _upstream) =
        scripted(4000, "learn_facts = true\nfacts.idle = '1h'", learns).await;
    Chat::new(Api::Chat)
        .of("ann")
        .ask(&weir, "I am vegan, so what shall I cook?")
        .await;
    weir.signal("TERM");
    eventually("weir ends", async || weir.has_ended()).await;
    weir.crash_and_restart();
    assert_eq!(weir.fact_texts("ann").await, ["Is vegan."]);
}

#[tokio::test]
async fn a_client_that_stops_reading_gives_its_memory_back() {
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let limits = "limits = { body = '100KiB', buffered = '100KiB', body_idle = '300ms' }";
    let weir = Weir::start(&format!("{limits}\n{}", settings(&upstream, 4000, "")));
    let event = format!(
        "data: {}\n\n",
        json!({"choices": [{"index": 0, "delta": {"content": "x".repeat(100_000)}}]})
    );
    upstream.answer([Answer::events(&vec![event; 300])]);
    let mut chat = Chat::agent(Api::Chat);
    let body = chat
        .talk(40, 300)
        .user("Go.")
        .clone()
        .streaming(true)
        .body()
        .to_string();
    assert_gt!(body.len(), 51 << 10);
    let mut stalled = tokio::net::TcpStream::connect(&weir.address).await.unwrap();
    let head = format!(
        "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}",
        body.len()
    );
    stalled
        .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
        .await
        .unwrap();
    weir.logged("status=200").await;
    eventually("there is memory again", async || {
        chat.try_send(&weir).await.status == 200
    })
    .await;
}

async fn a_broken_stream_is_logged_as_failed(api: Api) {
    let (weir, upstream) = plain(4000, "").await;
    let events = Turn::say("Hello there.").events(api, "id1", &json!({}));
    let error =
        "event: error\ndata: {\"type\":\"error\",\"error\":{\"message\":\"overloaded\"}}\n\n"
            .to_owned();
    let streams = [
        (events.clone(), 0),
        (events[..1].to_vec(), 1),
        (vec![events[0].clone(), error], 1),
    ];
    let mut requests = 0;
    let mut failures = 0;
    for mut chat in [Chat::new(api), Chat::agent(api)] {
        let chat = chat.user("Hi.").clone().streaming(true);
        for (events, fails) in &streams {
            upstream.answer([Answer::events(events)]);
            weir.request("POST", api.path(), &[], chat.body().to_string())
                .await;
            requests += 1;
            failures += fails;
            eventually("it is logged", async || {
                weir.log().matches("status=200").count() == requests
            })
            .await;
            assert_eq!(
                weir.log().matches("failed=true").count(),
                failures,
                "{}",
                weir.log()
            );
        }
    }
}

#[tokio::test]
async fn headers_may_take_64_kib() {
    let (weir, _upstream) = plain(4000, "").await;
    for (length, status) in [(63 << 10, "200"), (65 << 10, "431"), (200 << 10, "431")] {
        let head = format!(
            "host: localhost\r\nconnection: close\r\nx-large: {}",
            "a".repeat(length)
        );
        let answer = raw_exchange(
            &weir.address,
            &format!("GET /_weir/metrics HTTP/1.1\r\n{head}\r\n\r\n"),
        )
        .await;
        assert_starts_with!(answer, &format!("HTTP/1.1 {status}"), "{length}");
    }
}
