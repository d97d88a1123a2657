//! Disks: new ones, growth, attaching and detaching.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::{
        Disk,
        gce::{GceDisk, NAME_RULE, is_resource_name},
    },
};

use super::{draft::Draft, wanted::block};
use crate::gce::{
    instance::{BOOT, FROM_IMAGE, Instance, JOB_LABEL, compact, images_of, items, long, text},
    place::{name_of, path_of},
    steps::{Collection, Write},
};

/// All that a spec says of one disk.
pub struct Asked {
    pub name: String,
    pub size_gb: Option<u64>,
    pub disk: Disk,
    pub more: GceDisk,
}

impl Asked {
    pub fn of(spec: &VmSpec, name: &str) -> Result<Self, Failure> {
        let mut disk = spec.disks.get(name).and_then(Patch::value).cloned().unwrap_or_default();
        let more = block(spec).disks.get(name).cloned().unwrap_or_default();
        if name == BOOT && spec.image.is_some() {
            if disk.image.is_some() && disk.image != spec.image {
                return Err(Failure::invalid("disks.boot.image", "contradicts `image`"));
            }
            disk.image.clone_from(&spec.image);
        }
        let not_whole =
            || Failure::invalid(format_args!("disks.{name}.size"), "must be a whole number of GiB");
        let size_gb = disk.size.map(|size| size.whole_gib().ok_or_else(not_whole)).transpose()?;
        Ok(Self { name: name.into(), size_gb, disk, more })
    }

    fn invalid(&self, field: &str, why: impl std::fmt::Display) -> Failure {
        Failure::invalid(format_args!("disks.{}{field}", self.name), why)
    }
}

/// The disks that the spec mentions and does not remove, the boot disk first.
pub fn asked(spec: &VmSpec) -> Result<Vec<Asked>, Failure> {
    let names: BTreeSet<_> = spec.disks.keys().chain(block(spec).disks.keys()).map(String::as_str).collect();
    // Google's limit for the largest machines.
    if names.len() > 128 {
        return Err(Failure::invalid("disks", "an instance has at most 128"));
    }
    let others =
        names.into_iter().filter(|name| *name != BOOT && spec.disks.get(*name) != Some(&Patch::Null));
    [BOOT].into_iter().chain(others).map(|name| Asked::of(spec, name)).collect()
}

/// A disk that this job makes, but for its size and source. The name is the same in every round of planning.
pub fn new_disk(draft: &Draft<'_>, device: &str, kind: Option<&str>, image: Option<&str>) -> Value {
    let marker = draft.request.marker;
    let stem = format!("{}-{device}", draft.instance.name());
    let unique = uuid::Uuid::new_v5(&marker, device.as_bytes()).as_fields().0;
    compact(json!({
        "name": format!("{}-{unique:08x}", &stem[..stem.floor_char_boundary(54)]),
        "type": kind.map(|kind| draft.place.zonal(&format!("diskTypes/{kind}"))),
        "description": image.map(|image| format!("{FROM_IMAGE}{image}")),
        "labels": {JOB_LABEL: marker},
    }))
}

/// The disk that `asked` describes, for `disks.insert`.
pub fn from_spec(draft: &Draft<'_>, asked: &Asked) -> Result<Value, Failure> {
    if !is_resource_name(&asked.name) {
        return Err(asked.invalid("", NAME_RULE));
    }
    if asked.disk.storage.as_deref().is_some_and(|kind| !is_resource_name(kind)) {
        return Err(asked.invalid(".storage", "expected a disk type such as pd-balanced"));
    }
    let image = asked.disk.image.as_deref().map(|image| draft.place.image(image));
    match (&image, asked.size_gb) {
        (None, _) if asked.name == BOOT => {
            return Err(Failure::invalid("image", "a new boot disk needs this"));
        }
        (None, None) => return Err(asked.invalid(".size", "a new disk needs this")),
        _ => {}
    }
    let mut disk = new_disk(draft, &asked.name, asked.disk.storage.as_deref(), image.as_deref());
    disk["sourceImage"] = json!(image);
    disk["sizeGb"] = json!(asked.size_gb.map(|size| size.to_string()));
    disk["multiWriter"] = json!(asked.more.multi_writer.filter(|shared| *shared));
    Ok(compact(disk))
}

/// The entry that attaches a disk which the instance lacks, and the disk itself if it has to be made.
pub fn attachment(draft: &Draft<'_>, asked: &Asked) -> Result<(Value, Option<Value>), Failure> {
    let (name, new) = match &asked.more.source {
        Some(_) if asked.disk != Disk::default() || asked.more.multi_writer.is_some() => {
            return Err(
                asked.invalid("", "`source` attaches a disk as it is; leave out its size, storage and image")
            );
        }
        Some(existing) => (existing.clone(), None),
        None => from_spec(draft, asked).map(|disk| (text(&disk, "name").into(), Some(disk)))?,
    };
    let auto_delete = asked.more.auto_delete.unwrap_or(new.is_some());
    Ok((
        json!({"deviceName": asked.name, "boot": asked.name == BOOT, "autoDelete": auto_delete, "source": draft.place.disk(&name)}),
        new,
    ))
}

/// How a disk is attached, whichever disk it is.
pub fn entry_of(attached: &Value) -> Value {
    compact(
        ["deviceName", "boot", "autoDelete", "interface"]
            .into_iter()
            .map(|field| (field, attached[field].clone()))
            .collect(),
    )
}

