//! Each key that a spec speaks of, with the text that it should have.

use std::collections::BTreeMap;

use vmjobs_schemas::Patch;

use crate::proxmox::model::{Edit, Vm};

pub struct Wanted<'a> {
    pub vm: &'a Vm,
    keys: BTreeMap<String, Option<String>>,
}

impl<'a> Wanted<'a> {
    pub fn new(vm: &'a Vm) -> Self {
        Self { vm, keys: BTreeMap::new() }
    }

    pub fn put(&mut self, key: &str, value: Option<String>) {
        self.keys.insert(key.to_owned(), value);
    }

    /// A key that holds one field. Empty text unsets it.
    pub fn patch(&mut self, key: &str, field: Patch<impl ToString>) {
        if !field.is_absent() {
            self.put(key, field.value().map(ToString::to_string).filter(|text| !text.is_empty()));
        }
    }

    /// The device in `key`. One whose removal is only staged is still there to be kept.
    pub fn device(&self, key: &str) -> Option<&'a str> {
        self.vm.config.get(key).or(self.vm.in_force.get(key))
    }

    /// The keys that differ from the VM's.
    pub fn into_edit(self) -> Edit {
        let mut edit = Edit::default();
        self.keys.into_iter().for_each(|(key, value)| edit.include(self.vm, key, value));
        edit
    }
}
