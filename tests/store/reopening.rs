//! Jobs that had ended, and that `retry` or `resolve` has go on.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_engine::Lock;
use vmjobs_engine::{Reopened, ReopenedBy};
use vmjobs_schemas::{Code, Failure, Outcome, Status};
use vmjobs_worker::store::{About, Operation, Release};

use super::desk::{Desk, LONG, failure, in_flight, nameless};

/// `k` has locked its VM, sent a write, and ended with `status`. `behind` is after it in line.
async fn ended(status: Status, outcome: Outcome, more: Value) -> Desk {
    let desk = Desk::new("").await;
    desk.add("k", "a", more).await;
    desk.add("behind", "a", Value::Null).await;
    let [claim] = desk.expect(["k"]).await;
    desk.save(&claim.lease_id, LONG, 1, &in_flight("the journal"), Some(&nameless("101"))).await.unwrap();
    assert!(desk.finish(&claim.lease_id, status, &outcome, 1).await.unwrap());
    desk.send_notices().await;
    desk
}

#[tokio::test]
async fn a_retry_keeps_the_journal_and_the_time_of_submission_and_every_claim_says_so() {
    let desk = ended(Status::Failed, failure().into(), Value::Null).await;
    let submitted = desk.view("k").await.submitted_at;
    desk.order(Operation::Retry { key: "k" }).await;
    let [behind] = desk.expect(["behind"]).await;
    assert_eq!(behind.reopened, None);
    assert_ne!(desk.lock(&behind.lease_id, "101", 1).await.unwrap(), Some(Lock::Busy));
    desk.end(&behind, Status::Succeeded).await;

    for count in [1, 2] {
        let reopened = Some(Reopened { count, by: ReopenedBy::Retry });
        let [first] = desk.expect(["k"]).await;
        desk.release(&first.lease_id, &Release::HandOver).await.unwrap();
        let [again] = desk.expect(["k"]).await;
        assert_eq!(
            (first.reopened, again.reopened, again.journal.as_deref()),
            (reopened, reopened, Some("the journal"))
        );
        desk.end(&again, Status::Failed).await;
        desk.order(Operation::Retry { key: "k" }).await;
    }
    assert_eq!(desk.view("k").await.submitted_at, submitted);
}

#[tokio::test]
async fn a_retried_job_that_the_store_ends_still_says_what_its_first_run_did() {
    let changes =
        json!([{"path": "cpu.cores", "from": 2, "to": 4}, {"path": "ssh_keys", "from": ["a"], "to": []}]);
    let mut first = Outcome::from(failure());
    (first.changed, first.steps) = (true, vec!["set cores".into()]);
    first.changes = serde_json::from_value(changes).unwrap();
    first.destroys = serde_json::from_value(json!([{"kind": "disk", "name": "scsi1"}])).unwrap();
    let desk = ended(Status::Failed, first.clone(), Value::Null).await;
    desk.order(Operation::Retry { key: "k" }).await;
    desk.order(Operation::Cancel { key: "k" }).await;

    let published = desk.send_events().await.pop().unwrap().result().unwrap().outcome.clone();
    assert_eq!(published, desk.view("k").await.report.outcome);
    assert_eq!(
        (published.changed, &published.changes, &published.steps),
        (true, &first.changes, &first.steps)
    );
    assert_eq!((published.destroys, published.first_error), (first.destroys, first.error));
    assert_eq!(published.error.unwrap().code, Code::Cancelled);
}

#[tokio::test]
async fn a_job_that_is_resolved_as_succeeded_goes_on_first_with_its_lock_and_a_held_copy() {
    let desk =
        ended(Status::InDoubt, failure().into(), json!({"batch": {"id": "b", "max_failures": 1}})).await;
    let counts = async || {
        let batch = desk.batch("b").await.unwrap().unwrap().status;
        [batch.total, batch.unfinished, batch.active, batch.failed, batch.succeeded]
    };
    assert_eq!(counts().await, [1, 0, 0, 1, 0]);
    desk.order(Operation::Resolve { key: "k", succeeded: true }).await;
    assert_eq!(counts().await, [1, 1, 1, 0, 0]);
    let notices = desk.send_notices().await;
    assert!(
        notices.iter().any(|notice| matches!(notice.about, About::Copy {}))
            && notices.iter().all(|notice| notice.result().is_none())
    );
    desk.tick(Duration::ZERO).await.unwrap();

    desk.add("by-id", "101", Value::Null).await;
    let [going_on, by_id] = desk.expect(["k", "by-id"]).await;
    assert_eq!(desk.lock(&by_id.lease_id, "101", 1).await.unwrap(), Some(Lock::Busy));
    assert_eq!(going_on.reopened, Some(Reopened { count: 1, by: ReopenedBy::Resolve }));
    assert_eq!(going_on.journal.as_deref(), Some("the journal"));

    desk.end(&going_on, Status::Failed).await;
    let report = desk.view("k").await.report;
    assert_eq!((report.status, report.resolved_by.as_deref()), (Status::Failed, Some("operator")));
    assert_eq!(counts().await, [1, 0, 0, 1, 0]);
    desk.expect(["behind"]).await;
}

#[tokio::test]
async fn only_a_worker_can_end_a_job_that_was_resolved_as_succeeded() {
    let desk = ended(Status::InDoubt, failure().into(), Value::Null).await;
    desk.order(Operation::Resolve { key: "k", succeeded: true }).await;
    desk.order(Operation::Cancel { key: "k" }).await;
    let [going_on] = desk.expect(["k"]).await;
    assert!(going_on.cancelled, "it may owe its VM a start");
}

#[tokio::test]
async fn a_journal_that_could_not_be_read_is_not_kept() {
    let desk = ended(Status::InDoubt, Failure::new(Code::StateLost, "unreadable").into(), Value::Null).await;
    desk.order(Operation::Resolve { key: "k", succeeded: true }).await;
    assert_eq!(desk.status("k").await, (Status::Succeeded, None));
}

#[tokio::test]
async fn a_cancel_outlasts_a_doubt_but_not_a_retry() {
    for (operation, is_cancelled) in
        [(Operation::Resolve { key: "k", succeeded: true }, true), (Operation::Retry { key: "k" }, false)]
    {
        let desk = Desk::new("").await;
        desk.add("k", "a", Value::Null).await;
        let [claim] = desk.expect(["k"]).await;
        desk.send(&claim.lease_id, 1, "stop").await;
        desk.order(Operation::Cancel { key: "k" }).await;
        desk.end(&claim, Status::InDoubt).await;
        assert_eq!(desk.view("k").await.report.cancelled_by, None);

        desk.order(operation).await;
        let [reopened] = desk.expect(["k"]).await;
        assert_eq!(reopened.cancelled, is_cancelled, "after {operation:?}");
    }
}
