//! What only Proxmox VE has.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DiskFile;
use crate::{Patch, Problem, schema_transforms::not_resettable, spelling::display_as_serialized};

/// What only Proxmox VE has.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
    BTreeMap => #[serde(skip_serializing_if = "BTreeMap::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProxmoxSpec {
    /// Renames the VM, or names a new one that `vm` gives by id. No other VM may have the name.
    pub name: Option<String>,
    /// The resource pool that a new VM joins.
    pub pool: Option<String>,
    /// More about the processors.
    pub cpu: Patch<ProxmoxCpu>,
    /// Whether the VM and its disks are protected from removal.
    pub protection: Patch<bool>,
    /// Whether the guest runs the QEMU agent, which reports its addresses.
    pub agent: Patch<bool>,
    /// What may be added and removed while the VM runs. By default network, disk and usb.
    pub hotplug: Patch<BTreeSet<Hotplug>>,
    /// Whether it has a serial port, for a console. A VM that is made from nothing gets one unless this is false.
    pub serial: Patch<bool>,
    /// More about the disks, by their slots.
    pub disks: BTreeMap<String, DiskFile>,
    /// The kind of system that a new VM is tuned for, such as `l26` or `win11`.
    pub os_type: Option<String>,
}

/// The processor settings that only Proxmox VE has.
#[serde_with::apply(Patch => #[serde(skip_serializing_if = "Patch::is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProxmoxCpu {
    /// The guest's architecture. Only `root@pam`, logged in by password, can change it.
    pub architecture: Patch<Architecture>,
    /// Flags to turn on or off, each with its sign, such as `+aes` or `-pcid`. The list is replaced whole.
    pub flags: Patch<Vec<String>>,
    /// How many of the `sockets` × `cores` processors are plugged in. By default all.
    #[schemars(range(min = 1))]
    pub hotplugged: Patch<u32>,
    /// The most host processors' worth of time that the VM may use. 0, the default, is no limit.
    #[schemars(range(min = 0, max = 128))]
    pub limit: Patch<f64>,
    /// Whether the guest sees NUMA nodes.
    pub numa: Patch<bool>,
    /// The VM's weight against other VMs. By default 100.
    #[schemars(range(min = 1, max = 262_144))]
    pub units: Patch<u32>,
    /// The host processors to run on, such as `0,5,8-11`. Only `root@pam`, logged in by password, can
    /// change it.
    pub affinity: Patch<String>,
}

/// A processor architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Architecture {
    /// 64-bit Intel and AMD.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
}

/// Something that can change while a VM runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Hotplug {
    /// NICs.
    Network,
    /// SCSI and VirtIO disks.
    Disk,
    /// USB devices.
    Usb,
    /// Memory. It needs `cpu.numa`.
    Memory,
    /// The number of `cpu.hotplugged` processors.
    Cpu,
    /// The cloud-init image.
    Cloudinit,
}

display_as_serialized!(Architecture, Hotplug);

impl ProxmoxSpec {
    pub(crate) fn validate(&self) -> Result<(), Problem> {
        self.cpu.value().map_or(Ok(()), ProxmoxCpu::validate).map_err(|problem| problem.within("cpu"))
    }
}

impl ProxmoxCpu {
    fn validate(&self) -> Result<(), Problem> {
        let mut named = BTreeSet::new();
        for flag in self.flags.value().into_iter().flatten() {
            let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            let name = flag.strip_prefix(['+', '-']);
            let Some(name) = name.filter(|name| !name.is_empty() && name.chars().all(allowed)) else {
                return Err(Problem::at("flags", "each flag is a sign and a name, such as +aes or -pcid"));
            };
            if !named.insert(name) {
                return Err(Problem::at("flags", "a flag is given twice"));
            }
        }
        if self.hotplugged == Patch::Value(0) {
            return Err(Problem::at("hotplugged", "must be at least 1; null plugs in all"));
        }
        if self.limit.value().is_some_and(|limit| !(0.0..=128.0).contains(limit)) {
            return Err(Problem::at("limit", "must be between 0 and 128"));
        }
        if self.units.value().is_some_and(|units| !(1..=262_144).contains(units)) {
            return Err(Problem::at("units", "must be between 1 and 262144"));
        }
        if self.affinity.value().is_some_and(|affinity| cpu_set(affinity).is_none()) {
            return Err(Problem::at("affinity", "expected host processors, such as 0,5,8-11"));
        }
        Ok(())
    }
}

/// The processors that a list such as `0,5,8-11` names, as the fewest ranges in ascending order.
pub fn cpu_set(list: &str) -> Option<Vec<RangeInclusive<u16>>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some((first.trim().parse::<u16>().ok()?, last.trim().parse().ok()?)).filter(|(a, b)| a <= b)
    };
    let mut ranges = Vec::<RangeInclusive<u16>>::new();
    for (first, last) in list.split(',').map(range).collect::<Option<BTreeSet<_>>>()? {
        match ranges.last_mut().filter(|before| first <= before.end().saturating_add(1)) {
            Some(before) => *before = *before.start()..=last.max(*before.end()),
            None => ranges.push(first..=last),
        }
    }
    Some(ranges)
}
