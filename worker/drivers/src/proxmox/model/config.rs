//! A VM's configuration: its keys as text, and what that text means.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use vmjobs_schemas::spec::proxmox::Hotplug;

use super::{
    drive::Drive,
    keys::{is_passed_through, is_slot, is_true, is_unused, items, nic_index},
    meaning,
    notes::Notes,
    properties::Properties,
};
use crate::common::qemu;

/// Unset keys are absent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config(pub BTreeMap<String, String>);

impl Config {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn put(&mut self, key: &str, value: Option<String>) {
        match value {
            Some(value) => self.0.insert(key.to_owned(), value),
            None => self.0.remove(key),
        };
    }

    pub fn parsed<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    pub fn flag(&self, key: &str) -> bool {
        self.get(key).is_some_and(is_true)
    }

    pub fn properties(&self, key: &str) -> Properties {
        Properties::parse(key, self.get(key).unwrap_or_default())
    }

    pub fn uid(&self) -> Option<String> {
        self.properties("smbios1").get("uuid").map(String::from)
    }

    pub fn notes(&self) -> Notes {
        Notes::parse(self.get("description").unwrap_or_default())
    }

    /// The number of its first NIC.
    pub fn first_nic(&self) -> Option<u32> {
        self.0.keys().filter_map(|key| nic_index(key)).min()
    }

    pub fn nics(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str).filter(|key| nic_index(key).is_some())
    }

    /// Whether the NIC's traffic goes through the VM's firewall, if that is on.
    pub fn is_filtered(&self, nic: &str) -> bool {
        self.properties(nic).get("firewall").is_some_and(is_true)
    }

    /// The bridge or vnet of each NIC that has one, by the NIC's key.
    pub fn bridges(&self) -> impl Iterator<Item = (&str, String)> {
        self.nics().filter_map(|key| Some((key, self.properties(key).get("bridge")?.to_owned())))
    }

    pub fn memory_mib(&self) -> u64 {
        meaning::memory_mib(self.get("memory"))
    }

    /// How many processors the topology has room for.
    pub fn processors(&self) -> u64 {
        ["sockets", "cores"].iter().map(|key| u64::from(self.parsed::<u32>(key).unwrap_or(1))).product()
    }

    pub fn has_agent(&self) -> bool {
        self.properties("agent").get("enabled").is_some_and(is_true)
    }

    pub fn hotplug(&self) -> BTreeSet<Hotplug> {
        meaning::hotplug(self.get("hotplug"))
    }

    pub fn drive(&self, slot: &str) -> Option<Drive> {
        self.get(slot).map(Drive::parse)
    }

    /// Disks and CD drives.
    pub fn drives(&self) -> impl Iterator<Item = (&str, Drive)> {
        self.0.iter().filter(|(key, _)| is_slot(key)).map(|(slot, text)| (slot.as_str(), Drive::parse(text)))
    }

    pub fn disks(&self) -> impl Iterator<Item = (&str, Drive)> {
        self.drives().filter(|(_, drive)| !drive.is_cd())
    }

    pub fn has_cloud_init_drive(&self) -> bool {
        self.drives().any(|(_, drive)| drive.is_cloud_init())
    }

    /// The volumes that a copy of the VM gets too, by key: all but detached ones and the media in CD drives.
    pub fn attached_volumes(&self) -> impl Iterator<Item = (&str, Drive)> {
        let firmware = ["efidisk0", "tpmstate0"].into_iter().filter_map(|key| Some((key, self.drive(key)?)));
        self.drives().filter(|(_, drive)| !drive.is_cd() || drive.is_cloud_init()).chain(firmware)
    }

    /// Those, with detached volumes and saved memory.
    pub fn volumes(&self) -> impl Iterator<Item = Drive> {
        let others = self.0.iter().filter(|(key, _)| is_unused(key) || *key == "vmstate");
        self.attached_volumes().map(|(_, drive)| drive).chain(others.map(|(_, text)| Drive::parse(text)))
    }

    /// The `unusedN` that holds this volume.
    pub fn unused_key(&self, volume: &str) -> Option<&str> {
        let holds =
            |(key, text): &(&String, &String)| is_unused(key) && Drive::parse(text).volume() == volume;
        self.0.iter().find(holds).map(|(key, _)| key.as_str())
    }

    /// The storages that a copy of the VM needs.
    pub fn storages(&self) -> BTreeSet<String> {
        self.attached_volumes().filter_map(|(_, drive)| drive.storage().map(String::from)).collect()
    }

    /// The keys of the devices that the firmware tries. Of the older form of `boot`, only the disk.
    pub fn boot_order(&self) -> Vec<String> {
        let boot = self.properties("boot");
        match boot.get("order") {
            Some(order) => items(order).map(String::from).collect(),
            None if boot.get("legacy").is_some_and(|letters| !letters.contains('c')) => Vec::new(),
            None => self.get("bootdisk").map(String::from).into_iter().collect(),
        }
    }

    /// The disk that the VM boots from. There is none if anything that may hold a system is tried before it.
    pub fn boot_disk(&self) -> Option<(&str, Drive)> {
        let (slot, disk) = self.first_disk_in_order()?;
        let may_boot = |key: &str| match self.drive(key) {
            Some(drive) if is_slot(key) => drive.has_medium(),
            _ => self.get(key).is_some() && nic_index(key).is_some(),
        };
        let boot = self.properties("boot");
        let is_preceded = match boot.get("legacy").filter(|_| boot.get("order").is_none()) {
            // Each letter stands for all the devices of a kind.
            Some(letters) => letters.chars().take_while(|letter| *letter != 'c').any(|letter| {
                let is_meant = |key: &&String| letter == if is_slot(key) { 'd' } else { 'n' };
                self.0.keys().filter(is_meant).any(|key| may_boot(key))
            }),
            None => self.boot_order().iter().take_while(|key| *key != slot).any(|key| may_boot(key)),
        };
        (!is_preceded && !qemu::may_choose_boot(self.qemu_arguments())).then_some((slot, disk))
    }

    /// The first disk in the boot order, unless a device of the host, which may be a drive, comes before it.
    pub fn first_disk_in_order(&self) -> Option<(&str, Drive)> {
        let mut order = self.boot_order().into_iter().take_while(|key| !is_passed_through(key));
        order.find_map(|key| self.disks().find(|(slot, _)| *slot == key))
    }

    /// That disk, or else the only one. This is a guess, so nothing may be destroyed on it.
    pub fn main_disk(&self) -> Option<Drive> {
        let only = || self.disks().next().filter(|_| self.disks().count() == 1);
        self.first_disk_in_order().or_else(only).map(|(_, drive)| drive)
    }

    pub fn qemu_arguments(&self) -> impl Iterator<Item = &str> {
        self.get("args").unwrap_or_default().split_whitespace()
    }
}
