//! The memory of one worker that is pushed to all of its limits at once, and whether its probes answer meanwhile.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use anyhow::ensure;
use axum::{
    Router,
    body::{Body, Bytes},
    extract::Path,
    routing::get,
};
use futures::stream;
use serde_json::{Map, Value, json};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpSocket, TcpStream},
    time::sleep,
};
use vmjobs_tests::site::Worker;

use crate::{
    Options,
    contenders::Contender::Vmjobs,
    figures::{Figure, Target::AtMost, compare, interleaved, judge, table},
    platform::Platform,
    trial::{Rig, Trial},
    usage,
};

/// These never end, and so nearly fill the default `max_jobs`.
const SMALL_JOBS: u32 = 900;
/// More than the intake and the audit prefetch together.
const LARGE_JOBS: u32 = 200;
const JOBS: u32 = SMALL_JOBS + LARGE_JOBS;
const STAGES: [&str; 4] = [
    "900 small jobs in flight",
    "and 6,000 connections that stall",
    "and eight targets that answer with 30 or 70 MB",
    "and 200 jobs of 1 MiB, some with 9,000 values, and lists of them",
];

struct Round {
    /// The peak so far, after each stage.
    peak_mib: Vec<f64>,
    slowest_probe: Duration,
}

pub async fn measure(rig: Rig<'_>, options: &Options) -> anyhow::Result<()> {
    let rounds = interleaved(options.rounds, &[()], async |()| round(rig).await).await?;
    table("the worker's most memory with", ["MiB"]);
    for (stage, name) in STAGES.iter().enumerate() {
        compare(name, &rounds, |round| round.peak_mib[stage]);
    }
    let peak = Figure::of(&rounds[0], |round| round.peak_mib[STAGES.len() - 1]);
    let probe = Figure::of(&rounds[0], |round| round.slowest_probe.as_secs_f64());
    judge([
        ("the worker's memory at all its limits, MiB", peak, AtMost(512.0)),
        ("the slowest answer of `/healthz` meanwhile, s", probe, AtMost(1.0)),
    ]);
    Ok(())
}

