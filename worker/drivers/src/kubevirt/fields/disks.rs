//! Disks: each is a disk and a volume of one name, and for those that jobs add, a DataVolume template.
//!
//! Editing a template changes no disk that exists. So what a disk is, is read from its DataVolume and
//! its claim, and a change that they cannot follow is refused.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use url::Url;
use vmjobs_schemas::spec::Disk;
use vmjobs_schemas::spec::kubevirt::{AccessMode, KubevirtDisk, KubevirtSpec, names};
use vmjobs_schemas::{Failure, Patch, Size, VmSpec};

use super::{cloud_init, invalid, unless_empty};
use crate::kube::Marker;
use crate::kube::object::{
    apply_plain, get, given, items, name, named, put_item, put_named, set, text, typed,
};
use crate::kube::quantity::{read_size, write_size};
use crate::kubevirt::vm::Vm;

const DISKS: [&str; 6] = ["spec", "template", "spec", "domain", "devices", "disks"];
const VOLUMES: [&str; 4] = ["spec", "template", "spec", "volumes"];
const TEMPLATES: [&str; 2] = ["spec", "dataVolumeTemplates"];
pub const REQUEST: [&str; 3] = ["resources", "requests", "storage"];

/// The name of the claim behind a volume, which its DataVolume shares.
pub fn claim_name(volume: &Value) -> Option<&str> {
    volume["dataVolume"]["name"].as_str().or(volume["persistentVolumeClaim"]["claimName"].as_str())
}

/// Everything that the cluster holds about one disk. What does not exist is null.
pub struct Parts<'a> {
    pub volume: &'a Value,
    pub template: &'a Value,
    pub data_volume: &'a Value,
    pub claim: &'a Value,
}

impl<'a> Parts<'a> {
    pub fn of(vm: &'a Vm, disk: &str) -> Self {
        let volume = named(get(&vm.object, &VOLUMES), disk).unwrap_or(&Value::Null);
        let claim = claim_name(volume).unwrap_or_default();
        let template = items(get(&vm.object, &TEMPLATES)).iter().find(|template| name(template) == claim);
        Self {
            volume,
            template: template.unwrap_or(&Value::Null),
            data_volume: vm.data_volumes.get(claim).unwrap_or(&Value::Null),
            claim: vm.claims.get(claim).unwrap_or(&Value::Null),
        }
    }

    /// Which of its two ways to ask for storage the template uses.
    fn storage_field(&self) -> &'static str {
        if self.template["spec"]["pvc"].is_null() { "storage" } else { "pvc" }
    }

    /// The template's request, and the claim that came of it.
    fn requests(&self) -> [&'a Value; 2] {
        [&self.template["spec"][self.storage_field()], &self.claim["spec"]]
    }

    /// CDI makes a claim larger than asked, for the file system's sake, so the smaller one counts.
    pub fn size(&self) -> Option<Size> {
        self.requests().into_iter().filter_map(|request| read_size(get(request, &REQUEST))).min()
    }

    pub fn claimed_size(&self) -> Option<Size> {
        read_size(get(&self.claim["spec"], &REQUEST))
    }

    fn storage(&self) -> Option<String> {
        self.requests().into_iter().rev().find_map(|request| given(&request["storageClassName"]))
    }

    fn access_modes(&self) -> Option<Vec<AccessMode>> {
        let modes = |request: &Value| typed(&request["accessModes"]).and_then(unless_empty);
        self.requests().into_iter().rev().find_map(modes)
    }

    fn image(&self) -> Option<String> {
        let source =
            &if self.data_volume.is_null() { self.template } else { self.data_volume }["spec"]["source"];
        given(&source["http"]["url"])
            .or_else(|| given(&source["registry"]["url"]))
            .filter(|url| source_of(url).is_ok())
    }
}

/// The disks that a job can name, in the guest's order.
fn disks(object: &Value) -> impl Iterator<Item = &Value> {
    let volume = |disk: &Value| named(get(object, &VOLUMES), text(&disk["name"]));
    items(get(object, &DISKS)).iter().filter(move |disk| !volume(disk).is_some_and(cloud_init::is_source))
}

/// The disk that comes first in the boot order, or with no such order, in the list.
pub fn boot_disk(object: &Value) -> Option<&str> {
    disks(object).min_by_key(|disk| disk["bootOrder"].as_u64().unwrap_or(u64::MAX))?["name"].as_str()
}

