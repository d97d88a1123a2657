//! The VirtualMachine controller: it makes disks, begins and ends boots, and reports.

use serde_json::{Value, json};

use super::{
    CLAIM, DATA_VOLUME, VM, VMI, guest_memory, is_final, is_running, live_update, run_strategy,
    set_run_strategy, storage,
};
use crate::kube::Draft;
use crate::kube::object::{
    has_condition, is_deleting, items, merge, name, remove_condition, set_condition, text,
};

const FINALIZER: &str = "kubevirt.io/virtualMachineControllerFinalize";

pub fn reconcile(draft: &mut Draft<'_>, stored: &Value, live_update: bool) {
    let vmi = draft.get(VMI, name(stored));
    if is_deleting(stored) {
        return match vmi {
            Some(_) => draft.delete(VMI, name(stored)),
            None => draft.release(VM, stored),
        };
    }
    let mut vm = stored.clone();
    let others = items(&stored["metadata"]["finalizers"]).iter().map(text).filter(|it| *it != FINALIZER);
    vm["metadata"]["finalizers"] = others.chain([FINALIZER]).collect();
    storage::create_missing_volumes(draft, &vm);
    steer(draft, &mut vm, vmi);
    match vmi {
        Some(vmi) => {
            vm["status"]["desiredGeneration"] = vm["metadata"]["generation"].clone();
            live_update::reconcile(draft, &mut vm, vmi, live_update);
        }
        None => remove_condition(&mut vm, "RestartRequired"),
    }
    report(draft, &mut vm, vmi);
    draft.put(VM, vm);
}

/// Follows the first queued request if there is one, and else the run strategy.
fn steer(draft: &mut Draft<'_>, vm: &mut Value, vmi: Option<&Value>) {
    let strategy = run_strategy(vm).to_owned();
    let requests = items(&vm["status"]["stateChangeRequests"]).to_vec();
    let request = requests.first().unwrap_or(&Value::Null);
    let newly_chosen = vm["status"]["runStrategy"] != strategy;
    let (mut end, mut begin, mut served) = (false, false, false);
    match (request["action"].as_str(), vmi) {
        (Some("Stop"), Some(vmi)) if vmi["metadata"]["uid"] == request["uid"] => end = true,
        (Some("Stop"), _) => served = true,
        (Some(_), Some(_)) if strategy == "Halted" => end = true,
        // This is how a VM is started paused.
        (Some(_), None) if strategy == "Halted" => return set_run_strategy(vm, "Always"),
        (Some(_), Some(vmi)) if is_final(vmi) || is_deleting(vmi) => end = true,
        (Some(_), Some(_)) => served = true,
        (Some(_), None) => begin = true,
        (None, Some(vmi)) => {
            end =
                strategy == "Halted" || (is_final(vmi) && ["Always", "RerunOnFailure"].contains(&&*strategy));
            if strategy == "RerunOnFailure" && vmi["status"]["phase"] == "Failed" {
                vm["status"]["stateChangeRequests"] = json!([{"action": "Start"}]);
            }
        }
        (None, None) => {
            begin =
                ["Always", "Once"].contains(&&*strategy) || (strategy == "RerunOnFailure" && newly_chosen);
        }
    }
    if end {
        draft.delete(VMI, name(vm));
    }
    if served {
        let rest = Some(&requests[1..]).filter(|rest| !rest.is_empty());
        merge(vm, &json!({"status": {"stateChangeRequests": rest}}));
    }
    if !begin {
        remove_condition(vm, "Failure");
    }
    // The strategy is noted only from the first boot on.
    let has_booted = vmi.is_some() || !vm["status"]["runStrategy"].is_null();
    let follows = if begin { boot(draft, vm) } else { has_booted };
    if follows {
        vm["status"]["runStrategy"] = strategy.into();
    }
}

