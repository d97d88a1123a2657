//! Before a restore reads any data, Proxmox replaces the VM's configuration with a stub. If the restore then fails,
//! that is all that is left.

use std::collections::BTreeMap;

use super::{
    Config, Drive,
    keys::{is_firmware_volume, is_slot},
};

/// The keys that a token may write, without their numbers. No read gives `cipassword`.
const WRITABLE: &str = "acpi agent allow-ksm audio autostart balloon bios boot bootdisk cicustom citype ciupgrade \
    ciuser cores cpu cpulimit cpuunits description freeze hotplug ipconfig keyboard kvm localtime machine memory \
    migrate_downtime migrate_speed name nameserver net numa onboot ostype protection reboot rng scsihw searchdomain \
    shares smbios smp sockets sshkeys startdate tablet tags tdf unused vcpus vga virtiofs vmstatestorage watchdog";

impl Config {
    /// A new VM's stub may be empty.
    pub fn is_stub(&self) -> bool {
        self.0.iter().all(|(key, value)| {
            matches!((&**key, &**value), ("digest", _) | ("lock", "create") | ("memory", "128"))
        })
    }

    /// The values that make it again from a stub, and the keys that would be lost.
    pub fn to_write_again(&self) -> (BTreeMap<String, String>, Vec<&str>) {
        let (mut values, mut lost) = (BTreeMap::new(), Vec::new());
        for (key, value) in self.0.iter().filter(|(_, value)| !value.trim().is_empty()) {
            let (family, drive) = (key.trim_end_matches(char::is_numeric), Drive::parse(value));
            let is_virtual = value == "socket" || value.contains("spice") || value.contains("mapping=");
            match family {
                "digest" | "meta" | "vmgenid" => {}
                // The restore destroys it, and Proxmox makes it anew from the other keys.
                _ if is_slot(key) && drive.is_cloud_init() => {
                    values
                        .extend(drive.storage().map(|storage| (key.clone(), format!("{storage}:cloudinit"))));
                }
                "serial" | "usb" | "hostpci" if is_virtual => drop(values.insert(key.clone(), value.clone())),
                _ if is_slot(key) && drive.storage().is_none() && !drive.is_cd() => lost.push(&**key),
                _ if is_slot(key)
                    || is_firmware_volume(key)
                    || WRITABLE.split(' ').any(|it| it == family) =>
                {
                    values.insert(key.clone(), value.clone());
                }
                _ => lost.push(key),
            }
        }
        (values, lost)
    }
}
