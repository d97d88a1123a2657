//! What a target's jobs wait for, and how many of them another worker could start.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_tests::wait::until_true;
use vmjobs_worker::store::{Operation, Release};

use super::desk::{Desk, LONG};

async fn waiting(desk: &Desk) -> Value {
    let target = desk.targets().await.unwrap().remove(0);
    assert_eq!(target.waiting.values().sum::<u64>() + target.running, target.backlog);
    assert_eq!(target.runnable, target.waiting.get("no_worker").copied().unwrap_or(0));
    json!(target.waiting)
}

async fn add_many(desk: &Desk, count: usize, more: Value) {
    for number in 0..count {
        desk.add(&format!("job-{number}"), &format!("vm-{number}"), more.clone()).await;
    }
}

#[tokio::test]
async fn each_job_with_no_slot_counts_under_one_reason() {
    let desk = Desk::new("max_concurrent = 3").await;
    for key in ["runs", "retries", "waits"] {
        desk.add(key, key, json!({})).await;
    }
    let [_runs, retries, waits] = desk.expect(["runs", "retries", "waits"]).await;
    desk.retry_in(&retries, LONG).await;
    desk.release(&waits.lease_id, &Release::Wait { reason: "a backup".into(), delay: LONG }).await.unwrap();
    desk.add("behind", "runs", json!({})).await;
    desk.add("later", "a", json!({"not_before": "2200-01-01T00:00:00Z"})).await;
    desk.add("after", "b", json!({"after": ["runs"]})).await;
    desk.add("after in line", "runs", json!({"after": ["runs"]})).await;
    add_many(&desk, 6, json!({"batch": {"id": "b", "max_parallel": 5, "canary": "none"}})).await;

    let mut expected =
        json!({"not_before": 1, "after": 2, "batch": 1, "job_ahead": 1, "backoff": 1, "platform": 1});
    let mut unpaused = expected.clone();
    (unpaused["no_worker"], unpaused["no_slot"], expected["target_paused"]) = (2.into(), 3.into(), 5.into());
    assert_eq!(waiting(&desk).await, unpaused);
    desk.order(Operation::PauseTarget { name: "lab" }).await;
    assert_eq!(waiting(&desk).await, expected);
}

#[tokio::test]
async fn jobs_that_the_rate_limit_or_reserved_slots_hold_back_need_no_worker() {
    let desk = Desk::new("max_concurrent = 50\nrate_limit = '1/h'").await;
    add_many(&desk, 20, json!({})).await;
    assert_eq!(waiting(&desk).await, json!({"no_worker": 1, "rate_limit": 19}));
    desk.expect(["job-0"]).await;
    assert_eq!(waiting(&desk).await, json!({"rate_limit": 19}));

    let desk = Desk::new("max_concurrent = 8\nreserved_slots = 6").await;
    add_many(&desk, 20, json!({"priority": "bulk"})).await;
    assert_eq!(waiting(&desk).await, json!({"no_worker": 2, "no_slot": 18}));
}

#[tokio::test]
async fn starts_that_the_rate_limit_allowed_and_no_worker_made_do_need_one() {
    let desk = Desk::new("max_concurrent = 50\nrate_limit = '100/s'").await;
    add_many(&desk, 20, json!({})).await;
    desk.claim("lab", "tester", 1, Duration::from_secs(600)).await.unwrap();
    until_true("them to add up", async || waiting(&desk).await == json!({"no_worker": 19})).await;
}

#[tokio::test]
async fn starts_that_keep_coming_late_need_a_worker_and_one_after_a_pause_does_not() {
    let desk = Desk::new("max_concurrent = 100\nrate_limit = '1/m'").await;
    add_many(&desk, 100, json!({})).await;
    // As if the next start had been allowed, and its job due, this many intervals ago.
    let start = async |number: usize, late: i64| {
        let since = jiff::Timestamp::now().as_millisecond() - late * 60_000;
        desk.edit_state(&format!("job-{number}"), |state| state["due"] = since.into()).await;
        desk.redis::<()>(
            redis::cmd("HSET")
                .arg(format!("{}:target:lab", desk.site.namespace))
                .arg("next_start")
                .arg(since),
        )
        .await;
        desk.expect([&format!("job-{number}")]).await;
    };
    for number in 0..20 {
        start(number, if number == 19 { 60 } else { 0 }).await;
    }
    assert_eq!(waiting(&desk).await, json!({"rate_limit": 80}));
    // At half the rate that is allowed, about as many again could run.
    for number in 20..50 {
        start(number, 1).await;
    }
    assert!((40..=50).contains(&waiting(&desk).await["no_worker"].as_u64().unwrap()));
}
