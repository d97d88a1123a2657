//! What the engine asks of a driver. Each op is one thing, and says nothing of the job that it serves.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vmjobs_schemas::{Code, DataDisks, Failure, Sensitive, Spec, spec::CloudInit};

/// The name in a spec's `disks` of the disk that the VM boots from, on every platform.
pub const BOOT: &str = "boot";

/// An op, with what a driver may know of the run that asks for it.
#[derive(Debug)]
pub struct Request<'a, S> {
    /// What to do. The VM exists, except for [`Op::Create`] and the ops on a [deleted](crate::Driver::view_deleted) one.
    pub op: Op<'a>,
    /// The VM or pool, as the job spells it.
    pub vm: &'a str,
    /// The steps that this run has completed. [`Op::Configure`] is given none, because it is also the
    /// read-back, and must go by what the platform shows.
    pub done: &'a [S],
    /// Whether the engine has stopped the VM, and will start it again.
    pub stopped_for_now: bool,
    /// Whether `Configure` is putting back the values that the VM ran with.
    pub reverting: bool,
    /// Whether the job asks for the VM to run. Only then may `Configure` leave a field that is better set on a
    /// running VM until after the start, with [`Precondition::Running`](crate::Precondition::Running).
    pub wants_running: bool,
    /// Switches that some platforms' calls take.
    pub options: Options,
    /// See [`Call::marker`](crate::Call::marker).
    pub marker: Uuid,
    /// When the run began. It is the same in every round.
    pub started: Timestamp,
}

