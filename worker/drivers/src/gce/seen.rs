//! What a read finds, and what predictions change.

use std::collections::{BTreeMap, BTreeSet};

use vmjobs_engine::Backup;
use vmjobs_schemas::BackupInfo;

use super::model::{
    Address, Disk, Image, Instance, Link, MachineImage, MachineType, Snapshot, SnapshotSet, Tags,
};

#[derive(Clone, Default)]
pub struct Seen {
    pub instance: Option<Instance>,
    /// If there is none: the name and id of a deleted one that has left snapshots or backups.
    pub deleted: Option<Instance>,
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
    /// Those of them that have an IAM policy of their own, if they may be replaced.
    pub with_iam_policy: BTreeSet<Link>,
    /// By id, the tags of the disks that may be replaced or restored. Those that cannot be read are left out.
    pub tags: BTreeMap<String, Tags>,
    /// By the name that was asked for, and by Google's own, which may be another.
    pub machine_types: BTreeMap<String, MachineType>,
    /// The images of disks that are yet to be made: `None` if Google has none such. One that the account may not
    /// read is left out.
    pub images: BTreeMap<Link, Option<Image>>,
    /// The networks and subnetworks that the spec names, and that Google says it does not have.
    pub missing_networks: BTreeSet<Link>,
    /// The address that `email: default` stands for, if the spec has that and the account may read the project.
    pub default_account: Option<String>,
    /// The reservations of the external addresses that the instance or the spec has: `None` if there is none. All
    /// are left out if the account may not list them.
    pub addresses: BTreeMap<String, Option<Address>>,
    /// What every instance of the project inherits, if the spec has SSH keys and the account may read it.
    pub project_metadata: BTreeMap<String, String>,
    /// The instance's own, oldest first, if they were read.
    pub snapshots: Option<Vec<Snapshot>>,
    /// The backups of the instance, or of the one that a new one is restored from, oldest first.
    pub backups: Vec<Saved>,
}

/// A machine image that a job took as a backup.
#[derive(Clone)]
pub struct Saved {
    pub image: MachineImage,
    backup: Backup,
}

impl Saved {
    pub fn new(image: MachineImage, is_new: bool) -> Self {
        let info = BackupInfo {
            name: image.name.clone(),
            storage: image.storage_locations.join(","),
            taken_at: image.creation_timestamp.parse().unwrap_or_default(),
            bytes: Some(image.total_storage_bytes.0).filter(|bytes| *bytes > 0),
            usable: image.status == "READY",
            ours: true,
            protected: false,
        };
        Self { image, backup: Backup { info, is_new } }
    }
}

impl AsRef<Backup> for Saved {
    fn as_ref(&self) -> &Backup {
        &self.backup
    }
}

impl Related {
    pub fn machine_type_of(&self, instance: &Instance) -> Option<&MachineType> {
        self.machine_types.get(instance.machine_type.name())
    }

    pub fn is_reserved(&self, address: &str) -> bool {
        matches!(self.addresses.get(address), Some(Some(_)))
    }

    pub fn snapshot_sets(&self) -> Vec<SnapshotSet<'_>> {
        SnapshotSet::among(self.snapshots.as_deref().unwrap_or_default())
    }
}
