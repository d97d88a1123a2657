//! Targets.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RedisLoss;

/// A target's health and load, over all workers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TargetView {
    /// Its name.
    pub name: String,
    /// Its driver, which is empty once it has been forgotten.
    pub driver: String,
    /// False while no worker can use it.
    pub up: bool,
    /// Why it is down.
    pub reason: Option<String>,
    /// How many workers are configured for it.
    #[serde(default)]
    pub workers: u32,
    /// The workers that are configured for it and take none of its jobs.
    #[serde(default)]
    pub workers_out: Vec<WorkerOut>,
    /// The operator who paused it.
    pub paused_by: Option<String>,
    /// Until when no job starts, because the platform has asked for that.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub throttled_until: Option<Timestamp>,
    /// The nodes that hold as many slots as one may, and that more jobs wait for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub full_nodes: Vec<String>,
    /// Jobs that have not ended.
    pub backlog: u64,
    /// Jobs in doubt that hold a VM's line.
    pub in_doubt: u64,
    /// Slots in use.
    pub running: u64,
    /// Jobs that lack nothing but a worker.
    pub runnable: u64,
    /// Jobs with no slot, by what they wait for. A reason that no job has is left out.
    #[serde(default)]
    pub waiting: BTreeMap<String, u64>,
    /// Slots in all.
    pub max_concurrent: u64,
    /// When the job that has been in line longest joined it.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub oldest_job_at: Option<Timestamp>,
    /// The last time that Redis lost writes, for a day after it was recovered.
    pub redis_loss: Option<RedisLoss>,
}

/// How far a target has been forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Forgotten {
    /// How many of its jobs this request has ended.
    pub ended: u64,
    /// How many have yet to end. Ask again until there are none.
    pub remaining: u64,
    /// How many are in doubt, and stay so until they are resolved.
    pub in_doubt: u64,
}

/// A worker that cannot use a target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerOut {
    /// Its id, as in logs and timelines.
    pub worker: String,
    /// Why it cannot.
    pub reason: String,
}

/// Every target that the client may see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TargetList {
    /// By name.
    pub targets: Vec<TargetView>,
}
