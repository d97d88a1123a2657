//! A Redis that has forgotten, and gets the broker's copies.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Status};
use vmjobs_worker::store::{Error, HeldCopy, Mark, Operated, Operation, Standing};

use super::desk::{Desk, LONG, in_flight, incoming};

/// Returns how many jobs were restored.
async fn recover(desk: &Desk, copies: &[HeldCopy], retention: Duration) -> u64 {
    desk.take_in(&desk.epoch, copies, Some(0), retention).await.unwrap();
    desk.finish_reading(&desk.epoch, None).await.unwrap();
    let loss = desk.restore(&desk.epoch).await.unwrap();
    desk.vouch(&desk.epoch, false).await.unwrap();
    loss.restored
}

async fn wiped_and_recovered(desk: Desk, copies: &[HeldCopy], retention: Duration) -> Desk {
    desk.wipe().await;
    let desk = Desk::on(desk.site, true).await;
    recover(&desk, copies, retention).await;
    desk
}

#[tokio::test]
async fn after_a_wipe_nothing_runs_until_the_recovery_and_then_claims_pause() {
    let mut desk = Desk::new("").await;
    desk.site.set("lease", "10m");
    let copy = desk.add_and_copy("old", "old", Value::Null).await;
    desk.wipe().await;
    assert!(matches!(desk.claim("lab", "tester", 1, LONG).await, Err(Error::NoEpoch)));

    let old_epoch = desk.epoch.clone();
    let desk = Desk::on(desk.site, true).await;
    let fresh = incoming("fresh", "b", Value::Null);
    assert!(matches!(desk.admit(&desk.epoch, &[&fresh]).await, Err(Error::Unchecked)));
    assert!(matches!(desk.claim("lab", "tester", 1, LONG).await, Err(Error::Unchecked)));
    assert_eq!(recover(&desk, &[copy], LONG).await, 1);

    assert!(
        matches!(desk.admit(&old_epoch, &[&fresh]).await, Err(Error::NoEpoch)),
        "the admitter must start again"
    );
    desk.add("early", "c", json!({"target": "not-back-yet"})).await;
    desk.expect([]).await;
    assert_eq!(desk.waits_for("old").await, "recovering");
}

#[tokio::test]
async fn a_job_whose_journal_the_broker_would_not_take_is_recovered_into_doubt() {
    for shortenings in 1..=2 {
        let desk = Desk::new("").await;
        let admitted = desk.add_and_copy("k", "k", Value::Null).await;
        let [claim] = desk.expect(["k"]).await;
        desk.save_and_copy(&claim.lease_id, LONG, 1, (&in_flight("reset"), true), None).await.unwrap();
        let mut sending = desk.send_copies().await.remove(0);
        assert!((0..shortenings).all(|_| sending.shorten()));

        let desk = wiped_and_recovered(desk, &[sending, admitted], LONG).await;
        assert_eq!(desk.status("k").await, (Status::InDoubt, Some(Code::StateLost)));
    }
}

#[tokio::test]
async fn a_job_that_had_passed_its_gate_stays_ahead_of_later_ones() {
    let desk = Desk::new("").await;
    let mut copies = vec![desk.add_and_copy("first", "other", Value::Null).await];
    copies.push(desk.add_and_copy("gated", "vm", json!({"after": ["first"]})).await);
    let [first] = desk.expect(["first"]).await;
    desk.end(&first, Status::Succeeded).await;
    copies.push(desk.add_and_copy("later", "vm", Value::Null).await);
    copies.extend(desk.send_copies().await);

    let desk = wiped_and_recovered(desk, &copies, LONG).await;
    assert_eq!(desk.next_claim().await.lease_id.key.as_str(), "gated");
}

#[tokio::test]
async fn a_job_after_a_read_that_succeeded_still_runs() {
    let desk = Desk::new("").await;
    desk.add("read", "other", json!({"action": "read"})).await;
    let later = json!({"after": ["read"], "not_before": "2099-01-01T00:00:00Z"});
    let mut copies = vec![desk.add_and_copy("k", "vm", later).await];
    let [read] = desk.expect(["read"]).await;
    desk.end(&read, Status::Succeeded).await;
    copies.extend(desk.send_copies().await);

    let desk = wiped_and_recovered(desk, &copies, LONG).await;
    assert_eq!(desk.status("k").await, (Status::Queued, None));
}

#[tokio::test]
async fn a_failed_job_that_had_written_is_not_retried_without_its_journal() {
    let desk = Desk::new("").await;
    desk.add("wrote", "a", Value::Null).await;
    desk.add("refused", "b", Value::Null).await;
    let [wrote, refused] = desk.expect(["wrote", "refused"]).await;
    desk.send(&wrote.lease_id, 1, "replace the disk").await;
    desk.end(&wrote, Status::Failed).await;
    desk.end(&refused, Status::Failed).await;
    let copies = desk.send_copies().await;

    let desk = wiped_and_recovered(desk, &copies, LONG).await;
    desk.order(Operation::Retry { key: "refused" }).await;
    let retried = desk.operate(Operation::Retry { key: "wrote" }, "operator").await.unwrap();
    assert!(matches!(retried, Operated::Refused(why) if why.contains("under a new key")));
}

#[tokio::test]
async fn results_past_their_retention_stay_away_unless_a_batch_may_need_them() {
    let desk = Desk::new("").await;
    let in_batch = json!({"batch": {"id": "rollout", "canary": "none"}});
    let mut copies = vec![desk.add_and_copy("alone", "a", Value::Null).await];
    desk.add("member", "b", in_batch.clone()).await;
    for claim in desk.expect(["alone", "member"]).await {
        desk.end(&claim, Status::Succeeded).await;
    }
    copies.push(desk.add_and_copy("rest", "c", in_batch).await);
    copies.extend(desk.send_copies().await);

    let desk = wiped_and_recovered(desk, &copies, Duration::ZERO).await;
    assert_eq!(desk.status("member").await, (Status::Succeeded, None));
    assert!(!desk.redis_keys().await.iter().any(|key| key == "job:alone" || key.starts_with("recovery:")));
}

#[tokio::test]
async fn a_worker_keeps_off_a_redis_that_lacks_what_others_have_done() {
    let desk = Desk::new("").await;
    desk.add("k", "vm", Value::Null).await;
    let elsewhere = Mark { epoch: "another".into(), number: 1_000_000 };
    assert_eq!(desk.compare(Some(&elsewhere)).await.unwrap().standing, Standing::Behind);
    assert!(matches!(desk.claim("lab", "tester", 1, LONG).await, Err(Error::Unchecked)));
    assert!(matches!(desk.tick(LONG).await, Err(Error::Unchecked)));

    assert_eq!(desk.compare(None).await.unwrap().standing, Standing::Checked);
    desk.expect(["k"]).await;
}