pub fn read(vm: &Vm, spec: &mut VmSpec, block: &mut KubevirtSpec) {
    for disk in disks(&vm.object) {
        let name = text(&disk["name"]);
        let parts = Parts::of(vm, name);
        let mut image = parts.image();
        if Some(name) == boot_disk(&vm.object) {
            spec.image = image.take();
        }
        let more = KubevirtDisk {
            access_modes: parts.access_modes(),
            boot_order: Patch::observed(typed(&disk["bootOrder"])),
        };
        spec.disks
            .insert(name.to_owned(), Disk { size: parts.size(), storage: parts.storage(), image }.into());
        block.disks.extend(unless_empty(more).map(|more| (name.to_owned(), more)));
    }
}

/// Returns the disks whose claims have to grow.
pub fn write(
    object: &mut Value,
    vm: &Vm,
    spec: &VmSpec,
    block: &KubevirtSpec,
    marker: &Marker,
) -> Result<Vec<(String, Size)>, Failure> {
    let mut wanted: BTreeMap<&str, Patch<Disk>> =
        spec.disks.iter().map(|(name, disk)| (&**name, disk.clone())).collect();
    for name in block.disks.keys() {
        if *wanted.entry(name).or_insert(Disk::default().into()) == Patch::Null {
            return Err(Failure::invalid(
                format_args!("kubevirt.disks.{name}"),
                "the job detaches this disk",
            ));
        }
    }
    let boot = spec.image.as_ref().map(|image| Ok((disk_for_image(vm, spec, block)?, image))).transpose()?;
    if let Some((boot, image)) = boot {
        match wanted.entry(boot).or_insert(Disk::default().into()) {
            Patch::Value(disk) if disk.image.as_ref().is_none_or(|own| own == image) => {
                disk.image = Some(image.clone())
            }
            _ => {
                return Err(Failure::invalid(
                    format_args!("disks.{boot}"),
                    "this is the boot disk, which `image` fills",
                ));
            }
        }
    }
    let mut wanted = Vec::from_iter(wanted);
    wanted.sort_by_key(|(name, _)| boot.is_none_or(|(boot, _)| boot != *name));

    let mut grow = Vec::new();
    for (name, disk) in wanted {
        let (parts, more) = (Parts::of(vm, name), block.disks.get(name).cloned().unwrap_or_default());
        if cloud_init::is_source(parts.volume) {
            return Err(Failure::invalid(format_args!("disks.{name}"), "this disk belongs to `cloud_init`"));
        }
        let Patch::Value(disk) = disk else {
            put_named(object, &DISKS, name, None);
            put_volume(object, name, &parts, None);
            continue;
        };
        if parts.volume.is_null() {
            names::short_name(name).map_err(invalid(format_args!("disks.{name}")))?;
            put_volume(object, name, &parts, Some(new_template(vm, name, &disk, &more, marker)?));
        } else {
            grow.extend(change(object, name, &parts, &disk, &more)?.map(|size| (name.to_owned(), size)));
        }
        let device = named(get(object, &DISKS), name).cloned();
        let mut device = device.unwrap_or_else(|| json!({"name": name, "disk": {"bus": "virtio"}}));
        apply_plain(&mut device, &["bootOrder"], more.boot_order.as_ref());
        if boot_disk(object).is_none() {
            // With no boot order the guest boots from the first disk, which must not be cloud-init's.
            let list = [&[device], items(get(object, &DISKS))].concat();
            set(object, &DISKS, list);
        } else {
            put_named(object, &DISKS, name, Some(device));
        }
    }
    Ok(grow)
}

/// The disk that `image` speaks of.
fn disk_for_image<'a>(vm: &'a Vm, spec: &'a VmSpec, block: &'a KubevirtSpec) -> Result<&'a str, Failure> {
    let ordered =
        block.disks.iter().filter_map(|(name, more)| Some((more.boot_order.value()?, name.as_str())));
    let only = spec.disks.keys().next().filter(|_| spec.disks.len() == 1).map(String::as_str);
    let root = (spec.disks.is_empty() || spec.disks.contains_key("root")).then_some("root");
    let disk = boot_disk(&vm.object).or(ordered.min().map(|(_, name)| name)).or(root).or(only);
    disk.ok_or_else(|| Failure::invalid("image", "call the boot disk `root`, or give it a `boot_order`"))
}

