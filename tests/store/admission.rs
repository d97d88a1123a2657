//! Keys, refusals, the outbox, the audit and retention.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Status};
use vmjobs_tests::{site::Site, wait::until_true};
use vmjobs_worker::store::{Admission, Audited, Handout, Incoming, JobFilter, Operation, Registration};

use super::desk::{Desk, LONG, incoming};
use crate::worker_view::WorkerView;

#[track_caller]
fn refusal(verdict: Admission) -> Code {
    let Admission::Refused(failure) = verdict else { panic!("{verdict:?}") };
    failure.code
}

#[tokio::test]
async fn only_a_target_that_was_never_registered_is_unknown() {
    let desk = Desk::new("").await;
    let mut other_worker = Site::new("[targets.other]\ndriver = 'proxmox'");
    other_worker.set("namespace", &*desk.site.namespace);
    let other_worker = Desk::on(other_worker, true).await;

    other_worker.add("for-the-first", "a", Value::Null).await;
    assert_eq!(
        refusal(desk.offer(incoming("k", "a", json!({"target": "nowhere"}))).await),
        Code::UnknownTarget
    );
    desk.add("k", "a", json!({"target": "other"})).await;
}

#[tokio::test]
async fn a_full_backlog_refuses_new_jobs_and_a_redelivery_gets_the_same_answer() {
    let desk = Desk::new("max_backlog = 2").await;
    desk.add("first", "a", Value::Null).await;
    desk.add("second", "a", Value::Null).await;
    assert_eq!(refusal(desk.offer(incoming("third", "b", Value::Null)).await), Code::BacklogFull);
    assert!(matches!(desk.offer(incoming("first", "a", Value::Null)).await, Admission::Duplicate));

    let [first] = desk.expect(["first"]).await;
    desk.end(&first, Status::Succeeded).await;
    let redelivered = Incoming { redelivered: true, ..incoming("third", "b", Value::Null) };
    assert_eq!(refusal(desk.offer(redelivered).await), Code::BacklogFull);
    desk.add("third", "b", Value::Null).await;
}

#[tokio::test]
async fn the_backlog_is_limited_in_bytes_too() {
    let desk = Desk::new("max_backlog_size = '3KiB'").await;
    let large = json!({"metadata": {"note": "x".repeat(2000)}});
    desk.add("first", "a", large.clone()).await;
    assert_eq!(refusal(desk.offer(incoming("second", "b", large)).await), Code::BacklogFull);
}

#[tokio::test]
async fn users_text_cannot_make_two_jobs_or_two_vms_share_a_key() {
    let desk = Desk::new("").await;
    let names = ["a:b", "a", "lab:a", "*", "{a}", "\"]]--", "00000000000001a", "größe 💾"];
    for name in names {
        desk.add(name, name, Value::Null).await;
    }
    for claim in desk.expect(names).await {
        assert_eq!(claim.head.vm.as_deref(), Some(claim.lease_id.key.as_str()));
    }
}

#[tokio::test]
async fn a_result_stays_in_the_outbox_until_some_worker_has_sent_it() {
    let desk = Desk::new("").await;
    desk.add("k", "a", Value::Null).await;
    let [claim] = desk.expect(["k"]).await;
    desk.end(&claim, Status::Succeeded).await;

    let dead_workers = desk.exchange_notices(&Handout::default(), 2, Duration::from_millis(1)).await.unwrap();
    let taking_over = async || Some(desk.exchange_notices(&Handout::default(), 2, LONG).await.unwrap());
    let ours = vmjobs_tests::wait::until("the turn to lapse", async || {
        taking_over().await.filter(|h| !h.notices.is_empty())
    })
    .await;
    assert_eq!(ours.notices[0].id, dead_workers.notices[0].id);
    assert!(
        desk.exchange_notices(&dead_workers, 2, LONG).await.unwrap().notices.is_empty(),
        "one sender at a time"
    );

    let rest = desk.exchange_notices(&ours, 2, LONG).await.unwrap();
    assert_eq!(
        rest.notices.iter().map(|notice| notice.result().unwrap().status).collect::<Vec<_>>(),
        [Status::Succeeded]
    );
    desk.exchange_notices(&ours, 2, LONG).await.unwrap();
    let length: u32 = desk.redis(redis::cmd("LLEN").arg(format!("{}:outbox", desk.site.namespace))).await;
    assert_eq!(length, 1, "a repeated confirmation drops nothing more");
}

