//! Creating, cloning, snapshotting, moving and destroying.

use serde_json::json;
use vmjobs_sim::proxmox::{KILLED, Power};

use super::{Lab, TEMPLATE, WEB_1, row, task_path};

#[tokio::test]
async fn a_create_claims_its_id_at_once_and_frees_it_on_failure() {
    let lab = Lab::new().await;
    let order = json!({"vmid": 100, "name": "db", "scsi0": "ceph:8", "net0": "virtio"});
    let held = lab.controls.tasks.hold_next();
    let upid = lab.post("/nodes/pve2", "qemu", order.clone()).await.data();
    assert_eq!(lab.vm(100).unwrap().file, "lock: create\n");
    let rival = lab.post("/nodes/pve1", "qemu", order.clone()).await;
    assert_eq!(rival.refusal(), "500 unable to create VM 100 - VM 100 already exists on node 'pve2'");
    held.fail("no space");
    assert_eq!(lab.exit_status(&upid).await, "unable to create VM 100 - no space");
    assert_eq!(lab.get("/cluster/nextid").await, "100");

    assert_eq!(lab.run("/nodes/pve2", "qemu", order).await, "OK");
    assert_eq!(lab.value(100, "boot").unwrap(), "order=scsi0;net0");
    assert_eq!(lab.controls.effects.kinds("db"), ["create"]);
}

#[tokio::test]
async fn a_clone_is_a_locked_placeholder_and_then_a_new_vm_on_its_target() {
    let lab = Lab::new().await;
    let held = lab.controls.tasks.hold_next_of("qmclone");
    let upid =
        lab.post(TEMPLATE, "clone", json!({"newid": 100, "name": "new", "target": "pve3"})).await.data();
    held.started().await;
    let placeholder = lab.get("/nodes/pve1/qemu/100/config").await;
    assert_eq!(
        (&placeholder["lock"], &placeholder["description"]),
        (&json!("clone"), &json!(" qmclone temporary file"))
    );
    assert_eq!(lab.get(&task_path(&upid, "/log")).await[0]["t"], "creating a clone of VM 9000 with ID 100");
    assert_eq!(lab.run(TEMPLATE, "clone", json!({"newid": 200, "full": 1})).await, "OK");

    let stages = ["qmclone:named", "qmclone:unlocked"].map(|stage| lab.controls.tasks.hold_next_of(stage));
    held.finish();
    for (stage, lock) in stages.into_iter().zip([Some("clone"), None]) {
        stage.started().await;
        let clone = lab.vm_named("new").unwrap();
        assert_eq!((clone.node.as_str(), clone.get("lock")), ("pve1", lock));
    }
    assert_eq!(lab.exit_status(&upid).await, "OK");
    let (clone, source) = (lab.vm_named("new").unwrap(), lab.vm(9000).unwrap());
    assert_eq!((clone.node.as_str(), clone.get("lock"), clone.get("template")), ("pve3", None, None));
    assert!(["net0", "smbios1", "vmgenid"].iter().all(|key| clone.get(key) != source.get(key)));
    let refused = lab.call("DELETE", TEMPLATE, json!({})).await.data();
    assert!(lab.exit_status(&refused).await.contains("still in use by linked"));
}

#[tokio::test]
async fn a_clone_onto_an_id_taken_on_another_node_fails_only_in_its_task() {
    let lab = Lab::new().await;
    let before = lab.vm(102);
    assert_eq!(lab.post(TEMPLATE, "clone", json!({"newid": 101})).await.status, 500);
    assert!(lab.run(TEMPLATE, "clone", json!({"newid": 102})).await.ends_with("File exists"));
    assert_eq!((lab.vm(102), lab.controls.effects.all()), (before, vec![]));
}

#[tokio::test]
async fn listings_lack_a_new_vms_name_and_keep_a_reused_ids_old_one() {
    let lab = Lab::new().await;
    lab.run(WEB_1, "status/stop", json!({})).await;
    lab.exit_status(&lab.call("DELETE", WEB_1, json!({})).await.data()).await;
    assert!(lab.volumes(101).is_empty());
    for id in [100, 101] {
        lab.run(TEMPLATE, "clone", json!({"newid": id, "name": "fresh"})).await;
    }
    let names = async || {
        let listing = lab.get("/cluster/resources?type=vm").await;
        json!([row(&listing, "vmid", 100)["name"], row(&listing, "vmid", 101)["name"]])
    };
    assert_eq!(names().await, json!([null, "web-1"]));
    lab.send_statistics();
    assert_eq!(names().await, json!(["fresh", "fresh"]));
}

