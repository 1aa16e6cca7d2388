use crate::engine::fingerprint::{Fingerprint, Recognition};
use crate::engine::limits::{Lesson, ModelProfile};
use crate::engine::retry::{Attempt, Remedy, Retry, Verdict};
use crate::engine::tool_loop::{ModelTurn, Space, Stage, Step, ToolLoop};
use crate::model::{Api, Digest, Hides, Kind, Overflow, Part, Refusal, ToolResult};

#[test]
fn an_overflow_without_figures_is_capped_and_teaches_only_once_it_has_passed() {
    let sized = |input| Attempt {
        input,
        is_scale_sample: true,
        ..Attempt::default()
    };
    let mut retry = Retry::new(ModelProfile::default());
    assert_eq!(
        retry.on(Refusal::Overflow(Overflow::default()), &sized(1000)),
        Some(Remedy::Smaller)
    );
    assert_eq!(
        (retry.review(&sized(1000)), retry.limits().input),
        (Verdict::DecideAgain, Some(700))
    );
    assert_eq!(
        (retry.review(&sized(600)), retry.passed()),
        (Verdict::Send, vec![Lesson::InputLimit(700)])
    );
    retry.on(Refusal::Overflow(Overflow::default()), &sized(600));
    assert_eq!(
        [(); 2].map(|()| retry.review(&sized(600))),
        [Verdict::DecideAgain, Verdict::Stop]
    );
}

#[test]
fn only_an_error_that_says_so_teaches_that_tools_are_refused() {
    let sent = Attempt {
        api: Api::Responses,
        can_drop_tools: true,
        ..Attempt::default()
    };
    for (refusal, remedies, lessons) in [
        (
            Refusal::NoTools,
            vec![Remedy::WithoutTools],
            vec![Lesson::RefusesTools(Api::Responses)],
        ),
        (Refusal::BadRequest, vec![Remedy::WithoutTools], vec![]),
        (
            Refusal::GarbledCall,
            vec![Remedy::SameAgain, Remedy::WithoutTools],
            vec![],
        ),
        (Refusal::TooLarge, vec![], vec![]),
    ] {
        let mut retry = Retry::default();
        assert_eq!(
            std::iter::from_fn(|| retry.on(refusal, &sent)).collect::<Vec<_>>(),
            remedies
        );
        assert_eq!(retry.passed(), lessons);
    }
}

#[test]
fn a_stubborn_model_is_pressed_harder_at_each_stage() {
    let turn = || ModelTurn {
        parts: vec![Part::call("c".into(), "weir_read".into(), "{}".into())],
        tokens: 20,
        ..ModelTurn::default()
    };
    let space = Space {
        free: 5000,
        room: 8000,
        page: 800,
    };
    let (mut tool_loop, mut walk) = (ToolLoop::new(Hides::All, 2), Vec::new());
    for _ in 0..6 {
        let step = tool_loop.on(&turn());
        if matches!(step, Step::Answer | Step::Decline) {
            tool_loop.record(turn(), vec![ToolResult::default()], space, |_| Vec::new());
        }
        walk.push((step, tool_loop.stage()));
    }
    let expected = [
        (Step::Answer, Stage::Open),
        (Step::Answer, Stage::Warned),
        (Step::Decline, Stage::Declined),
        (Step::Press, Stage::Forbidden),
        (Step::Press, Stage::Withheld),
        (Step::GiveUp, Stage::Withheld),
    ];
    assert_eq!(walk, expected);
}

#[test]
fn an_echo_may_add_arguments_but_not_change_them() {
    let call = |id: &str, arguments: &str| Part::call(id.into(), "edit".into(), arguments.into());
    let (history, other) = (Digest::of(["one"]), Digest::of(["another"]));
    let recognise = |id: &str, history, echoed: &str| {
        Fingerprint::of(
            Digest::of(["one"]),
            &[call(id, r#"{"edits":[{"old":"a"}]}"#)],
            Vec::new(),
        )
        .recognise(history, &[&call(id, echoed)])
    };
    let filled_in = r#"{"all":false,"edits":[{"all":false,"old":"a"}]}"#;
    assert_eq!(recognise("c1", history, filled_in), Recognition::Same);
    assert_eq!(
        recognise("c1", history, r#"{"edits":[{"old":"b"}]}"#),
        Recognition::Different
    );
    assert_eq!(recognise("c1", other, filled_in), Recognition::Different);
    assert_eq!(
        recognise("toolu_01AbCdEfGhIjKlMn", other, filled_in),
        Recognition::Proven
    );
    let said = Part::new(Kind::Text, "It is\n\n7781.".into());
    assert_eq!(
        Fingerprint::of(history, &[said], Vec::new())
            .recognise(history, &[&Part::new(Kind::Text, "It is 7781.".into())]),
        Recognition::Same
    );
}
