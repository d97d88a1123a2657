//! What a delete and a rebuild destroy, and what they spare.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Outcome};

use super::world::Cloud;

const BORROWED: &str = "70";

/// A running compute with the disk `logs` of its own, and with one that it has only borrowed.
async fn with_both_kinds_of_disk() -> Cloud {
    let spec = json!({"disks": {"logs": {"size": "1GiB"}}, "dynamix": {"extra_disks": [70]}});
    Cloud::running().await.after("update", json!({"spec": spec})).await
}

fn delete_with_disks() -> Value {
    json!({"params": {"force": true, "permanently": true, "detach_disks": false}})
}

fn destroyed(outcome: &Outcome) -> Vec<String> {
    outcome.destroys.iter().map(ToString::to_string).collect()
}

fn spared(outcome: &Outcome) -> Vec<&str> {
    outcome.spared.iter().map(|spared| spared.thing.name.as_str()).collect()
}

#[tokio::test]
async fn a_delete_lists_what_goes_to_the_bin_and_spares_a_borrowed_disk() {
    let cloud = with_both_kinds_of_disk().await;
    cloud.call("snapshotCreate", "label=first");
    let expected = [
        format!("vm {}", cloud.compute()["id"]),
        format!("disk {}", cloud.disk_id("bootdisk")),
        format!("disk {}", cloud.disk_id("logs")),
        "snapshot first".into(),
    ];
    for dry_run in [true, false] {
        let outcome =
            cloud.run("delete", json!({"params": {"force": true}, "dry_run": dry_run})).await.success();
        assert_eq!((destroyed(&outcome), spared(&outcome)), (expected.to_vec(), vec![BORROWED]));
    }
    assert_eq!(cloud.kinds(), ["stop", "diskDetach", "delete"]);
    assert_eq!(cloud.disk_status(BORROWED), "CREATED");
}

#[tokio::test]
async fn data_disks_are_destroyed_only_on_request_and_only_if_they_are_the_computes_own() {
    let rebuild = |fate| json!({"spec": {"image": "2"}, "params": {"data_disks": fate, "auto_start": false, "force_stop": true}});
    for (action, fields, destroys_logs) in [
        ("delete", json!({"params": {"force": true, "permanently": true}}), false),
        ("delete", delete_with_disks(), true),
        ("rebuild", rebuild("detach"), false),
        ("rebuild", rebuild("destroy"), true),
    ] {
        let cloud = with_both_kinds_of_disk().await;
        let disks = [
            (cloud.disk_id("bootdisk"), true),
            (cloud.disk_id("logs"), destroys_logs),
            (BORROWED.into(), false),
        ];
        let outcome = cloud.run(action, fields).await.success();
        for (id, goes) in disks {
            assert_eq!(cloud.disk_status(&id), if goes { "DESTROYED" } else { "CREATED" }, "{action}: {id}");
            assert_eq!(destroyed(&outcome).contains(&format!("disk {id}")), goes, "{action}: {id}");
        }
        assert_eq!(cloud.compute()["techStatus"], "STOPPED");
        assert!(cloud.bodies("compute/stop").iter().all(|body| body.ends_with("force=true")));
    }
}

#[tokio::test]
async fn a_disk_that_is_shared_or_was_made_for_another_compute_is_spared() {
    for deleted in ["web-1", "other"] {
        let cloud = Cloud::empty().await.and_vm(false);
        cloud.update(json!({"disks": {"logs": {"size": "1GiB"}}})).await.success();
        let (logs, other) = (cloud.disk_id("logs"), cloud.sim.add_compute("other", false).unwrap());
        if deleted == "other" {
            cloud.call("diskDetach", &format!("diskId={logs}"));
        } else {
            cloud.sim.share_disk(logs.parse().unwrap());
        }
        cloud.sim.call("compute/diskAttach", &format!("computeId={other}&diskId={logs}")).unwrap();
        let mut fields = delete_with_disks();
        fields["vm"] = deleted.into();
        assert_eq!(spared(&cloud.run("delete", fields).await.success()), [&logs]);
        assert_ne!(cloud.disk_status(&logs), "DESTROYED");
    }
}

#[tokio::test]
async fn a_job_that_cannot_spare_something_is_refused_before_any_write() {
    let disable = json!({"spec": {"dynamix": {"enabled": false}}, "disruption": "restart"});
    let disabled = with_both_kinds_of_disk().await.after("update", disable).await;
    let (shared, snapshotted) = (Cloud::running().await, Cloud::running().await);
    shared.sim.share_disk(shared.disk_id("bootdisk").parse().unwrap());
    snapshotted.call("snapshotCreate", "label=first");
    let rebuild = json!({"spec": {"image": "2"}});
    for (cloud, action, fields) in [
        (&disabled, "delete", delete_with_disks()),
        (&shared, "delete", delete_with_disks()),
        (&shared, "rebuild", rebuild.clone()),
        (&snapshotted, "rebuild", rebuild),
    ] {
        assert_eq!(cloud.run(action, fields).await.failure().code, Code::UnsafeChange, "{action}");
        assert_eq!(cloud.kinds(), [""; 0]);
    }
}

#[tokio::test]
async fn a_delete_fails_unless_it_can_show_that_the_compute_has_gone() {
    let cloud = Cloud::empty().await.and_vm(false);
    let (id, uid) = (cloud.compute()["id"].to_string(), cloud.read().await.resource.unwrap().uid);
    let refusal = async |fields| cloud.run("delete", fields).await.failure().code;
    cloud.call("update", "name=renamed");
    assert_eq!(refusal(json!({"expect": {"uid": uid}})).await, Code::PreconditionFailed);
    cloud.sim.call("compute/moveToRg", &format!("computeId={id}&rgId=12")).unwrap();
    assert_eq!(refusal(json!({"vm": id})).await, Code::PermissionDenied);
    assert!(!cloud.run("delete", json!({})).await.success().changed);

    let cloud = Cloud::empty().await.and_vm(false);
    cloud.sim.close_group(10);
    assert_eq!(cloud.run("delete", json!({})).await.failure().code, Code::PermissionDenied);
}
