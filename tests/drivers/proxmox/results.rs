//! A result, and its dry run, say what the VM has.

use serde_json::{Value, json};
use vmjobs_engine::change;
use vmjobs_schemas::{Code, Status};
use vmjobs_sim::{
    Fault, Rule,
    proxmox::{CLOUD_IMAGE, Power},
};

use super::lab::{Lab, TOO_MUCH_MEMORY, WEB, clone_as, on_web, update};

fn restarting(spec: Value) -> Value {
    on_web("update", json!({"spec": spec, "disruption": "restart"}))
}

#[tokio::test]
async fn a_new_address_or_password_needs_a_restart_though_proxmox_does_not_show_that() {
    let address = json!({"addresses": {"net0": {"ip": "192.0.2.31/24"}}});
    for cloud_init in [address, json!({"password": "hunter2-hunter2"})] {
        let spec = json!({"cloud_init": cloud_init});
        let lab = Lab::new().await;
        let (forecast, outcome) = lab.dry_and_real(update(spec.clone())).await;
        assert!(forecast.reboot_required && outcome.reboot_required, "{spec}");

        let lab = Lab::new().await;
        let (forecast, outcome) = lab.dry_and_real(restarting(spec.clone())).await;
        assert!(!forecast.reboot_required && !outcome.reboot_required, "{spec}");
        assert_eq!(lab.kinds(), ["config", "shutdown", "start"], "{spec}");
    }
}

#[tokio::test]
async fn taking_back_a_staged_cloud_init_key_needs_no_restart() {
    let lab = Lab::new().await;
    lab.ok(update(json!({"cloud_init": {"user": "me"}}))).await;
    let (forecast, outcome) = lab.dry_and_real(update(json!({"cloud_init": {"user": null}}))).await;
    assert!(!forecast.reboot_required && !outcome.reboot_required);
}

#[tokio::test]
async fn a_nic_that_cannot_be_connected_fails_each_job_that_asks_for_it_and_no_other() {
    let lab = Lab::new().await;
    lab.sim.controls.faults.add(Rule::new(Fault::status(403)).path("/network"));
    let mistyped = json!({"nics": {"net0": {"network": "vmbr9"}}});
    for job in [update(mistyped.clone()), update(mistyped.clone()), restarting(mistyped)] {
        let failure = lab.run(job).await.failure();
        assert!(failure.message.contains("vmbr9 does not exist"), "{failure:?}");
    }
    assert!(lab.kinds().iter().all(|kind| kind == "config"));
    let outcome = lab.ok(update(json!({"description": "ours"}))).await;
    assert!(outcome.reboot_required && outcome.warnings[0].contains("vmbr9"), "{outcome:?}");
}

#[tokio::test]
async fn a_nic_that_a_failed_move_left_on_no_bridge_is_back_only_after_a_restart() {
    let on = |network| json!({"nics": {"net0": {"network": network}}});
    for (job, stays_off_the_bridge) in [(update(on("vmbr0")), true), (restarting(on("vmbr0")), false)] {
        let lab = Lab::new().await;
        lab.sim.controls.faults.add(Rule::new(Fault::status(403)).path("/network"));
        lab.run(update(on("vmbr9"))).await.failure();
        let (forecast, outcome) = lab.dry_and_real(job).await;
        let found = [forecast.reboot_required, outcome.reboot_required, lab.sim.is_disconnected(WEB, "net0")];
        assert_eq!(found, [stays_off_the_bridge; 3], "{outcome:?}");
    }
}

#[tokio::test]
async fn a_vm_that_cannot_start_gets_its_old_values_back() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "hotplug", Some("0"));
    let before = lab.web().config;
    let finished =
        lab.run(restarting(json!({"memory": TOO_MUCH_MEMORY, "nics": {"net1": {"network": "vmbr1"}}}))).await;
    assert!(finished.status == Status::Failed && finished.outcome.reverted, "{finished:?}");
    assert_eq!((lab.web().power, lab.web().config), (Power::Running, before));
    assert!(finished.failure().message.contains("Cannot allocate memory"));
}

