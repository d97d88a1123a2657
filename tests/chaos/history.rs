//! All that the judge is told. Nothing here comes from Redis or from a worker's log.

use jiff::Timestamp;
use serde::Serialize;
use vmjobs_schemas::{Code, Status};
use vmjobs_sim::Effect;

#[derive(Clone, Debug, Serialize)]
pub struct History {
    pub max_concurrent: usize,
    /// Whether Redis was wiped on purpose.
    pub flushed: bool,
    /// The jobs that the broker confirmed. Those of one VM are in the order in which they reached it.
    pub jobs: Vec<Submitted>,
    /// In order of starting.
    pub effects: Vec<Effect>,
    /// In order of arrival.
    pub events: Vec<Heard>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Submitted {
    pub key: String,
    /// The VM's native id.
    pub vm: u32,
    /// Whether the job gives that id, and not the name.
    pub by_id: bool,
    pub work: Work,
    pub bulk: bool,
    pub not_before: Option<Timestamp>,
    pub after: Option<String>,
    pub batch: Option<Batch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Work {
    /// Leaves no trace on the VM, so only the effect log shows a repeat.
    Reset,
    /// Likewise, and its task ends before the work does.
    Reboot,
    /// Two writes, with the VM down in between.
    PowerCycle,
    /// Writes the job's key in the description, so its effect says whose it is.
    Describe,
    /// A reset whose precondition fails.
    Doomed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Batch {
    pub id: String,
    pub max_parallel: usize,
    pub max_failures: usize,
    pub canary: usize,
}

/// An event about a job.
#[derive(Clone, Debug, Serialize)]
pub struct Heard {
    pub id: String,
    pub key: String,
    pub time: Timestamp,
    pub status: Status,
    pub code: Option<Code>,
    pub message: Option<String>,
    /// Whether it is an operator's settling of a job in doubt.
    pub resolved: bool,
}

impl Submitted {
    /// Whether it is ordered from when it is let go, and not from when it arrived.
    pub fn is_held(&self) -> bool {
        self.not_before.is_some() || self.after.is_some() || self.batch.is_some()
    }
}

impl Work {
    /// The kinds of effect that it has, in order.
    pub fn effects(self) -> &'static [&'static str] {
        match self {
            Self::Reset => &["reset"],
            Self::Reboot => &["reboot"],
            Self::PowerCycle => &["shutdown", "start"],
            Self::Describe => &["config"],
            Self::Doomed => &[],
        }
    }
}

impl Heard {
    pub fn is_state_lost(&self) -> bool {
        self.status == Status::InDoubt && self.code == Some(Code::StateLost)
    }
}
