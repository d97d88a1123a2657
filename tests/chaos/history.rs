//! All that the judge is told. Nothing here comes from Redis or from a worker's log.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use vmjobs_schemas::{Code, Power, Status, Thing};
use vmjobs_sim::Effect;

#[derive(Clone, Debug, Default, Serialize)]
pub struct History {
    pub max_concurrent: usize,
    /// Whether Redis was filled on purpose, so that a job may have been refused before it was admitted.
    pub filled: bool,
    /// The jobs that the broker confirmed. Those of one VM are in the order in which they reached it.
    pub jobs: Vec<Submitted>,
    /// In order of starting.
    pub effects: Vec<Effect>,
    /// In order of arrival.
    pub events: Vec<Heard>,
    pub notices: Vec<Notice>,
    /// The simulator's record at the end, by id. `None` is a VM that does not exist.
    pub vms: BTreeMap<u32, Option<Machine>>,
    pub shared: Vec<SharedVolume>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Submitted {
    pub key: String,
    /// The VM's native id. One that is made again gets the same name and id.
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
    /// Sets the memory to this many MiB, which is in force only after a restart.
    Resize(u32),
    /// Of a running VM.
    Delete,
    /// Makes a running VM, with the job's key as its description.
    Create,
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
    pub changed: bool,
    pub power: Option<Power>,
    pub destroys: Vec<Thing>,
    /// How many things it says that it left.
    pub spared: usize,
}

/// An event about anything else.
#[derive(Clone, Debug, Serialize)]
pub struct Notice {
    pub id: String,
    /// Its `type`.
    pub kind: String,
    pub time: Timestamp,
    pub batch: Option<String>,
}

/// As much of a VM as the jobs change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Machine {
    pub is_running: bool,
    pub description: Option<String>,
    /// The MiB in force.
    pub memory: u32,
}

/// A VM's own volume, which another VM has attached throughout.
#[derive(Clone, Debug, Serialize)]
pub struct SharedVolume {
    pub name: String,
    pub owner: u32,
    /// Whether the storage still has it at the end.
    pub is_left: bool,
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
            Self::Resize(_) => &["config", "shutdown", "start"],
            Self::Delete => &["stop", "destroy"],
            Self::Create => &["create", "start"],
            Self::Doomed => &[],
        }
    }

    /// Whether it interrupts or destroys.
    pub fn does_harm(self) -> bool {
        !matches!(self, Self::Describe | Self::Create)
    }
}

impl Heard {
    /// Whether it only tells the producer to try again later.
    pub fn is_refusal(&self) -> bool {
        self.status == Status::Rejected && self.code == Some(Code::BacklogFull)
    }
}

impl Notice {
    pub fn is_recovery(&self) -> bool {
        self.kind == "vmjobs.redis.recovered"
    }
}

impl Machine {
    /// As the simulator starts with it, and as a job makes it.
    pub const NEW: Self = Self { is_running: true, description: None, memory: 2048 };
}
