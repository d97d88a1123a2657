//! A result is what the platform shows afterwards.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Power};

use super::{
    rig::{Rig, changes_of, refusal},
    toy::{Trouble, Write},
};
use crate::ReopenedBy;

fn writing_jobs() -> Vec<Value> {
    vec![
        json!({"action": "update", "spec": {"description": "new"}}),
        json!({"action": "update", "spec": {"memory": "4GiB"}}),
        json!({"action": "update", "spec": {"cpu": {"cores": 4}, "memory": "4GiB"}, "disruption": "restart"}),
        json!({"action": "rebuild", "spec": {"image": "debian"}}),
        json!({"action": "delete", "params": {"force": true}}),
        json!({"action": "snapshot", "params": {"snapshot": "before"}}),
        json!({"action": "stop"}),
        json!({"action": "pause"}),
        json!({"action": "reboot"}),
        json!({"action": "reset"}),
    ]
}

#[tokio::test]
async fn a_simple_update_is_one_write_between_two_reads() {
    let mut rig = Rig::with(Power::Running);
    let outcome = rig.apply(json!({"action": "update", "spec": {"description": "new"}})).await.success();
    assert_eq!(changes_of(&outcome), ["description: null → new"]);
    assert_eq!((rig.writes().len(), *rig.toy.reads.lock()), (1, 2));
}

#[tokio::test]
async fn no_job_succeeds_if_any_one_of_its_writes_does_nothing() {
    for job in writing_jobs() {
        let mut undisturbed = Rig::with(Power::Running);
        undisturbed.apply(job.clone()).await.success();
        for ignored in undisturbed.writes() {
            let (mut rig, write) = (Rig::with(Power::Running), ignored.clone());
            rig.trouble(move |sent| (*sent == write).then_some(Trouble::Ignored));
            let ended = rig.apply(job.clone()).await;
            // Once the VM is gone, nothing is left to show its disks.
            if job["action"] != "delete" || rig.toy.vm.lock().is_some() {
                ended.failure(Code::NotApplied);
            }
        }
    }
}

#[tokio::test]
async fn not_applied_names_the_fields_and_claims_no_change_for_them() {
    let mut rig = Rig::with(Power::Stopped);
    rig.trouble(|write| format!("{write:?}").contains("memory").then_some(Trouble::Ignored));
    let job = json!({"action": "update", "spec": {"memory": "4GiB", "description": "new"}});
    let outcome = rig.apply(job).await.failure(Code::NotApplied);
    assert_eq!(changes_of(&outcome), ["description: null → new"]);
    assert!(outcome.error.unwrap().message.starts_with("spec.memory: "));
}

#[tokio::test]
async fn a_dry_run_writes_nothing_and_equals_its_run() {
    for mut job in writing_jobs() {
        let mut rig = Rig::with(Power::Running);
        job["dry_run"] = true.into();
        let dry = rig.apply(job.clone()).await.success();
        assert_eq!(rig.writes(), []);
        job["dry_run"] = false.into();
        let real = rig.apply(job.clone()).await.success();
        assert_eq!(
            vmjobs_schemas::Outcome {
                resource: real.resource.clone(),
                state: real.state.clone(),
                irreversible: vec![],
                plan: None,
                ..dry
            },
            real,
            "{job}"
        );
    }
}

#[tokio::test]
async fn what_a_later_step_would_refuse_is_refused_before_the_first_write() {
    let cases = [
        (
            json!({"action": "rebuild", "spec": {"image": "debian", "description": "refused"}}),
            Code::InvalidSpec,
        ),
        (
            json!({"action": "update", "spec": {"description": "new", "cpu": {"cores": 4}}}),
            Code::DisruptionNotAllowed,
        ),
        (json!({"action": "update", "spec": {"disks": {"boot": {"size": "1GiB"}}}}), Code::InvalidSpec),
        (json!({"action": "update", "spec": {"disks": {"boot": {"image": "debian"}}}}), Code::Unsupported),
        (json!({"action": "update", "spec": {"image": "debian"}}), Code::Unsupported),
        (
            json!({"action": "update", "spec": {"power": "stopped"}, "params": {"wait_for": "ready"}}),
            Code::InvalidSpec,
        ),
    ];
    for (job, code) in cases {
        let mut rig = Rig::with(Power::Running);
        rig.apply(job.clone()).await.failure(code);
        assert_eq!(rig.writes(), [], "{job}");
    }
}

#[tokio::test]
async fn a_rollback_lists_what_it_brings_back() {
    let mut rig = Rig::with(Power::Running);
    rig.apply(json!({"action": "snapshot", "params": {"snapshot": "old"}})).await.success();
    rig.apply(json!({"action": "update", "spec": {"memory": "4GiB"}})).await.success();
    for dry_run in [true, false] {
        let job = json!({"action": "rollback", "params": {"snapshot": "old"}, "dry_run": dry_run});
        assert_eq!(changes_of(&rig.apply(job).await.success()), ["memory: 4GiB → 2GiB"]);
    }
}

