//! Disks, and an instance's entries for them.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use vmjobs_engine::BOOT;
use vmjobs_schemas::{Code, Failure};

use super::{
    record::{JOB_LABEL, REPLACES_LABEL, records},
    scalars::{Link, Long, Variant},
    tags::DiskParams,
};

/// How a disk's description starts if it names the image as the job did, which may be a family.
const FROM_IMAGE: &str = "vmjobs: made from ";

records! {
    pub struct Disk {
        pub name: String,
        pub id: String,
        pub status: String,
        pub description: String,
        pub labels: BTreeMap<String, String>,
        #[serde(rename = "type")]
        pub disk_type: Link,
        pub size_gb: Long,
        pub source_image: Link,
        pub source_snapshot: Link,
        pub source_machine_image: Link,
        pub source_machine_image_disk_device_name: String,
        /// The instances that have it attached.
        pub users: Vec<Link>,
        pub disk_encryption_key: Option<EncryptionKey>,
        pub resource_policies: Vec<Link>,
        pub provisioned_iops: Long,
        pub provisioned_throughput: Long,
        pub storage_pool: Link,
        pub access_mode: Variant,
        pub multi_writer: bool,
        pub enable_confidential_compute: bool,
        pub physical_block_size_bytes: Long,
        pub async_primary_disk: Option<Value>,
        pub async_secondary_disks: Map<String, Value>,
        pub params: DiskParams,
    }

    /// A key in Cloud KMS. One that the customer supplies has no name.
    pub struct EncryptionKey {
        pub kms_key_name: String,
        pub kms_key_service_account: String,
    }

    /// An entry in an instance's `disks`.
    pub struct AttachedDisk {
        pub device_name: String,
        #[serde(rename = "type")]
        pub disk_type: Variant,
        pub boot: bool,
        pub auto_delete: Option<bool>,
        pub mode: Variant,
        pub interface: Variant,
        pub source: Link,
        pub disk_size_gb: Long,
        pub disk_encryption_key: Option<EncryptionKey>,
        pub initialize_params: Option<InitializeParams>,
    }

    /// A disk that is made along with its instance.
    pub struct InitializeParams {
        pub disk_name: String,
        pub description: String,
        pub labels: BTreeMap<String, String>,
        pub disk_type: Link,
        pub disk_size_gb: Long,
        pub source_image: Link,
        pub multi_writer: bool,
        pub provisioned_iops: Long,
        pub provisioned_throughput: Long,
    }
}

impl Disk {
    /// The image that it was made from: first as a job named it, then as Google resolved it.
    pub fn images(&self) -> impl Iterator<Item = &str> {
        let resolved = Some(&*self.source_image).filter(|image| !image.is_empty());
        self.description.strip_prefix(FROM_IMAGE).into_iter().chain(resolved)
    }

    /// Without the key's version.
    pub fn kms_key(&self) -> Option<String> {
        Some(self.disk_encryption_key.as_ref()?.for_new_disk().kms_key_name).filter(|name| !name.is_empty())
    }

    pub fn note_image(&mut self, image: &str) {
        self.description = format!("{FROM_IMAGE}{image}");
    }

    /// An instance other than `own` that has it attached.
    pub fn other_user(&self, own: &str) -> Option<&str> {
        self.users.iter().find(|user| ***user != *own).map(Link::name)
    }

    /// What a disk that takes its place must be given. Google carries none of it over, not even through a
    /// snapshot.
    pub fn settings(&self) -> Self {
        let mut labels = self.labels.clone();
        labels.retain(|key, _| key != JOB_LABEL && key != REPLACES_LABEL);
        Self {
            labels,
            disk_type: self.disk_type.clone(),
            disk_encryption_key: self.disk_encryption_key.as_ref().map(EncryptionKey::for_new_disk),
            resource_policies: self.resource_policies.clone(),
            provisioned_iops: self.provisioned_iops,
            provisioned_throughput: self.provisioned_throughput,
            storage_pool: self.storage_pool.clone(),
            access_mode: self.access_mode.clone(),
            multi_writer: self.multi_writer,
            enable_confidential_compute: self.enable_confidential_compute,
            physical_block_size_bytes: self.physical_block_size_bytes,
            ..Self::default()
        }
    }

