//! `disks`, `gce.disks` and `image`. A disk is a resource of its own, so this only gathers what is asked of each.

use std::{collections::BTreeSet, fmt::Display};

use vmjobs_engine::BOOT;
use vmjobs_schemas::{
    Failure, Patch, Rate, Size, VmSpec,
    spec::{
        self,
        gce::{GceDisk, GceSpec},
    },
};

use super::values::{block, text};
use crate::gce::{
    model::{Disk, Instance, Long},
    seen::Related,
};

/// Google's limit for the largest machines.
const MOST_DISKS: usize = 128;

pub fn show(instance: &Instance, related: &Related, state: &mut VmSpec, gce: &mut GceSpec) {
    for (slot, attached) in instance.slots() {
        let disk = related.disks.get(&attached.source);
        let provisioned = |field: fn(&Disk) -> Long| disk.map(|disk| field(disk).0).filter(|it| *it > 0);
        let portable = spec::Disk {
            size: Some(attached.disk_size_gb.0).filter(|size| *size > 0).map(Size::from_gib),
            storage: disk.and_then(|disk| text(disk.disk_type.name())),
            iops: Patch::observed(
                provisioned(|disk| disk.provisioned_iops).and_then(|it| it.try_into().ok()),
            ),
            bandwidth: Patch::observed(
                provisioned(|disk| disk.provisioned_throughput)
                    .map(|mib| Rate::from_bytes(Size::from_mib(mib).bytes())),
            ),
            image: None,
        };
        let more = GceDisk {
            source: disk.and_then(|disk| text(&disk.name)),
            auto_delete: Some(attached.goes_with_instance()),
            multi_writer: disk.is_some_and(|disk| disk.multi_writer).then_some(true),
            kms_key_name: disk.and_then(Disk::kms_key),
        };
        if !attached.boot || instance.namesake_of_boot().is_none() {
            state.disks.insert(slot.into(), portable.into());
            gce.disks.insert(slot.into(), more);
        }
        if attached.boot {
            state.image = disk.and_then(|disk| disk.images().next()).map(String::from);
        }
    }
}

/// Refuses `boot` where it could also mean the data disk that has this device name.
pub fn require_one_boot(instance: &Instance, spec: &VmSpec) -> Result<(), Failure> {
    let is_named = spec.disks.contains_key(BOOT) || block(spec).disks.contains_key(BOOT);
    instance.namesake_of_boot().filter(|_| is_named).map_or(Ok(()), |other| {
        let other = other.source.name();
        let why = format_args!("this could mean the boot disk, or {other}, whose device is called `boot`");
        Err(Failure::invalid("spec.disks.boot", why))
    })
}

/// All that a spec says of one disk.
pub struct Asked {
    pub slot: String,
    pub size_gb: Option<u64>,
    pub disk_type: Option<String>,
    pub image: Option<String>,
    pub iops: Patch<u64>,
    pub throughput_mib: Patch<u64>,
    pub source: Option<String>,
    pub auto_delete: Option<bool>,
    pub multi_writer: Option<bool>,
    pub kms_key_name: Option<String>,
}

/// The boot disk, and then the other disks that the spec mentions and does not remove.
pub fn asked(spec: &VmSpec) -> Result<Vec<Asked>, Failure> {
    let slots: BTreeSet<_> = spec.disks.keys().chain(block(spec).disks.keys()).map(String::as_str).collect();
    if slots.len() > MOST_DISKS {
        return Err(Failure::invalid("spec.disks", format_args!("an instance has at most {MOST_DISKS}")));
    }
    let others =
        slots.into_iter().filter(|slot| *slot != BOOT && spec.disks.get(*slot) != Some(&Patch::Null));
    [BOOT].into_iter().chain(others).map(|slot| Asked::of(spec, slot)).collect()
}

impl Asked {
    pub fn of(spec: &VmSpec, slot: &str) -> Result<Self, Failure> {
        let spec::Disk { size, storage, mut image, iops, bandwidth } =
            spec.disks.get(slot).and_then(Patch::value).cloned().unwrap_or_default();
        let GceDisk { source, auto_delete, multi_writer, kms_key_name } =
            block(spec).disks.get(slot).cloned().unwrap_or_default();
        if slot == BOOT && spec.image.is_some() {
            if image.is_some() && image != spec.image {
                return Err(Failure::invalid("spec.disks.boot.image", "contradicts `image`"));
            }
            image.clone_from(&spec.image);
        }
        let not_whole =
            || Failure::invalid(format_args!("spec.disks.{slot}.size"), "must be a whole number of GiB");
        let size_gb = size.map(|size| size.whole_gib().ok_or_else(not_whole)).transpose()?;
        if bandwidth.value().is_some_and(|rate| Size::from_bytes(rate.bytes()).whole_mib().is_none()) {
            return Err(Failure::invalid(
                format_args!("spec.disks.{slot}.bandwidth"),
                "must be a whole number of MiB/s",
            ));
        }
        Ok(Self {
            slot: slot.into(),
            iops: iops.map(u64::from),
            throughput_mib: bandwidth.map(|rate| rate.bytes() >> 20),
            size_gb,
            disk_type: storage,
            image,
            source,
            auto_delete,
            multi_writer,
            kms_key_name,
        })
    }

    /// Whether it says what the disk itself is like, and not only how it is attached.
    pub fn describes_a_disk(&self) -> bool {
        self.size_gb.is_some()
            || self.disk_type.is_some()
            || self.image.is_some()
            || self.multi_writer.is_some()
            || self.kms_key_name.is_some()
    }

    /// Gives `disk` the performance that is asked for. Only some types of disk have a figure, and those always do.
    pub fn tune(&self, disk: &mut Disk) -> Result<(), Failure> {
        let kind = disk.disk_type.name().to_owned();
        let is_hyperdisk = kind.starts_with("hyperdisk-");
        for (field, wanted, held, is_tunable) in [
            ("iops", self.iops, &mut disk.provisioned_iops, is_hyperdisk || kind == "pd-extreme"),
            ("bandwidth", self.throughput_mib, &mut disk.provisioned_throughput, is_hyperdisk),
        ] {
            let refuse = |why| Err(Failure::unsupported(self.path(field), why));
            match wanted {
                Patch::Value(_) if !is_tunable => {
                    return refuse("a disk of this type has what its size gives it");
                }
                Patch::Null if held.0 > 0 => return refuse("a disk of this type always has a limit"),
                Patch::Value(wanted) => *held = Long(wanted),
                _ => {}
            }
        }
        Ok(())
    }

    /// The path of one of its fields, from the root of the job.
    pub fn path(&self, field: &str) -> String {
        match field {
            "" => format!("spec.disks.{}", self.slot),
            "image" if self.slot == BOOT => "spec.image".into(),
            "size" | "storage" | "image" | "iops" | "bandwidth" => {
                format!("spec.disks.{}.{field}", self.slot)
            }
            _ => format!("spec.gce.disks.{}.{field}", self.slot),
        }
    }

    pub fn invalid(&self, field: &str, why: impl Display) -> Failure {
        Failure::invalid(self.path(field), why)
    }
}
