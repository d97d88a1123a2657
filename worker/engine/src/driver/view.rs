//! A VM or pool in the terms in which the engine decides.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use vmjobs_schemas::{Failure, Include, Power, Resource, Size, SnapshotInfo, Spec, Usage, spec::WantedPower};

use super::Backup;
use crate::changes::changes;

/// A VM or pool in portable terms.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    /// Its identity, place and power. No other VM of the target has the same `id` at the same time.
    pub resource: Resource,
    /// What the platform stores, staged values included, as a spec that plans no change. A result's `changes`
    /// are the difference between two of these, so it must not depend on the [`Needs`](crate::Needs).
    pub state: Spec,
    /// The paths at which `state` shows a default, for a field that is not set.
    pub defaults: Vec<&'static str>,
    /// The paths in `state` that an export leaves out, since they follow from other fields, cannot be changed, or are
    /// changed by actions. `*` is any name or any item of a list. Power, images, storages and MACs need no mention.
    pub derived: Vec<&'static str>,
    /// Each disk whose size this read has measured, where others go by the platform's note of it; and that note.
    pub noted_sizes: BTreeMap<String, Option<Size>>,
    /// The paths in the spec of what takes effect only at the next start. A path covers all below it.
    pub staged: BTreeSet<String>,
    /// What the guest runs with, where that differs from `state`. It is put back if the VM cannot start again.
    pub in_force: Option<Spec>,
    /// The [write-only](crate::Support::write_only) fields that this read compared with the spec, and found to differ.
    pub differs_in: Vec<&'static str>,
    /// Oldest first.
    pub snapshots: Vec<Snapshot>,
    /// Oldest first.
    pub backups: Vec<Backup>,
    /// The disks that are still its own and are in no slot, as the platform names them.
    pub detached: Vec<String>,
    /// What it uses, if it is up and the read asked.
    pub usage: Option<Box<Usage>>,
    /// Why writes have to wait, such as a backup's lock or a state in transit. Give only what passes by itself,
    /// and in words that stay the same while it lasts.
    pub busy: Option<String>,
    /// For `wait_for: ready`.
    pub readiness: Readiness,
    /// Why `wait_for: address` would wait for ever.
    pub no_address: Option<String>,
    /// Whether its guest agent answers. `None` if it has none that can be asked, or the read did not ask.
    pub agent: Option<bool>,
    /// Whether it is stopped with its memory saved, so that starting it resumes it.
    pub hibernated: bool,
}

/// One of a VM's snapshots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// The name that jobs know it by.
    pub name: String,
    /// Whether it is whole, so that the VM could go back to it.
    pub usable: bool,
    /// Whether taking it failed, so that nothing is lost if it is pruned.
    pub failed: bool,
    /// When it was taken.
    pub taken_at: Option<Timestamp>,
}

impl Snapshot {
    /// One that is either whole, or the remains of a failure.
    pub fn new(name: impl Into<String>, is_whole: bool) -> Self {
        Self { name: name.into(), usable: is_whole, failed: !is_whole, taken_at: None }
    }
}

/// Whether a VM or pool has become what was asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// It has.
    Ready,
    /// Not yet, for this reason.
    Pending(String),
    /// Not yet, and the platform's last try failed. It tries again, so the job gives up only if it is told this
    /// again some minutes later, with the same `progress`.
    Failing {
        /// What the platform says.
        reason: String,
        /// Any count that changes when something succeeds.
        progress: usize,
    },
    /// It never will.
    Failed(Failure),
}

impl View {
    /// A VM with nothing staged, which is ready when it runs. The state's `power` is taken from `resource`.
    pub fn new(resource: Resource, state: impl Into<Spec>) -> Self {
        let readiness = match resource.power {
            Some(Power::Running) | None => Readiness::Ready,
            Some(power) => Readiness::Pending(format!("the VM is {power}")),
        };
        let mut state = state.into();
        if let Spec::Vm(state) = &mut state {
            // A spec cannot ask for any other.
            state.power = match resource.power {
                Some(Power::Running) => Some(WantedPower::Running),
                Some(Power::Stopped) => Some(WantedPower::Stopped),
                _ => None,
            };
        }
        Self {
            resource,
            state,
            defaults: Vec::new(),
            derived: Vec::new(),
            noted_sizes: BTreeMap::new(),
            staged: BTreeSet::new(),
            in_force: None,
            differs_in: Vec::new(),
            snapshots: Vec::new(),
            backups: Vec::new(),
            detached: Vec::new(),
            usage: None,
            busy: None,
            readiness,
            no_address: None,
            agent: None,
            hibernated: false,
        }
    }

    /// Says what the guest runs with. Each field in which that differs from `state` counts as staged.
    pub fn runs_with(&mut self, in_force: impl Into<Spec>) {
        let in_force = in_force.into();
        let paths = changes(&in_force, &self.state).into_iter().map(|change| change.path);
        self.staged.extend(paths.filter(|path| path != "power"));
        self.in_force = Some(in_force);
    }

    /// Its resource as a result gives it.
    pub(crate) fn resource_with(&self, include: &[Include]) -> Resource {
        let mut resource = self.resource.clone();
        if !self.detached.is_empty() {
            resource.details.insert("detached".into(), self.detached.clone().into());
        }
        let info =
            |it: &Snapshot| SnapshotInfo { name: it.name.clone(), taken_at: it.taken_at, usable: it.usable };
        resource.snapshots =
            include.contains(&Include::Snapshots).then(|| self.snapshots.iter().map(info).collect());
        resource.backups = include
            .contains(&Include::Backups)
            .then(|| self.backups.iter().map(|it| it.info.clone()).collect());
        resource.usage.clone_from(&self.usage);
        resource
    }

    /// Whether stopping it would interrupt something. A pool is always in use.
    pub(crate) fn is_in_use(&self) -> bool {
        self.resource.power != Some(Power::Stopped)
    }
}
