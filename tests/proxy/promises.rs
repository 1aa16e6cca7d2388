//! The promises, over generated conversations in every format. Each case is a seed, which a failure
//! names.

use fastrand::Rng;

use crate::support::*;

crate::in_every_format!(
    requests_fit_stay_valid_and_extend,
    paging_gives_back_the_original,
    nothing_crosses_between_people
);

const SCRIPTS: [&str; 7] = [
    "plain words here ",
    "日本語のテキスト",
    "🙂👩‍👩‍👧",
    "\"quoted\"\\\r\n\t",
    "مرحبا بالعالم ",
    "src/some_file.rs:12 ",
    "    \n\n",
];

fn text(random: &mut Rng, most: usize) -> String {
    // Mostly small, with a long tail.
    let pieces = (random.f64().powi(5) * most as f64) as usize + 1;
    format!(
        "x{} {}",
        random.u32(..),
        (0..pieces)
            .map(|_| SCRIPTS[random.usize(..SCRIPTS.len())])
            .collect::<String>()
    )
}

/// Adds what a client adds between two requests, and returns the user's message if there is a new
/// one.
fn grow(chat: &mut Chat, random: &mut Rng, tools: &[&str]) -> Option<String> {
    let said = Turn::say(&text(random, 60)).thinking(&if random.u8(..4) == 0 {
        text(random, 20)
    } else {
        String::new()
    });
    let mut asked = None;
    if !chat.history.is_empty() && random.u8(..3) > 0 {
        let ids: Vec<String> = (0..random.usize(1..5))
            .map(|nth| format!("c{nth}"))
            .collect();
        let outputs: Vec<String> = ids.iter().map(|_| text(random, 1500)).collect();
        let tool = tools[chat.history.len() % tools.len()];
        chat.reply(&ids.iter().fold(said, |turn, id| {
            turn.call(id, tool, json!({"command": text(random, 400)}))
        }));
        chat.results(
            &ids.iter()
                .zip(&outputs)
                .map(|(id, output)| (&**id, &**output))
                .collect::<Vec<_>>(),
        );
        return None;
    } else if !chat.history.is_empty() {
        chat.reply(&said);
    }
    match random.u8(..12) {
        0 => chat.image("Look.", "aW1n"),
        _ => chat.user(asked.insert(text(random, 1500))),
    };
    asked
}

async fn requests_fit_stay_valid_and_extend(api: Api) {
    for (budget, route) in [
        (700, ""),
        (2500, ""),
        (6000, ""),
        (3000, "recall.enabled = false"),
        (4000, "defer_tools = true"),
    ] {
        let mut agent = Chat::agent(api);
        let mut tools = vec!["shell"];
        if route.contains("defer") {
            agent = agent.with_many_tools();
            tools.extend(["depot_job3", "depot_job40"]);
        }
        let (weir, upstream) = plain(budget, route).await;
        for case in 0..generated_cases() {
            let seed = case * 100_000 + budget as u64;
            check_conversation(&weir, &upstream, agent.clone(), &tools, budget, seed).await;
        }
    }
}

/// Grows `chat` by 25 requests, each of which has to keep the promises.
async fn check_conversation(
    weir: &Weir,
    upstream: &Upstream,
    mut chat: Chat,
    tools: &[&str],
    budget: usize,
    seed: u64,
) {
    let mut random = Rng::with_seed(seed);
    let mut forwarded = Vec::new();
    for step in 0..25 {
        let asked = grow(&mut chat, &mut random, tools);
        // The upstream refuses an invalid request, which fails `send`.
        let reply = chat.send(weir).await;
        let seen = upstream.last();
        let place = format!("seed {seed}, step {step}");
        // Encrypted reasoning cannot be shortened, so in a tiny room it may force the flag.
        let is_excused =
            chat.api == Api::Responses && budget < 1000 && reply.action().contains("over-budget");
        if !is_excused {
            assert_le!(seen.tokens(), budget, "{place}");
            assert_lacks!(reply.action(), "over-budget", "{place}");
        }
        if let Some(asked) = asked
            && count(&asked) < budget / 2
        {
            assert_contains!(seen.text(), &asked, "{place}");
        }
        assert_eq!(seen.system(), "You are an agent.", "{place}");
        forwarded.push(seen);
    }
    let newest = async || weir.admin("GET", "conversations").await["data"][0].clone();
    eventually("all requests are counted", async || {
        newest().await["requests"] == 25
    })
    .await;
    let compactions = newest().await["compactions"].as_u64().unwrap();
    assert_le!(
        cache_breaks(&forwarded) as u64,
        compactions,
        "seed {seed}: the prefix changed without a compaction"
    );
}

