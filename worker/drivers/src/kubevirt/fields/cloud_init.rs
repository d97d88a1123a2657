//! The cloud-init volume: inline while its documents are small, and else in a Secret.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use vmjobs_schemas::spec::CloudInit;
use vmjobs_schemas::{Failure, Patch};

use super::cloud_config;
use crate::kube::Marker;
use crate::kube::object::{given, items, named, put_named, set, text};
use crate::kubevirt::vm::Vm;

/// The most that KubeVirt takes inline, for each document.
const INLINE_BYTES: usize = 2048;
const SOURCES: [&str; 2] = ["cloudInitNoCloud", "cloudInitConfigDrive"];
const VOLUME: &str = "cloudinit";
const DISKS: [&str; 3] = ["domain", "devices", "disks"];

/// The names that one of the two documents goes by.
struct Slot {
    inline: &'static str,
    reference: &'static str,
    secret_key: &'static str,
}

const USER: Slot = Slot { inline: "userData", reference: "secretRef", secret_key: "userdata" };
const NETWORK: Slot =
    Slot { inline: "networkData", reference: "networkDataSecretRef", secret_key: "networkdata" };

#[derive(Clone, PartialEq)]
pub enum Document {
    None,
    Text(String),
    /// In a Secret that is not ours to read, or not text.
    Opaque,
}

pub fn is_source(volume: &Value) -> bool {
    SOURCES.iter().any(|source| !volume[source].is_null())
}

/// The cloud-init volume, and the field of it that holds the documents.
fn find(template: &Value) -> Option<(&Value, &'static str)> {
    let volume = items(&template["volumes"]).iter().find(|volume| is_source(volume))?;
    Some((volume, SOURCES.into_iter().find(|source| !volume[source].is_null())?))
}

/// The Secrets that jobs made for this VM's documents, or for those of the VM that it was cloned from.
pub fn own_secrets(template: &Value) -> Vec<String> {
    let source = find(template).map_or(&Value::Null, |(volume, source)| &volume[source]);
    let mut names =
        Vec::from_iter([USER, NETWORK].iter().filter_map(|slot| given(&source[slot.reference]["name"])));
    names.retain(|name| Marker::has_named(name, VOLUME));
    names.dedup();
    names
}

impl Slot {
    fn read(&self, vm: &Vm, source: &Value) -> Document {
        let decoded = |encoded: &Value| {
            let text =
                BASE64_STANDARD.decode(text(encoded)).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            text.map_or(
                Document::Opaque,
                |text| if text.is_empty() { Document::None } else { Document::Text(text) },
            )
        };
        match (source[self.reference]["name"].as_str(), given(&source[self.inline])) {
            (Some(secret), _) => {
                vm.secrets.get(secret).map_or(Document::Opaque, |it| decoded(&it["data"][self.secret_key]))
            }
            (None, Some(inline)) => Document::Text(inline),
            (None, None) => decoded(&source[format!("{}Base64", self.inline)]),
        }
    }

    /// Whether the document is in a Secret that goes when another VM does, as it is after a clone.
    fn is_borrowed(&self, vm: &Vm, source: &Value) -> bool {
        let secret = vm.secrets.get(text(&source[self.reference]["name"])).filter(|secret| !secret.is_null());
        secret.is_some_and(|secret| secret["metadata"]["ownerReferences"][0]["uid"] != vm.uid())
    }
}

pub fn read(vm: &Vm) -> Option<CloudInit> {
    let (volume, source) = find(vm.template())?;
    let settings = cloud_config::parse(&USER.read(vm, &volume[source]), &NETWORK.read(vm, &volume[source]));
    super::unless_empty(CloudInit { password: Patch::Absent, ..settings })
}

/// The field that no state shows in which two VMs differ, and whether each has it set.
pub fn hidden_change(before: &Vm, after: &Vm) -> Option<(&'static str, [bool; 2])> {
    let read = |vm: &Vm| {
        find(vm.template()).map_or(Document::None, |(volume, source)| USER.read(vm, &volume[source]))
    };
    let [old, new] = [before, after].map(|vm| cloud_config::hidden_parts(read(vm)));
    let (field, (old, new)) =
        ["user_data", "password"].into_iter().zip(old.iter().zip(&new)).find(|(_, (old, new))| old != new)?;
    Some((field, [old, new].map(|part| *part != Document::None)))
}

/// Returns the Secret that the volume now refers to, if that has to be created.
pub fn write(
    template: &mut Value,
    vm: &Vm,
    wanted: Patch<&CloudInit>,
    marker: &Marker,
) -> Result<Option<Value>, Failure> {
    let fresh = json!({"name": VOLUME});
    let (old_volume, field) = find(vm.template()).unwrap_or((&fresh, SOURCES[0]));
    let (old, name) = (&old_volume[field], text(&old_volume["name"]));
    let current = [USER.read(vm, old), NETWORK.read(vm, old)];
    let documents = match wanted {
        Patch::Null => [Document::None, Document::None],
        _ => cloud_config::render(&current, wanted.value().copied(), template)?,
    };
    if field != SOURCES[0] && documents[1] != current[1] && documents[1] != Document::None {
        return Err(Failure::unsupported(
            "cloud_init.addresses",
            "this VM has a config drive, not a NoCloud source",
        ));
    }

    let (mut source, mut data) = (old.clone(), Value::Null);
    let secret = marker.name_for(vm.name(), VOLUME);
    for ((slot, current), document) in [USER, NETWORK].iter().zip(&current).zip(&documents) {
        if document == current && !slot.is_borrowed(vm, old) && wanted != Patch::Null {
            continue;
        }
        for field in [slot.inline, &format!("{}Base64", slot.inline), slot.reference] {
            set(&mut source, &[field], Value::Null);
        }
        match document {
            Document::Text(text) if text.len() <= INLINE_BYTES => {
                set(&mut source, &[slot.inline], text.as_str())
            }
            Document::Text(text) => {
                set(&mut source, &[slot.reference, "name"], secret.as_str());
                set(&mut data, &[slot.secret_key], BASE64_STANDARD.encode(text));
            }
            Document::None | Document::Opaque => {}
        }
    }
    if source != *old {
        if old.is_null() && named(&template["volumes"], name).is_some() {
            return Err(Failure::invalid(
                "cloud_init",
                format_args!("the VM has another volume called `{name}`"),
            ));
        }
        let is_empty = source.as_object().is_none_or(serde_json::Map::is_empty);
        put_named(template, &["volumes"], name, (!is_empty).then(|| json!({"name": name, field: source})));
        if is_empty || old.is_null() {
            put_named(
                template,
                &DISKS,
                name,
                (!is_empty).then(|| json!({"name": name, "disk": {"bus": "virtio"}})),
            );
        }
    }
    Ok((!data.is_null()).then(|| json!({"metadata": {"name": secret}, "immutable": true, "data": data})))
}
