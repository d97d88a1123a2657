//! Rollouts.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_schemas::{BatchState, Code, Status};
use vmjobs_worker::store::{Admission, Claim, Incoming, Operation};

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

/// An action in the batch `b`, which gives no limits. A `start` is harmless, and a `reset` interrupts.
fn member(action: &str) -> Value {
    json!({"action": action, "batch": {"id": "b"}})
}

/// Has the job write, and succeed.
async fn applies(desk: &Desk, claim: &Claim) {
    desk.send(&claim.lease_id, 1, "write").await;
    desk.end(claim, Status::Succeeded).await;
}

async fn pause_reason(desk: &Desk) -> Option<String> {
    desk.batch("b").await.unwrap().unwrap().status.reason
}

async fn batch_events(desk: &Desk) -> Vec<String> {
    let keys = desk.send_events().await.into_iter().map(|event| event.routing_key());
    keys.filter(|key| key.starts_with("batch.")).collect()
}

#[tokio::test]
async fn a_canary_goes_first_then_so_many_at_a_time_until_the_budget_is_spent() {
    let desk = rollout(6, json!({"canary": 1, "max_parallel": 2, "max_failures": 2})).await;
    let [canary] = desk.expect(["0"]).await;
    applies(&desk, &canary).await;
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
    applies(&desk, &second).await;
    desk.expect(["2", "3"]).await;
}

#[tokio::test]
async fn retrying_the_last_job_of_a_batch_that_used_up_its_budget_does_not_pause_it() {
    let desk = rollout(1, json!({"canary": "none", "max_failures": 1})).await;
    let [last] = desk.expect(["0"]).await;
    desk.end(&last, Status::Failed).await;

    desk.order(Operation::Retry { key: "0" }).await;
    assert_eq!(pause_reason(&desk).await, None);
    let [again] = desk.expect(["0"]).await;

    desk.end(&again, Status::Failed).await;
    desk.add("late", "vm1", json!({"batch": {"id": "b", "canary": "none", "max_failures": 1}})).await;
    desk.expect([]).await;
    assert_eq!(pause_reason(&desk).await.unwrap(), "max_failures (1) was reached");
}

