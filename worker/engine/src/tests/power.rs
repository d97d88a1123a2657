//! A VM that ran ends running.

use serde_json::json;
use vmjobs_schemas::{
    Code, Failure,
    Power::{Paused, Running, Stopped},
};

use super::{
    rig::{Rig, changes_of, refusal},
    toy::{Trouble, Write},
};
use crate::Fault;

#[tokio::test]
async fn each_action_leaves_each_power_state_as_the_manual_says() {
    // From running, paused and stopped. `None` is a refusal.
    let table = [
        (json!({"action": "start"}), [Some(Running), Some(Running), Some(Running)]),
        (json!({"action": "stop"}), [Some(Stopped), Some(Stopped), Some(Stopped)]),
        (json!({"action": "reboot"}), [Some(Running), Some(Running), None]),
        (json!({"action": "reset"}), [Some(Running), Some(Running), None]),
        (json!({"action": "pause"}), [Some(Paused), Some(Paused), None]),
        (json!({"action": "resume"}), [Some(Running), Some(Running), None]),
        (
            json!({"action": "rollback", "params": {"snapshot": "old"}}),
            [Some(Running), Some(Running), Some(Stopped)],
        ),
        (
            json!({"action": "rebuild", "spec": {"image": "debian"}}),
            [Some(Running), Some(Running), Some(Stopped)],
        ),
        (
            json!({"action": "update", "spec": {"memory": "4GiB"}, "disruption": "restart"}),
            [Some(Running), Some(Running), Some(Stopped)],
        ),
        (
            json!({"action": "update", "spec": {"memory": "4GiB"}}),
            [Some(Running), Some(Paused), Some(Stopped)],
        ),
    ];
    for (job, endings) in table {
        for (power, ending) in [Running, Paused, Stopped].into_iter().zip(endings) {
            let mut rig = Rig::with(power);
            rig.apply(json!({"action": "snapshot", "params": {"snapshot": "old"}})).await.success();
            let ended = rig.apply(job.clone()).await;
            if ending.is_some() {
                ended.success()
            } else {
                ended.failure(Code::InvalidState)
            };
            assert_eq!(rig.vm().power, ending.unwrap_or(power), "{job} from {power}");
        }
    }
}

#[tokio::test]
async fn a_vm_that_cannot_start_with_the_new_values_gets_the_old_ones_back() {
    let mut rig = Rig::with(Running);
    let job =
        json!({"action": "update", "spec": {"memory": "4TiB", "cpu": {"cores": 4}}, "disruption": "restart"});
    let outcome = rig.apply(job).await.failure(Code::TaskFailed);
    assert!(outcome.reverted && outcome.disruptive);
    assert_eq!((changes_of(&outcome), outcome.warnings), (vec![], vec![]));
    assert_eq!(rig.vm().power, Running);
}

#[tokio::test]
async fn so_does_one_whose_new_values_an_earlier_job_staged() {
    let mut rig = Rig::with(Running);
    assert!(
        rig.apply(json!({"action": "update", "spec": {"memory": "4TiB"}})).await.success().reboot_required
    );
    let outcome =
        rig.apply(json!({"action": "reboot", "params": {"force": true}})).await.failure(Code::TaskFailed);
    assert!(outcome.reverted);
    assert_eq!(changes_of(&outcome), ["memory: 4TiB → 2GiB"]);
    assert_eq!(rig.vm().power, Running);
}

#[tokio::test]
async fn a_vm_that_starts_with_no_values_is_reported_off() {
    let mut rig = Rig::with(Running);
    rig.trouble(|write| (*write == Write::Power(Running)).then(refusal));
    let job = json!({"action": "update", "spec": {"cpu": {"cores": 4}}, "disruption": "restart"});
    let outcome = rig.apply(job).await.failure(Code::PlatformError);
    assert_eq!(changes_of(&outcome), ["power: running → stopped"]);
    assert!(!outcome.reverted && outcome.warnings[0].contains("could not start it again"));
}

