//! What a host offers, as far as one job refers to it.

use std::collections::BTreeMap;

use super::{
    devices::Interface,
    volume::Volume,
    xml::{Element, Paths},
};

#[derive(Clone, Debug, Default)]
pub struct Site {
    pub node: String,
    /// Where a disk goes unless the job says.
    pub default_pool: String,
    /// The active ones that keep their volumes as files.
    pub pools: BTreeMap<String, Pool>,
    /// Those that exist, by the spec's name for them.
    pub images: BTreeMap<String, Volume>,
    /// The active ones.
    pub networks: BTreeMap<String, Network>,
    /// Of the devices that NICs name as their bridge, those that exist. `None` if the host does not tell.
    pub bridges: Option<BTreeMap<String, Bridge>>,
    /// Why it cannot filter traffic.
    pub no_filters: Option<String>,
    /// All that it has, in bytes.
    pub memory: Option<u64>,
    /// The `<domainCapabilities>` for this kind of VM. libvirt itself checks a processor only at start.
    pub capabilities: Option<Element>,
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub folder: String,
    /// In bytes.
    pub free: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    /// Whether a NIC on it can have a VLAN tag.
    pub tags: bool,
    pub is_linux_bridge: bool,
    /// Whether the host routes what comes from outside, with or without NAT.
    pub is_routed: bool,
    /// The type of its `<virtualport>`.
    pub port: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bridge {
    Linux,
    OpenVSwitch,
    /// A device that is neither.
    Other,
}

impl Site {
    /// The pool and volume that a spec means by `image`, if it is well formed.
    pub fn locate<'a>(&'a self, image: &'a str) -> Option<(&'a str, &'a str)> {
        let (pool, name) = image.split_once('/').unwrap_or((&self.default_pool, image));
        // virsh would try such a name as a path, in any pool.
        Some((pool, name)).filter(|_| !pool.is_empty() && !name.contains('/'))
    }

    /// A new volume of this name in `pool`, if that can take one.
    pub fn volume(&self, pool: &str, name: &str, capacity: u64) -> Option<Volume> {
        let path = format!("{}/{name}", self.pools.get(pool)?.folder.trim_end_matches('/'));
        Some(Volume { pool: pool.into(), name: name.into(), path, capacity, ..Volume::default() })
    }

    /// Why `bytes` do not fit in `pool`. libvirt would fill it, and so pause every guest that writes to it.
    pub fn lack_of_room(&self, pool: &str, bytes: u64) -> Option<String> {
        let free = self.pools.get(pool).map(|pool| pool.free).filter(|free| *free < bytes)?;
        let (node, free, needed) = (&self.node, free >> 20, bytes.div_ceil(1 << 20));
        Some(format!("pool `{pool}` on {node} has {free}MiB free, and {needed}MiB are to be copied to it"))
    }

    /// Why a guest with this NIC would not start here.
    pub fn lack_of_link(&self, nic: &Interface<'_>) -> Option<String> {
        let node = &self.node;
        match (nic.element.value("source/@network"), nic.bridge()) {
            (Some(name), _) if !self.networks.contains_key(&name) => {
                Some(format!("{node} has no active network `{name}`"))
            }
            (_, Some(name)) if self.bridges.as_ref().is_some_and(|known| !known.contains_key(&name)) => {
                Some(format!("{node} has no bridge `{name}`"))
            }
            _ => None,
        }
    }

    /// Why a guest with this much memory would not start here.
    pub fn lack_of_memory(&self, bytes: u64) -> Option<String> {
        let total = self.memory.filter(|total| *total < bytes)?;
        Some(format!("{} has only {}MiB of memory", self.node, total >> 20))
    }
}
