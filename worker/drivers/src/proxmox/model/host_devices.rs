//! What a VM has of its host, which a copy must not share and a migration cannot take along.

use super::{
    config::Config,
    drive::Drive,
    keys::{index, is_passed_through},
};
use crate::common::qemu;

impl Config {
    /// The key of a device that the VM and its copy would both use. Proxmox hands out mapped and mediated PCI devices
    /// itself, one to a VM.
    pub fn unshareable_device(&self) -> Option<&str> {
        let is_unshareable = |key: &&str| {
            let has = |name| self.properties(key).get(name).is_some();
            let is_mapped_usb = index(key, "usb").is_some() && has("mapping");
            // Without a name, it is named after the VM's id.
            let is_named_memory = *key == "ivshmem" && has("name");
            is_mapped_usb || is_named_memory || (self.is_host_device(key) && !has("mdev"))
        };
        let by_path = || self.disks().find(|(_, disk)| disk.storage().is_none()).map(|(slot, _)| slot);
        self.0.keys().map(String::as_str).find(is_unshareable).or_else(by_path)
    }

    /// The option in `args` that names something of the host which the VM and its copy would both use.
    pub fn unshareable_argument(&self) -> Option<&str> {
        qemu::exclusive_option(self.qemu_arguments())
    }

    /// Why Proxmox would neither move the VM nor copy it to another node. `is_local` judges a storage.
    pub fn tie_to_node(&self, is_local: impl Fn(&str) -> bool) -> Option<String> {
        if let Some(key) = self.0.keys().find(|key| self.is_host_device(key) || *key == "ivshmem") {
            return Some(format!("{key} is a device of the host"));
        }
        let tie = |(slot, drive): (&str, Drive)| {
            let is_host_path = drive.volume() == "cdrom" || drive.volume().starts_with('/');
            let is_here = drive.storage().is_some_and(&is_local);
            if is_host_path && !drive.is_marked_shared() {
                Some(format!("{slot} is a device of the host"))
            } else if is_here && drive.is_cd() && !drive.is_cloud_init() {
                Some(format!("{slot} holds {}, which is on local storage", drive.volume()))
            } else {
                None
            }
        };
        self.drives().find_map(tie)
    }

    /// Whether the boot order has a device of the host, which may be a drive.
    pub fn may_boot_from_host(&self) -> bool {
        self.boot_order().iter().any(|key| is_passed_through(key))
    }

    fn is_host_device(&self, key: &str) -> bool {
        let (text, device) = (self.get(key).unwrap_or_default(), self.properties(key));
        let is_spice = device.values().any(|value| value.eq_ignore_ascii_case("spice"));
        (is_passed_through(key) && device.get("mapping").is_none() && !is_spice)
            || (index(key, "serial").is_some() && text != "socket")
            || index(key, "parallel").is_some()
    }
}
