//! What a write takes: room on storages, and privileges.

use super::{
    Config, Restore,
    drive::Drive,
    keys::{is_cloud_init, is_firmware_volume, is_slot, is_unused, nic_index},
    seen::Seen,
    step::Write,
};

impl Write {
    /// The storage of each volume that it makes or grows, and the bytes that it adds there, as far as they are known.
    pub fn allocations(&self, seen: &Seen) -> Vec<(String, u64)> {
        let bytes = |drive: &Drive| seen.requested_size(drive).map_or(0, |size| size.bytes());
        let on = |storage: Option<&str>, drive: &Drive| {
            Some((storage.or(drive.storage())?.to_owned(), bytes(drive)))
        };
        let volumes =
            seen.config().into_iter().flat_map(|config| config.attached_volumes().map(|(_, drive)| drive));
        match self {
            Self::Create { edit, .. } | Self::Configure { edit, .. } | Self::Reimage { edit, .. } => {
                let drives =
                    edit.set.iter().filter(|(key, _)| is_slot(key)).map(|(_, text)| Drive::parse(text));
                drives.filter(Drive::is_request).filter_map(|drive| on(None, &drive)).collect()
            }
            Self::Grow { slot, size } => {
                let held = seen.config().and_then(|config| on(None, &config.drive(slot)?));
                Vec::from_iter(held.map(|(storage, held)| (storage, size.bytes().saturating_sub(held))))
            }
            Self::Clone { full: true, storage, .. } => {
                volumes.filter_map(|drive| on(storage.as_deref(), &drive)).collect()
            }
            Self::Restore(Restore { storage, .. }) => {
                let saved = seen.restored().ok().map(|(_, config)| config).or(seen.config());
                saved
                    .into_iter()
                    .flat_map(Config::backed_up)
                    .filter_map(|(_, drive)| on(storage.as_deref(), &drive))
                    .collect()
            }
            Self::MoveDisk { slot, storage, .. } => {
                Vec::from_iter(seen.config().and_then(|config| on(Some(storage), &config.drive(slot)?)))
            }
            // A clone that has yet to be made is counted once, where it will end up.
            Self::Migrate { storage, .. } if seen.placed.is_none() => {
                let moves =
                    |drive: &Drive| drive.storage().is_some_and(|it| !seen.shared_storages.contains(it));
                volumes.filter(moves).filter_map(|drive| on(storage.as_deref(), &drive)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Each entry is a choice of privileges, of which it needs one. A write that makes a VM has none here: if that is
    /// refused, nothing has been done.
    pub fn privileges(&self) -> Vec<&'static [&'static str]> {
        match self {
            Self::Configure { edit, .. } | Self::Reimage { edit, .. } => {
                edit.keys().map(|key| to_write(key, edit.set.get(key).map(String::as_str))).collect()
            }
            Self::Grow { .. } | Self::SetAside { .. } | Self::MoveDisk { .. } => vec![&["VM.Config.Disk"]],
            Self::Firewall { .. } => vec![&["VM.Config.Network"]],
            Self::Backup { .. } | Self::Restore(_) => vec![&["VM.Backup"], &["Datastore.AllocateSpace"]],
            Self::Start | Self::Shutdown { .. } | Self::Stop | Self::Resume => vec![&["VM.PowerMgmt"]],
            Self::Migrate { .. } => vec![&["VM.Migrate"]],
            _ => Vec::new(),
        }
    }
}

fn to_write(key: &str, value: Option<&str>) -> &'static [&'static str] {
    match key {
        "cores" | "sockets" | "vcpus" | "cpu" | "cpulimit" | "cpuunits" | "numa" | "affinity" | "arch" => {
            &["VM.Config.CPU"]
        }
        "memory" => &["VM.Config.Memory"],
        "hotplug" | "smbios1" | "serial0" => &["VM.Config.HWType"],
        _ if is_slot(key) && value.is_some_and(|text| Drive::parse(text).is_cd()) => &["VM.Config.CDROM"],
        _ if is_slot(key) || is_unused(key) || is_firmware_volume(key) || key == "boot" => {
            &["VM.Config.Disk"]
        }
        _ if nic_index(key).is_some() => &["VM.Config.Network"],
        _ if is_cloud_init(key) || key == "cicustom" => &["VM.Config.Cloudinit", "VM.Config.Network"],
        _ => &["VM.Config.Options"],
    }
}
