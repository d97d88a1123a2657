//! A disk, and the mark by which one that a job made is known.

use serde::{Deserialize, Serialize};

/// How the description of a data disk that a job made through `disks` starts. Release 1 wrote no more.
const MARK: &str = "made by vmjobs";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all(deserialize = "camelCase"))]
pub struct Disk {
    pub id: u64,
    pub name: String,
    #[serde(skip_serializing)]
    pub desc: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub size_max: u64,
    pub sep_id: u64,
    pub pool: String,
    pub status: String,
    /// Whether several computes can have it attached at once.
    #[serde(skip_serializing)]
    pub shareable: bool,
}

impl Disk {
    /// The description of a data disk that a job makes for this compute.
    pub fn mark(compute: u64) -> String {
        format!("{MARK} for compute {compute}")
    }

    pub fn is_boot(&self) -> bool {
        self.kind == "B"
    }

    pub fn was_made_by_a_job(&self) -> bool {
        self.desc.starts_with(MARK)
    }

    /// A disk keeps its mark when it is attached to another compute, and so does its copy in a clone.
    pub fn was_made_for(&self, compute: u64) -> bool {
        self.desc == MARK || self.desc == Self::mark(compute)
    }
}
