//! What reaches a running VM, and what has to wait for a restart.

use serde_json::{Value, json};

use super::{VMI, guest_memory, instance, is_running, topology};
use crate::kube::object::{
    has_condition, is_deleting, items, merge, quantity, remove_condition, set_condition, text,
};
use crate::kube::{Draft, Progress};

/// How far sockets and memory may grow from what the VM booted with.
const HEADROOM: f64 = 4.0;
const GIB: f64 = (1u64 << 30) as f64;
/// Holds the template that a VMI booted from, which KubeVirt keeps in a ControllerRevision.
pub const BOOTED: &str = "sim.kubevirt.io/booted";

pub fn booted(vmi: &Value) -> Value {
    serde_json::from_str(text(&vmi["metadata"]["annotations"][BOOTED]))
        .unwrap_or_else(|_| vmi["spec"].clone())
}

/// A template with the NIC that a VM gets if it lists none, and with what its preference fills in.
pub fn with_defaults(vm: &Value, template: &Value) -> Value {
    let (mut spec, devices) = (template.clone(), &template["domain"]["devices"]);
    if items(&devices["interfaces"]).is_empty() && devices["autoattachPodInterface"] != false {
        spec["domain"]["devices"]["interfaces"] = json!([{"name": "default", "bridge": {}}]);
        spec["networks"] = json!([{"name": "default", "pod": {}}]);
    }
    let interfaces = spec.pointer_mut("/domain/devices/interfaces").and_then(Value::as_array_mut);
    for interface in interfaces.into_iter().flatten().filter(|_| !vm["spec"]["preference"].is_null()) {
        interface["model"] = interface["model"].as_str().unwrap_or("e1000e").into();
    }
    spec
}

pub fn reconcile(draft: &mut Draft<'_>, vm: &mut Value, stored: &Value, enabled: bool) {
    if is_deleting(stored) {
        return;
    }
    let (wanted, mut vmi) = (with_defaults(vm, &vm["spec"]["template"]["spec"]), stored.clone());
    // A cluster that an earlier simulator saved has VMIs without them.
    vmi["spec"] = with_defaults(vm, &stored["spec"]);
    if let Some(why) = obstacle(&wanted, &vmi, enabled) {
        return set_condition(vm, "RestartRequired", true, "", why);
    }
    remove_condition(vm, "RestartRequired");
    // `observedGeneration` advances only while the template is the one that was booted.
    if vm["spec"]["template"]["spec"] == booted(stored) {
        vm["status"]["observedGeneration"] = vm["metadata"]["generation"].clone();
    }
    if is_running(stored) {
        hotplug(draft, &vmi, wanted);
    }
}

/// The VMI's spec changes at once, and the guest has it after a migration.
fn hotplug(draft: &mut Draft<'_>, stored: &Value, wanted: Value) {
    let mut vmi = stored.clone();
    let changing = ["HotVCPUChange", "HotMemoryChange", "MigrationRequired"];
    if wanted != stored["spec"] {
        let changes = [
            topology(&wanted) != topology(&vmi["spec"]),
            guest_memory(&wanted) != guest_memory(&vmi["spec"]),
            wanted["networks"] != vmi["spec"]["networks"],
        ];
        for (condition, _) in changing.into_iter().zip(changes).filter(|(_, changes)| *changes) {
            set_condition(&mut vmi, condition, true, "", "");
        }
        vmi["spec"] = wanted;
    } else if changing.iter().any(|it| has_condition(stored, it))
        && has_condition(stored, "LiveMigratable")
        && draft.task("hotplug", stored, None) == Progress::Done
    {
        let status = json!({
            "currentCPUTopology": topology(&wanted), "interfaces": instance::interfaces(stored),
            "memory": {"guestCurrent": guest_memory(&wanted).map(|bytes| bytes.to_string())},
            "migrationState": {"migrationUid": uuid::Uuid::new_v4()},
        });
        merge(&mut vmi["status"], &status);
        changing.iter().for_each(|condition| remove_condition(&mut vmi, condition));
    } else {
        return;
    }
    draft.put(VMI, vmi);
}

fn sockets(spec: &Value) -> f64 {
    spec["domain"]["cpu"]["sockets"].as_f64().unwrap_or(1.0)
}

/// A VMI whose `cpu` has no count is given a socket, and its VM's group is then read as having none.
fn has_no_count(spec: &Value) -> bool {
    let cpu = &spec["domain"]["cpu"];
    cpu.is_object() && ["sockets", "cores", "threads"].iter().all(|count| cpu[count].is_null())
}

/// Why `wanted` cannot reach the VMI as it runs.
fn obstacle(wanted: &Value, vmi: &Value, enabled: bool) -> Option<&'static str> {
    let (mut fixed, mut running) = (wanted.clone(), vmi["spec"].clone());
    if enabled {
        forget_pluggable_interfaces(&mut fixed, &running);
        let live = json!({
            "nodeSelector": null, "affinity": null, "tolerations": null,
            "domain": {"cpu": {"sockets": null}, "memory": {"guest": null}},
        });
        merge(&mut fixed, &live);
        merge(&mut running, &live);
    }
    let ceiling = wanted["domain"]["cpu"]["maxSockets"].as_f64().unwrap_or(sockets(&booted(vmi)) * HEADROOM);
    let memory = guest_memory(wanted).filter(|bytes| Some(*bytes) != guest_memory(&vmi["spec"]));
    let at_boot = quantity(&vmi["status"]["memory"]["guestAtBoot"]).unwrap_or(0.0);
    let pluggable = has_condition(vmi, "LiveMigratable") && at_boot >= GIB;
    Some(match memory {
        _ if fixed != running => "a non-live-updatable field was changed in the template spec",
        _ if sockets(wanted) < sockets(&vmi["spec"]) || (enabled && has_no_count(wanted)) => {
            "Reduction of CPU socket count requires a restart"
        }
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

/// Secondary interfaces can be plugged in or moved to another network, so that does not count as a difference.
fn forget_pluggable_interfaces(wanted: &mut Value, booted: &Value) {
    for network in wanted.get_mut("networks").and_then(Value::as_array_mut).into_iter().flatten() {
        let old = items(&booted["networks"]).iter().find(|it| it["name"] == network["name"]);
        if let Some(old) = old.filter(|old| old["multus"].is_object() && network["multus"].is_object()) {
            network["multus"]["networkName"] = old["multus"]["networkName"].clone();
        }
    }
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
