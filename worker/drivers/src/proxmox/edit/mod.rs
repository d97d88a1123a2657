//! From a spec to the configuration keys that have to change. Pure.

mod cloud_init;
mod cpu;
mod devices;
mod hotplug;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use vmjobs_engine::{change, changes};
use vmjobs_schemas::{Change, Code, Failure, Patch, Sensitive, VmSpec};

pub use self::devices::{new_boot_slot, storage_name};
use super::{
    client::{Form, form},
    config::{is_slot, same, tags},
    observe::{Observed, Vm},
};

const ROOT_ONLY: [(&str, &str); 2] = [("affinity", "affinity"), ("arch", "architecture")];
const LONGEST_DESCRIPTION: usize = 8192;

/// One write to a configuration. It is part of a stored step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Edit {
    /// The value of `cipassword` is a stand-in: the password is taken from the job when it is sent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub set: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub delete: BTreeSet<String>,
    /// Keys whose staged change is dropped, since what is in force is what is wanted.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub revert: BTreeSet<String>,
}

/// Each key that a spec speaks of, with the text that it should have.
struct Wanted<'a> {
    vm: &'a Vm,
    keys: BTreeMap<String, Option<String>>,
}

impl Edit {
    /// What takes `vm` to `spec`, or why nothing can. Keys that the job has `written` are left alone,
    /// since a password never reads back.
    pub fn toward(spec: &VmSpec, vm: &Vm, observed: &Observed, written: &[&str]) -> Result<Self, Failure> {
        let mut wanted = Wanted { vm, keys: BTreeMap::new() };
        wanted.general(spec)?;
        wanted.cpu(spec)?;
        wanted.disks(spec, observed)?;
        wanted.nics(spec)?;
        wanted.cloud_init(spec)?;

        let mut edit = Self::default();
        for (key, value) in wanted.keys.into_iter().filter(|(key, _)| !written.contains(&key.as_str())) {
            edit.include(vm, key, value);
        }
        edit.provide_cloud_init_drive(vm)?;
        edit.check_processors_and_memory(vm)?;
        edit.check_privilege(observed.is_root)?;
        Ok(edit)
    }

    fn include(&mut self, vm: &Vm, key: String, value: Option<String>) {
        let is_staged = vm.staged.contains(&key);
        if is_staged && same(&key, vm.in_force.get(&key), value.as_deref()) {
            // Unless the staged value means that too: then there is nothing to undo.
            if !same(&key, vm.config.get(&key), value.as_deref()) {
                self.revert.insert(key);
            }
        } else if !same(&key, vm.config.get(&key), value.as_deref()) || vm.is_half_written(&key) {
            match value {
                Some(value) => drop(self.set.insert(key, value)),
                None => drop(self.delete.insert(key)),
            }
        }
    }

    fn check_privilege(&self, is_root: bool) -> Result<(), Failure> {
        match ROOT_ONLY.iter().find(|(key, _)| !is_root && self.names(key)) {
            Some((_, field)) => Err(Failure::new(
                Code::PermissionDenied,
                format_args!(
                    "spec.proxmox.cpu.{field}: only root@pam, logged in by password, can change this; \
                     no API token can"
                ),
            )),
            None => Ok(()),
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.set.keys().chain(&self.delete).chain(&self.revert).map(String::as_str)
    }

    pub fn names(&self, key: &str) -> bool {
        self.keys().any(|named| named == key)
    }

    pub fn is_empty(&self) -> bool {
        self.keys().next().is_none()
    }

    /// Whether to write it in a task: storage and guests can be slow, and only a task leaves a trace
    /// of a password. Anything else is one quick call.
    pub fn needs_task(&self, vm: &Vm) -> bool {
        self.set.contains_key("cipassword") || self.keys().any(is_slot) || self.plugs_into(vm)
    }

    /// Whether `vm` shows the whole edit.
    pub fn is_shown_by(&self, vm: &Vm) -> bool {
        self.set.iter().all(|(key, value)| same(key, vm.config.get(key), Some(value)))
            && self.delete.iter().all(|key| vm.config.get(key).is_none())
            && self.revert.iter().all(|key| !vm.staged.contains(key))
            && !self.keys().any(|key| vm.is_half_written(key))
    }

    /// The spec's fields that it changes.
    pub fn changes(&self, vm: &Vm, after: &Vm) -> Vec<Change> {
        let mut found = changes(vm.config.state(), after.config.state());
        if self.names("name") {
            found.push(change("proxmox.name", vm.name(), after.name()));
        }
        if self.names("cipassword") {
            let hidden = |vm: &Vm| vm.config.get("cipassword").map(|_| Sensitive::HIDDEN);
            found.push(change("cloud_init.password", hidden(vm), hidden(after)));
        }
        found
    }

    pub fn form(&self, spec: &VmSpec) -> Form {
        let list =
            |keys: &BTreeSet<String>| (!keys.is_empty()).then(|| Vec::from_iter(keys.clone()).join(","));
        let mut set = self.set.clone();
        if let (Some(value), Patch::Value(password)) =
            (set.get_mut("cipassword"), spec.cloud_init.field(|cloud_init| &cloud_init.password))
        {
            *value = password.expose().to_owned();
        }
        set.into_iter()
            .chain(form([("delete", list(&self.delete)), ("revert", list(&self.revert))]))
            .collect()
    }
}

impl Wanted<'_> {
    fn put(&mut self, key: &str, value: Option<String>) {
        self.keys.insert(key.to_owned(), value);
    }

