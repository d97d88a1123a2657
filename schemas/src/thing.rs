//! The things on a platform that a job may destroy, as results name them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Something on a platform that a job can destroy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Thing {
    /// What it is.
    pub kind: ThingKind,
    /// The platform's own name for it.
    pub name: String,
}

impl Thing {
    /// The thing of this kind that the platform calls `name`.
    pub fn new(kind: ThingKind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into() }
    }
}

/// `disk local:vm-1-disk-0`.
impl fmt::Display for Thing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// What a thing is. Later releases may add more kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ThingKind {
    /// A virtual machine.
    Vm,
    /// A disk or volume, with its data.
    Disk,
    /// A snapshot.
    Snapshot,
    /// One machine of a pool.
    Machine,
    /// A machine pool.
    Pool,
    /// A stored secret, such as one that holds cloud-init data.
    Secret,
    /// A backup.
    Backup,
    /// A kind from a later release.
    #[serde(other)]
    Other,
}

crate::spelling::display_as_serialized!(ThingKind);

/// A thing that a job left in place, because it is not certainly this VM's alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Spared {
    /// What was left.
    #[serde(flatten)]
    pub thing: Thing,
    /// Why, for people.
    pub reason: String,
}
