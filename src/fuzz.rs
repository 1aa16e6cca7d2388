//! weir's promises, as checks on arbitrary bytes. `tests/fuzz` drives them with libFuzzer, and the
//! test below with seeded mutations of the same samples.

use serde_json::Value;

use crate::engine::decide;
use crate::engine::limits::Limits;
use crate::engine::overview::{Answer, Notes};
use crate::engine::preview::{self, Spec};
use crate::engine::settings::{RecallLimits, Settings};
use crate::engine::state::{Snapshot, StoredNotes};
use crate::model::{Api, Hides, Kind, Reference, Request, Role};
use crate::text::tokens;
use crate::wire::Endpoint;
use crate::wire::framing::Output;
use crate::wire::measures::Measures;
use crate::wire::read::Parsed;
use crate::wire::reply::{Joining, Progress, UsageMode};
use crate::wire::write::{self, Extras};

/// The first byte picks the check and its settings; the rest is its input.
pub fn check(data: &[u8]) {
    let Some((first, input)) = data.split_first() else {
        return;
    };
    let choice = usize::from(first / 4);
    let text = String::from_utf8_lossy(input);
    match first % 4 {
        0 => request(endpoint(choice).api, &text, 150 + choice * 10),
        1 => stream(endpoint(choice), input, 1 + choice / 3),
        2 => previews(&text, choice * 8),
        _ if choice % 3 == 2 => log(&text),
        _ => overview(&text, choice * 8),
    }
}

fn endpoint(choice: usize) -> Endpoint {
    let paths = [
        "/chat/completions",
        "/responses",
        "/messages",
        "/api/chat",
        "/models/m:generateContent",
        "/model/claude/invoke",
    ];
    Endpoint::of(paths[choice % paths.len()]).expect("each path is an endpoint")
}

/// Each request of a recording can be replayed, whatever its file held.
fn log(text: &str) {
    use crate::replay::{input, simulation::Simulation};
    let Ok(recording) = input::parse(String::new(), text, &|_| None) else {
        return;
    };
    let route = crate::config::Route::default()
        .for_rehearsal(Some(crate::config::SizeLimit::History(500)), true);
    let outcome = Simulation::new(vec![route])
        .replay(&recording, recording.len().min(8), || {})
        .expect("the route serves all");
    assert!(crate::json::Object::parse(&outcome.last).is_some());
}

/// The forwarded request can be read again, costs no more than planned, and orphans no result.
fn request(api: Api, body: &str, room: usize) {
    let Some(parsed) = read(api, body) else {
        return;
    };
    let sent = &parsed.request;
    let conversation = &sent.conversation;
    let recall = RecallLimits {
        enabled: room.is_multiple_of(20),
        ..Default::default()
    };
    // weir offers its tools only where there is some room.
    let history = Some(if recall.enabled { room + 900 } else { room });
    let settings = Settings {
        policy: crate::engine::policy::Policy::Limit {
            budget: None,
            history,
        },
        recall,
        ..Settings::default()
    };
    let chain = conversation.chain(Default::default()).into();
    let snapshot = Snapshot {
        chain,
        notes: StoredNotes::Fetched(None),
        ..Snapshot::default()
    };
    let decision = decide(
        sent,
        &snapshot,
        &Limits::new(&settings, Default::default()),
        0,
    )
    .expect("the notes are fetched");
    let written = write::write(&parsed, &decision.view, Extras::default());
    let forwarded = read(api, &written)
        .expect("what weir writes, it can read")
        .request;
    assert!(
        serde_json::from_str::<Value>(body).is_err()
            || serde_json::from_str::<Value>(&written).is_ok()
    );
    let slack = 4 * (forwarded.conversation.len() + 2);
    assert!(
        forwarded.tokens <= decision.tokens + slack,
        "planned {}, wrote {}",
        decision.tokens,
        forwarded.tokens
    );
    assert!(
        orphans(&forwarded) <= orphans(sent),
        "{body} became {written}"
    );
    let kept = decision.view.kept(conversation.len());
    let parts: Vec<_> = kept
        .flat_map(|index| &conversation.entries[index].message().parts)
        .collect();
    let is_plain = conversation
        .entries
        .iter()
        .all(|entry| entry.measure.is_all_text && !entry.measure.has(Kind::SealedReasoning));
    let is_excused = !is_plain || sent.envelope.is_continuation || decision.has_no_room;
    assert!(
        decision.tokens <= decision.budget
            || is_excused
            || parts.len() > 4
            || parts.iter().any(|part| part.name.len() > 16),
        "{} over {}",
        decision.tokens,
        decision.budget
    );
}

fn read(api: Api, body: &str) -> Option<Parsed> {
    thread_local!(static MEASURES: Measures = Measures::default());
    MEASURES.with(|measures| Parsed::from_bytes(api, body.to_owned().into(), measures))
}

