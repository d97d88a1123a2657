//! All that one read saw. What the job did not need is left empty.

use std::collections::{BTreeMap, BTreeSet};

use vmjobs_schemas::{Failure, spec::CloudInit};

use super::{domain::Vm, snapshot::Snapshot, survey::Survey, volume::Volume, xml::Element};

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub vm: Option<Vm>,
    /// What a new VM is a copy of.
    pub source: Option<Vm>,
    /// The host that the VM is on, or is to be made on.
    pub site: Site,
    /// What the seeds of those two were made from, by path. One that is missing has no entry.
    pub seeds: BTreeMap<String, Result<CloudInit, Failure>>,
    /// The slots in which the source has a seed that another tool made.
    pub foreign_seeds: BTreeSet<String>,
    pub survey: Survey,
    /// The snapshot to go back to.
    pub snapshot: Option<Snapshot>,
    /// Where a VM that has to move can go.
    pub destination: Option<Result<Destination, Failure>>,
}

/// What a host offers, as far as one spec refers to it.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub node: String,
    /// Where a disk goes unless the job says.
    pub default_pool: String,
    /// The folder of each pool that keeps its volumes as files.
    pub folders: BTreeMap<String, String>,
    /// Those that exist, by the spec's name for them.
    pub images: BTreeMap<String, Volume>,
    /// Each network, and whether a NIC on it can have a VLAN tag.
    pub networks: BTreeMap<String, bool>,
    /// The `<domainCapabilities>` for this kind of VM. libvirt itself checks a processor only at start.
    pub capabilities: Option<Element>,
}

#[derive(Clone, Debug)]
pub struct Destination {
    pub node: String,
    /// The slots whose volumes that host does not see.
    pub lacks: Vec<String>,
}

impl Site {
    /// The pool and volume that a spec means by `image`, if it is well formed.
    pub fn locate<'a>(&'a self, image: &'a str) -> Option<(&'a str, &'a str)> {
        let (pool, name) = image.split_once('/').unwrap_or((&self.default_pool, image));
        // virsh would try such a name as a path, in any pool.
        Some((pool, name)).filter(|_| !pool.is_empty() && !name.contains('/'))
    }

    /// The volume of this name in `pool`, if that keeps its volumes as files.
    pub fn volume(&self, pool: &str, name: &str, capacity: u64) -> Option<Volume> {
        let path = format!("{}/{name}", self.folders.get(pool)?.trim_end_matches('/'));
        Some(Volume { pool: pool.into(), name: name.into(), path, capacity })
    }
}
