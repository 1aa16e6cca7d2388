//! The promises, over generated conversations in every format. Each case is a seed, which a failure names.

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

/// Adds what a client adds between two requests, and returns the user's message if there is a new one.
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
    let cases: u64 = std::env::var("WEIR_TEST_CASES").map_or(2, |cases| cases.parse().unwrap());
    for (budget, route) in [
        (700, ""),
        (2500, ""),
        (6000, ""),
        (3000, "recall.enabled = false"),
        (4000, "defer_tools = true"),
    ] {
        let (agent, tools) = match route.contains("defer") {
            true => (
                Chat::agent(api).with_many_tools(),
                &["shell", "depot_job3", "depot_job40"][..],
            ),
            false => (Chat::agent(api), &["shell"][..]),
        };
        let (weir, upstream) = plain(budget, route).await;
        for seed in (0..cases).map(|case| case * 100_000 + budget as u64) {
            let (mut random, mut chat, mut previous) =
                (Rng::with_seed(seed), agent.clone(), None::<Seen>);
            let mut breaks = 0;
            for step in 0..25 {
                let asked = grow(&mut chat, &mut random, tools);
                // The upstream refuses an invalid request, which fails `send`.
                let reply = chat.send(&weir).await;
                let seen = upstream.last();
                let place = format!("seed {seed}, step {step}");
                // Encrypted reasoning cannot be shortened, so in a tiny room it may force the flag.
                let is_excused = api == Api::Responses
                    && budget < 1000
                    && reply.action().contains("over-budget");
                assert!(
                    is_excused
                        || (seen.tokens() <= budget && !reply.action().contains("over-budget")),
                    "{place}: {}",
                    seen.tokens()
                );
                assert!(
                    asked
                        .filter(|asked| count(asked) < budget / 2)
                        .is_none_or(|asked| seen.text().contains(&asked)),
                    "{place}"
                );
                assert_eq!(seen.system(), "You are an agent.", "{place}");
                breaks += usize::from(
                    previous
                        .replace(seen.clone())
                        .is_some_and(|previous| !seen.extends(&previous)),
                );
            }
            let newest = async || weir.admin("GET", "conversations").await["data"][0].clone();
            eventually("all requests are counted", async || {
                newest().await["requests"] == 25
            })
            .await;
            assert!(
                breaks as u64 <= newest().await["compactions"].as_u64().unwrap(),
                "seed {seed}: the prefix changed without a compaction"
            );
        }
    }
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
        let (mut read, mut offset) = (String::new(), Some(0));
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

async fn nothing_crosses_between_people(api: Api) {
    // The summariser and the model repeat every secret that they are shown.
    let parrot = |seen: &Seen| {
        let secrets: String = seen
            .text()
            .split_whitespace()
            .filter(|word| word.starts_with("secret"))
            .map(|word| format!(" {word}"))
            .take(9)
            .collect();
        Answer::say(&if seen.purpose().is_empty() {
            "ok".into()
        } else {
            format!("## Key facts: APPEND\n- Seen{secrets}")
        })
    };
    let (weir, upstream) = scripted(3000, "overview = 'model'", parrot).await;
    let base = Chat::agent(api);
    let people = [
        base.clone().of("ann"),
        base.clone().of("bob"),
        base.clone()
            .of("ann")
            .header("authorization", "Bearer other"),
        base.clone(),
        base,
    ];
    let mut chats: Vec<Chat> = people.into();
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
            assert!(
                seen.text()
                    .match_indices("secret")
                    .all(|(at, _)| seen.text()[at + 6..].starts_with(&person.to_string())),
                "{}",
                seen.text()
            );
            handed_out[person] = references(&seen.last_result());
            assert!(
                step < 15
                    || seen
                        .overview()
                        .contains(if person < 3 { "Seen secret" } else { "Seen" }),
                "no written overview was in play"
            );
        }
    }
    for (person, chat) in chats.iter_mut().enumerate() {
        let theirs = &handed_out[(person + 1) % handed_out.len()][0];
        upstream.answer([Answer::call("weir_read", json!({"ref": theirs}))]);
        chat.ask(&weir, "Read.").await;
        assert!(upstream.last().last_result().contains("Do not retry"));
        weir.finish_jobs().await;
    }
}
