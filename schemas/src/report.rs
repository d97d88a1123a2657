//! What is said about a job, in its events and over HTTP.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Action, BackupInfo, Failure, Key, Owner, SnapshotInfo, Spared, Thing, Usage,
    spelling::display_as_serialized,
};

display_as_serialized!(Status, Power, Health);

/// Where a job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Admitted, and waiting for its turn.
    Queued,
    /// A worker has taken it up.
    Running,
    /// It met a transient error, and keeps its place in line.
    Retrying,
    /// It did all that was asked.
    Succeeded,
    /// It did not. `changes` says what it did do.
    Failed,
    /// It was never admitted.
    Rejected,
    /// An operator, or the failure of a job in `after`, ended it.
    Cancelled,
    /// It had not started by its deadline.
    Expired,
    /// Nobody can say whether a call took effect. The VM's other jobs wait until it is resolved.
    InDoubt,
}

impl Status {
    /// The statuses of a job that has not ended.
    pub const PROGRESS: &[Self] = &[Self::Queued, Self::Running, Self::Retrying];
    /// The statuses that a job ends in.
    pub const FINAL: &[Self] =
        &[Self::Succeeded, Self::Failed, Self::Rejected, Self::Cancelled, Self::Expired, Self::InDoubt];

    /// Whether this is a result rather than progress.
    pub fn is_final(self) -> bool {
        Self::FINAL.contains(&self)
    }
}

/// A job and where it stands: the `data` of its events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Report {
    /// The job's idempotency key.
    pub key: Key,
    /// The owner for whom the job runs, and whose key that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// The person who asked for it, as submitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    /// Tells this job from another that was sent under the same key, unless they differ only in secrets.
    pub digest: String,
    /// The target. It is empty, like `action`, where a rejected job had none that could be read.
    pub target: String,
    /// The VM, as the job spelled it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<String>,
    /// The pool, for a job on one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// The action.
    pub action: String,
    /// Where the job stands.
    pub status: Status,
    /// Whether the job only planned.
    #[serde(default)]
    pub dry_run: bool,
    /// Whether this answers a job that had been submitted before.
    #[serde(default)]
    pub replayed: bool,
    /// How often the job has been tried. Waiting for a target, or for a new worker, is no attempt.
    #[serde(default)]
    pub attempts: u32,
    /// The client that submitted the job.
    #[serde(default)]
    pub submitted_by: Option<String>,
    /// When it was first submitted: by its message's `timestamp`, or else when a worker took it in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub submitted_at: Option<Timestamp>,
    /// In a `job.step` event, the write that is about to be sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Step>,
    /// The operator who cancelled the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancelled_by: Option<String>,
    /// The operator who asked for this run of the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retried_by: Option<String>,
    /// The operator who settled the job when it was in doubt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved_by: Option<String>,
    /// The batch that the job belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    /// The caller's own data, as submitted.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
    /// What the job did.
    #[serde(flatten)]
    pub outcome: Outcome,
}

impl Report {
    /// A report with every optional field left out, and an empty outcome.
    pub fn new(key: Key, digest: String, target: String, action: String, status: Status) -> Self {
        Self {
            key,
            owner: None,
            actor: None,
            digest,
            target,
            vm: None,
            pool: None,
            action,
            status,
            dry_run: false,
            replayed: false,
            attempts: 0,
            submitted_by: None,
            submitted_at: None,
            step: None,
            cancelled_by: None,
            retried_by: None,
            resolved_by: None,
            batch: None,
            metadata: Map::new(),
            outcome: Outcome::default(),
        }
    }

    /// Whether the job is a dry run, or has an action that writes nothing.
    pub fn only_reads(&self) -> bool {
        self.dry_run || self.action.parse().is_ok_and(|action: Action| !action.writes())
    }

    /// The VM or pool.
    pub fn subject(&self) -> Option<&str> {
        self.vm.as_deref().or(self.pool.as_deref())
    }
}

