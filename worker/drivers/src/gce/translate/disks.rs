//! Attaching, detaching, growing and tuning disks, all of which Google does live.

use serde_json::json;
use vmjobs_engine::BOOT;
use vmjobs_schemas::{Failure, Patch, VmSpec};

use super::{draft::Draft, new_disk};
use crate::gce::{
    fields::disks::{self, Asked},
    model::{AttachedDisk, Disk, Instance, difference},
    step::{Collection, Write},
};

pub fn configure(draft: &mut Draft<'_>, spec: &VmSpec) -> Result<(), Failure> {
    disks::require_one_boot(&draft.instance, spec)?;
    for slot in spec.disks.iter().filter(|(_, disk)| **disk == Patch::Null).map(|(slot, _)| slot) {
        match draft.instance.slot(slot) {
            _ if slot == BOOT => {
                return Err(Failure::invalid("spec.disks.boot", "the boot disk cannot be detached"));
            }
            Some(attached) => {
                let write = Write::DetachDisk { device: slot.clone(), source: attached.source.to_string() };
                draft.push(write, format!("detach disk {slot}"));
            }
            None => require_no_namesake(&draft.instance, slot)?,
        }
    }
    for asked in disks::asked(spec)? {
        match draft.instance.slot(&asked.slot).cloned() {
            Some(attached) => adjust(draft, &asked, &attached)?,
            None if asked.slot != BOOT => add(draft, &asked)?,
            None if asked.describes_a_disk() || asked.source.is_some() || asked.auto_delete.is_some() => {
                return Err(asked.invalid("", "the instance has no boot disk; `rebuild` gives it one"));
            }
            None => {}
        }
    }
    Ok(())
}

/// A disk's own name and its device's are independent. A job that gives the wrong one must not be taken to mean a
/// disk that is new, or gone already.
fn require_no_namesake(instance: &Instance, name: &str) -> Result<(), Failure> {
    let is_namesake =
        |attached: &&AttachedDisk| attached.source.name() == name || attached.device_name == name;
    let why = match instance.disks.iter().find(is_namesake).map(AttachedDisk::slot) {
        None => return Ok(()),
        Some(Some(slot)) => format!("this disk is attached as `{slot}`; call it that"),
        Some(None) => "a spec cannot change the disk of this name".into(),
    };
    Err(Failure::invalid(format_args!("spec.disks.{name}"), why))
}

fn add(draft: &mut Draft<'_>, asked: &Asked) -> Result<(), Failure> {
    require_no_namesake(&draft.instance, &asked.slot)?;
    let (entry, new) = new_disk::attachment(draft, asked)?;
    if let Some(disk) = new {
        // A read finds it only once it is attached.
        draft.push(Write::insert(Collection::Disks, &disk), format!("make disk {}", asked.slot)).traceless =
            true;
    }
    draft.push(Write::AttachDisk { attachment: json!(entry) }, format!("attach disk {}", asked.slot));
    Ok(())
}

fn adjust(draft: &mut Draft<'_>, asked: &Asked, attached: &AttachedDisk) -> Result<(), Failure> {
    let disk = draft.related.disks.get(&attached.source).cloned().unwrap_or_default();
    require_same_disk(draft, asked, attached, &disk)?;
    let slot = &asked.slot;
    // The engine refuses to shrink one.
    if let Some(size_gb) = asked.size_gb.filter(|size_gb| *size_gb > attached.disk_size_gb.0) {
        if !draft.place.has_disk(&attached.source) {
            return Err(asked.invalid("size", "only a disk in the instance's zone can grow"));
        }
        disk.require_usable(&asked.path("size"))?;
        draft.push(
            Write::ResizeDisk { name: attached.source.name().into(), size_gb },
            format!("grow disk {slot}"),
        );
    }
    let mut tuned = disk.clone();
    asked.tune(&mut tuned)?;
    if tuned != disk {
        let write = Write::TuneDisk { name: disk.name.clone(), changes: difference(&disk, &tuned) };
        draft.push(write, format!("limit disk {slot}"));
    }
    if let Some(auto_delete) = asked.auto_delete.filter(|flag| *flag != attached.goes_with_instance()) {
        let write = Write::SetAutoDelete { device: attached.device_name.clone(), auto_delete };
        draft.push(write, format!("set auto_delete of disk {slot}"));
    }
    Ok(())
}

/// Refuses what only another disk could have.
fn require_same_disk(
    draft: &Draft<'_>,
    asked: &Asked,
    attached: &AttachedDisk,
    disk: &Disk,
) -> Result<(), Failure> {
    let image = asked.image.as_deref().map(|image| draft.place.image(image));
    if image.is_some_and(|image| disk.images().all(|held| held != &*image)) {
        let held = disk.images().next().unwrap_or("no image that Google still names");
        let why = format_args!("the disk was made from {held}; only `rebuild` replaces a boot disk");
        Err(Failure::unsupported(asked.path("image"), why))
    } else if asked.disk_type.as_ref().is_some_and(|disk_type| disk_type != disk.disk_type.name()) {
        Err(asked.invalid("storage", "a disk cannot change its type"))
    } else if asked.multi_writer.is_some_and(|flag| flag != disk.multi_writer) {
        Err(asked.invalid("multi_writer", "is fixed when a disk is made"))
    } else if asked.kms_key_name.is_some() && asked.kms_key_name != disk.kms_key() {
        Err(asked.invalid("kms_key_name", "is fixed when a disk is made"))
    } else if asked.source.as_ref().is_some_and(|source| source != attached.source.name()) {
        Err(asked.invalid("source", "another disk is attached there; detach it first"))
    } else {
        Ok(())
    }
}
