//! The state that a job brings about: portable fields, and a typed block for each platform.
//!
//! A [`Patch`] field can be left out, set, or reset with `null`. An `Option` field has no default to
//! go back to, so `null` is refused there.

mod checks;
mod cloud_init;
pub mod dynamix;
mod firewall;
pub mod gce;
pub mod kubevirt;
pub mod libvirt;
pub mod paths;
pub mod pool;
pub mod proxmox;
mod sensitive;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::checks::{each, not_zero};
pub use self::{
    cloud_init::{Address, CloudInit},
    firewall::{Cidr, Direction, Firewall, Ports, Protocol, Rule, RuleAction},
    sensitive::Sensitive,
};
use crate::{
    Name, Patch, Problem, Rate, Size, limits, read, schema_transforms::not_resettable,
    spelling::display_as_serialized,
};

/// The spec of a VM or of a pool, as the job's subject demands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Spec {
    /// For a job with `vm`.
    Vm(Box<VmSpec>),
    /// For a job with `pool`.
    Pool(Box<pool::PoolSpec>),
}

/// A virtual machine.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
    BTreeMap => #[serde(skip_serializing_if = "BTreeMap::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct VmSpec {
    /// The processors that the guest sees.
    pub cpu: Patch<Cpu>,
    /// The guest's memory.
    pub memory: Patch<Size>,
    /// Disks by the platform's slot, such as `scsi0` or `vda`, or as `boot`. A null disk is detached, never destroyed.
    pub disks: BTreeMap<String, Patch<Disk>>,
    /// NICs by the platform's name, such as `net0`. A null NIC is removed.
    pub nics: BTreeMap<String, Patch<Nic>>,
    /// CD drives by the platform's slot, such as `ide3` or `sda`. A null drive is removed.
    pub cdroms: BTreeMap<String, Patch<Cdrom>>,
    /// The disks, CD drives and NICs that the firmware tries, by their names here.
    pub boot_order: Option<Vec<String>>,
    /// What the VM boots with. By default `bios`. It cannot change under an installed system.
    pub firmware: Patch<Firmware>,
    /// Whether it has a TPM 2.0. One that may hold keys cannot be removed.
    pub tpm: Patch<bool>,
    /// What may reach the VM, and what it may send.
    pub firewall: Patch<Firewall>,
    /// What the boot disk of a new or rebuilt VM is made from.
    pub image: Option<String>,
    /// The guest's first-boot settings.
    pub cloud_init: Patch<CloudInit>,
    /// Labels by name. A null label is removed.
    pub labels: BTreeMap<String, Patch<String>>,
    /// Free text.
    pub description: Patch<String>,
    /// Whether the VM starts with its host.
    pub autostart: Patch<bool>,
    /// Whether the VM runs when the job ends.
    pub power: Option<WantedPower>,
    /// What only Proxmox VE has.
    pub proxmox: Option<proxmox::ProxmoxSpec>,
    /// What only libvirt has.
    pub libvirt: Option<libvirt::LibvirtSpec>,
    /// What only KubeVirt has.
    pub kubevirt: Option<kubevirt::KubevirtSpec>,
    /// What only Basis Dynamix has.
    pub dynamix: Option<dynamix::DynamixSpec>,
    /// What only Google Compute Engine has.
    pub gce: Option<gce::GceSpec>,
}

/// The processors that the guest sees: `sockets` × `cores` × `threads` of them.
#[serde_with::apply(Patch => #[serde(skip_serializing_if = "Patch::is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cpu {
    /// Cores in each socket.
    #[schemars(range(min = 1, max = 4096))]
    pub cores: Patch<u32>,
    /// Sockets.
    #[schemars(range(min = 1, max = 4096))]
    pub sockets: Patch<u32>,
    /// Threads on each core.
    #[schemars(range(min = 1, max = 4096))]
    pub threads: Patch<u32>,
    /// The model, by the platform's name for it, such as `host`.
    pub model: Patch<String>,
}

/// A disk. It can grow, and never shrinks.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Disk {
    /// Its capacity.
    pub size: Option<Size>,
    /// The storage, pool or class that a new disk is made in.
    pub storage: Option<String>,
    /// What a new disk is filled from. By default it is empty.
    pub image: Option<String>,
    /// The most reads and writes a second, together. By default there is no limit.
    #[schemars(range(min = 1))]
    pub iops: Patch<u32>,
    /// The most that is read and written, together. By default there is no limit.
    pub bandwidth: Patch<Rate>,
}

/// A CD drive.
#[serde_with::apply(Patch => #[serde(skip_serializing_if = "Patch::is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cdrom {
    /// The ISO image in it. `null` ejects it.
    pub image: Patch<String>,
}

