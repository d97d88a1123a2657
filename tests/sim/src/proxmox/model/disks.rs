//! Giving a VM volumes, and taking them away.

use super::{
    config::{self, drives},
    devices::Drive,
    keys,
    property::{GIB, MIB},
    storage::{self, Purpose},
    vm::Edit,
};
use crate::proxmox::error::{Result, die};

pub const CLOUD_INIT_BYTES: u64 = 4 * MIB;
const SNIPPET_BYTES: u64 = 1024;
const TPM_BYTES: u64 = 4 * MIB;

impl Edit<'_> {
    /// Makes the volumes that a seeded configuration names exist.
    pub fn adopt_volumes(&mut self) {
        for snippet in self.snippets() {
            self.storages.adopt(&self.vm.node, &snippet, SNIPPET_BYTES);
        }
        let config = &self.vm.config;
        for (_, drive) in
            drives(&config.current).chain(drives(&config.pending)).filter(|(_, drive)| drive.is_cdrom())
        {
            if drive.storage().is_some() {
                self.storages.adopt(&self.vm.node, &drive.file, drive.size().unwrap_or(CLOUD_INIT_BYTES));
            }
        }
        for (_, drive) in [&config.current, &config.pending].into_iter().flat_map(config::volumes) {
            if self.storages.volume(&self.vm.node, &drive.file).is_err() {
                self.storages.adopt(&self.vm.node, &drive.file, drive.size().unwrap_or(GIB));
            }
        }
    }

    /// Its hook script and cloud-init snippets, which its node reads at each start.
    pub fn snippets(&self) -> Vec<String> {
        let parts = self.config.get("cicustom").into_iter().flat_map(|list| list.split(','));
        let custom = parts.filter_map(|part| Some(part.split_once('=')?.1));
        custom.chain(self.config.get("hookscript")).map(String::from).collect()
    }

    pub fn allocate(&mut self, storage: &str, purpose: Purpose, bytes: u64) -> Result<String> {
        self.storages.allocate(&self.vm.node, storage, self.vm.id, purpose, bytes)
    }

    /// Turns a drive as requested into a drive as stored, making its volume if it asks for a new one.
    pub fn realise_drive(&mut self, slot: &str, text: &str) -> Result<String> {
        let mut drive = Drive::read(text);
        if drive.file.ends_with(":cloudinit") {
            let mut attached = drives(&self.config.current).chain(drives(&self.config.pending));
            if let Some((other, _)) = attached.find(|(_, drive)| drive.is_cloud_init()) {
                die!("{slot} - cloud-init drive is already attached at '{other}'");
            }
            drop(attached);
            drive.file = self.allocate(&drive.file, Purpose::CloudInit, CLOUD_INIT_BYTES)?;
            drive.options.insert("media".into(), "cdrom".into());
        } else if let Some(requested) = drive.requested_bytes() {
            let source =
                drive.options.remove("import-from").map(|id| self.storages.volume(&self.vm.node, &id));
            let (source, format) = (source.transpose()?, drive.options.remove("format"));
            let bytes = match (&source, keys::family(slot)) {
                (Some(source), _) => source.size,
                (_, "efidisk") if drive.option("efitype") == Some("4m") => 528 << 10,
                (_, "efidisk") => 128 << 10,
                (_, "tpmstate") => TPM_BYTES,
                _ => requested,
            };
            let purpose = match &source {
                Some(source) => Purpose::Copy { format: format.as_deref().unwrap_or(source.format()) },
                None => Purpose::Disk { format: format.as_deref() },
            };
            drive.file = self.allocate(&drive.file, purpose, bytes)?;
            drive.set_size(bytes);
        } else if drive.storage().is_some() {
            let volume = self.storages.volume(&self.vm.node, &drive.file)?;
            drive.set_size(volume.size);
        }
        Ok(drive.to_string())
    }

    /// Deals with a drive that left its slot: a disk of the VM's own becomes `unusedN`.
    pub fn shelve(&mut self, drive: &Drive) -> Result {
        if drive.is_cloud_init() {
            return self.storages.free(&self.vm.node, &drive.file);
        }
        let listed = self
            .config
            .current
            .iter()
            .any(|(key, value)| keys::family(key) == "unused" && *value == drive.file);
        if self.owns(drive) && !listed {
            let mut slots = (0..256).map(|number| format!("unused{number}"));
            let Some(slot) = slots.find(|slot| self.config.get(slot).is_none()) else {
                die!("Too many unused volumes - please delete them first.");
            };
            self.config.set(&slot, &drive.file);
        }
        Ok(())
    }

    /// Destroys the volume in `slot`, if it is the VM's own.
    pub fn destroy_volume(&mut self, slot: &str, drive: &Drive) -> Result {
        if !self.owns(drive) {
            return Ok(());
        }
        let elsewhere = drives(&self.config.current).filter(|(other, _)| *other != slot);
        if elsewhere
            .chain(self.config.snapshots.values().flat_map(drives))
            .any(|(_, other)| other.file == drive.file)
        {
            die!("unable to delete '{}' - volume is still in use (snapshot?)", drive.file);
        }
        self.storages.free(&self.vm.node, &drive.file)
    }

    pub fn owns(&self, drive: &Drive) -> bool {
        drive.is_vm_volume() && storage::owner(&drive.file) == Some(self.id)
    }
}
