//! Lines, leases and locks.

use std::time::Duration;

use serde_json::Value;
use vmjobs_engine::Lock;
use vmjobs_schemas::{Code, Outcome, Status};
use vmjobs_worker::store::{FORMAT, LeaseStatus, Operation, Release, Saved};

use super::desk::{Desk, LONG, in_flight, nameless};

const AN_INSTANT: Duration = Duration::from_millis(1);

#[tokio::test]
async fn a_line_runs_one_job_at_a_time_in_order_of_arrival() {
    let desk = Desk::new("").await;
    for (key, vm) in [("z", "a"), ("y", "b"), ("x", "a"), ("w", "a")] {
        desk.add(key, vm, Value::Null).await;
    }
    let [z, _] = desk.expect(["z", "y"]).await;
    assert_eq!(desk.view("w").await.waiting.unwrap().message, "z is ahead of it on this VM");
    desk.end(&z, Status::Failed).await;
    let [x] = desk.expect(["x"]).await;

    desk.retry_in(&x, LONG).await;
    desk.expect([]).await;
    assert_eq!(desk.waits_for("x").await, "backoff");
}

#[tokio::test]
async fn cancelling_removes_that_job_from_its_line_and_no_other() {
    let desk = Desk::new("").await;
    for key in ["first", "second", "third"] {
        desk.add(key, "a", Value::Null).await;
    }
    let [first] = desk.expect(["first"]).await;
    desk.order(Operation::Cancel { key: "second" }).await;
    assert_eq!(desk.view("second").await.report.cancelled_by.as_deref(), Some("operator"));
    desk.expect([]).await;
    desk.end(&first, Status::Succeeded).await;
    desk.expect(["third"]).await;
}

#[tokio::test]
async fn a_worker_whose_lease_was_taken_over_can_write_nothing() {
    let desk = Desk::new("").await;
    desk.add("k", "a", Value::Null).await;
    let old = desk.claim_for(AN_INSTANT).await.remove(0).lease_id;
    let new = desk.next_claim().await;
    assert_eq!(new.crashes, 1);

    assert_eq!(desk.send(&old, 1, "late").await, Saved::Lease(LeaseStatus::Lost));
    let standings = tokio::try_join!(desk.renew(&old, LONG), desk.renew(&new.lease_id, LONG));
    assert_eq!(standings.unwrap(), (LeaseStatus::Lost, LeaseStatus::Held));
    assert_eq!(desk.lock(&old, "101", 1).await.unwrap(), None);
    assert!(!desk.release(&old, &Release::HandOver).await.unwrap());
    assert!(!desk.finish(&old, Status::Failed, &Outcome::default(), 1).await.unwrap());
    assert_eq!(desk.status("k").await, (Status::Running, None));

    desk.release(&new.lease_id, &Release::HandOver).await.unwrap();
    assert_eq!(desk.next_claim().await.crashes, 0, "only deaths in a row count against a job");
}

#[tokio::test]
async fn a_save_that_arrives_late_does_not_replace_a_newer_one() {
    let desk = Desk::new("").await;
    desk.add("k", "a", Value::Null).await;
    let [claim] = desk.expect(["k"]).await;
    desk.send(&claim.lease_id, 2, "newer").await;
    desk.send(&claim.lease_id, 1, "older").await;
    desk.release(&claim.lease_id, &Release::HandOver).await.unwrap();

    let [resumed] = desk.expect(["k"]).await;
    assert!(resumed.journal.unwrap().contains("newer"));
    assert_eq!(resumed.crashes, 0, "a handover is no crash");
}

#[tokio::test]
async fn a_slot_stays_with_a_task_while_no_worker_holds_the_job() {
    let desk = Desk::new("max_concurrent = 1").await;
    desk.add("busy", "a", Value::Null).await;
    desk.add("next", "b", Value::Null).await;
    let [busy] = desk.expect(["busy"]).await;
    desk.send(&busy.lease_id, 1, "clone").await;
    desk.retry_in(&busy, LONG).await;

    desk.expect([]).await;
    assert_eq!(desk.waits_for("next").await, "no_slot");
}

#[tokio::test]
async fn cancel_and_expiry_never_hide_a_write_in_flight() {
    let mut desk = Desk::new("").await;
    desk.site.set("max_age", "1500ms");
    let desk = Desk::on(desk.site, true).await;
    desk.add("sent", "a", Value::Null).await;
    let [sent] = desk.expect(["sent"]).await;
    desk.send(&sent.lease_id, 1, "reset").await;
    desk.retry_in(&sent, LONG).await;
    desk.add("behind", "a", Value::Null).await;

    vmjobs_tests::wait::until_true("the deadline", async || {
        desk.tick(LONG).await.unwrap();
        desk.status("behind").await == (Status::Expired, Some(Code::Expired))
    })
    .await;
    desk.order(Operation::Cancel { key: "sent" }).await;
    assert_eq!(desk.status("sent").await.0, Status::Retrying);
    let [resumed] = desk.expect(["sent"]).await;
    assert!(resumed.cancelled && resumed.journal.is_some(), "a worker has to account for the write");
}

#[tokio::test]
async fn a_job_in_a_later_format_is_left_for_a_worker_that_can_read_it() {
    let desk = Desk::new("").await;
    desk.add("newer", "a", Value::Null).await;
    desk.add("ours", "b", Value::Null).await;
    desk.edit_state("newer", |state| state["v"] = (FORMAT + 1).into()).await;

    desk.expect(["ours"]).await;
    let (found, now) = desk.claim("lab", "tester", 8, LONG).await.unwrap();
    assert!(
        found.claims.is_empty() && now.until(found.next.unwrap()) > LONG / 2,
        "and it causes no busy loop"
    );
}