#[tokio::test]
async fn a_paused_batch_blocks_no_other_job_for_its_vms() {
    let desk = rollout(2, json!({"canary": "none", "max_failures": 1})).await;
    let [failing, retrying] = desk.expect(["0", "1"]).await;
    desk.lock(&retrying.lease_id, "101", 1).await.unwrap();
    desk.retry_in(&retrying, super::desk::LONG).await;
    desk.add("dependant", "vm1", json!({"after": ["1"]})).await;
    desk.add("customer", "vm1", Value::Null).await;
    desk.expect([]).await;

    desk.end(&failing, Status::Failed).await;
    desk.expect(["customer"]).await;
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

#[tokio::test]
async fn a_batch_that_interrupts_has_a_canary_and_a_budget_unless_it_says_none() {
    let desk = rollout(5, json!({})).await;
    let [canary] = desk.expect(["0"]).await;
    assert_eq!(desk.view("1").await.waiting.unwrap().message, "batch b is waiting for its canary, lab/vm0");
    applies(&desk, &canary).await;
    for claim in &desk.expect(["1", "2", "3", "4"]).await[..3] {
        assert_eq!(pause_reason(&desk).await, None);
        desk.end(claim, Status::Failed).await;
    }
    assert_eq!(pause_reason(&desk).await.unwrap(), "max_failures (3) was reached");

    let desk = rollout(4, json!({"canary": "none", "max_failures": "none"})).await;
    for claim in &desk.expect(["0", "1", "2", "3"]).await {
        desk.end(claim, Status::Failed).await;
    }
    assert_eq!(pause_reason(&desk).await, None);
}

#[tokio::test]
async fn a_canary_is_a_whole_vm_however_late_its_jobs_come() {
    let desk = Desk::new("").await;
    desk.add("a1", "a", member("start")).await;
    desk.add("b1", "b", member("start")).await;
    for harmless in &desk.expect(["a1", "b1"]).await {
        desk.end(harmless, Status::Succeeded).await;
    }
    for (key, vm, action) in [("a2", "a", "reset"), ("b2", "b", "reset"), ("a3", "a", "start")] {
        desk.add(key, vm, member(action)).await;
    }
    for key in ["a2", "a3"] {
        let [claim] = desk.expect([key]).await;
        applies(&desk, &claim).await;
    }
    let [released] = desk.expect(["b2"]).await;
    applies(&desk, &released).await;

    desk.add("a4", "a", member("reset")).await;
    desk.add("c1", "c", member("reset")).await;
    let [last] = desk.expect(["a4"]).await;
    desk.end(&last, Status::Failed).await;
    desk.expect([]).await;
    assert_eq!(pause_reason(&desk).await.unwrap(), "the canary `a4` did not succeed");
}

#[tokio::test]
async fn a_canary_has_failed_if_its_harmless_job_did_before_the_risky_one_came() {
    let desk = Desk::new("").await;
    desk.add("a1", "a", member("start")).await;
    let [harmless] = desk.expect(["a1"]).await;
    desk.end(&harmless, Status::Failed).await;
    desk.add("a2", "a", member("reset")).await;
    assert_eq!(desk.waits_for("a2").await, "batch_paused");
}

#[tokio::test]
async fn a_canary_that_comes_after_another_vms_job_lets_that_go_first() {
    let desk = Desk::new("").await;
    for vm in ["a", "b", "c"] {
        desk.add(vm, vm, member("stop")).await;
    }
    desk.add("last", "a", json!({"action": "start", "after": ["b"], "batch": {"id": "b"}})).await;
    for key in ["a", "b"] {
        let [claim] = desk.expect([key]).await;
        applies(&desk, &claim).await;
    }
    assert_eq!(desk.claim_for(super::desk::LONG).await.len(), 2);
}

#[tokio::test]
async fn a_client_with_few_rights_neither_fixes_a_batchs_limits_nor_uses_up_its_canary() {
    let only = |name: &str| Some(vec![name.to_owned()]);
    for action in ["read", "pause"] {
        let desk = Desk::new("").await;
        let job = json!({"action": action, "batch": {"id": "b", "canary": 1, "max_failures": "none"}});
        desk.offer(Incoming { permitted: only(action), ..incoming("early", "a", job) }).await;
        let [early] = desk.expect(["early"]).await;
        applies(&desk, &early).await;

        desk.add("a", "a", member("start")).await;
        let [harmless] = desk.expect(["a"]).await;
        desk.end(&harmless, Status::Succeeded).await;
        for vm in ["b", "c"] {
            desk.add(vm, vm, member("reset")).await;
        }
        for key in ["b", "c"] {
            let [claim] = desk.expect([key]).await;
            applies(&desk, &claim).await;
        }
        let loosening = incoming("late", "d", json!({"batch": {"id": "b", "canary": "none"}}));
        assert!(matches!(desk.offer(loosening).await, Admission::Refused(_)));
    }
}

#[tokio::test]
async fn a_batch_keeps_its_keys_until_it_ends() {
    let desk = rollout(2, json!({})).await;
    for (key, is_kept) in [("0", true), ("1", false)] {
        let [claim] = desk.expect([key]).await;
        applies(&desk, &claim).await;
        desk.send_notices().await;
        desk.tick(Duration::ZERO).await.unwrap();
        assert_eq!(desk.job("0").await.unwrap().is_some(), is_kept);
    }
    assert!(desk.batch("b").await.unwrap().is_none());
}

#[tokio::test]
async fn a_canary_that_found_nothing_to_do_gives_way_to_the_next_vm() {
    let desk = rollout(4, json!({})).await;
    let [idle] = desk.expect(["0"]).await;
    desk.end(&idle, Status::Succeeded).await;
    let [next] = desk.expect(["1"]).await;
    applies(&desk, &next).await;
    desk.expect(["2", "3"]).await;
}

#[tokio::test]
async fn a_canary_never_overtakes_a_job_that_may_spell_its_vm_otherwise() {
    let desk = Desk::new("").await;
    for (key, vm, action) in [("1", "102", "stop"), ("2", "web-2", "start"), ("3", "102", "reset")] {
        desk.add(key, vm, member(action)).await;
    }
    for key in ["1", "2", "3"] {
        let [claim] = desk.expect([key]).await;
        applies(&desk, &claim).await;
    }

    // The earlier job keeps its place in line, where the later one finds it once it has read its VM.
    let desk = Desk::new("").await;
    desk.add("1", "web-1", member("start")).await;
    desk.add("2", "101", member("reset")).await;
    desk.expect(["1", "2"]).await;
}