/// Creates the VMI once its disks are there, and says whether it did.
fn boot(draft: &mut Draft<'_>, vm: &mut Value) -> bool {
    let template = &vm["spec"]["template"];
    if !volume_phases(draft, vm).all(allows_start) {
        return false;
    }
    if let Some(flaw) = flaw(vm) {
        let message = format!(
            "failed to create virtual machine instance: admission webhook \
             \"virtualmachineinstances-create-validator.kubevirt.io\" denied the request: {flaw}"
        );
        set_condition(vm, "Failure", true, "FailedCreate", &message);
        return false;
    }
    let mut vmi = VMI.child_of(vm, name(vm));
    let metadata = json!({
        "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
        "finalizers": ["foregroundDeleteVirtualMachine"],
    });
    merge(
        &mut vmi,
        &json!({"metadata": metadata, "spec": live_update::with_defaults(vm, &template["spec"]), "status": {"phase": "Scheduling"}}),
    );
    vmi["metadata"]["annotations"][live_update::BOOTED] = template["spec"].to_string().into();
    draft.put(VMI, vmi);
    true
}

/// What only the VMI's webhook notices, long after the VM was accepted.
fn flaw(vm: &Value) -> Option<&'static str> {
    let has_none =
        guest_memory(&vm["spec"]["template"]["spec"]).is_none() && vm["spec"]["instancetype"].is_null();
    has_none
        .then_some("no memory requested, either 'memory.guest' or 'resources.requests.memory' must be set")
}

fn allows_start(phase: &str) -> bool {
    matches!(phase, "Succeeded" | "WaitForFirstConsumer")
}

/// The phase of each volume that has storage behind it.
fn volume_phases<'a>(draft: &'a Draft<'_>, vm: &'a Value) -> impl Iterator<Item = &'a str> {
    items(&vm["spec"]["template"]["spec"]["volumes"]).iter().filter_map(|volume| {
        let claim = storage::claim_name(volume)?;
        Some(match (draft.get(DATA_VOLUME, claim), draft.get(CLAIM, claim)) {
            (Some(volume), _) if volume["status"]["restartCount"].as_u64() > Some(0) => "Error",
            (Some(volume), _) => text(&volume["status"]["phase"]),
            (None, Some(_)) => "Succeeded",
            (None, None) if storage::template(vm, claim).is_some() => "Pending",
            (None, None) => "Missing",
        })
    })
}

fn report(draft: &Draft<'_>, vm: &mut Value, vmi: Option<&Value>) {
    let live = vmi.filter(|vmi| !is_final(vmi));
    let paused = live.is_some_and(|vmi| has_condition(vmi, "Paused"));
    let ready = live.is_some_and(|vmi| is_running(vmi) && !is_deleting(vmi)) && !paused;
    let conditions = live.map_or(&[][..], |vmi| items(&vmi["status"]["conditions"]));
    let unschedulable = conditions.iter().find(|it| it["reason"] == "Unschedulable");
    let phases: Vec<&str> = volume_phases(draft, vm).collect();
    let printable = match live {
        Some(vmi) if is_deleting(vmi) => "Stopping",
        Some(_) if paused => "Paused",
        Some(_) if ready => "Running",
        _ if phases.contains(&"Missing") => "ErrorPvcNotFound",
        _ if phases.contains(&"Error") => "DataVolumeError",
        _ if unschedulable.is_some() => "ErrorUnschedulable",
        _ if !phases.iter().copied().all(allows_start) => "Provisioning",
        Some(_) => "Starting",
        None => "Stopped",
    };
    match unschedulable {
        Some(it) => set_condition(vm, "PodScheduled", false, "Unschedulable", text(&it["message"])),
        None => remove_condition(vm, "PodScheduled"),
    }
    // Left out where it has nothing to say, so that a VM from a saved cluster keeps its version.
    let support =
        Some(storage::snapshot_support(draft, vm)).filter(|all| all.iter().any(|it| it["enabled"] == false));
    merge(vm, &json!({"status": {"volumeSnapshotStatuses": support}}));
    let (created, ready) = (vmi.map(|_| true), ready.then_some(true));
    merge(vm, &json!({"status": {"printableStatus": printable, "created": created, "ready": ready}}));
}
