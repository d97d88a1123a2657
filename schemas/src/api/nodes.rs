//! A target's nodes, and the emptying of one.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Job;

/// Every node of a target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeList {
    /// By name.
    pub nodes: Vec<NodeView>,
}

/// What a node has, and what its guests have been given, running or not. That includes what running jobs have reserved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeView {
    /// As `params.node` names it.
    pub name: String,
    /// Whether it answers. If not, its figures may be missing or old.
    pub online: bool,
    /// The operator who cordoned it, so that no VM comes to it.
    pub cordoned_by: Option<String>,
    /// How many VMs and containers it has, not counting templates.
    pub guests: u64,
    /// In bytes.
    pub memory: Allocation,
    /// The bytes of memory that nothing uses now.
    pub free_memory: Option<u64>,
    /// In processors.
    pub cpus: Allocation,
    /// In bytes, by name. One that nodes share has the same figures on each.
    pub storages: BTreeMap<String, Allocation>,
}

/// How much of something is spoken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Allocation {
    /// What there is, if the platform tells.
    pub capacity: Option<u64>,
    /// What guests have been given.
    pub allocated: u64,
    /// The most that they may be given, if the target has an `overcommit`.
    pub limit: Option<u64>,
}

/// Whether a node takes VMs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cordon {
    /// The operator who cordoned it.
    pub cordoned_by: Option<String>,
}

/// What it would take to empty a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DrainPlan {
    /// A batch of migrations, each to a node of its own, with keys that nobody has used.
    #[schemars(with = "Vec<Job>")]
    pub jobs: Vec<serde_json::Value>,
    /// Why each other guest cannot move, by its name or id.
    pub staying: BTreeMap<String, String>,
}
