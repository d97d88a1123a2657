//! A bridge or storage that the node is known to lack is refused before any write.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Status};
use vmjobs_sim::{
    Fault, Rule,
    proxmox::{CLOUD_IMAGE, Power, Release},
};

use super::lab::{ACCOUNT, Lab, TOO_MUCH_MEMORY, clone_as, on_web, update};

fn on(network: &str) -> Value {
    json!({"nics": {"net0": {"network": network}}})
}

#[tokio::test]
async fn a_mistyped_bridge_or_storage_is_refused_and_so_is_its_dry_run() {
    let lab = Lab::new().await;
    let disk = json!({"disks": {"scsi1": {"size": "1GiB", "storage": "cpeh"}}});
    for (spec, path) in
        [(on("vmbr9"), "spec.nics.net0.network: pve"), (disk, "spec.disks.scsi1.storage: pve")]
    {
        for job in [
            update(spec.clone()),
            on_web("update", json!({"spec": spec, "dry_run": true})),
            json!({"vm": "new", "action": "create", "spec": spec}),
            clone_as("new", spec),
        ] {
            lab.refuses(job, Code::NotFound, path).await;
        }
    }
    for (mut spec, name) in
        [(on("vmbr9"), "vmbr9"), (json!({"disks": {"scsi0": {"storage": "cpeh"}}}), "cpeh")]
    {
        spec["image"] = CLOUD_IMAGE.into();
        lab.refuses(on_web("rebuild", json!({"spec": spec})), Code::NotFound, name).await;
    }
}

#[tokio::test]
async fn a_vnet_is_taken_even_where_the_credential_cannot_list_it() {
    for release in [Release::V9, Release::V7] {
        let lab = Lab::with(|options| options.release = release).await;
        lab.sim.revoke(ACCOUNT, "SDN.Audit");
        lab.ok(update(on("vnet0"))).await;
        assert!(lab.web().config["net0"].contains("bridge=vnet0"), "{release:?}");
    }
}

#[tokio::test]
async fn a_credential_without_the_privilege_is_told_that() {
    let lab = Lab::new().await;
    let disk = json!({"disks": {"scsi1": {"size": "1GiB", "storage": "local-lvm"}}});
    lab.sim.set_privileges(ACCOUNT, "/", &["VM.Audit", "VM.Config.Network", "VM.Config.Disk"]);
    for spec in [on("vmbr1"), disk] {
        assert_eq!(lab.run(update(spec)).await.failure().code, Code::PermissionDenied);
    }
}

#[tokio::test]
async fn what_the_vm_uses_already_is_not_looked_up() {
    let lab = Lab::new().await;
    lab.ok(on_web("read", json!({}))).await;
    lab.forget();
    let mut spec = on("vmbr0");
    spec["description"] = "new".into();
    spec["disks"] = json!({"scsi0": {"storage": "ceph"}});
    lab.ok(update(spec)).await;
    assert_eq!(lab.sim.controls.requests.all().len(), 5);
}

#[tokio::test]
async fn a_revert_does_not_depend_on_the_listing() {
    let lab = Lab::new().await;
    let before = lab.web().config;
    lab.sim.controls.faults.add(Rule::new(Fault::status(503)).path("/network").skip(1));
    let mut spec = on("vmbr1");
    spec["memory"] = TOO_MUCH_MEMORY.into();
    let finished = lab.run(on_web("update", json!({"spec": spec, "disruption": "restart"}))).await;
    assert!(finished.status == Status::Failed && finished.outcome.reverted, "{finished:?}");
    assert_eq!((lab.web().power, lab.web().config), (Power::Running, before));
}