#[tokio::test]
async fn retention_starts_once_the_result_is_out_and_leaves_nothing_behind() {
    let desk = Desk::new("").await;
    let keys_when_empty = desk.redis_keys().await;
    let copy = desk.add_and_copy("k", "k", Value::Null).await;
    desk.add(
        "batched",
        "k",
        json!({"batch": {"id": "b", "max_parallel": 1}, "after": ["k"], "priority": "bulk"}),
    )
    .await;
    for key in ["k", "batched"] {
        let [claim] = desk.expect([key]).await;
        desk.end(&claim, Status::Succeeded).await;
    }

    desk.tick(Duration::ZERO).await.unwrap();
    assert_eq!(desk.audit(&[&copy]).await.unwrap().0, [Audited::Renewed]);
    desk.send_notices().await;
    assert_eq!(desk.audit(&[&copy]).await.unwrap().0, [Audited::Done]);
    assert!(matches!(desk.offer(incoming("k", "k", Value::Null)).await, Admission::Replay(_)));

    desk.tick(Duration::ZERO).await.unwrap();
    assert_eq!(
        desk.audit(&[&copy]).await.unwrap().0,
        [Audited::Done],
        "a copy that comes late is not a lost job"
    );
    let mut left = desk.redis_keys().await;
    left.retain(|key| !keys_when_empty.contains(key));
    assert_eq!(left, ["sequence"]);
    desk.add("k", "another", Value::Null).await;
}

#[tokio::test]
async fn a_retried_job_is_not_retired_for_its_first_result() {
    let desk = Desk::new("").await;
    let copy = desk.add_and_copy("k", "k", Value::Null).await;
    desk.end(&desk.next_claim().await, Status::Failed).await;
    desk.add("too-late", "k", json!({"after": ["k"]})).await;
    assert!(!desk.redis_keys().await.contains(&"dependants:k".into()), "nothing would ever remove it");
    desk.send_notices().await;
    desk.order(Operation::Retry { key: "k" }).await;
    desk.end(&desk.next_claim().await, Status::Succeeded).await;

    desk.tick(Duration::ZERO).await.unwrap();
    assert_eq!(desk.audit(&[&copy]).await.unwrap().0, [Audited::Renewed]);
    desk.send_notices().await;
    desk.tick(Duration::ZERO).await.unwrap();
    assert!(desk.job("k").await.unwrap().is_none());
}

#[tokio::test]
async fn a_job_whose_key_was_deleted_is_lost() {
    let desk = Desk::new("").await;
    let copy = desk.add_and_copy("k", "k", Value::Null).await;
    desk.redis::<()>(redis::cmd("DEL").arg(format!("{}:job:k", desk.site.namespace))).await;
    assert_eq!(desk.audit(&[&copy]).await.unwrap().0, [Audited::Lost]);
}

#[tokio::test]
async fn a_duplicate_leaves_a_copy_if_its_admitter_may_have_died_and_the_audit_keeps_one() {
    let desk = Desk::new("").await;
    let first = desk.add_and_copy("k", "k", Value::Null).await;
    let again = incoming("k", "k", Value::Null);
    assert_eq!(desk.admit(&desk.epoch, &[&again]).await.unwrap().1, []);
    let redelivered = Incoming { redelivered: true, ..again };
    let second = desk.admit(&desk.epoch, &[&redelivered]).await.unwrap().1.remove(0);

    let (_, renewed) = desk.audit(&[&first, &second]).await.unwrap();
    let verdicts = desk.audit(&renewed.iter().collect::<Vec<_>>()).await.unwrap().0;
    assert_eq!(verdicts, [Audited::Done, Audited::Renewed]);
}

#[tokio::test]
async fn state_lost_overrides_no_other_result() {
    let desk = Desk::new("").await;
    desk.add("k", "a", Value::Null).await;
    let [claim] = desk.expect(["k"]).await;
    desk.end(&claim, Status::Succeeded).await;
    desk.offer(Incoming { lost: true, ..incoming("k", "a", Value::Null) }).await;
    assert_eq!(desk.status("k").await, (Status::Succeeded, None));
}

#[tokio::test]
async fn a_second_worker_does_not_pause_a_redis_that_has_its_marker() {
    let desk = Desk::new("").await;
    let registration = Registration { set_up_before: true, overwrite: true };
    assert_eq!(desk.register(&desk.site.parsed_config(), registration).await.unwrap(), desk.epoch);
    desk.add("k", "a", Value::Null).await;
    desk.expect(["k"]).await;
}

#[tokio::test]
async fn lists_are_paged_newest_first_and_filtered() {
    let desk = Desk::new("").await;
    for number in 0..7 {
        desk.add(&format!("k{number}"), if number % 2 == 0 { "even" } else { "odd" }, Value::Null).await;
    }
    desk.expect(["k0", "k1"]).await;
    let mut filter =
        JobFilter { vm: Some("even".into()), status: Some(Status::Queued), ..Default::default() };
    let mut pages = Vec::new();
    until_true("the last page", async || {
        let page = desk.jobs(&filter, 2).await.unwrap();
        pages.push(page.jobs.iter().map(|job| job.report.key.to_string()).collect::<Vec<_>>());
        filter.cursor = page.next.map(|cursor| cursor.parse().unwrap());
        filter.cursor.is_none()
    })
    .await;
    assert_eq!(pages, [vec!["k6", "k4"], vec!["k2"]]);
    let on_no_target = JobFilter { targets: Some(Vec::new()), ..Default::default() };
    assert!(desk.jobs(&on_no_target, 10).await.unwrap().jobs.is_empty());
}
