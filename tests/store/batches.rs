//! Rollouts.

use serde_json::{Value, json};
use vmjobs_schemas::{BatchState, Code, Status};
use vmjobs_worker::store::{Admission, Operation};

use super::desk::{Desk, incoming};

/// Jobs `0`, `1`, … of the batch `b`, each on its own VM.
async fn rollout(jobs: u32, mut settings: Value) -> Desk {
    let desk = Desk::new("max_concurrent = 32").await;
    settings["id"] = "b".into();
    let job = |number: u32| incoming(&number.to_string(), &format!("vm{number}"), json!({"batch": settings}));
    for chunk in (0..jobs).map(job).collect::<Vec<_>>().chunks(100) {
        desk.admit(&desk.epoch, &chunk.iter().collect::<Vec<_>>()).await.unwrap();
    }
    desk
}

async fn batch_events(desk: &Desk) -> Vec<String> {
    let keys = desk.send_events().await.into_iter().map(|event| event.routing_key());
    keys.filter(|key| key.starts_with("batch.")).collect()
}

#[tokio::test]
async fn a_canary_goes_first_then_so_many_at_a_time_until_the_budget_is_spent() {
    let desk = rollout(6, json!({"canary": 1, "max_parallel": 2, "max_failures": 2})).await;
    let [canary] = desk.expect(["0"]).await;
    desk.end(&canary, Status::Succeeded).await;
    let [one, two] = desk.expect(["1", "2"]).await;
    assert_eq!(desk.waits_for("3").await, "batch_full");
    desk.end(&one, Status::Failed).await;
    let [three] = desk.expect(["3"]).await;
    desk.end(&two, Status::InDoubt).await;
    desk.end(&three, Status::Succeeded).await;

    desk.expect([]).await;
    let status = desk.batch("b").await.unwrap().unwrap().status;
    assert_eq!((status.state, status.total, status.succeeded, status.failed), (BatchState::Paused, 6, 2, 2));

    desk.order(Operation::ResumeBatch { id: "b" }).await;
    let [four, five] = desk.expect(["4", "5"]).await;
    desk.end(&four, Status::Failed).await;
    desk.end(&five, Status::Succeeded).await;
    assert_eq!(batch_events(&desk).await, ["batch.paused", "batch.running", "batch.drained"]);
}

#[tokio::test]
async fn a_failed_canary_pauses_and_the_next_job_takes_its_place() {
    let desk = rollout(4, json!({"canary": 1})).await;
    let [first] = desk.expect(["0"]).await;
    desk.end(&first, Status::Failed).await;
    assert_eq!(
        desk.view("1").await.waiting.unwrap().message,
        "batch b is paused: the canary `0` did not succeed"
    );
    desk.order(Operation::ResumeBatch { id: "b" }).await;
    let [second] = desk.expect(["1"]).await;
    desk.end(&second, Status::Succeeded).await;
    desk.expect(["2", "3"]).await;
}

#[tokio::test]
async fn a_paused_batch_blocks_no_other_job_for_its_vms() {
    let desk = rollout(2, json!({"max_failures": 1})).await;
    let [failing, retrying] = desk.expect(["0", "1"]).await;
    desk.lock(&retrying.lease_id, "101", 1).await.unwrap();
    desk.retry_in(&retrying, super::desk::LONG).await;
    desk.add("dependant", "other", json!({"after": ["1"]})).await;
    desk.add("customer", "vm1", Value::Null).await;
    desk.add("another", "other", Value::Null).await;
    desk.expect([]).await;

    desk.end(&failing, Status::Failed).await;
    let mut keys: Vec<_> =
        desk.claim_for(super::desk::LONG).await.iter().map(|claim| claim.lease_id.key.to_string()).collect();
    keys.sort();
    assert_eq!(keys, ["another", "customer"]);
    assert!(!desk.redis_keys().await.contains(&"locks:lab".into()), "nor does it keep a VM locked");
}

#[tokio::test]
async fn cancelling_a_large_batch_ends_what_waits_and_leaves_what_runs() {
    let desk = rollout(1500, json!({"max_parallel": 1})).await;
    let [running] = desk.expect(["0"]).await;
    desk.order(Operation::CancelBatch { id: "b" }).await;
    vmjobs_tests::wait::until_true("the batch to empty", async || {
        desk.tick(super::desk::LONG).await.unwrap();
        desk.expect([]).await;
        desk.batch("b").await.unwrap().unwrap().status.unfinished == 1
    })
    .await;
    assert_eq!(desk.status("1499").await, (Status::Cancelled, Some(Code::Cancelled)));
    desk.end(&running, Status::Succeeded).await;
    let status = desk.batch("b").await.unwrap().unwrap().status;
    assert_eq!((status.state, status.succeeded, status.skipped), (BatchState::Cancelled, 1, 1499));
}

#[tokio::test]
async fn a_job_that_contradicts_its_batch_is_refused() {
    let desk = rollout(1, json!({"max_parallel": 10})).await;
    let verdict = desk.offer(incoming("k", "a", json!({"batch": {"id": "b", "max_parallel": 5}}))).await;
    let Admission::Refused(failure) = verdict else { panic!("{verdict:?}") };
    assert_eq!(failure.message, "batch.max_parallel: earlier jobs of this batch gave 10");
}
