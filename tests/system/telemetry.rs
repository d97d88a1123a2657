//! Metrics, as Prometheus and as events.

use std::{process::Stdio, time::Duration};

use jiff::Timestamp;
use lapin::BasicProperties;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use vmjobs_sim::{
    Fault, Rule,
    proxmox::{self, Options},
};
use vmjobs_tests::{needs, site::Site, wait::until_true};

use super::lab::{Lab, act, add_target, with};

#[tokio::test]
async fn metrics_count_what_happened_and_pass_promtool() {
    let mut lab = Lab::new().await;
    lab.site.set("metrics_interval", "200ms");
    let (worker, plain) = lab.start().await;
    lab.sim
        .controls
        .faults
        .add(Rule::new(Fault::error(500, "cluster not ready - no quorum?")).writes().times(1));
    plain.run(act("retried", "web-1", "reset")).await;
    plain.submit(act("retried", "web-1", "reset")).await;
    plain.run(act("missing", "nobody", "start")).await;
    plain.run(with(act("invented", "web-1", "start"), json!({"target": "invented"}))).await;
    plain.publish("no job", Default::default()).await;
    let task = lab.sim.controls.tasks.hold_next();
    plain.submit_all([act("held", "web-2", "reset"), act("behind", "web-2", "reset")]).await;
    task.started().await;
    tokio::join!(worker.get("/v1/jobs/unknown"), worker.get("/invented"));

    for (series, value) in [
        (r#"vmjobs_jobs_finished_total{action="reset",status="succeeded",target="lab"}"#, 1.0),
        (r#"vmjobs_jobs_finished_total{action="start",status="failed",target="lab"}"#, 1.0),
        (r#"vmjobs_jobs_finished_total{action="start",status="rejected",target=""}"#, 1.0),
        (r#"vmjobs_results_total{client="",code="ok",fault="none",target="lab"}"#, 1.0),
        (r#"vmjobs_results_total{client="",code="not_found",fault="caller",target="lab"}"#, 1.0),
        (r#"vmjobs_results_total{client="",code="unknown_target",fault="caller",target=""}"#, 1.0),
        (r#"vmjobs_http_requests_total{method="GET",route="/v1/jobs/{key}",status="404"}"#, 1.0),
        (r#"vmjobs_http_requests_total{method="GET",route="other",status="404"}"#, 1.0),
        (r#"vmjobs_jobs_waiting{reason="job_ahead",target="lab"}"#, 1.0),
        ("vmjobs_worker_capacity", 1000.0),
        ("vmjobs_job_latency_seconds_count", 2.0),
        ("vmjobs_job_wait_seconds_count", 2.0),
        ("vmjobs_job_duration_seconds_count", 2.0),
        ("vmjobs_job_retries_total", 1.0),
        ("vmjobs_duplicates_total", 1.0),
        ("vmjobs_dead_letters_total", 1.0),
        ("vmjobs_backlog_jobs", 2.0),
        ("vmjobs_jobs_running", 1.0),
    ] {
        until_true(series, async || worker.metric(series).await == value).await;
    }
    assert!(worker.metric("vmjobs_backlog_oldest_timestamp_seconds").await > 1e9);
    assert!(worker.metric("vmjobs_platform_calls_total").await > 3.0);
    let reported = |event: &Value| {
        event["routing_key"] == format!("worker.metrics.{}", worker.id)
            && event["data"]["finished"]["failed"] == 1
    };
    until_true("the worker's own figures", async || plain.events().iter().any(reported)).await;

    let Some(promtool) = needs::optional("promtool", needs::program("promtool")) else { return };
    let mut check = tokio::process::Command::new(promtool)
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    check.stdin.take().unwrap().write_all(worker.get("/metrics").await.1.as_bytes()).await.unwrap();
    assert!(check.wait().await.unwrap().success());
}

#[tokio::test]
async fn latency_has_the_time_in_the_broker_and_none_that_a_job_asked_to_wait() {
    let mut lab = Lab::new().await;
    lab.site.set("metrics_interval", "200ms");
    let (worker, plain) = lab.start().await;
    let ago = |minutes: u64| Timestamp::now() - Duration::from_secs(60 * minutes);
    let publish = async |key, minutes, more| {
        let job = with(with(act(key, "web-1", "reset"), json!({"target": "lab"})), more);
        let properties = BasicProperties::default().with_timestamp(ago(minutes).as_millisecond() as u64);
        plain.publish(job.to_string(), properties).await;
        plain.result(key).await;
    };
    publish("delayed", 16, json!({})).await;
    publish("scheduled", 50, json!({"not_before": ago(31)})).await;
    publish("dependent", 50, json!({"after": ["delayed"]})).await;
    publish("too late", 0, json!({"expires_at": ago(1)})).await;

    let count_up_to = async |seconds: u32| {
        worker
            .metric(&format!(r#"vmjobs_job_latency_seconds_bucket{{client="",target="lab",le="{seconds}"}}"#))
            .await
    };
    let too_late = r#"vmjobs_results_total{client="",code="expired",fault="caller""#;
    until_true("the last to be counted", async || worker.metric(too_late).await == 1.0).await;
    for (seconds, count) in [(300, 1.0), (900, 1.0), (1100, 2.0), (1600, 2.0), (2000, 3.0), (3600, 3.0)] {
        assert_eq!(count_up_to(seconds).await, count, "up to {seconds} s");
    }

    // Each result is in one metrics event, and the last of those leaves as the worker stops.
    worker.terminate().await;
    let figures = || {
        plain
            .events()
            .into_iter()
            .map(|mut event| event["data"]["by_target"]["lab"].take())
            .filter(Value::is_object)
    };
    let sum = |pointer| figures().filter_map(|lab| lab.pointer(pointer)?.as_u64()).sum::<u64>();
    until_true("the events", async || sum("/faults/caller") == 1).await;
    assert_eq!(["/finished/succeeded", "/errors/expired", "/latency/count"].map(sum), [3, 1, 3]);
    let slow = json!({"up_to_ms": 1_100_000, "count": 1});
    assert!(figures().any(|lab| lab["latency"]["buckets"].as_array().unwrap().contains(&slow)));
    assert!(figures().all(|lab| lab["slots"] == 8 && lab["backlog"].is_u64()));
}

#[tokio::test]
async fn a_hundred_busy_targets_with_twenty_clients_make_fewer_lines_than_11_735() {
    let sim = proxmox::start(Options { vms: 100, ..Options::default() }).await.unwrap();
    sim.controls.tasks.set_duration(Duration::ZERO);
    let mut site = Site::new("lease = '30s'");
    (0..100).for_each(|target| add_target(&mut site, &format!("t{target}"), &sim));
    let token = |client: usize| format!("test-token-of-{client:02}");
    for client in 0..20 {
        site.set(&format!("clients.c{client}.token"), token(client));
        site.set(&format!("clients.c{client}.targets"), vec!["*"])
            .set(&format!("clients.c{client}.actions"), vec!["*"]);
    }
    let worker = site.worker().await;
    let idle = worker.get("/metrics").await.1.lines().count();

    let api = crate::api::rig::Api::of(&worker);
    let serve = async |client: usize| {
        for target in 5 * client..5 * client + 5 {
            let vm = (101 + target).to_string();
            let jobs = [
                (act("", &vm, "reset"), "succeeded"),
                (act("", &vm, "read"), "succeeded"),
                (with(act("", &vm, "update"), json!({"spec": {"description": "new"}})), "succeeded"),
                (with(act("", &vm, "start"), json!({"expect": {"uid": "another"}})), "failed"),
            ];
            for (place, (job, status)) in jobs.into_iter().enumerate() {
                let job =
                    with(job, json!({"key": format!("{target}-{place}"), "target": format!("t{target}")}));
                assert_eq!(api.by(&format!("{client:02}")).run(job).await["status"], status);
            }
        }
    };
    futures::future::join_all((0..20).map(serve)).await;
    until_true("all to be counted", async || worker.metric("vmjobs_results_total").await == 400.0).await;
    let busy = worker.get("/metrics").await.1.lines().count();
    println!("{idle} lines idle, and {busy} busy");
    assert!(idle < 3000 && busy < 11_735, "{idle} lines idle, and {busy} busy");
}
