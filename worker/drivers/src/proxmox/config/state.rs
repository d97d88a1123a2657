//! A configuration in portable terms.

use std::{collections::BTreeMap, net::IpAddr};

use vmjobs_schemas::{
    Patch, Size, VmSpec,
    spec::{
        Address, CloudInit, Cpu, Disk, Nic,
        proxmox::{ProxmoxCpu, ProxmoxSpec},
    },
};

use super::{Config, index, items, nic_index, ssh_keys, tags};

impl Config {
    /// The spec that this configuration fulfils, without `power`.
    pub fn state(&self) -> VmSpec {
        let disk = |(slot, drive): (&str, super::Drive)| {
            let disk = Disk { size: drive.size(), storage: drive.storage().map(String::from), image: None };
            (slot.to_owned(), disk.into())
        };
        let nics = self.0.keys().filter(|key| nic_index(key).is_some());
        let description = self.get("description").map(str::trim_end).filter(|text| !text.is_empty());
        VmSpec {
            cpu: Patch::Value(Cpu {
                cores: self.parsed("cores").unwrap_or(1).into(),
                sockets: self.parsed("sockets").unwrap_or(1).into(),
                model: text(self.properties("cpu").get("cputype")),
                ..Cpu::default()
            }),
            memory: Size::from_mib(self.memory_mib()).into(),
            disks: self.disks().map(disk).collect(),
            nics: nics.map(|key| (key.clone(), self.nic(key).into())).collect(),
            cloud_init: unless_default(self.cloud_init()),
            labels: tags::labels(self.get("tags"))
                .into_iter()
                .map(|(name, value)| (name, value.into()))
                .collect(),
            description: text(description),
            autostart: self.flag("onboot").into(),
            proxmox: Some(self.own()).filter(|own| *own != ProxmoxSpec::default()),
            ..VmSpec::default()
        }
    }

    /// The fixed addresses that cloud-init gives the guest.
    pub fn static_addresses(&self) -> Vec<IpAddr> {
        let cards = self.addresses();
        let given =
            cards.values().filter_map(Patch::value).flat_map(|card| [card.ip.value(), card.ip6.value()]);
        given.flatten().filter_map(|address| address.split_once('/')?.0.parse().ok()).collect()
    }

    fn own(&self) -> ProxmoxSpec {
        let flags = self.properties("cpu").get("flags").map(|flags| items(flags).map(String::from).collect());
        let when_set = |key: &str, value: bool| Patch::observed(self.get(key).map(|_| value));
        ProxmoxSpec {
            cpu: unless_default(ProxmoxCpu {
                architecture: Patch::observed(self.parsed("arch")),
                flags: Patch::observed(flags),
                hotplugged: Patch::observed(self.parsed("vcpus").filter(|count| *count > 0)),
                limit: Patch::observed(self.parsed("cpulimit")),
                numa: when_set("numa", self.flag("numa")),
                units: Patch::observed(self.parsed("cpuunits")),
                affinity: text(self.get("affinity")),
            }),
            protection: when_set("protection", self.flag("protection")),
            agent: when_set("agent", self.has_agent()),
            hotplug: Patch::observed(self.get("hotplug").map(|_| self.hotplug())),
            ..ProxmoxSpec::default()
        }
    }

    fn nic(&self, key: &str) -> Nic {
        let card = self.properties(key);
        Nic {
            network: card.get("bridge").map(String::from),
            model: text(card.get("model")),
            mac: card.get("macaddr").map(String::from),
            vlan: Patch::observed(card.get("tag").and_then(|tag| tag.parse().ok())),
        }
    }

    fn cloud_init(&self) -> CloudInit {
        let nameservers = self.get("nameserver").map(|list| items(list).flat_map(str::parse).collect());
        CloudInit {
            user: text(self.get("ciuser")),
            ssh_keys: Patch::observed(self.get("sshkeys").map(ssh_keys)),
            addresses: self.addresses(),
            nameservers: Patch::observed(nameservers),
            search_domain: text(self.get("searchdomain")),
            ..CloudInit::default()
        }
    }

    fn addresses(&self) -> BTreeMap<String, Patch<Address>> {
        let card = |key: &String| {
            let (number, read) = (index(key, "ipconfig")?, self.properties(key));
            // A spec has no word for `manual`.
            let ip = |name| text(read.get(name).filter(|ip| *ip != "manual"));
            let address = Address {
                ip: ip("ip"),
                gateway: Patch::observed(read.get("gw").and_then(|gateway| gateway.parse().ok())),
                ip6: ip("ip6"),
                gateway6: Patch::observed(read.get("gw6").and_then(|gateway| gateway.parse().ok())),
            };
            Some((format!("net{number}"), address.into()))
        };
        self.0.keys().filter_map(card).collect()
    }
}

fn text(value: Option<&str>) -> Patch<String> {
    Patch::observed(value.map(String::from))
}

fn unless_default<T: Default + PartialEq>(group: T) -> Patch<T> {
    Patch::observed(Some(group).filter(|group| *group != T::default()))
}