#[tokio::test]
async fn a_rollback_stops_the_vm_and_keeps_its_description_and_newer_disks() {
    let lab = Lab::new().await;
    assert_eq!(lab.run(WEB_1, "snapshot", json!({"snapname": "before"})).await, "OK");
    assert_eq!(
        lab.run(WEB_1, "snapshot", json!({"snapname": "before"})).await,
        "snapshot name 'before' already used"
    );
    lab.configure(WEB_1, json!({"onboot": 1, "description": "later", "scsi1": "ceph:1"})).await.data();
    assert_eq!(lab.run(WEB_1, "snapshot/before/rollback", json!({})).await, "OK");
    let vm = lab.vm(101).unwrap();
    assert_eq!((vm.power, vm.get("onboot"), vm.get("description")), (Power::Stopped, None, Some("later")));
    assert_eq!(
        (vm.get("unused0"), vm.get("unused1"), vm.get("lock")),
        (Some("ceph:vm-101-disk-1"), None, None)
    );

    lab.exit_status(&lab.call("DELETE", &format!("{WEB_1}/snapshot/before"), json!({})).await.data()).await;
    assert_eq!((lab.vm(101).unwrap().snapshots, lab.value(101, "parent")), (vec![], None));
    assert_eq!(lab.controls.effects.kinds("web-1"), ["snapshot", "config", "rollback", "delete_snapshot"]);
}

#[tokio::test]
async fn a_killed_task_leaves_its_lock_and_a_failed_one_does_not() {
    let lab = Lab::new().await;
    for (verdict, lock) in [("no space", None), (KILLED, Some("snapshot".to_owned()))] {
        lab.controls.tasks.hold_next().fail(verdict);
        assert_eq!(lab.run(WEB_1, "snapshot", json!({"snapname": "nightly"})).await, verdict);
        assert_eq!(lab.value(101, "lock"), lock);
    }
    assert_eq!(row(&lab.get(&format!("{WEB_1}/snapshot")).await, "name", "nightly")["snapstate"], "prepare");
}

#[tokio::test]
async fn a_running_vm_migrates_only_online_and_with_leave_for_its_local_disks() {
    let lab = Lab::new().await;
    lab.configure(WEB_1, json!({"scsi1": "local-lvm:1"})).await.data();
    assert_eq!(lab.post(WEB_1, "migrate", json!({"target": "pve1"})).await.status, 400);
    assert_eq!(lab.post(WEB_1, "migrate", json!({"target": "pve2"})).await.status, 500);
    assert_eq!(lab.run(WEB_1, "migrate", json!({"target": "pve2", "online": 1})).await, "migration aborted");
    assert_eq!(
        lab.run(WEB_1, "migrate", json!({"target": "pve2", "online": 1, "with-local-disks": 1})).await,
        "OK"
    );
    assert!(lab.call("GET", &format!("{WEB_1}/config"), json!({})).await.reason.ends_with("does not exist"));
    assert_eq!(lab.get("/nodes/pve2/storage/local-lvm/content").await[0]["volid"], "local-lvm:vm-101-disk-0");
    assert_eq!(lab.get("/nodes/pve1/storage/local-lvm/content").await, json!([]));
}

#[tokio::test]
async fn a_protected_managed_or_running_vm_is_not_destroyed() {
    let lab = Lab::new().await;
    let destroy = async || lab.call("DELETE", WEB_1, json!({})).await.reason;
    assert_eq!(destroy().await, "VM 101 is running - destroy failed");
    lab.set_ha(101, true);
    assert!(destroy().await.ends_with("purge parameter not set."));
    lab.set_config(101, "protection", Some("1"));
    assert_eq!(destroy().await, "can't remove VM 101 - protection mode enabled");
}

#[tokio::test]
async fn a_converted_vm_can_be_cloned_by_link() {
    let lab = Lab::new().await;
    lab.set_power(101, Power::Stopped);
    assert_eq!(lab.run(WEB_1, "template", json!({})).await, "OK");
    assert_eq!(lab.run(WEB_1, "clone", json!({"newid": 100})).await, "OK");
    assert_eq!(lab.value(100, "scsi0").unwrap(), "ceph:base-101-disk-0/vm-100-disk-0,size=10G");
}

#[tokio::test]
async fn a_new_vm_and_its_disks_show_at_once_on_its_node_and_in_its_snapshots() {
    let lab = Lab::new().await;
    let (copy, vm) = ("ceph:0,import-from=ceph:base-9000-disk-0", "/nodes/pve2/qemu/100");
    let order =
        json!({"vmid": 100, "name": "db", "scsi0": copy, "scsi1": "local-lvm:0.5", "ide2": "ceph:cloudinit"});
    let refusal = lab.run("/nodes/pve2", "qemu", order.clone()).await;
    assert_eq!(refusal, "unable to create VM 100 - owner VM 9000 not on local node");
    lab.sim.move_vm(9000, "pve2");
    assert_eq!(lab.run("/nodes/pve2", "qemu", order).await, "OK");
    assert_eq!(row(&lab.get("/nodes/pve2/qemu").await, "vmid", 100)["name"], "db");
    let storages = lab.get("/cluster/resources?type=storage").await;
    assert_eq!(row(&storages, "id", "storage/pve2/local-lvm")["disk"], 512 << 20);

    assert_eq!(lab.run(vm, "snapshot", json!({"snapname": "fresh"})).await, "OK");
    let saved = lab.get(&format!("{vm}/snapshot/fresh/config")).await;
    assert_eq!(saved["scsi0"], "ceph:vm-100-disk-0,size=10G");
    assert_eq!(saved["scsi1"], "local-lvm:vm-100-disk-0,size=512M");
    assert_eq!(saved["ide2"], "ceph:vm-100-cloudinit,media=cdrom");
}
