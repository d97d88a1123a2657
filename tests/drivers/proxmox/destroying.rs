//! What goes is named beforehand, and is the VM's own.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Outcome};
use vmjobs_sim::proxmox::{CLOUD_IMAGE, TEMPLATE_ID};

use super::lab::{Lab, WEB, clone_as, on_web, update};

fn rebuild() -> Value {
    on_web("rebuild", json!({"spec": {"image": CLOUD_IMAGE}}))
}

/// What a job destroys and what it spares, which its dry run must have foretold.
async fn losses(lab: &Lab, fields: Value) -> [Vec<String>; 2] {
    let named = |outcome: Outcome| {
        let spared = outcome.spared.iter().map(|spared| spared.thing.to_string()).collect();
        [outcome.destroys.iter().map(ToString::to_string).collect(), spared]
    };
    let (forecast, outcome) = lab.dry_and_real(fields).await;
    let losses = named(outcome);
    assert_eq!(named(forecast), losses);
    losses
}

#[tokio::test]
async fn a_delete_lists_each_volume_that_the_vm_owns_in_any_part_of_its_file() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "scsi3", Some("ceph:vm-101-disk-3,size=1G"));
    lab.ok(on_web("snapshot", json!({"params": {"snapshot": "old"}}))).await;
    for (key, value) in [
        ("scsi3", None),
        ("efidisk0", Some("local:101/vm-101-disk-1.qcow2,size=4M")),
        ("unused0", Some("ceph:vm-101-disk-2")),
        ("ide0", Some("local:iso/debian.iso,media=cdrom")),
        ("virtio1", Some("ceph:vm-102-disk-0,size=10G")),
    ] {
        lab.sim.set_config(WEB, key, value);
    }
    lab.ok(update(json!({"disks": {"sata0": {"size": "1GiB", "storage": "local-lvm"}}}))).await;
    let volumes = lab.sim.volumes(WEB).into_keys().map(|volume| format!("disk {volume}"));
    let expected: Vec<_> =
        ["vm 101".into()].into_iter().chain(volumes).chain(["snapshot old".into()]).collect();
    assert_eq!(expected.len(), 8);

    let [destroyed, spared] = losses(&lab, on_web("delete", json!({"params": {"force": true}}))).await;
    assert_eq!(destroyed, expected);
    assert_eq!(spared, ["disk ceph:vm-102-disk-0"]);
    assert!(lab.sim.volumes(WEB).is_empty() && lab.sim.volumes(102).contains_key("ceph:vm-102-disk-0"));
}

#[tokio::test]
async fn a_template_outlives_its_linked_clones_which_take_only_their_own_volumes() {
    let lab = Lab::new().await;
    let delete = |vm| json!({"vm": vm, "action": "delete"});
    lab.ok(clone_as("new", json!({}))).await;
    lab.refuses(delete("tpl-debian"), Code::UnsafeChange, "linked clone").await;
    let [destroyed, _] = losses(&lab, delete("new")).await;
    assert_eq!(
        destroyed,
        ["vm 100", "disk ceph:base-9000-disk-0/vm-100-disk-0", "disk ceph:vm-100-cloudinit"]
    );
    lab.ok(delete("tpl-debian")).await;
    assert!(lab.sim.volumes(TEMPLATE_ID).is_empty());
}

#[tokio::test]
async fn rebuild_replaces_only_a_disk_that_the_vm_boots_from() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "hostpci0", Some("0000:01:00.0"));
    for boot in [Some("order=hostpci0"), Some("order=hostpci0;scsi0"), Some("order=net0"), None] {
        lab.sim.set_config(WEB, "boot", boot);
        lab.refuses(rebuild(), Code::InvalidState, "boot order").await;
    }
    lab.sim.set_config(WEB, "bootdisk", Some("scsi0"));
    for (boot, old) in [("cdn", "ceph:vm-101-disk-0"), ("order=ide2;scsi0;hostpci0", "ceph:vm-101-disk-1")] {
        lab.sim.set_config(WEB, "boot", Some(boot));
        assert_eq!(losses(&lab, rebuild()).await, [vec![format!("disk {old}")], vec![]]);
        assert!(!lab.sim.volumes(WEB).contains_key(old));
    }
}

#[tokio::test]
async fn rebuild_names_an_old_disk_that_it_keeps() {
    let lab = Lab::new().await;
    lab.ok(on_web("snapshot", json!({"params": {"snapshot": "before"}}))).await;
    assert_eq!(losses(&lab, rebuild()).await, [vec![], vec!["disk ceph:vm-101-disk-0"]]);

    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "scsi0", Some("ceph:vm-102-disk-0,size=10G"));
    assert_eq!(losses(&lab, rebuild()).await, [vec![], vec!["disk ceph:vm-102-disk-0"]]);
    assert!(lab.sim.volumes(102).contains_key("ceph:vm-102-disk-0"));
}

#[tokio::test]
async fn a_protected_vm_gives_up_a_disk_only_with_its_protection() {
    let lab = Lab::new().await;
    lab.ok(update(json!({"disks": {"scsi1": {"size": "1GiB"}}, "proxmox": {"protection": true}}))).await;
    lab.refuses(update(json!({"disks": {"scsi1": null}})), Code::InvalidState, "spec.disks.scsi1").await;
    lab.ok(update(json!({"disks": {"scsi1": null}, "proxmox": {"protection": false}}))).await;
    assert_eq!(["scsi1", "unused0"].map(|key| lab.web().get(key).is_some()), [false, true]);
}