    /// A key that holds one field. Empty text unsets it.
    fn patch(&mut self, key: &str, field: Patch<impl ToString>) {
        if !field.is_absent() {
            self.put(key, field.value().map(ToString::to_string).filter(|text| !text.is_empty()));
        }
    }

    fn general(&mut self, spec: &VmSpec) -> Result<(), Failure> {
        let config = &self.vm.config;
        if spec.memory.value().is_some_and(|size| size.whole_mib().is_none_or(|mib| mib < 16)) {
            return Err(Failure::invalid("spec.memory", "must be a whole number of MiB, and at least 16MiB"));
        }
        self.patch("memory", spec.memory.map(|size| size.bytes() >> 20));
        if spec.description.value().is_some_and(|text| text.chars().count() > LONGEST_DESCRIPTION) {
            return Err(Failure::invalid("spec.description", "Proxmox keeps at most 8192 characters"));
        }
        self.patch("description", spec.description.as_ref().map(|text| text.trim_end()));
        self.patch("onboot", spec.autostart.map(u8::from));
        if !spec.labels.is_empty() {
            self.put("tags", tags::relabel(config.get("tags"), &spec.labels)?);
        }

        let Some(own) = &spec.proxmox else { return Ok(()) };
        if let Some(name) = own.name.as_ref().filter(|name| Some(name.as_str()) != self.vm.name()) {
            self.put("name", Some(vm_name("spec.proxmox.name", name)?.to_owned()));
        }
        self.patch("protection", own.protection.map(u8::from));
        let features = |features: &BTreeSet<_>| match features.is_empty() {
            true => "0".to_owned(),
            false => joined(features, ","),
        };
        self.patch("hotplug", own.hotplug.as_ref().map(features));
        if let Patch::Value(enabled) = own.agent {
            let mut agent = config.properties("agent");
            agent.put("enabled", Some(u8::from(enabled)));
            self.put("agent", agent.text());
        } else {
            self.patch("agent", own.agent);
        }
        Ok(())
    }
}

fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Property strings have no escapes, so a `,` in a user's text would set another property.
fn word<'a>(path: &str, text: &'a str) -> Result<&'a str, Failure> {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c)) {
        return Ok(text);
    }
    Err(Failure::invalid(path, "must be letters, digits, `-`, `_`, `+` or `.`"))
}

/// A name that Proxmox takes, and that a job cannot mistake for an id.
pub fn vm_name<'a>(path: &str, name: &'a str) -> Result<&'a str, Failure> {
    let is_label = |label: &str| {
        let edges = !label.is_empty() && !label.starts_with('-') && !label.ends_with('-');
        edges && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    if name.split('.').all(is_label) && !name.chars().all(|c| c.is_ascii_digit()) {
        return Ok(name);
    }
    Err(Failure::invalid(path, "a VM's name is a DNS name, such as web-1, and not only digits"))
}
