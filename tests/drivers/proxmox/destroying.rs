//! What goes is named beforehand, and is the VM's own.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Outcome};
use vmjobs_sim::{
    Fault, Rule,
    proxmox::{CLOUD_IMAGE, TEMPLATE_ID},
};

use super::lab::{Lab, WEB, clone_as, on_web, update};

fn rebuild() -> Value {
    on_web("rebuild", json!({"spec": {"image": CLOUD_IMAGE}}))
}

fn delete(destroy_detached: bool) -> Value {
    on_web("delete", json!({"params": {"force": true, "destroy_detached": destroy_detached}}))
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
async fn a_delete_lists_each_volume_that_the_vm_owns_and_proxmox_frees() {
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
    let volumes = lab.sim.volumes(WEB).into_keys().filter(|volume| volume != "ceph:vm-101-disk-3");
    let volumes = volumes.map(|volume| format!("disk {volume}"));
    let expected: Vec<_> =
        ["vm 101".into()].into_iter().chain(volumes).chain(["snapshot old".into()]).collect();
    assert_eq!(expected.len(), 7);

    let [destroyed, spared] = losses(&lab, delete(true)).await;
    assert_eq!(destroyed, expected);
    assert_eq!(spared, ["disk ceph:vm-101-disk-3", "disk ceph:vm-102-disk-0"]);
    assert!(lab.sim.volumes(WEB).len() == 1 && lab.sim.volumes(102).contains_key("ceph:vm-102-disk-0"));
}

#[tokio::test]
async fn a_delete_is_refused_for_a_disk_that_is_detached_or_about_to_be() {
    for slot in ["scsi1", "sata1"] {
        let lab = Lab::new().await;
        lab.sim.set_config(WEB, slot, Some("ceph:vm-101-disk-1,size=1G"));
        lab.ok(update(json!({"disks": {slot: null}}))).await;
        lab.refuses(delete(false), Code::UnsafeChange, "ceph:vm-101-disk-1, which was detached").await;
        lab.ok(delete(true)).await;
        assert!(lab.sim.volumes(WEB).is_empty());
    }
}

#[tokio::test]
async fn what_a_rebuild_had_to_keep_goes_with_the_vm_but_a_later_disk_of_its_name_does_not() {
    for is_name_reused in [false, true] {
        let lab = Lab::new().await;
        let on_snapshot = |action| on_web(action, json!({"params": {"snapshot": "before"}}));
        for job in [on_snapshot("snapshot"), rebuild(), on_snapshot("delete_snapshot")] {
            assert_eq!(lab.ok(job).await.state.unwrap().get("description"), None);
        }
        let state = lab.ok(update(json!({"description": "Ann's"}))).await.state.unwrap();
        assert_eq!(state["description"], "Ann's");
        let forged = update(json!({"description": lab.web().get("description")}));
        lab.refuses(forged, Code::InvalidSpec, "spec.description").await;
        if is_name_reused {
            lab.sim.set_config(WEB, "scsi1", Some("ceph:vm-101-disk-0,size=10G"));
            lab.ok(update(json!({"disks": {"scsi1": null}}))).await;
            lab.refuses(delete(false), Code::UnsafeChange, "destroy_detached").await;
        } else {
            lab.ok(delete(false)).await;
            assert!(lab.sim.volumes(WEB).is_empty());
        }
    }
}

#[tokio::test]
async fn a_node_that_fails_one_call_is_asked_again_and_not_taken_for_offline() {
    let lab = Lab::new().await;
    let hiccup = || lab.sim.controls.faults.add(Rule::new(Fault::status(595)).path("/qemu/103/").times(1));
    let first = hiccup();
    lab.ok(json!({"vm": "web-2", "action": "delete", "params": {"force": true}})).await;

    // Nor is what was read of it earlier good enough.
    lab.sim.set_config(103, "scsi1", Some("ceph:vm-101-disk-0,shared=1,size=10G"));
    let second = hiccup();
    lab.refuses(delete(true), Code::UnsafeChange, "VM 103 uses it").await;
    assert_eq!((first.fired(), second.fired()), (1, 1));
}

#[tokio::test]
async fn a_volume_that_another_vm_uses_or_may_use_is_never_destroyed() {
    let lab = Lab::new().await;
    lab.sim.set_node_online("pve3", false);
    lab.refuses(delete(true), Code::UnsafeChange, "node pve3 is offline").await;
    lab.sim.set_node_online("pve3", true);
    for reference in ["/dev/rbd/ceph/vm-101-disk-0", "ceph:vm-101-disk-0,shared=1,size=10G"] {
        lab.sim.set_config(103, "scsi1", Some(reference));
        lab.refuses(delete(true), Code::UnsafeChange, "VM 103 uses it").await;
    }
    assert_eq!(losses(&lab, rebuild()).await, [vec![], vec!["disk ceph:vm-101-disk-0"]]);

    // By now its VMs are known.
    lab.sim.set_node_online("pve3", false);
    lab.refuses(delete(true), Code::UnsafeChange, "VM 103 uses it").await;
    lab.ok(json!({"vm": "web-2", "action": "delete", "params": {"force": true}})).await;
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
async fn a_disk_behind_a_live_cd_a_nic_or_a_kernel_is_not_rebuilt() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "ide0", Some("local:iso/live.iso,media=cdrom"));
    lab.sim.set_config(WEB, "bootdisk", Some("scsi0"));
    for boot in ["order=ide0;scsi0", "order=net0;scsi0", "dc", "nc"] {
        lab.sim.set_config(WEB, "boot", Some(boot));
        lab.foresees(rebuild(), Code::InvalidState, "boot order").await;
    }
    lab.sim.set_config(WEB, "boot", Some("order=scsi0;ide0;net0"));
    lab.sim.set_config(WEB, "args", Some("-kernel /srv/vmlinuz"));
    lab.foresees(rebuild(), Code::InvalidState, "boot order").await;

    lab.sim.set_config(WEB, "args", None);
    lab.ok(rebuild()).await;
    lab.sim.set_config(WEB, "ide0", Some("none,media=cdrom"));
    for boot in ["order=ide0;ide2;scsi0", "dcn"] {
        lab.sim.set_config(WEB, "boot", Some(boot));
        lab.ok(rebuild()).await;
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
    let detach = update(json!({"disks": {"scsi1": null}, "proxmox": {"protection": false}}));
    let details = lab.ok(detach).await.resource.unwrap().details;
    assert_eq!(details["unused"], json!({"unused0": "ceph:vm-101-disk-1"}));
    assert_eq!(["scsi1", "unused0"].map(|key| lab.web().get(key).is_some()), [false, true]);
}
