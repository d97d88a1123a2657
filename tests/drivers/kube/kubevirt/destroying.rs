//! What goes with a VM, a rollback or an old boot disk is named, and is no other VM's.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Outcome};
use vmjobs_sim::kubevirt::{CLAIM, DATA_VOLUME, SNAPSHOT, VM, VMI, sample_vm};
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::conformance::World;

use super::NEWER_IMAGE;
use crate::kube::api_server::real;
use crate::kube::lab::{Lab, WEB};

fn destroyed(outcome: &Outcome) -> Vec<String> {
    outcome.destroys.iter().map(ToString::to_string).collect()
}

fn rebuild() -> Value {
    json!({"action": "rebuild", "spec": {"image": NEWER_IMAGE}})
}

fn on_snapshot(action: &str) -> Value {
    json!({"action": action, "params": {"snapshot": "good"}})
}

/// Adds the disk `data` to `web`, and returns the name of its claim.
async fn add_data_disk(lab: &Lab) -> String {
    lab.update(json!({"disks": {"data": {"size": "1GiB"}}})).await;
    lab.list(DATA_VOLUME).await[0]["metadata"]["name"].as_str().unwrap().to_owned()
}

/// A VM that boots from the disk of `web`.
fn borrower() -> Value {
    let mut vm = sample_vm("borrower", "Halted");
    vm["spec"]["dataVolumeTemplates"] = json!([]);
    vm["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "root", "persistentVolumeClaim": {"claimName": "web-root"}}]);
    vm
}

#[tokio::test]
async fn a_delete_lists_all_that_the_vm_owns_and_nothing_else() {
    let lab = Lab::with_vm("Halted").await;
    let detached = add_data_disk(&lab).await;
    lab.update(json!({"disks": {"data": null}})).await;
    lab.succeeds(on_snapshot("snapshot")).await;
    let source = json!({"apiGroup": VM.group, "kind": VM.name, "name": WEB});
    lab.create(SNAPSHOT, json!({"metadata": {"name": "by-hand"}, "spec": {"source": source}})).await.unwrap();
    let mut state = CLAIM.child_of(&lab.get(VM, WEB).await.unwrap(), "web-tpm");
    state["metadata"]["labels"] = json!({"persistent-state-for": WEB});
    lab.create(CLAIM, state).await.unwrap();

    let expected = ["vm web", &format!("disk {detached}"), "disk web-root", "disk web-tpm", "snapshot good"];
    for dry_run in [true, false] {
        let job = json!({"action": "delete", "params": {"destroy_detached": true}, "dry_run": dry_run});
        assert_eq!(destroyed(&lab.succeeds(job).await), expected);
    }
    assert_eq!((lab.list(CLAIM).await.len(), lab.list(SNAPSHOT).await.len()), (0, 1));
}

#[tokio::test]
async fn a_detached_disk_outlives_its_vm() {
    let lab = Lab::with_vm("Halted").await;
    let detached = add_data_disk(&lab).await;
    lab.update(json!({"disks": {"data": null}})).await;
    lab.create(CLAIM, CLAIM.child_of(&lab.get(VM, WEB).await.unwrap(), "web-restored")).await.unwrap();
    let ignored = lab.controls.faults.add(Rule::new(Fault::NoEffect).writes().times(1));
    lab.fails(json!({"action": "delete"}), Code::NotApplied, &detached).await;
    assert!(ignored.fired() == 1 && lab.get(VM, WEB).await.is_some());
    for dry_run in [true, false] {
        let deleted = lab.succeeds(json!({"action": "delete", "dry_run": dry_run})).await;
        assert_eq!(destroyed(&deleted), ["vm web", "disk web-root"]);
        assert_eq!(deleted.spared[0].thing.name, detached);
    }
    let left = Value::from_iter(lab.list(CLAIM).await.iter().map(|claim| claim["metadata"]["name"].clone()));
    assert_eq!(left, json!([detached, "web-restored"]));
}

#[tokio::test]
async fn a_delete_fails_where_the_vm_is_not_shown_to_be_gone() {
    let lab = Lab::with_vm("Halted").await;
    let vm = lab.get(VM, WEB).await.unwrap();
    let misnamed = json!({"vm": "wbe", "action": "delete", "expect": {"uid": vm["metadata"]["uid"]}});
    lab.refuses(misnamed, Code::PreconditionFailed, "still exists, as web").await;
    lab.create(VMI, json!({"metadata": {"name": "lone"}, "spec": {"domain": {"devices": {}}}}))
        .await
        .unwrap();
    lab.refuses(json!({"vm": "lone", "action": "delete"}), Code::Unsupported, "no VirtualMachine").await;
    lab.deny("get", "virtualmachines").await.unwrap();
    lab.refuses(json!({"action": "delete"}), Code::PermissionDenied, "cannot get").await;
}

#[tokio::test]
async fn a_dry_run_of_a_rollback_tells_what_comes_back_and_which_disks_go() {
    let lab = Lab::with_vm("Halted").await;
    lab.succeeds(on_snapshot("snapshot")).await;
    lab.update(json!({"memory": "4GiB"})).await;
    let added = add_data_disk(&lab).await;
    let mut dry_run = on_snapshot("rollback");
    dry_run["dry_run"] = true.into();
    let (forecast, done) = (lab.succeeds(dry_run).await, lab.succeeds(on_snapshot("rollback")).await);
    assert_eq!(destroyed(&done), ["disk web-root".to_owned(), format!("disk {added}")]);
    assert!(done.changes.iter().any(|change| change.path == "memory"));
    assert_eq!((forecast.destroys, forecast.changes), (done.destroys, done.changes));
}

#[tokio::test]
async fn a_disk_that_another_vm_uses_is_never_destroyed() {
    let lab = Lab::with_vm("Halted").await;
    lab.succeeds(on_snapshot("snapshot")).await;
    lab.add_vm(borrower()).await;
    for job in [json!({"action": "delete"}), on_snapshot("rollback")] {
        lab.refuses(job, Code::UnsafeChange, "the VM borrower uses it").await;
    }
    for vm in [WEB, "borrower"] {
        let mut job = rebuild();
        job["vm"] = vm.into();
        let rebuilt = lab.succeeds(job).await;
        assert_eq!((rebuilt.destroys, &*rebuilt.spared[0].thing.name), (vec![], "web-root"));
    }
    assert!(lab.get(CLAIM, "web-root").await.is_some());
}

#[tokio::test]
async fn the_old_boot_disk_stays_if_the_vm_does_not_start_on_the_new_one() {
    let lab = Lab::with_vm("Manual").await;
    let starts = [(); 2].map(|()| lab.controls.tasks.hold_next_of("start"));
    starts.into_iter().for_each(|start| start.fail("volume node affinity conflict"));
    let finished = lab.run(rebuild()).await;
    assert_eq!(finished.outcome.destroys, []);
    assert!(finished.failure().message.contains("affinity conflict"));
    assert!(lab.get(CLAIM, "web-root").await.is_some());
}

#[tokio::test]
async fn a_rebuild_replaces_only_a_disk_that_the_vm_boots_from() {
    let lab = Lab::kubevirt(None).await;
    let mut vm = sample_vm(WEB, "Halted");
    let spec = &mut vm["spec"]["template"]["spec"];
    let installer = json!({"name": "installer", "containerDisk": {"image": "example.com/installer"}});
    spec["volumes"].as_array_mut().unwrap().push(installer);
    let cdrom = json!({"name": "installer", "cdrom": {"bus": "sata"}, "bootOrder": 1});
    spec["domain"]["devices"]["disks"].as_array_mut().unwrap().insert(0, cdrom);
    lab.add_vm(vm).await;
    lab.refuses(rebuild(), Code::InvalidSpec, "no disk is in the VM's boot order").await;
    lab.update(json!({"kubevirt": {"disks": {"root": {"boot_order": 2}}}})).await;
    assert_eq!(destroyed(&lab.succeeds(rebuild()).await), ["disk web-root"]);
}

#[tokio::test]
async fn a_delete_fails_in_a_namespace_that_does_not_exist() {
    let Some(real) = real() else { return };
    let mut lab = Lab::kubevirt(Some(real)).await;
    (lab.settings["token"], lab.settings["namespace"]) = (json!(real.admin_token), json!("misspelt"));
    lab.driver = lab.platform();
    lab.refuses(json!({"action": "delete"}), Code::NotFound, "misspelt").await;
}
