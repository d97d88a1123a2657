//! What the HTTP API says about jobs and targets.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BatchStatus, Report};

/// A job as it stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobView {
    /// The `data` of its latest event.
    #[serde(flatten)]
    pub report: Report,
    /// When this run of it was admitted.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub submitted_at: Timestamp,
    /// When it ended.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub ended_at: Option<Timestamp>,
    /// Why it is not running, unless it is or has ended.
    pub waiting: Option<Waiting>,
    /// What has happened to it, oldest first. Lists leave it out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Moment>,
}

/// Why a job is waiting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// For programs: `not_before`, `after`, `window`, `batch_paused`, `batch_full`, `job_in_doubt`,
    /// `job_ahead`, `vm_locked`, `backoff`, `recovering`, `target_down`, `target_paused`, `throttled`,
    /// `no_slot`, `rate_limit` or `no_worker`.
    pub reason: String,
    /// The same in one line, for people.
    pub message: String,
    /// The key of the job that it waits for.
    pub job: Option<String>,
    /// When the wait ends, where that is known.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub until: Option<Timestamp>,
}

/// One entry of a job's timeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Moment {
    /// When.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
    /// A status, or `step`, `held`, `waiting`, `cancelling`, `handed_over`, `abandoned` or `resumed`.
    pub what: String,
    /// The worker, the step or the cause.
    pub detail: Option<String>,
    /// The client that brought it about.
    pub by: Option<String>,
}

/// One page of jobs, newest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobPage {
    /// The jobs. A page may be short, or empty, and still have a `next`.
    pub jobs: Vec<JobView>,
    /// The cursor of the next page.
    pub next: Option<String>,
}

/// A target's health and load, over all workers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TargetView {
    /// Its name.
    pub name: String,
    /// Its driver.
    pub driver: String,
    /// False while it cannot be reached, or refuses the credential.
    pub up: bool,
    /// Why it is down.
    pub reason: Option<String>,
    /// The operator who paused it.
    pub paused_by: Option<String>,
    /// Jobs that have not ended.
    pub backlog: u64,
    /// Jobs in doubt that hold a VM's line.
    pub in_doubt: u64,
    /// Slots in use.
    pub running: u64,
    /// Jobs that could start now, if a worker took them.
    pub runnable: u64,
    /// Slots in all.
    pub max_concurrent: u64,
    /// When the job that has been in line longest joined it.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub oldest_job_at: Option<Timestamp>,
}

/// A batch, and where its jobs are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchView {
    /// How far it has come.
    #[serde(flatten)]
    pub status: BatchStatus,
    /// The targets of its jobs.
    pub targets: Vec<String>,
}