/// One thing to do to a VM or pool.
///
/// `Configure`, `CleanUp` and the ops that delete are translated again after their steps, and must then
/// come to nothing, or the job ends `not_applied`. The others are done once. If one of those is translated again
/// because it was cut short, the engine leaves out the steps that are done, which it knows by their summaries.
#[derive(Clone, Copy, Debug)]
pub enum Op<'a> {
    /// Make the VM. `Configure` with the same spec follows, and then whatever `power` asks for.
    Create(NewVm<'a>),
    /// Store these fields, and apply them to a running guest where the platform can. The spec has no `power`.
    Configure(&'a Spec),
    /// Put a new disk in the place of the one that the VM boots from, and leave the old one for `CleanUp`.
    /// Refuse if it is not certain which disk that is. `Configure` follows.
    ReplaceBootDisk(BootDisk<'a>),
    /// Change its power state.
    Power(PowerOp),
    /// Take a snapshot. It has none of this name.
    Snapshot {
        /// The snapshot's name.
        name: &'a str,
        /// Whether a running guest's memory goes in it.
        with_memory: bool,
    },
    /// Delete this snapshot, which exists.
    DeleteSnapshot(&'a str),
    /// Go back to this snapshot, which is usable. A step that stops the VM by itself is
    /// [`interrupting`](crate::Planned::interrupting).
    Rollback(&'a str),
    /// Back it up to this storage, without stopping it. The backup is then [new](crate::Backup::is_new).
    Backup(Option<&'a str>),
    /// Give it the disks and settings of a backup, and leave the disks that those replace for `CleanUp`. Its name and
    /// identity stay. The step that does it has the [unseen](crate::Planned::unseen) change `backup`, to its name.
    RestoreBackup(Restoration<'a>),
    /// Delete this backup, which exists and is not protected.
    DeleteBackup(&'a str),
    /// Give an account in the guest, which runs, a password.
    SetPassword {
        /// The account.
        user: &'a str,
        /// Only to be checked. A step takes it from its [call](crate::Call::password).
        password: &'a Sensitive,
    },
    /// Move a disk, which exists, and leave its old volume for `CleanUp` unless that goes at once.
    MoveDisk {
        /// The disk.
        slot: &'a str,
        /// Where it goes, which is not where it is.
        storage: &'a str,
    },
    /// Destroy this [detached](crate::View::detached) disk.
    DeleteDisk(&'a str),
    /// Move it to another node. There are no steps if it is where it should be.
    Migrate(Migration<'a>),
    /// Remove it, with what is its own.
    Delete(Deletion),
    /// Bring it back from the recycle bin.
    Undelete,
    /// Remove what [`Request::done`] has replaced, such as an old boot disk. It comes last, when all else is
    /// known to have worked.
    CleanUp,
}

/// A change of power state. It is asked only of a VM that is not in the state that it leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerOp {
    /// Boot a VM that is not up.
    Start,
    /// Let a paused guest go on.
    Resume,
    /// Freeze a running guest.
    Pause,
    /// Ask the guest to shut down.
    Shutdown {
        /// How long it gets.
        timeout: Duration,
        /// Running out of time is no failure: the engine cuts the power next, unless the platform has.
        force: bool,
    },
    /// Cut the power.
    PowerOff,
    /// The platform's own gentle restart. With none, answer [`Plan::needs_stopped`](crate::Plan::needs_stopped),
    /// and the engine stops and starts the VM.
    Reboot {
        /// How long the guest gets to shut down.
        timeout: Duration,
    },
    /// Restart without asking the guest. It may be answered like `Reboot`.
    Reset,
}

/// A VM or pool that is to be made.
#[derive(Clone, Copy, Debug)]
pub struct NewVm<'a> {
    /// All that it should have in the end. Ignore `power`.
    pub spec: &'a Spec,
    /// What it is a copy of.
    pub source: Option<Source<'a>>,
    /// The native id that it should have.
    pub id: Option<&'a str>,
    /// Where it may go.
    pub placement: Placement<'a>,
    /// The VM exists, and this job made it but did not finish it. Give the steps that are left. Any that is
    /// done, or that [creates](crate::Planned::creating) the VM, is left out.
    pub begun: bool,
}

/// What a clone is made from.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    /// The VM or template.
    pub vm: &'a str,
    /// One of its snapshots, in place of its present state.
    pub snapshot: Option<&'a str>,
    /// Or one of its backups, as [`Backups::choose`](crate::Backups::choose) takes it. `vm` may then be the uid of a VM
    /// that is deleted.
    pub backup: Option<&'a str>,
    /// Whether disks are copied rather than linked.
    pub full: Option<bool>,
    /// Where the copies go.
    pub storage: Option<&'a str>,
}

/// The nodes that a VM may go to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement<'a> {
    /// This one alone.
    pub node: Option<&'a str>,
    /// Any but these.
    pub exclude: &'a [String],
}

/// The boot disk of a rebuilt VM.
#[derive(Clone, Copy, Debug)]
pub struct BootDisk<'a> {
    /// What it is made from.
    pub image: &'a str,
    /// It may give the disk's size and storage. By default those are the old disk's.
    pub spec: &'a Spec,
    /// What becomes of the other disks.
    pub data_disks: Option<DataDisks>,
}

/// A return to a backup.
#[derive(Clone, Copy, Debug)]
pub struct Restoration<'a> {
    /// As [`Backups::choose`](crate::Backups::choose) takes it.
    pub backup: &'a str,
    /// Where the disks go. By default, where they were.
    pub storage: Option<&'a str>,
}

/// A move to another node.
#[derive(Clone, Copy, Debug)]
pub struct Migration<'a> {
    /// Where it may go.
    pub placement: Placement<'a>,
    /// Where its local disks go.
    pub storage: Option<&'a str>,
}

/// How a VM is deleted.
#[derive(Clone, Copy, Debug)]
pub struct Deletion {
    /// Whether it skips the recycle bin.
    pub permanently: bool,
    /// Whether its data disks are detached and kept.
    pub detach_disks: Option<bool>,
    /// Whether the disks that were [detached](crate::Ownership::Detached) from it earlier go too.
    pub detached_too: bool,
}

/// Switches that some platforms' calls take. The first three are documented in [`Params`](vmjobs_schemas::Params).
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Options {
    pub force: bool,
    pub force_resize: bool,
    pub discard_local_ssd: Option<bool>,
    /// The job sets no limit on a shutdown that it needs only for a change, so the VM's own may count if it is longer.
    pub patient: bool,
    /// A VM that the job stops is not started again.
    pub stays_off: bool,
    /// The firewall that the job asks for was in force before it, so to switch that on brings nothing new into force.
    pub keeps_filters: bool,
}

/// The op that a journaled step belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OpKind {
    Create,
    Configure,
    ReplaceBootDisk,
    Start,
    Resume,
    Pause,
    Shutdown,
    PowerOff,
    Reboot,
    Reset,
    Snapshot,
    DeleteSnapshot,
    Rollback,
    Backup,
    RestoreBackup,
    DeleteBackup,
    SetPassword,
    MoveDisk,
    DeleteDisk,
    Migrate,
    Delete,
    Undelete,
    CleanUp,
    /// The step from [`Driver::start_again`](crate::Driver::start_again).
    StartAgain,
    /// Any op that serves to put old values back.
    Revert,
    /// A step's [`undo`](crate::Planned::undo).
    Undo,
}

impl Op<'_> {
    pub(crate) fn kind(&self) -> OpKind {
        match self {
            Self::Create(_) => OpKind::Create,
            Self::Configure(_) => OpKind::Configure,
            Self::ReplaceBootDisk(_) => OpKind::ReplaceBootDisk,
            Self::Power(PowerOp::Start) => OpKind::Start,
            Self::Power(PowerOp::Resume) => OpKind::Resume,
            Self::Power(PowerOp::Pause) => OpKind::Pause,
            Self::Power(PowerOp::Shutdown { .. }) => OpKind::Shutdown,
            Self::Power(PowerOp::PowerOff) => OpKind::PowerOff,
            Self::Power(PowerOp::Reboot { .. }) => OpKind::Reboot,
            Self::Power(PowerOp::Reset) => OpKind::Reset,
            Self::Snapshot { .. } => OpKind::Snapshot,
            Self::DeleteSnapshot(_) => OpKind::DeleteSnapshot,
            Self::Rollback(_) => OpKind::Rollback,
            Self::Backup(_) => OpKind::Backup,
            Self::RestoreBackup(_) => OpKind::RestoreBackup,
            Self::DeleteBackup(_) => OpKind::DeleteBackup,
            Self::SetPassword { .. } => OpKind::SetPassword,
            Self::MoveDisk { .. } => OpKind::MoveDisk,
            Self::DeleteDisk(_) => OpKind::DeleteDisk,
            Self::Migrate(_) => OpKind::Migrate,
            Self::Delete(_) => OpKind::Delete,
            Self::Undelete => OpKind::Undelete,
            Self::CleanUp => OpKind::CleanUp,
        }
    }

    /// The refusal of an op that a platform does not have.
    pub fn unsupported(&self) -> Failure {
        Failure::unsupported("action", format_args!("the platform has no {:?}", self.kind()))
    }
}

