//! Disks, and the volumes behind them.

use vmjobs_schemas::{
    Code, Failure, Patch, Rate, Size, VmSpec,
    spec::{Disk, DiskFormat},
};

use super::draft::Draft;
use crate::libvirt::model::{
    Definition, Drive, Format, Limits, Vm, Volume, Write, point_at, volume,
    xml::{Element, Paths},
};

pub fn show(definition: &Definition, vm: &Vm, state: &mut VmSpec) {
    for disk in definition.disks() {
        let backing = vm.backing(disk);
        let size = backing.capacity.filter(|bytes| *bytes > 0).map(Size::from_bytes);
        let storage = backing.volume.map(|volume| volume.pool);
        let Limits { iops, bytes } = disk.limits();
        let (iops, bandwidth) = (
            Patch::observed(iops.and_then(|it| it.try_into().ok())),
            Patch::observed(bytes.map(Rate::from_bytes)),
        );
        state.disks.insert(disk.slot(), Disk { size, storage, image: None, iops, bandwidth }.into());
    }
}

pub fn apply(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let before = draft.definition.clone();
    for (slot, wanted) in &draft.spec.disks {
        let path = format!("spec.disks.{slot}");
        let taken = draft.definition.drives().find(|drive| drive.slot() == *slot).map(Drive::is_disk);
        match (wanted, taken) {
            (_, Some(false)) => return Err(Failure::invalid(path, "this slot holds a CD-ROM or the seed")),
            (Patch::Value(disk), Some(true)) => grow(draft, slot, disk)?,
            (Patch::Value(disk), None) => {
                let from = disk.image.as_ref().map(|name| image(draft, &format!("{path}.image"), name));
                add(draft, slot, from.transpose()?)?;
            }
            (_, Some(true)) => detach(draft, slot),
            (_, None) => {}
        }
        if let Some((wanted, disk)) = wanted.value().zip(draft.definition.drive_mut(slot)) {
            limit(disk, "iops", wanted.iops.map(u64::from));
            limit(disk, "bytes", wanted.bandwidth.map(Rate::bytes));
        }
    }
    for (slot, format) in
        draft.block().disks.into_keys().filter_map(|slot| Some((slot.clone(), asked_format(draft, &slot)?)))
    {
        if draft.definition.disk(&slot).is_none_or(|disk| disk.format() != format) {
            let why = "the VM has no such disk, or has it already in another format";
            return Err(Failure::unsupported(format_args!("spec.libvirt.disks.{slot}.format"), why));
        }
    }
    choose_boot_disk(draft, &before);
    Ok(())
}

/// A new total takes the place of all of its kind: libvirt refuses it beside a limit on reads, and below a burst.
fn limit(disk: &mut Element, kind: &str, wanted: Patch<u64>) {
    let total = format!("iotune/total_{kind}_sec");
    if wanted.is_absent() || wanted.value().is_some_and(|it| disk.number(&total) == Some(*it)) {
        return;
    }
    let tuning = disk.entry("iotune");
    tuning.remove(|it| it.name.contains(&format!("_{kind}_sec")));
    if tuning.children().all(|it| it.name == "group_name") {
        disk.unset("iotune");
    }
    wanted.value().inspect(|it| disk.set(&total, it));
}

fn asked_format(draft: &Draft<'_>, slot: &str) -> Option<Format> {
    Some(if draft.block().disks.get(slot)?.format? == DiskFormat::Raw { Format::Raw } else { Format::Qcow2 })
}

