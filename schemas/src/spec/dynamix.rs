//! What only Basis Dynamix has. Names are the vendor's.

use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Name, Patch, Problem,
    schema_transforms::{also_named, not_resettable},
    spelling::display_as_serialized,
};

/// The most data disks that a compute can have.
pub const MAX_DATA_DISKS: usize = 12;
/// The most networks that a compute can be in.
pub const MAX_NETWORKS: usize = 8;

/// What only Basis Dynamix has. A list is the whole set: what it lacks is removed, and `null` empties it.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DynamixSpec {
    /// A new name for the compute.
    pub name: Option<Name>,
    /// Its resource group. By default the target's first.
    pub rg_id: Option<u64>,
    /// The virtualization driver. Fixed at creation.
    pub driver: Option<ComputeDriver>,
    /// Another way to say `driver: SVA_KVM_X86`.
    pub stateless: Option<bool>,
    /// Create it with no boot disk, and stopped.
    pub without_boot_disk: Option<bool>,
    /// The storage endpoint of the boot disk. Fixed at creation.
    pub sep_id: Option<u64>,
    /// The storage policy of its disks, on platform 4.6 and later. Fixed at creation. By default the target's.
    pub storage_policy_id: Option<u64>,
    /// The system's name. Fixed at creation, and never read back.
    pub is: Option<String>,
    /// The compute's purpose. Fixed at creation, and never read back.
    pub ipa_type: Option<String>,
    /// Edits to the VM's XML, replaced as a whole.
    pub custom_fields: Patch<Map<String, Value>>,
    /// Existing disks to attach, by id. Those made through `disks` are not part of this set.
    #[schemars(length(max = 12))]
    pub extra_disks: Patch<Vec<u64>>,
    /// The networks that it is in. Only `null` takes it out of all of them.
    #[schemars(length(max = 8))]
    pub networks: Patch<Vec<Network>>,
    /// PCI devices passed through to it, by id.
    pub pci_devices: Patch<Vec<u64>>,
    /// The image in its CD drive.
    pub cd: Patch<Cd>,
    /// The label that other computes' rules can refer to.
    pub affinity_label: Patch<String>,
    /// Where it should run.
    pub affinity_rules: Patch<Vec<AffinityRule>>,
    /// Where it should not run.
    pub anti_affinity_rules: Patch<Vec<AffinityRule>>,
    /// Ports of its ViNS's gateway that lead to it.
    pub port_forwarding: Patch<Vec<PortForward>>,
    /// Who has been given access to it.
    pub user_access: Patch<Vec<UserAccess>>,
    /// Whether it stays on its present host.
    pub pin_to_stack: Patch<bool>,
    /// How it is aligned with the host's NUMA nodes.
    pub numa_affinity: Patch<NumaAffinity>,
    /// Whether it runs on dedicated cores.
    pub cpu_pin: Patch<bool>,
    /// Whether its memory is in huge pages.
    pub hp_backed: Patch<bool>,
    /// The emulated chipset.
    pub chipset: Patch<Chipset>,
    /// A disabled compute is stopped, and cannot be started.
    pub enabled: Patch<bool>,
}

/// The virtualization driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ComputeDriver {
    /// An ordinary compute.
    #[serde(rename = "KVM_X86")]
    Kvm,
    /// A stateless one.
    #[serde(rename = "SVA_KVM_X86")]
    StatelessKvm,
}

/// A connection to a network. To change one, it is detached and attached again, with a new MAC.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = also_named("address", "ip_address"))]
pub struct Network {
    /// The kind of network.
    pub net_type: NetType,
    /// Its id.
    pub net_id: u64,
    /// The compute's address in it. By default the platform picks one.
    #[serde(alias = "ip_address")]
    pub address: Option<Ipv4Addr>,
    /// New connections are made lowest weight first, and those with none or 0 last.
    pub weight: Option<u32>,
    /// The largest packet, on a DPDK network.
    #[schemars(range(min = 1, max = 9216))]
    pub mtu: Option<u16>,
}

/// A kind of network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum NetType {
    /// An external network.
    Extnet,
    /// A virtual network segment.
    Vins,
    /// A virtual function of a host's NIC.
    Vfnic,
    /// A DPDK network.
    Dpdk,
}

/// What is in the CD drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cd {
    /// The id of a CD image.
    pub cdrom_id: u64,
}

/// A rule about where a compute runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AffinityRule {
    /// Whose tags the rule looks at.
    pub topology: Topology,
    /// How strict it is.
    pub policy: Policy,
    /// How the tag is compared.
    pub mode: Mode,
    /// The tag's name.
    pub key: String,
    /// The tag's value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
}

/// Whose tags a rule looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Topology {
    /// Other computes'.
    Compute,
    /// Hosts'.
    Node,
}

/// How strict a rule is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Policy {
    /// Followed where possible.
    Recommended,
    /// The compute does not start otherwise.
    Required,
}

/// How a rule compares a tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Mode {
    /// It has the value.
    Eq,
    /// It has another value.
    Ne,
    /// It has any value.
    Any,
}