impl OpKind {
    /// As `job.step` events give it, so none may change.
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Configure => "configure",
            Self::ReplaceBootDisk => "replace_boot_disk",
            Self::Start | Self::StartAgain => "start",
            Self::Resume => "resume",
            Self::Pause => "pause",
            Self::Shutdown => "shutdown",
            Self::PowerOff => "power_off",
            Self::Reboot => "reboot",
            Self::Reset => "reset",
            Self::Snapshot => "snapshot",
            Self::DeleteSnapshot => "delete_snapshot",
            Self::Rollback => "rollback",
            Self::Backup => "backup",
            Self::RestoreBackup => "restore_backup",
            Self::DeleteBackup => "delete_backup",
            Self::SetPassword => "set_password",
            Self::MoveDisk => "move_disk",
            Self::DeleteDisk => "delete_disk",
            Self::Migrate => "migrate",
            Self::Delete => "delete",
            Self::Undelete => "restore",
            Self::CleanUp => "clean_up",
            Self::Revert => "revert",
            Self::Undo => "undo",
        }
    }

    pub fn stops(self) -> bool {
        matches!(self, Self::Shutdown | Self::PowerOff)
    }

    /// Whether the guest boots anew, and so takes up what was staged.
    pub fn boots(self) -> bool {
        matches!(self, Self::Start | Self::StartAgain | Self::Reboot)
    }

    /// Whether it interrupts a VM that is up, on any platform.
    pub fn interrupts(self) -> bool {
        self.stops() || matches!(self, Self::Pause | Self::Reboot | Self::Reset | Self::Delete)
    }
}

impl NewVm<'_> {
    /// Whether a clone keeps its source's user, password, SSH keys and user data. Those of a VM are somebody
    /// else's, and a clone that is given any of them has that alone.
    pub fn inherits_login(&self, source_is_template: bool) -> bool {
        let is_given = |it: &CloudInit| {
            it.user.value().is_some()
                || it.ssh_keys.value().is_some()
                || it.password.value().or(it.user_data.value()).is_some()
        };
        source_is_template && !self.spec.vm().cloud_init.value().is_some_and(is_given)
    }
}

impl Placement<'_> {
    /// Whether a VM may be on this node.
    pub fn allows(&self, node: &str) -> bool {
        self.node.map_or_else(|| !self.exclude.iter().any(|excluded| excluded == node), |named| named == node)
    }

    /// Of the nodes that are allowed, the one with the most free memory.
    pub fn choose<'n>(
        &self,
        free_memory: impl IntoIterator<Item = (&'n str, u64)>,
    ) -> Result<&'n str, Failure> {
        let best =
            free_memory.into_iter().filter(|(name, _)| self.allows(name)).max_by_key(|(_, free)| *free);
        best.map(|(name, _)| name).ok_or_else(|| match self.node {
            Some(named) => {
                Failure::new(Code::NotFound, format_args!("params.node: `{named}` is not an available node"))
            }
            None => Failure::new(Code::NotFound, "no node is available outside `exclude_nodes`"),
        })
    }
}
