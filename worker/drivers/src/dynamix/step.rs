//! The writes, as journals hold them.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use vmjobs_schemas::{DataDisks, Period, spec::dynamix::Network};

use super::model::{Forward, Rule};

/// One write to one compute. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// For a clone its source, and for a create 0.
    pub compute: u64,
    pub write: Write,
    /// The storage policy of the disks that it makes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<u64>,
}

impl Step {
    pub fn new(compute: u64, write: Write) -> Self {
        Self { compute, write, policy: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub enum Write {
    /// The rest comes from the job, so that its user data is not stored again.
    Create {
        rg_id: u64,
    },
    Clone {
        rg_id: u64,
        snapshot: Option<String>,
    },
    Delete {
        permanently: bool,
        detach_disks: bool,
    },
    /// Stands for the `Delete` of what a failed create or clone has left, whose id is not known beforehand.
    Discard {
        rg_id: u64,
    },
    Restore,
    Redeploy {
        image: u64,
        size_gb: Option<u64>,
        data_disks: DataDisks,
        old_image: u64,
        old_boot_disk: Option<u64>,
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        old_limits: Map<String, Value>,
    },
    Start,
    /// With `or_else_force`, running out of time is no failure: a hard stop follows.
    ShutDown {
        timeout: Period,
        or_else_force: bool,
    },
    PowerOff,
    Reset,
    Pause,
    Resume,
    Enable {
        enabled: bool,
    },
    Snapshot {
        label: String,
    },
    DeleteSnapshot {
        label: String,
    },
    Rollback {
        label: String,
    },
    Rename {
        name: String,
    },
    Describe {
        text: String,
    },
    /// Values by their [`unverified`](super::unverified) names.
    SetOptions {
        options: Map<String, Value>,
    },
    Move {
        rg_id: u64,
        name: String,
    },
    Resize {
        cpus: u32,
        ram_mb: u64,
        force: bool,
    },
    AddDisk {
        name: String,
        size_gb: u64,
        pool: Option<String>,
        sep_id: Option<u64>,
        image: Option<u64>,
    },
    GrowDisk {
        id: u64,
        size_gb: u64,
        boot: bool,
    },
    LimitDisk {
        id: u64,
        limits: Map<String, Value>,
    },
    AttachDisk {
        id: u64,
    },
    DetachDisk {
        id: u64,
    },
    /// `known` holds the MACs from before the call, which tell the new NIC from the others.
    AttachNetwork {
        network: Network,
        known: Option<Vec<String>>,
    },
    DetachNetwork {
        mac: String,
    },
    AddForward {
        rule: Forward,
    },
    DeleteForward {
        id: u64,
    },
    PciDevice {
        id: u64,
        attached: bool,
    },
    InsertCd {
        image: u64,
    },
    /// `blind`: the platform does not show whether there is a CD.
    EjectCd {
        blind: bool,
    },
    AffinityLabel {
        label: String,
    },
    AddRule {
        anti: bool,
        rule: Rule,
    },
    /// The platform allows a rule twice, so `left` says how many copies remain after this.
    RemoveRule {
        anti: bool,
        rule: Rule,
        left: usize,
    },
    SetCustomFields {
        fields: Map<String, Value>,
    },
    ClearCustomFields,
    AddTag {
        key: String,
        value: String,
    },
    RemoveTag {
        key: String,
    },
    Grant {
        user: String,
        right: String,
        update: bool,
    },
    Revoke {
        user: String,
    },
    SetBootOrder {
        order: Vec<String>,
    },
    Pin {
        pinned: bool,
    },
}

impl Write {
    pub fn makes_a_disk(&self) -> bool {
        matches!(
            self,
            Self::Create { .. } | Self::Clone { .. } | Self::Redeploy { .. } | Self::AddDisk { .. }
        )
    }
}
