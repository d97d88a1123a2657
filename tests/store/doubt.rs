//! Jobs in doubt, and what an operator does about them.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_engine::Lock;
use vmjobs_schemas::{Code, Status};
use vmjobs_worker::store::{Operated, Operation};

use super::desk::Desk;

/// `doubt` is in doubt on `a`, with `behind` after it in line.
async fn in_doubt() -> Desk {
    let desk = Desk::new("").await;
    desk.add("doubt", "a", Value::Null).await;
    desk.add("behind", "a", Value::Null).await;
    let [doubt] = desk.expect(["doubt"]).await;
    desk.lock(&doubt.lease_id, "101", 1).await.unwrap();
    desk.end(&doubt, Status::InDoubt).await;
    desk
}

#[tokio::test]
async fn a_job_in_doubt_holds_its_vm_for_all_but_reads_and_just_ends_if_it_has_no_journal() {
    let desk = in_doubt().await;
    desk.add("look", "a", json!({"action": "read"})).await;
    desk.add("by-id", "101", Value::Null).await;
    let [look, by_id] = desk.expect(["look", "by-id"]).await;
    assert_eq!(desk.waits_for("behind").await, "job_in_doubt");
    assert_eq!(desk.lock(&by_id.lease_id, "101", 1).await.unwrap(), Some(Lock::Busy));

    desk.send_notices().await;
    desk.tick(Duration::ZERO).await.unwrap();
    desk.order(Operation::Resolve { key: "doubt", succeeded: true }).await;
    desk.expect([]).await;
    desk.end(&look, Status::Succeeded).await;
    desk.expect(["behind"]).await;

    let resolved = desk.send_events().await.remove(0);
    let report = resolved.result().unwrap();
    assert_eq!((report.status, report.resolved_by.as_deref()), (Status::Succeeded, Some("operator")));
    assert_eq!((&report.outcome.error, desk.targets().await.unwrap()[0].in_doubt), (&None, 0));
}

#[tokio::test]
async fn retry_resolves_as_failed_and_starts_a_new_run_at_the_back_with_a_held_copy() {
    let desk = in_doubt().await;
    desk.send_notices().await;
    desk.order(Operation::Retry { key: "doubt" }).await;

    let copies = desk.send_copies().await;
    assert_eq!(
        copies.iter().map(|copy| &copy.summary.facts["status"]).collect::<Vec<_>>(),
        ["failed", "queued"]
    );
    assert!(copies[1].texts["body"].contains("reset"));
    desk.tick(Duration::ZERO).await.unwrap();
    let [behind] = desk.expect(["behind"]).await;
    desk.end(&behind, Status::Succeeded).await;
    let [again] = desk.expect(["doubt"]).await;
    assert_eq!(again.journal, None);
    assert_eq!(desk.view("doubt").await.report.retried_by.as_deref(), Some("operator"));
}

#[tokio::test]
async fn a_job_that_does_not_succeed_cancels_its_dependants_at_once() {
    for status in [Status::Failed, Status::Cancelled] {
        let desk = Desk::new("").await;
        desk.add("snapshot", "a", Value::Null).await;
        desk.add("upgrade", "a", json!({"after": ["snapshot"]})).await;
        desk.add("tidy", "b", json!({"after": ["upgrade"]})).await;
        let [snapshot] = desk.expect(["snapshot"]).await;
        desk.end(&snapshot, status).await;

        assert_eq!(desk.status("tidy").await, (Status::Cancelled, Some(Code::DependencyFailed)));
        let why = desk.view("upgrade").await.report.outcome.error.unwrap().message;
        assert_eq!(why, format!("after: job `snapshot` ended {status}"));

        let too_early = desk.operate(Operation::Retry { key: "upgrade" }, "operator").await.unwrap();
        assert!(matches!(too_early, Operated::Refused(why) if why.contains("retry that first")));
        desk.order(Operation::Retry { key: "snapshot" }).await;
        desk.order(Operation::Retry { key: "upgrade" }).await;
        let [snapshot] = desk.expect(["snapshot"]).await;
        desk.end(&snapshot, Status::Succeeded).await;
        desk.expect(["upgrade"]).await;
    }
}

