//! How far a job has come. Another release will read this after a crash, so it only ever grows.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;
use vmjobs_schemas::{Change, Failure, Resource, Status};

use crate::{Pin, Planned};

/// Everything that a worker needs to carry on where another stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub(crate) version: u32,
    pub(crate) marker: Uuid,
    pub(crate) started: Timestamp,
    pub(crate) pin: Option<Pin>,
    /// The VM as last seen, so that a result names it even if the last read fails.
    pub(crate) resource: Option<Resource>,
    pub(crate) done: Vec<Planned<Value>>,
    pub(crate) todo: VecDeque<Planned<Value>>,
    /// Whether to observe and plan once `todo` is empty.
    pub(crate) replan: bool,
    /// [`Call::token`](crate::Call::token) of the first step in `todo`.
    pub(crate) token: Uuid,
    /// Set from just before the first step in `todo` is sent until its fate is known.
    pub(crate) intent: Option<Intent>,
    /// Whether a write has gone missing, so that the plan and its ids must be kept for the resend.
    pub(crate) resending: bool,
    pub(crate) restart: Restart,
    /// The changes of writes that may have been applied in part. The last read decides.
    pub(crate) uncertain: Vec<Change>,
    pub(crate) warnings: Vec<String>,
    pub(crate) reboot_required: bool,
    pub(crate) failed_attempts: u32,
    /// When `wait_for` gives up.
    pub(crate) wait_until: Option<Timestamp>,
    /// How the job will end, once it has started what it stopped.
    pub(crate) ending: Option<(Status, Failure)>,
}

/// A write that has been, or is about to be, sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Intent {
    pub sent: Timestamp,
    pub task: Option<String>,
    /// The moment after which it can no longer arrive. Set once it is known to be unanswered.
    pub settled: Option<Timestamp>,
    /// How the answer was lost, unless that was by a worker's death.
    pub unanswered: Option<Failure>,
}

/// Whether the job has to start the VM again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub(crate) enum Restart {
    NotOwed,
    Owed {
        step: Value,
    },
    /// The step has moved to `todo`. It has attempts of its own, counted from here.
    Underway {
        failed_attempts_before: u32,
    },
}

impl Record {
    /// The version of this format, and of the drivers' steps inside it.
    pub const VERSION: u32 = 1;

    pub(crate) fn new(started: Timestamp) -> Self {
        Self {
            version: Self::VERSION,
            marker: Uuid::new_v4(),
            started,
            pin: None,
            resource: None,
            done: Vec::new(),
            todo: VecDeque::new(),
            replan: true,
            token: Uuid::new_v4(),
            intent: None,
            resending: false,
            restart: Restart::NotOwed,
            uncertain: Vec::new(),
            warnings: Vec::new(),
            reboot_required: false,
            failed_attempts: 0,
            wait_until: None,
            ending: None,
        }
    }

    /// Whether the job may have written anything. If not, it can be dropped without a worker's help.
    pub fn has_written(&self) -> bool {
        !self.done.is_empty() || !self.uncertain.is_empty() || self.occupies_platform()
    }

    /// Whether a write may be in flight, or the VM is waiting to be started again.
    pub fn occupies_platform(&self) -> bool {
        self.intent.is_some() || self.restart != Restart::NotOwed
    }

    /// How many steps are complete.
    pub fn steps_done(&self) -> usize {
        self.done.len()
    }

    /// The attempt that is under way, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.failed_attempts + 1
    }

    /// The step that is in flight, in words.
    pub fn step_in_flight(&self) -> Option<&str> {
        self.intent.as_ref().and(self.todo.front()).map(|planned| planned.summary.as_str())
    }

    pub(crate) fn created(&self) -> bool {
        self.done.iter().any(|planned| planned.creates)
    }

    pub(crate) fn is_restarting(&self) -> bool {
        matches!(self.restart, Restart::Underway { .. })
    }
}
