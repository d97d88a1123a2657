//! Batches, and undoing a batch or a job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BatchStatus, Job, Key};

/// A batch, and where its jobs are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchView {
    /// How far it has come.
    #[serde(flatten)]
    pub status: BatchStatus,
    /// The targets of its jobs.
    pub targets: Vec<String>,
}

/// The batches that changed last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchList {
    /// The latest first.
    pub batches: Vec<BatchView>,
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
