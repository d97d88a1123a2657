//! The clone controller.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::operations::copy_of;
use super::{CLONE, SNAPSHOT, VM, set_run_strategy};
use crate::kube::object::{items, merge, name, set_condition, text};
use crate::kube::{Draft, Progress};

pub fn reconcile(draft: &mut Draft<'_>, clone: &mut Value, saved: &HashMap<String, Value>) {
    let spec = clone["spec"].clone();
    let target = text(&spec["target"]["name"]);
    let from = text(&spec["source"]["name"]);
    let source = match spec["source"]["kind"] == SNAPSHOT.name {
        true => draft.get(SNAPSHOT, from).and_then(|snapshot| saved.get(text(&snapshot["metadata"]["uid"]))),
        false => draft.get(VM, from),
    };
    let Some(source) = source else { return };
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
    let mut copy = json!({"metadata": {"name": target}, "spec": copy_of(source, clone)});
    match draft.task("clone", clone, Some(&copy)) {
        Progress::Running => return clone["status"]["phase"] = "RestoreInProgress".into(),
        Progress::Failed(why) => {
            clone["status"]["phase"] = "Failed".into();
            return set_condition(clone, "Ready", false, &why, "");
        }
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
    match (verb, vm.pointer_mut(parent)?) {
        ("remove", Value::Array(list)) => drop(list.remove(last.parse().ok()?)),
        ("replace", Value::Array(list)) => list[last.parse::<usize>().ok()?] = value.clone(),
        // The patched VM passes through Go's types, which drop a null.
        (_, Value::Object(fields)) if verb == "remove" || value.is_null() => drop(fields.remove(last)),
        ("add" | "replace", Value::Object(fields)) => drop(fields.insert(last.to_owned(), value.clone())),
        _ => return None,
    }
    Some(())
}
