//! Disks: each is a device and a volume of one name, and for those that jobs add, a DataVolume template. A change
//! that a disk which exists cannot follow is refused.

use std::collections::{BTreeMap, BTreeSet};

use vmjobs_engine::{BOOT, BootDisk};
use vmjobs_schemas::{
    Failure, Patch, Size, VmSpec,
    spec::{
        Disk,
        kubevirt::{KubevirtDisk, KubevirtSpec, names},
    },
};

use super::{
    edit::{apply, invalid, unless_empty},
    parts::{Parts, boot_disk, devices, is_bootable, source_of},
};
use crate::{
    kube::Marker,
    kubevirt::{
        model::{
            Claim, ClaimSpec, DataVolume, DiskDevice, Metadata, Named, Opaque, Reference, VirtualMachine,
            Volume, find, put,
        },
        vm::Vm,
    },
};

/// The boot disk of a new VM whose spec calls none `boot`.
const ROOT: &str = "root";
/// CDI's default for the share of a claim that its file system takes.
const USUAL_OVERHEAD: f64 = 0.06;

/// A claim that has to grow.
pub struct Growth {
    pub disk: String,
    pub claim: Claim,
    pub size: Size,
}

/// All that a spec says of a disk that is to be there.
struct Wanted<'a> {
    name: &'a str,
    disk: Disk,
    more: KubevirtDisk,
    /// Whether its image is the spec's own `image`.
    is_boot: bool,
}

pub fn read(vm: &Vm, spec: &mut VmSpec, block: &mut KubevirtSpec) {
    let boot = boot_disk(vm.template()).map(|disk| &disk.name);
    for DiskDevice { name, boot_order, .. } in devices(vm.template()) {
        let parts = Parts::of(vm, name);
        let mut image = parts.image();
        if Some(name) == boot {
            spec.image = image.take();
        }
        let more =
            KubevirtDisk { access_modes: parts.access_modes(), boot_order: Patch::observed(*boot_order) };
        spec.disks.insert(
            name.clone(),
            Disk { size: parts.size(), storage: parts.storage(), image, ..Disk::default() }.into(),
        );
        block.disks.extend(unless_empty(more).map(|more| (name.clone(), more)));
    }
}

pub fn write(
    object: &mut VirtualMachine,
    vm: &Vm,
    spec: &VmSpec,
    block: &KubevirtSpec,
    marker: &Marker,
) -> Result<Vec<Growth>, Failure> {
    let cloud_init = vm.template().cloud_init_volume().map(|volume| &volume.name);
    if let Some(name) = spec.disks.keys().chain(block.disks.keys()).find(|name| Some(*name) == cloud_init) {
        return Err(Failure::invalid(format_args!("spec.disks.{name}"), "this disk belongs to `cloud_init`"));
    }
    let has_boot = spec.disks.contains_key(BOOT) || find(&vm.template().volumes, BOOT).is_some();
    if let Some(disk) = boot_disk(vm.template()).filter(|_| block.disks.contains_key(BOOT) && !has_boot) {
        let why = format_args!("here the boot disk goes by its own name, `{}`", disk.name);
        return Err(Failure::invalid("spec.kubevirt.disks.boot", why));
    }
    let wanted = wanted(vm, spec, block)?;
    for name in spec.disks.iter().filter(|(_, disk)| **disk == Patch::Null).map(|(name, _)| name) {
        detach(object, vm, name);
    }
    let mut growths = Vec::new();
    for wanted in wanted {
        let (name, parts) = (wanted.name, Parts::of(vm, wanted.name));
        if parts.volume.is_none() {
            names::short_name(name).map_err(invalid(format_args!("spec.disks.{name}")))?;
            put_volume(object, name, &parts, Some(wanted.template(vm, marker)?));
        } else {
            wanted.check_origin(&parts)?;
            growths.extend(wanted.grow(object, vm, &parts)?);
        }
        let is_first = boot_disk(object.template()).is_none();
        let disks = &mut object.template_mut().domain.devices.disks;
        let current = find(disks, name).cloned();
        let mut device = current.clone().unwrap_or_else(|| vm.new_disk(name));
        apply(&mut device.boot_order, wanted.more.boot_order.as_ref());
        if is_first && current.is_none() {
            // With no boot order the guest boots from the first disk, which must not be cloud-init's.
            disks.insert(0, device);
        } else {
            put(disks, name, Some(device));
        }
    }
    Ok(growths)
}

pub fn detach(object: &mut VirtualMachine, vm: &Vm, name: &str) {
    put(&mut object.template_mut().domain.devices.disks, name, None);
    put_volume(object, name, &Parts::of(vm, name), None);
}

