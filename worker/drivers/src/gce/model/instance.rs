//! An instance, with the fields of both versions of the API.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use vmjobs_engine::BOOT;
use vmjobs_schemas::Power;

use super::{
    disk::AttachedDisk,
    nic::Nic,
    record::{JOB_LABEL, records},
    scalars::{Link, Long, Variant},
};

records! {
    pub struct Instance {
        pub name: String,
        /// A name can be given again, and this cannot.
        pub id: String,
        pub status: String,
        pub description: String,
        pub labels: BTreeMap<String, String>,
        pub machine_type: Link,
        pub cpu_platform: String,
        pub min_cpu_platform: String,
        pub disks: Vec<AttachedDisk>,
        pub network_interfaces: Vec<Nic>,
        pub metadata: Metadata,
        /// Free JSON, by namespace.
        pub partner_metadata: Map<String, Value>,
        pub tags: Tags,
        pub scheduling: Scheduling,
        /// Google allows one at most.
        pub service_accounts: Vec<ServiceAccount>,
        pub deletion_protection: Option<bool>,
        pub can_ip_forward: Option<bool>,
        pub reservation_affinity: ReservationAffinity,
        pub local_ssd_encryption_mode: Variant,
        pub post_key_revocation_action_type: Variant,
        pub erase_windows_vss_signature: Option<bool>,
        /// Beta's name for the options, under which they are read and updated.
        pub shielded_vm_config: ShieldedConfig,
        /// The name that both versions know, under which an insert takes them.
        pub shielded_instance_config: ShieldedConfig,
        pub source_machine_image: Link,
        pub hostname: String,
        pub guest_accelerators: Vec<Accelerator>,
        pub resource_policies: Vec<Link>,
        pub confidential_instance_config: ConfidentialConfig,
        pub advanced_machine_features: MachineFeatures,
    }

    pub struct Accelerator {
        pub accelerator_type: Link,
        pub accelerator_count: u16,
    }

    pub struct ConfidentialConfig {
        /// The older way to say SEV.
        pub enable_confidential_compute: bool,
        pub confidential_instance_type: Variant,
    }

    pub struct MachineFeatures {
        pub enable_nested_virtualization: bool,
        pub enable_uefi_networking: bool,
        pub threads_per_core: u16,
        pub visible_core_count: u16,
        pub turbo_mode: Variant,
        pub performance_monitoring_unit: Variant,
    }

    pub struct RunLimit {
        pub seconds: Long,
        pub nanos: u32,
    }

    pub struct Metadata {
        /// An empty list is not none: in a clone's insert, it overrides the source's.
        pub items: Option<Vec<MetadataItem>>,
    }

    pub struct MetadataItem {
        pub key: String,
        pub value: Option<String>,
    }

    pub struct Tags {
        /// As in [`Metadata`].
        pub items: Option<Vec<String>>,
    }

    pub struct Scheduling {
        pub automatic_restart: Option<bool>,
        pub on_host_maintenance: Variant,
        pub provisioning_model: Variant,
        pub preemptible: Option<bool>,
        pub instance_termination_action: Variant,
        pub min_node_cpus: u32,
        pub max_run_duration: RunLimit,
        pub maintenance_interval: Variant,
        pub maintenance_freeze_duration_hours: u32,
        pub protection_tier: Variant,
        pub skip_guest_os_shutdown: bool,
    }

    pub struct ServiceAccount {
        pub email: String,
        pub scopes: Vec<String>,
    }

    pub struct ReservationAffinity {
        pub consume_reservation_type: Variant,
        pub key: String,
        pub values: Vec<String>,
    }

    pub struct ShieldedConfig {
        pub enable_secure_boot: Option<bool>,
        pub enable_vtpm: Option<bool>,
        pub enable_integrity_monitoring: Option<bool>,
    }
}

impl Instance {
    pub fn power(&self) -> Power {
        match self.status.as_str() {
            "RUNNING" => Power::Running,
            // TERMINATED is Google's word for stopped, not for deleted.
            "TERMINATED" | "STOPPED" => Power::Stopped,
            "SUSPENDED" => Power::Paused,
            _ => Power::Unknown,
        }
    }

    /// Says so if it is between two power states.
    pub fn in_transit(&self) -> Option<String> {
        (self.power() == Power::Unknown).then(|| format!("{} is {}", self.name, self.status))
    }

    /// One with a GPU or with confidential memory may have to stop for maintenance.
    pub fn can_migrate(&self) -> bool {
        self.guest_accelerators.is_empty() && self.confidential_type().is_none()
    }

    pub fn confidential_type(&self) -> Option<&str> {
        let config = &self.confidential_instance_config;
        Some(&*config.confidential_instance_type)
            .filter(|kind| !kind.is_empty())
            .or(config.enable_confidential_compute.then_some("SEV"))
    }

    /// Its labels, without the one that vmjobs keeps.
    pub fn own_labels(&self) -> BTreeMap<String, String> {
        let mut labels = self.labels.clone();
        labels.remove(JOB_LABEL);
        labels
    }

    /// The disks that a spec can name, by those names.
    pub fn slots(&self) -> impl Iterator<Item = (&str, &AttachedDisk)> {
        self.disks.iter().filter_map(|attached| Some((attached.slot()?, attached)))
    }

    pub fn slot(&self, name: &str) -> Option<&AttachedDisk> {
        self.disks.iter().find(|attached| attached.slot() == Some(name))
    }

    /// A data disk whose device is called `boot`, which makes that name ambiguous.
    pub fn namesake_of_boot(&self) -> Option<&AttachedDisk> {
        self.disks.iter().find(|attached| !attached.boot && attached.device_name == BOOT)
    }

    pub fn has_disk(&self, source: &str) -> bool {
        self.disks.iter().any(|attached| *attached.source == *source)
    }

    pub fn local_ssds(&self) -> impl Iterator<Item = &AttachedDisk> {
        self.disks.iter().filter(|attached| attached.is_local_ssd())
    }
}

impl Scheduling {
    pub fn is_spot(&self) -> bool {
        self.provisioning_model == "SPOT"
    }

    /// Whether Google may stop the instance at any time.
    pub fn is_interruptible(&self) -> bool {
        self.is_spot() || self.preemptible == Some(true)
    }

    pub fn has_run_limit(&self) -> bool {
        self.max_run_duration.seconds.0 > 0 || self.rest.contains_key("terminationTime")
    }
}

impl Metadata {
    pub fn entries(&self) -> BTreeMap<String, String> {
        let entry = |item: &MetadataItem| (item.key.clone(), item.value.clone().unwrap_or_default());
        self.items.iter().flatten().map(entry).collect()
    }
}

impl From<BTreeMap<String, String>> for Metadata {
    fn from(entries: BTreeMap<String, String>) -> Self {
        let item = |(key, value)| MetadataItem { key, value: Some(value), ..MetadataItem::default() };
        Self { items: Some(entries.into_iter().map(item).collect()), ..Self::default() }
    }
}

impl From<Vec<String>> for Tags {
    fn from(items: Vec<String>) -> Self {
        Self { items: Some(items), ..Self::default() }
    }
}
