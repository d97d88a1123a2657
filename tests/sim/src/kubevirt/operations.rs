//! Migrations, snapshots, restores and clones: objects that each stand for one operation.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::restoring::{as_saved, copy_of, get_stuck};
use super::{
    CLAIM, CLONE, DATA_VOLUME, MIGRATION, RESTORE, SNAPSHOT, SNAPSHOT_CONTENT, VM, VMI, clone, nodes, storage,
};
use crate::kube::object::{has_condition, items, merge, name, now, set_condition, text};
use crate::kube::{Contents, Draft, Kind, Progress, Reply, World};
use crate::lock;

/// The VM as each snapshot saw it, by the snapshot's uid.
pub type SavedVms = Contents;

fn is_over(operation: &Value) -> bool {
    let status = &operation["status"];
    matches!(text(&status["phase"]), "Succeeded" | "Failed")
        || status["complete"] == true
        || has_condition(operation, "Failure")
}

pub fn admit(world: &World, namespace: &str, kind: Kind, new: &Value) -> Result<(), Reply> {
    let spec = &new["spec"];
    // A restore that has failed is in the way like one that runs.
    let is_open = |it: &Value| if kind == RESTORE { it["status"]["complete"] != true } else { !is_over(it) };
    let rival =
        |field: &str| world.list(kind, namespace).find(|it| is_open(it) && it["spec"][field] == spec[field]);
    let refuse = |code, text: String| {
        Err(Reply::denied(code, &format!("{}-validator.kubevirt.io", kind.plural), &text))
    };
    match kind {
        MIGRATION => {
            let Some(vmi) = world.get(VMI, namespace, text(&spec["vmiName"])) else {
                return refuse(
                    400,
                    format!("the VMI \"{namespace}/{}\" does not exist", text(&spec["vmiName"])),
                );
            };
            let stuck = |it: &&Value| it["type"] == "LiveMigratable" && it["status"] == "False";
            if let Some(it) = items(&vmi["status"]["conditions"]).iter().find(stuck) {
                let (reason, message) = (text(&it["reason"]), text(&it["message"]));
                return refuse(400, format!("Cannot migrate VMI, Reason: {reason}, Message: {message}"));
            }
            rival("vmiName").map_or(Ok(()), |_| refuse(400, "in-flight migration detected".into()))
        }
        RESTORE => rival("target").map_or(Ok(()), |rival| {
            refuse(422, format!("VirtualMachineRestore \"{}\" in progress", name(rival)))
        }),
        _ => Ok(()),
    }
}

pub fn reconcile(draft: &mut Draft<'_>, saved: &SavedVms) {
    let mut saved = lock(saved);
    for vm in draft.list(VM) {
        if vm["status"]["restoreInProgress"].as_str().is_some_and(|name| draft.get(RESTORE, name).is_none()) {
            draft.patch(VM, vm, json!({"status": {"restoreInProgress": null}}));
        }
    }
    for kind in [MIGRATION, SNAPSHOT, RESTORE, CLONE] {
        for stored in draft.list(kind).filter(|operation| !is_over(operation)) {
            let mut operation = stored.clone();
            match kind {
                MIGRATION => migrate(draft, &mut operation),
                SNAPSHOT => snapshot(draft, &mut operation, &mut saved),
                RESTORE => restore(draft, &mut operation, &saved),
                _ => clone::reconcile(draft, &mut operation, &saved),
            }
            draft.put(kind, operation);
        }
    }
}

fn migrate(draft: &mut Draft<'_>, migration: &mut Value) {
    let Some(vmi) = draft.get(VMI, text(&migration["spec"]["vmiName"])) else {
        return migration["status"]["phase"] = "Failed".into();
    };
    let selector = &migration["spec"]["addedNodeSelector"];
    let progress = match nodes::place(&vmi["spec"], selector, &[], text(&vmi["status"]["nodeName"])) {
        // After five minutes, and with its reason only in an event.
        Err(_) => return migration["status"] = json!({"phase": "Failed"}),
        Ok(node) => {
            let progress = draft.task("migrate", migration, Some(vmi));
            if progress == Progress::Done {
                draft.patch(VMI, vmi, json!({"status": {"nodeName": node}}));
            }
            progress
        }
    };
    migration["status"] = match progress {
        Progress::Running => json!({"phase": "Running"}),
        Progress::Done => json!({"phase": "Succeeded"}),
        Progress::Failed(why) if why.contains("quota") => {
            json!({"phase": "Pending", "conditions": [{"type": "migrationRejectedByResourceQuota", "status": "True"}]})
        }
        Progress::Failed(why) => {
            json!({"phase": "Failed", "migrationState": {"failed": true, "failureReason": why}})
        }
    };
}

