//! Migrations, snapshots, rebuilds and the inventory.

use serde_json::{Value, json};
use vmjobs_engine::{MemoryJournal, Next, ReopenedBy};
use vmjobs_schemas::{Code, Power, Status};
use vmjobs_sim::kubevirt::{CLAIM, DATA_VOLUME, Options, SNAPSHOT, VM, sample_vm};
use vmjobs_tests::conformance::POLICY;

use super::{IMAGE, NEWER_IMAGE, full_spec};
use crate::kube::api_server::real;
use crate::kube::lab::{Lab, WEB, assert_contains};
use crate::kube::wire::first_turn;

fn with(action: &str, params: Value) -> Value {
    json!({"action": action, "params": params})
}

fn names(objects: Vec<Value>) -> Vec<String> {
    objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_migration_goes_where_it_is_told() {
    let lab = Lab::with_vm("Always").await;
    let node = async |params| lab.succeeds(with("migrate", params)).await.resource.unwrap().node.unwrap();
    assert_eq!(node(json!({"exclude_nodes": ["node-1"]})).await, "node-2");
    assert_eq!(node(json!({"node": "node-3"})).await, "node-3");
    assert_eq!(node(json!({"node": "node-3"})).await, "node-3");
    assert_eq!(lab.happened(), ["migrate", "migrate"]);
    lab.refuses(with("migrate", json!({"exclude_nodes": ["node-1"]})), Code::Unsupported, "cordon").await;
    lab.refuses(with("migrate", json!({"node": "node-9"})), Code::NotFound, "no node `node-9`").await;
}

#[tokio::test]
async fn a_node_goes_by_its_name_or_by_its_hostname_label() {
    let lab = Lab::with_vm("Always").await;
    let to = |node: &str| with("migrate", json!({"node": node}));
    let arrives = async |node, name: &str| {
        assert_eq!(lab.succeeds(to(node)).await.resource.unwrap().node.unwrap(), name);
    };
    for (node, name) in
        [("node-2", "node-2"), ("node-1", "node-1"), ("host-2", "node-2"), ("host-2", "node-2")]
    {
        arrives(node, name).await;
    }
    assert_eq!(lab.happened().len(), 3);

    lab.deny("list", "nodes").await.unwrap();
    arrives("node-1", "node-1").await;
    lab.fails(to("node-2"), Code::TaskFailed, "no node took the VM").await;
    arrives("host-2", "node-2").await;
    let pinned =
        json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "host-2"}}}}});
    lab.patch(VM, WEB, pinned).await.unwrap();
    lab.refuses(to("node-3"), Code::InvalidState, "only on nodes with the label").await;
}

#[tokio::test]
async fn a_rollback_and_a_clone_have_what_was_plugged_in_before_the_snapshot() {
    let lab = Lab::with_vm("Always").await;
    let plugged = json!({"cpu": {"sockets": 2}, "memory": "4GiB", "nics": {"lan": {"network": "lan"}}});
    assert!(!lab.update(plugged.clone()).await.reboot_required);
    lab.succeeds(with("snapshot", json!({"snapshot": "good"}))).await;
    for (vm, params) in [("a", json!({"from": WEB})), ("b", json!({"from": WEB, "snapshot": "good"}))] {
        let copy = lab.succeeds(json!({"vm": vm, "action": "clone", "params": params})).await;
        assert_contains(&copy.state.unwrap(), &plugged);
    }
    lab.update(json!({"memory": "8GiB"})).await;
    for dry_run in [true, false] {
        let back = lab
            .succeeds(json!({"action": "rollback", "params": {"snapshot": "good"}, "dry_run": dry_run}))
            .await;
        assert_eq!(json!(back.changes), json!([{"path": "memory", "from": "8GiB", "to": "4GiB"}]));
    }
}

