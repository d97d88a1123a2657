//! Scripts that serve many jobs at once.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use vmjobs_engine::Lock;
use vmjobs_schemas::{Outcome, Status};
use vmjobs_worker::store::{JobFilter, LeaseId, LeaseStatus, Operation};

use super::desk::{Desk, LONG, incoming};

#[tokio::test]
async fn calls_that_share_a_script_act_in_order_and_each_get_their_own_answer() {
    let desk = Desk::new("").await;
    for key in ["a", "b", "c"] {
        desk.add(key, key, Value::Null).await;
    }
    let [a, b, c] = desk.expect(["a", "b", "c"]).await.map(|claim| claim.lease_id);
    let (stale, outcome) = (LeaseId { token: "stale".into(), ..c.clone() }, Outcome::default());
    let answers = futures::try_join!(
        desk.lock(&a, "104", 1),
        desk.lock(&b, "104", 1),
        desk.finish(&stale, Status::Failed, &outcome, 1),
        desk.finish(&a, Status::Succeeded, &outcome, 1),
        desk.renew(&a, LONG),
        desk.lock(&c, "104", 1),
    );
    let expected =
        (Some(Lock::Held), Some(Lock::Busy), false, true, LeaseStatus::Lost, Some(Lock::HeldAfterAnother));
    assert_eq!(answers.unwrap(), expected);
}

#[tokio::test]
async fn counts_and_indexes_are_right_after_more_writes_than_one_command_takes() {
    const JOBS: usize = 2500;
    let desk = Desk::new("max_concurrent = 200").await;
    let jobs: Vec<_> =
        (0..JOBS).map(|number| incoming(&number.to_string(), &format!("vm-{number}"), Value::Null)).collect();
    desk.admit(&desk.epoch, &jobs.iter().collect::<Vec<_>>()).await.unwrap();
    let mut claims = Vec::new();
    for _ in 0..5 {
        claims.extend(desk.claim("lab", "tester", 30, LONG).await.unwrap().0.claims);
    }
    let status = |place: usize| [Status::Succeeded, Status::Failed][place % 2];
    join_all(claims[10..].iter().enumerate().map(|(place, claim)| desk.end(claim, status(place)))).await;

    let target = desk.targets().await.unwrap().remove(0);
    assert_eq!((target.backlog, target.running), (JOBS as u64 - 140, 10));
    assert_eq!(desk.send_events().await.len(), JOBS + 150 + 140);
    let (mut filter, mut listed) = (JobFilter::default(), Vec::new());
    while listed.is_empty() || filter.cursor.is_some() {
        let page = desk.jobs(&filter, 130).await.unwrap();
        listed.extend(page.jobs.iter().map(|job| job.report.key.as_str().parse::<usize>().unwrap()));
        filter.cursor = page.next.map(|next| next.parse().unwrap());
    }
    assert_eq!(listed, (0..JOBS).rev().collect::<Vec<_>>());
}

#[tokio::test]
async fn a_full_timeline_keeps_its_first_moment_and_its_latest() {
    let desk = Desk::new("").await;
    desk.add("k", "vm", Value::Null).await;
    for _ in 0..25 {
        desk.retry_in(&desk.next_claim().await, Duration::ZERO).await;
    }
    desk.operate(Operation::Cancel { key: "k" }, "two\nlines").await.unwrap();
    let timeline = desk.view("k").await.timeline;
    let (first, last) = (&timeline[0], &timeline[39]);
    assert_eq!(
        json!([timeline.len(), first.what, last.what, last.detail, last.by]),
        json!([40, "queued", "cancelled", null, "two\nlines"])
    );
}