fn snapshot(draft: &mut Draft<'_>, snapshot: &mut Value, saved: &mut HashMap<String, Value>) {
    let Some(vm) = draft.get(VM, text(&snapshot["spec"]["source"]["name"])) else { return };
    if vm["status"]["snapshotInProgress"].as_str().is_some_and(|other| other != name(snapshot)) {
        return;
    }
    let progress = draft.task("snapshot", snapshot, Some(vm));
    let lock = (progress == Progress::Running).then(|| name(snapshot));
    draft.patch(VM, vm, json!({"status": {"snapshotInProgress": lock}}));
    snapshot["status"] = match progress {
        Progress::Running => json!({"phase": "InProgress", "readyToUse": false}),
        Progress::Failed(why) => json!({"phase": "Failed", "readyToUse": false, "error": {"message": why}}),
        Progress::Done => {
            let vm = as_saved(draft, vm);
            saved.insert(text(&snapshot["metadata"]["uid"]).to_owned(), vm.clone());
            store_content(draft, snapshot, &vm)
        }
    };
    snapshot["status"]["sourceUID"] = vm["metadata"]["uid"].clone();
}

/// Returns the snapshot's status. One that leaves a disk out is as ready as any other.
fn store_content(draft: &mut Draft<'_>, snapshot: &Value, vm: &Value) -> Value {
    let (mut included, mut excluded, mut backups, mut indications) = (vec![], vec![], vec![], None);
    let volumes = items(&vm["spec"]["template"]["spec"]["volumes"]);
    for (volume, support) in volumes.iter().zip(storage::snapshot_support(draft, vm)) {
        match storage::claim_name(volume).and_then(|claim| draft.get(CLAIM, claim)) {
            Some(claim) if support["enabled"] == true => {
                included.push(&volume["name"]);
                let claim = json!({"metadata": {"name": name(claim)}, "spec": claim["spec"]});
                backups.push(json!({"volumeName": volume["name"], "persistentVolumeClaim": claim}));
            }
            claim => {
                excluded.push(&volume["name"]);
                indications = indications.or(claim.map(|_| ["PartialSnapshot"]));
            }
        }
    }
    let content_name = format!("vmsnapshot-content-{}", text(&snapshot["metadata"]["uid"]));
    let mut content = SNAPSHOT_CONTENT.child_of(snapshot, &content_name);
    content["spec"] = json!({
        "virtualMachineSnapshotName": name(snapshot), "source": {"virtualMachine": vm}, "volumeBackups": backups,
    });
    draft.put(SNAPSHOT_CONTENT, content);
    let mut status = json!({
        "phase": "Succeeded", "readyToUse": true, "creationTime": now(),
        "virtualMachineSnapshotContentName": content_name,
        "snapshotVolumes": {"includedVolumes": included, "excludedVolumes": excluded},
    });
    merge(&mut status, &json!({"indications": indications}));
    status
}

fn restore(draft: &mut Draft<'_>, restore: &mut Value, saved: &HashMap<String, Value>) {
    let spec = restore["spec"].clone();
    let snapshot = draft.get(SNAPSHOT, text(&spec["virtualMachineSnapshotName"]));
    let then = snapshot.and_then(|snapshot| saved.get(text(&snapshot["metadata"]["uid"])));
    let (Some(then), Some(vm)) = (then, draft.get(VM, text(&spec["target"]["name"]))) else { return };
    // Even one whose guest has ended.
    if draft.get(VMI, name(vm)).is_some() {
        if spec["targetReadinessPolicy"] == "FailImmediate" {
            set_condition(restore, "Failure", true, "Restore target not ready", "");
        }
        return;
    }
    let progress = draft.task("rollback", restore, Some(vm));
    let mut restored = vm.clone();
    let lock = (progress != Progress::Done).then(|| name(restore));
    merge(&mut restored, &json!({"status": {"restoreInProgress": lock}}));
    restore["status"]["complete"] = (progress == Progress::Done).into();
    match progress {
        Progress::Running => {}
        Progress::Failed(why) => get_stuck(draft, restore, then, &why),
        Progress::Done => {
            restored["spec"] = copy_of(then, restore);
            let run_state =
                json!({"running": vm["spec"]["running"], "runStrategy": vm["spec"]["runStrategy"]});
            merge(&mut restored["spec"], &run_state);
            for replaced in items(&vm["spec"]["dataVolumeTemplates"]) {
                draft.delete(DATA_VOLUME, name(replaced));
            }
        }
    }
    draft.put(VM, restored);
}