#[tokio::test]
async fn a_new_boot_disk_has_the_old_ones_settings_and_is_made_where_the_vm_can_run() {
    let (lab, mut vm) = (Lab::kubevirt(real()).await, sample_vm(WEB, "Halted"));
    let old = &mut vm["spec"]["dataVolumeTemplates"][0];
    old["metadata"]["labels"] = json!({"backup": "nightly"});
    old["spec"]["preallocation"] = true.into();
    old["spec"]["storage"]["storageClassName"] = "zonal".into();
    old["spec"]["source"]["http"]["secretRef"] = "mirror-login".into();
    lab.add_vm(vm).await;
    lab.refuses(with("snapshot", json!({"snapshot": "empty"})), Code::InvalidState, "first starts").await;
    lab.update(json!({"disks": {"data": {"size": "1GiB", "storage": "zonal"}}, "power": "running"})).await;
    let cdis = json!({"cdi.kubevirt.io/storage.pod.phase": "Succeeded", "example.com/owner": "ann"});
    lab.patch(CLAIM, "web-root", json!({"metadata": {"annotations": cdis}})).await.unwrap();
    lab.patch(DATA_VOLUME, "web-root", json!({"metadata": {"labels": {"tier": "gold"}}})).await.unwrap();
    for (image, login) in
        [(NEWER_IMAGE, json!("mirror-login")), ("https://elsewhere.example.com/a.img", Value::Null)]
    {
        lab.succeeds(json!({"action": "rebuild", "spec": {"image": image}})).await;
        let new = lab.get(VM, WEB).await.unwrap()["spec"]["dataVolumeTemplates"][0].take();
        let volume = lab.get(DATA_VOLUME, new["metadata"]["name"].as_str().unwrap()).await.unwrap();
        assert_contains(
            &volume,
            &json!({"metadata": {"labels": {"backup": "nightly", "tier": "gold"}}, "spec": {"preallocation": true}}),
        );
        let annotations = &volume["metadata"]["annotations"];
        assert!(
            annotations["example.com/owner"] == "ann" && !annotations.to_string().contains("pod.phase"),
            "{annotations}"
        );
        assert_eq!(volume["spec"]["source"]["http"]["secretRef"], login);
        for action in ["start", "stop"] {
            lab.succeeds(json!({"action": action})).await;
        }
    }
}

#[tokio::test]
async fn a_vm_that_cannot_migrate_says_why() {
    let lab = Lab::kubevirt(None).await;
    let mut vm = sample_vm(WEB, "Always");
    vm["spec"]["dataVolumeTemplates"][0]["spec"]["storage"]["accessModes"] = json!(["ReadWriteOnce"]);
    lab.add_vm(vm).await;
    lab.refuses(json!({"action": "migrate"}), Code::InvalidState, "is not shared").await;
}

#[tokio::test]
async fn pruning_keeps_the_newest_sound_snapshots_of_this_vm_and_prefix() {
    let lab = Lab::with_vm("Always").await;
    lab.add_vm(sample_vm("db", "Always")).await;
    let [z, y, x] = [3, 2, 1].map(|day| format!("nightly-2026010{day}-020000-1a2b"));
    lab.succeeds(json!({"vm": "db", "action": "snapshot", "params": {"snapshot": z}})).await;
    for name in [&z, "manual", &y] {
        lab.succeeds(with("snapshot", json!({"snapshot": name}))).await;
    }
    lab.controls.tasks.hold_next_of("snapshot").fail("the storage is full");
    lab.fails(with("snapshot", json!({"snapshot": x})), Code::TaskFailed, "the storage is full").await;
    lab.refuses(with("snapshot", json!({"snapshot": "manual"})), Code::AlreadyExists, "manual").await;
    lab.refuses(with("snapshot", json!({"snapshot": "Pre_Upgrade"})), Code::InvalidSpec, "params.snapshot")
        .await;

    lab.succeeds(with("delete_snapshot", json!({"prefix": "nightly-", "keep": 1}))).await;
    assert_eq!(names(lab.list(SNAPSHOT).await), [format!("db.{z}"), "web.manual".into(), format!("web.{y}")]);
    assert!(!lab.succeeds(with("delete_snapshot", json!({"snapshot": z}))).await.changed);
    assert!(!lab.succeeds(with("delete_snapshot", json!({"snapshot": format!("db.{z}")}))).await.changed);
}

#[tokio::test]
async fn rollback_brings_back_the_vm_and_starts_it_again() {
    let lab = Lab::with_vm("Always").await;
    let source = json!({"apiGroup": "kubevirt.io", "kind": "VirtualMachine", "name": WEB});
    lab.create(SNAPSHOT, json!({"metadata": {"name": "by-hand"}, "spec": {"source": source}})).await.unwrap();
    lab.update(json!({"memory": "4GiB"})).await;
    lab.refuses(with("rollback", json!({"snapshot": "other"})), Code::NotFound, "other does not exist").await;
    let back = lab.succeeds(with("rollback", json!({"snapshot": "by-hand"}))).await;
    assert_contains(&back.state.unwrap(), &json!({"memory": "2GiB", "power": "running"}));
}

