//! An instance's network interfaces.

use super::{
    record::records,
    scalars::{Link, Variant},
};

records! {
    pub struct Nic {
        pub name: String,
        pub network: Link,
        pub subnetwork: Link,
        #[serde(rename = "networkIP")]
        pub network_ip: String,
        pub ipv6_address: String,
        pub nic_type: Variant,
        pub stack_type: Variant,
        pub alias_ip_ranges: Vec<AliasIpRange>,
        /// Google allows one at most.
        pub access_configs: Vec<AccessConfig>,
        pub ipv6_access_configs: Vec<AccessConfig>,
    }

    pub struct AliasIpRange {
        pub ip_cidr_range: String,
        pub subnetwork_range_name: String,
        pub candidate_subnetwork_range_names: Vec<String>,
    }

    /// An external address.
    pub struct AccessConfig {
        pub name: String,
        #[serde(rename = "type")]
        pub nat_type: Variant,
        #[serde(rename = "natIP")]
        pub nat_ip: String,
        pub network_tier: Variant,
        pub ip_collection: String,
    }

    /// An address that is reserved. Nothing in an instance tells one from an ephemeral one.
    pub struct Address {
        pub address: String,
        pub users: Vec<Link>,
    }
}

impl Nic {
    /// Only its network, subnetwork and address. These change together, and only while the instance is stopped.
    pub fn addressing(&self) -> Self {
        Self {
            network: self.network.clone(),
            subnetwork: self.subnetwork.clone(),
            network_ip: self.network_ip.clone(),
            ..Self::default()
        }
    }
}
