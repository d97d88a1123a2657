//! Metrics, as Prometheus and as events.

use std::process::Stdio;

use serde_json::json;
use tokio::io::AsyncWriteExt;
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::{needs, wait::until_true};

use super::lab::{Lab, act, with};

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

    for (series, value) in [
        (r#"vmjobs_jobs_finished_total{action="reset",status="succeeded",target="lab"}"#, 1.0),
        (r#"vmjobs_jobs_finished_total{action="start",status="failed",target="lab"}"#, 1.0),
        (r#"vmjobs_jobs_finished_total{action="start",status="rejected",target=""}"#, 1.0),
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
    let reported = |event: &serde_json::Value| {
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