/// What `disks.boot` stands for, on this VM or on a new one.
pub fn boot_slot(vm: Option<&Vm>, spec: &VmSpec) -> Option<String> {
    match vm.and_then(|vm| Some((vm.template(), boot_disk(vm.template())?))) {
        Some((template, disk)) => {
            (disk.name == BOOT || is_bootable(template, disk)).then(|| disk.name.clone())
        }
        None => Some(first_in_boot_order(spec).unwrap_or(BOOT).to_owned()),
    }
}

fn first_in_boot_order(spec: &VmSpec) -> Option<&str> {
    let listed = spec.boot_order.iter().flatten().find(|name| spec.disks.contains_key(*name));
    let disks = spec.kubevirt.iter().flat_map(|block| &block.disks);
    let numbered = disks.filter_map(|(name, more)| Some((more.boot_order.value()?, name))).min();
    listed.or(numbered.map(|(_, name)| name)).map(String::as_str)
}

/// The disks that the spec speaks of and does not detach, with the one that a new VM should boot from first.
fn wanted<'a>(vm: &'a Vm, spec: &'a VmSpec, block: &'a KubevirtSpec) -> Result<Vec<Wanted<'a>>, Failure> {
    let boot = spec.image.as_ref().map(|_| disk_for_image(vm, spec)).transpose()?;
    let names = spec.disks.keys().chain(block.disks.keys()).map(String::as_str).chain(boot);
    let mut wanted = BTreeMap::new();
    for name in names {
        let (more, is_boot) = (block.disks.get(name).cloned().unwrap_or_default(), Some(name) == boot);
        let disk = spec.disks.get(name).cloned().unwrap_or_default().over(Some(Disk::default()));
        if is_boot && disk.as_ref().is_none_or(|disk| disk.image.is_some() && disk.image != spec.image) {
            let why = "this is the boot disk, which `image` fills";
            return Err(Failure::invalid(format_args!("spec.disks.{name}"), why));
        }
        if let Some(disk) = disk {
            let image = if is_boot { spec.image.clone() } else { disk.image };
            let place = (!is_boot, name != BOOT, name != ROOT, name);
            wanted.insert(place, Wanted { name, disk: Disk { image, ..disk }, more, is_boot });
        } else if more.access_modes.is_some() || more.boot_order.value().is_some() {
            return Err(Failure::invalid(
                format_args!("spec.kubevirt.disks.{name}"),
                "the job detaches this disk",
            ));
        }
    }
    Ok(wanted.into_values().collect())
}

/// The disk that `image` speaks of.
fn disk_for_image<'a>(vm: &'a Vm, spec: &'a VmSpec) -> Result<&'a str, Failure> {
    let only = spec.disks.keys().next().filter(|_| spec.disks.len() == 1).map(String::as_str);
    let usual = [BOOT, ROOT].into_iter().find(|name| spec.disks.contains_key(*name));
    let unnamed = spec.disks.is_empty().then_some(ROOT);
    let disk = boot_disk(vm.template()).map(Named::name).or(first_in_boot_order(spec));
    disk.or(usual).or(only).or(unnamed).ok_or_else(|| {
        Failure::invalid("spec.image", "call the boot disk `boot` or `root`, or give it a `boot_order`")
    })
}

