//! What a target's nodes have, and what has been promised of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One node, as it is now. A figure that the platform does not tell is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// As `params.node` names it.
    pub name: String,
    /// Whether it answers. Of one that does not, the guests may be missing.
    pub online: bool,
    /// All that it has, in bytes.
    pub memory: Option<u64>,
    /// What of that nothing uses.
    pub free_memory: Option<u64>,
    /// Its processors.
    pub cpus: Option<u64>,
    /// By id. A template is none.
    pub guests: BTreeMap<String, Guest>,
    /// Those that take disks, by name.
    pub storages: BTreeMap<String, Storage>,
}

/// What one VM or container has been given of its node, whether or not it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Guest {
    /// Its name.
    pub name: Option<String>,
    /// In bytes.
    pub memory: u64,
    /// Its processors.
    pub cpus: u64,
    /// Whether it runs, or is paused.
    pub is_up: bool,
    /// Whether it is a container, which no job can name.
    pub is_container: bool,
}

/// A storage, as one node has it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Storage {
    /// Whether the other nodes that have one of this name have this very one.
    pub shared: bool,
    /// In bytes.
    pub size: Option<u64>,
    /// The full sizes of its volumes, by the id of their guest. That is empty for those of none.
    pub allocated: BTreeMap<String, u64>,
}

/// All that a VM is to have on one node. A running job holds one, so that others count what the platform does not
/// show yet. Workers share it through Redis.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservation {
    /// The VM's id.
    pub vm: String,
    /// Its node.
    pub node: String,
    /// In bytes.
    pub memory: u64,
    /// Its processors.
    pub cpus: u64,
    /// Bytes, by storage.
    pub disks: BTreeMap<String, u64>,
}
