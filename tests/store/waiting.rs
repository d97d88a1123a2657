//! Jobs that wait for something on the platform.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_engine::Lock;
use vmjobs_schemas::{Code, Status};
use vmjobs_tests::wait::until_true;
use vmjobs_worker::store::{Checkpoint, Claim, Operation, Release};

use super::desk::{Desk, LONG, in_flight};

const BACKUP: &str = "a backup has locked the VM";

async fn wait(desk: &Desk, claim: &Claim, reason: &str, delay: Duration) {
    assert!(desk.release(&claim.lease_id, &Release::Wait { reason: reason.into(), delay }).await.unwrap());
}

#[tokio::test]
async fn a_waiting_job_gives_up_its_slot_and_keeps_its_place_and_its_lock() {
    let desk = Desk::new("max_concurrent = 1").await;
    for (key, vm) in [("waiting", "web-1"), ("behind", "web-1"), ("by-id", "101")] {
        desk.add(key, vm, Value::Null).await;
    }
    let [waiting] = desk.expect(["waiting"]).await;
    desk.lock(&waiting.lease_id, "101", 1).await.unwrap();
    wait(&desk, &waiting, BACKUP, LONG).await;

    let [by_id] = desk.expect(["by-id"]).await;
    assert_eq!(desk.lock(&by_id.lease_id, "101", 1).await.unwrap(), Some(Lock::Busy));
    assert_eq!(desk.waits_for("behind").await, "job_ahead");
    let view = desk.view("waiting").await;
    let why = view.waiting.unwrap();
    assert_eq!((view.report.status, &*why.reason, &*why.message), (Status::Running, "platform", BACKUP));
}

#[tokio::test]
async fn one_that_owes_its_vm_a_start_keeps_its_slot() {
    let desk = Desk::new("max_concurrent = 1").await;
    desk.add("waiting", "a", Value::Null).await;
    desk.add("next", "b", Value::Null).await;
    let [waiting] = desk.expect(["waiting"]).await;
    desk.send(&waiting.lease_id, 1, "stop").await;
    wait(&desk, &waiting, BACKUP, LONG).await;
    desk.expect([]).await;
    assert_eq!(desk.waits_for("waiting").await, "platform");
}

#[tokio::test]
async fn a_wake_up_uses_no_attempt_and_no_rate_and_only_a_new_reason_leaves_a_trace() {
    let desk = Desk::new("rate_limit = '1/h'").await;
    desk.add("waiting", "a", Value::Null).await;
    desk.add("held-back", "b", Value::Null).await;
    for reason in [BACKUP, BACKUP, BACKUP, "the guest has no address"] {
        // Each time it tries its write, which the platform turns away.
        let [claim] = desk.expect(["waiting"]).await;
        desk.save(&claim.lease_id, LONG, 1, &in_flight("reset"), None).await.unwrap();
        desk.save(&claim.lease_id, LONG, 2, &Checkpoint::default(), None).await.unwrap();
        wait(&desk, &claim, reason, Duration::ZERO).await;
    }
    assert_eq!(
        desk.timeline("waiting").await,
        [
            "queued",
            "running: tester",
            "step: reset",
            &format!("waiting: {BACKUP}"),
            "waiting: the guest has no address"
        ]
    );
    assert_eq!((desk.view("waiting").await.report.attempts, desk.send_events().await.len()), (1, 3));
    assert_eq!(desk.waits_for("held-back").await, "rate_limit");
}

#[tokio::test]
async fn wake_ups_and_a_backlog_of_starts_take_turns() {
    for priority in ["normal", "bulk"] {
        let desk = Desk::new("max_concurrent = 1").await;
        for key in ["waiting", "x", "y", "z"] {
            desk.add(key, key, json!({"priority": priority})).await;
        }
        let [first] = desk.expect(["waiting"]).await;
        wait(&desk, &first, BACKUP, Duration::ZERO).await;
        for key in ["x", "y", "z"] {
            let [woken] = desk.expect(["waiting"]).await;
            wait(&desk, &woken, BACKUP, Duration::ZERO).await;
            let [started] = desk.expect([key]).await;
            desk.end(&started, Status::Succeeded).await;
        }
    }
}

#[tokio::test]
async fn a_cancel_ends_the_wait_at_once() {
    let desk = Desk::new("").await;
    desk.add("idle", "a", Value::Null).await;
    desk.add("has-written", "b", Value::Null).await;
    let [idle, has_written] = desk.expect(["idle", "has-written"]).await;
    let written = Checkpoint { written: true, ..Default::default() };
    desk.save(&has_written.lease_id, LONG, 1, &written, None).await.unwrap();
    for claim in [idle, has_written] {
        wait(&desk, &claim, BACKUP, LONG).await;
        desk.order(Operation::Cancel { key: claim.lease_id.key.as_str() }).await;
    }
    assert_eq!(desk.status("idle").await, (Status::Cancelled, Some(Code::Cancelled)));
    let [woken] = desk.expect(["has-written"]).await;
    assert!(woken.cancelled);
}

#[tokio::test]
async fn one_that_has_written_nothing_still_expires() {
    let desk = Desk::new("").await;
    desk.add("k", "a", Value::Null).await;
    let [claim] = desk.expect(["k"]).await;
    desk.edit_state("k", |state| state["deadline"] = json!(jiff::Timestamp::now().as_millisecond() + 200))
        .await;
    wait(&desk, &claim, BACKUP, LONG).await;
    until_true("the deadline", async || {
        desk.tick(LONG).await.unwrap();
        desk.status("k").await == (Status::Expired, Some(Code::Expired))
    })
    .await;
}
