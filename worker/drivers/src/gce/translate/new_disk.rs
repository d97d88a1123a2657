//! The disks that a job makes, and the entries that attach them.

use uuid::Uuid;
use vmjobs_engine::BOOT;
use vmjobs_schemas::{
    Code, Failure,
    spec::gce::{NAME_RULE, is_resource_name},
};

use super::draft::Draft;
use crate::gce::{
    fields::disks::Asked,
    model::{AttachedDisk, Disk, EncryptionKey, JOB_LABEL, Long},
};

/// Names a disk, and labels it as this job's. The name is the same each time that the op is translated.
pub fn named(draft: &Draft<'_>, device: &str, mut disk: Disk) -> Disk {
    let unique = Uuid::new_v5(&draft.marker, device.as_bytes()).as_fields().0;
    disk.name = format!("{}-{unique:08x}", stem(draft, device));
    disk.labels.insert(JOB_LABEL.into(), draft.marker.to_string());
    disk
}

/// Whether some job made it for this device of this instance.
pub fn is_made_for(draft: &Draft<'_>, device: &str, disk: &Disk) -> bool {
    let is_so_named = disk.name.rsplit_once('-').is_some_and(|(start, _)| start == stem(draft, device));
    is_so_named && disk.labels.contains_key(JOB_LABEL)
}

fn stem(draft: &Draft<'_>, device: &str) -> String {
    let mut stem = format!("{}-{device}", draft.instance.name);
    stem.truncate(stem.floor_char_boundary(54));
    stem
}

/// The disk that `asked` describes. What that leaves out is as in `disk`.
pub fn from_spec(draft: &Draft<'_>, asked: &Asked, mut disk: Disk) -> Result<Disk, Failure> {
    if !is_resource_name(&asked.slot) {
        return Err(asked.invalid("", NAME_RULE));
    }
    if let Some(disk_type) = &asked.disk_type {
        if !is_resource_name(disk_type) {
            return Err(asked.invalid("storage", "expected a disk type such as pd-balanced"));
        }
        disk.disk_type = draft.place.disk_type(disk_type);
    }
    disk.size_gb = asked.size_gb.map_or(disk.size_gb, Long);
    disk.multi_writer = asked.multi_writer.unwrap_or(disk.multi_writer);
    asked.tune(&mut disk)?;
    if let Some(kms_key_name) = asked.kms_key_name.clone().filter(|key| Some(key) != disk.kms_key().as_ref())
    {
        disk.disk_encryption_key = Some(EncryptionKey { kms_key_name, ..EncryptionKey::default() });
    }
    match asked.image.as_deref().map(|image| draft.place.image(image)) {
        None if asked.slot == BOOT => return Err(asked.invalid("image", "a new boot disk needs this")),
        None if disk.size_gb.0 == 0 => return Err(asked.invalid("size", "a new disk needs this")),
        None => {}
        Some(link) => {
            match draft.related.images.get(&link) {
                Some(None) => return Err(missing(asked, "image", &link)),
                Some(Some(image)) if (1..image.disk_size_gb.0).contains(&disk.size_gb.0) => {
                    return Err(
                        asked.invalid("size", format_args!("the image needs {}GiB", image.disk_size_gb.0))
                    );
                }
                _ => {}
            }
            disk.note_image(&link);
            disk.source_image = link;
        }
    }
    Ok(named(draft, &asked.slot, disk))
}

/// The entry that attaches a disk which the instance lacks, and the disk itself if it has to be made.
pub fn attachment(draft: &Draft<'_>, asked: &Asked) -> Result<(AttachedDisk, Option<Disk>), Failure> {
    let (name, new) = match &asked.source {
        Some(name) => require_attachable(draft, asked, name).map(|()| (name.clone(), None))?,
        None => from_spec(draft, asked, Disk::default()).map(|disk| (disk.name.clone(), Some(disk)))?,
    };
    let entry = AttachedDisk {
        device_name: asked.slot.clone(),
        boot: asked.slot == BOOT,
        auto_delete: Some(asked.auto_delete.unwrap_or(new.is_some())),
        source: draft.place.disk(&name),
        ..AttachedDisk::default()
    };
    Ok((entry, new))
}

fn require_attachable(draft: &Draft<'_>, asked: &Asked, name: &str) -> Result<(), Failure> {
    if asked.describes_a_disk() {
        return Err(
            asked.invalid("", "`source` attaches a disk as it is; leave out its size, storage and image")
        );
    }
    let link = draft.place.disk(name);
    if let Some(attached) = draft.instance.disks.iter().find(|attached| attached.source == link) {
        let slot = attached.slot().unwrap_or(&attached.device_name);
        return Err(asked.invalid("source", format_args!("{name} is attached already, as `{slot}`")));
    }
    let disk = draft.related.disks.get(&link).ok_or_else(|| missing(asked, "source", name))?;
    disk.require_usable(&asked.path("source"))?;
    let may_be_shared = disk.multi_writer || disk.access_mode.ends_with("_MANY");
    match disk.other_user(&draft.place.instance(&draft.instance.name)).filter(|_| !may_be_shared) {
        Some(user) => Err(Failure::new(
            Code::InvalidState,
            format_args!("{}: {user} uses {name}", asked.path("source")),
        )),
        None => Ok(()),
    }
}

fn missing(asked: &Asked, field: &str, name: &str) -> Failure {
    Failure::new(Code::NotFound, format_args!("{}: {name} does not exist", asked.path(field)))
}
