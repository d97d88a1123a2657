//! Workers, and the servers that they need.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The worker that has answered, as it is now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerStatus {
    /// Its id, as in logs and timelines.
    pub worker: String,
    /// Its release.
    pub version: String,
    /// Whether it takes jobs.
    pub ready: bool,
    /// Why it does not.
    pub reason: Option<String>,
    /// Whether Redis answers it.
    pub redis: ServerState,
    /// Whether RabbitMQ takes its messages.
    pub rabbitmq: ServerState,
}

/// What a worker finds of Redis or RabbitMQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    /// It works.
    Up,
    /// RabbitMQ is short of memory or disk space.
    Blocked,
    /// The worker cannot use it.
    Down,
}

/// Every worker that Redis knows of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerList {
    /// By id.
    pub workers: Vec<WorkerView>,
}

/// One worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerView {
    /// As in logs and timelines.
    pub id: String,
    /// Its release.
    pub version: String,
    /// Whether it has been heard from within its lease.
    pub state: WorkerState,
    /// How many jobs it is running.
    pub running: u32,
    /// How many it can run at once.
    pub capacity: u32,
    /// Those of its targets that the client may see.
    #[serde(default)]
    pub targets: Vec<ServedTarget>,
}

/// Whether a worker is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    /// It is.
    Live,
    /// Its lease has ended. It is dropped from the list unless it comes back soon.
    Silent,
}

crate::spelling::display_as_serialized!(WorkerState);

/// A target in a worker's configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ServedTarget {
    /// Its name.
    pub name: String,
    /// Why this worker takes none of its jobs.
    pub out: Option<String>,
}
