//! What a read adds to a VM for `include`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One of a VM's snapshots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotInfo {
    /// For `params.snapshot`.
    pub name: String,
    /// When it was taken, where the driver reads that.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub taken_at: Option<Timestamp>,
    /// Whether it is whole, so that the VM could go back to it.
    pub usable: bool,
}

/// One of a VM's backups.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BackupInfo {
    /// For `params.backup`.
    pub name: String,
    /// Where it is kept.
    pub storage: String,
    /// When it was taken.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub taken_at: Timestamp,
    /// Its size, as the platform counts that.
    pub bytes: Option<u64>,
    /// Whether it is whole, and has not failed a verification.
    pub usable: bool,
    /// Whether vmjobs took it. No other is ever pruned.
    pub ours: bool,
    /// Whether the platform refuses to delete it.
    pub protected: bool,
}

/// What a running VM uses. Counters begin when it starts, or arrives on its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Usage {
    /// Of all its processors, over the last moments.
    pub cpu_percent: Option<u32>,
    /// The time that all its processors have run for. A platform gives this or the last.
    pub cpu_seconds: Option<u64>,
    /// The memory that is in use.
    pub memory_bytes: Option<u64>,
    /// Read from all its disks.
    pub disk_read_bytes: Option<u64>,
    /// Written to them.
    pub disk_written_bytes: Option<u64>,
    /// Received on all its NICs.
    pub network_received_bytes: Option<u64>,
    /// Sent on them.
    pub network_sent_bytes: Option<u64>,
}
