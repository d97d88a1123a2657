//! The bodies of the HTTP API, apart from jobs and events.

mod nodes;
mod workers;

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    nodes::{Allocation, Cordon, DrainPlan, NodeList, NodeView},
    workers::{ServedTarget, ServerState, WorkerList, WorkerState, WorkerStatus, WorkerView},
};
use crate::{BatchStatus, Change, Event, Failure, Job, Key, Owner, RedisLoss, Report, Resource, Status};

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

/// A batch, and where its jobs are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchView {
    /// How far it has come.
    #[serde(flatten)]
    pub status: BatchStatus,
    /// The targets of its jobs.
    pub targets: Vec<String>,
}

/// Every target that the client may see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TargetList {
    /// By name.
    pub targets: Vec<TargetView>,
}

/// The batches that changed last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchList {
    /// The latest first.
    pub batches: Vec<BatchView>,
}

/// The inventory of one target, or of several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct VmList {
    /// The VMs or pools, by target and name.
    pub vms: Vec<VmView>,
    /// The targets that are missing from a list of several, and why.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unlisted: BTreeMap<String, String>,
}

/// One VM or pool of an inventory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct VmView {
    /// Its target.
    #[serde(default)]
    pub target: String,
    /// How a job should name the VM: by its name, or by its id where the name is missing or shared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<String>,
    /// How a job should name the pool, in place of `vm`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Where it is, and whether it runs.
    pub resource: Resource,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its state, as in a result. Lists leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<serde_json::Value>,
    /// Its state as a spec to keep in a file: without what the platform derives, and what actions change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<serde_json::Value>,
}

/// How a VM differs from what a job asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    /// The VM, if it was found.
    pub resource: Option<Resource>,
    /// What the job would change.
    pub changes: Vec<Change>,
    /// Why the job could not bring its spec about.
    pub error: Option<Failure>,
    /// The paths of the job's secrets, which are never compared.
    pub uncompared: Vec<String>,
}

/// What has happened to one VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct History {
    /// The VM, through all its names.
    pub uid: String,
    /// Whether a job has deleted it.
    pub deleted: bool,
    /// Whether the platform was asked, and does not have it under this name or id.
    pub missing: bool,
    /// The VM as the last job left it, or found it before deleting it.
    pub state: Option<serde_json::Value>,
    /// Newest first.
    pub entries: Vec<HistoryEntry>,
    /// Whether `limit` has left older entries out.
    pub has_more: bool,
}

/// What one run of a job did to a VM, or what a job found that nobody had done through vmjobs.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryEntry {
    /// When the job ended, which for a change from outside is when that was noticed.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
    /// Whether the changes were made outside vmjobs. If not, and no job is named, it is not known who made them.
    pub outside: bool,
    /// The job's key.
    pub key: Option<String>,
    /// The owner for whom it ran.
    pub owner: Option<Owner>,
    /// The client that submitted it.
    pub client: Option<String>,
    /// The person who asked for it.
    pub actor: Option<String>,
    /// Its action.
    pub action: Option<String>,
    /// How it ended.
    pub status: Option<Status>,
    /// Long values are cut short.
    pub changes: Vec<Change>,
    /// How many more changes there were than are kept.
    pub omitted: Option<u32>,
}

/// How to undo a job or a batch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UndoRequest {
    /// Only say what would be submitted, and what would stay.
    pub dry_run: bool,
    /// Cut the power of a guest that does not shut down.
    pub force: bool,
    /// For a batch, the `next` of the answer before.
    pub cursor: Option<u64>,
}

/// What an undo has submitted, or would.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Undoing {
    /// The inverse jobs, in their order. Any that had been submitted before does not run again.
    #[schemars(with = "Vec<Job>")]
    pub jobs: Vec<serde_json::Value>,
    /// What is not undone.
    pub lasting: Vec<Lasting>,
    /// Set if the batch has more jobs than one request can deal with. Ask again with it as `cursor`.
    pub next: Option<u64>,
}

