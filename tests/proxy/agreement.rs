//! `weir replay` and a live weir agree: for the same requests they forward the same bodies, and
//! book the same cost. Each case is a seed, which a failure names.

use fastrand::Rng;

use crate::support::*;

crate::in_written_formats!(replay_decides_and_books_as_a_live_weir_does);

const POLICIES: [&str; 4] = [
    "budget = 4000",
    "budget = 9000",
    "history = 5000",
    "history = 'auto'",
];
/// How many of a run's requests are compared body for body. The totals cover all of them.
const BODIES_COMPARED: usize = 3;

async fn replay_decides_and_books_as_a_live_weir_does(api: Api) {
    for seed in 0..generated_cases() as usize * 2 {
        let mut random = Rng::with_seed((seed * 3 + api as usize) as u64);
        let policy = POLICIES[seed % POLICIES.len()];
        let upstream = Upstream::start(without_usage).await;
        let weir = Weir::start(&format!(
            "overview = 'extract'\n[[routes]]\nupstream = '{}/v1'\n{policy}",
            upstream.url
        ));
        let case = format!("seed {seed}, {policy}");

        // Under `auto`, only a long history repays a cut.
        let size = if policy.contains("auto") { 5000 } else { 900 };
        let requests = generated_run(api, size, &mut random);
        let mut recording = String::new();
        let mut forwarded = Vec::new();
        for request in &requests {
            request.send(&weir).await;
            forwarded.push(upstream.last().body);
            recording += &format!("{}\n", request.body());
        }
        std::fs::write(weir.file("run.jsonl"), recording).unwrap();
        let replay = |flag: &str| -> Value {
            serde_json::from_str(&weir.run(&["replay", "run.jsonl", flag]).unwrap()).unwrap()
        };

        for _ in 0..BODIES_COMPARED {
            let nth = random.usize(requests.len() / 2..requests.len());
            assert_eq!(
                replay(&format!("--show={}", nth + 1)),
                forwarded[nth],
                "request {nth}, {case}"
            );
        }
        let replayed = replay("--json");
        let booked = totals(&weir, requests.len()).await;
        assert_ne!(booked["compactions"], 0, "{case}");
        assert_eq!(replayed["compactions"], booked["compactions"], "{case}");
        assert_eq!(replayed["forwarded"], booked["tokens_forwarded"], "{case}");
        assert_same_cost(
            &replayed["cost"]["direct"],
            &booked["cost"]["direct"],
            &case,
        );
        assert_same_cost(
            &replayed["cost"]["with_weir"],
            &booked["cost"]["forwarded"],
            &case,
        );
    }
}

/// An agent's run with tool outputs of about `size` tokens, some far larger ones, and a user who
/// speaks now and then.
fn generated_run(api: Api, size: usize, random: &mut Rng) -> Vec<Chat> {
    let model = ["claude-sonnet-4-5-20250929", "gpt-5-mini"][random.usize(..2)];
    let mut chat = Chat::agent(api).with("model", json!(model));
    let mut requests = vec![chat.user("Mend the build.").clone()];
    for step in 0..random.usize(30..40) {
        let text = words(random.usize(..1 << 20), random.usize(size / 4..size));
        match random.usize(..10) {
            0 => chat
                .reply(&Turn::say("Shall I go on?"))
                .user(&words(step, 30)),
            1 => chat.step("cat log", &[&text.repeat(4)]),
            2 => chat.step("ls", &[&text, "No such file."]),
            _ => chat.step("make", &[&text]),
        };
        requests.push(chat.clone());
    }
    requests
}

/// A file of request bodies holds no usage, so the live weir is given none either.
fn without_usage(seen: &Seen) -> Answer {
    let mut reply = Turn::say("ok").whole(seen.api(), "reply", &seen.body);
    reply.as_object_mut().unwrap().remove("usage");
    Answer::Raw(
        200,
        vec![("content-type", "application/json".into())],
        reply.to_string(),
    )
}

async fn totals(weir: &Weir, requests: usize) -> Value {
    weir.counted(requests).await;
    weir.admin("GET", "totals").await["total"].take()
}

/// The ledger adds whole units and the replay adds dollars, so the sums differ by their rounding.
#[track_caller]
fn assert_same_cost(replayed: &Value, booked: &Value, case: &str) {
    let replayed = replayed.as_f64().unwrap();
    let booked = booked.as_f64().unwrap();
    assert!(
        (replayed - booked).abs() < 1e-6,
        "{replayed} replayed, {booked} booked; {case}"
    );
}
