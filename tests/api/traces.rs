//! Traces over OTLP.

use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use reqwest::Method;
use serde_json::json;
use vmjobs_tests::wait::until_true;

use super::rig::{Lab, Receiver, reset, send, with};

const PRODUCER_SPAN: &str = "00f067aa0ba902b7";

#[derive(Debug)]
struct Span {
    trace: String,
    id: String,
    parent: String,
    name: String,
}

/// The length-delimited fields of a protobuf message that have this number.
fn fields(mut message: &[u8], number: usize) -> Vec<&[u8]> {
    fn varint(bytes: &mut &[u8]) -> usize {
        let digits = bytes.split_off(..=bytes.iter().position(|byte| *byte < 0x80).unwrap()).unwrap();
        digits.iter().rev().fold(0, |value, digit| value << 7 | usize::from(digit & 0x7f))
    }
    let mut found = Vec::new();
    while !message.is_empty() {
        let tag = varint(&mut message);
        let length = match tag & 7 {
            0 => message.iter().position(|byte| *byte < 0x80).unwrap() + 1,
            1 => 8,
            2 => varint(&mut message),
            _ => 4,
        };
        let value = message.split_off(..length).unwrap();
        found.extend((tag == number << 3 | 2).then_some(value));
    }
    found
}

fn spans(collector: &Receiver) -> Vec<Span> {
    let hex = |span, number| fields(span, number).concat().iter().map(|byte| format!("{byte:02x}")).collect();
    let requests = collector.received();
    let resources = requests.iter().flat_map(|(_, body)| fields(body, 1));
    let spans = resources.flat_map(|resource| fields(resource, 2)).flat_map(|scope| fields(scope, 2));
    let name = |span| String::from_utf8(fields(span, 5).concat()).unwrap();
    spans
        .map(|span| Span { trace: hex(span, 1), id: hex(span, 2), parent: hex(span, 4), name: name(span) })
        .collect()
}

#[tokio::test]
async fn a_trace_runs_from_the_producer_down_to_each_platform_call_and_holds_no_secret() {
    let collector = Receiver::start(|_, _| Some(200)).await;
    let (lab, worker, api) = Lab::start(&format!("otlp_endpoint = '{}'", collector.url)).await;
    let plain = lab.site.plain().await;
    let [over_http, over_amqp, unsampled] = ["a", "b", "c"].map(|digit| digit.repeat(32));
    let traceparent = |trace: &str, flags: &str| format!("00-{trace}-{PRODUCER_SPAN}-{flags}");

    let secret = with(
        reset("http", "web-1"),
        json!({"action": "update", "spec": {"cloud_init": {"password": "hunter2"}}}),
    );
    for (job, parent) in
        [(secret, traceparent(&over_http, "01")), (reset("off", "web-2"), traceparent(&unsampled, "00"))]
    {
        let request =
            api.request(Method::POST, "/v1/jobs?wait=80s").header("traceparent", &parent).json(&job);
        let result = send(request).await.expect(200);
        assert_eq!([&result["traceparent"], &result["data"]["status"]], [&parent, "succeeded"], "{result}");
    }
    let mut headers = FieldTable::default();
    headers.insert("traceparent".into(), AMQPValue::LongString(traceparent(&over_amqp, "01").into()));
    plain.publish(reset("amqp", "web-3").to_string(), BasicProperties::default().with_headers(headers)).await;
    plain.result("amqp").await;
    let is_job_of = |span: &Span, trace: &str| span.name == "job" && span.trace == trace;
    let arrived = async || {
        [&over_http, &over_amqp]
            .iter()
            .all(|trace| spans(&collector).iter().any(|span| is_job_of(span, trace)))
    };
    until_true("both jobs' spans", arrived).await;
    worker.terminate().await;

    let spans = spans(&collector);
    for trace in [&over_http, &over_amqp] {
        let job = spans.iter().find(|span| is_job_of(span, trace)).unwrap();
        assert_eq!(job.parent, PRODUCER_SPAN);
        let calls = spans.iter().filter(|span| span.parent == job.id && span.trace == *trace);
        assert!(calls.count() >= 3, "a look, a write and a look back: {spans:#?}");
    }
    assert!(
        spans
            .iter()
            .any(|span| span.name == "submit" && span.trace == over_http && span.parent == PRODUCER_SPAN)
    );
    assert!(spans.iter().all(|span| span.trace != unsampled));
    let sent = collector
        .received()
        .iter()
        .map(|(_, body)| String::from_utf8_lossy(body).into_owned())
        .collect::<String>();
    let token = vmjobs_sim::proxmox::TOKEN.split_once('=').unwrap().1;
    assert!(sent.contains("vmjobs-worker") && !sent.contains("hunter2") && !sent.contains(token));
}
