use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    FieldPath, Name, Period, Sensitive, schema_transforms::also_spelled, spelling::display_as_serialized,
};

/// An action's own arguments. One that the action or the platform has no use for is refused.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    Vec => #[serde(skip_serializing_if = "Vec::is_empty")],
    bool => #[serde(skip_serializing_if = "std::ops::Not::not")],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// The VM or template to clone, or the VM whose backup is restored. One that is deleted goes by its uid.
    pub from: Option<Name>,
    /// Whether a clone copies its disks in full, rather than linking to the source's.
    pub full: Option<bool>,
    /// Where a backup goes, or the disks that are cloned, restored or moved.
    pub storage: Option<String>,
    /// The native id to give a new VM that `vm` names. By default the platform's next free one.
    pub id: Option<Name>,
    /// The node to put the VM on. By default the one with the most free memory.
    pub node: Option<String>,
    /// Nodes that must not be chosen.
    pub exclude_nodes: Vec<String>,
    /// The snapshot's name.
    pub snapshot: Option<String>,
    /// In place of `snapshot`: new snapshots are named with this and the time.
    pub prefix: Option<String>,
    /// How many of the newest backups, or snapshots with `prefix`, to keep.
    pub keep: Option<u32>,
    /// Also keep the last backup of each of this many days, in UTC. A day with no backup does not count.
    pub keep_daily: Option<u32>,
    /// Likewise, of weeks from Monday.
    pub keep_weekly: Option<u32>,
    /// Likewise, of months.
    pub keep_monthly: Option<u32>,
    /// A backup's name. A restore also takes `latest`.
    pub backup: Option<Name>,
    /// What a `read` adds to `resource`.
    pub include: Vec<Include>,
    /// The account in the guest whose password is set.
    pub user: Option<Name>,
    /// Its new password.
    pub password: Option<Sensitive>,
    /// The slot of the disk to move, or the name in `resource.details.detached` of the one to destroy.
    pub disk: Option<Name>,
    /// Whether a snapshot includes the memory of a running VM.
    pub with_memory: bool,
    /// The fields that keep today's values through a rollback or a restore, as labels do.
    pub preserve: Vec<FieldPath>,
    /// How long the guest gets to shut down, and how long `wait_for` or `set_password` waits.
    pub timeout: Option<Period>,
    /// Cut the power if the guest has not shut down by `timeout`; delete a VM though it runs.
    pub force: bool,
    /// Proxmox, KubeVirt: a delete also destroys the disks that were detached from the VM.
    pub destroy_detached: bool,
    /// Do not finish until this is so.
    pub wait_for: Option<WaitFor>,
    /// Dynamix: passed to a resize.
    pub force_resize: bool,
    /// Dynamix: what a rebuild does with data disks. By default it keeps them.
    pub data_disks: Option<DataDisks>,
    /// Dynamix: whether the VM starts after a rebuild. By default, if it ran before.
    pub auto_start: Option<bool>,
    /// Dynamix: cut the power for a rebuild.
    pub force_stop: bool,
    /// Dynamix: skip the recycle bin.
    pub permanently: bool,
    /// Dynamix: whether data disks are detached, rather than deleted with the VM.
    pub detach_disks: Option<bool>,
    /// GCE: whether a stop or pause discards the data on local SSDs. An instance that has one needs this.
    pub discard_local_ssd: Option<bool>,
}

impl Params {
    /// The names of the parameters that are set.
    pub fn given(&self) -> Vec<String> {
        match serde_json::to_value(self) {
            Ok(Value::Object(fields)) => fields.into_iter().map(|(name, _)| name).collect(),
            _ => Vec::new(),
        }
    }
}

/// What a job can wait for before it finishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitFor {
    /// The VM reports an IP address.
    Address,
    /// The VM runs, or the pool's machines are all ready.
    Ready,
}

/// What a read gives only on request, since it takes more calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Include {
    /// The VM's snapshots.
    Snapshots,
    /// Its backups.
    Backups,
    /// What it uses, while it runs.
    Usage,
}

/// What a rebuild does with data disks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(transform = also_spelled(&["KEEP", "DETACH", "DESTROY"]))]
#[non_exhaustive]
pub enum DataDisks {
    /// They stay attached.
    #[serde(alias = "KEEP")]
    Keep,
    /// They are detached, and their data stays.
    #[serde(alias = "DETACH")]
    Detach,
    /// They are destroyed.
    #[serde(alias = "DESTROY")]
    Destroy,
}

display_as_serialized!(WaitFor, DataDisks, Include);
