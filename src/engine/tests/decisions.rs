//! When a request is compacted, and what a compaction keeps in place.

use proptest::prelude::*;

use super::{Policy, Rig, words};
use crate::engine::NeedsNotes;
use crate::engine::decide::{Cause, decide};
use crate::engine::limits::{Lesson, Limits};
use crate::engine::state::Snapshot;
use crate::model::{Digest, Kind, Level, Message, Part, Role, Tenure, Ties};

#[test]
fn a_cut_that_cannot_repay_itself_waits_for_the_limit_and_is_then_extended() {
    let mut rig = Rig::new(4000);
    rig.say(Role::User, "Go.");
    let decisions: Vec<_> = (0..22).map(|_| rig.work(1).send()).collect();
    let first = decisions
        .iter()
        .position(|decision| decision.compaction.is_some())
        .unwrap();
    assert_eq!(decisions[first].compaction, Some(Cause::OverBudget));
    assert!(decisions[first - 1].tokens > 3750);
    assert!(decisions[first].tokens < 2100);
    assert!(
        decisions[first + 1..]
            .iter()
            .all(|later| later.extends(&decisions[first].next))
    );
    assert_eq!(decisions[21].next.last.at, 22_000);
}

#[test]
fn an_expired_cache_is_the_moment_to_compact_what_is_worth_it() {
    for (steps, minutes, lifetime, cause) in [
        (26, 4, None, None),
        (26, 6, None, Some(Cause::CacheExpired)),
        (26, 6, Some(60), None),
        (26, 61, Some(60), Some(Cause::CacheExpired)),
        (15, 600, None, None),
    ] {
        let mut rig = Rig::new(8000);
        rig.terms.lifetime = std::time::Duration::from_mins(lifetime.unwrap_or(5));
        assert_eq!(
            rig.say(Role::User, "Go.").work(steps).send().compaction,
            None
        );
        rig.clock += minutes * 60_000;
        let decision = rig.work(1).send();
        assert_eq!(
            decision.compaction, cause,
            "{steps} steps, {minutes} minutes"
        );
        assert!(rig.work(1).send().extends(&decision.next));
    }
}

#[test]
fn only_a_compaction_asks_for_the_notes() {
    for (steps, asks) in [(3, false), (30, true)] {
        let mut rig = Rig::new(4000);
        let request = rig.say(Role::User, "Go.").work(steps).request();
        let snapshot = Snapshot {
            chain: request.conversation.chain(Digest::default()).into(),
            ..Snapshot::default()
        };
        let outcome = decide(
            &request,
            &snapshot,
            &Limits::new(&rig.settings, rig.model),
            0,
        );
        assert_eq!(
            matches!(outcome, Err(NeedsNotes { is_pressing: true })),
            asks
        );
    }
}

#[test]
fn history_is_room_on_top_of_the_fixed_part_and_only_a_budget_or_a_window_caps_it() {
    let mut rig = Rig::new(0);
    let history = Some(8000);
    rig.settings.policy = Policy::Limit {
        budget: None,
        history,
    };
    rig.fixed = 90_000;
    rig.say(Role::User, "Go.").say(Role::System, &words(1, 996));
    assert!((99_000..99_010).contains(&rig.send().budget));
    rig.settings.policy = Policy::Limit {
        budget: Some(95_000),
        history,
    };
    assert_eq!(rig.send().budget, 95_000);
    rig.model.learn(Lesson::Window(96_000));
    assert_eq!(rig.send().budget, 96_000 - 4096);
}

#[test]
fn a_setting_stays_until_a_later_one_changes_it() {
    let setting = |name: &str, value: &str| Message {
        speaker: None,
        role: Role::Other,
        parts: vec![Part::new(Kind::Opaque, value.into())],
        ties: Ties {
            tenure: Tenure::Setting(Digest::of([name])),
            ..Ties::default()
        },
    };
    let mut rig = Rig::new(4000);
    rig.say(Role::User, "Go.")
        .work(1)
        .messages
        .extend([setting("effort", "low"), setting("voice", "calm")]);
    rig.work(1).messages.push(setting("effort", "high"));
    let gone = rig.work(30).send().view.gone;
    assert_eq!(
        [3, 4, 7].map(|index| gone.contains(index)),
        [true, false, false]
    );
}

