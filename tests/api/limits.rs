//! Requests have limits of size, depth, time and number.

use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use vmjobs_tests::wait::{until, until_true, within};

use super::rig::{Api, CLIENTS, Lab, reset, scheduled, send, with};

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
        (format!("{POST}Padding: {}", "x".repeat(16 << 10)), "HTTP/1.1 431"),
        (POST.to_owned(), ""),
    ];
    let answers =
        futures::future::join_all(requests.iter().map(|(request, _)| answer_to(&api, request))).await;
    for ((_, expected), answer) in requests.iter().zip(answers) {
        assert_eq!(answer.get(..12).unwrap_or_default(), *expected, "{answer}");
    }
}

async fn connect(api: &Api, head: &str) -> TcpStream {
    let mut stream = TcpStream::connect(api.url.trim_start_matches("http://")).await.unwrap();
    stream.write_all(head.as_bytes()).await.unwrap();
    stream
}

async fn status_from(stream: &mut TcpStream) -> String {
    let mut start = [0; "HTTP/1.1 200".len()];
    within("an answer", stream.read_exact(&mut start)).await.unwrap();
    String::from_utf8_lossy(&start[9..]).into_owned()
}

/// Python's urllib is such a client.
#[tokio::test]
async fn a_refusal_reaches_a_client_that_sends_its_whole_body_before_it_reads() {
    let (_lab, _worker, api) = Lab::start(CLIENTS).await;
    // More than the sockets' buffers hold.
    let body = vec![b' '; 16 << 20];
    for (token, status) in [("test-token-of-admin", "413"), ("wrong", "401")] {
        let head = format!("{POST}Authorization: Bearer {token}\r\nContent-Length: {}\r\n\r\n", body.len());
        let mut stream = connect(&api, &head).await;
        within("the body to be taken", stream.write_all(&body)).await.unwrap();
        assert_eq!(status_from(&mut stream).await, status);
    }
}

#[tokio::test]
async fn slow_uploads_have_a_budget_and_leave_room_for_small_jobs_and_other_clients() {
    let (_lab, _worker, api) = Lab::start(&format!("request_timeout = '5m'\n{CLIENTS}")).await;
    let mut uploads = Vec::new();
    for (client, allowed) in [("admin", 16), ("portal", 8)] {
        let head = format!(
            "{POST}Authorization: Bearer test-token-of-{client}\r\nContent-Length: 1048576\r\n\
             Expect: 100-continue\r\n\r\n"
        );
        for number in 0..=allowed {
            let mut stream = connect(&api, &head).await;
            assert_eq!(status_from(&mut stream).await, if number < allowed { "100" } else { "429" });
            uploads.push(stream);
        }
    }
    let admin = api.by("admin");
    admin.submit(scheduled("small")).await.expect(202);

    drop(uploads);
    // Exactly 1 MiB, before it gains its key and the quotes of its VM's id.
    let job = |text: String| {
        json!({"target": "lab", "vm": 101, "action": "read", "expect": {"labels": {"a": text}}}).to_string()
    };
    let largest = job("x".repeat((1 << 20) - job(String::new()).len()));
    let request = || admin.request(Method::POST, "/v1/jobs?wait=80s").header("Idempotency-Key", "largest");
    let reply = until("the uploads to be given up", async || {
        Some(send(request().body(largest.clone())).await).filter(|reply| reply.status != 429)
    });
    assert_eq!(reply.await.expect(200)["data"]["error"]["code"], "precondition_failed");
}

#[tokio::test]
async fn probes_answer_however_many_connections_are_idle_or_busy() {
    let lab = Lab::new("request_timeout = '5m'").await;
    // With so few files, the worker allows 100 connections and 80 requests.
    let worker = lab.site.launch_with_open_files(200).await;
    worker.ready().await;
    let (api, mut streams, mut idle) = (Api::of(&worker), Vec::new(), Vec::new());
    for _ in 0..80 {
        streams.push(api.events("").await);
    }
    for _ in 0..200 {
        idle.push(connect(&api, "GET /healthz HT").await);
    }

    api.get("/v1/me").await.refused(429, "too_many_requests");
    for probe in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(worker.get(probe).await.0, 200);
    }
    let closed = within("the oldest idle connection to close", idle[0].read(&mut [0])).await;
    assert!(matches!(closed, Ok(0) | Err(_)));
    lab.site.plain().await.submit(reset("k", "web-1")).await;
    within("a busy connection to go on", streams[0].until_result("k")).await;
}

#[tokio::test]
async fn a_stream_whose_reader_has_stalled_ends_and_gives_its_place_back() {
    let config = "request_timeout = '3s'
        clients.one = { token = 'test-token-of-one', targets = ['*'], max_requests = 1 }";
    let (lab, _worker, api) = Lab::start(config).await;
    let (one, plain) = (api.by("one"), lab.site.plain().await);
    let _stalled = one.events("").await;
    one.get("/v1/me").await.refused(429, "too_many_requests");

    let padding = json!({
        "specversion": "1.0", "id": "1", "source": "/test", "type": "padding", "time": "2030-01-01T00:00:00Z",
        "data": "x".repeat(200_000),
    });
    let (channel, body) = (plain.channel().await, padding.to_string());
    until_true("the stream to be given up", async || {
        let (events, options) = (format!("{}.events", lab.site.namespace).into(), Default::default());
        let sent =
            channel.basic_publish(events, "other".into(), options, body.as_bytes(), Default::default());
        sent.await.unwrap().await.unwrap();
        one.get("/v1/me").await.status == 200
    })
    .await;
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
