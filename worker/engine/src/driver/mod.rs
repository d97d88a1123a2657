//! What a platform has to provide.

mod backup;
mod call;
mod fault;
mod installation;
mod inventory;
mod nodes;
mod op;
mod plan;
mod platform;
mod read;
mod support;
mod view;

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde::{Serialize, de::DeserializeOwned};
use vmjobs_schemas::{Failure, Spec, VmSpec, spec::WantedPower};

pub(crate) use self::op::OpKind;
pub use self::{
    backup::{Backup, Backups},
    call::{Call, Completion, Prepared, Probe, Progress, Sent},
    fault::Fault,
    installation::Installation,
    inventory::{Finding, Listed, Provenance, Whereabouts},
    nodes::{Guest, Node, Reservation, Storage},
    op::{
        BOOT, BootDisk, Deletion, Migration, NewVm, Op, Options, Placement, PowerOp, Request, Restoration,
        Source,
    },
    plan::{Ownership, Plan, Planned, Precondition},
    platform::{Observation, Platform},
    read::{Locator, Needs, Pin, lives_on},
    support::{Subject, Support},
    view::{Readiness, Snapshot, View},
};

/// One platform, as seen through one target's settings. Many jobs share a driver at once.
///
/// A driver reads, maps fields and makes calls. It never sees a job, and it never sleeps. The engine decides
/// what an action means: which [`Op`]s it takes and in what order, when the VM is stopped and started, what
/// snapshots are called and which are pruned, what may be destroyed, and whether the result is true.
///
/// Any method can be dropped at any await, and the next call may come on another worker. So all that a step
/// needs is in the step.
#[async_trait]
pub trait Driver: Send + Sync + 'static {
    /// What the driver can honour.
    const SUPPORT: &'static Support;

    /// The platform's own account of the VM or of its absence, and of whatever else the [`Needs`] called for.
    type Seen: Clone + Send + Sync + 'static;

    /// One write, with absolute values. It is a stored format: tag it, and only ever add to it.
    type Step: Serialize + DeserializeOwned + Send + Sync;

    /// Reads the platform, and writes nothing. A VM that is not there is no error. Nor is an image, source or
    /// node that is not there: [`translate`](Self::translate) refuses that if it still matters by then.
    async fn read(&self, vm: &Locator<'_>, needs: &Needs<'_>) -> Result<Self::Seen, Fault>;

    /// The VM in portable terms, or `None` if there is none.
    fn view(&self, seen: &Self::Seen) -> Option<View>;

    /// The deleted VM that [`Op::Undelete`] would bring back, or whose snapshots or backups have outlived it.
    fn view_deleted(&self, _seen: &Self::Seen) -> Option<View> {
        None
    }

    /// The slot that [`BOOT`] stands for, on the VM that was seen or on the one that is to be made from `spec`.
    /// The engine puts it in the spec, and reads again. `None` if it is not certain which disk that is.
    fn boot_slot(&self, _seen: &Self::Seen, _spec: &VmSpec) -> Option<String> {
        Some(BOOT.into())
    }

    /// The writes that carry out one op on the VM as it was seen. Pure.
    ///
    /// Whatever can be refused must be refused here, with the field's path from the root of the job, such as
    /// `spec.disks.scsi0.size`. The engine rehearses a whole job before its first write.
    fn translate(
        &self,
        request: &Request<'_, Self::Step>,
        seen: &Self::Seen,
    ) -> Result<Plan<Self::Step>, Failure>;

    /// Makes `seen` what a read should show after `step`, as far as that can be known. Pure.
    ///
    /// Dry runs and rehearsals are the real loop with this in place of the call. Once it has been given an op's
    /// steps, the op should translate to nothing.
    fn predict(&self, step: &Self::Step, call: &Call<'_>, seen: &mut Self::Seen);

    /// Whether a read shows that an op which is done only once, such as a rollback or a reboot, took effect.
    /// It is asked just after the op's last step. `None` means that the platform leaves no sign.
    fn took_effect(&self, _request: &Request<'_, Self::Step>, _seen: &Self::Seen) -> Option<bool> {
        None
    }

    /// The step that brings back a VM which is up now, after the job has stopped it. It is journaled with the
    /// stop, so that it can be sent even if the VM cannot be read by then. `None` if the VM is not meant to run.
    fn start_again(&self, seen: &Self::Seen) -> Option<Self::Step>;

    /// The power state that a spec asks for, on platforms where fields other than `power` imply one.
    fn wanted_power(&self, spec: &Spec, _seen: &Self::Seen) -> Result<Option<WantedPower>, Failure> {
        Ok(spec.vm().power)
    }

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

    /// Whose data an `image` in a spec would copy. It is asked only for an owner's job.
    async fn provenance(&self, _image: &str) -> Result<Provenance, Fault> {
        Ok(Provenance::Unknown)
    }

    /// The cheapest call that shows that the platform is up and takes the credential.
    async fn ping(&self) -> Result<(), Fault>;

    /// Which installation the settings lead to. Workers compare this, so that two never share a target's jobs.
    async fn installation(&self) -> Result<Installation, Fault>;

    /// Checks the connection, the credential and each privilege, and reports them one by one.
    async fn check(&self) -> Vec<Finding>;

    /// Every VM or pool that jobs on this target can name.
    async fn list(&self) -> Result<Vec<Listed>, Fault>;

    /// Each node, with these storages or else with all. It is asked only if the driver
    /// [has nodes](Support::has_nodes), and must show every write that has ended.
    async fn nodes(&self, _storages: Option<&BTreeSet<String>>) -> Result<Vec<Node>, Fault> {
        Ok(Vec::new())
    }

    /// Which node each VM is on. It is needed most while a node hangs, so a driver whose [`list`](Self::list) would
    /// then fail or hang has its own.
    async fn whereabouts(&self) -> Result<Whereabouts, Fault> {
        self.list().await.map(Whereabouts::of)
    }
}