/// `doubt` is in doubt on `a`. `dependant` comes after it, and is for `b`, where `unrelated` is not held up.
async fn with_a_dependant() -> Desk {
    let desk = Desk::new("").await;
    desk.add("doubt", "a", Value::Null).await;
    desk.add("dependant", "b", json!({"after": ["doubt"]})).await;
    let [doubt] = desk.expect(["doubt"]).await;
    desk.add("unrelated", "b", Value::Null).await;
    desk.send(&doubt.lease_id, 1, "reset").await;
    desk.end(&doubt, Status::InDoubt).await;
    desk
}

#[tokio::test]
async fn the_dependants_of_a_job_in_doubt_wait_outside_their_lines_and_run_if_it_succeeds() {
    let desk = with_a_dependant().await;
    desk.add("late", "c", json!({"after": ["doubt"]})).await;
    let [unrelated] = desk.expect(["unrelated"]).await;
    desk.end(&unrelated, Status::Succeeded).await;
    assert_eq!(
        desk.view("late").await.waiting.unwrap().message,
        "doubt has to succeed first, and is in doubt"
    );

    desk.order(Operation::Resolve { key: "doubt", succeeded: true }).await;
    let [going_on] = desk.expect(["doubt"]).await;
    desk.end(&going_on, Status::Succeeded).await;
    desk.expect(["dependant", "late"]).await;
}

#[tokio::test]
async fn a_dependant_on_the_same_vm_keeps_its_place_and_holds_up_no_read_and_no_other_vm() {
    let desk = Desk::new("").await;
    desk.add("doubt", "a", Value::Null).await;
    desk.add("second", "a", json!({"after": ["doubt"]})).await;
    desk.add("third", "a", Value::Null).await;
    desk.add("check", "a", json!({"action": "read", "after": ["doubt"]})).await;
    desk.add("look", "a", json!({"action": "read"})).await;
    desk.add("elsewhere", "b", json!({"after": ["second"]})).await;
    let [doubt] = desk.expect(["doubt"]).await;
    desk.send(&doubt.lease_id, 1, "reset").await;
    desk.end(&doubt, Status::InDoubt).await;
    desk.add("unrelated", "b", Value::Null).await;
    for claim in desk.expect(["look", "unrelated"]).await {
        desk.end(&claim, Status::Succeeded).await;
    }

    desk.order(Operation::Resolve { key: "doubt", succeeded: true }).await;
    for key in ["doubt", "second"] {
        let [claim] = desk.expect([key]).await;
        desk.end(&claim, Status::Succeeded).await;
    }
    desk.expect(["third", "elsewhere"]).await;
}

#[tokio::test]
async fn the_dependants_of_a_job_in_doubt_are_cancelled_if_it_is_resolved_as_failed_or_retried() {
    for operation in
        [Operation::Resolve { key: "doubt", succeeded: false }, Operation::Retry { key: "doubt" }]
    {
        let desk = with_a_dependant().await;
        assert_eq!(desk.status("dependant").await, (Status::Queued, None));
        desk.order(operation).await;
        assert_eq!(desk.status("dependant").await, (Status::Cancelled, Some(Code::DependencyFailed)));
    }
}

#[tokio::test]
async fn what_cannot_be_done_is_refused_with_the_reason() {
    let desk = Desk::new("").await;
    desk.add("k", "a", Value::Null).await;
    let [claim] = desk.expect(["k"]).await;
    desk.end(&claim, Status::Succeeded).await;
    for operation in [
        Operation::Cancel { key: "k" },
        Operation::Retry { key: "k" },
        Operation::Resolve { key: "k", succeeded: false },
    ] {
        let answer = desk.operate(operation, "operator").await.unwrap();
        assert!(matches!(&answer, Operated::Refused(why) if why.ends_with("succeeded")), "{answer:?}");
    }
    for operation in [
        Operation::Cancel { key: "x" },
        Operation::PauseTarget { name: "x" },
        Operation::CancelBatch { id: "x" },
    ] {
        assert_eq!(desk.operate(operation, "operator").await.unwrap(), Operated::NotFound);
    }
}
