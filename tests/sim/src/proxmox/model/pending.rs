//! Putting pending values in force: all of them in a stopped VM, and what can be hot-plugged in a running one.

use super::{
    config::{boot_order, memory_mib},
    devices::{Drive, Nic},
    keys::{self, family},
    property::list,
    vm::Edit,
};
use crate::proxmox::error::{Problems, Result, die};

/// The memory that a VM with memory hot-plug has before its first DIMM.
pub const STATIC_MIB: u64 = 1024;

#[rustfmt::skip]
const ALWAYS_LIVE: &[&str] = &[
    "name", "description", "tags", "onboot", "protection", "startup", "shares", "hookscript", "lock",
    "migrate_downtime", "migrate_speed", "vmstatestorage", "cpulimit", "cpuunits",
];
const COLD_DRIVE_OPTIONS: &[&str] =
    &["aio", "cache", "discard", "iothread", "queues", "ssd", "ro", "vendor", "product"];

/// The sizes that whole DIMMs can make up: 32 of 512 MiB, then 32 of twice that, and so on.
pub fn dimm_totals() -> impl Iterator<Item = u64> {
    let dimms = (0..8).flat_map(|doubling| [512 << doubling; 32]);
    std::iter::once(0).chain(dimms).scan(STATIC_MIB, |total, dimm| {
        *total += dimm;
        Some(*total)
    })
}

