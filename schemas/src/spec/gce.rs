//! What only Google Compute Engine has. Names are Google's, in snake case.
//!
//! Google adds to its enumerations often, so their values are text here, which Google checks.

use std::{collections::BTreeMap, net::Ipv4Addr, num::NonZeroU16};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::sensitive::Sensitive;
use crate::{Patch, Period, Problem, schema_transforms::not_resettable, spelling::display_as_serialized};

/// What only Google Compute Engine has. A field marked *beta* makes the job use the beta API.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
    BTreeMap => #[serde(skip_serializing_if = "BTreeMap::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GceSpec {
    /// A machine type by name, such as `n2-standard-4`, in place of `cpu` and `memory`.
    pub machine_type: Option<String>,
    /// The series of the custom type that `cpu` and `memory` make. By default the instance's own, or `n2`.
    pub series: Option<Series>,
    /// The oldest CPU that it may run on, such as `Intel Ice Lake`.
    pub min_cpu_platform: Patch<String>,
    /// More about the disks in `disks`, by device name.
    pub disks: BTreeMap<String, GceDisk>,
    /// More about the NICs in `nics`, by name.
    pub nics: BTreeMap<String, GceNic>,
    /// Metadata by key. A null entry is removed. Values are never read back.
    pub metadata: BTreeMap<String, Patch<Sensitive>>,
    /// Network tags, as a whole set.
    pub tags: Patch<Vec<String>>,
    /// How it is scheduled. `autostart` is Google's `automaticRestart`.
    pub scheduling: Patch<Scheduling>,
    /// The account that it runs as.
    pub service_account: Patch<ServiceAccount>,
    /// Whether Google refuses to delete it.
    pub deletion_protection: Patch<bool>,
    /// Whether it may route other hosts' packets.
    pub can_ip_forward: Patch<bool>,
    /// The reservations that it may use.
    pub reservation_affinity: Patch<ReservationAffinity>,
    /// How its local SSDs are encrypted. Fixed at creation. `CMEK_ENCRYPTION` is *beta*.
    pub local_ssd_encryption_mode: Option<String>,
    /// *Beta.* `NOOP` or `SHUTDOWN`: what happens when its disks' key is revoked.
    pub post_key_revocation_action_type: Patch<String>,
    /// *Beta.* Entries by namespace. A namespace is replaced whole, or removed by null. Never read back.
    pub partner_metadata: BTreeMap<String, Patch<Map<String, Value>>>,
    /// *Beta.* Whether restored disks lose their Windows VSS signature. Fixed at creation.
    pub erase_windows_vss_signature: Option<bool>,
    /// *Beta* to change. The Shielded VM options.
    pub shielded_vm_config: Patch<ShieldedVmConfig>,
    /// A fully qualified name for the guest. Fixed at creation.
    pub hostname: Option<String>,
    /// Its GPUs, as a whole set.
    pub guest_accelerators: Patch<Vec<Accelerator>>,
    /// Its local SSDs. Fixed at creation.
    pub scratch_disks: Option<Vec<ScratchDisk>>,
    /// Its resource policies, as a whole set: by name, or from `projects/` on.
    pub resource_policies: Patch<Vec<String>>,
    /// `SEV`, `SEV_SNP` or `TDX`, for a Confidential VM. Fixed at creation.
    pub confidential_instance_type: Option<String>,
    /// Nested virtualization, threads and the like.
    pub advanced_machine_features: Patch<AdvancedMachineFeatures>,
}

/// Some GPUs of one type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Accelerator {
    /// Such as `nvidia-tesla-t4`.
    pub accelerator_type: String,
    /// How many.
    pub accelerator_count: NonZeroU16,
}

/// A local SSD.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScratchDisk {
    /// `NVME` or `SCSI`.
    pub interface: String,
}

/// What the processors offer the guest.
#[serde_with::apply(Patch => #[serde(skip_serializing_if = "Patch::is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AdvancedMachineFeatures {
    /// Whether the guest can run VMs.
    pub enable_nested_virtualization: Patch<bool>,
    /// Whether the firmware has a network.
    pub enable_uefi_networking: Patch<bool>,
    /// 1 turns simultaneous multithreading off.
    pub threads_per_core: Patch<NonZeroU16>,
    /// How many of the machine type's cores the guest sees.
    pub visible_core_count: Patch<NonZeroU16>,
    /// `ALL_CORE_MAX`.
    pub turbo_mode: Patch<String>,
    /// `ARCHITECTURAL`, `STANDARD` or `ENHANCED`.
    pub performance_monitoring_unit: Patch<String>,
}

