//! Benchmarks through the front door: `cargo bench -- [NAME…]`, with the names `start`,
//! `throughput`, `scale`, `search`, `burst`, `streams`, `memory`, `dashboard` and `soak`.
//!
//! Without a name, all but the soak run. They need Linux, and `throughput` needs nginx and wrk.

mod rig;
mod stores;

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rig::{Rig, history, median};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let named: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let runs = |name: &str| {
        named.iter().any(|named| named == name) || (named.is_empty() && name != "soak")
    };
    rlimit::increase_nofile_limit(8192).unwrap();
    if runs("start") {
        start().await;
    }
    if runs("throughput") {
        throughput().await;
    }
    if runs("scale") {
        scale().await;
    }
    if runs("search") {
        search().await;
    }
    if runs("burst") {
        burst().await;
    }
    if runs("streams") {
        streams().await;
    }
    if runs("memory") {
        stores::memory().await;
    }
    if runs("dashboard") {
        stores::dashboard().await;
    }
    if runs("soak") {
        soak().await;
    }
}

/// A new chat of about a kilobyte, of one of fifty users.
fn small(nth: usize) -> String {
    json!({
        "model": "m",
        "user": format!("u{}", nth % 50),
        "messages": [{"role": "user", "content": rig::text(nth as u64, 220)}],
    })
    .to_string()
}

async fn start() {
    let mut times = Vec::new();
    let mut idle = 0;
    for _ in 0..5 {
        let began = Instant::now();
        let rig = Rig::start().await;
        rig.post(small(0)).await;
        times.push(began.elapsed());
        idle = rig.megabytes("VmRSS");
    }
    println!(
        "start: first answer after {:.0?}, then {idle} MB idle",
        median(times)
    );
}

/// Every request is a new chat, so that weir counts and stores each.
async fn throughput() {
    let rig = Rig::start().await;
    let nginx = rig.nginx().await;
    let mut theirs = Vec::new();
    let mut ours = Vec::new();
    for _ in 0..3 {
        theirs.push(rig.wrk(&nginx.address).await);
        ours.push(rig.wrk(&rig.address).await);
    }
    let theirs = median(theirs);
    let ours = median(ours);
    println!(
        "throughput: nginx {theirs} requests/s, weir {ours}, which is {:.2} of it",
        ours as f64 / theirs as f64
    );
}

/// Times `request` while small ones go by, and returns the slowest of those too.
async fn beside_small_ones(rig: &Rig, request: String) -> (Duration, Duration) {
    let mut slowest = Duration::ZERO;
    let others = async {
        for nth in 0.. {
            slowest = slowest.max(rig.post(small(nth)).await);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let time = tokio::select! {
        time = rig.post(request) => time,
        () = others => unreachable!(),
    };
    (time, slowest)
}

async fn scale() {
    for millions in [1, 2, 5, 10] {
        let rig = Rig::start().await;
        let mut messages = history(millions, millions as usize * 1_000_000);
        let (cold, slowest) = beside_small_ones(
            &rig,
            json!({"model": "m", "messages": messages}).to_string(),
        )
        .await;
        let mut warm = Vec::new();
        for _ in 0..5 {
            messages.extend([
                json!({"role": "assistant", "content": "ok"}),
                json!({"role": "user", "content": "next"}),
            ]);
            warm.push(
                rig.post(json!({"model": "m", "messages": messages}).to_string())
                    .await,
            );
        }
        let peak = rig.megabytes("VmHWM");
        println!(
            "scale: {millions:2}M tokens, cold {cold:.1?}, warm {:.0?}, peak {peak} MB, slowest \
             small request beside it {slowest:.0?}",
            median(warm)
        );
    }
}

/// The cost of a search is what a request with one takes longer than the same request without.
async fn search() {
    let rig = Rig::start().await;
    let messages = history(1, 1_000_000);
    let body = |model: &str| json!({"model": model, "messages": messages}).to_string();
    let plain = body("m");
    let parse = |_| {
        let began = Instant::now();
        std::hint::black_box(serde_json::from_str::<Value>(&plain).unwrap());
        began.elapsed()
    };
    let parse = median((0..9).map(parse).collect());
    let mut without = Vec::new();
    for _ in 0..9 {
        without.push(rig.post(plain.clone()).await);
    }
    let without = median(without);
    for query in [
        "src/kato_17.rs".to_owned(),
        format!("when did the {} happen?", rig::text(5, 8)),
    ] {
        let mut times = Vec::new();
        let mut slowest = Duration::ZERO;
        for _ in 0..7 {
            let (time, other) = beside_small_ones(&rig, body(&format!("search {query}"))).await;
            times.push(time.saturating_sub(without));
            slowest = slowest.max(other);
        }
        let time = median(times);
        println!(
            "search: {query:?} takes {time:.0?}, {:.1} times a parse of {parse:.1?}; slowest \
             small request beside it {slowest:.0?}",
            time.div_duration_f64(parse)
        );
    }
}

/// Small chats, one after the other, while 150 large new histories arrive at once.
async fn burst() {
    let rig = Rig::start().await;
    let large: Vec<String> = (0..150)
        .map(|nth| json!({"model": "m", "messages": history(nth, 100_000)}).to_string())
        .collect();
    let began = Instant::now();
    let mut times = Vec::new();
    let chats = async {
        for nth in 0.. {
            times.push(rig.post(small(nth)).await);
        }
    };
    tokio::select! {
        _ = join_all(large.into_iter().map(|body| rig.post(body))) => {}
        () = chats => unreachable!(),
    }
    times.sort();
    let count = times.len();
    let whole = began.elapsed();
    println!(
        "burst: over in {whole:.1?}; {count} small chats, median {:.1?}, p99 {:.0?}",
        times[count / 2],
        times[count * 99 / 100]
    );
}

/// Each stream is an agent's, so it runs in the hidden loop and holds its request.
async fn streams() {
    let rig = Rig::start().await;
    let tools = json!([{"type": "function", "function": {"name": "shell"}}]);
    let mut open = Vec::new();
    for batch in 0..20 {
        let body = |nth: u64| {
            json!({
                "model": "endless",
                "stream": true,
                "tools": tools,
                "messages": history(batch * 50 + nth, 8000),
            })
            .to_string()
        };
        open.extend(join_all((0..50).map(|nth| rig.open(body(nth)))).await);
    }
    println!(
        "streams: {} MB with {} open, each with a history of 8,000 tokens",
        rig.megabytes("VmRSS"),
        open.len()
    );
}

/// Growing conversations with compactions and searches, between new small chats.
async fn soak() {
    let rig = Rig::start().await;
    let began = Instant::now();
    let mut requests = 0;
    let mut readings = Vec::new();
    let mut pace = tokio::time::interval(Duration::from_millis(20));
    for seed in 0.. {
        let messages = history(seed, 60_000);
        for length in (1..messages.len()).step_by(2) {
            pace.tick().await;
            let model = if length % 20 == 1 { "search kato" } else { "m" };
            rig.post(json!({"model": model, "messages": messages[..length]}).to_string())
                .await;
            join_all((0..3).map(|nth| rig.post(small(requests + nth)))).await;
            requests += 4;
        }
        if began.elapsed() > Duration::from_secs(120) * (readings.len() as u32 + 1) {
            readings.push(rig.megabytes("VmRSS"));
            println!("soak: {requests} requests; MB every two minutes: {readings:?}");
        }
        if readings.len() == 10 {
            break;
        }
    }
}
