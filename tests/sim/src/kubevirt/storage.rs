//! DataVolumes and their claims.

use serde_json::{Value, json};

use super::{CLAIM, DATA_VOLUME, NODES, VMI, nodes};
use crate::kube::object::{is_deleting, items, merge, name, quantity, set_condition, text};
use crate::kube::{Draft, Progress, Reply};

/// Names the VM that a claim was made for, for the effect log.
pub const VM_LABEL: &str = "sim.kubevirt.io/vm";
/// A claim made through the `storage` API is this much larger than asked, to hold a file system.
const OVERHEAD: f64 = 1.06;
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

pub fn claim_name(volume: &Value) -> Option<&str> {
    volume["dataVolume"]["name"].as_str().or(volume["persistentVolumeClaim"]["claimName"].as_str())
}

pub fn template<'a>(vm: &'a Value, volume: &str) -> Option<&'a Value> {
    items(&vm["spec"]["dataVolumeTemplates"]).iter().find(|template| name(template) == volume)
}

/// Whether a snapshot would hold each of the VM's volumes, as `status.volumeSnapshotStatuses` has it.
pub fn snapshot_support(draft: &Draft<'_>, vm: &Value) -> Vec<Value> {
    let status = |volume: &Value| {
        let name = text(&volume["name"]);
        let reason = match claim_name(volume).map(|claim| draft.get(CLAIM, claim)) {
            None => format!("Snapshot is not supported for this volumeSource type [{name}]"),
            Some(Some(claim)) if claim["spec"]["storageClassName"] == "local" => format!(
                "No VolumeSnapshotClass: Volume snapshots are not configured for this StorageClass [local] [{name}]"
            ),
            Some(_) => return json!({"name": name, "enabled": true}),
        };
        json!({"name": name, "enabled": false, "reason": reason})
    };
    items(&vm["spec"]["template"]["spec"]["volumes"]).iter().map(status).collect()
}

/// Editing a template changes no DataVolume that exists.
pub fn create_missing_volumes(draft: &mut Draft<'_>, vm: &Value) {
    for template in items(&vm["spec"]["dataVolumeTemplates"]) {
        if draft.get(DATA_VOLUME, name(template)).is_none() {
            let mut volume = DATA_VOLUME.child_of(vm, name(template));
            let given = &template["metadata"];
            let metadata = json!({"labels": given["labels"], "annotations": given["annotations"]});
            merge(&mut volume, &json!({"metadata": metadata, "spec": template["spec"]}));
            draft.put(DATA_VOLUME, volume);
        }
    }
}

pub fn reconcile(draft: &mut Draft<'_>) {
    for stored in draft.list(DATA_VOLUME).filter(|volume| volume["status"]["phase"] != "Succeeded") {
        let Some(claim) = draft.get(CLAIM, name(stored)) else {
            draft.put(CLAIM, claim_for(stored));
            continue;
        };
        if claim["spec"]["storageClassName"] == "zonal" && tie(claim).is_none() {
            match first_consumers_node(draft, stored) {
                Some(node) => {
                    draft.patch(CLAIM, claim, json!({"metadata": {"annotations": {SELECTED_NODE: node}}}))
                }
                None => {
                    draft.patch(DATA_VOLUME, stored, json!({"status": {"phase": "WaitForFirstConsumer"}}))
                }
            }
            continue;
        }
        let source = &stored["spec"]["source"];
        let progress = match text(&source["http"]["url"]).contains("missing") {
            true => Progress::Failed(
                "Unable to connect to http data source: expected status code 200, got 404".into(),
            ),
            false => draft.task("import", stored, None),
        };
        let mut volume = stored.clone();
        let phase = if progress == Progress::Done { "Succeeded" } else { "ImportInProgress" };
        merge(&mut volume, &json!({"status": {"phase": phase, "claimName": name(stored)}}));
        if progress == Progress::Done {
            set_condition(&mut volume, "Ready", true, "", "");
        }
        // The importer is restarted for ever, so the phase never says that it failed.
        if let Progress::Failed(why) = progress {
            volume["status"]["restartCount"] = 3.into();
            set_condition(&mut volume, "Running", false, "Error", &why);
        }
        draft.put(DATA_VOLUME, volume);
    }
    for claim in draft.list(CLAIM) {
        let (asked, held) = (&claim["spec"]["resources"]["requests"], &claim["status"]["capacity"]);
        if is_deleting(claim) {
            draft.release(CLAIM, claim);
        } else if claim["spec"]["storageClassName"] == "offline" {
            draft.patch(CLAIM, claim, json!({"status": {"phase": "Pending"}}));
        } else if asked != held {
            let mut bound = claim.clone();
            match if held.is_null() { Progress::Done } else { draft.task("expand", claim, None) } {
                Progress::Running => {}
                Progress::Done => bound["status"] = json!({"phase": "Bound", "capacity": asked}),
                Progress::Failed(why) => set_condition(&mut bound, "ControllerResizeError", true, "", &why),
            }
            draft.put(CLAIM, bound);
        }
    }
}

