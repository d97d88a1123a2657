use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{checks::each, sensitive::Sensitive};
use crate::{Patch, Problem};

/// The guest's first-boot settings: either the simple fields, or raw `user_data`.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    BTreeMap => #[serde(skip_serializing_if = "BTreeMap::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CloudInit {
    /// The guest's host name. By default the VM's name.
    pub hostname: Patch<String>,
    /// The account to set up.
    pub user: Patch<String>,
    /// That account's password. It is never read back.
    pub password: Patch<Sensitive>,
    /// That account's public keys, one to an entry.
    pub ssh_keys: Patch<Vec<String>>,
    /// Addresses by NIC.
    pub addresses: BTreeMap<String, Patch<Address>>,
    /// DNS servers.
    pub nameservers: Patch<Vec<IpAddr>>,
    /// The DNS search domain.
    pub search_domain: Patch<String>,
    /// A whole cloud-config or script. It is never read back.
    pub user_data: Patch<Sensitive>,
}

/// The addresses of one NIC.
#[serde_with::apply(Patch => #[serde(skip_serializing_if = "Patch::is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Address {
    /// `dhcp`, or an IPv4 address with its prefix length, such as `192.0.2.10/24`.
    pub ip: Patch<String>,
    /// The IPv4 gateway.
    pub gateway: Patch<Ipv4Addr>,
    /// `dhcp`, `auto`, or an IPv6 address with its prefix length.
    pub ip6: Patch<String>,
    /// The IPv6 gateway.
    pub gateway6: Patch<Ipv6Addr>,
}

impl CloudInit {
    pub(super) fn validate(&self) -> Result<(), Problem> {
        let simple =
            self.user.value().is_some() || self.password.value().is_some() || self.ssh_keys.value().is_some();
        if simple && self.user_data.value().is_some() {
            return Err(Problem::at(
                "user_data",
                "replaces `user`, `password` and `ssh_keys`; give one or the other",
            ));
        }
        let is_label = |label: &str| {
            let is_plain = label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
            is_plain && (1..=63).contains(&label.len()) && !label.starts_with('-') && !label.ends_with('-')
        };
        if self.hostname.value().is_some_and(|name| name.len() > 253 || !name.split('.').all(is_label)) {
            return Err(Problem::at("hostname", "expected a DNS name, such as www or www.example.com"));
        }
        if let Some(user) = self.user.value() {
            user.parse::<crate::Name>().map_err(|problem| problem.within("user"))?;
        }
        for (position, key) in self.ssh_keys.value().into_iter().flatten().enumerate() {
            if key.trim().lines().count() != 1 || key.split_whitespace().count() < 2 {
                let problem = Problem::new("expected one public key, such as `ssh-ed25519 AAAA… name`");
                return Err(problem.within(position).within("ssh_keys"));
            }
        }
        each("addresses", &self.addresses, Address::validate)
    }
}

impl Address {
    fn validate(&self) -> Result<(), Problem> {
        if self.ip.value().is_some_and(|ip| ip != "dhcp" && !has_prefix::<Ipv4Addr>(ip, 32)) {
            return Err(Problem::at("ip", "expected `dhcp` or an address such as 192.0.2.10/24"));
        }
        if self.ip6.value().is_some_and(|ip| ip != "dhcp" && ip != "auto" && !has_prefix::<Ipv6Addr>(ip, 128))
        {
            return Err(Problem::at("ip6", "expected `dhcp`, `auto` or an address such as 2001:db8::10/64"));
        }
        Ok(())
    }
}

fn has_prefix<Ip: FromStr>(text: &str, longest: u8) -> bool {
    text.split_once('/').is_some_and(|(ip, length)| {
        ip.parse::<Ip>().is_ok() && length.parse::<u8>().is_ok_and(|length| length <= longest)
    })
}