impl Wanted<'_> {
    fn path(&self, field: &str) -> String {
        match field {
            "image" if self.is_boot => "spec.image".to_owned(),
            "access_modes" => format!("spec.kubevirt.disks.{}.{field}", self.name),
            _ => format!("spec.disks.{}.{field}", self.name),
        }
    }

    /// Refuses to change what a disk was made with.
    fn check_origin(&self, parts: &Parts<'_>) -> Result<(), Failure> {
        let (Disk { image, storage, .. }, modes) = (&self.disk, &self.more.access_modes);
        let sorted = |modes: Option<Vec<_>>| modes.map(BTreeSet::from_iter);
        let (field, why) = if image.is_some() && *image != parts.image() {
            ("image", "the disk exists, and keeps its contents; `rebuild` replaces the boot disk")
        } else if storage.is_some() && *storage != parts.storage() {
            ("storage", "a disk stays in its storage class")
        } else if modes.is_some() && sorted(modes.clone()) != sorted(parts.access_modes()) {
            ("access_modes", "these are fixed when the disk is made")
        } else {
            return Ok(());
        };
        Err(Failure::unsupported(self.path(field), why))
    }

    /// The template grows too, since a clone or a restore is made from that.
    fn grow(
        &self,
        object: &mut VirtualMachine,
        vm: &Vm,
        parts: &Parts<'_>,
    ) -> Result<Option<Growth>, Failure> {
        let size = match (self.disk.size, parts.size()) {
            (Some(_), None) => {
                return Err(Failure::unsupported(
                    self.path("size"),
                    "this disk has no claim that could grow",
                ));
            }
            (Some(size), Some(current)) if size > current => size,
            _ => return Ok(None),
        };
        let templates = object.spec.data_volume_templates.iter_mut();
        let own = templates.filter(|template| Some(template.name()) == parts.claim_name());
        own.filter_map(DataVolume::request_mut).for_each(|request| request.set_size(size));
        let size = if parts.has_overhead() { with_overhead(size, vm, self.name) } else { size };
        let claim = parts.claim.filter(|claim| claim.size().is_some_and(|held| held < size));
        // A claim whose growth has failed asks for more than it has, and may not ask for less.
        let size = claim.and_then(|claim| claim.spec.size()).map_or(size, |asked| asked.max(size));
        Ok(claim.map(|claim| Growth { disk: self.name.to_owned(), claim: claim.clone(), size }))
    }

    /// The name is the job's own, so a disk that was detached under the same name is not picked up again.
    fn template(&self, vm: &Vm, marker: &Marker) -> Result<DataVolume, Failure> {
        let mut request = ClaimSpec {
            class: self.disk.storage.clone().unwrap_or_default(),
            access_modes: self.more.access_modes.clone().unwrap_or_default(),
            ..ClaimSpec::default()
        };
        request.set_size(
            self.disk.size.ok_or_else(|| Failure::invalid(self.path("size"), "a new disk needs this"))?,
        );
        let metadata = Metadata::named(marker.name_for(vm.name(), self.name));
        let mut template = DataVolume { metadata, ..DataVolume::default() };
        template.spec.storage = Some(request);
        match &self.disk.image {
            Some(image) => {
                template.spec.source =
                    source_of(image).map_err(|why| Failure::invalid(self.path("image"), why))?;
            }
            None => template.spec.source.blank = Some(Opaque::new()),
        }
        Ok(template)
    }
}

/// The claim that gives a guest this much. KubeVirt takes a share of the whole off again for the file system.
fn with_overhead(size: Size, vm: &Vm, disk: &str) -> Size {
    let volume = vm.boot().and_then(|boot| boot.status.volumes.iter().find(|volume| volume.name == disk));
    let told =
        volume.and_then(|it| it.claim.overhead.parse::<f64>().ok()).filter(|it| (0.0..0.9).contains(it));
    let mib = size.bytes() as f64 / (1.0 - told.unwrap_or(USUAL_OVERHEAD)) / f64::from(1 << 20);
    Size::from_bytes((mib.ceil() as u64).saturating_mul(1 << 20))
}

/// Puts the volume of a new template behind `disk`, or none, in place of what `parts` found.
pub fn put_volume(object: &mut VirtualMachine, disk: &str, parts: &Parts<'_>, template: Option<DataVolume>) {
    let old = parts.volume.and_then(|volume| volume.data_volume.clone()).unwrap_or_default();
    let data_volume = template.as_ref().map(|template| Reference { name: template.name().to_owned(), ..old });
    let volume =
        data_volume.map(|it| Volume { name: disk.to_owned(), data_volume: Some(it), ..Volume::default() });
    put(&mut object.template_mut().volumes, disk, volume);
    match parts.template {
        Some(old) => put(&mut object.spec.data_volume_templates, old.name(), template),
        None => object.spec.data_volume_templates.extend(template),
    }
}

/// The template of the disk that takes the place of `name` in a rebuild: like it, but for what the spec says.
pub fn replacement(vm: &Vm, name: &str, new: BootDisk<'_>, marker: &Marker) -> Result<DataVolume, Failure> {
    let (old, spec) = (Parts::of(vm, name), new.spec.vm());
    let asked = spec.disks.get(name).and_then(Patch::value).cloned().unwrap_or_default();
    let modes = spec.kubevirt.as_ref().and_then(|block| block.disks.get(name)?.access_modes.clone());
    let disk = Disk {
        size: asked.size.or(old.size()),
        storage: asked.storage.or(old.storage()),
        image: Some(new.image.to_owned()),
        ..Disk::default()
    };
    let more = KubevirtDisk { access_modes: modes.or(old.access_modes()), ..KubevirtDisk::default() };
    let mut template = Wanted { name, disk, more, is_boot: true }.template(vm, marker)?;
    if let Some((request, claim)) = template.request_mut().zip(old.claim) {
        request.volume_mode.clone_from(&claim.spec.volume_mode);
    }
    Ok(template)
}

/// `spec` without the access modes that disks were made with, and with nothing of disks that are gone.
pub fn without_origins(vm: &Vm, spec: &VmSpec) -> VmSpec {
    let mut rest = spec.clone();
    if let Some(block) = &mut rest.kubevirt {
        block.disks.retain(|name, more| {
            let exists = find(&vm.template().volumes, name).is_some();
            more.access_modes.take_if(|_| exists);
            exists || spec.disks.contains_key(name)
        });
    }
    rest
}