/// A series that has custom machine types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Series {
    /// N1.
    N1,
    /// N2.
    N2,
    /// N2D.
    N2d,
    /// E2.
    E2,
}

display_as_serialized!(Series);

/// More about one disk.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GceDisk {
    /// The name of an existing disk to attach, in place of a new one.
    pub source: Option<String>,
    /// Whether it is deleted with the instance. By default a new disk is, and an existing one is not.
    pub auto_delete: Option<bool>,
    /// *Beta.* Whether a new disk can be written by several instances.
    pub multi_writer: Option<bool>,
    /// The Cloud KMS key of a new disk, from `projects/` on.
    pub kms_key_name: Option<String>,
}

/// More about one NIC.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GceNic {
    /// Its subnetwork, by name or from `projects/` on.
    pub subnetwork: Option<String>,
    /// Its internal address. By default Google picks one.
    pub network_ip: Option<Ipv4Addr>,
    /// Its alias IP ranges, as a whole set.
    pub alias_ip_ranges: Patch<Vec<AliasIpRange>>,
    /// Its external address: `{}` for an ephemeral one, null for none.
    pub access_config: Patch<AccessConfig>,
    /// `IPV4_IPV6` for an IPv6 address too. By default `IPV4_ONLY`.
    pub stack_type: Patch<String>,
    /// Whether its IPv6 address is external. Fixed at creation.
    pub external_ipv6: Option<bool>,
}

/// More addresses for a NIC.
#[serde_with::apply(
    Option => #[serde(default, skip_serializing_if = "Option::is_none")],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AliasIpRange {
    /// An address, a range such as `10.1.2.0/24`, or only a size such as `/24`.
    pub ip_cidr_range: String,
    /// The subnetwork's secondary range that it comes from.
    pub subnetwork_range_name: Option<String>,
    /// *Beta.* Secondary ranges for Google to choose from.
    pub candidate_subnetwork_range_names: Vec<String>,
}

/// An external address.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AccessConfig {
    /// A reserved address.
    pub nat_ip: Option<Ipv4Addr>,
    /// `PREMIUM` or `STANDARD`.
    pub network_tier: Option<String>,
    /// *Only in v1.* The public delegated prefix that the address comes from.
    pub ip_collection: Option<String>,
}

/// How an instance is scheduled.
#[serde_with::apply(Patch => #[serde(skip_serializing_if = "Patch::is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scheduling {
    /// `MIGRATE` or `TERMINATE`.
    pub on_host_maintenance: Patch<String>,
    /// `STANDARD` or `SPOT`.
    pub provisioning_model: Patch<String>,
    /// Whether Google may stop it at any time.
    pub preemptible: Patch<bool>,
    /// `STOP` or `DELETE`, when it is preempted.
    pub instance_termination_action: Patch<String>,
    /// The least vCPUs that it takes on a sole-tenant node.
    pub min_node_cpus: Patch<u32>,
    /// How long it may run before `instance_termination_action`, which is then `STOP` by default.
    pub max_run_duration: Patch<Period>,
    /// *Beta.* `AS_NEEDED`, `PERIODIC` or `RECURRENT`.
    pub maintenance_interval: Patch<String>,
    /// *Beta.* For how many hours after its creation it is spared maintenance.
    pub maintenance_freeze_duration_hours: Patch<u32>,
    /// *Only in v1.* Such as `PROTECTION_TIER_STANDARD`.
    pub protection_tier: Patch<String>,
}

/// The account that an instance runs as.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceAccount {
    /// Its e-mail address.
    pub email: String,
    /// Its scopes, as URLs or by their last part, such as `cloud-platform`. By default they stay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = not_resettable)]
    pub scopes: Option<Vec<String>>,
}

/// The reservations that an instance may use.
#[serde_with::apply(
    Option => #[serde(default, skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReservationAffinity {
    /// `ANY_RESERVATION`, `SPECIFIC_RESERVATION` or `NO_RESERVATION`. The values with `THEN` are *beta*.
    pub consume_reservation_type: String,
    /// The label that picks reservations.
    pub key: Option<String>,
    /// Its values.
    pub values: Vec<String>,
}

