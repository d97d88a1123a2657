//! Jobs as they stand, their results, and settling one that is in doubt.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Event, Job, Key, Owner, Report};

/// A job as it stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobView {
    /// The `data` of its latest event.
    #[serde(flatten)]
    pub report: Report,
    /// When it was first submitted. `report` leaves this out, so that the JSON has it once.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub submitted_at: Timestamp,
    /// Its order among all jobs, by first submission. The answer to a submission may lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
    /// 1, and one more for each time that it was retried, or went on after it was resolved.
    #[serde(default = "first_run")]
    pub runs: u32,
    /// When it ended.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub ended_at: Option<Timestamp>,
    /// Why it is not running, unless it is or has ended.
    pub waiting: Option<Waiting>,
    /// What has happened to it, oldest first. Lists leave it out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Moment>,
}

fn first_run() -> u32 {
    1
}

/// What a job asks for, and what acting on it would bring about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobContext {
    /// The job without its secrets, unless that is no longer kept.
    #[schemars(with = "Option<Job>")]
    pub job: Option<serde_json::Value>,
    /// Up to 100 jobs that come `after` it, and so end unless it succeeds.
    pub dependants: Vec<String>,
    /// Up to 100 jobs that are behind it in its VM's line, in their order.
    pub behind: Vec<String>,
    /// Why it cannot be retried now.
    pub retry_refusal: Option<String>,
}

/// Why a job is waiting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// For programs: `not_before`, `after`, `window`, `batch_paused`, `batch_full`, `job_in_doubt`,
    /// `job_ahead`, `vm_locked`, `platform`, `backoff`, `recovering`, `target_down`, `target_paused`, `throttled`,
    /// `no_slot`, `node_full`, `rate_limit` or `no_worker`.
    pub reason: String,
    /// The same in one line, for people.
    pub message: String,
    /// The key of the job that it waits for. An owner's job is told only of that owner's.
    pub job: Option<String>,
    /// The owner of that job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_owner: Option<Owner>,
    /// When the wait ends, where that is known.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub until: Option<Timestamp>,
}

/// Where a job stood when it was admitted. It goes to the `reply_to` of a message that has [`Self::HEADER`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// The job's key.
    pub key: Key,
    /// Why it was not running.
    pub waiting: Option<Waiting>,
}

impl Standing {
    /// Asks for one, whatever text it holds.
    pub const HEADER: &str = "vmjobs-standing";
    /// How many messages in a row may ask. Each costs admission a visit to Redis.
    pub const MOST_ASKED: usize = 16;
}

/// One entry of a job's timeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Moment {
    /// When.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
    /// A status, or `step`, `held`, `waiting`, `cancelling`, `handed_over`, `abandoned`, `resumed`, `recovered`,
    /// `noted` or `reply_lost`.
    pub what: String,
    /// The worker, the step, the cause or the note.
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

/// One page of a client's results, oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResultPage {
    /// The result events. One may come twice, and then has the same `id`.
    pub results: Vec<Event>,
    /// The cursor to ask with next, also after an empty page.
    pub next: String,
    /// Whether rejections that came after the cursor are missing, because the client has had too many to keep.
    pub lost_rejections: bool,
}

/// How an operator settles a job in doubt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resolution {
    /// What the operator found.
    #[serde(rename = "as")]
    pub verdict: Verdict,
    /// How they found out, for the job's timeline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = Resolution::LONGEST_NOTE))]
    pub note: Option<String>,
}

impl Resolution {
    /// In characters.
    pub const LONGEST_NOTE: usize = 500;
}

/// Whether the call in doubt took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It did.
    Succeeded,
    /// It did not.
    Failed,
}

crate::spelling::display_as_serialized!(Verdict);
