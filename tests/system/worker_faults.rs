//! Workers that die, freeze or are told to stop.

use serde_json::json;
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::wait::{until, until_true};
use vmjobs_worker::store::{Incoming, Operation, Origin, Registration};

use super::lab::{Lab, act, assert_ended, assert_succeeded, snapshot, with};
use crate::worker_view::WorkerView;

async fn timeline(lab: &Lab, key: &str) -> Vec<String> {
    let (job, _) = lab.site.store().job(key).await.unwrap().unwrap();
    job.timeline.into_iter().map(|moment| moment.what).collect()
}

#[tokio::test]
async fn a_job_whose_worker_is_killed_before_the_reply_is_found_done_and_not_repeated() {
    let mut lab = Lab::new().await;
    lab.site.set("lease", "2s");
    let (doomed, plain) = lab.start().await;
    lab.sim.controls.faults.add(Rule::new(Fault::LateReply { delay_ms: None }).writes().times(1));
    plain.submit_all([act("first", "web-1", "reset"), snapshot("second", "web-1", "later")]).await;
    until_true("the reset", async || !lab.effects("web-1").is_empty()).await;

    doomed.kill().await;
    let _successor = lab.site.worker().await;

    assert_succeeded(&plain.result("second").await);
    let first = plain.result("first").await;
    assert_eq!(
        (&first["status"], &first["changed"], &first["attempts"]),
        (&json!("succeeded"), &json!(true), &json!(1))
    );
    assert_eq!(lab.effects("web-1"), ["reset", "snapshot"]);
    assert!(timeline(&lab, "first").await.contains(&"abandoned".into()));
}

#[tokio::test]
async fn sigterm_hands_a_running_job_over_without_waiting_for_its_task_or_its_lease() {
    let mut lab = Lab::new().await;
    lab.site.set("lease", "1h");
    let (leaving, plain) = lab.start().await;
    let task = lab.sim.controls.tasks.hold_next();
    plain.submit(act("k", "web-1", "reset")).await;
    task.started().await;

    assert!(leaving.terminate().await.success());
    let _successor = lab.site.worker().await;
    until_true("the takeover", async || timeline(&lab, "k").await.contains(&"resumed".into())).await;
    task.finish();

    assert_succeeded(&plain.result("k").await);
    assert_eq!(lab.effects("web-1"), ["reset"]);
}

#[tokio::test]
async fn a_worker_that_wakes_after_its_lease_has_ended_sends_nothing() {
    let mut lab = Lab::new().await;
    lab.site.set("lease", "2s");
    let (frozen, plain) = lab.start().await;
    let reading = lab.sim.controls.faults.add(Rule::new(Fault::LateReply { delay_ms: None }).times(1));
    plain.submit(act("k", "web-1", "reset")).await;
    reading.wait_fired().await;
    frozen.freeze();
    reading.release();

    let _successor = lab.site.worker().await;
    assert_succeeded(&plain.result("k").await);
    frozen.thaw();
    until_true("it to let go", async || frozen.metric("vmjobs_worker_jobs").await == 0.0).await;

    assert_eq!(lab.effects("web-1"), ["reset"]);
}

#[tokio::test]
async fn a_cancelled_job_starts_the_vm_that_it_stopped() {
    let lab = Lab::new().await;
    let (_worker, plain) = lab.start().await;
    let shutdown = lab.sim.controls.tasks.hold_next_of("qmshutdown");
    let rebuild = json!({"spec": {"image": vmjobs_sim::proxmox::CLOUD_IMAGE}});
    plain.submit(with(act("k", "web-1", "rebuild"), rebuild)).await;
    shutdown.started().await;

    lab.site.store().operate(Operation::Cancel { key: "k" }, "on-call").await.unwrap();
    shutdown.finish();

    let result = plain.result("k").await;
    assert_ended(&result, "cancelled", "cancelled");
    assert_eq!(
        (&result["cancelled_by"], &result["resource"]["power"]),
        (&json!("on-call"), &json!("running"))
    );
    assert_eq!(lab.effects("web-1"), ["shutdown", "start"]);
}

#[tokio::test]
async fn a_job_that_keeps_killing_its_worker_fails_and_frees_its_line() {
    for deaths in [10, 13] {
        let lab = Lab::new().await;
        let store = lab.site.store();
        let registration = Registration { set_up_before: false, overwrite: true };
        let epoch = store.register(&lab.site.parsed_config(), registration).await.unwrap();
        let jobs = [act("poison", "web-1", "reset"), snapshot("next", "web-1", "later")];
        let jobs = jobs.map(|job| Incoming::new(vmjobs_tests::conformance::job(job), Origin::default()));
        store.admit(&epoch, &jobs.each_ref()).await.unwrap();
        for _ in 0..deaths {
            let lease = std::time::Duration::from_millis(1);
            until("a claim", async || store.claim("lab", "doomed", 1, lease).await.unwrap().0.claims.pop())
                .await;
        }

        let plain = lab.site.plain().await;
        let _worker = lab.site.worker().await;
        assert_ended(&plain.result("poison").await, "failed", "crash_loop");
        assert_succeeded(&plain.result("next").await);
        assert_eq!(lab.effects("web-1"), ["snapshot"]);
    }
}