/// A port, or a range of them, forwarded to the compute.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PortForward {
    /// The first public port.
    pub public_port_start: u16,
    /// The last public port. By default the first.
    pub public_port_end: Option<u16>,
    /// The compute's port for the first public one. By default the same number.
    pub local_port: Option<u16>,
    /// The protocol.
    pub proto: Protocol,
}

/// A transport protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ForwardProtocol")]
#[non_exhaustive]
pub enum Protocol {
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
}

/// One user's access to the compute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UserAccess {
    /// The user.
    pub username: String,
    /// What they may do.
    pub access_type: AccessType,
}

/// A level of access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum AccessType {
    /// Read.
    R,
    /// Read and write.
    Rcx,
    /// Administer.
    Arcxdu,
}

/// How a compute is aligned with the host's NUMA nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum NumaAffinity {
    /// Not at all.
    #[default]
    None,
    /// Within one node, or it does not start.
    Strict,
    /// Within one node where possible.
    Loose,
}

/// An emulated chipset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Chipset {
    /// Intel 440FX.
    #[default]
    #[serde(rename = "i440fx")]
    I440fx,
    /// Intel Q35.
    Q35,
}

display_as_serialized!(ComputeDriver, NetType, Topology, Policy, Mode, Protocol, AccessType);

impl PortForward {
    fn last(&self) -> u16 {
        self.public_port_end.unwrap_or(self.public_port_start)
    }

    fn flaw(&self) -> Option<&'static str> {
        let local = self.local_port.unwrap_or(self.public_port_start);
        match self.last().checked_sub(self.public_port_start) {
            None => Some("`public_port_end` is before `public_port_start`"),
            Some(_) if self.public_port_start == 0 || local == 0 => Some("ports start at 1"),
            Some(more) => local.checked_add(more).is_none().then_some("the local ports would pass 65535"),
        }
    }
}

impl Network {
    fn flaw(&self) -> Option<&'static str> {
        match self.mtu {
            Some(_) if self.net_type != NetType::Dpdk => Some("only a DPDK network takes `mtu`"),
            Some(mtu) if !(1..=9216).contains(&mtu) => Some("`mtu` must be between 1 and 9216"),
            _ => None,
        }
    }
}

impl DynamixSpec {
    /// The driver that `driver` or `stateless` asks for.
    pub fn compute_driver(&self) -> Option<ComputeDriver> {
        let implied = |stateless| if stateless { ComputeDriver::StatelessKvm } else { ComputeDriver::Kvm };
        self.driver.or(self.stateless.map(implied))
    }

    pub(crate) fn validate(&self) -> Result<(), Problem> {
        if self.stateless.is_some_and(|stateless| {
            stateless != (self.compute_driver() == Some(ComputeDriver::StatelessKvm))
        }) {
            return Err(Problem::at("stateless", "contradicts `driver`"));
        }
        const MAX_ENTRIES: usize = 256;
        let no_key = |rule: &AffinityRule| rule.key.is_empty().then_some("`key` is empty");
        let no_name = |user: &UserAccess| user.username.is_empty().then_some("`username` is empty");
        let same_address = |a: &Network, b: &Network| {
            a.address.is_some() && (a.net_type, a.net_id, a.address) == (b.net_type, b.net_id, b.address)
        };
        let overlap = |a: &PortForward, b: &PortForward| {
            a.proto == b.proto && a.public_port_start <= b.last() && b.public_port_start <= a.last()
        };
        set("extra_disks", &self.extra_disks, MAX_DATA_DISKS, |_| None, PartialEq::eq)?;
        set("networks", &self.networks, MAX_NETWORKS, Network::flaw, same_address)?;
        set("pci_devices", &self.pci_devices, MAX_ENTRIES, |_| None, PartialEq::eq)?;
        set("affinity_rules", &self.affinity_rules, MAX_ENTRIES, no_key, PartialEq::eq)?;
        set("anti_affinity_rules", &self.anti_affinity_rules, MAX_ENTRIES, no_key, PartialEq::eq)?;
        set("port_forwarding", &self.port_forwarding, MAX_ENTRIES, PortForward::flaw, overlap)?;
        set("user_access", &self.user_access, MAX_ENTRIES, no_name, |a, b| a.username == b.username)
    }
}

/// Checks a list's length, each entry, and that no two entries clash.
fn set<T>(
    field: &str,
    list: &Patch<Vec<T>>,
    most: usize,
    flaw: impl Fn(&T) -> Option<&'static str>,
    clash: impl Fn(&T, &T) -> bool,
) -> Result<(), Problem> {
    let entries = list.value().map_or(&[][..], Vec::as_slice);
    if entries.len() > most {
        return Err(Problem::at(field, format_args!("may have at most {most} entries")));
    }
    entries.iter().enumerate().try_for_each(|(position, entry)| {
        let earlier = entries[..position].iter().position(|other| clash(other, entry));
        let why = flaw(entry)
            .map(String::from)
            .or(earlier.map(|other| format!("repeats or overlaps entry {other}")));
        why.map_or(Ok(()), |why| Err(Problem::new(why).within(position).within(field)))
    })
}
