//! Reading and editing an object as raw JSON, which keeps every field that this release has never heard of.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use vmjobs_schemas::{Patch, spec::kubevirt::names::Entries};

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The text of a field, where empty means unset, as it does to Go.
pub fn given(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// A field as a `T`, unless it is unset or is something else.
pub fn typed<T: DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok().filter(|_| !value.is_null())
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The item of a list that has this `name`.
pub fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    items(list).iter().find(|item| item["name"] == name)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// The condition of this type, if its status is `status`.
pub fn condition<'a>(object: &'a Value, kind: &str, status: bool) -> Option<&'a Value> {
    let status = if status { "True" } else { "False" };
    items(&object["status"]["conditions"]).iter().find(|it| it["type"] == kind && it["status"] == status)
}

/// What a condition has to say.
pub fn explanation(condition: &Value) -> Option<String> {
    given(&condition["message"]).or_else(|| given(&condition["reason"]))
}

/// A map of labels or annotations, as a spec gives them.
pub fn entries(map: &Value) -> Entries {
    let fields = map.as_object().into_iter().flatten();
    fields.map(|(key, value)| (key.clone(), text(value).to_owned().into())).collect()
}

/// Sets the field at `path`, and makes the maps on the way to it. `Null` removes it, and makes none.
pub fn set(object: &mut Value, path: &[&str], value: impl Into<Value>) {
    let value = value.into();
    let Some((first, rest)) = path.split_first() else { return *object = value };
    if !object.is_object() && !value.is_null() {
        *object = Map::new().into();
    }
    let Some(fields) = object.as_object_mut() else { return };
    match fields.get_mut(*first) {
        Some(_) if rest.is_empty() && value.is_null() => drop(fields.remove(*first)),
        Some(field) => set(field, rest, value),
        None if value.is_null() => {}
        None => set(fields.entry(*first).or_insert(Value::Null), rest, value),
    }
}

pub fn get<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |object, field| &object[field])
}

/// Does to the field at `path` what a job says of it, unless it reads as that already.
///
/// The cluster respells values (`1024Mi` as `1Gi`, `300s` as `5m0s`), so they are compared as read.
pub fn apply<T: PartialEq>(
    object: &mut Value,
    path: &[&str],
    wanted: Patch<&T>,
    read: impl FnOnce(&Value) -> Option<T>,
    write: impl FnOnce(&T) -> Value,
) {
    match wanted {
        Patch::Value(wanted) if read(get(object, path)).as_ref() != Some(wanted) => {
            set(object, path, write(wanted))
        }
        Patch::Null => set(object, path, Value::Null),
        _ => {}
    }
}

/// [`apply`] for a value that the cluster spells as a spec does.
pub fn apply_plain<T>(object: &mut Value, path: &[&str], wanted: Patch<&T>)
where
    T: PartialEq + serde::Serialize + DeserializeOwned,
{
    apply(object, path, wanted, typed, |value| serde_json::json!(value));
}

/// [`apply`] for a flag, which Go leaves out when it is false.
pub fn apply_flag(object: &mut Value, path: &[&str], wanted: Patch<&bool>) {
    let wanted = if wanted == Patch::Null { Patch::Value(&false) } else { wanted };
    apply(object, path, wanted, |flag| Some(*flag == true), |flag| flag.then_some(true).into());
}

/// Sets and removes the entries that a job names, in the map at `path`.
pub fn apply_entries(object: &mut Value, path: &[&str], wanted: &Entries) {
    for (key, value) in wanted {
        apply_plain(object, &[path, &[key]].concat(), value.as_ref());
    }
}

/// Replaces the item of this name in the list at `path`, or appends `item`, or with `None` removes it. The other
/// items stay as they are, where they are.
pub fn put_named(object: &mut Value, path: &[&str], name: &str, item: Option<Value>) {
    let mut list = items(get(object, path)).to_vec();
    match (list.iter().position(|item| item["name"] == name), item) {
        (Some(position), Some(item)) => list[position] = item,
        (Some(position), None) => drop(list.remove(position)),
        (None, Some(item)) => list.push(item),
        (None, None) => return,
    }
    set(object, path, list);
}
