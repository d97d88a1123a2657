//! What the engine asks a driver to read.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vmjobs_schemas::{Code, Failure, Include, Spec, WaitFor};

use super::{
    Backups, Restoration,
    op::{BootDisk, Deletion, Migration, NewVm},
};

/// Which VM or pool to read.
#[derive(Clone, Copy, Debug)]
pub struct Locator<'a> {
    /// Its name or native id, as the job spells it.
    pub name: &'a str,
    /// The VM that the job has settled on. Look for this id rather than for the name.
    pub pin: Option<&'a Pin>,
}

/// The identity of the VM that a job works on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// [`Resource::id`](vmjobs_schemas::Resource::id).
    pub id: String,
    /// [`Resource::uid`](vmjobs_schemas::Resource::uid), once it is known.
    pub uid: Option<String>,
}

/// The ops that may be translated from a read, so that a driver makes only the calls that those need. Power ops
/// may follow any read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs<'a> {
    /// See [`Call::marker`](crate::Call::marker).
    pub marker: Uuid,
    /// Some or all of this may be configured.
    pub spec: Option<&'a Spec>,
    /// `spec` holds values that the VM has run with. Refuse none of them on the strength of a forecast.
    pub reverting: bool,
    /// This is made if there is no VM, or finished if it is [`begun`](NewVm::begun).
    pub new_vm: Option<NewVm<'a>>,
    /// Ids that other jobs are using: do not choose one for a new VM.
    pub taken_ids: &'a [String],
    /// The boot disk is replaced with this, or has been and the old one is yet to be cleaned up.
    pub boot_disk: Option<BootDisk<'a>>,
    /// [`View::snapshots`](crate::View::snapshots) is wanted.
    pub snapshots: bool,
    /// Snapshots are deleted. If there is no VM, look for those that one [left](crate::Driver::view_deleted).
    pub snapshots_left: bool,
    /// The one that is deleted, if the job names one.
    pub deleted_snapshot: Option<&'a str>,
    /// The VM goes back to this snapshot. Read what it holds, where the platform tells, to predict that.
    pub rollback: Option<&'a str>,
    /// [`View::backups`](crate::View::backups) is wanted. If there is no VM and the job spells a uid, look for those
    /// that it [left](crate::Driver::view_deleted).
    pub backups: Option<Backups<'a>>,
    /// The VM goes back to this backup, or has and the disks that it replaced are yet to be cleaned up.
    pub restoration: Option<Restoration<'a>>,
    /// The label that says whose a VM is, and the owner that the job acts for.
    pub owner: Option<(&'a str, &'a str)>,
    /// A disk moves to this storage, or has and its old volume is yet to be cleaned up.
    pub disk_storage: Option<&'a str>,
    /// A detached disk is destroyed.
    pub deletes_disk: bool,
    /// [`View::usage`](crate::View::usage) is wanted.
    pub usage: bool,
    /// The VM is about to be rebooted, which may take a stop and a start.
    pub reboot: bool,
    /// The VM is moved.
    pub migration: Option<Migration<'a>>,
    /// The VM is deleted.
    pub deletion: Option<Deletion>,
    /// The uid of the VM that is to be deleted. If no VM has the name, look for one with this, and fail with
    /// [`lives_on`] if there is one.
    pub deleted_uid: Option<&'a str>,
    /// If there is no VM, a deleted one is brought back.
    pub undelete: bool,
    /// The job goes by more than the VM's name: it gives the uid, or has begun on this VM.
    pub is_certain: bool,
    /// The job waits for this.
    pub wait_for: Option<WaitFor>,
    /// The limit that the job sets on that, for a step that has to do the first part of the waiting.
    pub wait_timeout: Option<Duration>,
    /// The guest is verified, so its addresses and [`View::agent`](crate::View::agent) are wanted.
    pub guest: bool,
    /// The job only reads, so it wants what takes extra calls too, such as the guest's addresses.
    pub details: bool,
    /// Only the fields that differ are of interest: not what is staged, nor whether the VM could restart.
    pub only_compares: bool,
    /// Nothing will be written, so an id or a node that the driver chooses must not be held back from other jobs.
    pub dry_run: bool,
}

impl Needs<'_> {
    /// Whether a disk may be destroyed, so that it has to be known who else needs it.
    pub fn destroys_disks(&self) -> bool {
        self.deletion.is_some()
            || self.boot_disk.is_some()
            || self.restoration.is_some()
            || self.disk_storage.is_some()
            || self.deletes_disk
    }

    /// Refuses to restore, for an owner, a backup in which the VM has these labels and is somebody else's.
    pub fn check_backup(&self, labels: &BTreeMap<String, String>) -> Result<(), Failure> {
        match self.owner.filter(|(label, owner)| labels.get(*label).map(String::as_str) != Some(*owner)) {
            Some(_) => {
                Err(Failure::new(Code::Forbidden, "params.backup: it is from before the VM was this owner's"))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn including(mut self, include: &[Include]) -> Self {
        self.snapshots |= include.contains(&Include::Snapshots);
        self.backups = self.backups.or(include.contains(&Include::Backups).then_some(Backups::All));
        self.usage = include.contains(&Include::Usage);
        self
    }
}

/// The refusal of a delete whose VM has not gone, but is now called `name`.
pub fn lives_on(name: impl Display) -> Failure {
    Failure::new(Code::PreconditionFailed, format_args!("expect.uid: that VM still exists, as {name}"))
}