#[test]
fn later_system_messages_stay_once_each_and_the_newest_first() {
    let mut rig = Rig::new(4000);
    rig.say(Role::User, "Go.");
    let mut places = Vec::new();
    for seed in [1, 2, 3, 4, 5, 5] {
        places.push(rig.work(1).messages.len());
        rig.say(Role::System, &words(seed, 380));
    }
    let gone = rig.work(30).send().view.gone;
    assert_eq!(
        places
            .iter()
            .map(|index| !gone.contains(*index))
            .collect::<Vec<_>>(),
        [false, false, true, true, false, true]
    );
}

#[test]
fn a_step_that_loads_a_tool_stays_while_those_around_it_leave() {
    let mut rig = Rig::new(4000);
    rig.say(Role::User, "Go.")
        .work(3)
        .step("find_tool", "{}", &words(1, 600));
    rig.messages[8].ties.loads = vec!["deploy".into()];
    let view = rig.work(30).send().view;
    assert_eq!(
        (0..10)
            .filter(|index| !view.gone.contains(*index))
            .collect::<Vec<_>>(),
        [0, 7, 8]
    );
    assert!(
        view.replacements
            .iter()
            .any(|one| one.message == 8 && one.level.text().unwrap().tokens <= 150)
    );
}

#[test]
fn a_part_keeps_its_own_replacement_when_another_part_is_dropped() {
    let call = |id: &str| {
        Part::call(
            id.into(),
            "write".into(),
            format!(r#"{{"path":"{id}","text":"{}"}}"#, words(id.len(), 5000)),
        )
    };
    let result = |id: &str| Part {
        id: id.into(),
        ..Part::new(Kind::Result, "done".into())
    };
    let mut rig = Rig::new(4000);
    rig.say(Role::User, "Write both.").messages.extend([
        Message {
            role: Role::Assistant,
            parts: vec![
                Part::new(Kind::BoundReasoning, "hm".into()),
                call("a"),
                call("bb"),
            ],
            ..Message::default()
        },
        Message {
            role: Role::Tool,
            parts: vec![result("a"), result("bb")],
            ..Message::default()
        },
    ]);
    rig.send();
    rig.messages[1].parts.remove(0);
    let decision = rig.send();
    let request = rig.request();
    let levels: Vec<_> = decision
        .view
        .replacements
        .of_message(1, &request.conversation.entries[1].measure)
        .collect();
    assert_eq!(decision.compaction, None);
    assert_eq!(levels.len(), 2);
    for ((_, level), path) in levels.into_iter().zip(["a", "bb"]) {
        assert!(
            matches!(level, Level::Shortened(text) if text.text.starts_with(&format!(r#"{{"path":"{path}""#)))
        );
    }
}

#[test]
fn an_overview_that_was_squeezed_for_a_message_comes_back_when_that_is_taken_back() {
    let mut rig = Rig::new(4000);
    rig.say(Role::User, "Never touch the archive.")
        .work(30)
        .say(Role::Assistant, "Done.")
        .say(Role::User, &words(1, 3650));
    assert!(!rig.send().view.overview.unwrap().text.contains("archive"));
    rig.messages.pop();
    let decision = rig.say(Role::User, "Never mind.").send();
    assert_eq!(decision.compaction, Some(Cause::RoomRegained));
    assert!(
        decision
            .view
            .overview
            .unwrap()
            .text
            .contains("Never touch the archive.")
    );
}

proptest! {
    #![proptest_config(crate::seeded(24))]

    #[test]
    fn every_decision_fits_and_only_a_compaction_changes_the_prefix(
        budget in 1500usize..6000,
        moves in prop::collection::vec((0u8..5, 1usize..2500), 1..30),
    ) {
        let mut rig = Rig::new(budget);
        let mut before = rig.say(Role::User, "Go.").send();
        for (nth, (kind, size)) in moves.into_iter().enumerate() {
            match kind {
                0 => rig.say(Role::Assistant, &words(nth, size / 4)).say(Role::User, &words(nth + 99, size)),
                1 => rig.work(1).say(Role::System, &words(nth, size / 8)),
                2 => rig.step("write", &format!(r#"{{"text":"{}"}}"#, words(nth, size)), "ok"),
                _ => rig.step("run", "{}", &words(nth, size)),
            };
            let decision = rig.send();
            prop_assert!(decision.tokens <= budget, "{} over {budget} at {nth}", decision.tokens);
            prop_assert!(decision.compaction.is_some() || decision.extends(&before.next));
            before = decision;
        }
    }
}
