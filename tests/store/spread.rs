//! A worker leaves jobs to those that have less than their part.

use serde_json::json;
use vmjobs_tests::wait::until_true;
use vmjobs_worker::store::{Presence, TargetReport};

use super::{
    desk::{Desk, LONG},
    presence::{at, presence, undecided},
};

/// With 100 jobs that could start, and workers of these capacities.
async fn desk(workers: &[(&str, u32)]) -> Desk {
    let (desk, installation) = (Desk::new("max_concurrent = 100").await, at(&["id"], "here"));
    for &(worker, capacity) in workers {
        let report = TargetReport { installation: Some(&installation), ..undecided() };
        desk.announce(&Presence { capacity, ..presence(worker, report) }).await.unwrap();
    }
    for number in 0..100 {
        desk.add(&format!("job-{number}"), &format!("vm-{number}"), json!({})).await;
    }
    desk
}

/// Claims as a worker with this much room does, until it is to wait.
async fn take(desk: &Desk, worker: &str, room: usize) -> usize {
    let mut taken = 0;
    while taken < room {
        let (found, now) = desk.claim("lab", worker, room - taken, LONG).await.unwrap();
        taken += found.claims.len();
        if found.next != Some(now) {
            break;
        }
    }
    taken
}

#[tokio::test]
async fn each_worker_gets_a_part_by_its_capacity_and_none_is_left_over() {
    let desk = desk(&[("large", 3000), ("small", 1000)]).await;
    assert_eq!(take(&desk, "small", 1000).await, 32);
    assert_eq!(take(&desk, "large", 3000).await, 68);
}

#[tokio::test]
async fn nothing_is_left_to_a_worker_that_is_full() {
    let desk = desk(&[("large", 1000), ("tiny", 1)]).await;
    assert_eq!(take(&desk, "tiny", 1).await, 1);
    assert_eq!(take(&desk, "large", 1000).await, 99);
}

#[tokio::test]
async fn a_worker_that_does_not_come_for_its_part_is_passed_over_long_before_its_lease_ends() {
    let desk = desk(&[("live", 1000), ("dead", 1000)]).await;
    let mut taken = take(&desk, "live", 1000).await;
    assert_eq!(taken, 62);
    until_true("the rest to be taken", async || {
        taken += take(&desk, "live", 1000).await;
        taken == 100
    })
    .await;
}
