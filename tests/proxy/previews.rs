//! Which outputs the model gets as previews. `src/engine/preview/tests.rs` has what they say.

use crate::support::*;

crate::in_every_format!(
    a_preview_is_made_once_and_then_stays,
    the_largest_outputs_of_a_step_go_first,
    the_output_of_an_exempt_tool_stays_whole,
    an_observation_is_previewed_but_the_task_is_not
);

async fn preview_of(weir: &Weir, upstream: &Upstream, output: &str) -> String {
    Chat::agent(Api::Chat)
        .user("Look.")
        .step("look", &[output])
        .send(weir)
        .await;
    upstream.last().last_result()
}

#[tokio::test]
async fn a_preview_has_the_size_that_is_set() {
    let (weir, upstream) = plain(8000, "previews.size = 260").await;
    let preview = preview_of(&weir, &upstream, &words(1, 5000)).await;
    assert!(preview.starts_with("[Preview of weir:"), "{preview}");
    assert!(count(&preview) <= 260, "{preview}");
}

#[tokio::test]
async fn hostile_outputs_get_previews_too() {
    let (weir, upstream) = plain(4000, "").await;
    for output in [
        " ".repeat(1_200_000),
        "[".repeat(50_000) + &"]".repeat(50_000),
        "<div>".repeat(40_000),
        "\0\u{1b}[".repeat(20_000),
        "語".repeat(90_000),
        "\n".repeat(300_000),
    ] {
        let preview = preview_of(&weir, &upstream, &output).await;
        assert!(count(&preview) <= 320, "{preview}");
        assert_eq!(references(&preview).len(), 1, "{preview}");
    }
}

async fn a_preview_is_made_once_and_then_stays(api: Api) {
    let (weir, upstream) = plain(8000, "").await;
    let mut chat = Chat::agent(api);
    chat.user("Look.").step("cat", &[&words(1, 5000)]);
    assert_eq!(chat.send(&weir).await.action(), "previewed");
    let first = upstream.last();

    chat.step("cat", &[&words(2, 5000)]).send(&weir).await;
    let second = upstream.last();
    assert!(second.extends(&first));
    let previews = second.results();
    assert_ne!(references(&previews[0]), references(&previews[1]));
}

async fn the_largest_outputs_of_a_step_go_first(api: Api) {
    let (weir, upstream) = plain(8000, "").await;
    let first = words(1, 1200);
    let largest = words(2, 1700);
    let last = words(3, 1100);
    Chat::agent(api)
        .user("Look.")
        .step("cat", &[&first, &largest, &last])
        .send(&weir)
        .await;
    let shown = upstream.last().results();
    assert_eq!(shown[0], first);
    assert_ne!(shown[1], largest);
    assert_eq!(shown[2], last);
}

async fn the_output_of_an_exempt_tool_stays_whole(api: Api) {
    let (weir, upstream) = plain(8000, "previews.exempt = ['SH*']").await;
    let output = words(1, 3000);
    Chat::agent(api)
        .user("Look.")
        .step("cat", &[&output])
        .send(&weir)
        .await;
    assert_eq!(upstream.last().last_result(), output);
}

async fn an_observation_is_previewed_but_the_task_is_not(api: Api) {
    let (weir, upstream) = plain(8000, "user_messages = 'observations'").await;
    let task = words(0, 2500);
    let observation = words(1, 3000);
    Chat::new(api)
        .user(&task)
        .reply(&Turn::say("cat it"))
        .user(&observation)
        .send(&weir)
        .await;
    let text = upstream.last().text();
    assert!(text.contains(&task));
    assert!(!text.contains(&observation));
    assert!(text.contains("[Preview of weir:"));
}