/// libvirt goes by the order of disks in the XML, or by numbers that a new disk lacks. So a new system disk has to be
/// made the boot disk, and an empty one must not become it.
fn choose_boot_disk(draft: &mut Draft<'_>, before: &Definition) {
    let (is_made_from_nothing, definition) = (draft.origin.is_none(), &mut draft.definition);
    let disks = draft.spec.disks.iter().filter(|(slot, _)| before.disk(slot).is_none());
    let added: Vec<_> =
        disks.filter_map(|(slot, disk)| Some((slot, disk.value()?.image.is_some()))).collect();
    let old = before.boot_disk().map(Drive::slot);
    let loses_it = old.as_ref().is_some_and(|slot| definition.disk(slot).is_none());
    let lacks_it = loses_it || before.notes().lacks_boot_disk;
    let boots_from =
        |definition: &Definition, slot: &str| definition.boot_disk().is_some_and(|it| it.slot() == slot);

    let slot = if lacks_it || before.has_no_system() {
        let is_system = |(slot, has_image): &&(&String, bool)| {
            is_made_from_nothing || (*has_image && (loses_it || slot[2..] == *"a"))
        };
        let rank = |(slot, has_image): &&(&String, bool)| {
            (!has_image, slot.len(), slot[2..].to_owned(), !slot.starts_with("vd"))
        };
        added.iter().filter(is_system).min_by_key(rank).map(|(slot, _)| (*slot).clone())
    } else {
        old.filter(|_| added.iter().any(|(slot, has_image)| !has_image && boots_from(definition, slot)))
    };
    slot.inspect(|slot| definition.boot_from(slot));
    let is_replaced = added.iter().any(|(slot, _)| boots_from(definition, slot));
    definition.note(|notes| notes.lacks_boot_disk = lacks_it && !is_replaced);
}

fn detach(draft: &mut Draft<'_>, slot: &str) {
    let own = draft.vm().zip(draft.definition.disk(slot).filter(|disk| disk.is_private()));
    let volume = own.and_then(|(vm, disk)| vm.backing(disk).volume);
    draft.definition.note(|notes| notes.detached.extend(volume.map(|volume| volume.path)));
    draft.remove_drive(|drive| drive.slot() == slot);
}

/// The volume that the field at `path` names.
pub fn image<'a>(draft: &Draft<'a>, path: &str, name: &str) -> Result<&'a Volume, Failure> {
    let site = &draft.seen.site;
    site.images.get(name).ok_or_else(|| match site.locate(name) {
        Some((pool, name)) => {
            Failure::new(Code::NotFound, format_args!("{path}: there is no volume {pool}/{name}"))
        }
        None => {
            Failure::invalid(path, format_args!("`{name}` is not an image: write `volume` or `pool/volume`"))
        }
    })
}

/// The bus of a new drive in `slot`.
pub fn bus_of(definition: &Definition, slot: &str) -> Option<&'static str> {
    let is_numbered =
        |letters: &str| (1..=2).contains(&letters.len()) && letters.bytes().all(|it| it.is_ascii_lowercase());
    let has_scsi = definition.devices("controller").any(|it| it.attribute("type") == Some("scsi"));
    match slot.split_at_checked(2).filter(|(_, letters)| is_numbered(letters))? {
        ("vd", _) => Some("virtio"),
        ("sd", _) => Some(if has_scsi { "scsi" } else { "sata" }),
        _ => None,
    }
}

pub fn add(draft: &mut Draft<'_>, slot: &str, from: Option<&Volume>) -> Result<(), Failure> {
    let no_slot = || {
        Failure::invalid(format_args!("spec.disks.{slot}"), "a new disk needs a slot such as `vdb` or `sdb`")
    };
    let bus = bus_of(&draft.definition, slot).ok_or_else(no_slot)?;
    // With the serial number, the guest finds it under /dev/disk/by-id in whatever order it counts disks.
    let disk = Element::new("disk").with("@device", "disk").with("target/@dev", slot).with("serial", slot);
    // Where libvirt will put it, since the first disk may be the one that boots.
    let follows = |other: &Element| {
        let theirs = Drive(other).slot();
        other.name == "disk"
            && other.value("target/@bus").as_deref() == Some(bus)
            && (theirs.len(), theirs.as_str()) > (slot.len(), slot)
    };
    draft.definition.0.entry("devices").insert(disk.with("target/@bus", bus), follows);
    give_new_volume(draft, slot, draft.pool, from, 0)
}

