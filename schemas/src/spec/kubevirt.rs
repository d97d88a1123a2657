//! What only KubeVirt has.

mod cpus;
pub mod names;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::cpus::Cpus;
use crate::{
    Patch, Problem, Size,
    schema_transforms::{also_spelled, not_resettable},
};

/// What only KubeVirt has.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
    BTreeMap => #[serde(skip_serializing_if = "BTreeMap::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KubevirtSpec {
    /// When the cluster runs the VM.
    pub run_strategy: Option<RunStrategy>,
    /// The VirtualMachine's annotations. A null one is removed.
    pub annotations: BTreeMap<String, Patch<String>>,
    /// Labels for each boot's instance and pod, which Services select by. A null one is removed.
    pub instance_labels: BTreeMap<String, Patch<String>>,
    /// Annotations for each boot's instance and pod. A null one is removed.
    pub instance_annotations: BTreeMap<String, Patch<String>>,
    /// The processor time that the VM gets from its node.
    pub cpu: Patch<CpuResources>,
    /// The memory that the VM gets from its node.
    pub memory: Patch<MemoryResources>,
    /// More about the disks in `disks`.
    pub disks: BTreeMap<String, KubevirtDisk>,
    /// More about the NICs in `nics`.
    pub nics: BTreeMap<String, KubevirtNic>,
}

/// When the cluster runs a VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = also_spelled(&["always", "halted", "manual", "rerun_on_failure", "once"]))]
#[non_exhaustive]
pub enum RunStrategy {
    /// Whenever it is not running, it is started.
    #[serde(alias = "always")]
    Always,
    /// Never.
    #[serde(alias = "halted")]
    Halted,
    /// When told to.
    #[serde(alias = "manual")]
    Manual,
    /// Until its guest shuts down; it is started again after a failure.
    #[serde(alias = "rerun_on_failure")]
    RerunOnFailure,
    /// One time.
    #[serde(alias = "once")]
    Once,
}

/// The processor time that a VM gets from its node.
#[serde_with::apply(Patch => #[serde(skip_serializing_if = "Patch::is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CpuResources {
    /// Whether each of its CPUs has one of the node's to itself.
    pub dedicated: Patch<bool>,
    /// What is reserved for it.
    pub requests: Patch<Cpus>,
    /// The most that it may use.
    pub limits: Patch<Cpus>,
}

/// The memory that a VM gets from its node.
#[serde_with::apply(Patch => #[serde(skip_serializing_if = "Patch::is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MemoryResources {
    /// What is reserved for it.
    pub requests: Patch<Size>,
    /// The most that it may use.
    pub limits: Patch<Size>,
}

/// More about a disk.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KubevirtDisk {
    /// How a new disk may be mounted. By default as its storage class prefers.
    pub access_modes: Option<Vec<AccessMode>>,
    /// Its place among the disks and NICs to boot from, counted from 1.
    #[schemars(range(min = 1))]
    pub boot_order: Patch<u32>,
}

/// How a volume may be mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum AccessMode {
    /// By one node.
    ReadWriteOnce,
    /// By one pod.
    ReadWriteOncePod,
    /// By many nodes, which live migration needs.
    ReadWriteMany,
    /// By many nodes, for reading.
    ReadOnlyMany,
}

/// More about a NIC.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KubevirtNic {
    /// How it joins its network. A new NIC has `masquerade` on the pod network, and else `bridge`.
    pub binding: Option<Binding>,
    /// Where the guest finds it, such as `0000:81:00.1`.
    pub pci_address: Patch<String>,
    /// Its place among the disks and NICs to boot from, counted from 1.
    #[schemars(range(min = 1))]
    pub boot_order: Patch<u32>,
    /// The ports that reach the guest. By default all.
    pub ports: Patch<Vec<Port>>,
}

/// How a NIC joins its network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", try_from = "String")]
#[schemars(!try_from)]
#[non_exhaustive]
pub enum Binding {
    /// Through a Linux bridge.
    Bridge,
    /// Behind NAT, on the pod network only.
    Masquerade,
    /// As a virtual function of the node's NIC, on a Multus network only.
    Sriov,
}

