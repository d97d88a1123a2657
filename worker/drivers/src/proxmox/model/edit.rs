//! One write to a configuration.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{config::Config, meaning::same, vm::Vm};

/// It is part of a stored step.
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

impl Edit {
    /// One that sets a key, or with `None` deletes it.
    pub fn of(key: &str, value: Option<String>) -> Self {
        let mut edit = Self::default();
        edit.put(key.to_owned(), value);
        edit
    }

    /// Adds what gives `key` this value on `vm`, unless it has a value that means the same.
    pub fn include(&mut self, vm: &Vm, key: String, value: Option<String>) {
        let is_in = |config: &Config| same(&key, config.get(&key), value.as_deref());
        if vm.staged.contains(&key) && is_in(&vm.in_force) {
            // Unless the staged value means that too: then there is nothing to undo.
            if !is_in(&vm.config) {
                self.revert.insert(key);
            }
        } else if !is_in(&vm.config) || vm.is_half_written(&key) {
            self.put(key, value);
        }
    }

    fn put(&mut self, key: String, value: Option<String>) {
        match value {
            Some(value) => drop(self.set.insert(key, value)),
            None => drop(self.delete.insert(key)),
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

    /// The value that it leaves in one of its keys.
    pub fn value<'a>(&'a self, key: &str, vm: &'a Vm) -> Option<&'a str> {
        if self.revert.contains(key) { vm.in_force.get(key) } else { self.set.get(key).map(String::as_str) }
    }

    /// The configuration that it leaves, with what is staged.
    pub fn applied_to(&self, vm: &Vm) -> Config {
        let mut config = vm.config.clone();
        self.keys().for_each(|key| config.put(key, self.value(key, vm).map(String::from)));
        config
    }

    /// Whether `vm` has all of it, at least staged.
    pub fn is_stored_in(&self, vm: &Vm) -> bool {
        self.keys().all(|key| same(key, vm.config.get(key), self.value(key, vm)))
    }
}
