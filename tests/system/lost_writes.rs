//! A Redis that goes back in time, is wiped, or is not the one that the other workers use.

use std::collections::HashMap;

use serde_json::{Value, json};
use vmjobs_schemas::Status;
use vmjobs_tests::{
    servers::{Backup, Proxy, Redis, shared},
    site::Plain,
    wait::{until, until_true},
};
use vmjobs_worker::store::{Operated, Operation};

use super::lab::{Lab, act, assert_ended, assert_succeeded, snapshot, with};
use crate::worker_view::WorkerView;

/// A recovery waits for the length of a lease.
async fn lab() -> Lab {
    let mut lab = Lab::new().await;
    lab.site.set("lease", "2s");
    lab
}

fn connect() -> redis::Connection {
    redis::Client::open(shared().redis_url.as_str()).unwrap().get_connection().unwrap()
}

fn back_up(lab: &Lab) -> Backup {
    Backup::take(&mut connect(), &lab.site.namespace)
}

fn restore(lab: &Lab, backup: &Backup) {
    backup.restore(&mut connect(), &lab.site.namespace);
}

async fn recovery(plain: &Plain) -> Value {
    let found = async || plain.events().into_iter().find(|event| event["type"] == "vmjobs.redis.recovered");
    until("the recovery", found).await["data"].take()
}

async fn operate(lab: &Lab, operation: Operation<'_>) {
    assert_eq!(lab.site.store().operate(operation, "on-call").await.unwrap(), Operated::Done);
}

fn assert_no_id_is_used_twice(plain: &Plain) {
    let mut uses = HashMap::new();
    for event in plain.events() {
        let told = (event["type"].clone(), event["data"]["key"].clone());
        assert_eq!(*uses.entry(event["id"].to_string()).or_insert(told.clone()), told);
    }
}

#[tokio::test]
async fn a_restore_from_a_backup_repeats_nothing_though_every_worker_restarts_with_it() {
    let redis = Redis::start().await;
    let mut lab = lab().await;
    lab.site.set("redis_url", redis.url()).set("audit_interval", "200ms");
    let (worker, plain) = lab.start().await;
    let task = lab.sim.controls.tasks.hold_next();
    let delete = with(act("delete", "web-1", "delete"), json!({"params": {"force": true}}));
    plain.submit_all([act("first", "web-1", "reset"), act("second", "web-1", "reset"), delete]).await;
    task.started().await;
    plain.event("vmjobs.job.queued", "delete").await;
    redis.back_up();

    task.finish();
    let clone = with(act("clone", "web-1", "clone"), json!({"params": {"from": "web-2"}}));
    assert_succeeded(&plain.run(clone.clone()).await);
    assert_succeeded(&plain.result("delete").await);
    let effects = lab.effects("web-1");
    until_true("the copies to go", async || plain.depth("hold").await + plain.depth("audit").await == 0)
        .await;
    worker.kill().await;
    redis.restore().await;
    let worker = lab.site.worker().await;

    let loss = recovery(&plain).await;
    assert_eq!((&loss["restored"], &loss["in_doubt"]), (&json!(4), &json!(0)));
    plain.submit(clone).await;
    plain.result_where("clone", |result| result["replayed"] == true).await;
    assert_succeeded(&plain.run(act("after", "web-3", "reset")).await);
    assert_eq!(lab.effects("web-1"), effects);
    let store = lab.site.store();
    for key in ["first", "second", "delete", "clone"] {
        let result = store.job(key).await.unwrap().unwrap().1.unwrap();
        assert!(plain.results(key).iter().all(|published| published["id"] == result.id), "{key}");
    }
    assert_no_id_is_used_twice(&plain);
    assert!(store.targets().await.unwrap()[0].redis_loss.as_ref().unwrap().recovered_at.is_some());
    assert!(worker.metric("vmjobs_redis_loss_timestamp_seconds").await > 0.0);
}

#[tokio::test]
async fn after_a_wipe_a_job_that_had_written_is_probed_and_one_that_had_not_just_runs() {
    let lab = lab().await;
    let ((worker, plain), _second) = tokio::join!(lab.start(), lab.site.worker());
    assert_succeeded(&plain.run(act("ended", "web-2", "reset")).await);
    let task = lab.sim.controls.tasks.hold_next();
    plain.submit_all([act("running", "web-1", "reset"), snapshot("waiting", "web-1", "first")]).await;
    task.started().await;
    plain.event("vmjobs.job.queued", "waiting").await;

    restore(&lab, &Backup::default());
    task.finish();
    plain.submit_all([act("new", "web-1", "stop"), act("ended", "web-2", "reset")]).await;

    until_true("the gauge", async || worker.metric("vmjobs_recovering").await == 1.0).await;
    for key in ["running", "waiting", "new"] {
        assert_succeeded(&plain.result(key).await);
    }
    plain.result_where("ended", |result| result["replayed"] == true).await;
    assert_eq!(lab.effects("web-1")[..2], ["reset", "snapshot"]);
    assert_eq!((lab.effects("web-1").len(), lab.effects("web-2").len()), (3, 1));
    assert_eq!(recovery(&plain).await["in_doubt"], 0);
    assert_no_id_is_used_twice(&plain);
}