    /// Google calls a disk that is beyond use "not ready", and a job would wait for it.
    pub fn require_usable(&self, path: &str) -> Result<(), Failure> {
        let Self { name, status, .. } = self;
        if ["FAILED", "UNAVAILABLE", "DELETING"].contains(&status.as_str()) {
            return Err(Failure::new(
                Code::InvalidState,
                format_args!("{path}: the disk {name} is {status}"),
            ));
        }
        Ok(())
    }

    /// Whether Google has to be given its key for each start and each snapshot. No job has that key.
    pub fn has_supplied_key(&self) -> bool {
        self.disk_encryption_key.as_ref().is_some_and(|key| key.kms_key_name.is_empty())
    }

    /// What it has that no new disk can be given.
    pub fn unrepeatable(&self) -> Option<&'static str> {
        if self.has_supplied_key() {
            Some("a customer-supplied encryption key")
        } else if self.async_primary_disk.is_some() || !self.async_secondary_disks.is_empty() {
            Some("asynchronous replication")
        } else {
            None
        }
    }

    /// Whether it has settings that only its own type of disk can have.
    pub fn is_tuned(&self) -> bool {
        self.provisioned_iops.0 > 0 || self.provisioned_throughput.0 > 0 || !self.storage_pool.is_empty()
    }
}

impl EncryptionKey {
    /// A read adds the key's version, which an insert must not give.
    pub fn for_new_disk(&self) -> Self {
        Self {
            kms_key_name: self.kms_key_name.split("/cryptoKeyVersions/").next().unwrap_or_default().into(),
            kms_key_service_account: self.kms_key_service_account.clone(),
            ..Self::default()
        }
    }
}

impl AttachedDisk {
    /// Its name in a spec. A local SSD has none, and nor has a data disk whose device is called `boot`.
    pub fn slot(&self) -> Option<&str> {
        match self.device_name.as_str() {
            _ if self.is_local_ssd() => None,
            _ if self.boot => Some(BOOT),
            BOOT => None,
            device => Some(device),
        }
    }

    pub fn is_local_ssd(&self) -> bool {
        self.disk_type == "SCRATCH"
    }

    pub fn goes_with_instance(&self) -> bool {
        self.auto_delete == Some(true)
    }

    /// How the disk is attached, whichever disk it is.
    pub fn without_disk(&self) -> Self {
        Self {
            device_name: self.device_name.clone(),
            boot: self.boot,
            auto_delete: Some(self.goes_with_instance()),
            mode: self.mode.clone(),
            interface: self.interface.clone(),
            ..Self::default()
        }
    }
}

impl From<Disk> for InitializeParams {
    fn from(disk: Disk) -> Self {
        Self {
            disk_name: disk.name,
            description: disk.description,
            labels: disk.labels,
            disk_type: disk.disk_type,
            disk_size_gb: disk.size_gb,
            source_image: disk.source_image,
            multi_writer: disk.multi_writer,
            provisioned_iops: disk.provisioned_iops,
            provisioned_throughput: disk.provisioned_throughput,
            ..Self::default()
        }
    }
}

impl From<InitializeParams> for Disk {
    fn from(params: InitializeParams) -> Self {
        Self {
            name: params.disk_name,
            description: params.description,
            labels: params.labels,
            disk_type: params.disk_type,
            size_gb: params.disk_size_gb,
            source_image: params.source_image,
            multi_writer: params.multi_writer,
            provisioned_iops: params.provisioned_iops,
            provisioned_throughput: params.provisioned_throughput,
            ..Self::default()
        }
    }
}
