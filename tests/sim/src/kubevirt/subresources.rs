//! Start, stop, restart, pause and unpause: calls that take no precondition.

use serde_json::{Value, json};

use super::{VM, VMI, is_final, is_running, run_strategy, set_run_strategy};
use crate::kube::object::{has_condition, items, name, remove_condition, set_condition};
use crate::kube::{Draft, Reply, Route};

type Answer = Result<Reply, Reply>;

const ACCEPTED: Answer = Ok(Reply { code: 202, body: Value::Null });

pub fn serve(draft: &mut Draft<'_>, route: &Route<'_>, body: &Value) -> Answer {
    let (Some(name), Some(action), "update") = (route.name, route.subresource, route.verb) else {
        return Err(Reply::no_such_page());
    };
    let vmi = draft.get(VMI, name);
    let vm = draft.get(VM, name).ok_or_else(|| Reply::not_found(VM, name));
    match (route.plural, action) {
        ("virtualmachines", "start") => start(draft, vm?, vmi),
        ("virtualmachines", "stop") => stop(draft, vm?, vmi, body["gracePeriod"].as_u64()),
        ("virtualmachines", "restart") => restart(draft, vm?, vmi, body["gracePeriodSeconds"].as_u64()),
        ("virtualmachineinstances", "pause" | "unpause") => {
            pause(draft, vmi.ok_or_else(|| Reply::not_found(VMI, name))?, action == "pause")
        }
        _ => Err(Reply::no_such_page()),
    }
}

fn refuse(vm: &Value, text: &str) -> Answer {
    Err(Reply::conflict(VM, name(vm), text))
}

fn start(draft: &mut Draft<'_>, vm: &Value, vmi: Option<&Value>) -> Answer {
    match (run_strategy(vm), vmi) {
        (_, Some(vmi)) if !is_final(vmi) => refuse(vm, "VM is already running"),
        ("Halted", _) => rewrite(draft, vm, "Always"),
        (strategy @ ("Always" | "Once"), _) => {
            refuse(vm, &format!("{strategy} does not support manual start requests"))
        }
        ("RerunOnFailure", Some(vmi)) if vmi["status"]["phase"] == "Failed" => {
            refuse(vm, "RerunOnFailure does not support starting VM from failed state")
        }
        _ => queue(draft, vm, json!([{"action": "Start"}])),
    }
}

fn stop(draft: &mut Draft<'_>, vm: &Value, vmi: Option<&Value>, grace: Option<u64>) -> Answer {
    let strategy = run_strategy(vm);
    let answer = match (strategy, vmi.filter(|vmi| !is_final(vmi))) {
        ("Always" | "Once", _) => rewrite(draft, vm, "Halted"),
        (_, None) => return refuse(vm, "VM is not running"),
        ("Halted", Some(vmi)) => {
            let current = vmi["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30);
            if grace.is_none_or(|grace| grace >= current) {
                return refuse(vm, "Halted only supports manual stop requests with a shorter graceperiod");
            }
            ACCEPTED
        }
        // A stop replaces whatever is queued.
        (_, Some(vmi)) => {
            let request = json!([{"action": "Stop", "uid": vmi["metadata"]["uid"]}]);
            draft.patch(VM, vm, json!({"status": {"stateChangeRequests": request}}));
            ACCEPTED
        }
    };
    if let (Ok(_), Some(vmi), Some(grace)) = (&answer, vmi, grace) {
        draft.patch(VMI, vmi, json!({"spec": {"terminationGracePeriodSeconds": grace}}));
    }
    answer
}

fn restart(draft: &mut Draft<'_>, vm: &Value, vmi: Option<&Value>, grace: Option<u64>) -> Answer {
    let strategy = run_strategy(vm);
    if grace.is_some_and(|seconds| seconds > 0) {
        return Err(Reply::failure(
            400,
            "BadRequest",
            "For force restart, only gracePeriod=0 is supported for now",
        ));
    }
    if ["Halted", "Once"].contains(&strategy) {
        return refuse(vm, &format!("RunStategy {strategy} does not support manual restart requests"));
    }
    let Some(vmi) = vmi else { return refuse(vm, "VM is not running: Halted") };
    let answer =
        queue(draft, vm, json!([{"action": "Stop", "uid": vmi["metadata"]["uid"]}, {"action": "Start"}]))?;
    if grace.is_some() {
        draft.patch(VMI, vmi, json!({"spec": {"terminationGracePeriodSeconds": 0}}));
    }
    Ok(answer)
}

fn pause(draft: &mut Draft<'_>, stored: &Value, wanted: bool) -> Answer {
    let refuse = |text| Err(Reply::conflict(VMI, name(stored), text));
    let mut vmi = stored.clone();
    match (wanted, has_condition(stored, "Paused")) {
        _ if !is_running(stored) => return refuse("VMI is not running"),
        (true, true) => return refuse("VMI is already paused"),
        (false, false) => return refuse("VMI is not paused"),
        (true, false) => set_condition(&mut vmi, "Paused", true, "PausedByUser", "VMI was paused by user"),
        (false, true) => remove_condition(&mut vmi, "Paused"),
    }
    draft.put(VMI, vmi);
    draft.controls.effects.record(
        name(stored),
        name(stored),
        if wanted { "pause" } else { "resume" },
        json!({}),
    );
    Ok(Reply::ok(Value::Null))
}

fn rewrite(draft: &mut Draft<'_>, vm: &Value, strategy: &str) -> Answer {
    if let Some(snapshot) = vm["status"]["snapshotInProgress"].as_str() {
        return Err(Reply::internal(&format!(
            "admission webhook \"virtualmachine-validator.kubevirt.io\" denied the request: Cannot update vm \
             running state until snapshot \"{snapshot}\" completes"
        )));
    }
    let mut vm = vm.clone();
    set_run_strategy(&mut vm, strategy);
    draft.put(VM, vm);
    ACCEPTED
}

fn queue(draft: &mut Draft<'_>, vm: &Value, requests: Value) -> Answer {
    if !items(&vm["status"]["stateChangeRequests"]).is_empty() {
        return Err(Reply::internal("unable to complete request: stop/start already underway"));
    }
    draft.patch(VM, vm, json!({"status": {"stateChangeRequests": requests}}));
    ACCEPTED
}
