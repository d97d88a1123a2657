//! Schedules.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