impl TryFrom<String> for Binding {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.as_str() {
            "bridge" => Ok(Self::Bridge),
            "masquerade" => Ok(Self::Masquerade),
            "sriov" => Ok(Self::Sriov),
            "slirp" => {
                Err("KubeVirt dropped `slirp` in v1.3 in favour of its passt binding; use `masquerade` here")
            }
            "genie" => Err(GENIE),
            _ => Err("expected one of: bridge, masquerade, sriov"),
        }
    }
}

/// Why `genie` is refused, wherever a job names it.
pub const GENIE: &str =
    "KubeVirt dropped `genie` in favour of Multus; give a NetworkAttachmentDefinition's name as `network`";

/// A port that reaches the guest.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Port {
    /// Its number.
    #[schemars(range(min = 1))]
    pub port: u16,
    /// TCP by default.
    #[serde(default)]
    pub protocol: Protocol,
    /// A name for Services to refer to.
    pub name: Option<String>,
}

/// A transport protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[schemars(transform = also_spelled(&["tcp", "udp"]))]
#[non_exhaustive]
pub enum Protocol {
    /// TCP.
    #[default]
    #[serde(alias = "tcp")]
    Tcp,
    /// UDP.
    #[serde(alias = "udp")]
    Udp,
}

crate::spelling::display_as_serialized!(RunStrategy, Binding);

/// The labels that KubeVirt sets on an instance, and refuses from anyone else.
const RESERVED_LABELS: [&str; 6] = [
    "kubevirt.io/created-by",
    "kubevirt.io/migrationJobUID",
    "kubevirt.io/nodeName",
    "kubevirt.io/migrationTargetNodeName",
    "kubevirt.io/schedulable",
    "kubevirt.io/install-strategy",
];

impl KubevirtSpec {
    pub(crate) fn validate(&self) -> Result<(), Problem> {
        let within = |field: &'static str| move |problem: Problem| problem.within(field);
        names::annotations(&self.annotations).map_err(within("annotations"))?;
        names::labels(&self.instance_labels).map_err(within("instance_labels"))?;
        names::annotations(&self.instance_annotations).map_err(within("instance_annotations"))?;
        if let Some(label) = RESERVED_LABELS.iter().find(|label| self.instance_labels.contains_key(**label)) {
            return Err(Problem::new("KubeVirt keeps this label for itself")
                .within(label)
                .within("instance_labels"));
        }
        for (name, disk) in &self.disks {
            disk.validate().map_err(|problem| problem.within(name).within("disks"))?;
        }
        for (name, nic) in &self.nics {
            nic.validate().map_err(|problem| problem.within(name).within("nics"))?;
        }
        Ok(())
    }
}

fn counted_from_one(boot_order: Patch<u32>) -> Result<(), Problem> {
    match boot_order {
        Patch::Value(0) => Err(Problem::at("boot_order", "is counted from 1; `null` removes it")),
        _ => Ok(()),
    }
}

impl KubevirtDisk {
    fn validate(&self) -> Result<(), Problem> {
        if self.access_modes.as_ref().is_some_and(Vec::is_empty) {
            return Err(Problem::at("access_modes", "must not be empty"));
        }
        counted_from_one(self.boot_order)
    }
}

impl KubevirtNic {
    fn validate(&self) -> Result<(), Problem> {
        let fits = |(c, shape): (char, char)| if shape == 'x' { c.is_ascii_hexdigit() } else { c == shape };
        let is_address = |text: &str| text.len() == 12 && text.chars().zip("xxxx:xx:xx.x".chars()).all(fits);
        if self.pci_address.value().is_some_and(|address| !is_address(address)) {
            return Err(Problem::at("pci_address", "expected a PCI address such as 0000:81:00.1"));
        }
        if let Some(position) = self.ports.value().into_iter().flatten().position(|port| port.port == 0) {
            return Err(Problem::at("port", "must be between 1 and 65535").within(position).within("ports"));
        }
        counted_from_one(self.boot_order)
    }
}
