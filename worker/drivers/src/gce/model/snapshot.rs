//! Google snapshots one disk at a time, so a job's snapshot is a set of Google's, tied by their descriptions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    disk::{AttachedDisk, Disk, EncryptionKey},
    record::records,
    scalars::{Link, Long},
};

records! {
    /// A snapshot of one disk.
    pub struct Snapshot {
        pub name: String,
        pub status: String,
        pub creation_timestamp: String,
        /// A [`SavedDisk`], as JSON.
        pub description: String,
        pub labels: BTreeMap<String, String>,
        pub source_disk: Link,
        pub source_disk_id: String,
        pub disk_size_gb: Long,
        pub snapshot_encryption_key: Option<EncryptionKey>,
    }
}

/// What the description of a disk's snapshot holds. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedDisk {
    pub version: u32,
    /// The name of the set.
    pub snapshot: String,
    /// How many disks the set has.
    pub of: usize,
    /// The disk's entry in the instance, less its source.
    pub attachment: AttachedDisk,
    pub disk_type: String,
    pub image: Option<String>,
    /// [`Disk::settings`], for when the disk is gone. Release 1 saved none.
    #[serde(default)]
    pub settings: Disk,
}

/// A snapshot as jobs know it.
pub struct SnapshotSet<'a> {
    pub name: String,
    pub created: &'a str,
    pub parts: Vec<(&'a Snapshot, SavedDisk)>,
}

impl<'a> SnapshotSet<'a> {
    /// In the order of their first parts. A snapshot that no job took is in none.
    pub fn among(snapshots: &'a [Snapshot]) -> Vec<Self> {
        let mut sets = Vec::<Self>::new();
        for snapshot in snapshots {
            let Ok(saved) = serde_json::from_str::<SavedDisk>(&snapshot.description) else { continue };
            match sets.iter_mut().find(|set| set.name == saved.snapshot) {
                Some(set) => set.parts.push((snapshot, saved)),
                None => sets.push(Self {
                    name: saved.snapshot.clone(),
                    created: &snapshot.creation_timestamp,
                    parts: vec![(snapshot, saved)],
                }),
            }
        }
        sets
    }

    /// Whether there is a part for every disk, and each is ready.
    pub fn is_complete(&self) -> bool {
        self.parts.iter().all(|(part, saved)| part.status == "READY" && saved.of == self.parts.len())
    }

    pub fn is_in_transit(&self) -> bool {
        self.parts.iter().any(|(part, _)| ["CREATING", "UPLOADING", "DELETING"].contains(&&*part.status))
    }
}