/// Something that an undo leaves as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lasting {
    /// The job that did it.
    pub key: Key,
    /// Its VM or pool.
    pub vm: String,
    /// What stays, and why.
    pub reason: String,
    /// Whether the job has yet to end or to be resolved, so that a later undo can do more.
    pub pending: bool,
}

/// Every schedule that the client may see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleList {
    /// By name.
    pub schedules: Vec<ScheduleView>,
}

/// A schedule, and how its firings have gone.
#[serde_with::apply(Option<Timestamp> => #[schemars(with = "Option<String>", extend("format" = "date-time"))])]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleView {
    /// Its name.
    pub name: String,
    /// When it fires.
    pub cron: String,
    /// By which clock.
    pub time_zone: String,
    /// Its selector.
    pub each: String,
    /// That selector's target.
    pub target: String,
    /// Whether a running worker has it in its configuration.
    pub served: bool,
    /// The latest firing.
    pub last: Option<Firing>,
    /// When the next is due. That is past while it waits for the last to finish.
    pub next_at: Option<Timestamp>,
    /// When the latest firing that succeeded was due.
    pub succeeded_at: Option<Timestamp>,
    /// When the latest firing that never began was due.
    pub missed_at: Option<Timestamp>,
    /// When it counts as overdue, unless a firing succeeds first.
    pub overdue_at: Option<Timestamp>,
}

/// One firing of a schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Firing {
    /// When it was due.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub due_at: Timestamp,
    /// The id of its batch.
    pub batch: String,
    /// `submitting`, `running`, `paused`, `succeeded` or `failed`.
    pub state: String,
    /// Why its jobs could not all be submitted.
    pub error: Option<String>,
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

/// The front of the dead queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeadList {
    /// Oldest first.
    pub messages: Vec<DeadMessage>,
    /// How many the queue holds.
    pub total: u64,
}

/// A message that could not be read as a job. Its body is not shown, since it may hold secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeadMessage {
    /// Names it when it is replayed or deleted.
    pub id: String,
    /// Why it is no job.
    pub reason: String,
    /// When it was set aside.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub time: Option<Timestamp>,
    /// Its length in bytes.
    pub size: u64,
    /// The RabbitMQ user who sent it, if it carried a `user_id`.
    pub user: Option<String>,
}

/// Which dead messages to replay or delete: give `ids` or `all`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Replay {
    /// These.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ids: Vec<String>,
    /// Every one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
}

/// What a replay did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Replayed {
    /// How many messages went back to intake.
    pub replayed: u64,
}

/// What a deletion did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    /// How many messages are gone.
    pub deleted: u64,
}

/// A client and its rights. In each list, `*` is every one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Me {
    /// Its name, as in events. It is `local` where no clients are configured.
    pub name: String,
    /// The targets that it may see and use.
    pub targets: Vec<String>,
    /// The actions that it may submit.
    pub actions: Vec<String>,
    /// The owners of whom it must name one. A client that need name none has no such list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owners: Option<Vec<String>>,
    /// The fields of a spec that it may set.
    #[serde(default)]
    pub fields: Vec<String>,
    /// Whether it may cancel, abandon, retry, resolve, pause and resume.
    pub operator: bool,
}

/// An error, as RFC 9457 describes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProblemDetails {
    /// `urn:vmjobs:problem:<code>`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The same for every problem of this type.
    pub title: String,
    /// The response's status.
    pub status: u16,
    /// The cause, for people.
    pub detail: String,
    /// For programs. Where a job is refused, it is the `error.code` that its event would have.
    pub code: String,
    /// The fields at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<FieldProblem>,
}

impl ProblemDetails {
    /// The content type of an error.
    pub const CONTENT_TYPE: &str = "application/problem+json";
}

/// What is wrong with one field of a request's body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FieldProblem {
    /// A JSON Pointer into the body, such as `/spec/cpu/cores`.
    pub pointer: String,
    /// The cause, for people.
    pub detail: String,
}
