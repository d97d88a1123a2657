//! Storages that fill, and disks that take no snapshots.

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::proxmox::{CLOUD_IMAGE, Power, StorageKind, StorageSetup};

use super::lab::{Lab, WEB, on_web, update};

const GIB: u64 = 1 << 30;

/// Each node has a storage `small` of so many GiB.
async fn lab_with(kind: StorageKind, gib: u64) -> Lab {
    let lab = Lab::new().await;
    lab.sim.add_storage("small", kind);
    lab.sim.set_storage("small", StorageSetup { capacity: Some(gib * GIB), ..StorageSetup::default() });
    lab
}

fn clone_onto(storage: &str, disks: Value) -> Value {
    let params = json!({"from": "tpl-debian", "storage": storage});
    json!({"vm": "new", "action": "clone", "params": params, "spec": {"disks": disks}})
}

fn on_small(size: &str) -> Value {
    json!({"size": size, "storage": "small"})
}

#[tokio::test]
async fn all_that_a_job_adds_to_a_thick_storage_has_to_fit_before_any_of_it_is_made() {
    let lab = lab_with(StorageKind::Lvm, 25).await;
    for job in [
        clone_onto("small", json!({"scsi0": {"size": "30GiB"}})),
        clone_onto("small", json!({"scsi0": {"size": "20GiB"}, "scsi1": {"size": "6GiB"}})),
        update(json!({"disks": {"scsi1": on_small("15GiB"), "scsi2": on_small("15GiB")}})),
        on_web("rebuild", json!({"spec": {"image": CLOUD_IMAGE, "disks": {"scsi0": on_small("26GiB")}}})),
    ] {
        lab.foresees(job, Code::NoCapacity, "storage small has").await;
    }
    lab.ok(clone_onto("small", json!({"scsi0": {"size": "20GiB"}, "scsi1": {"size": "4GiB"}}))).await;
}

#[tokio::test]
async fn a_thin_storage_is_overcommitted_until_it_is_full() {
    let lab = lab_with(StorageKind::LvmThin, 25).await;
    lab.ok(update(json!({"disks": {"scsi1": on_small("100GiB")}}))).await;
    for disks in [json!({"scsi2": on_small("1GiB")}), json!({"scsi1": {"size": "101GiB"}})] {
        lab.foresees(update(json!({"disks": disks})), Code::NoCapacity, "storage small is full").await;
    }
    lab.ok(update(json!({"disks": {"scsi1": null}, "memory": "4GiB"}))).await;
}

#[tokio::test]
async fn a_vm_goes_to_a_node_whose_storage_has_room() {
    let lab = lab_with(StorageKind::Lvm, 25).await;
    lab.sim.set_config(WEB, "scsi1", Some("small:vm-101-disk-1,size=10G"));
    lab.sim.set_volume("pve2", "small:vm-900-disk-0", Some(20 * GIB));
    lab.sim.set_node_memory("pve2", 1024 * GIB, 0);
    let to = |params| on_web("migrate", json!({"params": params}));
    lab.foresees(to(json!({"node": "pve2"})), Code::NoCapacity, "has 5GiB left, and 10GiB is needed").await;
    lab.foresees(to(json!({"storage": "smlal"})), Code::NotFound, "params.storage").await;
    lab.foresees(clone_onto("smlal", json!({})), Code::NotFound, "params.storage").await;
    assert_eq!(lab.ok(to(json!({}))).await.resource.unwrap().node.as_deref(), Some("pve3"));
}

#[tokio::test]
async fn a_storage_that_fills_meanwhile_leaves_no_clone_and_costs_no_boot_disk() {
    let lab = lab_with(StorageKind::Lvm, 2).await;
    // It has room until the job has looked.
    let resize = |gib| {
        lab.sim.set_storage("small", StorageSetup { capacity: Some(gib * GIB), ..StorageSetup::default() })
    };
    let before = (lab.sim.vms().len(), lab.sim.volumes(WEB), lab.web().config);
    let rebuild = json!({"spec": {"image": CLOUD_IMAGE, "disks": {"scsi0": {"storage": "small"}}}});
    let mut clone = clone_onto("small", json!({}));
    clone["params"]["node"] = "pve1".into();
    for (job, kind) in [(on_web("rebuild", rebuild), "qmconfig"), (clone, "qmclone")] {
        resize(100);
        let task = lab.sim.controls.tasks.hold_next_of(kind);
        let fill = async move {
            task.started().await;
            resize(2);
        };
        let failure = tokio::join!(lab.run(job), fill).0.failure();
        assert!(failure.message.contains("insufficient free space"), "{failure:?}");
    }
    assert_eq!((lab.sim.vms().len(), lab.sim.volumes(WEB), lab.web().config), before);
    assert!(lab.web().power == Power::Running && lab.sim.volumes(100).is_empty());
}

#[tokio::test]
async fn a_copy_in_a_directory_takes_snapshots_and_a_disk_that_takes_none_is_foreseen() {
    let lab = Lab::new().await;
    let snapshot = |vm| json!({"vm": vm, "action": "snapshot", "params": {"snapshot": "s1"}});
    lab.ok(clone_onto("local", json!({}))).await;
    lab.ok(snapshot("new")).await;
    lab.sim.set_config(WEB, "scsi1", Some("local:101/vm-101-disk-1.raw,size=1G"));
    lab.foresees(snapshot("web-1"), Code::InvalidState, "takes no snapshots").await;
}
