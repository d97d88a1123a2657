//! What reaches a running VM, and what has to wait for a restart.

use serde_json::{Value, json};

use super::{VMI, guest_memory, is_running, topology};
use crate::kube::object::{
    has_condition, is_deleting, items, merge, quantity, remove_condition, set_condition,
};
use crate::kube::{Draft, Progress};

/// How far sockets and memory may grow from what the VM booted with.
const HEADROOM: f64 = 4.0;
const GIB: f64 = (1u64 << 30) as f64;
/// Marks a VMI that has been changed since it booted.
const BOOT_SOCKETS: &str = "sim.kubevirt.io/boot-sockets";

pub fn reconcile(draft: &mut Draft<'_>, vm: &mut Value, stored: &Value, enabled: bool) {
    if is_deleting(stored) {
        return;
    }
    let wanted = vm["spec"]["template"]["spec"].clone();
    if let Some(why) = obstacle(&wanted, stored, enabled) {
        return set_condition(vm, "RestartRequired", true, "", why);
    }
    remove_condition(vm, "RestartRequired");
    // `observedGeneration` advances only while the template is the one that was booted.
    let plugged = !stored["metadata"]["annotations"][BOOT_SOCKETS].is_null();
    if wanted == stored["spec"] && !plugged {
        vm["status"]["observedGeneration"] = vm["metadata"]["generation"].clone();
    }
    if is_running(stored) {
        hotplug(draft, stored, wanted);
    }
}

fn hotplug(draft: &mut Draft<'_>, stored: &Value, wanted: Value) {
    let mut vmi = stored.clone();
    let changing = ["HotVCPUChange", "HotMemoryChange"];
    if wanted != stored["spec"] {
        let changes = [
            topology(&wanted) != topology(&vmi["spec"]),
            guest_memory(&wanted) != guest_memory(&vmi["spec"]),
        ];
        for (condition, _) in changing.into_iter().zip(changes).filter(|(_, changes)| *changes) {
            set_condition(&mut vmi, condition, true, "", "");
        }
        vmi["metadata"]["annotations"][BOOT_SOCKETS] = boot_sockets(stored).to_string().into();
        vmi["spec"] = wanted;
    } else if changing.iter().any(|it| has_condition(stored, it))
        && draft.task("hotplug", stored, None) == Progress::Done
    {
        let memory = guest_memory(&wanted).map(|bytes| bytes.to_string());
        merge(
            &mut vmi,
            &json!({"status": {"currentCPUTopology": topology(&wanted), "memory": {"guestCurrent": memory}}}),
        );
        changing.iter().for_each(|condition| remove_condition(&mut vmi, condition));
    }
    draft.put(VMI, vmi);
}

fn sockets(spec: &Value) -> f64 {
    spec["domain"]["cpu"]["sockets"].as_f64().unwrap_or(1.0)
}

fn boot_sockets(vmi: &Value) -> f64 {
    quantity(&vmi["metadata"]["annotations"][BOOT_SOCKETS]).unwrap_or(sockets(&vmi["spec"]))
}

/// Why `wanted` cannot reach the VMI as it runs.
fn obstacle(wanted: &Value, vmi: &Value, enabled: bool) -> Option<&'static str> {
    let (mut fixed, mut booted) = (wanted.clone(), vmi["spec"].clone());
    if enabled {
        forget_added_interfaces(&mut fixed, &booted);
        let live = json!({
            "nodeSelector": null, "affinity": null, "tolerations": null,
            "domain": {"cpu": {"sockets": null}, "memory": {"guest": null}},
        });
        merge(&mut fixed, &live);
        merge(&mut booted, &live);
    }
    let ceiling = wanted["domain"]["cpu"]["maxSockets"].as_f64().unwrap_or(boot_sockets(vmi) * HEADROOM);
    let memory = guest_memory(wanted).filter(|bytes| Some(*bytes) != guest_memory(&vmi["spec"]));
    let at_boot = quantity(&vmi["status"]["memory"]["guestAtBoot"]).unwrap_or(0.0);
    let pluggable = has_condition(vmi, "LiveMigratable") && at_boot >= GIB;
    Some(match memory {
        _ if fixed != booted => "a non-live-updatable field was changed in the template spec",
        _ if sockets(wanted) < sockets(&vmi["spec"]) => "Reduction of CPU socket count requires a restart",
        _ if sockets(wanted) > ceiling => {
            "CPU sockets updated in template spec to a value higher than what's available"
        }
        Some(_) if !pluggable => {
            "memory updated in template spec. Memory-hotplug is not available for this VM"
        }
        Some(bytes) if bytes < at_boot => {
            "memory updated in template spec to a value lower than what the VM started with"
        }
        Some(bytes) if bytes > at_boot * HEADROOM => {
            "memory updated in template spec to a value higher than what's available"
        }
        _ => return None,
    })
}

/// Secondary interfaces can be plugged in, so they do not count as a difference.
fn forget_added_interfaces(wanted: &mut Value, booted: &Value) {
    let is_new =
        |network: &&Value| !items(&booted["networks"]).iter().any(|it| it["name"] == network["name"]);
    let secondary = items(&wanted["networks"]).iter().filter(|network| !network["multus"].is_null());
    let added: Vec<Value> = secondary.filter(is_new).map(|network| network["name"].clone()).collect();
    for path in ["/networks", "/domain/devices/interfaces"] {
        if let Some(Value::Array(list)) = wanted.pointer_mut(path) {
            list.retain(|item| !added.contains(&item["name"]));
        }
    }
}
