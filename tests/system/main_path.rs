//! A job goes in over AMQP, changes a VM, and its result comes back.

use std::time::Duration;

use lapin::{BasicProperties, types::AMQPValue};
use serde_json::{Value, json};
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::wait::until_true;

use super::lab::{Lab, act, assert_ended, assert_succeeded, snapshot, with};
use crate::worker_view::WorkerView;

#[tokio::test]
async fn a_job_changes_a_vm_and_its_result_is_a_cloud_event() {
    let lab = Lab::new().await;
    lab.sim.add_vm(200, "pve2", "name: db-1\ncores: 2\nmemory: 2048\n");
    let (worker, plain) = lab.start().await;

    let spec = json!({"spec": {"cpu": {"cores": 4}}, "metadata": {"order": 1234}});
    let result = plain.run(with(act("resize", "db-1", "update"), spec)).await;

    assert_succeeded(&result);
    assert_eq!(result["changes"], json!([{"path": "cpu.cores", "from": 2, "to": 4}]));
    assert_eq!((&result["changed"], &result["attempts"]), (&json!(true), &json!(1)));
    assert_eq!((&result["resource"]["id"], &result["resource"]["node"]), (&json!("200"), &json!("pve2")));
    assert_eq!(result["state"]["memory"], "2GiB");
    assert_eq!(lab.effects("db-1"), ["config"]);

    let events: Vec<_> =
        plain.events().into_iter().filter(|event| event["data"]["key"] == "resize").collect();
    let routing_keys: Vec<_> = events.iter().map(|event| &event["routing_key"]).collect();
    assert_eq!(routing_keys, ["job.queued.lab", "job.running.lab", "job.succeeded.lab"]);
    assert!(events.iter().all(|event| event["data"]["metadata"] == json!({"order": 1234})));
    let envelope = ["specversion", "source", "type", "subject"].map(|attribute| &events[2][attribute]);
    assert_eq!(envelope, ["1.0", "/vmjobs/lab", "vmjobs.job.succeeded", "db-1"]);

    let kept = plain.take(&format!("{}.results", lab.site.namespace)).await;
    assert_eq!(serde_json::from_slice::<Value>(&kept.data).unwrap()["id"], events[2]["id"]);
    assert_eq!(kept.properties.content_type().as_ref().unwrap().as_str(), "application/cloudevents+json");
    assert!(
        worker
            .log_lines()
            .iter()
            .any(|line| line["message"] == "finished" && line["span"]["key"] == "resize")
    );
}

#[tokio::test]
async fn reads_and_dry_runs_push_out_no_result_and_a_result_that_does_is_counted() {
    let mut lab = Lab::new().await;
    let (plain, namespace) = (lab.site.plain().await, lab.site.parsed_config().namespace);
    let (channel, results) = (plain.channel().await, namespace.results());
    // Release 1 left the queue with these bindings, and with a length that the setting no longer changes.
    lab.site.set("results_length", 2);
    assert!(lab.site.worker().await.terminate().await.success());
    for pattern in ["job.succeeded.#", "job.failed.#", "job.rejected.#"] {
        let (queue, events) = (results.as_str().into(), namespace.events().into());
        channel
            .queue_bind(queue, events, pattern.into(), Default::default(), Default::default())
            .await
            .unwrap();
    }
    lab.site.set("results_length", 100);
    let worker = lab.site.worker().await;

    plain.run(act("real", "web-1", "reset")).await;
    let dry_run = |key, vm, action| with(act(key, vm, action), json!({"dry_run": true}));
    for job in [
        act("read", "web-1", "read"),
        dry_run("planned", "web-1", "reset"),
        dry_run("refused", "nobody", "reset"),
        dry_run("invalid", "web-1", "rest"),
    ] {
        plain.run(job).await;
    }
    let kept = plain.take(&results).await;
    assert_eq!(serde_json::from_slice::<Value>(&kept.data).unwrap()["data"]["key"], "real");
    assert_eq!((kept.routing_key.as_str(), plain.depth("results").await), ("job.succeeded.lab", 0));
    until_true("the counts", async || worker.metric("vmjobs_dry_runs_total").await == 3.0).await;
    assert_eq!(worker.metric("vmjobs_jobs_finished_total").await, 2.0);
    assert_eq!(worker.metric("vmjobs_results_dropped_total").await, 0.0);

    until_true("a drop to be counted", async || {
        plain.submit(act("real", "web-1", "reset")).await;
        worker.metric("vmjobs_results_dropped_total").await > 0.0
    })
    .await;
    worker.logged("the queue is full").await;
}

