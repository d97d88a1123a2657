//! Backups, rescue boots, limits and nodes.

use serde_json::{Value, json};
use vmjobs_sim::proxmox::{Power, StorageKind};

use crate::console::desk::{Desk, act, with};

const GIB: u64 = 1 << 30;

fn order(name: &str, memory: &str) -> Value {
    with(act(name, name, "clone"), json!({"params": {"from": "tpl-debian"}, "spec": {"memory": memory}}))
}

#[tokio::test]
async fn every_vm_is_backed_up_and_one_is_restored() {
    let desk = Desk::new(3).await;
    desk.sim.add_storage("pbs", StorageKind::BackupServer);
    desk.follow("submit --each lab backup.yaml --batch backups-2030-01-12 --wait")
        .await
        .exits(0)
        .notes("3 of 3 succeeded");
    desk.follow("read lab/web-1 --include backups").await.exits(0).says("backup pbs:backup/vm/101/");

    desk.sim.set_config(101, "memory", Some("4096"));
    desk.follow("submit restore.yaml --dry-run").await.exits(0).says("would destroy disk ceph:vm-101-disk-0");
    desk.follow("submit restore.yaml --wait").await.exits(0).says("the VM was restarted");
    assert_eq!(desk.sim.vm(101).unwrap().get("memory"), Some("4096"));
}

#[tokio::test]
async fn a_backup_that_fails_stops_the_destroying_job_behind_it() {
    let desk = Desk::new(1).await;
    desk.sim.controls.tasks.hold_next_of("vzdump").fail("No space left on device");
    let delete = with(act("delete", "web-1", "delete"), json!({"params": {"force": true}}));
    desk.feed("submit - --wait", json!([act("last", "web-1", "backup"), delete])).await.exits(1);
    assert!(desk.sim.vm(101).is_some());
}

#[tokio::test]
async fn a_vm_boots_a_rescue_disc_and_comes_back_and_is_throttled() {
    let desk = Desk::new(1).await;
    desk.sim.set_volume("pve1", "local:iso/rescue.iso", Some(GIB));
    let before = desk.sim.vm(101).unwrap().config;
    desk.follow("submit rescue.yaml --wait").await.exits(0).says("the VM was restarted");
    assert_eq!(desk.sim.vm(101).unwrap().get("boot"), Some("order=ide3;scsi0"));
    desk.follow("submit unrescue.yaml --wait").await.exits(0).says("the VM was restarted");
    assert_eq!(desk.sim.vm(101).unwrap().config, before);

    desk.sim.set_cluster_firewall(true);
    let done = desk.follow("submit throttle.yaml --wait").await.exits(0).says("nics.net0.rate");
    assert!(!done.out.contains("reboot") && !done.out.contains("restarted"), "{}", done.out);
    assert!(desk.sim.vm(101).unwrap().get("scsi0").unwrap().contains("iops=500"));
    assert_eq!(desk.sim.firewall(101).rules[0]["dport"], "25");
}

#[tokio::test]
async fn a_windows_vm_has_secure_boot_and_a_tpm() {
    let desk = Desk::new(0).await;
    ["win11", "virtio-win"]
        .iter()
        .for_each(|iso| desk.sim.set_volume("pve2", &format!("local:iso/{iso}.iso"), Some(GIB)));
    desk.follow("submit windows.yaml --wait").await.exits(0).says("on pve2, running");
    let vm = desk.sim.vm_named("desk-1").unwrap();
    assert_eq!(
        ["bios", "ostype", "boot"].map(|key| vm.get(key).unwrap()),
        ["ovmf", "win11", "order=scsi0;ide0"]
    );
    assert!(vm.get("efidisk0").unwrap().contains("pre-enrolled-keys=1") && vm.get("tpmstate0").is_some());
}

#[tokio::test]
async fn a_password_reaches_the_guest_and_no_output() {
    let desk = Desk::new(1).await;
    let job = with(
        act("pw", "web-1", "set_password"),
        json!({"params": {"user": "root", "password": "hunter2-hunter2"}}),
    );
    let mut printed = desk.feed("submit - --wait --json", job).await.exits(0).out;
    for command in ["show pw --json", "show pw", "jobs --json", "history lab/web-1 --json"] {
        printed += &desk.run(command).await.exits(0).out;
    }
    assert!(!printed.contains("hunter2"), "{printed}");
    assert_eq!(desk.sim.guest_password(101, "root").as_deref(), Some("hunter2-hunter2"));
}

#[tokio::test]
async fn a_drained_node_is_empty_and_gets_no_order_until_it_is_uncordoned() {
    let desk = Desk::new(6).await;
    desk.sim.set_power(104, Power::Stopped);
    desk.run("node drain lab/pve1 --dry-run").await.exits(1).notes("dns-1 stays on pve1: it is a container");
    desk.sim.move_container("dns-1", "pve3");
    desk.follow("node drain lab/pve1 --dry-run").await.exits(0).says("pve1 → pve");
    assert!(
        desk.sim.controls.effects.all().is_empty()
            && !desk.run("nodes lab").await.exits(0).out.contains("cordoned")
    );

    desk.follow("node drain lab/pve1 --wait").await.exits(0).notes("pve1 is empty");
    desk.follow("nodes lab").await.exits(0).says("pve1 cordoned by oncall 0 0/256");
    desk.sim.send_statistics();
    assert_ne!(desk.result_of(order("first", "2GiB")).await["resource"]["node"], "pve1");
    let back = |key| with(act(key, "web-1", "migrate"), json!({"params": {"node": "pve1"}}));
    assert_eq!(desk.result_of(back("early")).await["error"]["code"], "no_capacity");

    desk.follow("node uncordon lab/pve1").await.exits(0);
    assert_eq!(desk.result_of(back("late")).await["resource"]["node"], "pve1");
    assert_eq!(desk.result_of(order("huge", "2TiB")).await["error"]["code"], "no_capacity");
    assert!(desk.sim.vm_named("huge").is_none());
}

#[tokio::test]
async fn two_workers_fill_the_nodes_no_further_than_their_overcommit() {
    let desk = Desk::with(0, "targets.lab.overcommit = {memory = 1.0, cpu = 100, storage = 100}").await;
    let _second = desk.site.worker().await;
    // The template's clones show their size only after they are made.
    desk.sim.controls.tasks.set_duration(std::time::Duration::from_millis(50));
    let orders = Value::from_iter((1..=8).map(|number| order(&format!("vm-{number}"), "100GiB")));
    let results = desk.feed("submit - --wait --json", orders).await.exits(1).json();
    let refused = results.iter().filter(|result| result["data"]["error"]["code"] == "no_capacity");
    assert_eq!(refused.count(), 2, "{results:#?}");
    for node in ["pve1", "pve2", "pve3"] {
        assert_eq!(
            desk.sim.vms().iter().filter(|vm| vm.node == node && vm.get("template").is_none()).count(),
            2
        );
    }

    let writes = desk.sim.controls.effects.all().len();
    desk.run("node drain lab/pve2 --dry-run").await.exits(1).notes("stays on pve2");
    let grow =
        with(act("grow", &desk.sim.vms()[0].id.to_string(), "update"), json!({"spec": {"memory": "200GiB"}}));
    assert_eq!(desk.result_of(grow).await["error"]["code"], "no_capacity");
    assert_eq!(desk.sim.controls.effects.all().len(), writes);
}
