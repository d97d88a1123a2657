use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a job does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Make a new VM from the spec.
    Create,
    /// Copy `params.from`, then apply the spec.
    Clone,
    /// Apply the spec to a VM that exists.
    Update,
    /// Update the VM. If there is none, create it, or clone it from `params.from`.
    Ensure,
    /// Give the VM a new boot disk from `spec.image`. Its id, MACs and data disks stay.
    Rebuild,
    /// Remove the VM. A running one needs `params.force`.
    Delete,
    /// Return the VM's state.
    Read,
    /// Power on.
    Start,
    /// Shut down, and with `params.force` cut the power after `params.timeout`.
    Stop,
    /// Shut down and start again.
    Reboot,
    /// Restart without asking the guest.
    Reset,
    /// Freeze the guest in memory.
    Pause,
    /// Continue after a pause.
    Resume,
    /// Take a snapshot, and with `params.keep` prune the older ones.
    Snapshot,
    /// Go back to a snapshot.
    Rollback,
    /// Remove a snapshot, or all but the newest `params.keep` with `params.prefix`.
    DeleteSnapshot,
    /// Move the VM to another node.
    Migrate,
    /// Bring a deleted VM back from the recycle bin (Dynamix).
    Restore,
}

crate::spelling::display_as_serialized!(Action);

impl Action {
    /// Every action.
    pub const ALL: &[Self] = &[
        Self::Create,
        Self::Clone,
        Self::Update,
        Self::Ensure,
        Self::Rebuild,
        Self::Delete,
        Self::Read,
        Self::Start,
        Self::Stop,
        Self::Reboot,
        Self::Reset,
        Self::Pause,
        Self::Resume,
        Self::Snapshot,
        Self::Rollback,
        Self::DeleteSnapshot,
        Self::Migrate,
        Self::Restore,
    ];

    /// Whether a job with this action may have a `spec`.
    pub fn takes_spec(self) -> bool {
        matches!(self, Self::Create | Self::Clone | Self::Update | Self::Ensure | Self::Rebuild)
    }

    /// Whether the action names an interruption, and so is its own permission for one.
    pub fn interrupts(self) -> bool {
        matches!(self, Self::Stop | Self::Reboot | Self::Reset | Self::Pause | Self::Rollback | Self::Rebuild)
    }

    /// The fields of `params` that mean something for this action, on at least one platform.
    pub fn params(self) -> Vec<&'static str> {
        const SOURCE: &[&str] = &["from", "snapshot", "full", "storage"];
        const PLACE: &[&str] = &["node", "exclude_nodes"];
        const WAIT: &[&str] = &["wait_for", "timeout"];
        const SHUTDOWN: &[&str] = &["force", "discard_local_ssd"];
        const SNAPSHOTS: &[&str] = &["snapshot", "prefix", "keep"];
        let groups: &[&[&str]] = match self {
            Self::Create => &[&["id", "force"], PLACE, WAIT],
            Self::Clone => &[SOURCE, &["id", "discard_local_ssd"], PLACE, WAIT],
            Self::Update => &[WAIT, SHUTDOWN, &["force_resize"]],
            Self::Ensure => &[SOURCE, &["id", "force_resize"], PLACE, WAIT, SHUTDOWN],
            Self::Rebuild => &[WAIT, SHUTDOWN, &["data_disks", "auto_start", "force_stop"]],
            Self::Delete => &[&["force", "permanently", "detach_disks"], WAIT],
            Self::Read | Self::Start | Self::Reset | Self::Resume => &[WAIT],
            Self::Stop => &[&["timeout"], SHUTDOWN],
            Self::Reboot => &[WAIT, SHUTDOWN],
            Self::Pause => &[&["discard_local_ssd"]],
            Self::Snapshot => &[SNAPSHOTS, &["with_memory"]],
            Self::Rollback => &[&["snapshot", "discard_local_ssd"], WAIT],
            Self::DeleteSnapshot => &[SNAPSHOTS],
            Self::Migrate => &[PLACE, &["storage", "timeout"]],
            Self::Restore => &[],
        };
        groups.concat()
    }
}
