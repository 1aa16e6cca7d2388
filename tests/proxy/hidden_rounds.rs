//! A hidden round leaves no trace: not beside a prefill, not where the model writes its call as
//! text, and not in a signature.

use crate::support::weir::read_until;
use crate::support::*;

crate::in_written_formats!(a_prefill_is_continued_and_its_round_is_replayed);
crate::in_every_format!(
    a_call_that_is_written_as_text_is_answered,
    text_that_only_resembles_a_call_arrives_whole
);

const PREFILL: &str = "The word is";
const WRITTEN_CALL: &str = r#"{"name": "weir_search", "arguments": {"query": "vault"}}"#;

/// A chat without tools that is long enough to be offered weir's.
fn long_chat(api: Api, stream: bool) -> Chat {
    let mut chat = Chat::new(api).streaming(stream);
    chat.user("Hello.")
        .reply(&Turn::say("The vault opens on plum."));
    chat.talk(30, 200).user("What was the word?");
    chat
}

fn search_after(text: &str) -> Answer {
    Answer::Turn(Turn::say(text).call("hidden001", "weir_search", json!({"query": "vault"})))
}

async fn a_prefill_is_continued_and_its_round_is_replayed(api: Api) {
    for stream in [false, true] {
        for kept in ["The word is plum.", "plum."] {
            let (weir, upstream) = plain(6000, "").await;
            upstream.answer([search_after(""), Answer::say(" plum.")]);
            let mut chat = long_chat(api, stream);
            let reply = chat.clone().reply(&Turn::say(PREFILL)).go_on(&weir).await;
            assert_eq!(reply.text, " plum.");
            let calls = upstream.take();
            assert_eq!(calls[1].history().last(), calls[0].history().last());

            chat.reply(&Turn::say(kept)).ask(&weir, "Thanks.").await;
            let next = upstream.last();
            let round = calls[1].history().split_last().unwrap().1;
            assert_eq!(next.history()[..round.len()], *round);
            assert_contains!(next.history()[round.len()].to_string(), kept);
        }
    }
}

/// Gemini takes no prefill.
#[tokio::test]
async fn a_prefill_is_continued_in_the_other_dialects() {
    for dialect in [Dialect::Ollama, Dialect::Bedrock, Dialect::Vertex] {
        a_prefill_is_continued_and_its_round_is_replayed(dialect.speak()).await;
    }
}

#[tokio::test]
async fn a_remark_does_not_part_a_whole_reply_from_its_prefill() {
    for api in Api::ALL {
        let (weir, upstream) = plain(6000, "").await;
        upstream.answer([search_after(" in the notes."), Answer::say(" plum.")]);
        let mut chat = long_chat(api, false);
        assert_eq!(
            chat.reply(&Turn::say(PREFILL)).go_on(&weir).await.text,
            " plum."
        );
    }
}

#[tokio::test]
async fn a_prefill_that_the_server_repeats_arrives_once() {
    for stream in [false, true] {
        let (weir, upstream) = plain(6000, "").await;
        upstream.answer([search_after(PREFILL), Answer::say("The word is plum.")]);
        let mut chat = long_chat(Api::Chat, stream);
        let prefill = json!({"role": "assistant", "content": PREFILL, "prefix": true});
        chat.history.push(prefill.clone());
        assert_eq!(chat.go_on(&weir).await.text, "The word is plum.");
        assert_eq!(upstream.last().history().last(), Some(&prefill));
    }
}

async fn a_call_that_is_written_as_text_is_answered(api: Api) {
    let (weir, upstream) = plain(6000, "").await;
    for stream in [false, true] {
        for remark in ["", "Let me look.\n"] {
            let written = format!("{remark}{WRITTEN_CALL}");
            upstream.answer([Answer::say(&written), Answer::say("Plum.")]);
            let mut chat = long_chat(api, stream);
            let reply = chat.go_on(&weir).await;
            assert_eq!(
                reply.text.replace('\n', ""),
                format!("{}Plum.", remark.trim())
            );
            assert_contains!(upstream.last().last_result(), "opens on plum");

            chat.ask(&weir, "Thanks.").await;
            assert_contains!(upstream.last().last_result(), "opens on plum");
        }
    }
}

async fn text_that_only_resembles_a_call_arrives_whole(api: Api) {
    let (weir, upstream) = plain(6000, "").await;
    for stream in [false, true] {
        for text in [
            r#"{"name": "weir"}"#,
            "```json\n[]\n```",
            "<tool",
            "we",
            r#"{"arguments": 1}"#,
        ] {
            upstream.answer([Answer::say(text)]);
            assert_eq!(long_chat(api, stream).go_on(&weir).await.text, text);
        }
    }
}

/// A Chat stream with one of these deltas in each chunk.
fn chunks(deltas: impl IntoIterator<Item = Value>) -> Vec<String> {
    let choices = deltas.into_iter().map(|delta| json!({"delta": delta}));
    let choices = choices.chain([json!({"finish_reason": "stop"})]);
    let events = choices.map(|choice| format!("data: {}\n\n", json!({"choices": [choice]})));
    events.chain(["data: [DONE]\n\n".into()]).collect()
}

fn letter_by_letter(text: &str) -> Answer {
    Answer::events(&chunks(
        text.chars().map(|letter| json!({"content": letter})),
    ))
}

