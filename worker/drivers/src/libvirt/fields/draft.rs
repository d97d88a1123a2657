//! A definition on its way to what a spec asks, with the volumes that it will need.

use std::collections::BTreeMap;

use uuid::Uuid;
use vmjobs_engine::Planned;
use vmjobs_schemas::{Change, Code, Failure, VmSpec, spec::libvirt::LibvirtSpec};

use crate::libvirt::model::{At, Definition, Drive, Seen, Step, Vm, Volume, Write, seed, xml::Paths};

/// Each edit touches the XML only where the value differs, so an unchanged draft equals its origin.
pub struct Draft<'a> {
    pub seen: &'a Seen,
    pub spec: &'a VmSpec,
    pub marker: Uuid,
    pub at: At,
    /// The VM that is being changed or cloned.
    pub origin: Option<&'a Vm>,
    /// Where new volumes go unless the spec says.
    pub pool: &'a str,
    pub definition: Definition,
    /// Makes the new cloud-init volume.
    pub seed: Vec<Planned<Step>>,
    /// Makes the new disks.
    pub volumes: Vec<Planned<Step>>,
    /// Defines the filters of its NICs.
    pub filters: Vec<Planned<Step>>,
    /// Whether each NIC gets the spec's firewall, whatever other rules it has come back with.
    pub replaces_firewalls: bool,
    /// The paths of the disks that it takes out of use, to be cleaned up.
    pub replaced: Vec<String>,
    /// How many bytes those put in each pool.
    pub copied: BTreeMap<String, u64>,
    /// Grows disks that exist.
    pub growth: Vec<Planned<Step>>,
    /// What changes without showing in a state.
    pub unseen: Vec<Change>,
    /// The SSH keys that it removes from the settings, and cannot take from the guest.
    pub keys_left: Vec<String>,
}

impl<'a> Draft<'a> {
    /// Of a new VM, whose id is the marker.
    pub fn new(seen: &'a Seen, spec: &'a VmSpec, marker: Uuid, definition: Definition) -> Self {
        Self {
            seen,
            spec,
            marker,
            at: At { node: seen.site.node.clone(), vm: marker },
            origin: seen.source.as_ref(),
            pool: &seen.site.default_pool,
            definition,
            seed: Vec::new(),
            volumes: Vec::new(),
            filters: Vec::new(),
            replaces_firewalls: false,
            replaced: Vec::new(),
            copied: BTreeMap::new(),
            growth: Vec::new(),
            unseen: Vec::new(),
            keys_left: Vec::new(),
        }
    }

    pub fn of(vm: &'a Vm, seen: &'a Seen, spec: &'a VmSpec, marker: Uuid) -> Self {
        Self {
            at: vm.domain.at.clone(),
            origin: Some(vm),
            ..Self::new(seen, spec, marker, vm.domain.next.clone())
        }
    }

    /// The VM that the draft is for, unless that is new.
    pub fn vm(&self) -> Option<&'a Vm> {
        self.origin.filter(|origin| origin.domain.at.vm == self.at.vm)
    }

    pub fn is_clone(&self) -> bool {
        self.origin.is_some() && self.vm().is_none()
    }

    pub fn block(&self) -> LibvirtSpec {
        self.spec.libvirt.clone().unwrap_or_default()
    }

    /// Random, and the same whenever this run asks.
    pub fn unique(&self, purpose: &str) -> Uuid {
        Uuid::new_v5(&self.marker, purpose.as_bytes())
    }

    /// Where a new volume will be. `path` is the field that a refusal names.
    pub fn place(&self, path: &str, pool: &str, name: &str, capacity: u64) -> Result<Volume, Failure> {
        self.seen.site.volume(pool, name, capacity).ok_or_else(|| {
            let message = format!(
                "{path}: {} has no pool `{pool}` that is active, and of type dir, fs or netfs",
                self.at.node
            );
            Failure::new(Code::NotFound, message)
        })
    }

    pub fn remove_drive(&mut self, unwanted: impl Fn(Drive<'_>) -> bool) {
        self.definition.0.entry("devices").remove(|device| device.name == "disk" && unwanted(Drive(device)));
    }

    /// The step that stores the draft. `old_disk` is a boot disk to clean up afterwards.
    pub fn define(&self, old_disk: Option<String>) -> Planned<Step> {
        let domain = self.vm().map(|vm| &vm.domain);
        let replaces = domain.map(|domain| domain.digest.clone());
        // A stamp is part of the next digest, so no two writes have the same.
        let stamp = self.unique(&format!("define {}", replaces.as_deref().unwrap_or_default())).to_string();
        let mut definition = self.definition.clone();
        definition.note(|notes| notes.stamp = stamp.clone());
        let is_retired =
            |old: &String| old.contains(&seed::prefix(self.at.vm)) && definition.seed().as_ref() != Some(old);
        let old_seed = domain.and_then(|domain| domain.next.seed()).filter(is_retired);
        let write = Write::Define {
            xml: definition.0.to_xml(),
            stamp,
            replaces,
            old_disk,
            replaced: self.replaced.clone(),
            old_seed,
        };
        self.at
            .plan(write, "define")
            .changing_unseen(self.unseen.clone())
            .leaving_keys(self.keys_left.clone())
    }
}
