//! The `data` of a worker's metrics event.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One worker's figures. The counts at this level are since it started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerMetrics {
    /// The worker's id.
    pub worker: String,
    /// Its release.
    pub version: String,
    /// How long it has been up.
    pub uptime_seconds: u64,
    /// The targets that it serves.
    pub targets: Vec<String>,
    /// Whether it is the one that admits jobs.
    pub admitting: bool,
    /// The jobs that it is running now.
    pub running: u64,
    /// How many it can run at once: its `max_jobs`.
    #[serde(default)]
    pub capacity: u64,
    /// The results that it has published, by status.
    pub finished: BTreeMap<String, u64>,
    /// The attempts that ended in a retry.
    pub retries: u64,
    /// The submissions that it recognised as duplicates.
    pub duplicates: u64,
    /// The time since its last such event, which the counts in `by_target` cover.
    #[serde(default)]
    pub interval_ms: u64,
    /// Each target that it serves, or has published a result for in the interval.
    #[serde(default)]
    pub by_target: BTreeMap<String, TargetMetrics>,
}

/// One target in one interval. Add up all workers' counts and latencies. Take the rest from any one of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TargetMetrics {
    /// The results that this worker published, except those of dry runs, by status.
    pub finished: BTreeMap<String, u64>,
    /// Those that did not succeed, by error code.
    pub errors: BTreeMap<String, u64>,
    /// Those that were somebody's fault, by whose: `caller`, `platform` or `vmjobs`.
    pub faults: BTreeMap<String, u64>,
    /// Their times from submission to result, without what they asked to wait.
    pub latency: Latency,
    /// Jobs that have not ended, on all workers.
    pub backlog: u64,
    /// Of those, the ones with no slot, by what they wait for.
    pub waiting: BTreeMap<String, u64>,
    /// Slots in use.
    pub running: u64,
    /// Jobs that lack nothing but a worker.
    pub runnable: u64,
    /// Slots in all.
    pub slots: u64,
}

/// A histogram of times.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Latency {
    /// How many there are.
    pub count: u64,
    /// Their sum.
    pub sum_ms: u64,
    /// The longest.
    pub max_ms: u64,
    /// The buckets that are not empty, shortest first. Times over an hour are in none.
    pub buckets: Vec<Bucket>,
}

/// The times that are too long for any shorter bucket, and fit this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bucket {
    /// Its upper bound. From 100 ms on, that is at most a quarter above each of its times.
    pub up_to_ms: u64,
    /// How many there are.
    pub count: u64,
}
