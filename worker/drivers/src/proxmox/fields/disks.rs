//! Disks, by their slots.

use std::collections::BTreeMap;

use vmjobs_schemas::{
    Code, Failure, Patch, VmSpec,
    spec::{Disk, DiskFormat},
};

use super::{limits, text::word, wanted::Wanted};
use crate::proxmox::model::{
    Config, Drive, Edit, Seen, Vm,
    keys::{is_slot, nic_index, slot_rank},
};

pub(super) fn shown(config: &Config) -> BTreeMap<String, Patch<Disk>> {
    let disk = |drive: Drive| Disk {
        size: drive.size(),
        storage: drive.storage().map(String::from),
        ..limits::shown(&drive)
    };
    config.disks().map(|(slot, drive)| (slot.to_owned(), disk(drive).into())).collect()
}

pub(super) fn want(wanted: &mut Wanted<'_>, spec: &VmSpec, seen: &Seen) -> Result<(), Failure> {
    for (slot, disk) in &spec.disks {
        let path = format!("spec.disks.{slot}");
        if !is_slot(slot) {
            return Err(Failure::invalid(path, "expected scsi0-30, virtio0-15, sata0-5 or ide0-3"));
        }
        let text = wanted.device(slot);
        let text = match (disk.value(), text.map(Drive::parse)) {
            (_, Some(drive)) if drive.is_cd() => {
                return Err(Failure::invalid(path, "this slot holds a CD or cloud-init drive"));
            }
            (None, _) => None,
            (Some(Disk { storage: Some(storage), .. }), Some(drive)) if drive.storage() != Some(storage) => {
                let why = format_args!(
                    "the disk is {}, and a spec does not move it; `move_disk` does",
                    drive.volume()
                );
                return Err(Failure::unsupported(format_args!("{path}.storage"), why));
            }
            (Some(disk), Some(drive)) if drive.storage().is_none() && disk.size > drive.size() => {
                let why =
                    format_args!("the disk is the host's {}, which Proxmox cannot grow", drive.volume());
                return Err(Failure::unsupported(format_args!("{path}.size"), why));
            }
            (Some(_), Some(_)) => text.map(String::from),
            (Some(disk), None) => Some(new_disk(slot, disk, spec, wanted.vm, seen)?),
        };
        wanted.put(slot, text.zip(disk.value()).map(|(text, disk)| limits::limited(text, disk)));
    }
    for (slot, format) in
        spec.proxmox.iter().flat_map(|own| &own.disks).filter_map(|(slot, it)| Some((slot, it.format?)))
    {
        let why = match wanted.vm.config.drive(slot) {
            // A volume that is only predicted has no name yet.
            Some(held) if held.format().or(held.option("format")).unwrap_or("raw") == format.to_string() => {
                continue;
            }
            Some(_) => "the disk exists already, in another format",
            None if spec.disks.get(slot).and_then(Patch::value).is_some() => continue,
            None => "the VM has no such disk",
        };
        return Err(Failure::unsupported(format_args!("spec.proxmox.disks.{slot}.format"), why));
    }
    Ok(())
}

fn new_disk(slot: &str, disk: &Disk, spec: &VmSpec, vm: &Vm, seen: &Seen) -> Result<String, Failure> {
    let (path, storage) = (
        format!("spec.disks.{slot}"),
        disk.storage.clone().or_else(|| usual_storage(Some(disk), spec, vm, seen)),
    );
    let image = disk.image.as_deref().map(|image| seen.image(image)).transpose()?;
    let storage = storage_name(&path, storage.as_deref(), vm, seen)?;
    let format = format_for(slot, storage, None, spec, seen)?;
    match (image, disk.size) {
        (Some(image), _) => Ok(Drive::parse("").import(storage, &image.volume, format)),
        (None, Some(size)) if size.whole_mib().is_some() => Ok(Drive::allocate(storage, size, format)),
        (None, _) => Err(Failure::invalid(
            format_args!("{path}.size"),
            "a new disk needs `image`, or a size in whole MiB",
        )),
    }
}

/// The format of a new volume in `slot`: the spec's, or else the one that it is to keep.
pub fn format_for<'a>(
    slot: &str,
    storage: &str,
    kept: Option<&'a str>,
    spec: &VmSpec,
    seen: &Seen,
) -> Result<Option<&'a str>, Failure> {
    let asked = match spec.proxmox.as_ref().and_then(|own| own.disks.get(slot)?.format) {
        Some(DiskFormat::Raw) => "raw",
        Some(DiskFormat::Qcow2) => "qcow2",
        None => return Ok(seen.format(storage, kept)),
    };
    if seen.storages.contains_key(storage) && seen.format(storage, Some(asked)) != Some(asked) {
        return Err(Failure::unsupported(
            format_args!("spec.proxmox.disks.{slot}.format"),
            format_args!("{storage} has no {asked}"),
        ));
    }
    Ok(Some(asked))
}

/// Where a new volume goes that names no storage: beside the boot disk.
pub(super) fn usual_storage(disk: Option<&Disk>, spec: &VmSpec, vm: &Vm, seen: &Seen) -> Option<String> {
    let (main_disk, new_boot_disk) =
        (vm.config.main_disk(), spec.disks.get(new_boot_slot(spec)).and_then(Patch::value));
    (main_disk.as_ref().and_then(Drive::storage))
        .or(new_boot_disk.and_then(|disk| disk.storage.as_deref()))
        .or(spec.disks.get(first_slot(spec)).and_then(|disk| disk.value()?.storage.as_deref()))
        .or_else(|| evident_storage(new_boot_disk.or(disk)?, seen))
        .map(String::from)
}