#[tokio::test]
async fn a_field_that_never_reads_back_is_written_once_and_counts_as_staged() {
    let mut rig = Rig::with(Power::Running);
    let mut job = json!({"action": "update", "spec": {"cloud_init": {"password": "correct horse"}}});
    let outcome = rig.apply(job.clone()).await.success();
    assert_eq!(changes_of(&outcome), ["cloud_init.password: null → (hidden)"]);
    assert_eq!((outcome.reboot_required, rig.writes().len()), (true, 1));

    job["disruption"] = "restart".into();
    assert!(!rig.apply(job).await.success().reboot_required);
    assert_eq!(rig.vm().boots, 1);
    assert!(!json!(rig.journal.record()).to_string().contains("horse"));
}

#[tokio::test]
async fn a_rollback_leaves_the_labels_of_today_also_if_it_has_to_be_retried() {
    for fails_at_first in [false, true] {
        let mut rig = Rig::with(Power::Running);
        rig.vm().stored["labels"] = json!({"suspended": "yes", "plan": "small"});
        rig.apply(json!({"action": "snapshot", "params": {"snapshot": "old"}})).await.success();
        let today = json!({"plan": "large", "paid.until": "2031"});
        rig.vm().stored["labels"] = today.clone();
        rig.trouble(move |write| (fails_at_first && matches!(write, Write::Set(..))).then(refusal));

        let mut ended = rig.apply(json!({"action": "rollback", "params": {"snapshot": "old"}})).await;
        if fails_at_first {
            assert_eq!(ended.failure(Code::PlatformError).changes.len(), 3);
            ended = rig.reopen(ReopenedBy::Retry).await;
        }
        assert_eq!(ended.success().changes, []);
        assert_eq!(rig.vm().stored["labels"], today);
    }
}

#[tokio::test]
async fn a_removed_key_that_still_works_fails_the_job_after_the_new_ones_are_applied() {
    let mut rig = Rig::with(Power::Stopped);
    let old = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIB0123456789abcdef alice@laptop";
    rig.vm().stored["cloud_init"] = json!({"ssh_keys": [old]});
    let spec = json!({"cloud_init": {"ssh_keys": ["ssh-ed25519 AAAA bob"]}, "power": "running"});
    for dry_run in [true, false] {
        let outcome = rig.apply(json!({"action": "update", "spec": spec, "dry_run": dry_run})).await;
        let error = outcome.failure(Code::NotApplied).error.unwrap();
        assert!(error.message.contains("`ssh-ed25519 …0123456789abcdef alice@laptop`"), "{error}");
        assert_eq!(rig.writes().is_empty(), dry_run);
    }
    assert_eq!(rig.vm().stored["cloud_init"], spec["cloud_init"]);
    assert_eq!(rig.vm().power, Power::Running);
    rig.reopen(ReopenedBy::Retry).await.failure(Code::NotApplied);

    let spec = json!({"image": "debian", "cloud_init": {"ssh_keys": [old]}});
    rig.apply(json!({"action": "rebuild", "spec": spec})).await.success();
}

#[tokio::test]
async fn boot_names_the_boot_disk_unless_it_could_mean_two() {
    let (small, large) = (json!({"size": "8GiB"}), json!({"size": "9GiB"}));
    let grow = json!({"boot": large});
    for (held, asked, expected) in [
        (json!({"a": small}), &grow, Ok("disks.a.size: 8GiB → 9GiB")),
        (json!({"boot": small}), &grow, Ok("disks.boot.size: 8GiB → 9GiB")),
        (json!({"a": small}), &json!({"a": large, "boot": large}), Err(Code::InvalidSpec)),
        (json!({"a": small, "boot": small}), &grow, Err(Code::InvalidSpec)),
        (json!({}), &grow, Err(Code::InvalidState)),
    ] {
        let mut rig = Rig::with(Power::Stopped);
        rig.vm().stored["disks"] = held;
        let ended = rig.apply(json!({"action": "update", "spec": {"disks": asked}})).await;
        match expected {
            Ok(change) => assert_eq!(changes_of(&ended.success()), [change]),
            Err(code) => assert!(!ended.failure(code).changed),
        }
    }
}

#[tokio::test]
async fn a_key_that_still_works_is_remembered_when_the_write_that_removed_it_fails_halfway() {
    let mut rig = Rig::with(Power::Stopped);
    rig.vm().stored["cloud_init"] = json!({"ssh_keys": ["ssh-ed25519 AAAA alice"]});
    rig.trouble(|_| Some(Trouble::TaskFails));
    let spec = json!({"cloud_init": {"ssh_keys": ["ssh-ed25519 AAAA bob"]}});
    rig.apply(json!({"action": "update", "spec": spec})).await.failure(Code::TaskFailed);
    rig.reopen(ReopenedBy::Retry).await.failure(Code::NotApplied);
}