#[tokio::test]
async fn two_workers_apply_each_job_once_and_in_order_despite_duplicates() {
    let mut lab = Lab::new().await;
    lab.site.set("max_jobs", 3);
    lab.sim.controls.tasks.set_duration(Duration::from_millis(10));
    let ((first, plain), second) = tokio::join!(lab.start(), lab.site.worker());

    let mut jobs = Vec::new();
    for (round, vm) in (0..5).flat_map(|round| (1..=8).map(move |vm| (round, format!("web-{vm}")))) {
        jobs.push(snapshot(&format!("{vm}-snapshot-{round}"), &vm, &format!("round{round}")));
        jobs.push(act(&format!("{vm}-reset-{round}"), &vm, "reset"));
    }
    plain.submit_all(jobs.iter().flat_map(|job| [job.clone(), job.clone()]).chain(jobs.clone())).await;

    for job in &jobs {
        assert_succeeded(&plain.result(job["key"].as_str().unwrap()).await);
    }
    for vm in (1..=8).map(|vm| format!("web-{vm}")) {
        assert_eq!(lab.effects(&vm), ["snapshot", "reset"].repeat(5), "{vm}");
        let effects = lab.sim.controls.effects.on(&vm);
        assert_eq!(vmjobs_sim::peak_concurrency(&effects), 1, "{vm}");
        for (round, effect) in effects.iter().step_by(2).enumerate() {
            assert!(effect.detail.to_string().contains(&format!("round{round}")), "{vm}: {effects:?}");
        }
    }
    assert!([first, second].iter().all(|worker| worker.log().contains("finished")), "both took part");
}

#[tokio::test]
async fn the_same_job_again_replays_its_result_and_another_under_its_key_is_rejected() {
    let lab = Lab::new().await;
    let (_worker, plain) = lab.start().await;
    let resize = |vm: Value, memory: &str| json!({"key": "k", "vm": vm, "action": "update", "spec": {"memory": memory}});
    let first = plain.run(resize("101".into(), "8GiB")).await;

    plain.submit(with(resize(101.into(), "8192 Mi"), json!({"version": 1, "dry_run": false}))).await;
    let replay = plain.result_where("k", |result| result["replayed"] == true).await;
    assert_eq!(replay, with(first.clone(), json!({"replayed": true})));
    assert_eq!(plain.results("k")[0]["id"], plain.results("k")[1]["id"]);

    plain.submit(resize(101.into(), "16GiB")).await;
    let conflict = plain.result_where("k", |result| result["digest"] != first["digest"]).await;
    assert_ended(&conflict, "rejected", "key_conflict");
    assert!(conflict["error"]["message"].as_str().unwrap().ends_with("differs in: spec.memory"));
    assert_eq!(lab.effects("web-1"), ["config"]);
}

#[tokio::test]
async fn everyone_who_asked_gets_the_result_with_their_own_correlation_id() {
    let lab = Lab::new().await;
    let (worker, plain) = lab.start().await;
    let queue = plain.reply_queue().await;
    let trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let ask = async |correlation_id: &str| {
        let mut headers = lapin::types::FieldTable::default();
        headers.insert("traceparent".into(), AMQPValue::LongString(trace.into()));
        let properties =
            BasicProperties::default().with_reply_to(queue.as_str().into()).with_headers(headers);
        let job = with(act("k", "web-1", "reset"), json!({"target": "lab"}));
        plain.publish(job.to_string(), properties.with_correlation_id(correlation_id.into())).await;
    };
    let answer = async || {
        let reply = plain.take(&queue).await;
        let event: Value = serde_json::from_slice(&reply.data).unwrap();
        assert_eq!((&event["data"]["status"], &event["traceparent"]), (&json!("succeeded"), &json!(trace)));
        (reply.properties.correlation_id().clone().unwrap().to_string(), event["data"]["replayed"] == true)
    };

    let task = lab.sim.controls.tasks.hold_next();
    ask("first").await;
    task.started().await;
    ask("meanwhile").await;
    until_true("the duplicate", async || worker.metric("vmjobs_duplicates_total").await == 1.0).await;
    task.finish();
    assert_eq!([answer().await, answer().await], [("first".into(), false), ("meanwhile".into(), true)]);
    ask("afterwards").await;
    assert_eq!(answer().await, ("afterwards".into(), true));
}