/// Points the disk in `slot` at a new volume. What the spec says of the disk outranks `pool` and `least`.
pub fn give_new_volume(
    draft: &mut Draft<'_>,
    slot: &str,
    pool: &str,
    from: Option<&Volume>,
    least: u64,
) -> Result<(), Failure> {
    let path = format!("spec.disks.{slot}");
    let asked = draft.spec.disks.get(slot).and_then(Patch::value).cloned().unwrap_or_default();
    let copied = from.map(|volume| volume.capacity);
    let capacity = match (asked.size, copied) {
        (Some(size), _) => grown(&path, copied.unwrap_or_default(), size)?,
        (None, Some(copied)) => copied.max(least),
        (None, None) => return Err(Failure::invalid(path, "a new disk needs a `size` or an `image`")),
    };
    let format = asked_format(draft, slot).unwrap_or(Format::Qcow2);
    let name = volume::disk_name(&draft.definition.name(), slot, draft.marker, format);
    let volume =
        draft.place(&format!("{path}.storage"), asked.storage.as_deref().unwrap_or(pool), &name, capacity)?;

    let bytes = draft.copied.entry(volume.pool.clone()).or_default();
    *bytes = bytes.saturating_add(from.map_or(0, |volume| volume.allocation));
    if let Some(why) = draft.seen.site.lack_of_room(&volume.pool, *bytes) {
        return Err(Failure::new(Code::NoCapacity, format_args!("{path}.storage: {why}")));
    }

    let summary = format!("create {slot} as {}/{name}", volume.pool);
    let copy = Volume { capacity: copied.unwrap_or(capacity), ..volume.clone() };
    draft.volumes.push(draft.at.plan_volume(&copy, format, from.map(|it| it.path.clone()), summary));
    if copied.is_some_and(|copied| copied < capacity) {
        let grow = Write::GrowVolume { path: volume.path.clone(), size: capacity };
        draft.volumes.push(draft.at.plan(grow, format!("grow {slot}")));
    }

    let devices = draft.definition.0.entry("devices").children_mut();
    for disk in devices.filter(|device| device.name == "disk" && Drive(device).slot() == slot) {
        if disk.attribute("device") == Some("lun") {
            return Err(Failure::unsupported(
                path,
                "it is a SCSI device that is passed through, which no file can be",
            ));
        }
        point_at(disk, &volume.path, format.name());
    }
    Ok(())
}

fn grow(draft: &mut Draft<'_>, slot: &str, wanted: &Disk) -> Result<(), Failure> {
    let (path, source) = (format!("spec.disks.{slot}"), draft.definition.disk(slot).and_then(Drive::source));
    let old = draft.origin.and_then(|vm| Some((vm, vm.domain.next.disk(slot)?)));
    // A volume that the draft makes is made as the spec asks.
    let Some((vm, disk)) = old.filter(|(_, disk)| disk.source() == source) else { return Ok(()) };
    let backing = vm.backing(disk);
    if wanted.storage.is_some() && wanted.storage.as_ref() != backing.volume.as_ref().map(|it| &it.pool) {
        return Err(Failure::unsupported(
            format_args!("{path}.storage"),
            "a spec does not move a disk; `move_disk` does",
        ));
    }
    let Some(size) = wanted.size else { return Ok(()) };
    let Some(capacity) = backing.capacity else {
        return Err(Failure::new(Code::InvalidState, format_args!("{path}: its volume is missing")));
    };
    let size = grown(&path, capacity, size)?;
    let is_open =
        vm.domain.live.as_ref().and_then(|live| live.disk(slot)).is_some_and(|it| it.source() == source);
    let write = match backing.volume {
        _ if size == capacity => return Ok(()),
        // QEMU has the file open, so it must be the one to change it.
        _ if is_open => Write::GrowDisk { slot: slot.into(), size },
        _ if disk.is_encrypted() => {
            return Err(Failure::unsupported(path, "an encrypted disk grows only while the VM runs"));
        }
        Some(volume) => Write::GrowVolume { path: volume.path, size },
        None => {
            return Err(Failure::unsupported(path, "a disk outside any pool grows only while the VM runs"));
        }
    };
    draft.growth.push(draft.at.plan(write, format!("grow {slot}")));
    Ok(())
}

/// The capacity of a disk that has `had` and should have `size`. The engine refuses to shrink one.
fn grown(path: &str, had: u64, size: Size) -> Result<u64, Failure> {
    match size.bytes() {
        bytes if bytes > had && !bytes.is_multiple_of(1024) => {
            Err(Failure::invalid(format_args!("{path}.size"), "must be a whole number of KiB"))
        }
        bytes => Ok(bytes.max(had)),
    }
}
