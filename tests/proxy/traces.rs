//! Spans, read with OpenTelemetry's own definitions.

use std::sync::Arc;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use crate::recall::{long_chat, search};
use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn attribute(span: &Span, key: &str) -> String {
    format!(
        "{:?}",
        span.attributes
            .iter()
            .find(|pair| pair.key == key)
            .map(|pair| &pair.value)
    )
}

async fn start(collector: &Upstream) -> (Weir, Upstream) {
    let upstream = Upstream::start(|seen| match seen.purpose() {
        "" if seen.results().is_empty() && seen.text().contains("The code?") => {
            Answer::Turn(search("locker"))
        }
        _ => Answer::say("## Key facts: APPEND\n- The zebra is kept."),
    })
    .await;
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=ours"),
        ("OTEL_BSP_SCHEDULE_DELAY", "10"),
    ];
    let settings = settings(&upstream, 4000, "overview = 'model'");
    (
        Weir::start_in(
            Arc::new(tempfile::tempdir().unwrap()),
            &settings,
            &variables,
        ),
        upstream,
    )
}

#[tokio::test]
async fn a_trace_continues_the_callers_and_holds_no_text_or_key() {
    let collector = Upstream::start(|_| Answer::Raw(200, Vec::new(), String::new())).await;
    let (weir, upstream) = start(&collector).await;
    let mut chat = long_chat(Chat::new(Api::Chat).streaming(true).of("annabel"));
    chat = chat.header("traceparent", &format!("00-{TRACE}-{CALLER}-01"));
    chat.ask(&weir, "The code?").await;
    let calls = upstream.take();
    while upstream.jobs().is_empty() {
        chat.ask(&weir, &words(chat.history.len(), 300)).await;
        weir.finish_jobs().await;
    }
    let mut spans = Vec::<Span>::new();
    eventually("the job's span arrives", async || {
        for batch in collector.take() {
            let sent = String::from_utf8_lossy(&batch.raw);
            assert!(
                !["zebra", "locker", "river", "sk-first", "annabel"]
                    .iter()
                    .any(|text| sent.contains(text))
            );
            assert_eq!(
                (&*batch.uri, batch.header("x-team")),
                ("/v1/traces", "ours")
            );
            let resources = ExportTraceServiceRequest::decode(batch.raw)
                .unwrap()
                .resource_spans;
            spans.extend(
                resources
                    .into_iter()
                    .flat_map(|of| of.scope_spans)
                    .flat_map(|scope| scope.spans),
            );
        }
        spans.iter().any(|span| span.name.starts_with("job "))
            && spans.iter().any(|span| span.name == "POST /v1")
    })
    .await;
    assert!(spans.iter().all(|span| hex(&span.trace_id) == TRACE));
    spans.sort_by_key(|span| span.start_time_unix_nano);
    let below = |parent: &Span| {
        spans
            .iter()
            .filter(|span| span.parent_span_id == parent.span_id)
            .collect::<Vec<_>>()
    };
    let steps: Vec<&Span> = below(&spans[0])
        .into_iter()
        .filter(|span| !span.name.starts_with("job "))
        .collect();
    assert_eq!(
        (&*spans[0].name, &*hex(&spans[0].parent_span_id)),
        ("POST /v1", CALLER)
    );
    assert_eq!(
        steps.iter().map(|span| &*span.name).collect::<Vec<_>>(),
        ["compaction", "chat m", "hidden round", "chat m"]
    );
    assert!(attribute(steps[2], "gen_ai.tool.name").contains("weir_search"));
    for (span, call) in [steps[1], steps[3]].into_iter().zip(calls) {
        assert_eq!(
            call.header("traceparent"),
            format!("00-{TRACE}-{}-01", hex(&span.span_id))
        );
        assert!(attribute(span, "gen_ai.usage.input_tokens").contains("IntValue(10)"));
    }
    let job = spans
        .iter()
        .find(|span| span.name.starts_with("job "))
        .unwrap();
    assert!(attribute(below(job)[0], "gen_ai.usage.output_tokens").contains("IntValue(1)"));
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_no_request() {
    let collector = Upstream::start(|_| Answer::Hang).await;
    let (weir, _upstream) = start(&collector).await;
    let mut chat = Chat::new(Api::Chat);
    chat.ask(&weir, "Hi.").await;
    eventually("the exporter waits", async || !collector.take().is_empty()).await;
    for _ in 0..20 {
        chat.ask(&weir, "More.").await;
    }
    assert!(
        collector.take().is_empty(),
        "the requests took as long as the exporter's wait"
    );
}

#[tokio::test]
async fn a_collector_that_refuses_is_named_in_the_log_as_is_a_new_trace() {
    let collector = Upstream::start(|_| Answer::error(401, "no")).await;
    let (weir, upstream) = start(&collector).await;
    Chat::new(Api::Chat).ask(&weir, "Hi.").await;
    weir.logged("spans do not reach the collector").await;
    assert!(
        weir.log().contains(
            upstream
                .last()
                .header("traceparent")
                .split('-')
                .nth(1)
                .unwrap()
        )
    );
}
