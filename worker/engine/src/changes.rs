//! Before and after, field by field.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;
use vmjobs_schemas::Change;

/// One field's change. `None` is unset.
pub fn change(path: impl Into<String>, from: impl Serialize, to: impl Serialize) -> Change {
    Change { path: path.into(), from: json(from), to: json(to) }
}

/// The fields in which two states differ. A list counts as one value.
pub fn changes(before: impl Serialize, after: impl Serialize) -> Vec<Change> {
    differences(&json(before), &json(after))
}

pub(crate) fn differences(before: &Value, after: &Value) -> Vec<Change> {
    let mut found = Vec::new();
    compare("", before, after, &mut found);
    found
}

fn compare(path: &str, before: &Value, after: &Value, found: &mut Vec<Change>) {
    let group = |value: &Value| value.is_object() || value.is_null();
    if group(before) && group(after) {
        let names = [before, after].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
        for name in names.filter(|name| before[name] != after[name]).collect::<BTreeSet<_>>() {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            compare(&path, &before[name], &after[name], found);
        }
    } else if before != after {
        found.push(change(path, before, after));
    }
}

/// Whether `path` is `group`, or lies below it.
pub(crate) fn is_within(path: &str, group: &str) -> bool {
    path.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub(crate) fn json(value: impl Serialize) -> Value {
    serde_json::to_value(value).expect("states and steps have only text for keys")
}