/// What a VM boots with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Firmware {
    /// A BIOS.
    #[default]
    Bios,
    /// UEFI, without Secure Boot.
    Uefi,
    /// UEFI with Secure Boot, and the usual keys enrolled.
    UefiSecure,
}

/// How a disk is kept in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DiskFormat {
    /// It can hold snapshots.
    Qcow2,
    /// Byte for byte.
    Raw,
}

display_as_serialized!(Firmware, DiskFormat);

/// More about a disk that may be a file.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiskFile {
    /// The format that it is made in. By default qcow2, where its storage has that.
    pub format: Option<DiskFormat>,
}

/// A NIC. It keeps its MAC address unless the job gives another.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Nic {
    /// The bridge or network that it is plugged into.
    pub network: Option<String>,
    /// The device that the guest sees, such as `virtio`.
    pub model: Patch<String>,
    /// Its MAC address, as `52:54:00:12:34:56`.
    pub mac: Option<String>,
    /// Its VLAN tag.
    #[schemars(range(min = 1, max = 4094))]
    pub vlan: Patch<u16>,
    /// The most that it sends, and the most that it receives. By default there is no limit.
    pub rate: Patch<Rate>,
    /// Whether its cable is plugged in. By default it is.
    pub connected: Patch<bool>,
    /// The only addresses that it may send from, and then only with its own MAC address. By default any.
    pub allowed_addresses: Patch<BTreeSet<Cidr>>,
}

/// Whether a VM should run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WantedPower {
    /// Started, if it is not.
    Running,
    /// Shut down, if it runs.
    Stopped,
}

impl From<VmSpec> for Spec {
    fn from(spec: VmSpec) -> Self {
        Self::Vm(Box::new(spec))
    }
}

impl From<pool::PoolSpec> for Spec {
    fn from(spec: pool::PoolSpec) -> Self {
        Self::Pool(Box::new(spec))
    }
}

impl Spec {
    /// Reads the spec of a VM, or of a pool. It checks types and nulls, and no rule between fields.
    pub fn read(written: &Value, for_pool: bool) -> Result<Self, Problem> {
        let spec = if for_pool {
            Self::Pool(pool::PoolSpec::read(written)?)
        } else {
            Self::Vm(read::from_value(written)?)
        };
        no_null_was_dropped(written, &spec.to_value())?;
        Ok(spec)
    }

    /// The spec of a VM. It is empty if this is a pool's.
    pub fn vm(&self) -> &VmSpec {
        if let Self::Vm(spec) = self { spec } else { Self::empty(false).vm() }
    }

    /// The spec of a pool. It is empty if this is a VM's.
    pub fn pool(&self) -> &pool::PoolSpec {
        if let Self::Pool(spec) = self { spec } else { Self::empty(true).pool() }
    }

    /// The labels of the VM or pool. `None` where a pool's are absent or null.
    pub fn labels(&self) -> Option<&BTreeMap<String, Patch<String>>> {
        match self {
            Self::Vm(spec) => Some(&spec.labels),
            Self::Pool(spec) => spec.labels.value(),
        }
    }

    pub(crate) fn empty(for_pool: bool) -> &'static Self {
        static VM: LazyLock<Spec> = LazyLock::new(|| VmSpec::default().into());
        static POOL: LazyLock<Spec> = LazyLock::new(|| pool::PoolSpec::default().into());
        if for_pool { &POOL } else { &VM }
    }

    /// The spec as JSON. It holds the spec's secrets.
    pub fn to_value(&self) -> Value {
        serde_json::to_value(self).expect("a spec has only text for keys")
    }
}

/// `null` asks for a change, so where a field cannot take it, it must not pass as "left out".
fn no_null_was_dropped(written: &Value, read: &Value) -> Result<(), Problem> {
    written.as_object().into_iter().flatten().try_for_each(|(name, field)| {
        match (field, read.get(name)) {
            (Value::Null, None) => {
                Err(Problem::new("has no default to go back to; leave it out or give a value"))
            }
            (_, Some(read)) => no_null_was_dropped(field, read),
            (_, None) => Ok(()),
        }
        .map_err(|problem| problem.within(name))
    })
}

impl VmSpec {
    /// Each image that the spec names, with the slot of its disk unless it is the spec's own `image`.
    pub fn images_mut(&mut self) -> impl Iterator<Item = (Option<&str>, &mut String)> {
        let of_disks = self.disks.iter_mut().filter_map(|(slot, disk)| match disk {
            Patch::Value(disk) => Some((Some(slot.as_str()), disk.image.as_mut()?)),
            Patch::Absent | Patch::Null => None,
        });
        self.image.as_mut().map(|image| (None, image)).into_iter().chain(of_disks)
    }