async fn round(rig: Rig<'_>) -> anyhow::Result<Round> {
    let task_time = |vm| if vm < SMALL_JOBS { Duration::MAX } else { Duration::from_millis(500) };
    let mut trial = Trial::new(rig, Platform::start(JOBS, task_time)?).await?;
    let site = &mut trial.site;
    site.set("targets.lab.max_concurrent", JOBS).set("audit_interval", "5s").set("request_timeout", "1h");
    for client in ["a", "b", "c"] {
        site.set(&format!("clients.{client}.token"), client.repeat(16));
        site.set(&format!("clients.{client}.targets"), vec!["*"]);
        site.set(&format!("clients.{client}.actions"), vec!["*"]);
    }
    site.set("clients.a.amqp_user", "guest");
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    for (number, megabytes) in [30, 70].repeat(4).into_iter().enumerate() {
        let url = format!("http://{}/{megabytes}", listener.local_addr()?);
        for (setting, value) in [("driver", "proxmox"), ("url", &url), ("token", "bench@pve!bench=secret")] {
            site.set(&format!("targets.huge-{number}.{setting}"), value);
        }
    }
    // A worker takes a target's jobs only once it has had these two answers.
    let routes = Router::new()
        .route("/{megabytes}/api2/json/access/permissions", get(async || r#"{"data":{"/":{"VM.Audit":1}}}"#))
        .route("/{megabytes}/api2/json/nodes/localhost/certificates/info", get(async || r#"{"data":[]}"#))
        .route("/{megabytes}/{*rest}", get(huge_reply));
    let huge = axum::serve(listener, routes);

    let (worker, mut slowest_probe) = (trial.site.worker().await, Duration::ZERO);
    let probing = async {
        loop {
            let asked = Instant::now();
            if worker.get("/healthz").await.0 != 200 {
                break;
            }
            slowest_probe = slowest_probe.max(asked.elapsed());
            sleep(Duration::from_millis(200)).await;
        }
    };
    let peak_mib = tokio::select! {
        peaks = load(&trial, &worker) => peaks?,
        () = probing => anyhow::bail!("a probe failed"),
        _ = huge.into_future() => anyhow::bail!("the platform has stopped"),
    };
    worker.kill().await;
    trial.clear().await?;
    Ok(Round { peak_mib, slowest_probe })
}

async fn load(trial: &Trial<'_>, worker: &Worker) -> anyhow::Result<Vec<f64>> {
    let mut peaks = Vec::new();
    let mut note_peak = || usage::peak_resident_mib(worker.pid()).map(|peak| peaks.push(peak));
    trial.submit(Vmjobs, (0..SMALL_JOBS).map(|number| trial.reset(number))).await?;
    trial.written(SMALL_JOBS).await?;
    note_peak()?;

    let mut stalled = Vec::new();
    let upload = request("POST /v1/jobs", "a", "Content-Length: 1048576\r\n") + &" ".repeat((1 << 20) - 1);
    for (count, text) in [
        (1000, upload),
        (950, request("GET /v1/events?status=succeeded", "b", "")),
        (950, request("GET /v1/jobs/order-0000000?wait=5m", "c", "")),
        (3100, format!("GET / HTTP/1.1\r\nPadding: {}", "x".repeat(16_000))),
    ] {
        for _ in 0..count {
            stalled.push(send_and_stall(worker, &text).await?);
        }
    }
    note_peak()?;

    let read = |number| {
        let (key, target) = (format!("read-{number}"), format!("huge-{}", number % 8));
        json!({"key": key, "target": target, "vm": 100 + number, "action": "read"})
    };
    trial.submit(Vmjobs, (0..64).map(read)).await?;
    while worker.metric(r#"vmjobs_platform_call_duration_seconds_count{target="huge-"#).await < 32.0 {
        sleep(Duration::from_millis(200)).await;
    }
    note_peak()?;

    trial.submit(Vmjobs, (SMALL_JOBS..JOBS).map(|number| large_job(trial, number))).await?;
    let (page, mut last_progress) = (request("GET /v1/jobs?limit=1000", "a", ""), (0, Instant::now()));
    while trial.platform.writes() < JOBS {
        stalled.push(send_and_stall(worker, &page).await?);
        sleep(Duration::from_millis(500)).await;
        if trial.platform.writes() > last_progress.0 {
            last_progress = (trial.platform.writes(), Instant::now());
        }
        ensure!(last_progress.1.elapsed().as_secs() < 90, "stalled after {} writes", last_progress.0);
    }
    trial.results(LARGE_JOBS).await;
    note_peak()?;
    Ok(peaks)
}

/// Its bulk is in labels that it expects to be absent, since the platform would refuse a spec of that size.
fn large_job(trial: &Trial<'_>, number: u32) -> Value {
    let (labels, length) = if number.is_multiple_of(10) { (9000, 100) } else { (1, 1_030_000) };
    let absent: Map<_, _> =
        (0..labels).map(|label| (format!("{label}{}", "x".repeat(length)), Value::Null)).collect();
    let mut job = trial.reset(number);
    job["expect"] = json!({"labels": absent});
    job["metadata"] = json!({"padding": "x".repeat(16_000)});
    job
}

/// A head of nearly the largest size.
fn request(line: &str, client: &str, more: &str) -> String {
    let (token, padding) = (client.repeat(16), "x".repeat(16_000));
    format!(
        "{line} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {token}\r\nPadding: {padding}\r\n{more}\r\n"
    )
}

async fn send_and_stall(worker: &Worker, text: &str) -> anyhow::Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(4096)?;
    let mut stream = socket.connect(worker.url.trim_start_matches("http://").parse()?).await?;
    stream.write_all(text.as_bytes()).await?;
    Ok(stream)
}

/// An empty list, after that much white space.
async fn huge_reply(Path((megabytes, _)): Path<(usize, String)>) -> Body {
    static SPACES: [u8; 100_000] = [b' '; 100_000];
    let parts = std::iter::repeat_n(Bytes::from_static(&SPACES), megabytes * 10);
    Body::from_stream(stream::iter(parts.chain([Bytes::from(r#"{"data":[]}"#)]).map(Ok::<_, Infallible>)))
}
