//! The project's resources, kept as JSON under their paths, and a call that may change them.

use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::auth::Tokens;
use super::error::{Answer, Error, require};
use super::versions::{Version, remove};
use super::{PROJECT, ZONE};

/// Where a stored disk has its tags. Compute Engine never shows them.
pub(super) const BOUND: &str = "params";

/// Samples of earlier releases hold this as JSON, so a field may be added but never changed or required.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Project {
    /// By path, from `projects/` on. References inside them have the same form.
    pub resources: BTreeMap<String, Value>,
    /// How resources look while an operation is changing their status.
    pub passing: BTreeMap<String, Value>,
    pub operations: BTreeMap<String, Value>,
    /// The operation that each `requestId` started.
    pub request_ids: HashMap<String, String>,
    /// The items of `commonInstanceMetadata`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub common_metadata: Vec<Value>,
    /// The bindings of each resource that has an IAM policy of its own.
    #[serde(skip)]
    pub bindings: HashMap<String, Value>,
    #[serde(skip)]
    pub tokens: Tokens,
    #[serde(skip)]
    pub denied_permissions: Vec<String>,
}

/// A request to the API.
pub(super) struct Call {
    pub version: Version,
    /// `instances`, `disks`, and so on.
    pub collection: String,
    /// The resource's path; for a list, the collection's.
    pub path: String,
    /// The method's name in the discovery document.
    pub method: String,
    pub query: HashMap<String, String>,
    pub body: Value,
    /// The id of whatever this call creates.
    pub new_id: u64,
}

/// What a call would store. A null removes the resource.
pub(super) type Writes = Vec<(String, Value)>;

impl Call {
    pub fn parameter(&self, name: &str) -> Answer<&str> {
        let value = self.query.get(name).map(String::as_str);
        value.ok_or_else(|| Error::invalid(format!("Required parameter '{name}' is missing")))
    }

    /// The fields that every new resource has.
    pub fn new_resource(&self, kind: &str, path: &str) -> Answer {
        let name = last_segment(path);
        let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        let shaped = name.starts_with(|first: char| first.is_ascii_lowercase()) && !name.ends_with('-');
        require(shaped && name.len() <= 63 && name.bytes().all(allowed), &format!("Invalid name '{name}'"))?;
        let id = self.new_id ^ u64::from(Sha256::digest(path)[0]) << 8 ^ path.len() as u64;
        Ok(json!({
            "kind": format!("compute#{kind}"), "id": id.to_string(), "name": name, "selfLink": path,
            "creationTimestamp": now(),
        }))
    }
}

impl Project {
    pub fn get(&self, path: &str) -> Answer<&Value> {
        self.resources.get(path).ok_or_else(|| Error::not_found(path))
    }

    pub fn ready_disk(&self, path: &str) -> Answer<&Value> {
        let disk = self.get(path)?;
        if disk["status"] == "READY" { Ok(disk) } else { Err(Error::not_ready(path)) }
    }

    pub fn require_absent(&self, path: &str) -> Answer<()> {
        if self.resources.contains_key(path) { Err(Error::exists(path)) } else { Ok(()) }
    }

    pub fn store(&mut self, writes: Writes) {
        for (path, resource) in writes {
            for source in items(&resource["disks"]).iter().map(|attached| text(&attached["source"])) {
                let is_new = !self.users(source).contains(&&path);
                if let Some(disk) = self.resources.get_mut(source).filter(|_| is_new) {
                    disk["lastAttachTimestamp"] = now().into();
                }
            }
            match resource {
                Value::Null => self.resources.remove(&path),
                resource => self.resources.insert(path, resource),
            };
        }
    }

    /// The instances that have this disk attached.
    pub fn users(&self, disk: &str) -> Vec<&String> {
        let attaches =
            |instance: &Value| items(&instance["disks"]).iter().any(|attached| attached["source"] == disk);
        self.resources.iter().filter(|(_, resource)| attaches(resource)).map(|(path, _)| path).collect()
    }

    /// A resource with what Google computes for it, before a version has had its say.
    pub fn view(&self, path: &str) -> Answer {
        let mut resource = self.passing.get(path).map_or_else(|| self.get(path), Ok)?.clone();
        if resource["kind"] == "compute#disk" {
            resource["users"] = json!(self.users(path));
            remove(&mut resource, BOUND);
        } else if resource["kind"] == "compute#address" {
            resource["users"] = json!(self.holders(&resource["address"]));
        } else if resource["kind"] == "compute#instance" {
            resource["fingerprint"] = fingerprint(&resource);
            resource["labelFingerprint"] = fingerprint(&resource["labels"]);
            for part in ["tags", "metadata"] {
                resource[part]["fingerprint"] = fingerprint(&resource[part]["items"]);
            }
            resource["shieldedVmConfig"] = resource["shieldedInstanceConfig"].clone();
            // A stop changes a NIC's fingerprint.
            let stopped = resource["lastStopTimestamp"].clone();
            for nic in items_mut(&mut resource["networkInterfaces"]) {
                nic["fingerprint"] = fingerprint(&json!([nic, stopped]));
            }
            for attached in items_mut(&mut resource["disks"]) {
                if let Some(disk) = self.resources.get(text(&attached["source"])) {
                    attached["diskSizeGb"] = disk["sizeGb"].clone();
                }
            }
        }
        Ok(resource)
    }
}

fn fingerprint(value: &Value) -> Value {
    STANDARD.encode(&Sha256::digest(value.to_string())[..8]).into()
}

pub(super) fn now() -> String {
    format!("{:.6}", Timestamp::now())
}

pub(super) fn zonal(rest: &str) -> String {
    format!("projects/{PROJECT}/zones/{ZONE}/{rest}")
}

/// A full or partial URL, from `projects/` on.
pub(super) fn reference(url: &Value) -> String {
    let url = text(url);
    url.find("projects/").map_or_else(|| format!("projects/{PROJECT}/{url}"), |start| url[start..].into())
}

pub(super) fn last_segment(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A 64-bit integer, which travels as a string.
pub(super) fn long(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn items_mut(value: &mut Value) -> &mut Vec<Value> {
    match value {
        Value::Array(items) => items,
        other => {
            *other = json!([]);
            items_mut(other)
        }
    }
}

/// `base`, with the fields of `over` in place of its own.
pub(super) fn merged(mut base: Value, over: &Value) -> Value {
    for (key, value) in over.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
    base
}
