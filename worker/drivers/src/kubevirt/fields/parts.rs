//! What a disk is. Editing a template changes no disk that exists, so its DataVolume and its claim come first.

use url::Url;
use vmjobs_schemas::Size;
use vmjobs_schemas::spec::kubevirt::AccessMode;

use super::edit::unless_empty;
use crate::kube::Marker;
use crate::kubevirt::model::{
    Claim, ClaimSpec, DataVolume, DiskDevice, Download, InstanceSpec, Source, Volume, find, given,
};
use crate::kubevirt::vm::Vm;

/// Everything that the cluster holds about one disk.
pub struct Parts<'a> {
    pub volume: Option<&'a Volume>,
    pub template: Option<&'a DataVolume>,
    pub data_volume: Option<&'a DataVolume>,
    pub claim: Option<&'a Claim>,
}

impl<'a> Parts<'a> {
    pub fn of(vm: &'a Vm, disk: &str) -> Self {
        let volume = find(&vm.template().volumes, disk);
        let claim = volume.and_then(Volume::claim_name);
        Self {
            volume,
            template: claim.and_then(|claim| find(&vm.object.spec.data_volume_templates, claim)),
            data_volume: claim.and_then(|claim| vm.data_volumes.get(claim)),
            claim: claim.and_then(|claim| vm.claims.get(claim)),
        }
    }

    pub fn claim_name(&self) -> Option<&'a str> {
        self.volume?.claim_name()
    }

    /// The claim, and the template's request that it came of.
    fn requests(&self) -> impl Iterator<Item = &'a ClaimSpec> {
        self.claim.map(|claim| &claim.spec).into_iter().chain(self.template.and_then(DataVolume::request))
    }

    /// CDI makes a claim larger than asked, for the file system's sake, so the smaller one counts.
    pub fn size(&self) -> Option<Size> {
        let asked = self.template.and_then(DataVolume::request).and_then(ClaimSpec::size);
        self.claim.and_then(Claim::size).into_iter().chain(asked).min()
    }

    /// Whether the disk's size is the guest's, with room for a file system on top. Otherwise it is the claim's.
    pub fn has_overhead(&self) -> bool {
        self.template.is_some_and(|template| template.spec.storage.is_some())
            && self.claim.is_some_and(|claim| claim.spec.volume_mode != "Block")
    }

    pub fn storage(&self) -> Option<String> {
        self.requests().find_map(|request| given(&request.class))
    }

    pub fn access_modes(&self) -> Option<Vec<AccessMode>> {
        self.requests().find_map(|request| unless_empty(request.access_modes.clone()))
    }

    pub fn image(&self) -> Option<String> {
        let source = &self.data_volume.or(self.template)?.spec.source;
        let url = &source.http.as_ref().or(source.registry.as_ref())?.url;
        source_of(url).is_ok().then(|| url.clone())
    }
}

/// The disks that a job can name, in the guest's order.
pub fn devices(template: &InstanceSpec) -> impl Iterator<Item = &DiskDevice> {
    let cloud_init = template.cloud_init_volume().map(|volume| &volume.name);
    template.domain.devices.disks.iter().filter(move |disk| Some(&disk.name) != cloud_init)
}

/// The disk that comes first in the boot order, or with no such order, in the list. A CD-ROM is never it.
pub fn boot_disk(template: &InstanceSpec) -> Option<&DiskDevice> {
    devices(template)
        .filter(|disk| disk.cdrom.is_none())
        .min_by_key(|disk| disk.boot_order.unwrap_or(u32::MAX))
}

/// Whether the boot disk is one that this job made.
pub fn has_new_boot_disk(vm: &Vm, marker: &Marker) -> bool {
    let is_new = |disk| Parts::of(vm, disk).claim_name() == Some(&marker.name_for(vm.name(), disk));
    boot_disk(vm.template()).is_some_and(|disk| is_new(&disk.name))
}

/// Whether the firmware would try this disk. Once any device has a place in the boot order, it tries no other.
pub fn is_bootable(template: &InstanceSpec, disk: &DiskDevice) -> bool {
    let devices = &template.domain.devices;
    let is_ordered = devices.disks.iter().any(|disk| disk.boot_order.is_some())
        || devices.interfaces.iter().any(|interface| interface.boot_order.is_some());
    disk.boot_order.is_some() || !is_ordered
}

/// Where a DataVolume gets `image` from. An error says what is wrong with it.
pub fn source_of(image: &str) -> Result<Source, &'static str> {
    let download = Some(Download { url: image.to_owned(), ..Download::default() });
    match Url::parse(image).as_ref().map(|url| (url.scheme(), url.password())) {
        Ok((_, Some(_))) => Err("a password in the URL would be visible to every reader of the VM"),
        Ok(("http" | "https", _)) => Ok(Source { http: download, ..Source::default() }),
        Ok(("docker", _)) => Ok(Source { registry: download, ..Source::default() }),
        _ => Err("expected an https://, http:// or docker:// URL"),
    }
}