impl Edit<'_> {
    /// Drops pending values whose text is already in force, and removals of what is not there.
    pub fn drop_idle_pending(&mut self) {
        let config = &mut self.vm.config;
        config.pending.retain(|key, value| config.current.get(key) != Some(value));
        config.deletes.retain(|key, _| config.current.contains_key(key));
    }

    pub fn apply_pending(&mut self) -> Problems {
        let mut problems = Problems::new();
        for key in self.pending_keys() {
            if let Err(error) = self.put_in_force(&key) {
                let problem = format!("unable to apply pending change {key} : {}", error.message);
                problems.insert(key, problem);
            }
        }
        problems
    }

    pub fn hotplug_pending(&mut self) -> Problems {
        let mut problems = Problems::new();
        // Features count as they were before this update, so `hotplug` itself goes last.
        let mut keys = self.pending_keys();
        keys.sort_by_key(|key| key == "hotplug");
        for key in keys {
            let plugged = self.plug(&key).and_then(|live| {
                if live {
                    self.note_for_cloud_init(&key);
                    self.put_in_force(&key)?;
                }
                Ok(())
            });
            if let Err(error) = plugged {
                problems.insert(key, format!("hotplug problem - {}", error.message));
            }
        }
        if self.config.can_hotplug("cloudinit") {
            self.config.cloud_init.clear();
        }
        problems
    }

    fn pending_keys(&self) -> Vec<String> {
        self.config.deletes.keys().chain(self.config.pending.keys()).cloned().collect()
    }

    fn put_in_force(&mut self, key: &str) -> Result {
        let new = self.config.pending.get(key).cloned();
        if let Some(old) = self.config.get(key).filter(|_| keys::is_drive(key)).map(Drive::read) {
            if self.config.deletes.get(key) == Some(&true) {
                self.destroy_volume(key, &old)?;
            } else if new.as_deref().is_none_or(|new| Drive::read(new).file != old.file) {
                self.shelve(&old)?;
            }
        }
        self.config.deletes.remove(key);
        match self.config.pending.remove(key) {
            Some(value) => self.config.set(key, value),
            None => self.config.unset(key),
        }
        Ok(())
    }

    fn note_for_cloud_init(&mut self, key: &str) {
        let config = &mut self.vm.config;
        // A password goes straight into the configuration, so only its removal is noted.
        let is_new_password = key == "cipassword" && config.pending.contains_key(key);
        if (keys::is_cloud_init(key) || key == "name") && !is_new_password {
            let old = config.get(key).unwrap_or(" ").to_owned();
            let in_image = config.cloud_init.entry(key.to_owned()).or_insert(old);
            if in_image == config.pending.get(key).map_or(" ", String::as_str) {
                config.cloud_init.remove(key);
            }
        }
    }

    /// Tries the pending change of `key` on the running VM. False means that it has to wait.
    fn plug(&mut self, key: &str) -> Result<bool> {
        let (old, new) = (self.config.get(key).map(String::from), self.config.pending.get(key).cloned());
        let (old, new) = (old.as_deref(), new.as_deref());
        match family(key) {
            _ if ALWAYS_LIVE.contains(&key) || keys::is_cloud_init(key) => Ok(true),
            "hotplug" => {
                Ok(!old.into_iter().chain(new).flat_map(list).any(|word| matches!(word, "cpu" | "memory")))
            }
            "balloon" => Ok((old == Some("0")) == (new == Some("0"))),
            "tablet" | "usb" => Ok(self.config.can_hotplug("usb")),
            "vcpus" if self.config.can_hotplug("cpu") => self.plug_cpus(new),
            "memory" if self.config.can_hotplug("memory") => self.plug_memory(memory_mib(new)),
            "net" => self.plug_nic(key, old.map(Nic::read), new.map(Nic::read)),
            "scsi" | "virtio" | "sata" | "ide" => {
                self.plug_drive(key, old.map(Drive::read), new.map(Drive::read))
            }
            _ => Ok(false),
        }
    }

    fn plug_cpus(&self, new: Option<&str>) -> Result<bool> {
        let wanted = new.and_then(|count| count.parse().ok()).unwrap_or(self.config.max_cpus());
        if wanted > self.config.max_cpus() {
            die!("you can't add more vcpus than maxcpus");
        }
        if wanted < self.config.cpus() && self.guest.refuses_unplug {
            die!("error unplugging cpu{}", self.config.cpus());
        }
        Ok(true)
    }

    fn plug_memory(&mut self, wanted: u64) -> Result<bool> {
        if wanted < STATIC_MIB {
            die!(
                "memory can't be lower than {STATIC_MIB} MB at /usr/share/perl5/PVE/QemuServer/Memory.pm line 219."
            );
        }
        let rounded = if wanted >= self.config.memory_mib() {
            dimm_totals().find(|total| *total >= wanted)
        } else if self.guest.refuses_unplug {
            die!("error unplug memory module");
        } else {
            dimm_totals().take_while(|total| *total <= wanted).last()
        };
        let Some(rounded) = rounded else { die!("you cannot add more memory than max mem 4194304 MB!") };
        if let Some(value) = self.config.pending.get_mut("memory") {
            *value = rounded.to_string();
        }
        Ok(true)
    }

    fn plug_nic(&mut self, slot: &str, old: Option<Nic>, new: Option<Nic>) -> Result<bool> {
        match (&old, &new) {
            (Some(old), Some(new)) if !old.needs_replug(new) => {}
            _ if !self.config.can_hotplug("network") => return Ok(false),
            (Some(_), _) => drop(self.unplug(slot)?),
            (None, _) => {}
        }
        let missing = new.as_ref().and_then(|nic| nic.missing_bridge(self.bridges));
        if let Some(process) = &mut self.vm.process {
            process.disconnected.remove(slot);
            process.disconnected.extend(missing.and(old).map(|_| slot.to_owned()));
        }
        match missing {
            Some(bridge) => die!("interface {bridge} does not exist"),
            None => Ok(true),
        }
    }

    fn plug_drive(&self, slot: &str, old: Option<Drive>, new: Option<Drive>) -> Result<bool> {
        let pluggable = self.config.can_hotplug("disk") && matches!(family(slot), "scsi" | "virtio");
        match (&old, &new) {
            (Some(old), Some(new)) if old.is_cdrom() && new.is_cdrom() => Ok(true),
            (Some(old), Some(new)) if old.file == new.file => {
                if new.option("iops_max").is_some() && new.option("iops").is_none() {
                    die!(
                        "VM {} qmp command 'qom-set' failed - bps_max/iops_max require corresponding bps/iops values",
                        self.id
                    );
                }
                Ok(COLD_DRIVE_OPTIONS.iter().all(|option| old.option(option) == new.option(option)))
            }
            _ if !pluggable => Ok(false),
            (Some(_), _) if boot_order(self.config.get("boot")).iter().any(|device| device == slot) => {
                die!("can't unplug bootdisk '{slot}'")
            }
            (Some(_), _) => self.unplug(slot),
            (None, _) => Ok(true),
        }
    }

    fn unplug(&self, slot: &str) -> Result<bool> {
        if self.guest.refuses_unplug {
            die!("error on hot-unplugging device '{slot}' - still busy in guest?");
        }
        Ok(true)
    }
}