#[tokio::test]
async fn more_processors_than_the_node_has_are_refused() {
    let lab = Lab::new().await;
    let (spec, words) = (json!({"cpu": {"cores": 96}}), "spec.cpu.cores: sockets × cores would be 96");
    lab.refuses(json!({"vm": WEB, "action": "update", "spec": spec}), Code::NoCapacity, words).await;
    lab.refuses(clone_as("new", spec), Code::NoCapacity, words).await;
    lab.refuses(restarting(json!({"cpu": {"sockets": 33}})), Code::NoCapacity, "the node has 64").await;
    lab.ok(restarting(json!({"cpu": {"sockets": 32}}))).await;
}

#[tokio::test]
async fn a_template_is_neither_started_nor_snapshotted() {
    let lab = Lab::new().await;
    for mut job in [
        json!({"action": "start"}),
        json!({"action": "update", "spec": {"description": "new", "power": "running"}}),
        json!({"action": "snapshot", "params": {"snapshot": "s1"}}),
    ] {
        job["vm"] = "tpl-debian".into();
        lab.refuses(job, Code::InvalidState, "template").await;
    }
}

#[tokio::test]
async fn a_rollback_lists_what_it_brings_back() {
    let lab = Lab::new().await;
    lab.ok(on_web("snapshot", json!({"params": {"snapshot": "good"}}))).await;
    let address = json!({"addresses": {"net0": {"ip": "192.0.2.31/24"}}});
    lab.ok(restarting(json!({"memory": "4GiB", "description": "stays", "cloud_init": address}))).await;
    let (forecast, outcome) =
        lab.dry_and_real(on_web("rollback", json!({"params": {"snapshot": "good"}}))).await;
    let expected =
        [change("cloud_init.addresses.net0.ip", "192.0.2.31/24", "dhcp"), change("memory", "4GiB", "2GiB")];
    assert_eq!([forecast.changes, outcome.changes], [expected.clone(), expected]);
}

#[tokio::test]
async fn a_rebuilt_disk_that_regains_its_size_has_not_changed_it() {
    let lab = Lab::new().await;
    let (forecast, outcome) =
        lab.dry_and_real(on_web("rebuild", json!({"spec": {"image": CLOUD_IMAGE}}))).await;
    let expected = [change("image", (), CLOUD_IMAGE)];
    assert_eq!([forecast.changes, outcome.changes], [expected.clone(), expected]);
}

#[tokio::test]
async fn a_disk_smaller_than_its_template_is_refused_before_the_old_one_is_touched() {
    let lab = Lab::new().await;
    let spec = json!({"image": "tpl-debian", "disks": {"scsi0": {"size": "4GiB"}}});
    lab.refuses(on_web("rebuild", json!({"spec": spec})), Code::InvalidSpec, "cannot shrink").await;
}

#[tokio::test]
async fn a_reboot_or_rollback_that_did_nothing_is_not_applied() {
    let lab = Lab::new().await;
    lab.ok(on_web("snapshot", json!({"params": {"snapshot": "good"}}))).await;
    lab.sim.controls.faults.add(Rule::new(Fault::NoEffect));
    assert_eq!(lab.run(on_web("reboot", json!({}))).await.failure().code, Code::NotApplied);
    // The snapshot is the VM's parent already, and there is no process to end.
    lab.sim.set_power(WEB, Power::Stopped);
    let rollback = on_web("rollback", json!({"params": {"snapshot": "good"}}));
    assert_eq!(lab.run(rollback).await.failure().code, Code::NotApplied);
}

#[tokio::test]
async fn a_dry_run_holds_back_no_id_or_node_from_its_run() {
    let lab = Lab::new().await;
    let (forecast, outcome) = lab.dry_and_real(clone_as("new", json!({"power": "running"}))).await;
    assert_eq!(forecast.steps, outcome.steps);
}