#[tokio::test]
async fn a_native_id_has_one_holder_who_wakes_the_next() {
    let desk = Desk::new("").await;
    desk.add("by-name", "web-1", Value::Null).await;
    desk.add("slow", "WEB-1", Value::Null).await;
    desk.add("by-id", "101", Value::Null).await;
    let [by_name, slow, by_id] = desk.expect(["by-name", "slow", "by-id"]).await;
    assert_eq!(desk.lock(&by_name.lease_id, "101", 1).await.unwrap(), Some(Lock::Held));
    assert_eq!(desk.lock(&by_id.lease_id, "101", 1).await.unwrap(), Some(Lock::Busy));
    desk.release(&by_id.lease_id, &Release::Blocked("101".into())).await.unwrap();
    desk.expect([]).await;
    assert_eq!(desk.view("by-id").await.waiting.unwrap().job.as_deref(), Some("by-name"));

    desk.end(&by_name, Status::Succeeded).await;
    desk.expect(["by-id"]).await;
    assert_eq!(desk.lock(&slow.lease_id, "101", 1).await.unwrap(), Some(Lock::HeldAfterAnother));
}

#[tokio::test]
async fn an_intent_is_saved_with_its_lock_only_if_nobody_else_had_the_vm() {
    let desk = Desk::new("").await;
    desk.add("first", "web-1", Value::Null).await;
    desk.add("second", "101", Value::Null).await;
    let [first, second] = desk.expect(["first", "second"]).await;
    let intend = async |lease_id| {
        desk.save(lease_id, LONG, 1, &in_flight("reset"), Some(&nameless("101"))).await.unwrap()
    };
    for _as_if_the_reply_were_lost in 0..2 {
        assert_eq!(intend(&first.lease_id).await, Saved::Lease(LeaseStatus::Held));
    }
    assert_eq!(intend(&second.lease_id).await, Saved::NotLocked(Lock::Busy));
    desk.release(&first.lease_id, &Release::HandOver).await.unwrap();
    let [resumed] = desk.expect(["first"]).await;
    assert!(resumed.journal.as_ref().unwrap().contains("reset"));
    assert_eq!(intend(&first.lease_id).await, Saved::Lease(LeaseStatus::Lost));

    desk.end(&resumed, Status::Succeeded).await;
    assert_eq!(intend(&second.lease_id).await, Saved::NotLocked(Lock::HeldAfterAnother));
    // So a call that had timed out can leave the lock with a job that was told `Busy`.
    desk.release(&second.lease_id, &Release::Blocked("101".into())).await.unwrap();
    let [not_blocked_by_itself] = desk.expect(["second"]).await;
    assert_eq!(not_blocked_by_itself.journal, None);
}

#[tokio::test]
async fn a_lock_that_arrives_late_does_not_replace_a_newer_one() {
    let desk = Desk::new("").await;
    desk.add("k", "a", Value::Null).await;
    desk.add("rival", "b", Value::Null).await;
    let [claim, rival] = desk.expect(["k", "rival"]).await;
    desk.lock(&claim.lease_id, "105", 3).await.unwrap();
    desk.lock(&claim.lease_id, "104", 1).await.unwrap();
    let _unheard =
        desk.save(&claim.lease_id, LONG, 2, &in_flight("withdrawn"), Some(&nameless("104"))).await.unwrap();
    assert_eq!(desk.lock(&rival.lease_id, "105", 1).await.unwrap(), Some(Lock::Busy));

    desk.release(&claim.lease_id, &Release::HandOver).await.unwrap();
    assert_eq!(desk.next_claim().await.journal, None);
}

#[tokio::test]
async fn a_job_that_was_claimed_long_ago_looks_again_once_it_has_the_lock() {
    let desk = Desk::new("").await;
    desk.add("k", "a", Value::Null).await;
    let [claim] = desk.expect(["k"]).await;
    desk.edit_state("k", |state| state["claimed_at"] = 1.into()).await;
    assert_eq!(desk.lock(&claim.lease_id, "101", 1).await.unwrap(), Some(Lock::HeldAfterAnother));
}

#[tokio::test]
async fn a_blocked_job_that_has_kept_its_slot_is_woken_too() {
    let desk = Desk::new("").await;
    desk.add("holder", "web-1", Value::Null).await;
    desk.add("blocked", "101", Value::Null).await;
    let [holder, blocked] = desk.expect(["holder", "blocked"]).await;
    desk.lock(&holder.lease_id, "101", 1).await.unwrap();
    desk.send(&blocked.lease_id, 1, "stop").await;
    desk.release(&blocked.lease_id, &Release::Blocked("101".into())).await.unwrap();
    desk.expect([]).await;
    desk.end(&holder, Status::Succeeded).await;
    desk.expect(["blocked"]).await;
}

#[tokio::test]
async fn a_job_that_is_saved_with_the_wrong_fields_for_its_state_is_an_error() {
    for (field, value, complaint) in
        [("gate", Some("after"), "has `gate`"), ("worker", None, "lacks `worker`")]
    {
        let desk = Desk::new("").await;
        desk.add("k", "a", Value::Null).await;
        let [claim] = desk.expect(["k"]).await;
        desk.edit_state("k", |state| match value {
            Some(value) => state[field] = value.into(),
            None => drop(state.as_object_mut().unwrap().remove(field)),
        })
        .await;
        let error = desk.lock(&claim.lease_id, "101", 1).await.unwrap_err().to_string();
        assert!(error.contains(&format!("a job that is claimed {complaint}: k")), "{error}");
    }
}
