//! `rebuild`, `rollback` and `restore_backup`. Google cannot roll a disk back, so all make new disks, which proves their sources,
//! and only then have the instance stopped to swap them in.
//!
//! A new disk gets the old one's settings, or the job is refused. It also holds the old one's id in a label if that
//! is to be deleted, by which a later read finds it for `CleanUp`.

use serde_json::json;
use vmjobs_engine::{BOOT, Backups, BootDisk, Ownership, change};
use vmjobs_schemas::{Code, Failure, Spared, Thing, ThingKind};

use super::{draft::Draft, new_disk};
use crate::gce::{
    fields::disks::Asked,
    model::{
        AttachedDisk, Disk, EncryptionKey, ImagedDisk, JOB_LABEL, Long, REPLACES_LABEL, SavedDisk, Snapshot,
    },
    step::{Collection, Edit, Write},
};

/// A disk to make.
struct Replacement {
    /// The entry that is to attach it.
    entry: AttachedDisk,
    disk: Disk,
    /// The id of the disk whose tags it is to have.
    follows: Option<String>,
}

pub fn rebuild(draft: &mut Draft<'_>, boot: BootDisk<'_>) -> Result<(), Failure> {
    let asked = Asked::of(boot.spec.vm(), BOOT)?;
    let first = AttachedDisk {
        device_name: BOOT.into(),
        boot: true,
        auto_delete: Some(true),
        ..AttachedDisk::default()
    };
    let base = match occupant(draft, &first)? {
        Some((attached, old)) => {
            let has_new_type = asked.disk_type.as_ref().is_some_and(|new| new != old.disk_type.name());
            if has_new_type && old.is_tuned() {
                let why = format_args!(
                    "{} has provisioned performance or a storage pool, which another type would lose",
                    old.name
                );
                return Err(Failure::unsupported(asked.path("storage"), why));
            }
            successor(draft, attached, old)?
        }
        None => Replacement { entry: first, disk: Disk::default(), follows: None },
    };
    let disk = new_disk::from_spec(draft, &asked, base.disk)?;
    replace(draft, vec![Replacement { disk, ..base }], "swap in the new boot disk");
    Ok(())
}

pub fn roll_back(draft: &mut Draft<'_>, name: &str) -> Result<(), Failure> {
    let sets = draft.seen.related.snapshot_sets();
    let gone = || Failure::new(Code::NotFound, format_args!("params.snapshot: {name} was deleted meanwhile"));
    let set = sets.iter().find(|set| set.name == name && set.is_complete()).ok_or_else(gone)?;
    let restored = set.parts.iter().map(|(snapshot, saved)| restored(draft, snapshot, saved));
    let mut replacements = restored.collect::<Result<Vec<_>, _>>()?;
    replacements.sort_by(|one, other| one.entry.device_name.cmp(&other.entry.device_name));
    replace(draft, replacements, &format!("roll back to {name}"));
    Ok(())
}

/// The instance's settings stay as they are, as in a rollback.
pub fn restore(draft: &mut Draft<'_>, backup: &str) -> Result<(), Failure> {
    let image = &Backups::choose(backup, &draft.seen.related.backups)?.image;
    let mut replacements = Vec::new();
    // A read-only disk may be shared, and this instance cannot have changed it.
    for (attached, ImagedDisk(id, disk_type, size_gb)) in
        image.disks().filter(|(it, _)| it.mode != "READ_ONLY")
    {
        if id.is_empty() {
            let why =
                format!("its disk {} was not in the zone; restore it as a new VM", attached.device_name);
            return Err(Failure::unsupported("params.backup", why));
        }
        let disk = Disk { disk_type: draft.place.disk_type(&disk_type), ..Disk::default() };
        let saved = Replacement { entry: attached.without_disk(), disk, follows: None };
        let mut new = in_place_of_occupant(draft, saved, &id)?;
        new.disk.source_machine_image = draft.place.global(&format!("machineImages/{}", image.name)).into();
        new.disk.source_machine_image_disk_device_name.clone_from(&attached.device_name);
        new.disk.size_gb = new.disk.size_gb.max(Long(size_gb));
        replacements
            .push(Replacement { disk: new_disk::named(draft, &new.entry.device_name, new.disk), ..new });
    }
    replace(draft, replacements, &format!("restore {}", image.name));
    if let Some(swap) = draft.plan.steps.last_mut() {
        swap.unseen.push(change("backup", (), &image.name));
    }
    Ok(())
}

/// Deletes the disks that this job has replaced, if they would have gone with the instance.
pub fn clean_up(draft: &mut Draft<'_>) {
    let (disks, marker) = (&draft.seen.related.disks, draft.marker.to_string());
    let (instance, own) = (draft.instance.clone(), draft.place.instance(&draft.instance.name));
    let attached = instance.disks.iter().filter_map(|attached| disks.get(&attached.source));
    for new in attached.filter(|disk| disk.labels.get(JOB_LABEL) == Some(&marker)) {
        let is_replaced = |old: &Disk| new.labels.get(REPLACES_LABEL) == Some(&old.id);
        for (_, old) in disks.iter().filter(|(link, old)| is_replaced(old) && !instance.has_disk(link)) {
            let thing = Thing::new(ThingKind::Disk, &old.name);
            if let Some(user) = old.other_user(&own) {
                draft.plan.spared.push(Spared { thing, reason: format!("{user} also uses it") });
            } else {
                // By its id, so that a late request cannot hit a newer disk of this name.
                let write = Write::Delete { collection: Collection::Disks, name: old.id.clone() };
                draft
                    .push(write, format!("delete the old disk {}", old.name))
                    .destroys
                    .push((thing, Ownership::Sole));
            }
        }
    }
}