/// The Shielded VM options.
#[serde_with::apply(Patch => #[serde(skip_serializing_if = "Patch::is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ShieldedVmConfig {
    /// Secure Boot. Off by default.
    pub enable_secure_boot: Patch<bool>,
    /// A virtual TPM. On by default.
    pub enable_vtpm: Patch<bool>,
    /// Integrity monitoring. On by default.
    pub enable_integrity_monitoring: Patch<bool>,
}

/// Whether Google takes `text` as the name of an instance, a disk, a device or a network tag.
pub fn is_resource_name(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let shaped = text.starts_with(|first: char| first.is_ascii_lowercase()) && !text.ends_with('-');
    shaped && text.len() <= 63 && text.bytes().all(allowed)
}

/// What [`is_resource_name`] asks for, in words.
pub const NAME_RULE: &str = "expected up to 63 lower-case letters, digits and dashes, starting with a letter";

impl GceSpec {
    pub(crate) fn validate(&self) -> Result<(), Problem> {
        let named = |text: &str| require(is_resource_name(text), NAME_RULE);
        self.machine_type
            .as_deref()
            .map_or(Ok(()), named)
            .map_err(|problem| problem.within("machine_type"))?;
        if self.machine_type.is_some() && self.series.is_some() {
            return Err(Problem::at("series", "is for a custom type; `machine_type` already names one"));
        }
        let tags = self.tags.value().map_or(&[][..], Vec::as_slice);
        require(tags.len() <= 64, "may have at most 64 entries").map_err(|problem| problem.within("tags"))?;
        for (position, tag) in tags.iter().enumerate() {
            named(tag).map_err(|problem| problem.within(position).within("tags"))?;
        }
        for card in self.guest_accelerators.value().into_iter().flatten() {
            named(&card.accelerator_type).map_err(|problem| problem.within("guest_accelerators"))?;
        }
        let is_qualified =
            |name: &String| name.contains('.') && name.len() <= 253 && name.split('.').all(is_resource_name);
        require(self.hostname.as_ref().is_none_or(is_qualified), "expected a name such as web-1.example.com")
            .map_err(|problem| problem.within("hostname"))?;
        let limit = self.scheduling.field(|scheduling| &scheduling.max_run_duration);
        if limit.value().is_some_and(|limit| {
            limit.0.subsec_nanos() > 0 || !(30..=120 * 86_400).contains(&limit.0.as_secs())
        }) {
            return Err(Problem::at(
                "scheduling.max_run_duration",
                "must be whole seconds, from 30s to 120d",
            ));
        }
        each("disks", &self.disks, |_, disk| {
            disk.source.as_deref().map_or(Ok(()), named).map_err(|problem| problem.within("source"))
        })?;
        each("nics", &self.nics, |_, nic| {
            let ranges = nic.alias_ip_ranges.value().map_or(&[][..], Vec::as_slice);
            let within = |problem: Problem| problem.within("alias_ip_ranges");
            require(ranges.len() <= 150, "may have at most 150 entries").map_err(within)?;
            let flawed = ranges.iter().position(|range| !is_range(&range.ip_cidr_range));
            flawed.map_or(Ok(()), |position| {
                Err(within(
                    Problem::at("ip_cidr_range", "expected 10.1.2.3, 10.1.2.0/24 or /24").within(position),
                ))
            })
        })?;
        each("metadata", &self.metadata, |key, value| {
            let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            let fits = (1..128).contains(&key.len()) && key.bytes().all(allowed);
            require(fits, "a key has under 128 letters, digits, dashes and underscores")?;
            require(
                value.value().is_none_or(|value| value.expose().len() <= 256 << 10),
                "is larger than 256 KiB",
            )
        })
    }
}

fn is_range(text: &str) -> bool {
    match text.split_once('/') {
        None => text.parse::<Ipv4Addr>().is_ok(),
        Some((address, size)) => {
            (address.is_empty() || address.parse::<Ipv4Addr>().is_ok())
                && size.parse::<u8>().is_ok_and(|size| size <= 32)
        }
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::new(otherwise)) }
}

fn each<T>(
    field: &str,
    entries: &BTreeMap<String, T>,
    check: impl Fn(&str, &T) -> Result<(), Problem>,
) -> Result<(), Problem> {
    entries.iter().try_for_each(|(name, entry)| {
        check(name, entry).map_err(|problem| problem.within(name).within(field))
    })
}
