//! A job waits without a slot and without using attempts.

use std::time::Duration;

use serde_json::json;
use vmjobs_schemas::{Code, Failure, Power, Status};

use super::{
    rig::{POLICY, Rig},
    toy::{Trouble, Write},
};
use crate::{Fault, Next, Order};

async fn assert_waits(rig: &Rig, expected: &str, keeps_slot: bool) {
    for _ in 0..2 * POLICY.max_attempts {
        let next = rig.claim().await;
        assert!(matches!(&next, Next::Wait { reason, .. } if reason == expected), "{next:?}");
        assert_eq!(rig.journal.record().unwrap().occupies_platform(), keeps_slot);
    }
}

#[tokio::test]
async fn a_job_waits_for_a_backup_and_a_dry_run_does_not() {
    let mut rig = Rig::with(Power::Running);
    rig.vm().lock = Some("locked for a backup".into());
    rig.apply(json!({"action": "stop", "dry_run": true})).await.success();
    rig.submit(json!({"action": "stop"}));
    assert_waits(&rig, "locked for a backup", false).await;
    assert_eq!(rig.writes(), []);
    rig.vm().lock = None;
    let ended = rig.finish().await;
    assert_eq!((ended.status, ended.attempts), (Status::Succeeded, 1));
}

#[tokio::test]
async fn a_vm_that_is_stopping_is_waited_for_unless_its_power_is_to_be_cut() {
    let mut rig = Rig::with(Power::Unknown);
    rig.vm().lock = Some("it is stopping".into());
    rig.submit(json!({"action": "delete"}));
    assert_waits(&rig, "it is stopping", false).await;
    rig.apply(json!({"action": "stop", "params": {"force": true}})).await.success();
    assert_eq!(rig.vm().power, Power::Stopped);
}

#[tokio::test]
async fn it_fails_with_the_reason_after_task_timeout() {
    let mut rig = Rig::with(Power::Running);
    rig.vm().lock = Some("locked for a backup".into());
    let error = rig.apply(json!({"action": "stop"})).await.failure(Code::Busy).error.unwrap();
    assert_eq!(error.message, "locked for a backup; gave up after 1h");
    assert_eq!(*rig.elapsed.lock(), POLICY.task_timeout);
}

#[tokio::test]
async fn a_job_that_owes_a_start_keeps_its_slot_and_can_be_cancelled() {
    let mut rig = Rig::with(Power::Running);
    let limit = || {
        Trouble::Refused(Fault::Busy(
            Failure::new(Code::RateLimited, "too often"),
            Some(Duration::from_secs(600)),
        ))
    };
    rig.trouble(move |write| matches!(write, Write::Set(..)).then(limit));
    rig.submit(json!({"action": "update", "spec": {"cpu": {"cores": 4}}, "disruption": "restart"}));
    assert_waits(&rig, "too often", true).await;
    rig.journal.give(Order::Cancel);
    assert_eq!(rig.finish().await.status, Status::Cancelled);
    assert_eq!(rig.vm().power, Power::Running);
}

#[tokio::test]
async fn wait_for_needs_no_slot_and_has_its_own_timeout() {
    let job = json!({"action": "start", "params": {"wait_for": "address", "timeout": "90s"}});
    let mut rig = Rig::with(Power::Stopped);
    rig.submit(job.clone());
    assert_waits(&rig, "wait_for: address: the guest has reported none", false).await;
    rig.vm().addresses.push("192.0.2.1".into());
    assert_eq!(rig.finish().await.success().resource.unwrap().addresses, ["192.0.2.1"]);

    let mut rig = Rig::with(Power::Stopped);
    rig.apply(job).await.failure(Code::Timeout);
    assert_eq!(*rig.elapsed.lock(), Duration::from_secs(90));
}

/// A rig whose resize needs a restart, on a platform that wants a rest instead of the `refused` write.
fn throttled(seconds: u64, refused: fn(&Write) -> bool) -> Rig {
    let mut rig = Rig::with(Power::Running);
    let rest =
        move || Fault::Throttled(Failure::new(Code::RateLimited, "later"), Duration::from_secs(seconds));
    rig.trouble(move |write| refused(write).then(|| Trouble::Refused(rest())));
    rig.submit(json!({"action": "update", "spec": {"cpu": {"cores": 4}}, "disruption": "restart"}));
    rig
}

#[tokio::test]
async fn a_start_that_is_owed_is_tried_at_least_twice_a_minute_whatever_retry_after_says() {
    for (asked, waited) in [(3600, 30), (30, 30), (1, 1)] {
        let rig = throttled(asked, |write| *write == Write::Power(Power::Running));
        for _ in 0..2 * POLICY.max_attempts {
            assert_eq!(
                rig.claim().await,
                Next::Wait { reason: "later".into(), delay: Duration::from_secs(waited) }
            );
        }
        rig.trouble(|_| None);
        let ended = rig.finish().await;
        assert_eq!((ended.status, ended.attempts, rig.vm().power), (Status::Succeeded, 1, Power::Running));
    }
}

#[tokio::test]
async fn a_change_that_is_put_off_for_long_is_given_up_so_that_the_vm_runs_again() {
    let rig = throttled(3600, |write| matches!(write, Write::Set(..)));
    rig.finish().await.failure(Code::RateLimited);
    assert_eq!((*rig.elapsed.lock(), rig.vm().power), (Duration::from_secs(300), Power::Running));
}

#[tokio::test]
async fn a_worker_that_loses_all_its_rights_in_mid_job_leaves_the_job_to_another() {
    let when_it_sends: (usize, fn() -> Option<Trouble>, _) = (0, || None, Status::Succeeded);
    let when_it_polls = (1, (|| Some(Trouble::TaskFails)) as _, Status::Failed);
    let when_it_probes = (1, (|| Some(Trouble::Unanswered)) as _, Status::InDoubt);
    for (writes, trouble, what_the_other_finds) in [when_it_sends, when_it_polls, when_it_probes] {
        let mut rig = Rig::with(Power::Running);
        rig.trouble(move |_| trouble());
        rig.submit(json!({"action": "pause"}));
        *rig.toy.rights_end.lock() = Some(writes);
        assert!(matches!(rig.claim().await, Next::TargetDown(_)));

        *rig.toy.rights_end.lock() = None;
        assert_eq!((rig.finish().await.status, rig.writes().len()), (what_the_other_finds, 1));
    }
}
