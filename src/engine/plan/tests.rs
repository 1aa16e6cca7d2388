//! Where a history is cut and what is shortened. `INSTA_UPDATE=always` rewrites the snapshots.

use serde_json::json;

use super::{Plan, PlanInput, compact, cut, extend, smallest};
use crate::engine::agents::StepIndex;
use crate::engine::overview::Notes;
use crate::engine::overview::test_history::{History, words};
use crate::engine::settings::Settings;
use crate::model::{Digest, Level, Request, Role, Spans};
use crate::text::tokens::Tokens;

const ROOM: Tokens = 8000;

/// A request under a fixed limit, with all that a [`PlanInput`] borrows.
struct Case {
    request: Request,
    settings: Settings,
    chain: Vec<Digest>,
}

impl Case {
    fn new(history: &History) -> Self {
        let request = history.request();
        Self {
            chain: request.conversation.chain(Digest::default()),
            request,
            settings: Settings::default(),
        }
    }

    fn input(&self) -> PlanInput<'_> {
        PlanInput {
            request: &self.request,
            settings: &self.settings,
            chain: &self.chain,
            room: ROOM,
            base: ROOM,
            prefix_room: ROOM,
            prefix_base: ROOM,
            recall: true,
            checkpoint: None,
            rounds: &[],
            stale_before: 0,
            drops_reasoning: true,
            most_attachments: None,
            reads_from: 0,
            whole_from: self.request.conversation.len(),
        }
    }

    fn compact(&self) -> Plan {
        compact(&self.input(), None)
    }

    /// A line for each run of messages that are gone, and one for each message that stays.
    fn describe(&self, plan: &Plan) -> String {
        let gone = gone(plan);
        let mut text = String::new();
        for (index, entry) in self.request.conversation.entries.iter().enumerate() {
            if let Some(run) = gone.runs().iter().find(|run| run.start == index) {
                text += &format!("{run:?} gone\n");
            } else if !gone.contains(index) {
                let part = &entry.measure.parts[0];
                let state = match plan.replacements.level(index, part).and_then(Level::text) {
                    Some(short) => format!("shortened to {}", short.tokens),
                    None => "whole".into(),
                };
                let size = part.text_tokens;
                text += &format!(
                    "{index} {:?} {:?} of {size}: {state}\n",
                    entry.role(),
                    part.kind
                );
            }
        }
        text
    }
}

fn gone(plan: &Plan) -> Spans {
    let checkpoint = plan.checkpoint.as_ref();
    checkpoint
        .map(|checkpoint| checkpoint.gone.clone())
        .unwrap_or_default()
}

fn notes_that_cover(messages: usize) -> Notes {
    let mut notes = Notes::default();
    notes.covers = messages;
    notes
}

#[test]
fn no_cut_parts_a_call_from_its_result() {
    let case = Case::new(
        History::default()
            .user("One.")
            .work(2)
            .reply("Done.")
            .user("Two."),
    );
    let cuts = cut::candidates(&case.input(), &StepIndex::of(&case.request.conversation));
    let resumes: Vec<usize> = cuts.iter().map(|cut| cut.resume).collect();
    assert_eq!(resumes, [1, 3, 5, 7]);
}

#[test]
fn a_long_turn_is_cut_between_steps_and_keeps_its_request() {
    let case = Case::new(History::default().user("Tidy up.").work(50));
    insta::assert_snapshot!(case.describe(&case.compact()));
}

#[test]
fn a_chat_is_cut_between_turns() {
    let case = Case::new(History::default().talk(30, 150).user("And now?"));
    insta::assert_snapshot!(case.describe(&case.compact()));
}

#[test]
fn the_overview_gives_way_so_that_the_last_three_turns_stay() {
    let case = Case::new(History::default().talk(20, 300).user("And now?"));
    assert_eq!(gone(&case.compact()).end(), 36);
}

#[test]
fn a_cut_moves_back_to_notes_that_end_nearby() {
    let case = Case::new(History::default().user("Tidy up.").work(50));
    let covered = gone(&case.compact()).end() - 4;
    let plan = compact(&case.input(), Some(&notes_that_cover(covered)));
    assert_eq!(gone(&plan).end(), covered);
}

#[test]
fn a_cut_passes_notes_that_end_far_back() {
    let case = Case::new(History::default().user("Tidy up.").work(50));
    let plan = compact(&case.input(), Some(&notes_that_cover(11)));
    assert_eq!(gone(&plan), gone(&case.compact()));
}

#[test]
fn a_later_system_message_is_carried_over_the_cut() {
    let mut history = History::default();
    history
        .user("Tidy up.")
        .work(1)
        .say(Role::System, "Answer in French.")
        .work(50);
    assert_eq!(gone(&Case::new(&history).compact()).runs()[0], 1..3);
}

#[test]
fn a_log_is_previewed_where_a_file_of_its_size_is_not() {
    let mut history = History::default();
    history.user("Look.").shell("./import", &words(3000)).step(
        "read",
        json!({"path": "a.rs"}),
        &words(3000),
    );
    let case = Case::new(&history);
    insta::assert_snapshot!(case.describe(&extend(&case.input())));
}

#[test]
fn nothing_is_previewed_that_cannot_be_read_back() {
    let case = Case::new(
        History::default()
            .user("Look.")
            .shell("./import", &words(3000)),
    );
    let plan = extend(&PlanInput {
        recall: false,
        ..case.input()
    });
    assert!(!plan.leaves_out_anything(), "{}", case.describe(&plan));
}

#[test]
fn the_models_own_text_gives_way_before_the_users() {
    let mut history = History::default();
    history
        .user(&words(4000))
        .step("write", json!({"text": words(9000)}), "ok");
    let case = Case::new(&history);
    insta::assert_snapshot!(case.describe(&case.compact()));
}

#[test]
fn a_compaction_fits_whatever_is_too_large() {
    let huge = words(20_000);
    for (name, history) in [
        ("a message", History::default().talk(3, 100).user(&huge)),
        (
            "a message and its work",
            History::default().user(&huge).work(50),
        ),
        (
            "a skill",
            History::default()
                .user("Go.")
                .step("skill", json!({}), &huge),
        ),
        (
            "a command",
            History::default().user("Go.").shell(&huge, "ok"),
        ),
    ] {
        let tokens = Case::new(history).compact().tokens;
        assert!(tokens <= ROOM, "{name} leaves {tokens} tokens");
    }
}

#[test]
fn the_smallest_plan_has_the_newest_request_and_step() {
    let case = Case::new(History::default().talk(3, 100).user("Tidy up.").work(5));
    insta::assert_snapshot!(case.describe(&smallest(&case.input(), 100)));
}