fn restored(draft: &mut Draft<'_>, snapshot: &Snapshot, saved: &SavedDisk) -> Result<Replacement, Failure> {
    let disk = Disk { disk_type: draft.place.disk_type(&saved.disk_type), ..saved.settings.clone() };
    let id = &snapshot.source_disk_id;
    let as_saved = Replacement { entry: saved.attachment.without_disk(), disk, follows: Some(id.clone()) };
    let Replacement { entry, mut disk, follows } = in_place_of_occupant(draft, as_saved, id)?;
    disk.source_snapshot = draft.place.global(&format!("snapshots/{}", snapshot.name)).into();
    disk.size_gb = disk.size_gb.max(snapshot.disk_size_gb);
    let key = snapshot.snapshot_encryption_key.as_ref().filter(|key| !key.kms_key_name.is_empty());
    disk.disk_encryption_key = disk.disk_encryption_key.or(key.map(EncryptionKey::for_new_disk));
    if let Some(image) = &saved.image {
        disk.note_image(image);
    }
    let disk = new_disk::named(draft, &entry.device_name, disk);
    Ok(Replacement { entry, disk, follows })
}

/// The disk that brings back the one with this id: as that was `saved`, unless it is still there to go by.
fn in_place_of_occupant(draft: &mut Draft<'_>, saved: Replacement, id: &str) -> Result<Replacement, Failure> {
    match occupant(draft, &saved.entry)? {
        // Settings are not gone back on: a disk that has since been marked to stay, stays.
        Some((attached, old)) if attached.boot || is_in_line(draft, &saved.entry.device_name, old, id) => {
            return successor(draft, attached, old);
        }
        Some((attached, other)) if attached.goes_with_instance() => {
            let reason = "what was saved is another disk, so this one is only detached".into();
            draft.plan.spared.push(Spared { thing: Thing::new(ThingKind::Disk, &other.name), reason });
        }
        _ => {}
    }
    Ok(saved)
}

/// Whether it is the disk with this id, or one that a job restored in that one's place.
fn is_in_line(draft: &Draft<'_>, device: &str, disk: &Disk, id: &str) -> bool {
    let is_restored = !disk.source_snapshot.is_empty() || !disk.source_machine_image.is_empty();
    disk.id == id || is_restored && new_disk::is_made_for(draft, device, disk)
}

/// The disk that is now where `entry` is to go. The boot disk is the one that boots, whatever its device name.
fn occupant<'a>(
    draft: &Draft<'a>,
    entry: &AttachedDisk,
) -> Result<Option<(&'a AttachedDisk, &'a Disk)>, Failure> {
    let seen = draft.seen;
    let all = || seen.instance.iter().flat_map(|instance| &instance.disks);
    let boot_disk = all().find(|attached| attached.boot && entry.boot);
    let Some(attached) =
        boot_disk.or_else(|| all().find(|attached| attached.device_name == entry.device_name))
    else {
        return Ok(None);
    };
    let device = &attached.device_name;
    if attached.boot != entry.boot || attached.is_local_ssd() {
        return Err(Failure::new(
            Code::InvalidState,
            format_args!("vm: another kind of disk has the device name {device}"),
        ));
    }
    match seen.related.disks.get(&attached.source) {
        Some(disk) => Ok(Some((attached, disk))),
        None => Err(Failure::unsupported(
            "vm",
            format_args!("the disk {device} is not in the zone, and cannot be replaced"),
        )),
    }
}

/// A disk like `old`, but for its name and contents.
fn successor(draft: &Draft<'_>, attached: &AttachedDisk, old: &Disk) -> Result<Replacement, Failure> {
    let policy =
        draft.related.with_iam_policy.contains(&attached.source).then_some("an IAM policy of its own");
    if let Some(setting) = old.unrepeatable().or(policy) {
        let why = format_args!("the disk {} has {setting}, which a new one would lack", old.name);
        return Err(Failure::unsupported("vm", why));
    }
    let mut disk = Disk { size_gb: attached.disk_size_gb, ..old.settings() };
    if old.images().next().is_none() {
        disk.description.clone_from(&old.description);
    }
    // One that would have outlived the instance outlives this too.
    if attached.goes_with_instance() {
        disk.labels.insert(REPLACES_LABEL.into(), old.id.clone());
    }
    Ok(Replacement { entry: attached.without_disk(), disk, follows: Some(old.id.clone()) })
}

fn replace(draft: &mut Draft<'_>, replacements: Vec<Replacement>, summary: &str) {
    let mut entries = Vec::new();
    for Replacement { entry, mut disk, follows } in replacements {
        let tags = follows.map(|id| draft.seen.related.tags.get(&id));
        disk.params.resource_manager_tags = tags.flatten().cloned().unwrap_or_default();
        let remark = matches!(tags, Some(None)).then(|| "the old disk's tags could not be read".to_owned());
        let summary = format!("make a new disk for {}", entry.device_name);
        draft.push(Write::insert(Collection::Disks, &disk), summary).remark = remark;
        entries.push(json!(AttachedDisk { source: draft.place.disk(&disk.name), ..entry }));
    }
    draft.while_stopped(|draft| {
        draft.push(Write::edit(Edit::SwapDisks(entries)), summary);
        Vec::new()
    });
}
