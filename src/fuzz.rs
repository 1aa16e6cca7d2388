//! The promises as checks on arbitrary bytes. `tests/fuzz` drives them with libFuzzer, and the tests
//! below with seeded mutations of the same samples.

use serde_json::Value;

use crate::engine::overview::{Answer, Written};
use crate::engine::plan::policy::{Compaction, Policy, Previews};
use crate::engine::plan::{self, Situation};
use crate::engine::preview::{self, Spec};
use crate::model::{Kind, Reference, Role};
use crate::text::tokens;
use crate::wire::Api;
use crate::wire::measures::Measures;
use crate::wire::read::Request;
use crate::wire::reply::{Hides, Progress};
use crate::wire::sse::Splitter;
use crate::wire::write::{self, Additions, Piece};

/// The first byte picks the check and its settings; the rest is its input.
pub fn check(data: &[u8]) {
    let Some((first, input)) = data.split_first() else { return };
    let (choice, text) = (usize::from(first / 4), String::from_utf8_lossy(input));
    match first % 4 {
        0 => request(Api::ALL[choice % 3], &text, 150 + choice * 10),
        1 => stream(Api::ALL[choice % 3], input, 1 + choice / 3),
        2 => previews(&text, choice * 8),
        _ => overview(&text, choice * 8),
    }
}

/// A compacted request reads again, costs no more than planned, and orphans no result.
fn request(api: Api, body: &str, room: usize) {
    thread_local!(static MEASURES: Measures = Measures::default());
    let read = |body: &str| MEASURES.with(|measures| Request::parse(api.format(), body.to_owned().into(), measures));
    let Some(sent) = read(body) else { return };
    let conversation = &sent.conversation;
    let policy = Policy { previews: &Previews::default(), compaction: &Compaction::default(), observations: false };
    let situation = Situation {
        conversation,
        policy,
        room,
        pinned_room: room,
        recall: room.is_multiple_of(20),
        checkpoint: None,
        rounds: &[],
        stale_before: 0,
        drops_reasoning: true,
    };
    let plan = plan::compact(&situation, None);
    let (cut, overview) = (plan.cut(), plan.overview());
    let piece = |index: usize| Piece {
        raw: &conversation.entries[index].raw,
        edits: plan.edits_of(index),
        head: overview.filter(|_| cut.anchor == Some(index)),
        is_stale: true,
    };
    let alone = overview.filter(|_| cut.anchor.is_none()).map(|head| Piece { head: Some(head), ..Piece::default() });
    let pieces: Vec<Piece<'_>> = alone.into_iter().chain(cut.kept(conversation.len()).map(piece)).collect();
    let written = write::write(&sent, &pieces, &Additions::default());
    let forwarded = read(&written).expect("what weir writes, it can read");
    assert!(serde_json::from_str::<Value>(body).is_err() || serde_json::from_str::<Value>(&written).is_ok());
    let size = forwarded.conversation.tokens(0..forwarded.conversation.len());
    assert!(size <= plan.tokens + 4 * pieces.len(), "planned {}, wrote {size}", plan.tokens);
    assert!(orphans(&forwarded) <= orphans(&sent));
    let parts: Vec<_> = conversation.entries[cut.resume..].iter().flat_map(|entry| &entry.message().parts).collect();
    let is_plain =
        conversation.entries.iter().all(|entry| entry.measure.is_all_text && !entry.measure.has(Kind::SealedReasoning));
    assert!(
        plan.tokens <= room || parts.len() > 3 || !is_plain || parts.iter().any(|part| part.name.len() > 16),
        "{} over {room}",
        plan.tokens
    );
}

fn orphans(request: &Request) -> usize {
    let mut calls = Vec::new();
    let parts = request
        .conversation
        .entries
        .iter()
        .flat_map(|entry| entry.measure.parts.iter().map(move |part| (entry.role(), part)));
    let is_orphan = |(role, part): &(Role, &crate::model::PartMeasure)| {
        calls.extend((part.kind == Kind::Call && *role == Role::Assistant).then(|| part.id.clone()));
        part.kind == Kind::Result && !calls.contains(&part.id)
    };
    parts.filter(is_orphan).count()
}

/// What the client gets does not depend on how the stream was split, and the model's turn is JSON.
fn stream(api: Api, bytes: &[u8], piece_size: usize) {
    let relayed = |piece_size: usize| {
        let (mut events, mut splice, mut out) =
            (Splitter::default(), api.format().splice(Hides::Named(&["weir_read"])), String::new());
        let mut all = Vec::new();
        for piece in bytes.chunks(piece_size) {
            events.push(piece);
            all.extend(events.by_ref());
        }
        events.close();
        all.extend(events);
        let _ = all.iter().find(|event| splice.event(event, &mut out) != Progress::Going);
        for message in splice.end_round(&mut out).iter().flat_map(|turn| &turn.messages) {
            assert!(serde_json::from_str::<&serde_json::value::RawValue>(message).is_ok(), "{message}");
        }
        splice.finish(&mut out);
        out
    };
    assert_eq!(relayed(piece_size), relayed(bytes.len().max(1)));
}

/// Every stand-in keeps to its limit and carries its reference, and JSON arguments stay JSON.
fn previews(text: &str, limit: usize) {
    let spec = Spec { reference: Reference::default(), limit, recall: limit.is_multiple_of(16) };
    let arguments = preview::shorten_arguments(text, spec);
    assert!(
        !serde_json::from_str::<Value>(text).is_ok_and(|value| value.is_object())
            || serde_json::from_str::<Value>(&arguments).is_ok_and(|value| value.is_object())
    );
    for shown in [preview::preview(text, spec), preview::shorten(text, spec), arguments] {
        assert!(tokens::count(&shown) <= limit.max(14) && shown.contains("weir:"), "{limit}: {shown}");
    }
}

/// No answer takes away a correction or a path, or makes the overview outgrow its limit.
fn overview(answer: &str, limit: usize) {
    let known = "## Errors and corrections\n- Cents, not euros.\n## Files and context\n- src/kept.rs\n## Open issues\n- Slow import.";
    let mut written = Written::default();
    [known, answer].into_iter().filter_map(|text| Answer::parse(text, "")).for_each(|answer| written.merge(&answer));
    let whole: String = written.wholes().map(|(_, _, text)| text).collect();
    assert!(answer.lines().count() > 400 || (whole.contains("Cents, not euros.") && whole.contains("src/kept.rs")));
    assert!(tokens::count(&written.render(limit, limit)) <= limit);
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_promises_hold_for_the_samples_and_their_mutations() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut files: Vec<_> = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fuzz/samples"))
            .unwrap()
            .map(|file| file.unwrap().path())
            .collect();
        files.sort();
        assert!(!files.is_empty());
        for sample in files.iter().map(|file| std::fs::read(file).unwrap()) {
            super::check(&sample);
            for _ in 0..60 {
                let (from, to) = (random.usize(1..sample.len()), random.usize(1..sample.len()));
                let stretch = &sample[from..sample.len().min(from + random.usize(..40))];
                let mut mutated = [&sample[..to], &stretch.repeat(random.usize(..30)), &sample[to..]].concat();
                mutated[0] = mutated[0] % 12 + 12 * random.u8(..21);
                super::check(&mutated);
            }
        }
    }
}
