//! Slots, rates, priorities, pauses and the breaker.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_schemas::Status;
use vmjobs_tests::{servers::Redis, site::Site};
use vmjobs_worker::store::{Checkpoint, Operation, Release};

use super::desk::{Desk, LONG, failure, in_flight};

fn bulk() -> Value {
    json!({"priority": "bulk"})
}

#[tokio::test]
async fn a_rate_limit_spaces_starts() {
    let desk = Desk::new("rate_limit = '1/h'").await;
    desk.add("first", "a", Value::Null).await;
    desk.add("second", "b", Value::Null).await;
    desk.expect(["first"]).await;
    let (found, now) = desk.claim("lab", "another", 8, LONG).await.unwrap();
    assert!(found.claims.is_empty() && found.next.is_some_and(|next| now.until(next) > LONG / 2));
    assert_eq!(desk.waits_for("second").await, "rate_limit");
}

#[tokio::test]
async fn retry_after_holds_back_all_starts_until_an_operator_lifts_it() {
    let desk = Desk::new("").await;
    desk.add("told", "a", Value::Null).await;
    desk.add("owes-a-start", "c", Value::Null).await;
    let [told, owing] = desk.expect(["told", "owes-a-start"]).await;
    desk.send(&owing.lease_id, 1, "stop").await;
    let retry =
        Release::Retry { failure: failure(), attempts: 1, delay: Duration::ZERO, throttle: Some(LONG) };
    desk.release(&told.lease_id, &retry).await.unwrap();
    desk.release(&owing.lease_id, &Release::HandOver).await.unwrap();
    desk.add("other", "b", Value::Null).await;
    desk.expect(["owes-a-start"]).await;
    assert_eq!(desk.waits_for("other").await, "throttled");
    assert!(desk.targets().await.unwrap()[0].throttled_until.is_some());

    desk.order(Operation::ResumeTarget { name: "lab" }).await;
    assert_eq!(desk.targets().await.unwrap()[0].throttled_until, None);
    desk.expect(["told", "other"]).await;
}

#[tokio::test]
async fn a_paused_target_starts_nothing_but_lets_a_write_in_flight_be_followed() {
    let desk = Desk::new("").await;
    desk.add("begun", "a", Value::Null).await;
    let [begun] = desk.expect(["begun"]).await;
    desk.send(&begun.lease_id, 1, "stop").await;
    desk.order(Operation::PauseTarget { name: "lab" }).await;
    desk.add("new", "b", Value::Null).await;
    desk.release(&begun.lease_id, &Release::HandOver).await.unwrap();

    desk.expect(["begun"]).await;
    let target = desk.targets().await.unwrap().remove(0);
    assert_eq!((target.backlog, target.running, target.runnable), (2, 1, 0));
    desk.order(Operation::ResumeTarget { name: "lab" }).await;
    desk.expect(["new"]).await;
}

#[tokio::test]
async fn bulk_work_leaves_reserved_slots_free_and_a_line_takes_its_highest_priority() {
    let desk = Desk::new("max_concurrent = 3\nreserved_slots = 2").await;
    for vm in ["a", "b", "c"] {
        desk.add(&format!("bulk-{vm}"), vm, bulk()).await;
    }
    desk.expect(["bulk-a"]).await;
    desk.add("reboot-d", "d", Value::Null).await;
    desk.expect(["reboot-d"]).await;
    desk.add("reboot-c", "c", Value::Null).await;
    desk.expect(["bulk-c"]).await;
}

#[tokio::test]
async fn normal_jobs_go_first_and_bulk_ones_still_never_starve() {
    let desk = Desk::new("max_concurrent = 1").await;
    for number in 0..2 {
        desk.add(&format!("b{number}"), &format!("b{number}"), bulk()).await;
    }
    for number in 0..9 {
        desk.add(&format!("n{number}"), &format!("n{number}"), Value::Null).await;
    }
    for key in ["n0", "n1", "n2", "n3", "b0", "n4", "n5", "n6", "n7", "b1", "n8"] {
        let [claim] = desk.expect([key]).await;
        desk.end(&claim, Status::Succeeded).await;
    }
}

#[tokio::test]
async fn while_redis_may_evict_a_half_done_job_goes_on_from_behind_any_number_of_new_ones() {
    let (redis, mut site) = (Redis::start().await, Site::new("[targets.lab]\ndriver = 'proxmox'"));
    site.set("redis_url", redis.url());
    let desk = Desk::on(site, false).await;
    desk.add("half-done", "a", Value::Null).await;
    desk.add("untouched", "b", Value::Null).await;
    let [half_done, untouched] = desk.expect(["half-done", "untouched"]).await;
    let between_steps = Checkpoint { occupying: false, step_in_flight: None, ..in_flight("first") };
    desk.save(&half_done.lease_id, LONG, 1, &between_steps, None).await.unwrap();
    for name in (0..250).map(|number| format!("new-{number}")) {
        desk.add(&name, &name, Value::Null).await;
    }
    for claim in [half_done, untouched] {
        desk.retry_in(&claim, Duration::ZERO).await;
    }

    redis.query::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-random"]).await.unwrap();
    desk.refresh_eviction().await.unwrap();
    desk.expect(["half-done"]).await;
}

#[tokio::test]
async fn a_dry_run_that_waits_makes_no_backlog_old() {
    let desk = Desk::new("").await;
    desk.add("plan", "web-1", json!({"dry_run": true})).await;
    assert_eq!(desk.targets().await.unwrap()[0].oldest_job_at, None);
    desk.add("real", "web-1", json!({})).await;
    assert!(desk.targets().await.unwrap()[0].oldest_job_at.is_some());
}