/// One write of a job, and how far that is through it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    /// Counted from 1 in each run. A step that is sent again keeps its number.
    pub number: usize,
    /// How many the job expects to take, which may change as it goes. It is never less than `number`.
    pub of: usize,
    /// For programs, and the same on every platform: `create`, `configure`, `replace_boot_disk`, `start`, `resume`,
    /// `pause`, `shutdown`, `power_off`, `reboot`, `reset`, `snapshot`, `delete_snapshot`, `rollback`, `migrate`,
    /// `delete`, `restore`, `backup`, `restore_backup`, `delete_backup`, `set_password`, `move_disk`, `delete_disk`,
    /// `clean_up`, `revert` or `undo`. Later releases may add more.
    pub name: String,
    /// For people, as in the timeline. Its wording may change.
    pub summary: String,
}

/// What a job did. For a dry run, what it would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Outcome {
    /// Whether anything was written to the platform.
    pub changed: bool,
    /// Whether a change is staged, and takes effect at the VM's next restart.
    pub reboot_required: bool,
    /// Whether a running VM was stopped, restarted or replaced.
    pub disruptive: bool,
    /// Whether the job took its changes back: because the VM could not start with them, or for `on_failure`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reverted: bool,
    /// How the job left its guest, if it was to verify that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// In a dry run, a digest of what the job would do, for `expect.plan`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// In a dry run, what an undo could not take back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub irreversible: Vec<String>,
    /// What differs between before and after, whether or not the job named it, and the fields written
    /// that never read back. It is filled on failure too.
    pub changes: Vec<Change>,
    /// The paths of the changes whose `from` was only the platform's default. An undo unsets them again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub were_unset: Vec<String>,
    /// The paths of the changes that the job neither named nor expected of its steps. An undo leaves them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unexpected: Vec<String>,
    /// What went for good. For a dry run, what would.
    // Left out when empty, so that a result from before this field never claims that nothing went.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub destroys: Vec<Thing>,
    /// What was left in place, because it is not certainly this VM's alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spared: Vec<Spared>,
    /// The steps that were carried out, in words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<String>,
    /// Where the VM is, and whether it runs.
    pub resource: Option<Resource>,
    /// The VM afterwards, as a spec that plans no change. Secrets are left out.
    pub state: Option<Value>,
    /// What the platform warned of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Why the job did not succeed.
    pub error: Option<Failure>,
    /// The error of the job's first run, in a result after `retry` or `resolve`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_error: Option<Failure>,
    /// The fields that were emptied or cut, because the result was too large. They say nothing of what the job did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub omitted: Vec<String>,
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { error: Some(failure), ..Self::default() }
    }
}

/// What `verify` found when the job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    /// The guest passed.
    Healthy,
    /// It passed before the job, and not after.
    Unhealthy,
    /// It was stopped or unhealthy before the job, so it was not checked. `warnings` says which.
    Unverified,
}

/// One field, before and after. `null` is unset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// The field's dotted path in the spec, such as `cpu.cores`; or `power`, `node`, `snapshots.<name>`,
    /// `backups.<name>`, `passwords.<user>`, or `backup` for the one that was restored.
    pub path: String,
    /// The old value.
    pub from: Value,
    /// The new value.
    pub to: Value,
}

/// A VM or pool as the platform knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resource {
    /// The platform's own id, which a later VM may be given again.
    pub id: String,
    /// An id that no other VM will have, for `expect.uid`.
    pub uid: Option<String>,
    /// The name.
    pub name: Option<String>,
    /// The host or zone.
    pub node: Option<String>,
    /// Whether it runs. A pool has no power state.
    pub power: Option<Power>,
    /// Its IP addresses, where the platform knows them.
    pub addresses: Vec<String>,
    /// What else the platform computes, by driver.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub details: Map<String, Value>,
    /// With `include`, its snapshots, oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<Vec<SnapshotInfo>>,
    /// With `include`, its backups, oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backups: Option<Vec<BackupInfo>>,
    /// With `include`, what it uses, unless it is stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Box<Usage>>,
}

impl Resource {
    /// Whether it is only there to be cloned.
    pub fn is_template(&self) -> bool {
        self.details.get("template").is_some_and(|flag| flag == true)
    }
}

/// Whether a VM runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Power {
    /// It runs.
    Running,
    /// It is off.
    Stopped,
    /// It keeps its memory, and does not execute.
    Paused,
    /// It is between states, or the platform does not say.
    #[serde(other)]
    Unknown,
}
