//! A machine image, which holds a whole instance, and serves as a backup.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{AttachedDisk, Instance, Link, Long, record::records};

records! {
    pub struct MachineImage {
        pub name: String,
        pub status: String,
        pub creation_timestamp: String,
        /// [`ImagedDisk`]s by their device names, as JSON.
        pub description: String,
        pub labels: BTreeMap<String, String>,
        pub source_instance: Link,
        /// Its types and policies go by their bare names.
        pub instance_properties: Instance,
        pub storage_locations: Vec<String>,
        pub total_storage_bytes: Long,
    }
}

/// A disk's id, type and size in GiB. This is a stored format, and terse, since a description is short.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ImagedDisk(pub String, pub String, pub u64);

impl MachineImage {
    /// Its persistent disks, and how each was attached.
    pub fn disks(&self) -> impl Iterator<Item = (&AttachedDisk, ImagedDisk)> {
        let mut noted: BTreeMap<String, ImagedDisk> =
            serde_json::from_str(&self.description).unwrap_or_default();
        let persistent = self.instance_properties.disks.iter().filter(|attached| !attached.is_local_ssd());
        persistent.map(move |attached| (attached, noted.remove(&attached.device_name).unwrap_or_default()))
    }
}