#[tokio::test]
async fn pauses_and_doubts_survive_a_wipe() {
    let mut lab = lab().await;
    lab.site.set("task_timeout", "1s").set("audit_interval", "200ms");
    let (_worker, plain) = lab.start().await;
    let task = lab.sim.controls.tasks.hold_next();
    assert_ended(&plain.run(act("doubt", "web-1", "reset")).await, "in_doubt", "timeout");
    task.finish();
    let in_batch = |job| with(job, json!({"batch": {"id": "rollout", "canary": 1}}));
    plain.submit_all([act("canary", "missing", "reset"), act("rest", "web-3", "reset")].map(in_batch)).await;
    plain.event("vmjobs.batch.paused", "rollout").await;
    operate(&lab, Operation::PauseTarget { name: "lab" }).await;
    plain.submit_all([snapshot("behind", "web-1", "later"), act("other", "web-2", "reset")]).await;
    plain.event("vmjobs.job.queued", "other").await;

    restore(&lab, &Backup::default());
    recovery(&plain).await;

    let store = lab.site.store();
    assert_eq!(store.targets().await.unwrap()[0].paused_by.as_deref(), Some("on-call"));
    operate(&lab, Operation::ResumeTarget { name: "lab" }).await;
    assert_succeeded(&plain.result("other").await);
    for (key, reason) in [("behind", "job_in_doubt"), ("rest", "batch_paused")] {
        assert_eq!(store.job(key).await.unwrap().unwrap().0.waiting.unwrap().reason, reason);
    }
    // The doubt still has its journal to go on from.
    operate(&lab, Operation::Resolve { key: "doubt", succeeded: true }).await;
    assert_succeeded(&plain.result("behind").await);
    assert_eq!(lab.effects("web-1"), ["reset", "snapshot"]);
}

#[tokio::test]
async fn a_job_whose_result_has_left_the_ledger_ends_in_doubt() {
    let mut lab = lab().await;
    lab.site.set("audit_interval", "200ms");
    let (_worker, plain) = lab.start().await;
    let task = lab.sim.controls.tasks.hold_next();
    plain.submit_all([act("first", "web-1", "reset"), act("second", "web-1", "reset")]).await;
    task.started().await;
    plain.event("vmjobs.job.queued", "second").await;
    let backup = back_up(&lab);
    task.finish();
    assert_succeeded(&plain.result("second").await);
    assert_succeeded(&plain.run(act("latest", "web-2", "reset")).await);
    let ledger = format!("{}.ledger", lab.site.namespace);
    for _opening_first_and_second in 0..3 {
        plain.take(&ledger).await;
    }
    // A copy that the worker has in hand is in neither queue, and goes when it is next seen.
    until_true("the copies to go", async || plain.depth("hold").await + plain.depth("audit").await == 0)
        .await;

    restore(&lab, &backup);

    assert_eq!(recovery(&plain).await["in_doubt"], 2);
    for key in ["first", "second"] {
        plain.result_where(key, |result| result["error"]["code"] == "state_lost").await;
    }
    assert_eq!(lab.effects("web-1"), ["reset", "reset"]);
}

#[tokio::test]
async fn a_failed_job_comes_back_without_its_password_and_is_not_retried_so() {
    let lab = lab().await;
    let (_worker, plain) = lab.start().await;
    let spec = json!({"spec": {"cloud_init": {"password": "hunter2"}}});
    assert_ended(&plain.run(with(act("k", "missing", "update"), spec)).await, "failed", "not_found");
    restore(&lab, &Backup::default());
    recovery(&plain).await;

    let store = lab.site.store();
    assert_eq!(store.job("k").await.unwrap().unwrap().0.report.status, Status::Failed);
    let retried = store.operate(Operation::Retry { key: "k" }, "on-call").await.unwrap();
    assert!(matches!(retried, Operated::Refused(why) if why.contains("under a new key")));
    while plain.depth("ledger").await > 0 {
        let entry = plain.take(&format!("{}.ledger", lab.site.namespace)).await;
        assert!(!String::from_utf8_lossy(&entry.data).contains("hunter2"));
    }
}

#[tokio::test]
async fn a_worker_on_another_redis_does_no_work_and_says_why() {
    let (elsewhere, mut lab) = tokio::join!(Redis::start(), lab());
    let (_worker, plain) = lab.start().await;
    assert_succeeded(&plain.run(act("ended", "web-1", "reset")).await);

    let astray = lab.site.set("redis_url", elsewhere.url()).launch().await;
    astray.logged("at work on another Redis").await;
    let (status, reason) = astray.get("/readyz").await;
    assert!(status == 503 && reason.contains("redis_url"), "{status}: {reason}");

    plain.submit(act("ended", "web-1", "reset")).await;
    plain.result_where("ended", |result| result["replayed"] == true).await;
    assert_succeeded(&plain.run(act("next", "web-1", "reset")).await);
    assert_eq!(lab.effects("web-1"), ["reset", "reset"]);
    assert!(!astray.log().contains("sending"));
}

#[tokio::test]
async fn while_the_broker_witnesses_nothing_only_a_vm_that_was_stopped_is_written_to() {
    let (broker, mut lab) = tokio::join!(Proxy::start(&shared().amqp_url), Lab::new());
    let plain = lab.site.plain().await;
    let worker = lab.site.set("amqp_url", broker.url()).worker().await;
    let stop = lab.sim.controls.tasks.hold_next();
    let resize = json!({"spec": {"cpu": {"cores": 3}}, "disruption": "restart"});
    plain.submit_all([with(act("resize", "web-1", "update"), resize), act("next", "web-1", "reset")]).await;
    stop.started().await;
    plain.event("vmjobs.job.queued", "next").await;

    broker.refuse();
    stop.finish();
    let store = lab.site.store();
    until_true("the next job to be claimed", async || {
        store.job("next").await.unwrap().unwrap().0.report.status == Status::Running
    })
    .await;
    worker.logged("RabbitMQ is not confirming").await;
    assert_eq!(lab.effects("web-1").last().unwrap(), "start");

    broker.resume();
    assert_succeeded(&plain.result("resize").await);
    assert_succeeded(&plain.result("next").await);
    assert_eq!(lab.effects("web-1").iter().filter(|effect| *effect == "reset").count(), 1);
}
