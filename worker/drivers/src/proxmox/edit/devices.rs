//! Disks and network cards.

use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::{Disk, Nic},
};

use super::{Wanted, word};
use crate::proxmox::{
    config::{Drive, NIC_MODELS, Properties, is_slot, nic_index, slot_rank},
    observe::Observed,
};

impl Wanted<'_> {
    /// A device whose removal is only staged is still there to be kept.
    fn device(&self, key: &str) -> Option<&str> {
        self.vm.config.get(key).or(self.vm.in_force.get(key))
    }

    /// Growing a disk is a call of its own, and no part of this.
    pub(super) fn disks(&mut self, spec: &VmSpec, observed: &Observed) -> Result<(), Failure> {
        for (slot, disk) in &spec.disks {
            let path = format!("spec.disks.{slot}");
            if !is_slot(slot) {
                return Err(Failure::invalid(path, "expected scsi0-30, virtio0-15, sata0-5 or ide0-3"));
            }
            let text = self.device(slot).map(String::from);
            let text = match (disk.value(), text.as_deref().map(Drive::parse)) {
                (_, Some(drive)) if drive.is_cd() => {
                    return Err(Failure::invalid(path, "this slot holds a CD or cloud-init drive"));
                }
                (None, _) => None,
                (Some(Disk { storage: Some(storage), .. }), Some(drive))
                    if drive.storage() != Some(storage) =>
                {
                    let why = format_args!(
                        "the disk is {}, and a spec does not move it; `clone` and `migrate` take params.storage",
                        drive.volume()
                    );
                    return Err(Failure::unsupported(format_args!("{path}.storage"), why));
                }
                (Some(_), Some(_)) => text,
                (Some(disk), None) => Some(self.new_disk(&path, disk, spec, observed)?),
            };
            self.put(slot, text);
        }
        Ok(())
    }

    fn new_disk(
        &self,
        path: &str,
        disk: &Disk,
        spec: &VmSpec,
        observed: &Observed,
    ) -> Result<String, Failure> {
        let boot_disk = self.vm.config.boot_disk().map(|(_, drive)| drive);
        let new_boot_disk = spec.disks.get(new_boot_slot(spec)).and_then(Patch::value);
        let storage = (disk.storage.as_deref())
            .or(boot_disk.as_ref().and_then(Drive::storage))
            .or(new_boot_disk.and_then(|disk| disk.storage.as_deref()));
        let storage = storage_name(path, storage)?;
        match (&disk.image, disk.size) {
            (Some(image), _) => Ok(Drive::parse("").import(storage, observed.image(image)?)),
            (None, Some(size)) if size.whole_mib().is_some() => Ok(Drive::allocate(storage, size)),
            (None, _) => Err(Failure::invalid(
                format_args!("{path}.size"),
                "a new disk needs `image`, or a size in whole MiB",
            )),
        }
    }

    pub(super) fn nics(&mut self, spec: &VmSpec) -> Result<(), Failure> {
        for (key, nic) in &spec.nics {
            let path = format!("spec.nics.{key}");
            if nic_index(key).is_none() {
                return Err(Failure::invalid(path, "expected net0 to net31"));
            }
            let card = Properties::parse(key, self.device(key).unwrap_or_default());
            self.put(key, nic.value().map(|nic| changed_card(&path, card, nic)).transpose()?);
        }
        Ok(())
    }
}

/// Proxmox makes up a new MAC for a card that is written without one, so the old one is sent back.
fn changed_card(path: &str, mut card: Properties, nic: &Nic) -> Result<String, Failure> {
    match &nic.network {
        Some(network) => card.put("bridge", Some(word(&format!("{path}.network"), network)?)),
        None if card.text().is_some() => {}
        None => return Err(Failure::invalid(format_args!("{path}.network"), "a new card needs a bridge")),
    }
    if nic.model.value().is_some_and(|model| !NIC_MODELS.contains(&model.as_str())) {
        let why = format_args!("expected one of: {}", NIC_MODELS.join(", "));
        return Err(Failure::invalid(format_args!("{path}.model"), why));
    }
    let model = nic.model.clone().over(card.get("model").map(String::from));
    card.put("model", Some(model.as_deref().unwrap_or("virtio")));
    if let Some(mac) = &nic.mac {
        card.put("macaddr", Some(mac.to_uppercase()));
    }
    if !nic.vlan.is_absent() {
        card.put("tag", nic.vlan.value());
    }
    Ok(card.to_string())
}

/// The storage for the disk at `path`, checked.
pub fn storage_name<'a>(path: &str, storage: Option<&'a str>) -> Result<&'a str, Failure> {
    let path = format!("{path}.storage");
    word(&path, storage.ok_or_else(|| Failure::invalid(&path, "say which storage the new disk goes in"))?)
}

/// The slot that a VM made from `spec` boots from: the first slot 0 that it names, or else `scsi0`.
pub fn new_boot_slot(spec: &VmSpec) -> &str {
    let disks = spec.disks.iter().filter(|(_, disk)| disk.value().is_some());
    let first = disks.filter_map(|(slot, _)| Some((slot_rank(slot).filter(|(_, n)| *n == 0)?, slot))).min();
    first.map_or("scsi0", |(_, slot)| slot)
}