/// Checks a job against a disk that exists, and returns the size that its claim has to grow to.
fn change(
    object: &mut Value,
    disk: &str,
    parts: &Parts<'_>,
    wanted: &Disk,
    more: &KubevirtDisk,
) -> Result<Option<Size>, Failure> {
    if wanted.image.is_some() && wanted.image != parts.image() {
        let why =
            format!("the disk `{disk}` exists, and keeps its contents; `rebuild` replaces the boot disk");
        return Err(Failure::unsupported("image", why));
    }
    if wanted.storage.is_some() && wanted.storage != parts.storage() {
        return Err(Failure::unsupported(
            format_args!("disks.{disk}.storage"),
            "a disk stays in its storage class",
        ));
    }
    let sorted = |modes: Option<Vec<AccessMode>>| modes.map(std::collections::BTreeSet::from_iter);
    if more.access_modes.is_some() && sorted(more.access_modes.clone()) != sorted(parts.access_modes()) {
        let path = format!("kubevirt.disks.{disk}.access_modes");
        return Err(Failure::unsupported(path, "these are fixed when the disk is made"));
    }
    let path = format!("disks.{disk}.size");
    match (wanted.size, parts.size()) {
        (Some(_), None) => Err(Failure::unsupported(path, "this disk has no claim that could grow")),
        (Some(size), Some(current)) if size < current => {
            Err(Failure::invalid(path, format_args!("a disk cannot shrink, and this one has {current}")))
        }
        (Some(size), Some(current)) if size > current => {
            if !parts.template.is_null() {
                let mut template = parts.template.clone();
                set(
                    &mut template,
                    &[&["spec", parts.storage_field()], &REQUEST[..]].concat(),
                    write_size(&size),
                );
                put_item(object, &TEMPLATES, |it| name(it) == name(parts.template), Some(template));
            }
            Ok(parts.claimed_size().is_some_and(|claimed| claimed < size).then_some(size))
        }
        _ => Ok(None),
    }
}

/// Puts the volume of a new template behind `disk`, or none, in place of what `parts` found.
pub fn put_volume(object: &mut Value, disk: &str, parts: &Parts<'_>, template: Option<Value>) {
    let volume =
        template.as_ref().map(|template| json!({"name": disk, "dataVolume": {"name": name(template)}}));
    put_named(object, &VOLUMES, disk, volume);
    put_item(
        object,
        &TEMPLATES,
        |it| !parts.template.is_null() && name(it) == name(parts.template),
        template,
    );
}

/// The name is the job's own, so a disk that was detached under the same name is not picked up again.
fn new_template(
    vm: &Vm,
    disk: &str,
    wanted: &Disk,
    more: &KubevirtDisk,
    marker: &Marker,
) -> Result<Value, Failure> {
    let size = wanted
        .size
        .ok_or_else(|| Failure::invalid(format_args!("disks.{disk}.size"), "a new disk needs this"))?;
    let source = wanted.image.as_deref().map_or(Ok(json!({"blank": {}})), source_of)?;
    let mut storage = json!({});
    set(&mut storage, &REQUEST, write_size(&size));
    set(&mut storage, &["storageClassName"], wanted.storage.clone());
    set(&mut storage, &["accessModes"], json!(more.access_modes));
    Ok(
        json!({"metadata": {"name": marker.name_for(vm.name(), disk)}, "spec": {"source": source, "storage": storage}}),
    )
}

/// The template of the disk that takes the place of `disk` in a rebuild: like it, but for what the job says.
pub fn replacement(vm: &Vm, disk: &str, spec: &VmSpec, marker: &Marker) -> Result<Value, Failure> {
    let parts = Parts::of(vm, disk);
    let asked = spec.disks.get(disk).and_then(Patch::value).cloned().unwrap_or_default();
    let modes = spec.kubevirt.as_ref().and_then(|block| block.disks.get(disk)?.access_modes.clone());
    let image = spec.image.clone().ok_or_else(|| Failure::invalid("image", "`rebuild` needs this"))?;
    let wanted = Disk {
        size: asked.size.or(parts.size()),
        storage: asked.storage.or(parts.storage()),
        image: Some(image),
    };
    let more = KubevirtDisk { access_modes: modes.or(parts.access_modes()), ..KubevirtDisk::default() };
    let mut template = new_template(vm, disk, &wanted, &more, marker)?;
    set(&mut template, &["spec", "storage", "volumeMode"], parts.claim["spec"]["volumeMode"].clone());
    Ok(template)
}

fn source_of(image: &str) -> Result<Value, Failure> {
    match Url::parse(image).as_ref().map(|url| (url.scheme(), url.password())) {
        Ok((_, Some(_))) => {
            Err(Failure::invalid("image", "a password in the URL would be visible to every reader of the VM"))
        }
        Ok(("http" | "https", _)) => Ok(json!({"http": {"url": image}})),
        Ok(("docker", _)) => Ok(json!({"registry": {"url": image}})),
        _ => Err(Failure::invalid("image", "expected an https://, http:// or docker:// URL")),
    }
}
