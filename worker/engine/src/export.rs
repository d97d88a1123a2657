//! The part of a VM's state that belongs in a file.

use serde_json::Value;

/// Actions change these, and no edit can. A MAC is the platform's choice.
const NOT_FOR_FILES: [&str; 5] = ["power", "image", "disks.*.image", "disks.*.storage", "nics.*.mac"];

/// `derived` is the [view's](crate::View::derived).
pub(crate) fn editable(state: &Value, derived: &[&str]) -> Value {
    let mut spec = state.clone();
    NOT_FOR_FILES.iter().chain(derived).for_each(|pattern| drop(take(&mut spec, pattern)));
    drop_empty_groups(&mut spec, "");
    spec
}

/// Removes each value that `pattern` leads to, and gives their paths. A `null` is no value.
pub(crate) fn take(group: &mut Value, pattern: &str) -> Vec<String> {
    let (first, rest) = pattern.split_once('.').map_or((pattern, None), |(first, rest)| (first, Some(rest)));
    let fits = |name: &str| first == "*" || first == name;
    match (group, rest) {
        (Value::Array(items), Some(rest)) => items.iter_mut().flat_map(|item| take(item, rest)).collect(),
        (Value::Object(fields), Some(rest)) => {
            let inner = fields.iter_mut().filter(|(name, _)| fits(name));
            inner
                .flat_map(|(name, inner)| {
                    take(inner, rest).into_iter().map(move |path| format!("{name}.{path}"))
                })
                .collect()
        }
        (Value::Object(fields), None) => {
            let found = fields.iter().filter(|(name, value)| fits(name) && !value.is_null());
            let names: Vec<_> = found.map(|(name, _)| name.clone()).collect();
            fields.retain(|name, _| !names.contains(name));
            names
        }
        _ => Vec::new(),
    }
}

/// An empty `access_config` asks for an address, and free-form values are not ours to tidy.
fn drop_empty_groups(group: &mut Value, name: &str) {
    if let Some(fields) = group.as_object_mut().filter(|_| name != "custom_fields") {
        fields.retain(|name, inner| {
            drop_empty_groups(inner, name);
            name == "access_config" || inner.as_object().is_none_or(|fields| !fields.is_empty())
        });
    }
}
