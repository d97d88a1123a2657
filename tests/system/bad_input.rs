//! Whatever a producer sends, nothing is lost and no other job waits.

use lapin::{BasicProperties, types::AMQPValue};
use serde_json::{Value, json};
use vmjobs_tests::{conformance, wait::until};

use super::lab::{Lab, act, assert_ended, assert_succeeded, with};

#[tokio::test]
async fn a_message_that_is_no_job_goes_whole_to_the_dead_queue() {
    let lab = Lab::new().await;
    let (mut worker, plain) = lab.start().await;
    let deep = "[".repeat(100_000);
    let bodies: [&[u8]; 7] = [
        b"",
        b"\xff\xfe\x00",
        b"key: yaml",
        b"[1]",
        br#"{"vm": "web-1"}"#,
        br#"{"key": "a", "key": "b"}"#,
        deep.as_bytes(),
    ];
    let replies = plain.reply_queue().await;
    for body in bodies {
        let properties = BasicProperties::default().with_reply_to(replies.as_str().into());
        let properties = properties.with_correlation_id("mine".into()).with_user_id("guest".into());
        plain.publish(body, properties.with_expiration("600000".into())).await;
    }
    assert_succeeded(&plain.run(act("good", "web-1", "reset")).await);

    for body in bodies {
        let dead = plain.take(&format!("{}.dead", lab.site.namespace)).await;
        assert_eq!(dead.data, body);
        let reason = dead.properties.headers().as_ref().unwrap().inner().get("vmjobs-reason");
        assert!(matches!(reason, Some(AMQPValue::LongString(reason)) if !reason.as_bytes().is_empty()));
        assert_eq!(dead.properties.correlation_id().as_ref().unwrap().as_str(), "mine");
        assert_eq!(dead.properties.expiration(), &None, "it must not expire there");

        let reply = plain.take(&replies).await;
        let event: vmjobs::Event = serde_json::from_slice(&reply.data).unwrap();
        assert_ended(&json!(event.result()), "rejected", "invalid_job");
        assert_eq!(reply.properties.correlation_id(), dead.properties.correlation_id());
    }
    worker.assert_alive();
}

#[tokio::test]
async fn an_invalid_job_with_a_key_is_rejected_with_the_cause_and_its_key_stays_free() {
    let lab = Lab::new().await;
    let (_worker, plain) = lab.start().await;
    let update =
        |key: &str, spec| with(act(key, "web-1", "update"), json!({"spec": spec, "metadata": {"order": 7}}));
    for (job, code, cause) in [
        (
            update("typo", json!({"memroy": "1GiB"})),
            "invalid_job",
            "spec.memroy: unknown field; did you mean `memory`?",
        ),
        (update("bare", json!({"memory": 4096})), "invalid_job", "spec.memory: `4096` has no unit"),
        (update("huge", json!({"description": "x".repeat(2 << 20)})), "invalid_job", "larger than 1 MiB"),
        (with(update("lost", json!({})), json!({"target": "nowhere"})), "unknown_target", "`nowhere`"),
        (with(update("odd", json!({})), json!({"target": "a.#"})), "invalid_job", "target: must be 1 to 64"),
    ] {
        let result = plain.run(job).await;
        assert_ended(&result, "rejected", code);
        assert!(result["error"]["message"].as_str().unwrap().contains(cause), "{result}");
        assert_eq!(result["metadata"]["order"], 7);
    }

    plain.submit(update("typo", json!({"memory": "8GiB"}))).await;
    assert_succeeded(&plain.result_where("typo", |result| result["status"] != "rejected").await);
}

#[tokio::test]
async fn a_field_that_the_platform_cannot_honour_fails_the_job_before_any_call() {
    let lab = Lab::new().await;
    let (_worker, plain) = lab.start().await;
    let result =
        plain.run(with(act("k", "web-1", "update"), json!({"spec": {"memory": "8GiB", "gce": {}}}))).await;
    assert_ended(&result, "failed", "unsupported");
    let mut calls = lab.sim.controls.requests.all();
    // A worker makes these by itself, to try its target.
    calls.retain(|call| !call.path.ends_with("/permissions") && !call.path.ends_with("/certificates/info"));
    assert!(calls.is_empty(), "{calls:?}");
}

#[tokio::test]
async fn a_reply_cannot_be_aimed_at_the_workers_own_queues() {
    let lab = Lab::new().await;
    let (_worker, plain) = lab.start().await;
    let job = with(act("k", "web-1", "read"), json!({"target": "lab"}));
    let reply_to = format!("{}.dead", lab.site.namespace);
    plain.publish(job.to_string(), BasicProperties::default().with_reply_to(reply_to.into())).await;
    plain.result("k").await;
    plain.run(act("later", "web-1", "read")).await;
    assert_eq!(plain.depth("dead").await, 0);
}

#[tokio::test]
async fn secrets_reach_no_event_and_no_log() {
    let mut lab = Lab::new().await;
    lab.site.set("log", "debug");
    let (worker, plain) = lab.start().await;
    let cloud_init =
        |key: &str, value| with(act(key, "web-1", "update"), json!({"spec": {"cloud_init": value}}));

    let set = plain.run(cloud_init("set", json!({"password": "hunter2-hunter2"}))).await;
    assert_eq!(set["changes"][0]["to"], "(hidden)", "{set}");
    plain.run(cloud_init("misplaced", json!("#cloud-config\npassword: hunter2-hunter2"))).await;
    let echo = vmjobs_sim::Fault::error(400, "cannot take hunter2-changed");
    lab.sim.controls.faults.add(vmjobs_sim::Rule::new(echo).writes());
    let echoed = plain.run(cloud_init("echoed", json!({"password": "hunter2-changed"}))).await;
    assert!(echoed["error"]["message"].as_str().unwrap().contains("cannot take (hidden)"), "{echoed}");

    let conflict = async |job: Value| {
        let earlier = plain.results("set").len();
        plain.submit(job).await;
        let result = until("the conflict", async || plain.results("set").get(earlier).cloned()).await;
        assert_ended(&result["data"], "rejected", "key_conflict");
        result["data"]["error"]["message"].as_str().unwrap().rsplit(": ").next().unwrap().to_owned()
    };
    let first = cloud_init("set", json!({"password": "hunter2-hunter2"}));
    assert_eq!(conflict(cloud_init("set", json!({"password": "hunter2"}))).await, "spec.cloud_init.password");
    assert_eq!(conflict(with(first.clone(), json!({"vm": "web-2"}))).await, "vm");

    // The library of release 1 sends the fingerprint as the correlation id, and knows its result by that.
    let (first, replies) = (conformance::job(first), plain.reply_queue().await);
    let properties = BasicProperties::default().with_reply_to(replies.as_str().into());
    plain.publish(first.to_json(), properties.with_correlation_id(first.fingerprint().into())).await;
    assert_eq!(plain.take(&replies).await.properties.correlation_id(), &Some(first.fingerprint().into()));
    assert_eq!(set["digest"], first.digest());

    let token = vmjobs_sim::proxmox::TOKEN.split_once('=').unwrap().1;
    let (metrics, jobs) = (worker.get("/metrics").await.1, worker.get("/v1/jobs").await.1);
    for shown in [json!(plain.events()).to_string(), worker.log(), metrics, jobs] {
        assert!(!shown.contains(&first.fingerprint()[3..]), "{shown}");
        assert!(
            !shown.contains("hunter2") && !shown.contains(token) && !shown.contains("guest:guest"),
            "{shown}"
        );
    }
}
