//! An instance as Google's own JSON.
//!
//! It is not read into types, because `update` deletes whatever its body leaves out: fields that this
//! release has never heard of have to go back as they came.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use vmjobs_schemas::Power;

use super::{machine::Machine, place::path_of};

/// The label that says which job made a resource. A spec neither shows nor sets it.
pub const JOB_LABEL: &str = "vmjobs-job";
/// The label that ties a disk's snapshot to its instance.
pub const INSTANCE_LABEL: &str = "vmjobs-instance";
/// The name of the boot disk in `disks`, whatever its device name.
pub const BOOT: &str = "boot";
/// How a disk's description starts if it names the image as the job did, which may be a family.
pub const FROM_IMAGE: &str = "vmjobs: made from ";

#[derive(Clone, Debug)]
pub struct Instance {
    /// With the fields of both versions.
    pub raw: Value,
    pub machine: Machine,
    /// Its disks in the zone, by path.
    pub disks: BTreeMap<String, Value>,
}

/// A snapshot as jobs know it: one of Google's for each disk.
#[derive(Clone, Debug)]
pub struct SnapshotSet {
    pub name: String,
    pub created: String,
    /// By Google's name.
    pub parts: BTreeMap<String, SavedDisk>,
    /// Whether there is a part for every disk, and each is ready.
    pub complete: bool,
}

/// What the description of a disk's snapshot holds. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedDisk {
    pub version: u32,
    pub snapshot: String,
    /// How many disks the set has.
    pub of: usize,
    /// The disk's entry in the instance, less its source.
    pub attachment: Value,
    pub disk_type: String,
    pub image: Option<String>,
}

impl Instance {
    pub fn name(&self) -> &str {
        text(&self.raw, "name")
    }

    /// Its persistent disks by their names in a spec, each with its entry in the instance.
    pub fn attachments(&self) -> impl Iterator<Item = (&str, &Value)> {
        let persistent = items(&self.raw["disks"]).iter().filter(|disk| disk["type"] != "SCRATCH");
        persistent.map(|disk| (if disk["boot"] == true { BOOT } else { text(disk, "deviceName") }, disk))
    }

    pub fn attachment(&self, name: &str) -> Option<&Value> {
        self.attachments().find(|(other, _)| *other == name).map(|(_, disk)| disk)
    }

    pub fn disk(&self, attachment: &Value) -> Option<&Value> {
        self.disks.get(path_of(text(attachment, "source")))
    }

    pub fn has_local_ssd(&self) -> bool {
        items(&self.raw["disks"]).iter().any(|disk| disk["type"] == "SCRATCH")
    }
}

/// The image that a disk was made from: first as a job named it, then as Google resolved it.
pub fn images_of(disk: &Value) -> impl Iterator<Item = &str> {
    text(disk, "description")
        .strip_prefix(FROM_IMAGE)
        .into_iter()
        .chain(disk["sourceImage"].as_str().map(path_of))
}

pub fn power(instance: &Value) -> Power {
    match text(instance, "status") {
        "RUNNING" => Power::Running,
        // TERMINATED is Google's word for stopped, not for deleted.
        "TERMINATED" | "STOPPED" => Power::Stopped,
        "SUSPENDED" => Power::Paused,
        _ => Power::Unknown,
    }
}

pub fn labels(instance: &Value) -> BTreeMap<String, String> {
    let own = fields(&instance["labels"]).into_iter().filter(|(key, _)| key != JOB_LABEL);
    own.filter_map(|(key, value)| Some((key, value.as_str()?.into()))).collect()
}

pub fn metadata(instance: &Value) -> Map<String, Value> {
    let entry = |item: &Value| (text(item, "key").into(), text(item, "value").into());
    items(&instance["metadata"]["items"]).iter().map(entry).collect()
}

pub fn metadata_items(entries: Map<String, Value>) -> Value {
    entries.into_iter().map(|(key, value)| serde_json::json!({"key": key, "value": value})).collect()
}

pub fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_default()
}

/// Google leaves an empty list out.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn fields(object: &Value) -> Map<String, Value> {
    object.as_object().cloned().unwrap_or_default()
}

/// Google writes a 64-bit integer as a string.
pub fn long(value: &Value) -> Option<u64> {
    value.as_str()?.parse().ok()
}

/// `base` with `changes` in place of its own fields. A null removes one.
pub fn overlay(mut base: Map<String, Value>, changes: &Map<String, Value>) -> Map<String, Value> {
    base.extend(changes.clone());
    base.retain(|_, value| !value.is_null());
    base
}

/// The changes that [`overlay`] needs to make `after` of `before`.
pub fn difference(before: &Map<String, Value>, after: &Map<String, Value>) -> Map<String, Value> {
    let changed = before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key));
    changed.map(|key| (key.clone(), after.get(key).cloned().unwrap_or_default())).collect()
}

/// An object without its null fields, at any depth.
pub fn compact(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(key, field)| (key, compact(field)))
            .collect(),
        other => other,
    }
}