#[tokio::test]
async fn a_name_that_means_two_snapshots_is_refused_with_both() {
    let lab = Lab::with_vm("Always").await;
    lab.succeeds(with("snapshot", json!({"snapshot": "old"}))).await;
    let source = json!({"apiGroup": "kubevirt.io", "kind": "VirtualMachine", "name": WEB});
    lab.create(SNAPSHOT, json!({"metadata": {"name": "old"}, "spec": {"source": source}})).await.unwrap();
    let clone = json!({"vm": "copy", "action": "clone", "params": {"from": WEB, "snapshot": "old"}});
    let [rollback, delete] = ["rollback", "delete_snapshot"].map(|it| with(it, json!({"snapshot": "old"})));
    for job in [rollback, delete, clone] {
        lab.refuses(job, Code::InvalidSpec, "`old` and `web.old`").await;
    }
}

#[tokio::test]
async fn a_snapshot_of_an_earlier_vm_of_that_name_is_not_restored() {
    let lab = Lab::with_vm("Halted").await;
    let source = json!({"apiGroup": "kubevirt.io", "kind": "VirtualMachine", "name": WEB});
    lab.create(SNAPSHOT, json!({"metadata": {"name": "old"}, "spec": {"source": source}})).await.unwrap();
    lab.delete(VM, WEB).await.unwrap();
    lab.add_vm(sample_vm(WEB, "Halted")).await;
    lab.refuses(with("rollback", json!({"snapshot": "old"})), Code::NotFound, "old does not exist").await;
}

#[tokio::test]
async fn a_job_waits_for_somebody_elses_snapshot_and_uses_no_attempt() {
    let lab = Lab::with_vm("Always").await;
    let held = lab.controls.tasks.hold_next_of("snapshot");
    let source = json!({"apiGroup": "kubevirt.io", "kind": "VirtualMachine", "name": WEB});
    lab.create(SNAPSHOT, json!({"metadata": {"name": "backup"}, "spec": {"source": source}})).await.unwrap();
    let waiting = first_turn(&lab, json!({"action": "stop"})).await;
    assert!(matches!(&waiting, Next::Wait { reason, .. } if reason.contains("backup")), "{waiting:?}");
    assert_eq!(lab.controls.requests.writes(), []);
    held.finish();
    let stopped = lab.run(json!({"action": "stop"})).await;
    assert_eq!((stopped.status, stopped.attempts), (Status::Succeeded, 1));
}

#[tokio::test]
async fn a_snapshot_that_leaves_out_a_disk_is_neither_taken_nor_used() {
    let lab = Lab::with_vm("Always").await;
    lab.update(json!({"cloud_init": {"user": "debian"}})).await;
    lab.succeeds(with("snapshot", json!({"snapshot": "whole"}))).await;
    lab.update(json!({"disks": {"data": {"size": "1GiB", "storage": "local"}}})).await;
    let why = "would leave out the disk `data`: No VolumeSnapshotClass";
    lab.refuses(with("snapshot", json!({"snapshot": "new"})), Code::InvalidState, why).await;
    lab.refuses(json!({"vm": "copy", "action": "clone", "params": {"from": WEB}}), Code::InvalidState, why)
        .await;

    let source = json!({"apiGroup": "kubevirt.io", "kind": "VirtualMachine", "name": WEB});
    lab.create(SNAPSHOT, json!({"metadata": {"name": "partial"}, "spec": {"source": source}})).await.unwrap();
    assert_eq!(lab.get(SNAPSHOT, "partial").await.unwrap()["status"]["readyToUse"], true);
    lab.refuses(with("rollback", json!({"snapshot": "partial"})), Code::InvalidState, "not complete").await;
    lab.succeeds(with("rollback", json!({"snapshot": "whole"}))).await;
}

#[tokio::test]
async fn a_retried_create_goes_on_with_its_vm_once_the_disk_is_filled() {
    let lab = Lab::kubevirt(None).await;
    let spec = json!({"memory": "1GiB", "image": IMAGE, "disks": {"root": {"size": "5GiB"}}});
    let (job, journal) = (lab.job(json!({"action": "create", "spec": spec})), MemoryJournal::default());
    let run = async || {
        journal.reopen(ReopenedBy::Retry);
        match vmjobs_engine::run(&*lab.driver, &job, journal.record(), &journal, POLICY).await {
            Next::Finish { outcome, .. } => outcome.error.map(|error| error.code),
            next => panic!("{next:?}"),
        }
    };
    lab.controls.tasks.hold_next_of("import").fail("the mirror is down");
    assert_eq!([run().await, run().await], [Some(Code::TaskFailed); 2]);
    // The controller makes the DataVolume anew.
    lab.delete(DATA_VOLUME, &names(lab.list(DATA_VOLUME).await)[0]).await.unwrap();
    assert_eq!((run().await, lab.happened()), (None, vec!["create".to_owned()]));
}

