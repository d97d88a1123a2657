//! Requests have limits of size, depth, time and number.

use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use vmjobs_tests::wait::{until_true, within};

use super::rig::{Api, Lab, scheduled, send, with};

/// What the worker sends before it closes the connection.
async fn answer_to(api: &Api, request: &str) -> String {
    let mut stream = TcpStream::connect(api.url.trim_start_matches("http://")).await.unwrap();
    let (mut answer, _unless_cut_short) = (Vec::new(), stream.write_all(request.as_bytes()).await);
    let _closed_or_reset = within("the connection to close", stream.read_to_end(&mut answer)).await;
    String::from_utf8_lossy(&answer).into_owned()
}

const POST: &str = "POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\n";

#[tokio::test]
async fn a_request_that_is_too_large_or_too_slow_is_cut_short() {
    let (_lab, _worker, api) = Lab::start("request_timeout = '3s'").await;
    let requests = [
        (format!("{POST}Content-Length: 1048577\r\n\r\n"), "HTTP/1.1 413"),
        (
            format!("{POST}Transfer-Encoding: chunked\r\n\r\n100001\r\n{}", " ".repeat(0x10_0001)),
            "HTTP/1.1 413",
        ),
        (format!("{POST}Content-Length: 10\r\n\r\n{{"), "HTTP/1.1 408"),
        (format!("{POST}Padding: {}", "x".repeat(64 << 10)), "HTTP/1.1 431"),
        (POST.to_owned(), ""),
    ];
    let answers =
        futures::future::join_all(requests.iter().map(|(request, _)| answer_to(&api, request))).await;
    for ((_, expected), answer) in requests.iter().zip(answers) {
        assert_eq!(answer.get(..12).unwrap_or_default(), *expected, "{answer}");
    }
}

#[tokio::test]
async fn a_malformed_request_gets_a_problem_that_names_the_cause() {
    let (_lab, _worker, api) = Lab::start("").await;
    let deep = (0..40).fold(json!(1), |inner, _| json!({"a": inner}));
    api.submit(with(scheduled("deep"), json!({"metadata": deep}))).await.refused(400, "invalid_job");
    for body in [String::new(), "[".repeat(100_000), r#"{"key": "a", "key": "b"}"#.into(), "7".into()] {
        send(api.request(Method::POST, "/v1/jobs").body(body)).await.refused(400, "invalid_job");
    }
    for (path, cause) in [
        ("/v1/jobs?stauts=failed", "stauts: unknown parameter; did you mean `status`?"),
        ("/v1/jobs?status=faild", "status: unknown value `faild`; did you mean `failed`?"),
        ("/v1/jobs?vm=a&vm=b", "vm: it is given more than once"),
        ("/v1/jobs?limit=1001", "limit: must be from 1 to 1000"),
        ("/v1/jobs?cursor=18446744073709551615", "cursor: must be the `next` of an earlier page"),
        ("/v1/jobs/k?wait=6m", "wait: must be at most 5m"),
        ("/v1/jobs/%ff", "the path is not UTF-8"),
    ] {
        assert_eq!(api.get(path).await.refused(400, "invalid_request")["detail"], cause);
    }
    api.get("/v2/jobs").await.refused(404, "not_found");
    let reply = send(api.request(Method::DELETE, "/v1/jobs")).await;
    assert!(reply.headers["allow"].to_str().unwrap().contains("POST"));
    reply.refused(405, "method_not_allowed");

    let largest = scheduled("largest").to_string();
    let padded = format!("\u{feff}{largest}{}", " ".repeat((1 << 20) - 3 - largest.len()));
    send(api.request(Method::POST, "/v1/jobs").body(padded)).await.expect(202);
}

#[tokio::test]
async fn a_client_at_its_limit_of_open_requests_is_refused_and_no_other_is() {
    let clients = "[clients]
        greedy = { token = 'test-token-of-greedy', targets = ['*'], max_requests = 2 }
        other = { token = 'test-token-of-other', targets = ['*'] }";
    let (_lab, _worker, api) = Lab::start(clients).await;
    let greedy = api.by("greedy");
    let streams = [greedy.events("").await, greedy.events("").await];

    greedy.get("/v1/me").await.refused(429, "too_many_requests");
    api.by("other").get("/v1/me").await.expect(200);
    drop(streams);
    until_true("the streams to be given up", async || greedy.get("/v1/me").await.status == 200).await;
}
