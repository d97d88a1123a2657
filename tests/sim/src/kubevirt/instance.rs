//! One boot of a VM: scheduling, the guest, and its end.

use serde_json::{Value, json};

use super::{CLAIM, NODES, VMI, guest_memory, is_running, storage, topology};
use crate::kube::object::{
    has_condition, is_deleting, items, merge, name, remove_condition, set_condition, text,
};
use crate::kube::{Draft, Progress};

const NODE_CPUS: u64 = 64;
const NODE_MEMORY: f64 = (256u64 << 30) as f64;

pub fn reconcile(draft: &mut Draft<'_>, stored: &Value) {
    let mut vmi = stored.clone();
    if is_deleting(stored) {
        // Only a guest that is up has anything to shut down, and no grace period cuts that short.
        let forced = vmi["spec"]["terminationGracePeriodSeconds"] == 0;
        if !is_running(&vmi) || draft.task("stop", stored, Some(stored)) != Progress::Running || forced {
            if has_condition(stored, "Paused") && !forced {
                draft.controls.effects.record(name(stored), name(stored), "cut", json!({}));
            }
            draft.release(VMI, stored);
        }
    } else if vmi["status"]["phase"] == "Scheduling" {
        match place(&vmi["spec"], &Value::Null, name(stored)) {
            Err(why) => set_condition(&mut vmi, "PodScheduled", false, "Unschedulable", &why),
            Ok(node) => match draft.task("start", stored, Some(stored)) {
                Progress::Running => {}
                Progress::Done => come_up(draft, &mut vmi, node),
                Progress::Failed(why) => {
                    merge(&mut vmi, &json!({"status": {"phase": "Failed", "reason": why}}))
                }
            },
        }
        draft.put(VMI, vmi);
    }
}

/// A node that fits the VMI and `selector`, and is not called `except`.
pub fn place(spec: &Value, selector: &Value, except: &str) -> Result<&'static str, String> {
    let cpus: u64 =
        topology(spec).as_object().into_iter().flat_map(|it| it.values()).filter_map(Value::as_u64).product();
    let selects = |selector: &Value, node: &str| {
        selector
            .as_object()
            .into_iter()
            .flatten()
            .all(|(key, value)| key == "kubernetes.io/hostname" && value == node)
    };
    let fits =
        |node: &&str| *node != except && selects(&spec["nodeSelector"], node) && selects(selector, node);
    let why = match NODES.into_iter().find(fits) {
        _ if cpus > NODE_CPUS => "Insufficient cpu",
        _ if guest_memory(spec) > Some(NODE_MEMORY) => "Insufficient memory",
        Some(node) => return Ok(node),
        None => "node(s) didn't match Pod's node affinity/selector",
    };
    Err(format!("0/3 nodes are available: 3 {why}."))
}

fn come_up(draft: &Draft<'_>, vmi: &mut Value, node: &str) {
    let spec = &vmi["spec"];
    let id = uuid::Uuid::parse_str(text(&vmi["metadata"]["uid"])).unwrap_or_default().into_bytes();
    let interfaces =
        items(&spec["domain"]["devices"]["interfaces"]).iter().zip(0u8..).map(|(interface, index)| {
            let address = format!("10.{index}.{}.{}", id[0], id[1].max(2));
            let mac = format!("02:00:00:{:02x}:{:02x}:{index:02x}", id[0], id[1]);
            let mac = interface["macAddress"].as_str().filter(|mac| !mac.is_empty()).unwrap_or(&mac);
            json!({"name": interface["name"], "mac": mac, "ipAddress": address, "ipAddresses": [address]})
        });
    let memory = guest_memory(spec).map(|bytes| bytes.to_string());
    let status = json!({
        "phase": "Running", "nodeName": node, "interfaces": interfaces.collect::<Vec<_>>(),
        "currentCPUTopology": topology(spec), "memory": {"guestAtBoot": memory, "guestCurrent": memory},
    });
    let claims = items(&spec["volumes"]).iter().filter_map(|it| draft.get(CLAIM, storage::claim_name(it)?));
    let mut unshared =
        claims.filter(|claim| !items(&claim["spec"]["accessModes"]).contains(&json!("ReadWriteMany")));
    let obstacle = unshared.next().map(|claim| {
        format!(
            "cannot migrate VMI: PVC {} is not shared, live migration requires that all PVCs must be shared",
            name(claim)
        )
    });
    merge(vmi, &json!({"status": status}));
    remove_condition(vmi, "PodScheduled");
    match obstacle {
        Some(obstacle) => set_condition(vmi, "LiveMigratable", false, "DisksNotLiveMigratable", &obstacle),
        None => set_condition(vmi, "LiveMigratable", true, "", ""),
    }
}
