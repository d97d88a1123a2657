//! What a restore and a clone have in common.

use serde_json::{Value, json};

use super::{CLAIM, VMI, live_update, storage};
use crate::kube::Draft;
use crate::kube::object::{items, merge, name, set_condition, text};

/// A snapshot of a VM that has an instance holds the template that it booted from, with today's disks.
pub fn as_saved(draft: &Draft<'_>, vm: &Value) -> Value {
    let (mut saved, now) = (vm.clone(), &vm["spec"]["template"]["spec"]);
    if let Some(vmi) = draft.get(VMI, name(vm)) {
        let mut booted = live_update::booted(vmi);
        let disks = json!({"devices": {"disks": now["domain"]["devices"]["disks"]}});
        merge(&mut booted, &json!({"volumes": now["volumes"], "domain": disks}));
        saved["spec"]["template"]["spec"] = booted;
    }
    saved
}

/// How a restore or a clone shows an error, which it retries for ever.
pub fn stall(operation: &mut Value, progressing: &str, why: &str) {
    set_condition(operation, "Progressing", false, progressing, "");
    set_condition(operation, "Ready", false, why, "");
}

/// A VM's spec, with disks that are the copies which `operation` made.
pub fn copy_of(vm: &Value, operation: &Value) -> Value {
    let mut spec = vm["spec"].clone();
    for (index, volume) in items(&vm["spec"]["template"]["spec"]["volumes"]).iter().enumerate() {
        let templates = items(&vm["spec"]["dataVolumeTemplates"]);
        if let Some(template) = templates.iter().position(|it| volume["dataVolume"]["name"] == name(it)) {
            let copy = format!("restore-{}-{}", text(&operation["metadata"]["uid"]), text(&volume["name"]));
            spec["dataVolumeTemplates"][template]["metadata"]["name"] = copy.as_str().into();
            spec["template"]["spec"]["volumes"][index]["dataVolume"]["name"] = copy.into();
        }
    }
    spec
}

/// A restore of `vm` that gets no further than its claims, which nothing owns yet. To KubeVirt, one that stays
/// `Pending` is no error.
pub fn get_stuck(draft: &mut Draft<'_>, restore: &mut Value, vm: &Value, why: &str) {
    let is_pending = why.contains("Pending");
    if is_pending {
        set_condition(restore, "Progressing", true, "Creating new PVCs", "");
        set_condition(restore, "Ready", false, "Waiting for new PVCs", "");
    } else {
        stall(restore, why, why);
    }
    let mut made = Vec::new();
    for volume in items(&vm["spec"]["template"]["spec"]["volumes"]) {
        let Some(original) = storage::claim_name(volume).and_then(|it| draft.get(CLAIM, it)) else {
            continue;
        };
        let copy = format!("restore-{}-{}", text(&restore["metadata"]["uid"]), text(&volume["name"]));
        if draft.get(CLAIM, &copy).is_none() {
            let metadata = json!({"name": copy, "annotations": {"restore.kubevirt.io/name": name(restore)}});
            let mut claim = json!({"metadata": metadata, "spec": original["spec"]});
            if is_pending {
                claim["spec"]["storageClassName"] = "offline".into();
            }
            draft.put(CLAIM, claim);
        }
        made.push(
            json!({"volumeName": volume["name"], "persistentVolumeClaim": copy, "volumeSnapshotName": copy}),
        );
    }
    restore["status"]["restores"] = made.into();
}

/// Whether a restore's webhook takes a patch. It does not read it as JSON.
pub fn admits_patch(patch: &str) -> bool {
    let is_open = |path: &str| {
        ["\"/spec/", "\"/metadata/labels/", "\"/metadata/annotations/"]
            .iter()
            .any(|start| path.starts_with(start))
    };
    patch.trim_matches(['{', '}']).split(',').all(|piece| {
        match Vec::from_iter(piece.split(':').map(str::trim))[..] {
            [key, value] => key != "\"path\"" || is_open(value),
            _ => false,
        }
    })
}