/// The storage that the disk's image is on, if that takes disks, or else the node's only one that does.
fn evident_storage<'a>(disk: &Disk, seen: &'a Seen) -> Option<&'a str> {
    let image = disk.image.as_deref().and_then(|image| seen.image(image).ok());
    let of_image = image.and_then(|image| seen.storages.get_key_value(image.volume.split_once(':')?.0));
    let only = seen.storages.first_key_value().filter(|_| seen.storages.len() == 1);
    of_image.or(only).map(|(name, _)| name.as_str())
}

pub(super) fn check(edit: &Edit, vm: &Vm, after: &Config) -> Result<(), Failure> {
    match detached_despite_protection(edit, vm).filter(|_| after.flag("protection")) {
        Some(slot) => {
            let message = format!("spec.disks.{slot}: the VM is protected; set proxmox.protection to false");
            Err(Failure::new(Code::InvalidState, message))
        }
        None => Ok(()),
    }
}

/// Proxmox takes a detached disk out of the boot order and never puts one in, and the firmware tries nothing else.
/// So where the order has only NICs and CD drives, a disk that is evidently meant to boot goes into it.
pub(super) fn provide_boot_disk(edit: &mut Edit, vm: &Vm, after: &Config) {
    let has_order = after.get("boot").is_some() && after.properties("boot").get("legacy").is_none();
    let is_no_disk =
        |key: &String| nic_index(key).is_some() || after.drive(key).is_none_or(|drive| drive.is_cd());
    if !has_order || !after.boot_order().iter().all(is_no_disk) {
        return;
    }
    let order_in_force = vm.in_force.boot_order();
    let order_with = |(slot, drive): (&str, Drive)| {
        if order_in_force.iter().any(|key| key == slot) {
            return Some(order_in_force.clone());
        }
        let is_system = drive.imported_from().is_some() || after.disks().count() == 1;
        (is_system && slot_rank(slot)?.1 == 0).then(|| [vec![slot.to_owned()], after.boot_order()].concat())
    };
    let order = after.disks().filter(|(slot, _)| edit.names(slot)).find_map(order_with);
    if let Some(mut order) = order {
        order.retain(|key| after.get(key).is_some());
        edit.include(vm, "boot".into(), Some(format!("order={}", order.join(";"))));
    }
}

/// Volumes' names are handed out again, so the record of a replaced disk that has gone, or is attached once more,
/// must not outlast a write that could make or detach another of that name.
pub(super) fn forget_stale_records(edit: &mut Edit, vm: &Vm, after: &Config) {
    let mut notes = after.notes();
    let is_stale = |volume: &String| vm.config.unused_key(volume).is_none();
    if edit.keys().any(is_slot) && notes.replaced.extract_if(.., is_stale).count() > 0 {
        edit.set.remove("description");
        edit.include(vm, "description".into(), notes.description());
    }
}

/// A slot that Proxmox would refuse to empty. It goes by the protection that the VM had before the write.
pub fn detached_despite_protection<'a>(edit: &'a Edit, vm: &Vm) -> Option<&'a String> {
    edit.delete.iter().find(|key| vm.is_protected() && is_slot(key))
}

/// The storage for the disk at `path`, checked.
pub fn storage_name<'a>(
    path: &str,
    storage: Option<&'a str>,
    vm: &Vm,
    seen: &Seen,
) -> Result<&'a str, Failure> {
    let path = format!("{path}.storage");
    let unnamed = || Failure::invalid(&path, "say which storage the new disk goes in");
    usable_storage(&path, storage.ok_or_else(unnamed)?, &vm.node, seen)
}

/// The storage that a job gives at `path` for disks on `node`, checked.
pub fn usable_storage<'a>(path: &str, storage: &'a str, node: &str, seen: &Seen) -> Result<&'a str, Failure> {
    if seen.missing.storages.contains(word(path, storage)?) {
        let message =
            format!("{path}: {node} has no storage {storage} in which the credential may make disks");
        return Err(Failure::new(Code::NotFound, message));
    }
    Ok(storage)
}

/// The slot that a VM made from `spec` boots from. A disk that has an image comes before an empty one.
pub fn new_boot_slot(spec: &VmSpec) -> &str {
    let has_image =
        |disk: &Patch<Disk>| spec.image.is_none() && disk.value().is_some_and(|it| it.image.is_some());
    let disks = spec.disks.iter().filter(|(_, disk)| has_image(disk));
    let first = disks.filter_map(|(slot, _)| slot_rank(slot).map(|rank| (rank.1 > 0, rank, slot))).min();
    first.map_or_else(|| first_slot(spec), |(.., slot)| slot)
}

/// The first slot 0 that `spec` names, or else `scsi0`.
fn first_slot(spec: &VmSpec) -> &str {
    let disks = spec.disks.iter().filter(|(_, disk)| disk.value().is_some());
    let first = disks.filter_map(|(slot, _)| Some((slot_rank(slot).filter(|(_, n)| *n == 0)?, slot))).min();
    first.map_or("scsi0", |(_, slot)| slot)
}