#[tokio::test]
async fn rebuild_replaces_the_boot_disk_and_nothing_else() {
    let lab = Lab::kubevirt(None).await;
    let created = lab.succeeds(json!({"action": "create", "spec": full_spec()})).await;
    let claims = names(lab.list(CLAIM).await);
    let rebuilt = lab.succeeds(json!({"action": "rebuild", "spec": {"image": NEWER_IMAGE}})).await;
    assert_eq!(
        rebuilt.steps,
        ["import the image", "stop", "switch to the new disk", "start again", "delete the old disk"]
    );
    assert_eq!(json!(rebuilt.changes), json!([{"path": "image", "from": IMAGE, "to": NEWER_IMAGE}]));
    let mut expected = created.state.unwrap();
    expected["image"] = NEWER_IMAGE.into();
    assert_eq!(
        (rebuilt.state.unwrap(), rebuilt.resource.unwrap().uid),
        (expected, created.resource.unwrap().uid)
    );
    let after = names(lab.list(CLAIM).await);
    assert!(after.len() == 2 && after[0] == claims[0] && after[1] != claims[1], "{claims:?}, then {after:?}");
}

#[tokio::test]
async fn a_rebuild_from_a_bad_image_leaves_the_vm_running_on_its_disk() {
    let lab = Lab::with_vm("Always").await;
    let job = json!({"action": "rebuild", "spec": {"image": "https://example.com/missing.img"}});
    lab.fails(job, Code::TaskFailed, "got 404").await;
    assert_eq!((lab.happened(), names(lab.list(CLAIM).await)), (vec![], vec!["web-root".to_owned()]));
}

#[tokio::test]
async fn a_rebuild_ends_in_the_run_state_that_it_asks_for() {
    for from in ["Always", "Halted", "Manual"] {
        for run_state in [
            json!({"power": "running"}),
            json!({"power": "stopped"}),
            json!({"kubevirt": {"run_strategy": "Halted"}}),
            json!({"kubevirt": {"run_strategy": "RerunOnFailure"}}),
        ] {
            let (lab, mut spec) = (Lab::with_vm(from).await, run_state);
            spec["image"] = NEWER_IMAGE.into();
            spec["disks"] = json!({"root": {"size": "5GiB"}});
            let rebuilt = lab.succeeds(json!({"action": "rebuild", "spec": spec})).await;
            assert_contains(&rebuilt.state.unwrap(), &spec);
            assert!(
                !rebuilt.reboot_required && lab.controls.effects.count(WEB, "start") <= 1,
                "{from}: {spec}"
            );
        }
    }
}

#[tokio::test]
async fn a_clone_is_refused_whole_before_it_begins() {
    let lab = Lab::kubevirt(None).await;
    lab.add_vm(sample_vm("template", "Halted")).await;
    let shrunk = json!({"action": "clone", "params": {"from": "template"}, "spec": {"disks": {"root": {"size": "1GiB"}}}});
    lab.refuses(shrunk, Code::InvalidSpec, "cannot shrink").await;
    lab.refuses(with("clone", json!({"from": "nothing"})), Code::NotFound, "params.from").await;
    lab.refuses(with("clone", json!({"from": "template", "snapshot": "v1"})), Code::NotFound, "no snapshot")
        .await;
    lab.refuses(with("clone", json!({"from": "template", "node": "node-2"})), Code::Unsupported, "scheduler")
        .await;

    lab.succeeds(json!({"vm": "template", "action": "snapshot", "params": {"snapshot": "v1"}})).await;
    lab.succeeds(json!({"vm": "template", "action": "update", "spec": {"memory": "8GiB"}})).await;
    let cloned = lab.succeeds(with("clone", json!({"from": "template", "snapshot": "v1"}))).await;
    assert_eq!(cloned.state.unwrap()["memory"], "2GiB");
}

#[tokio::test]
async fn the_inventory_has_every_vm_with_its_node_and_labels() {
    let lab = Lab::kubevirt_with(None, Options { vms: 2, ..Options::default() }).await;
    lab.patch(VM, "vm-2", json!({"metadata": {"labels": {"team": "web"}}})).await.unwrap();
    lab.freeze(true).await;
    for number in 0..501 {
        lab.create(VM, sample_vm(&format!("off-{number}"), "Halted")).await.unwrap();
    }
    let listed = lab.driver.list().await.unwrap();
    let last = listed.last().unwrap();
    assert_eq!((listed.len(), listed[0].resource.power), (503, Some(Power::Stopped)));
    assert_eq!(
        (&*last.subject, last.resource.node.as_deref(), &*last.labels["team"]),
        ("vm-2", Some("node-1"), "web")
    );
}