/// A volume that asks to be bound at once has its importer for a consumer, and that can land anywhere.
fn first_consumers_node(draft: &Draft<'_>, volume: &Value) -> Option<&'static str> {
    if !volume["metadata"]["annotations"]["cdi.kubevirt.io/storage.bind.immediate.requested"].is_null() {
        return NODES.last().copied();
    }
    let vmi = draft.list(VMI).find(|vmi| claim_names(vmi).any(|claim| claim == name(volume)))?;
    nodes::place(&vmi["spec"], &Value::Null, &ties(draft, vmi), "").ok()
}

fn claim_names(vmi: &Value) -> impl Iterator<Item = &str> {
    items(&vmi["spec"]["volumes"]).iter().filter_map(claim_name)
}

fn tie(claim: &Value) -> Option<&str> {
    claim["metadata"]["annotations"][SELECTED_NODE]
        .as_str()
        .filter(|_| claim["spec"]["storageClassName"] == "zonal")
}

/// The nodes that a VMI's volumes are tied to.
pub fn ties<'a>(draft: &Draft<'a>, vmi: &Value) -> Vec<&'a str> {
    claim_names(vmi).filter_map(|claim| tie(draft.get(CLAIM, claim)?)).collect()
}

pub fn are_filled(draft: &Draft<'_>, vmi: &Value) -> bool {
    claim_names(vmi)
        .filter_map(|claim| draft.get(DATA_VOLUME, claim))
        .all(|it| it["status"]["phase"] == "Succeeded")
}

fn claim_for(volume: &Value) -> Value {
    let (storage, pvc) = (&volume["spec"]["storage"], &volume["spec"]["pvc"]);
    let mut claim = CLAIM.child_of(volume, name(volume));
    claim["metadata"]["labels"] = json!({VM_LABEL: text(&volume["metadata"]["ownerReferences"][0]["name"])});
    claim["spec"] = json!({"accessModes": ["ReadWriteMany"], "storageClassName": "standard"});
    merge(&mut claim["spec"], if storage.is_null() { pvc } else { storage });
    merge(
        &mut claim["metadata"],
        &json!({"annotations": {SELECTED_NODE: volume["metadata"]["annotations"][SELECTED_NODE]}}),
    );
    if let Some(bytes) =
        quantity(&storage["resources"]["requests"]["storage"]).filter(|_| storage["volumeMode"] != "Block")
    {
        claim["spec"]["resources"]["requests"]["storage"] = (bytes * OVERHEAD).ceil().to_string().into();
    }
    claim
}

/// Kubernetes' own rules, which matter when no real API server is behind the simulator.
pub fn admit_resize(old: &Value, new: &Value) -> Result<(), Reply> {
    let size = |claim: &Value| quantity(&claim["spec"]["resources"]["requests"]["storage"]);
    if size(new) < size(old) {
        let message =
            "spec.resources.requests.storage: Forbidden: field can not be less than status.capacity";
        return Err(Reply::failure(422, "Invalid", message));
    }
    if size(new) > size(old) && new["spec"]["storageClassName"] == "fixed" {
        let message = format!(
            "persistentvolumeclaims \"{}\" is forbidden: only dynamically provisioned pvc can be resized and \
             the storageclass that provisions the pvc must support resize",
            name(new)
        );
        return Err(Reply::failure(403, "Forbidden", &message));
    }
    Ok(())
}
