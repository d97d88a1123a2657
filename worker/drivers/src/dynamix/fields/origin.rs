//! What a compute is created with, and those fields of it that can never change.

use serde_json::{Map, Value};
use vmjobs_engine::BOOT;
use vmjobs_schemas::{
    Failure, VmSpec,
    spec::dynamix::{DynamixSpec, Network},
};

use super::{
    cloud_init, disks, networks, options, size,
    values::{block, image_id},
};
use crate::dynamix::model::Compute;

/// The part of a spec that the call which creates a compute takes, in the platform's units.
pub struct NewCompute {
    pub cpus: u32,
    pub ram_mb: u64,
    /// `None` for a compute without a boot disk.
    pub image: Option<u64>,
    pub boot_disk_gb: Option<u64>,
    pub sep_id: Option<u64>,
    pub pool: Option<String>,
    pub driver: Option<String>,
    /// `None` for the group's default network.
    pub networks: Option<Vec<Network>>,
    /// By their wire names.
    pub options: Map<String, Value>,
    pub custom_fields: Option<Map<String, Value>>,
    pub userdata: Option<String>,
    pub is: Option<String>,
    pub ipa_type: Option<String>,
}

impl NewCompute {
    pub fn of(spec: &VmSpec) -> Result<Self, Failure> {
        let (block, image) = (block(spec), boot_image(spec)?);
        let needed = |path| Failure::invalid(path, "a new compute needs this");
        let cpus = size::cpus(spec, None)?.ok_or_else(|| needed("spec.cpu.cores"))?;
        let ram_mb = size::ram_mb(spec, None)?.ok_or_else(|| needed("spec.memory"))?;
        if block.without_boot_disk != Some(true) {
            image.ok_or_else(|| needed("spec.image"))?;
        } else if image.is_some() || spec.disks.contains_key(BOOT) || block.sep_id.is_some() {
            let why = "contradicts `image`, `disks.boot` and `sep_id`";
            return Err(Failure::invalid("spec.dynamix.without_boot_disk", why));
        }
        let options = options::wanted_hardware(block).into_iter();
        Ok(Self {
            cpus,
            ram_mb,
            image,
            boot_disk_gb: disks::size_gb(spec, BOOT)?,
            sep_id: block.sep_id,
            pool: boot_pool(spec).cloned(),
            driver: block.compute_driver().map(|driver| driver.to_string()),
            networks: networks::wanted(block),
            options: options.map(|(_, name, value)| (name.into(), value)).collect(),
            custom_fields: block.custom_fields.value().cloned(),
            userdata: cloud_init::userdata(spec)?,
            is: block.is.clone(),
            ipa_type: block.ipa_type.clone(),
        })
    }
}

pub fn show(compute: &Compute, state: &mut VmSpec, block: &mut DynamixSpec) {
    state.image = (compute.image_id != 0).then(|| compute.image_id.to_string());
    block.driver = compute.driver.parse().ok();
    block.without_boot_disk = compute.boot_disk().is_none().then_some(true);
    block.sep_id = compute.boot_disk().map(|disk| disk.sep_id).filter(|id| *id != 0);
    block.storage_policy_id = compute.storage_policy();
}

/// What only creation can set must already be as asked.
pub fn refuse_what_is_fixed(compute: &Compute, spec: &VmSpec) -> Result<(), Failure> {
    let (block, boot, pool) = (block(spec), compute.boot_disk(), boot_pool(spec));
    if boot_image(spec)?.is_some_and(|image| image != compute.image_id) {
        let why =
            format!("the compute was made from image {}; only `rebuild` changes that", compute.image_id);
        return Err(Failure::unsupported("spec.image", why));
    }
    let fixed = [
        ("dynamix.driver", block.compute_driver().is_some_and(|driver| driver.to_string() != compute.driver)),
        (
            "dynamix.without_boot_disk",
            block.without_boot_disk.is_some_and(|without| without != boot.is_none()),
        ),
        ("dynamix.sep_id", block.sep_id.is_some() && block.sep_id != boot.map(|disk| disk.sep_id)),
        (
            "dynamix.storage_policy_id",
            block.storage_policy_id.zip(compute.storage_policy()).is_some_and(|(asked, held)| asked != held),
        ),
        ("disks.boot.storage", pool.is_some() && pool != boot.map(|disk| &disk.pool)),
        ("cloud_init", cloud_init::differs(spec, compute)?),
    ];
    match fixed.iter().find(|(_, differs)| *differs) {
        Some((path, _)) => Err(Failure::unsupported(
            format_args!("spec.{path}"),
            "is fixed when a compute is created, and this one has another value",
        )),
        None => Ok(()),
    }
}

/// The image that a spec gives the boot disk, in either of its two ways.
pub fn boot_image(spec: &VmSpec) -> Result<Option<u64>, Failure> {
    let of_disk = spec.disks.get(BOOT).and_then(|disk| disk.value()?.image.as_ref());
    if of_disk.is_some() && spec.image.is_some() && of_disk != spec.image.as_ref() {
        return Err(Failure::invalid("spec.disks.boot.image", "contradicts `image`"));
    }
    spec.image.as_ref().or(of_disk).map(|image| image_id("image", image)).transpose()
}

fn boot_pool(spec: &VmSpec) -> Option<&String> {
    spec.disks.get(BOOT)?.value()?.storage.as_ref()
}
