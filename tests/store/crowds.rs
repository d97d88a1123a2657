//! What happens to very many jobs at once is done piece by piece, and comes out the same.
//!
//! `tests/bench` has the time of the longest script.

use serde_json::{Value, json};
use vmjobs_engine::Lock;
use vmjobs_schemas::{BatchState, Code, Status};
use vmjobs_worker::store::{JobFilter, Operation, Release};

use super::{
    desk::{Desk, LONG, incoming},
    model::assert_invariants,
};

/// More than a script reviews, or even lists.
const MANY: u32 = 600;

/// The keys are `0`, `1`, …
async fn add_many(desk: &Desk, vm: impl Fn(u32) -> String, more: Value) {
    let jobs: Vec<_> =
        (0..MANY).map(|number| incoming(&number.to_string(), &vm(number), more.clone())).collect();
    desk.admit(&desk.epoch, &jobs.iter().collect::<Vec<_>>()).await.unwrap();
}

async fn count(desk: &Desk, status: Status) -> u32 {
    desk.redis(redis::cmd("ZCARD").arg(format!("{}:index:status:{status}", desk.site.namespace))).await
}

/// The numbers of the jobs in the line of `a`, in order.
async fn line(desk: &Desk) -> Vec<u32> {
    let line = format!("{}:line:lab:a", desk.site.namespace);
    let tickets: Vec<String> = desk.redis(redis::cmd("ZRANGE").arg(line).arg(0).arg(-1)).await;
    tickets.iter().map(|ticket| ticket[14..].parse().unwrap()).collect()
}

async fn assert_nothing_is_left_over(desk: &Desk) {
    let is_left_over =
        |key: &String| ["reviews", "sweeps", "dropped:", "resuming"].iter().any(|it| key.starts_with(it));
    assert_eq!(desk.redis_keys().await.into_iter().find(is_left_over), None);
}

#[tokio::test]
async fn a_cancelled_batch_starts_nothing_while_its_jobs_are_being_ended() {
    let desk = Desk::new("").await;
    add_many(&desk, |number| format!("vm{number}"), json!({"action": "start", "batch": {"id": "b"}})).await;
    desk.order(Operation::CancelBatch { id: "b" }).await;
    assert_eq!(desk.batch("b").await.unwrap().unwrap().status.state, BatchState::Cancelled);
    desk.expect([]).await;
    assert!(count(&desk, Status::Cancelled).await < MANY / 4);
    desk.catch_up().await;
    assert_eq!(count(&desk, Status::Cancelled).await, MANY);
    assert_nothing_is_left_over(&desk).await;
}

#[tokio::test]
async fn a_batch_that_is_resumed_halfway_through_its_pause_keeps_its_order() {
    let desk = Desk::new("").await;
    let member = json!({"action": "start", "batch": {"id": "b", "max_failures": 1}});
    desk.add("bad", "b", member.clone()).await;
    let [bad] = desk.expect(["bad"]).await;
    add_many(&desk, |_| "a".into(), member).await;
    desk.end(&bad, Status::Failed).await;
    while line(&desk).await.len() == MANY as usize {
        desk.tick(LONG).await.unwrap();
    }
    assert!(!line(&desk).await.is_empty());
    desk.order(Operation::ResumeBatch { id: "b" }).await;
    desk.catch_up().await;
    assert_eq!(line(&desk).await, Vec::from_iter(0..MANY));
    assert_nothing_is_left_over(&desk).await;
}

#[tokio::test]
async fn dependants_join_in_their_order_or_are_all_cancelled_even_if_the_job_is_retried_at_once() {
    for status in [Status::Succeeded, Status::Failed] {
        let desk = Desk::new("").await;
        desk.add("needed", "b", Value::Null).await;
        add_many(&desk, |_| "a".into(), json!({"after": ["needed"]})).await;
        let [needed] = desk.expect(["needed"]).await;
        desk.end(&needed, status).await;
        if status == Status::Failed {
            desk.order(Operation::Retry { key: "needed" }).await;
            desk.catch_up().await;
            assert_eq!(count(&desk, Status::Cancelled).await, MANY);
        } else {
            // Its record is kept for them, however short the retention.
            desk.send_notices().await;
            desk.tick(std::time::Duration::ZERO).await.unwrap();
            desk.catch_up().await;
            assert_eq!(line(&desk).await, Vec::from_iter(0..MANY));
        }
        assert_nothing_is_left_over(&desk).await;
    }
}

#[tokio::test]
async fn a_failed_snapshot_stops_every_job_behind_it_that_destroys() {
    let desk = Desk::new("").await;
    desk.add("snapshot", "a", json!({"action": "snapshot", "params": {"snapshot": "before"}})).await;
    let later = json!({"action": "delete", "not_before": "2099-01-01T00:00:00Z"});
    add_many(&desk, |_| "a".into(), later).await;
    desk.order(Operation::Cancel { key: "snapshot" }).await;
    desk.catch_up().await;
    assert_eq!(count(&desk, Status::Cancelled).await, MANY + 1);
    assert_eq!(desk.status("599").await, (Status::Cancelled, Some(Code::DependencyFailed)));
}

#[tokio::test]
async fn all_that_wait_for_one_lock_or_one_turn_are_woken() {
    // Under its id, the holder is ahead of the others. Under another name, it only has the lock.
    for spelling in ["101", "elsewhere"] {
        let desk = Desk::new("").await;
        desk.add("holder", spelling, Value::Null).await;
        let [holder] = desk.expect(["holder"]).await;
        desk.lock(&holder.lease_id, "101", 1).await.unwrap();
        for key in (0..25).map(|number| format!("vm{number}")) {
            desk.add(&key, &key, Value::Null).await;
            let [claim] = desk.expect([&key]).await;
            assert_eq!(desk.lock(&claim.lease_id, "101", 1).await.unwrap(), Some(Lock::Busy));
            desk.release(&claim.lease_id, &Release::Blocked("101".into())).await.unwrap();
        }
        desk.end(&holder, Status::Succeeded).await;
        desk.catch_up().await;
        let jobs = desk.jobs(&JobFilter::default(), 50).await.unwrap().jobs;
        assert_eq!(
            jobs.into_iter().filter_map(|job| job.waiting).filter(|it| it.reason == "no_worker").count(),
            25
        );
        let redis = redis::Client::open(desk.site.config["redis_url"].as_str().unwrap()).unwrap();
        assert_invariants(&mut redis.get_connection().unwrap(), &desk.site.namespace);
    }
}
