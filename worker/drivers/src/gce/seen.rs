//! What a read finds, and what predictions change.

use std::collections::BTreeMap;

use super::model::{Disk, Image, Instance, Link, MachineType, Snapshot, SnapshotSet};

#[derive(Clone, Default)]
pub struct Seen {
    pub instance: Option<Instance>,
    pub related: Related,
    /// Whether it was read in order to be deleted.
    pub is_for_deletion: bool,
}

/// The other resources that the instance or the job refers to.
#[derive(Clone, Default)]
pub struct Related {
    /// What a clone copies.
    pub source: Option<Instance>,
    /// The attached disks, and those that are to be attached or have been replaced. One outside the zone is read
    /// only before it would be deleted.
    pub disks: BTreeMap<Link, Disk>,
    /// By the name that was asked for, and by Google's own, which may be another.
    pub machine_types: BTreeMap<String, MachineType>,
    /// The images of disks that are yet to be made: `None` if Google has none such. One that the account may not
    /// read is left out.
    pub images: BTreeMap<Link, Option<Image>>,
    /// The address that `email: default` stands for, if the spec has that and the account may read the project.
    pub default_account: Option<String>,
    /// The instance's own, oldest first, if they were read.
    pub snapshots: Option<Vec<Snapshot>>,
}

impl Related {
    pub fn machine_type_of(&self, instance: &Instance) -> Option<&MachineType> {
        self.machine_types.get(instance.machine_type.name())
    }

    pub fn snapshot_sets(&self) -> Vec<SnapshotSet<'_>> {
        SnapshotSet::among(self.snapshots.as_deref().unwrap_or_default())
    }
}
