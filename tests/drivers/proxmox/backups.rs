//! Backups: what is pruned, whose they are, and what a restore may cost.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, ThingKind};
use vmjobs_sim::proxmox::{KILLED, Power, StorageKind};

use super::lab::{Lab, WEB, on_web, update};

pub fn backup(params: Value) -> Value {
    on_web("backup", json!({"params": params}))
}

pub fn restore() -> Value {
    on_web("restore_backup", json!({"params": {"backup": "latest"}}))
}

async fn take(lab: &Lab, params: Value) -> String {
    lab.ok(backup(params)).await.resource.unwrap().details["backup"].as_str().unwrap().into()
}

fn held(lab: &Lab) -> Vec<String> {
    lab.sim.backups().into_iter().map(|backup| backup.volume).collect()
}

#[tokio::test]
async fn only_our_own_are_pruned_and_only_once_the_new_one_is_good() {
    let lab = Lab::new().await;
    let mut names = Vec::new();
    for _ in 0..4 {
        names.push(take(&lab, json!({})).await);
    }
    lab.sim.edit_backups(|all| (all[0].notes, all[1].protected) = (None, true));

    lab.sim.controls.tasks.hold_next_of("vzdump").fail("No space left on device");
    assert!(lab.run(backup(json!({"keep": 1}))).await.failure().message.contains("No space left"));
    assert_eq!(held(&lab), names);

    let (dry, real) = lab.dry_and_real(backup(json!({"keep": 2}))).await;
    assert_eq!(
        Vec::from_iter(real.destroys.iter().map(|it| (it.kind, &it.name))),
        [(ThingKind::Backup, &names[2])]
    );
    assert_eq!((&dry.destroys, &real.spared[0].thing.name), (&real.destroys, &names[1]));
    assert!(!real.disruptive && lab.web().power == Power::Running);
    assert_eq!(held(&lab)[..3], [0, 1, 3].map(|number| names[number].clone()));
}

#[tokio::test]
async fn each_storage_has_a_series_of_its_own() {
    let lab = Lab::new().await;
    lab.sim.add_storage("pbs", StorageKind::BackupServer);
    lab.foresees(backup(json!({})), Code::InvalidSpec, "say which of").await;
    lab.foresees(backup(json!({"storage": "ceph"})), Code::NotFound, "for backups").await;
    let off_site = take(&lab, json!({"storage": "pbs"})).await;
    take(&lab, json!({"storage": "local"})).await;
    let latest = take(&lab, json!({"storage": "local"})).await;
    lab.ok(on_web("delete_backup", json!({"params": {"keep": 1}}))).await;
    assert_eq!(held(&lab), [off_site, latest]);
}

#[tokio::test]
async fn a_backup_of_an_earlier_vm_with_the_id_is_not_this_ones() {
    let lab = Lab::new().await;
    let (ours, others) = (take(&lab, json!({})).await, take(&lab, json!({})).await);
    lab.sim.edit_backups(|all| all[1].notes = None);
    let uid = lab.ok(on_web("read", json!({}))).await.resource.unwrap().uid.unwrap();
    lab.sim.set_config(WEB, "smbios1", Some("uuid=6f1f2a9e-51f4-4c0e-9d55-0c1f6d1f0101"));

    let read = lab.ok(on_web("read", json!({"params": {"include": ["backups"]}}))).await;
    assert_eq!(read.resource.unwrap().backups, Some(vec![]));
    for name in ["latest", &ours, &others] {
        lab.foresees(
            on_web("restore_backup", json!({"params": {"backup": name}})),
            Code::NotFound,
            "no backup",
        )
        .await;
    }
    take(&lab, json!({"keep": 1})).await;
    assert_eq!(held(&lab).len(), 3);

    // Its uid still finds them.
    lab.ok(json!({"vm": "back", "action": "restore_backup", "params": {"from": uid, "backup": "latest"}}))
        .await;
    lab.ok(json!({"vm": uid, "action": "delete_backup", "params": {"backup": ours}})).await;
    assert!(lab.sim.vm_named("back").is_some() && !held(&lab).contains(&ours));
}

#[tokio::test]
async fn a_backup_on_a_node_that_is_down_is_not_taken_for_deleted() {
    let lab = Lab::new().await;
    let name = take(&lab, json!({})).await;
    lab.sim.move_vm(WEB, "pve2");
    lab.sim.set_node_online("pve1", false);
    let failure = lab.run(on_web("delete_backup", json!({"params": {"backup": name}}))).await.failure();
    assert!(failure.message.contains("pve1 is offline"), "{failure}");
}

