//! An operator gives a job up.

use serde_json::Value;
use vmjobs_schemas::{Code, Status};
use vmjobs_worker::store::{LeaseStatus, Operated, Operation};

use super::desk::{Desk, LONG};

#[tokio::test]
async fn a_job_that_has_written_ends_in_doubt_frees_its_slot_and_holds_its_vm() {
    let desk = Desk::new("max_concurrent = 1").await;
    for (key, vm) in [("stuck", "a"), ("behind", "a"), ("other", "b")] {
        desk.add(key, vm, Value::Null).await;
    }
    let [stuck] = desk.expect(["stuck"]).await;
    desk.send(&stuck.lease_id, 1, "reset").await;
    for _ in 0..2 {
        desk.order(Operation::Abandon { key: "stuck" }).await;
    }
    assert_eq!(desk.status("stuck").await, (Status::InDoubt, Some(Code::Abandoned)));
    assert_eq!(desk.view("stuck").await.timeline.pop().unwrap().by.as_deref(), Some("operator"));
    assert_eq!(desk.renew(&stuck.lease_id, LONG).await.unwrap(), LeaseStatus::Lost);
    let [other] = desk.expect(["other"]).await;
    assert_eq!(desk.waits_for("behind").await, "job_in_doubt");

    desk.end(&other, Status::Succeeded).await;
    let too_late = desk.operate(Operation::Abandon { key: "other" }, "operator").await.unwrap();
    assert_eq!(too_late, Operated::Refused("the job has already ended as succeeded".into()));
    desk.order(Operation::Resolve { key: "stuck", succeeded: true }).await;
    let [going_on] = desk.expect(["stuck"]).await;
    assert_eq!(going_on.journal.as_deref(), Some("reset"));
}

#[tokio::test]
async fn one_that_hangs_in_its_first_read_is_cancelled_and_can_write_nothing() {
    let desk = Desk::new("max_concurrent = 1").await;
    desk.add("reading", "a", Value::Null).await;
    desk.add("behind", "a", Value::Null).await;
    let [reading] = desk.expect(["reading"]).await;
    desk.order(Operation::Abandon { key: "reading" }).await;
    assert_eq!(desk.status("reading").await, (Status::Cancelled, Some(Code::Cancelled)));
    assert_eq!(desk.lock(&reading.lease_id, "101", 1).await.unwrap(), None);
    desk.expect(["behind"]).await;
}
