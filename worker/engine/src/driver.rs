//! What a platform has to provide.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use uuid::Uuid;
use vmjobs_schemas::{Failure, Job, Resource, Spec};

use crate::{Fault, Plan, Request, Support};

/// One platform, as seen through one target's settings. Many jobs share a driver at once.
///
/// The engine does, for every driver:
/// - refuses actions, fields and params that are not in [`SUPPORT`](Self::SUPPORT);
/// - `not_found`, `already_exists`, `expect`, `read`, deleting what is absent, and refusing to
///   delete a running VM without `force`;
/// - pins the VM's id and uid, and fails the job if the VM is replaced under it;
/// - refuses a plan that [interrupts](crate::Planned::interrupts) without permission;
/// - `dry_run`, `wait_for`, cancellation, retries, and starting a VM that the job stopped;
/// - hides the job's cloud-init secrets in state, changes and messages.
///
/// Any method can be dropped at any await, and the next call may come on another worker. So all
/// that a step needs is in the step.
#[async_trait]
pub trait Driver: Send + Sync + 'static {
    /// What the driver can honour.
    const SUPPORT: &'static Support;

    /// All that planning needs to know: the VM or its absence, and for a new VM, its source, a free
    /// id and the nodes.
    type Observed: Send + Sync + 'static;

    /// One write, with absolute values. It is a stored format: tag it, and only ever add to it.
    type Step: Serialize + DeserializeOwned + Send + Sync;

    /// Reads the platform. A VM that is not there is no error. Writes nothing.
    async fn observe(&self, look: &Look<'_>) -> Result<Self::Observed, Fault>;

    /// The VM in portable terms, or `None` if there is none.
    fn view(&self, observed: &Self::Observed) -> Option<View>;

    /// The writes that take the VM from `observed` to what is asked; none if it is there already.
    /// Pure. Whatever can be refused must be refused here, before the first write.
    ///
    /// It is called again after [`Plan::then_replan`], [`Fault::Stale`] and [`Probe::Replan`], and
    /// must then leave out what is in [`Request::done`] and cannot be seen, such as a reboot.
    fn plan(
        &self,
        request: &Request<'_, Self::Step>,
        observed: &Self::Observed,
    ) -> Result<Plan<Self::Step>, Failure>;

    /// Reads, and notes in the step, what [`probe`](Self::probe) will need to tell before from
    /// after. The step is journaled next. This is also the place to log in, so that `send` is quick.
    /// It must write nothing: the job may not hold the VM's lock yet.
    ///
    /// It runs again before a resend, and must then keep any id that the step has chosen. A step
    /// that starts a VM must be skipped if the VM runs.
    async fn prepare(&self, _step: &mut Self::Step, _call: &Call<'_>) -> Result<Prepared, Fault> {
        Ok(Prepared::Needed)
    }

    /// Makes the one write, at once: the lease was checked just now. Never retries it.
    async fn send(&self, step: &Self::Step, call: &Call<'_>) -> Result<Sent, Fault>;

    /// Asks once how a task is going. An `Err` means that asking failed, not the task.
    async fn poll(&self, step: &Self::Step, task: &str, call: &Call<'_>) -> Result<Progress, Fault>;

    /// Finds out what became of a write that got no answer, or whose worker died. Writes nothing.
    async fn probe(&self, step: &Self::Step, call: &Call<'_>) -> Result<Probe, Fault>;

    /// The cheapest call that shows that the platform is up and takes the credential.
    async fn ping(&self) -> Result<(), Fault>;

    /// Checks the connection, the credential and each privilege, and reports them one by one.
    async fn check(&self) -> Vec<Finding>;

    /// Every VM or pool that jobs on this target can name.
    async fn list(&self) -> Result<Vec<Listed>, Fault>;
}

/// What to observe.
#[derive(Clone, Copy, Debug)]
pub struct Look<'a> {
    /// The job, which names the VM.
    pub job: &'a Job,
    /// The VM that the job has settled on. Look for this id rather than for the job's name.
    pub pin: Option<&'a Pin>,
    /// What the observation is for, so that the driver can save calls.
    pub purpose: Purpose,
    /// Ids that other jobs are using: do not choose one for a new VM.
    pub taken: &'a [String],
    /// See [`Call::marker`].
    pub marker: Uuid,
}

/// What an observation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// [`Driver::plan`] follows. If it plans nothing, or the action is `read`, this is the result too.
    Plan,
    /// Only [`Driver::view`] follows.
    View,
}

/// The identity of the VM that a job works on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// [`Resource::id`].
    pub id: String,
    /// [`Resource::uid`], once it is known.
    pub uid: Option<String>,
}

/// A VM or pool in portable terms.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    /// Its identity, place and power. No other VM of the target has the same `id` at the same time.
    pub resource: Resource,
    /// A spec that plans no change. It includes what is staged.
    pub state: Spec,
    /// Whether something is staged for the next restart.
    pub reboot_required: bool,
    /// For `wait_for: ready`.
    pub readiness: Readiness,
}

/// Whether a VM or pool has become what was asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// It has.
    Ready,
    /// Not yet, for this reason, which a timeout quotes.
    Pending(String),
    /// It never will.
    Failed(Failure),
}

impl View {
    /// A VM with nothing staged, which is ready when it runs.
    pub fn new(resource: Resource, state: impl Into<Spec>) -> Self {
        let readiness = match resource.power {
            Some(vmjobs_schemas::Power::Running) | None => Readiness::Ready,
            Some(power) => Readiness::Pending(format!("the VM is {power}")),
        };
        Self { resource, state: state.into(), reboot_required: false, readiness }
    }
}

/// The circumstances of one step.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The job, from which a step can take secrets rather than store them again.
    pub job: &'a Job,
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
    /// The platform said that it needs a restart, and a later read would not show that.
    pub reboot_required: bool,
}

impl Sent {
    /// Complete, with nothing to add.
    pub const DONE: Self = Self::Done(Completion { warning: None, reboot_required: false });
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
    pub const DONE: Self = Self::Done(Completion { warning: None, reboot_required: false });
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

/// One line of `vmjobs-worker check`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// This works.
    Good(String),
    /// Some jobs will fail because of this.
    Warning(String),
    /// The credential or a setting is wrong.
    Problem(String),
    /// The service cannot be reached.
    Unreachable(String),
}

impl From<Fault> for Finding {
    fn from(fault: Fault) -> Self {
        match fault.failure().code {
            vmjobs_schemas::Code::Unreachable | vmjobs_schemas::Code::Unanswered => {
                Self::Unreachable(fault.to_string())
            }
            _ => Self::Problem(fault.to_string()),
        }
    }
}

/// One entry of a target's inventory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// How a job should name it: by its name, or by its id where the name is missing or shared.
    pub subject: String,
    /// What the listing tells of it.
    pub resource: Resource,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
}