async fn paging_gives_back_the_original(api: Api) {
    let (weir, upstream) = plain(6000, "").await;
    for seed in 0..4 {
        let mut random = Rng::with_seed(seed);
        let original: String = (0..1500)
            .map(|_| {
                if random.bool() {
                    SCRIPTS[random.usize(..SCRIPTS.len())].into()
                } else {
                    random.char(..).to_string()
                }
            })
            .collect();
        let mut chat = Chat::agent(api).streaming(random.bool());
        chat.user("Go.").step("cat", &[&original]).send(&weir).await;
        let reference = references(&upstream.last().last_result()).remove(0);
        let mut read = String::new();
        let mut offset = Some(0);
        while let Some(from) = offset {
            upstream.answer([Answer::call(
                "weir_read",
                json!({"ref": reference, "offset": from, "limit": random.usize(200..3000)}),
            )]);
            chat.send(&weir).await;
            let page = upstream.last().last_result();
            let (heading, text) = page.split_once('\n').unwrap();
            read.push_str(text);
            offset = heading
                .split_once("next offset ")
                .map(|(_, next)| next.trim_end_matches(']').parse::<usize>().unwrap());
        }
        assert_eq!(read, original, "seed {seed}");
    }
}

/// A model that says "ok", and a writer of notes that repeats every secret that it is shown.
fn parrot(seen: &Seen) -> Answer {
    if seen.purpose().is_empty() {
        return Answer::say("ok");
    }
    let secrets: String = seen
        .text()
        .split_whitespace()
        .filter(|word| word.starts_with("secret"))
        .map(|word| format!(" {word}"))
        .take(9)
        .collect();
    Answer::say(&format!("## Key facts: APPEND\n- Seen{secrets}"))
}

fn assert_only_secret_of(person: usize, seen: &Seen) {
    let text = seen.text();
    for after_secret in text.split("secret").skip(1) {
        assert_starts_with!(after_secret, &person.to_string(), "{text}");
    }
}

async fn nothing_crosses_between_people(api: Api) {
    let (weir, upstream) = scripted(3000, "overview = 'model'", parrot).await;
    let base = Chat::agent(api);
    let mut chats = [
        base.clone().of("ann"),
        base.clone().of("bob"),
        base.clone()
            .of("ann")
            .header("authorization", "Bearer other"),
        base.clone(),
        base,
    ];

    weir.facts("POST", "?user=ann", "Has secret0").await;
    let mut random = Rng::with_seed(8);
    let mut handed_out = vec![Vec::new(); chats.len()];
    for step in 0..16 {
        let mut order: Vec<usize> = (0..chats.len()).collect();
        random.shuffle(&mut order);
        for person in order {
            let chat = &mut chats[person];
            // The last two differ in nothing but their system prompts, until the very end.
            chat.system = Some(format!("You serve secret{person} today."));
            let own = if person < 3 || step == 15 {
                format!("secret{person} ")
            } else {
                String::new()
            };
            chat.user(&words(step, 300))
                .step("cat", &[&format!("{own}{}", words(step, 900))])
                .go_on(&weir)
                .await;
            weir.finish_jobs().await;
            let seen = upstream.last();
            assert_only_secret_of(person, &seen);
            handed_out[person] = references(&seen.last_result());
            if step == 15 {
                let note = if person < 3 { "Seen secret" } else { "Seen" };
                assert_contains!(seen.overview(), note, "no written overview was in play");
            }
        }
    }
    for (person, chat) in chats.iter_mut().enumerate() {
        let theirs = &handed_out[(person + 1) % handed_out.len()][0];
        upstream.answer([Answer::call("weir_read", json!({"ref": theirs}))]);
        chat.ask(&weir, "Read.").await;
        assert_contains!(upstream.last().last_result(), "Do not retry");
        weir.finish_jobs().await;
    }
}
