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

/// The two sides of one traced chat: its calls, and its spans.
struct Traced {
    /// The client's calls to the upstream, in the request that had a hidden round.
    calls: Vec<Seen>,
    /// The exports that the collector got.
    batches: Vec<Seen>,
    /// The spans of those exports, in the order in which they began.
    spans: Vec<Span>,
}

/// Traces a chat that has a compaction, a hidden round and a job.
async fn traced_chat() -> Traced {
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
    let mut batches = Vec::new();
    eventually("the request's and the job's spans arrive", async || {
        for batch in collector.take() {
            spans.extend(spans_in(&batch));
            batches.push(batch);
        }
        spans.iter().any(is_job) && spans.iter().any(|span| span.name == "POST /v1")
    })
    .await;
    spans.sort_by_key(|span| span.start_time_unix_nano);
    Traced {
        calls,
        batches,
        spans,
    }
}

fn spans_in(batch: &Seen) -> Vec<Span> {
    let export = ExportTraceServiceRequest::decode(batch.raw.clone()).unwrap();
    export
        .resource_spans
        .into_iter()
        .flat_map(|resource| resource.scope_spans)
        .flat_map(|scope| scope.spans)
        .collect()
}

fn is_job(span: &Span) -> bool {
    span.name.starts_with("job ")
}

fn children<'a>(spans: &'a [Span], parent: &Span) -> Vec<&'a Span> {
    spans
        .iter()
        .filter(|span| span.parent_span_id == parent.span_id)
        .collect()
}

#[tokio::test]
async fn spans_go_where_the_variables_say_and_hold_no_text_or_key() {
    for batch in traced_chat().await.batches {
        assert_eq!(batch.uri, "/v1/traces");
        assert_eq!(batch.header("x-team"), "ours");
        for private in ["zebra", "locker", "river", "sk-first", "annabel"] {
            assert_lacks!(String::from_utf8_lossy(&batch.raw), private);
        }
    }
}

#[tokio::test]
async fn a_trace_continues_the_callers_with_a_span_for_each_step() {
    let Traced { calls, spans, .. } = traced_chat().await;
    for span in &spans {
        assert_eq!(hex(&span.trace_id), TRACE);
    }
    assert_eq!(spans[0].name, "POST /v1");
    assert_eq!(hex(&spans[0].parent_span_id), CALLER);
    let mut steps = children(&spans, &spans[0]);
    steps.retain(|span| !is_job(span));
    assert_eq!(
        steps.iter().map(|span| &*span.name).collect::<Vec<_>>(),
        ["compaction", "chat m", "hidden round", "chat m"]
    );
    assert_contains!(attribute(steps[2], "gen_ai.tool.name"), "weir_search");
    for (span, call) in [steps[1], steps[3]].into_iter().zip(calls) {
        assert_eq!(
            call.header("traceparent"),
            format!("00-{TRACE}-{}-01", hex(&span.span_id))
        );
        assert_contains!(attribute(span, "gen_ai.usage.input_tokens"), "IntValue(10)");
    }
}

#[tokio::test]
async fn a_jobs_call_is_a_span_with_its_usage() {
    let spans = traced_chat().await.spans;
    let job = spans.iter().find(|span| is_job(span)).unwrap();
    let call = children(&spans, job)[0];
    assert_contains!(attribute(call, "gen_ai.usage.output_tokens"), "IntValue(1)");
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
    assert_contains!(
        weir.log(),
        upstream
            .last()
            .header("traceparent")
            .split('-')
            .nth(1)
            .unwrap()
    );
}
