//! One write at the wire: its circumstances, and each answer that it can get.

use std::time::Duration;

use uuid::Uuid;
use vmjobs_schemas::{Sensitive, Spec};

use super::fault::Fault;

/// The circumstances of one step.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The VM or pool, as the job spells it.
    pub vm: &'a str,
    /// The job's spec, from which a step can take secrets rather than store them again.
    pub spec: &'a Spec,
    /// Likewise, the password that the job sets in the guest.
    pub password: Option<&'a Sensitive>,
    /// Unique to this run of the job, and the same on every worker: it tells our VM from another's.
    pub marker: Uuid,
    /// Unique to this step, and the same when it is resent: a request id for platforms that take one.
    pub token: Uuid,
    /// How long ago the write was sent.
    pub elapsed: Duration,
}

/// Whether a step still has to be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prepared {
    /// Yes.
    Needed,
    /// No: the VM is that way already.
    Skip,
}

/// A write that the platform took.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sent {
    /// It is complete.
    Done(Completion),
    /// It is under way, and [`Driver::poll`] follows it by this handle.
    Task(String),
}

/// How a write ended well.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Completion {
    /// What the platform warned of.
    pub warning: Option<String>,
    /// The path of a field that the platform said takes effect only at a restart, which no read will show.
    pub staged: Option<String>,
}

impl Sent {
    /// Complete, with nothing to add.
    pub const DONE: Self = Self::Done(Completion { warning: None, staged: None });
}

/// How a task is going.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It has not ended.
    Running,
    /// It succeeded.
    Done(Completion),
    /// It ended without success. [`Fault::Unanswered`] here means that nobody can say how far it got,
    /// and ends the job `in_doubt`.
    Failed(Fault),
}

impl Progress {
    /// It succeeded, with nothing to add.
    pub const DONE: Self = Self::Done(Completion { warning: None, staged: None });
}

/// What became of an unanswered write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    /// It arrived.
    Happened(Sent),
    /// There is no trace of it, and there would be one. If that is still so after `settle`, it is resent.
    NotSeen,
    /// It can no longer take effect, because the digest, version or id that it names has moved on,
    /// and whatever part of it did will show in an observation. The job plans again.
    Replan,
    /// It leaves no trace; the text tells an operator what to look at. If that is still so after
    /// `settle`, the job ends `in_doubt`.
    CannotTell(String),
}
