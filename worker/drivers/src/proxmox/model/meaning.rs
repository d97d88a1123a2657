//! Proxmox compares values as text, and stages a "change" from no `sockets` to `sockets=1` until the
//! next restart. So the driver compares by meaning, and sends only what differs.

use std::{collections::BTreeSet, net::IpAddr};

use vmjobs_schemas::spec::proxmox::{Hotplug, cpu_set};

use super::{
    keys::{index, is_true, items, nic_index, ssh_keys},
    properties::Properties,
};

pub const DEFAULT_MODEL: &str = "kvm64";

/// Whether two values of `key` mean the same. `None` is unset.
pub fn same(key: &str, one: Option<&str>, other: Option<&str>) -> bool {
    one == other || meaning(key, one) == meaning(key, other)
}

fn meaning(key: &str, value: Option<&str>) -> String {
    let text = value.unwrap_or_default();
    let number = |default: f64| value.map_or(Ok(default), str::parse).map_or(text.into(), |n| n.to_string());
    let set = |list: &str| format!("{:?}", items(list).collect::<BTreeSet<_>>());
    let properties = || Properties::parse(key, text);
    match key {
        "cores" | "sockets" => number(1.0),
        "cpuunits" => number(100.0),
        "cpulimit" => number(0.0),
        "arch" => value.unwrap_or("x86_64").into(),
        "numa" | "onboot" | "protection" => is_true(text).to_string(),
        "memory" => memory_mib(value).to_string(),
        "affinity" => format!("{:?}", cpu_set(text)),
        "hotplug" => format!("{:?}", hotplug(value)),
        "tags" => set(text),
        "description" => text.trim_end().into(),
        "sshkeys" => ssh_keys(text).join("\n"),
        "nameserver" => {
            let servers = items(text).map(|server| server.parse::<IpAddr>().map_err(|_| server));
            format!("{:?}", Vec::from_iter(servers))
        }
        "cpu" => {
            let (mut cpu, read) = (properties(), properties());
            cpu.put("cputype", read.get("cputype").or(Some(DEFAULT_MODEL)));
            cpu.put("flags", Some(set(read.get("flags").unwrap_or_default())));
            cpu.to_string()
        }
        "agent" => {
            let mut agent = properties();
            agent.put("enabled", Some(agent.get("enabled").is_some_and(is_true)));
            agent.to_string()
        }
        _ if nic_index(key).or(index(key, "ipconfig")).is_some() => properties().to_string().to_lowercase(),
        _ => text.trim().into(),
    }
}

pub fn memory_mib(value: Option<&str>) -> u64 {
    let memory = Properties::parse("memory", value.unwrap_or_default());
    memory.get("current").and_then(|mib| mib.parse().ok()).unwrap_or(512)
}

pub fn hotplug(value: Option<&str>) -> BTreeSet<Hotplug> {
    match value {
        None | Some("1") => [Hotplug::Network, Hotplug::Disk, Hotplug::Usb].into(),
        Some(list) => items(list).flat_map(str::parse).collect(),
    }
}