#[tokio::test]
async fn a_retrying_job_keeps_its_place_in_line_and_holds_up_no_other_vm() {
    let mut lab = Lab::new().await;
    lab.site.set("max_attempts", 10_000);
    let (_worker, plain) = lab.start().await;
    let refusal =
        Rule::new(Fault::error(500, "cluster not ready - no quorum?")).writes().path("/101/status/reset");
    let refusal = lab.sim.controls.faults.add(refusal);

    plain.submit_all([act("first", "web-1", "reset"), snapshot("second", "web-1", "later")]).await;
    assert_eq!(plain.event("vmjobs.job.retrying", "first").await["data"]["error"]["code"], "platform_error");
    assert_succeeded(&plain.run(act("other", "web-2", "reset")).await);
    assert!(lab.effects("web-1").is_empty());

    refusal.remove();
    assert_succeeded(&plain.result("second").await);
    assert_eq!(plain.result("first").await["attempts"], refusal.fired() + 1);
    assert_eq!(lab.effects("web-1"), ["reset", "snapshot"]);
}

#[tokio::test]
async fn a_job_fails_after_its_last_attempt_and_the_next_one_runs() {
    let mut lab = Lab::new().await;
    lab.site.set("max_attempts", 3);
    let (_worker, plain) = lab.start().await;
    let refusal =
        Rule::new(Fault::error(500, "cluster not ready - no quorum?")).writes().path("/status/reset");
    let refusal = lab.sim.controls.faults.add(refusal);

    plain.submit_all([act("first", "web-1", "reset"), snapshot("second", "web-1", "later")]).await;

    let failed = plain.result("first").await;
    assert_ended(&failed, "failed", "platform_error");
    assert!(failed["error"]["message"].as_str().unwrap().contains("cluster not ready - no quorum?"));
    assert_eq!(
        (&failed["attempts"], refusal.fired(), &failed["resource"]["id"]),
        (&json!(3), 3, &json!("101"))
    );
    assert_succeeded(&plain.result("second").await);
}

#[tokio::test]
async fn jobs_that_spell_one_vm_differently_never_run_together() {
    let lab = Lab::new().await;
    let (worker, plain) = lab.start().await;
    let task = lab.sim.controls.tasks.hold_next();
    plain.submit(act("by-name", "web-1", "reset")).await;
    task.started().await;

    plain.submit(act("by-id", "101", "reset")).await;
    worker.logged("another job has this VM").await;
    assert_eq!(lab.sim.controls.requests.writes().len(), 1);

    task.finish();
    assert_succeeded(&plain.result("by-id").await);
    assert_eq!(lab.effects("web-1"), ["reset", "reset"]);
}

#[tokio::test]
async fn a_message_that_is_older_than_max_age_expires_unless_its_timestamp_is_not_credible() {
    let lab = Lab::new().await;
    let (_worker, plain) = lab.start().await;
    let now = jiff::Timestamp::now().as_second().unsigned_abs();
    let stale = now - 25 * 3600;
    for (key, stamp, status) in [
        ("seconds", stale, "expired"),
        ("milliseconds", stale * 1000, "expired"),
        ("recent", now - 3600, "succeeded"),
        ("unset-clock", 0, "succeeded"),
        ("ahead", now * 2, "succeeded"),
        ("absurd", u64::MAX / 2, "succeeded"),
    ] {
        let job = with(act(key, "web-1", "reset"), json!({"target": "lab"}));
        plain.publish(job.to_string(), BasicProperties::default().with_timestamp(stamp)).await;
        assert_eq!(plain.result(key).await["status"], status, "{key}");
    }
    assert_eq!(lab.effects("web-1").len(), 4);
}
