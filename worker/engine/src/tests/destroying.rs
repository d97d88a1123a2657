//! Nothing is destroyed on a guess.

use serde_json::json;
use vmjobs_schemas::{Code, Outcome, Power};

use super::{
    rig::Rig,
    toy::{Trouble, Vm, Write},
};
use crate::Ownership;

fn destroyed(outcome: &Outcome) -> Vec<String> {
    outcome.destroys.iter().map(ToString::to_string).collect()
}

#[tokio::test]
async fn a_delete_names_what_goes_and_what_it_spares() {
    let mut rig = Rig::with(Power::Stopped);
    rig.vm().disks.push(("base".into(), Ownership::Unproven("db uses it".into())));
    for dry_run in [true, false] {
        let outcome = rig.apply(json!({"action": "delete", "dry_run": dry_run})).await.success();
        assert_eq!(destroyed(&outcome), ["disk disk-0", "vm web"]);
        assert_eq!(json!(outcome.spared), json!([{"kind": "disk", "name": "base", "reason": "db uses it"}]));
    }
    assert_eq!(rig.writes(), [Write::DeleteDisk("disk-0".into()), Write::Undefine]);
}

#[tokio::test]
async fn what_cannot_be_spared_or_was_not_asked_for_refuses_the_job_before_any_write() {
    for job in [json!({"action": "delete", "params": {"force": true}}), json!({"action": "migrate"})] {
        let mut rig = Rig::with(Power::Running);
        rig.vm().uid = "shared".into();
        rig.apply(job).await.failure(Code::UnsafeChange);
        assert_eq!(rig.writes(), []);
    }
}

#[tokio::test]
async fn the_old_boot_disk_goes_last_and_only_if_the_new_one_is_there() {
    let rebuild = json!({"action": "rebuild", "spec": {"image": "debian"}});
    let mut rig = Rig::with(Power::Running);
    assert_eq!(destroyed(&rig.apply(rebuild.clone()).await.success()), ["disk disk-0"]);
    assert_eq!(rig.writes()[2..], [Write::Power(Power::Running), Write::DeleteDisk("disk-0".into())]);

    for ignored in [Write::NewDisk, Write::DeleteDisk("disk-0".into())] {
        let mut rig = Rig::with(Power::Running);
        rig.trouble(move |write| (*write == ignored).then_some(Trouble::Ignored));
        assert_eq!(rig.apply(rebuild.clone()).await.failure(Code::NotApplied).destroys, []);
        assert!(rig.vm().disks.iter().any(|(name, _)| name == "disk-0"));
    }
}

#[tokio::test]
async fn keep_prunes_only_our_own_and_only_once_the_new_snapshot_exists() {
    let mut rig = Rig::with(Power::Stopped);
    let names = ["nightly-mine", "nightly-db-20260101-020000-ab12", "nightly-20260101-020000-ab12"];
    rig.vm().snapshots = names.map(|name| (name.to_owned(), json!({}))).into();
    let job = json!({"action": "snapshot", "params": {"prefix": "nightly-", "keep": 1}});

    rig.trouble(|write| matches!(write, Write::Snapshot(_)).then_some(Trouble::Ignored));
    rig.apply(job.clone()).await.failure(Code::NotApplied);
    assert_eq!(rig.writes(), []);

    rig.trouble(|_| None);
    assert_eq!(destroyed(&rig.apply(job).await.success()), [format!("snapshot {}", names[2])]);
    assert_eq!(rig.vm().snapshots.len(), 3);
}

#[tokio::test]
async fn expect_is_checked_again_after_a_write_that_was_lost() {
    let mut rig = Rig::with(Power::Stopped);
    rig.trouble(|_| {
        Some(Trouble::Overtaken(|vm| vm.as_mut().unwrap().stored["labels"] = json!({"paid": "yes"})))
    });
    rig.apply(json!({"action": "delete", "expect": {"labels": {"paid": null}}}))
        .await
        .failure(Code::PreconditionFailed);
    assert_eq!(rig.writes(), []);
}

#[tokio::test]
async fn a_delete_leaves_alone_the_vm_that_has_since_taken_the_name() {
    let mut rig = Rig::with(Power::Stopped);
    let replace =
        Trouble::Overtaken(|vm| *vm = Some(Vm { uid: "another".into(), ..Vm::new(Power::Stopped) }));
    let mut replace = Some(replace);
    rig.trouble(move |write| replace.take_if(|_| *write == Write::Undefine));
    rig.apply(json!({"action": "delete"})).await.success();
    assert_eq!(rig.vm().disks.len(), 1);
}

#[tokio::test]
async fn a_detached_disk_goes_only_if_the_job_says_so() {
    let mut rig = Rig::with(Power::Stopped);
    rig.vm().uid = "with a detached disk".into();
    let refusal = rig.apply(json!({"action": "delete"})).await.failure(Code::UnsafeChange).error.unwrap();
    assert!(refusal.message.contains("params.destroy_detached"), "{refusal}");
    assert_eq!(rig.writes(), []);

    let outcome =
        rig.apply(json!({"action": "delete", "params": {"destroy_detached": true}})).await.success();
    assert_eq!(destroyed(&outcome), ["disk disk-0", "disk old"]);
}
