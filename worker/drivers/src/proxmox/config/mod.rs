//! A VM's configuration: its keys as text, and what that text means.

mod meaning;
mod properties;
mod state;
pub mod tags;

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use percent_encoding::percent_decode_str;
use vmjobs_schemas::spec::proxmox::Hotplug;

pub use self::{
    meaning::{DEFAULT_MODEL, same},
    properties::{Drive, NIC_MODELS, Properties},
};

/// The buses, in the order in which a boot disk is looked for, and their numbers of slots.
const BUSES: [(&str, u32); 4] = [("scsi", 31), ("virtio", 16), ("sata", 6), ("ide", 4)];
const NICS: u32 = 32;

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

    /// The storages that hold the VM's volumes, which a copy of the VM needs too.
    pub fn storages(&self) -> BTreeSet<String> {
        let firmware = ["efidisk0", "tpmstate0"].into_iter().filter_map(|key| self.drive(key));
        let owned =
            self.drives().map(|(_, drive)| drive).filter(|drive| !drive.is_cd() || drive.is_cloud_init());
        owned.chain(firmware).filter_map(|drive| drive.storage().map(String::from)).collect()
    }

    /// The first disk in the boot order, or else the only disk. It is never a guess among several.
    pub fn boot_disk(&self) -> Option<(&str, Drive)> {
        let boot = self.properties("boot");
        let mut order = boot.get("order").unwrap_or_default().split(';').chain(self.get("bootdisk"));
        let named = order.find_map(|name| self.disks().find(|(slot, _)| *slot == name));
        named.or_else(|| self.disks().next().filter(|_| self.disks().count() == 1))
    }
}

pub fn is_true(text: &str) -> bool {
    matches!(text.to_ascii_lowercase().as_str(), "1" | "on" | "yes" | "true")
}

/// The number in a key such as `net3`.
pub fn index(key: &str, family: &str) -> Option<u32> {
    let digits = key.strip_prefix(family)?;
    digits.parse().ok().filter(|number: &u32| number.to_string() == digits)
}

/// Where a disk's slot comes in the usual boot order. `None` if `key` is no slot.
pub fn slot_rank(key: &str) -> Option<(usize, u32)> {
    let rank =
        |(rank, (bus, slots)): (usize, &(&str, u32))| Some((rank, index(key, bus).filter(|n| n < slots)?));
    BUSES.iter().enumerate().find_map(rank)
}

pub fn is_slot(key: &str) -> bool {
    slot_rank(key).is_some()
}

pub fn nic_index(key: &str) -> Option<u32> {
    index(key, "net").filter(|number| *number < NICS)
}

pub fn is_cloud_init(key: &str) -> bool {
    matches!(key, "ciuser" | "cipassword" | "sshkeys" | "nameserver" | "searchdomain")
        || index(key, "ipconfig").is_some()
}

/// The items of one of Proxmox's lists, which any of three separators may divide.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([';', ',', ' ']).filter(|item| !item.is_empty())
}

/// The keys in `sshkeys`, which is percent-encoded.
pub fn ssh_keys(encoded: &str) -> Vec<String> {
    let text = percent_decode_str(encoded).decode_utf8_lossy();
    text.lines().map(str::trim).filter(|line| line.split_whitespace().count() > 1).map(String::from).collect()
}
