//! How far the verifying of a guest has come, and the undoing of a job that has failed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use vmjobs_schemas::Health;

use super::Record;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Check {
    /// The guest was healthy or is new, so it has to pass.
    Due(Watch),
    /// It does not have to, for this reason.
    Waived(String),
    Passed,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Watch {
    /// When the job first looked at the guest after its change.
    pub since: Option<Timestamp>,
    pub healthy_since: Option<Timestamp>,
    /// How many looks in a row have failed since then.
    pub misses: u32,
}

impl Check {
    pub fn health(&self) -> Option<Health> {
        match self {
            Self::Passed => Some(Health::Healthy),
            Self::Failed => Some(Health::Unhealthy),
            Self::Waived(_) => Some(Health::Unverified),
            Self::Due(_) => None,
        }
    }

    /// For whatever comes after a run that did not succeed. A guest that was healthy before it has still to be so.
    pub fn carried_over(&self) -> Option<Self> {
        matches!(self, Self::Due(_) | Self::Failed).then_some(Self::Due(Watch::default()))
    }
}

/// What `on_failure` does. It runs as a job of its own, whose record holds this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Remedy {
    /// The run that failed, as it ended.
    pub failed: Record,
    /// The values to put back. With none, the VM is deleted.
    pub spec: Option<Value>,
}