/// Makes `instance` show a disk under the entry's device name, in place of any that is there.
pub fn put(instance: &mut Instance, attachment: &Value, new: Option<&Value>) {
    let (mut entry, source) = (attachment.clone(), text(attachment, "source"));
    let disk = new.cloned().unwrap_or_else(|| json!({"name": name_of(source)}));
    // This is where the table of API versions looks for it.
    entry["initializeParams"] = json!({"multiWriter": disk["multiWriter"]});
    entry["diskSizeGb"] = disk["sizeGb"].clone();
    instance.disks.insert(source.into(), disk);
    let others =
        items(&instance.raw["disks"]).iter().filter(|other| other["deviceName"] != attachment["deviceName"]);
    instance.raw["disks"] = others.cloned().chain([entry]).collect();
}

pub fn plan(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let spec = draft.spec;
    for name in spec.disks.iter().filter(|(_, disk)| **disk == Patch::Null).map(|(name, _)| name) {
        if name == BOOT {
            return Err(Failure::invalid("disks.boot", "the boot disk cannot be detached"));
        }
        if let Some(attached) = draft.instance.attachment(name).cloned() {
            let write =
                Write::DetachDisk { device: name.clone(), source: path_of(text(&attached, "source")).into() };
            draft.change(write, format!("detach disk {name}"), |instance| {
                instance.raw["disks"] = items(&instance.raw["disks"])
                    .iter()
                    .filter(|other| **other != attached)
                    .cloned()
                    .collect();
            });
        }
    }
    for asked in asked(spec)? {
        match draft.instance.attachment(&asked.name).cloned() {
            Some(attached) => adjust(draft, &asked, &attached)?,
            None if asked.name == BOOT && asked.disk == Disk::default() => {}
            None if asked.name == BOOT => {
                return Err(asked.invalid("", "the instance has no boot disk; `rebuild` gives it one"));
            }
            None => {
                let (attachment, new) = attachment(draft, &asked)?;
                if let Some(body) = new.clone() {
                    draft.push(
                        Write::Insert { collection: Collection::Disks, body },
                        format!("make disk {}", asked.name),
                    );
                }
                let write = Write::AttachDisk { attachment: attachment.clone() };
                draft.change(write, format!("attach disk {}", asked.name), |instance| {
                    put(instance, &attachment, new.as_ref())
                });
            }
        }
    }
    Ok(())
}

fn adjust(draft: &mut Draft<'_>, asked: &Asked, attached: &Value) -> Result<(), Failure> {
    let disk = draft.instance.disk(attached).cloned().unwrap_or_default();
    let (name, device) = (&asked.name, text(attached, "deviceName"));
    let image = asked.disk.image.as_deref().map(|image| draft.place.image(image));
    if image.is_some_and(|image| images_of(&disk).all(|held| held != image)) {
        let held = images_of(&disk).next().unwrap_or("no image that Google still names");
        return Err(match name.as_str() {
            BOOT => Failure::invalid(
                "image",
                format_args!("the boot disk was made from {held}; only `rebuild` changes that"),
            ),
            _ => asked.invalid(".image", format_args!("the disk was made from {held}")),
        });
    }
    if asked.disk.storage.as_ref().is_some_and(|kind| kind != name_of(text(&disk, "type"))) {
        return Err(asked.invalid(".storage", "a disk cannot change its type"));
    }
    if asked.more.multi_writer.is_some_and(|shared| shared != (disk["multiWriter"] == true)) {
        return Err(Failure::invalid(
            format_args!("gce.disks.{name}.multi_writer"),
            "is fixed when a disk is made",
        ));
    }
    if asked.more.source.as_ref().is_some_and(|source| source != text(&disk, "name")) {
        return Err(Failure::invalid(
            format_args!("gce.disks.{name}.source"),
            "another disk is attached there; detach it first",
        ));
    }
    let set = |field: &'static str, value: Value| {
        move |instance: &mut Instance| {
            let entries = instance.raw["disks"].as_array_mut().into_iter().flatten();
            entries
                .filter(|entry| entry["deviceName"] == device)
                .for_each(|entry| entry[field] = value.clone());
        }
    };
    let held_gb = long(&attached["diskSizeGb"]).unwrap_or_default();
    match asked.size_gb {
        Some(size_gb) if size_gb < held_gb => {
            return Err(asked.invalid(".size", format_args!("the disk has {held_gb}GiB, and cannot shrink")));
        }
        Some(size_gb) if size_gb > held_gb && disk.is_null() => {
            return Err(asked.invalid(".size", "only a disk in the instance's zone can grow"));
        }
        Some(size_gb) if size_gb > held_gb => {
            let write = Write::ResizeDisk { name: text(&disk, "name").into(), size_gb };
            draft.change(write, format!("grow disk {name}"), set("diskSizeGb", size_gb.to_string().into()));
        }
        _ => {}
    }
    if let Some(auto_delete) = asked.more.auto_delete.filter(|flag| *flag != (attached["autoDelete"] == true))
    {
        let write = Write::SetAutoDelete { device: device.into(), auto_delete };
        draft.change(write, format!("set auto_delete of disk {name}"), set("autoDelete", auto_delete.into()));
    }
    Ok(())
}
