//! What instances are made from.

use std::collections::BTreeMap;

use super::{instance::Metadata, record::records, scalars::Long};

records! {
    /// A machine type with its figures, which an instance does not carry.
    pub struct MachineType {
        pub name: String,
        pub guest_cpus: u64,
        /// In MiB, which Google calls MB.
        pub memory_mb: u64,
    }

    pub struct Image {
        pub disk_size_gb: Long,
        pub labels: BTreeMap<String, String>,
    }

    pub struct Project {
        pub default_service_account: String,
        pub common_instance_metadata: Metadata,
    }
}