/// Counts the results without a call in their own step. An earlier step's call will not do.
fn orphans(request: &Request) -> usize {
    let mut calls = Vec::new();
    let mut orphans = 0;
    for (index, entry) in request.conversation.entries.iter().enumerate() {
        if request.conversation.reply_starts_at(index) {
            calls.clear();
        }
        for part in &entry.measure.parts {
            match part.kind {
                Kind::Call if entry.role() == Role::Assistant => calls.push(&part.id),
                Kind::Result if !calls.contains(&&part.id) => orphans += 1,
                _ => {}
            }
        }
    }
    orphans
}

/// The client's stream does not depend on how the upstream's was split.
fn stream(endpoint: Endpoint, bytes: &[u8], piece_size: usize) {
    assert_eq!(
        relayed(endpoint, bytes, piece_size),
        relayed(endpoint, bytes, bytes.len().max(1))
    );
}

/// The bytes that the client gets of one round. This also checks that the model's turn is JSON.
fn relayed(endpoint: Endpoint, bytes: &[u8], piece_size: usize) -> Option<Vec<u8>> {
    let mut splitter = endpoint.framing.splitter();
    let mut events = Vec::new();
    for piece in bytes.chunks(piece_size) {
        splitter.push(piece);
        events.extend(splitter.by_ref());
    }
    splitter.close();
    events.extend(splitter);

    let mut joining = Joining::new(Hides::Named(&["weir_read"]), UsageMode::Context);
    joining.own_tools = &["weir_read"];
    let mut splice = crate::wire::screen::splice(endpoint.api, joining);
    let mut out = Output::new(endpoint.framing);
    for event in &events {
        if splice.event(event, &mut out) != Progress::Going {
            break;
        }
    }
    let turn = splice.end_round(&mut out).unwrap_or_default();
    for message in &turn.messages {
        assert!(
            serde_json::from_str::<&serde_json::value::RawValue>(message).is_ok(),
            "{message}"
        );
    }
    splice.finish(&mut out);
    out.take()
}

/// Every stand-in keeps to its limit and carries its reference, and JSON arguments stay JSON.
fn previews(text: &str, limit: usize) {
    /// The tokens of a stand-in that is nothing but its reference, which no limit takes away.
    const BARE_STAND_IN: usize = 14;
    let spec = Spec {
        reference: Reference::default(),
        limit,
        recall: limit.is_multiple_of(16),
    };
    let arguments = preview::shorten_arguments(text, spec);
    assert!(
        !serde_json::from_str::<Value>(text).is_ok_and(|value| value.is_object())
            || serde_json::from_str::<Value>(&arguments).is_ok_and(|value| value.is_object())
    );
    for shown in [
        preview::preview(text, spec),
        preview::shorten(text, spec),
        arguments,
    ] {
        assert!(
            tokens::count(&shown) <= limit.max(BARE_STAND_IN),
            "{limit}: {shown}"
        );
        assert!(shown.contains("weir:"), "{limit}: {shown}");
    }
}

/// No answer takes away a correction or a path, or makes the overview outgrow its limit.
fn overview(answer: &str, limit: usize) {
    let known = "## Errors and corrections\n- Cents, not euros.\n\
        ## Files and context\n- src/kept.rs\n\
        ## Open issues\n- Slow import.";
    let mut written = Notes::default();
    for text in [known, answer] {
        if let Some(answer) = Answer::parse(text, "", &Notes::default()) {
            written.merge(&answer);
        }
    }
    let whole: String = written.wholes().map(|(_, _, text)| text).collect();
    assert!(
        answer.lines().count() > 400
            || (whole.contains("Cents, not euros.") && whole.contains("src/kept.rs"))
    );
    assert!(tokens::count(&written.render(limit, limit)) <= limit);
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_promises_hold_for_the_samples_and_their_mutations() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut files: Vec<_> =
            std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fuzz/samples"))
                .unwrap()
                .map(|file| file.unwrap().path())
                .collect();
        files.sort();
        assert!(!files.is_empty());
        for sample in files.iter().map(|file| std::fs::read(file).unwrap()) {
            super::check(&sample);
            for _ in 0..60 {
                // A stretch of the sample is repeated at another place in it.
                let from = random.usize(1..sample.len());
                let to = random.usize(1..sample.len());
                let stretch = &sample[from..sample.len().min(from + random.usize(..40))];
                let mut mutated = [
                    &sample[..to],
                    &stretch.repeat(random.usize(..30)),
                    &sample[to..],
                ]
                .concat();
                // The check and the format stay, and the settings vary.
                mutated[0] = mutated[0] % 24 + 24 * random.u8(..10);
                super::check(&mutated);
            }
        }
    }
}