#[tokio::test]
async fn a_failed_job_leaves_the_power_as_it_was() {
    let resize = json!({"action": "update", "spec": {"cpu": {"cores": 4}}, "disruption": "restart"});
    let resize_and_stop = json!({"action": "update", "spec": {"cpu": {"cores": 4}, "power": "stopped"}});
    let set = Write::Set("cpu".into(), json!({"cores": 4}));
    let cases = [
        (Running, resize.clone(), set.clone()),
        (Running, resize_and_stop, set),
        (Running, json!({"action": "delete", "params": {"force": true}}), Write::DeleteDisk("disk-0".into())),
        (Paused, resize, Write::Power(Stopped)),
        (Paused, json!({"action": "stop"}), Write::Power(Stopped)),
    ];
    for (power, job, refused) in cases {
        let mut rig = Rig::with(power);
        rig.trouble(move |write| (*write == refused).then(refusal));
        rig.apply(job.clone()).await.failure(Code::PlatformError);
        assert_eq!(rig.vm().power, power, "{job}");
    }
}

#[tokio::test]
async fn a_job_does_not_restart_a_vm_for_what_another_staged() {
    let mut rig = Rig::with(Running);
    rig.apply(json!({"action": "update", "spec": {"memory": "4GiB"}})).await.success();
    let other = json!({"action": "update", "spec": {"description": "new"}, "disruption": "restart"});
    assert!(rig.apply(other).await.success().reboot_required);
    for _ in 0..2 {
        let same = json!({"action": "ensure", "spec": {"memory": "4GiB"}, "disruption": "restart"});
        assert!(!rig.apply(same).await.success().reboot_required);
    }
    assert_eq!(rig.vm().boots, 1);
}

#[tokio::test]
async fn putting_the_power_back_has_attempts_of_its_own() {
    let (mut rig, mut starts) = (Rig::with(Running), 0);
    rig.trouble(move |write| {
        let failure = Failure::new(Code::Busy, "not now");
        starts += usize::from(*write == Write::Power(Running));
        match (write, starts) {
            (Write::Set(..), _) | (_, 1) => Some(Trouble::Refused(Fault::Transient(failure))),
            (_, 2) => Some(Trouble::Refused(Fault::Stale(failure))),
            _ => None,
        }
    });
    rig.apply(json!({"action": "update", "spec": {"cpu": {"cores": 4}, "power": "stopped"}}))
        .await
        .failure(Code::Busy);
    assert_eq!(rig.vm().power, Running);
}

#[tokio::test]
async fn a_field_that_cannot_be_put_back_does_not_keep_the_vm_off() {
    let mut rig = Rig::with(Running);
    rig.vm().stored["cloud_init"] = json!({"user": "refused"});
    let spec = json!({"memory": "4TiB", "cloud_init": {"user": "ops"}});
    let outcome = rig
        .apply(json!({"action": "update", "spec": spec, "disruption": "restart"}))
        .await
        .failure(Code::TaskFailed);
    assert_eq!(
        (outcome.reverted, changes_of(&outcome)),
        (true, vec!["cloud_init.user: refused → ops".into()])
    );
    assert_eq!(rig.vm().power, Running);
}

#[tokio::test]
async fn a_rollback_cuts_the_power_only_with_force() {
    for force in [false, true] {
        let mut rig = Rig::with(Running);
        rig.apply(json!({"action": "snapshot", "params": {"snapshot": "old"}})).await.success();
        let mut deaf_guest = Some(Trouble::Ignored);
        rig.trouble(move |write| deaf_guest.take_if(|_| *write == Write::Power(Stopped)));
        rig.apply(json!({"action": "rollback", "params": {"snapshot": "old", "force": force}})).await;
        assert_eq!(rig.writes().contains(&Write::Rollback("old".into())), force);
        assert_eq!(rig.vm().power, Running);
    }
}

#[tokio::test]
async fn a_guest_that_goes_off_after_its_shutdown_seemed_lost_is_started_again() {
    let resize = json!({"action": "update", "spec": {"cpu": {"cores": 4}}, "disruption": "restart"});
    for job in [resize, json!({"action": "reset"})] {
        let mut rig = Rig::with(Running);
        rig.trouble(|write| (*write == Write::Power(Stopped)).then_some(Trouble::Slow));
        let outcome = rig.apply(job).await.success();
        assert!(outcome.changes.iter().all(|change| change.path != "power"), "{outcome:?}");
        let vm = rig.vm();
        assert_eq!((vm.power, vm.boots), (Running, 1));
    }
}

#[tokio::test]
async fn a_stop_that_seemed_lost_still_reports_what_it_did() {
    let mut rig = Rig::with(Running);
    rig.trouble(|_| Some(Trouble::Slow));
    let outcome = rig.apply(json!({"action": "stop"})).await.success();
    assert_eq!(changes_of(&outcome), ["power: running → stopped"]);
}
