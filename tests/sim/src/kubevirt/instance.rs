//! One boot of a VM: scheduling, the guest, and its end.

use serde_json::{Value, json};

use super::{CLAIM, VMI, guest_memory, is_running, nodes, storage, topology};
use crate::kube::object::{
    has_condition, is_deleting, items, merge, name, remove_condition, set_condition, text,
};
use crate::kube::{Draft, Progress};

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
        match nodes::place(&stored["spec"], &Value::Null, &storage::ties(draft, stored), "") {
            Err(why) => set_condition(&mut vmi, "PodScheduled", false, "Unschedulable", &why),
            Ok(_) if !storage::are_filled(draft, stored) => {}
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

pub fn interfaces(vmi: &Value) -> Value {
    let id = uuid::Uuid::parse_str(text(&vmi["metadata"]["uid"])).unwrap_or_default().into_bytes();
    let status = |(interface, index): (&Value, u8)| {
        let address = format!("10.{index}.{}.{}", id[0], id[1].max(2));
        let mac = format!("02:00:00:{:02x}:{:02x}:{index:02x}", id[0], id[1]);
        let mac = interface["macAddress"].as_str().filter(|mac| !mac.is_empty()).unwrap_or(&mac);
        json!({"name": interface["name"], "mac": mac, "ipAddress": address, "ipAddresses": [address]})
    };
    items(&vmi["spec"]["domain"]["devices"]["interfaces"]).iter().zip(0u8..).map(status).collect()
}

fn come_up(draft: &Draft<'_>, vmi: &mut Value, node: &str) {
    let spec = &vmi["spec"];
    let memory = guest_memory(spec).map(|bytes| bytes.to_string());
    let status = json!({
        "phase": "Running", "nodeName": node, "interfaces": interfaces(vmi),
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
    // A 64-bit guest gets no further than its boot loader on this model.
    if vmi["spec"]["domain"]["cpu"]["model"] != "pentium3" {
        set_condition(vmi, "AgentConnected", true, "", "");
    }
}
