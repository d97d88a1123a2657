//! The clone controller.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::restoring::{admits_patch, as_saved, copy_of, get_stuck, stall};
use super::{CLONE, RESTORE, SNAPSHOT, VM, set_run_strategy};
use crate::kube::object::{items, merge, name, text};
use crate::kube::{Draft, Progress};

pub fn reconcile(draft: &mut Draft<'_>, clone: &mut Value, saved: &HashMap<String, Value>) {
    let spec = clone["spec"].clone();
    let target = text(&spec["target"]["name"]);
    let from = text(&spec["source"]["name"]);
    let source = match spec["source"]["kind"] == SNAPSHOT.name {
        true => draft
            .get(SNAPSHOT, from)
            .and_then(|snapshot| saved.get(text(&snapshot["metadata"]["uid"])))
            .cloned(),
        false => draft.get(VM, from).map(|vm| as_saved(draft, vm)),
    };
    let Some(source) = &source else { return stall(clone, "Pending", "Source doesnt exist") };
    if let Some(copy) = draft.get(VM, target) {
        let ours =
            copy["metadata"]["annotations"]["restore.kubevirt.io/lastRestoreUID"] == clone["metadata"]["uid"];
        if ours {
            let owned = CLONE.child_of(copy, name(clone));
            merge(clone, &owned);
        }
        return clone["status"] =
            json!({"phase": if ours { "Succeeded" } else { "Failed" }, "targetName": target});
    }
    if !items(&spec["patches"]).iter().all(|patch| admits_patch(text(patch))) {
        return stall_on_part(draft, clone, source, "the webhook refuses a patch");
    }
    let mut copy = json!({"metadata": {"name": target}, "spec": copy_of(source, clone)});
    match draft.task("clone", clone, Some(&copy)) {
        Progress::Running => return clone["status"] = restoring(clone),
        Progress::Failed(why) => return stall_on_part(draft, clone, source, &why),
        Progress::Done => {}
    }
    for (group, filters) in [("labels", "labelFilters"), ("annotations", "annotationFilters")] {
        merge(&mut copy["metadata"], &json!({group: filtered(&source["metadata"][group], &spec[filters])}));
    }
    copy["metadata"]["annotations"]["restore.kubevirt.io/lastRestoreUID"] = clone["metadata"]["uid"].clone();
    set_run_strategy(&mut copy, "Halted");
    let domain = &mut copy["spec"]["template"]["spec"]["domain"];
    merge(domain, &json!({"firmware": {"uuid": uuid::Uuid::new_v4(), "serial": uuid::Uuid::new_v4()}}));
    for interface in
        domain.pointer_mut("/devices/interfaces").and_then(Value::as_array_mut).into_iter().flatten()
    {
        let mac = spec["newMacAddresses"][text(&interface["name"])].clone();
        merge(interface, &json!({"macAddress": mac}));
    }
    if items(&spec["patches"]).iter().all(|patch| apply(&mut copy, text(patch)).is_some()) {
        draft.put(VM, copy);
    } else {
        stall_on_part(draft, clone, source, "error patching VM");
    }
}

fn restoring(clone: &Value) -> Value {
    let uid = text(&clone["metadata"]["uid"]);
    json!({
        "phase": "RestoreInProgress",
        "snapshotName": format!("tmp-snapshot-{uid}"), "restoreName": format!("tmp-restore-{uid}"),
    })
}

/// A clone goes by way of a snapshot and a restore, and says nothing itself when one of those is in trouble. One that
/// is not admitted leaves no trace in its status.
fn stall_on_part(draft: &mut Draft<'_>, clone: &mut Value, source: &Value, why: &str) {
    let names = restoring(clone);
    let (snapshot, restore) = (text(&names["snapshotName"]), text(&names["restoreName"]));
    let mut part = SNAPSHOT.child_of(clone, snapshot);
    part["spec"] = json!({"source": clone["spec"]["source"]});
    let kind = match (why.contains("snapshot"), why.contains("webhook")) {
        (true, true) => return clone["status"] = json!({"phase": "SnapshotInProgress"}),
        (true, false) => {
            clone["status"] = json!({"phase": "SnapshotInProgress", "snapshotName": snapshot});
            part["status"] = json!({"phase": "Failed", "readyToUse": false, "error": {"message": why}});
            SNAPSHOT
        }
        (false, true) => {
            clone["status"] = json!({"phase": "RestoreInProgress", "snapshotName": snapshot});
            part["status"] = json!({"phase": "Succeeded", "readyToUse": true});
            SNAPSHOT
        }
        (false, false) => {
            clone["status"] = names.clone();
            if let Some(stored) = draft.get(RESTORE, restore) {
                let mut stuck = stored.clone();
                get_stuck(draft, &mut stuck, source, why);
                return draft.put(RESTORE, stuck);
            }
            part = RESTORE.child_of(clone, restore);
            part["spec"] = json!({"target": clone["spec"]["target"], "virtualMachineSnapshotName": snapshot});
            RESTORE
        }
    };
    if draft.get(kind, name(&part)).is_none() {
        draft.put(kind, part);
    }
}

/// With no filters all entries are copied. A filter that starts with `!` wins over the others.
fn filtered(entries: &Value, filters: &Value) -> Value {
    let mut entries = entries.clone();
    if let Some((entries, filters)) = entries.as_object_mut().zip(filters.as_array()) {
        let any = |test: &dyn Fn(&str) -> bool| filters.iter().any(|filter| test(text(filter)));
        entries.retain(|key, _| {
            any(&|filter| filter == "*" || key.contains(filter))
                && !any(&|filter| filter.strip_prefix('!').is_some_and(|part| key.contains(part)))
        });
    }
    entries
}

/// One operation of a JSON patch. `None` means that it fails.
fn apply(vm: &mut Value, operation: &str) -> Option<()> {
    let operation: Value = serde_json::from_str(operation).ok()?;
    let (verb, path, value) = (text(&operation["op"]), text(&operation["path"]), &operation["value"]);
    let held = vm.pointer(path);
    if verb == "test" || (verb != "add" && held.is_none()) {
        return (held == Some(value) && verb == "test").then_some(());
    }
    let (parent, last) = path.rsplit_once('/')?;
    let last = last.replace("~1", "/").replace("~0", "~");
    match (verb, vm.pointer_mut(parent)?) {
        ("add", Value::Array(list)) => {
            let index = last.parse().ok().filter(|index| *index <= list.len())?;
            list.insert(index, value.clone());
        }
        ("remove", Value::Array(list)) => drop(list.remove(last.parse().ok()?)),
        ("replace", Value::Array(list)) => list[last.parse::<usize>().ok()?] = value.clone(),
        // The patched VM passes through Go's types, which drop a null.
        (_, Value::Object(fields)) if verb == "remove" || value.is_null() => drop(fields.remove(&last)),
        ("add" | "replace", Value::Object(fields)) => drop(fields.insert(last, value.clone())),
        _ => return None,
    }
    Some(())
}