#[tokio::test]
async fn a_restore_brings_back_disks_and_settings_and_keeps_what_is_so_today() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "scsi2", Some("ceph:vm-101-disk-7,backup=0,size=4G"));
    lab.sim.set_volume("pve1", "ceph:vm-101-disk-7", Some(4 << 30));
    let name = take(&lab, json!({})).await;
    let since = json!({"labels": {"paid": "yes"}, "memory": "4GiB", "cpu": {"cores": 4}, "disks": {"scsi1": {"size": "1GiB"}}});
    lab.ok(update(since)).await;
    let before = lab.web();

    let mut job = restore();
    job["params"]["preserve"] = json!(["memory"]);
    let (dry, real) = lab.dry_and_real(job).await;
    assert_eq!((&dry.changes, &dry.destroys), (&real.changes, &real.destroys));
    assert!(real.changes.iter().any(|change| change.path == "backup" && change.to == name));
    let vm = lab.web();
    assert_eq!(
        (vm.power, vm.get("cores"), vm.get("memory"), vm.get("scsi1")),
        (Power::Running, Some("2"), Some("4096"), None)
    );
    for key in ["tags", "smbios1", "net0", "scsi2", "description"] {
        assert_eq!(vm.get(key), before.get(key), "{key}");
    }
    let volumes = lab.sim.volumes(WEB);
    assert!(
        !volumes.contains_key("ceph:vm-101-disk-0") && volumes.contains_key(&real.spared[0].thing.name),
        "{volumes:?}"
    );
}

#[tokio::test]
async fn a_restore_that_fails_leaves_the_vm_running_as_it_was() {
    let lab = Lab::new().await;
    take(&lab, json!({})).await;
    lab.ok(update(json!({"labels": {"paid": "yes"}, "description": "The shop"}))).await;
    let (mut before, volumes) = (lab.web().config, lab.sim.volumes(WEB));

    lab.sim.controls.tasks.hold_next_of("qmrestore").fail("wrong checksum in chunk");
    let finished = lab.run(restore()).await;
    assert!(finished.outcome.destroys.is_empty(), "{:?}", finished.outcome);
    assert!(finished.failure().message.contains("wrong checksum"));
    // Only root may write it.
    before.remove("vmgenid");
    let mut after = lab.web().config;
    let drives = [&mut before, &mut after].map(|config| config.remove("ide2").unwrap());
    assert!(drives.iter().all(|drive| drive.starts_with("ceph:vm-101-cloudinit")), "{drives:?}");
    assert_eq!((after, lab.web().power), (before, Power::Running));
    assert!(lab.sim.volumes(WEB).keys().eq(volumes.keys()));
}

#[tokio::test]
async fn a_restore_that_is_killed_leaves_the_old_disks() {
    let lab = Lab::new().await;
    take(&lab, json!({})).await;
    lab.sim.controls.tasks.hold_next_of("qmrestore").fail(KILLED);
    let finished = lab.run(restore()).await;
    assert!(
        finished.outcome.error.is_some() && finished.outcome.destroys.is_empty(),
        "{:?}",
        finished.outcome
    );
    assert!(lab.sim.volumes(WEB).contains_key("ceph:vm-101-disk-0") && lab.web().power == Power::Stopped);
}

#[tokio::test]
async fn a_restore_that_would_cost_more_than_it_says_is_refused() {
    let lab = Lab::new().await;
    take(&lab, json!({})).await;
    lab.ok(on_web("snapshot", json!({"params": {"snapshot": "since"}}))).await;
    lab.foresees(restore(), Code::InvalidState, "it has snapshots").await;
}

#[tokio::test]
async fn a_new_vm_from_a_backup_has_an_identity_of_its_own_or_is_not_there() {
    let lab = Lab::new().await;
    take(&lab, json!({})).await;
    let job = json!({"vm": "copy", "action": "restore_backup", "params": {"from": "web-1", "backup": "latest"}, "spec": {"power": "running"}});
    let vms = lab.sim.vms().len();
    lab.sim.controls.tasks.hold_next_of("qmrestore").fail("wrong checksum in chunk");
    lab.run(job.clone()).await.failure();
    assert_eq!(lab.sim.vms().len(), vms);

    lab.dry_and_real(job).await;
    let (copy, web) = (lab.sim.vm_named("copy").unwrap(), lab.web());
    assert!(
        ["smbios1", "net0", "scsi0"]
            .iter()
            .all(|key| copy.get(key).is_some() && copy.get(key) != web.get(key))
    );
    assert_eq!([copy.power, web.power], [Power::Running; 2]);
}