    /// The image in each CD drive that the spec fills, after the drive's slot.
    pub fn media_mut(&mut self) -> impl Iterator<Item = (&str, &mut String)> {
        self.cdroms.iter_mut().filter_map(|(slot, drive)| match drive {
            Patch::Value(Cdrom { image: Patch::Value(image) }) => Some((slot.as_str(), image)),
            _ => None,
        })
    }

    /// Whether it sets or resets the firewall, or a NIC's `allowed_addresses`.
    pub fn names_filters(&self) -> bool {
        let mut nics = self.nics.values().filter_map(Patch::value);
        !self.firewall.is_absent() || nics.any(|nic| !nic.allowed_addresses.is_absent())
    }

    /// Each disk that exists already and that the spec attaches, after its path.
    pub fn attached_disks(&self) -> Vec<(String, String)> {
        let on_gce = self.gce.iter().flat_map(|block| &block.disks);
        let on_gce = on_gce
            .filter_map(|(slot, disk)| Some((format!("gce.disks.{slot}.source"), disk.source.clone()?)));
        let on_dynamix = self.dynamix.iter().filter_map(|block| block.extra_disks.value()).flatten();
        on_gce.chain(on_dynamix.map(|id| ("dynamix.extra_disks".into(), id.to_string()))).collect()
    }

    pub(crate) fn validate(&self) -> Result<(), Problem> {
        if let Some(cpu) = self.cpu.value() {
            for (name, count) in [("cores", cpu.cores), ("sockets", cpu.sockets), ("threads", cpu.threads)] {
                if count.value().is_some_and(|count| !(1..=4096).contains(count)) {
                    return Err(Problem::at(name, "must be between 1 and 4096").within("cpu"));
                }
            }
        }
        not_zero(self.memory.value(), "memory")?;
        each("disks", &self.disks, Disk::validate)?;
        each("cdroms", &self.cdroms, |_| Ok(()))?;
        self.validate_slots()?;
        each("nics", &self.nics, Nic::validate)?;
        each("labels", &self.labels, |_| Ok(()))?;
        let within = |block: &'static str| move |problem: Problem| problem.within(block);
        self.cloud_init.value().map_or(Ok(()), CloudInit::validate).map_err(within("cloud_init"))?;
        self.firewall.value().map_or(Ok(()), Firewall::validate).map_err(within("firewall"))?;
        self.proxmox.iter().try_for_each(|block| block.validate()).map_err(within("proxmox"))?;
        self.libvirt.iter().try_for_each(|block| block.validate()).map_err(within("libvirt"))?;
        self.kubevirt.iter().try_for_each(|block| block.validate()).map_err(within("kubevirt"))?;
        self.dynamix.iter().try_for_each(|block| block.validate()).map_err(within("dynamix"))?;
        self.gce.iter().try_for_each(|block| block.validate()).map_err(within("gce"))
    }

    fn validate_slots(&self) -> Result<(), Problem> {
        if let Some(slot) = self.cdroms.keys().find(|slot| self.disks.contains_key(*slot)) {
            return Err(Problem::new("`disks` names this slot too").within(slot).within("cdroms"));
        }
        let Some(order) = &self.boot_order else { return Ok(()) };
        order
            .iter()
            .try_for_each(|device| device.parse::<Name>().map(drop))
            .map_err(|it| it.within("boot_order"))?;
        if order.is_empty() || BTreeSet::from_iter(order).len() < order.len() {
            return Err(Problem::at("boot_order", "name at least one device, and each only once"));
        }
        Ok(())
    }
}

impl Disk {
    fn validate(&self) -> Result<(), Problem> {
        if self.iops == Patch::Value(0) {
            return Err(Problem::at("iops", "must be at least 1; `null` is no limit"));
        }
        not_zero(self.size.as_ref(), "size")
    }
}

impl Nic {
    fn validate(&self) -> Result<(), Problem> {
        let is_octet = |part: &str| part.len() == 2 && part.chars().all(|c| c.is_ascii_hexdigit());
        if self.mac.as_ref().is_some_and(|mac| mac.len() != 17 || !mac.split(':').all(is_octet)) {
            return Err(Problem::at("mac", "expected a MAC address such as 52:54:00:12:34:56"));
        }
        if self.vlan.value().is_some_and(|tag| !(1..=4094).contains(tag)) {
            return Err(Problem::at("vlan", "must be between 1 and 4094"));
        }
        if self.allowed_addresses.value().is_some_and(|all| all.len() > limits::FIREWALL_RULES) {
            return Err(Problem::at(
                "allowed_addresses",
                format_args!("a NIC may have {} at most", limits::FIREWALL_RULES),
            ));
        }
        Ok(())
    }
}