#[tokio::test]
async fn a_written_call_is_read_in_each_notation() {
    let (weir, upstream) = plain(6000, "").await;
    for written in [
        &format!("```json\n{WRITTEN_CALL}\n```"),
        &format!("\n<tool_call>\n{WRITTEN_CALL}\n</tool_call>"),
        &format!("[TOOL_CALLS][{WRITTEN_CALL}, {WRITTEN_CALL}]"),
        &format!("{WRITTEN_CALL}\n\nIt is probably pear."),
        r#"<|python_tag|>{"name": "weir_search", "parameters": {"query": "vault"}}"#,
        r#"{"arguments": {"query": "vault"}, "name": "weir_search"}"#,
        r#"{"function": {"name": "weir_search", "arguments": "{\"query\": \"vault\"}"}}"#,
        r#"[TOOL_CALLS]weir_search[ARGS]{"query": "vault"}"#,
        "<function=weir_search>\n<parameter=query>\nvault\n</parameter>\n</function>",
        "[weir_search(query='vault')]",
        r#"weir_search(query="vault")"#,
    ] {
        upstream.answer([letter_by_letter(written), Answer::say("Plum.")]);
        let reply = long_chat(Api::Chat, true).send(&weir).await;
        let events = replies::data_of(&reply.body);
        let pieces = events
            .iter()
            .map(|event| &event["choices"][0]["delta"]["content"]);
        assert_eq!(
            pieces.map(replies::text).collect::<String>(),
            "Plum.",
            "{written}"
        );
        assert_contains!(upstream.last().last_result(), "opens on plum", "{written}");
    }
}

#[tokio::test]
async fn a_call_that_is_quoted_stays_text() {
    let (weir, upstream) = plain(6000, "").await;
    for text in [
        &format!("It looks like this:\n{WRITTEN_CALL}\n\nThat is all (really)"),
        "weir_search is a tool (of mine)",
        "weir_search's results show nothing.",
        r#"{"answer":"8080","tools_used":["weir_search"]}"#,
        r#"I ran {"name":"weir_search","arguments":{"query":"port"}} and found it (in a file)"#,
        r#"{"arguments":{"command":"grep weir_read src"},"name":"bash"}"#,
    ] {
        upstream.answer([Answer::say(text)]);
        let reply = long_chat(Api::Chat, false).send(&weir).await;
        assert_eq!(reply.json()["choices"][0]["message"]["content"], text);
    }
}

#[tokio::test]
async fn text_streams_as_soon_as_it_can_be_no_call() {
    let (weir, upstream) = plain(6000, "").await;
    upstream.answer([Answer::Fed]);
    let chat = long_chat(Api::Chat, true);
    let send = async {
        let feed = upstream.next_feed().await;
        for event in &chunks([
            json!({"content": "{\"name\": \""}),
            json!({"content": "Ann"}),
        ])[..2]
        {
            feed.send(Ok(event.clone().into())).unwrap();
        }
        feed
    };
    let open = weir.open(
        "POST",
        chat.api.path(),
        &chat.headers,
        chat.body().to_string(),
    );
    let (response, _feed) = tokio::join!(open, send);
    assert_contains!(read_until(&mut response.into_body(), "Ann").await, "name");
}

#[tokio::test]
async fn a_hidden_calls_signature_moves_to_the_clients_call() {
    let signature = json!({"google": {"thought_signature": "c2lnbmVk"}});
    let call = |index: usize, name: &str| {
        let function = json!({"name": name, "arguments": "{}"});
        json!({"index": index, "id": format!("call{index}"), "function": function})
    };
    let mut signed = call(0, "weir_search");
    signed["extra_content"] = signature.clone();
    let late = json!({"index": 0, "extra_content": signature});
    let whole = json!({"choices": [{"message": {"tool_calls": [signed, call(1, "shell")]}}]});
    let in_chunks = |calls: &[Value]| {
        Answer::events(&chunks(
            calls.iter().map(|call| json!({"tool_calls": [call]})),
        ))
    };
    let (weir, upstream) = plain(6000, "").await;
    for (stream, answer) in [
        (false, Answer::Raw(200, Vec::new(), whole.to_string())),
        (true, in_chunks(&[signed.clone(), call(1, "shell")])),
        (
            true,
            in_chunks(&[call(0, "weir_search"), call(1, "shell"), late]),
        ),
    ] {
        upstream.answer([answer]);
        let reply = Chat::agent(Api::Chat)
            .streaming(stream)
            .user("Go.")
            .send(&weir)
            .await;
        assert_lacks!(reply.body, "weir_");
        assert_eq!(reply.body.matches("c2lnbmVk").count(), 1, "{}", reply.body);
    }
}

#[tokio::test]
async fn a_guided_reply_gets_none_of_weirs_tools() {
    let (weir, upstream) = plain(6000, "").await;
    for field in [
        "guided_json",
        "guided_regex",
        "guided_choice",
        "guided_grammar",
    ] {
        Chat::agent(Api::Chat)
            .with(field, json!("x"))
            .user("Go.")
            .send(&weir)
            .await;
        assert_eq!(upstream.last().tools(), ["shell"], "{field}");
    }
}
