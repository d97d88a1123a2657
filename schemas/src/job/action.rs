//! The actions, and the one table of what each takes and may do.
//!
//! Validation, clients' rights, maintenance windows, metrics, the JSON Schema and the manual all take their
//! actions from here. A variant's doc comment is its description in the schema and in the manual.

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumMessage, VariantArray};

use crate::ThingKind;

/// What a job does.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    EnumMessage,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[schemars(transform = list_params)]
#[non_exhaustive]
pub enum Action {
    /// Make a new VM from `spec`. With no `node`, on the one with the most free memory.
    Create,
    /// Copy the VM or template `from`, then apply `spec`.
    Clone,
    /// Apply `spec`. `timeout` and `force` are as for `stop`, where a change needs a restart.
    Update,
    /// Update the VM. If there is none, create it, or with `from` clone it.
    Ensure,
    /// Give the VM a new boot disk from `spec.image`. Its id, MACs and data disks stay.
    Rebuild,
    /// Remove the VM. A running one needs `force`. Deleting what is absent succeeds unchanged.
    Delete,
    /// Return the VM's state.
    Read,
    /// Power on.
    Start,
    /// Ask the guest to shut down, and with `force` cut the power after `timeout` (60s).
    Stop,
    /// Shut down as `stop` does, and start again.
    Reboot,
    /// Restart without asking the guest.
    Reset,
    /// Freeze the guest in memory.
    Pause,
    /// Continue after a pause.
    Resume,
    /// Take a snapshot. With `prefix` its name ends in the time, and with `keep` only that many stay.
    Snapshot,
    /// Go back to a snapshot. The labels, the firewall and the fields in `preserve` stay as they are today.
    Rollback,
    /// Remove one snapshot, or all but the newest `keep` with `prefix`.
    DeleteSnapshot,
    /// Move the VM to another node.
    Migrate,
    /// Bring a deleted VM back from the recycle bin, on Dynamix.
    Restore,
    /// Back the VM up, without stopping it. With `keep` or its like, our older backups there are then pruned.
    Backup,
    /// Go back to `backup`, keeping what `rollback` keeps. With `from`, make a new VM of that one's backup.
    RestoreBackup,
    /// Remove one backup, or all of ours but the newest `keep`.
    DeleteBackup,
    /// Give `user`, which is required, a password in the running guest, through the guest agent, which gets `timeout` (60s) to answer.
    SetPassword,
    /// Move a disk to `storage`, which is required, also while the VM runs.
    MoveDisk,
    /// Destroy a disk that was detached from the VM.
    DeleteDisk,
}

crate::spelling::display_as_serialized!(Action);

/// Whether a job with some action has a `spec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpecUse {
    /// It must not.
    Refused,
    /// It may.
    Optional,
    /// It must.
    Required,
}

/// Whether an action is its own permission to interrupt a running VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    /// No. The job's `disruption` decides.
    No,
    /// With `params.force`.
    WithForce,
    /// Yes: the action names an interruption.
    Yes,
}

/// One action's row in the table. The accessors of [`Action`] say what each column means.
struct Row {
    params: &'static [&'static [&'static str]],
    needs_one_of: &'static [&'static str],
    spec: SpecUse,
    writes: bool,
    interruption: Interruption,
    may_destroy: &'static [ThingKind],
}

/// What a row says unless it says otherwise: the action takes nothing, and is permitted no harm.
const PLAIN: Row = Row {
    params: &[],
    needs_one_of: &[],
    spec: SpecUse::Refused,
    writes: true,
    interruption: Interruption::No,
    may_destroy: &[],
};

// Params that go together.
const SOURCE: &[&str] = &["from", "snapshot", "full", "storage"];
const PLACE: &[&str] = &["node", "exclude_nodes"];
const WAIT: &[&str] = &["wait_for", "timeout"];
const SHUTDOWN: &[&str] = &["force", "discard_local_ssd"];
const SNAPSHOTS: &[&str] = &["snapshot", "prefix", "keep"];
const RETENTION: &[&str] = &["keep", "keep_daily", "keep_weekly", "keep_monthly"];

impl Action {
    /// Every action.
    pub const ALL: &[Self] = Self::VARIANTS;

    fn row(self) -> Row {
        use Interruption::{WithForce, Yes};
        use SpecUse::{Optional, Required};
        use ThingKind::{Backup, Disk, Machine, Pool, Secret, Snapshot, Vm};
        match self {
            Self::Create => Row { params: &[&["id", "force"], PLACE, WAIT], spec: Optional, ..PLAIN },
            Self::Clone => Row {
                params: &[SOURCE, &["id", "discard_local_ssd"], PLACE, WAIT],
                needs_one_of: &["from"],
                spec: Optional,
                ..PLAIN
            },
            Self::Update => Row {
                params: &[WAIT, SHUTDOWN, &["force_resize"]],
                spec: Required,
                may_destroy: &[Machine, Secret],
                ..PLAIN
            },
            Self::Ensure => Row {
                params: &[SOURCE, &["id", "force_resize"], PLACE, WAIT, SHUTDOWN],
                spec: Optional,
                may_destroy: &[Machine, Secret],
                ..PLAIN
            },
            Self::Rebuild => Row {
                params: &[WAIT, SHUTDOWN, &["data_disks", "auto_start", "force_stop"]],
                spec: Required,
                interruption: Yes,
                may_destroy: &[Disk],
                ..PLAIN
            },
            Self::Delete => Row {
                params: &[&["force", "destroy_detached", "permanently", "detach_disks"], WAIT],
                interruption: WithForce,
                may_destroy: &[Vm, Disk, Snapshot, Machine, Pool, Secret],
                ..PLAIN
            },
            Self::Read => Row { params: &[&["include"], WAIT], writes: false, ..PLAIN },
            Self::Start => Row { params: &[WAIT], ..PLAIN },
            Self::Stop => Row { params: &[&["timeout"], SHUTDOWN], interruption: Yes, ..PLAIN },
            Self::Reboot => Row { params: &[WAIT, SHUTDOWN], interruption: Yes, ..PLAIN },
            Self::Reset => Row { params: &[WAIT], interruption: Yes, ..PLAIN },
            Self::Pause => Row { params: &[&["discard_local_ssd"]], interruption: Yes, ..PLAIN },
            Self::Resume => Row { params: &[WAIT], ..PLAIN },
            Self::Snapshot => Row {
                params: &[SNAPSHOTS, &["with_memory"]],
                needs_one_of: &["snapshot", "prefix"],
                may_destroy: &[Snapshot],
                ..PLAIN
            },
            Self::Rollback => Row {
                params: &[&["snapshot", "preserve"], SHUTDOWN, WAIT],
                needs_one_of: &["snapshot"],
                interruption: Yes,
                may_destroy: &[Disk, Snapshot],
                ..PLAIN
            },
            Self::DeleteSnapshot => Row {
                params: &[SNAPSHOTS],
                needs_one_of: &["snapshot", "prefix"],
                may_destroy: &[Snapshot],
                ..PLAIN
            },
            Self::Migrate => Row { params: &[PLACE, &["storage", "timeout"]], ..PLAIN },
            Self::Restore => PLAIN,
            Self::Backup => Row { params: &[&["storage"], RETENTION], may_destroy: &[Backup], ..PLAIN },
            Self::RestoreBackup => Row {
                params: &[&["backup", "preserve", "storage", "from", "id"], PLACE, SHUTDOWN, WAIT],
                needs_one_of: &["backup"],
                spec: Optional,
                interruption: Yes,
                may_destroy: &[Disk],
                ..PLAIN
            },
            Self::DeleteBackup => Row {
                params: &[&["backup", "keep"]],
                needs_one_of: &["backup", "keep"],
                may_destroy: &[Backup],
                ..PLAIN
            },
            Self::SetPassword => {
                Row { params: &[&["user", "password", "timeout"]], needs_one_of: &["password"], ..PLAIN }
            }
            Self::MoveDisk => Row {
                params: &[&["disk", "storage"]],
                needs_one_of: &["disk"],
                may_destroy: &[Disk],
                ..PLAIN
            },
            Self::DeleteDisk => {
                Row { params: &[&["disk"]], needs_one_of: &["disk"], may_destroy: &[Disk], ..PLAIN }
            }
        }
    }

    /// What the action does, in a sentence or two.
    pub fn description(self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }

    /// The fields of `params` that mean something for this action, on at least one platform.
    pub fn params(self) -> Vec<&'static str> {
        self.row().params.concat()
    }

    /// The params of which a job must give exactly one. It is empty where none is needed.
    pub fn needs_one_of(self) -> &'static [&'static str] {
        self.row().needs_one_of
    }

    /// Whether a job with this action must not, may or must have a `spec`.
    pub fn spec_use(self) -> SpecUse {
        self.row().spec
    }

    /// Whether a job with this action may have a `spec`.
    pub fn takes_spec(self) -> bool {
        self.spec_use() != SpecUse::Refused
    }

    /// Whether the action can change anything on the platform.
    pub fn writes(self) -> bool {
        self.row().writes
    }

    /// When the action is its own permission to interrupt a running VM.
    pub fn interruption(self) -> Interruption {
        self.row().interruption
    }

    /// Whether the action names an interruption, and so is its own permission for one.
    pub fn interrupts(self) -> bool {
        self.interruption() == Interruption::Yes
    }

    /// The only kinds of thing that a job with this action may destroy.
    pub fn may_destroy(self) -> &'static [ThingKind] {
        self.row().may_destroy
    }
}

/// Adds its params to each action's description, which editors and API browsers show.
fn list_params(schema: &mut Schema) {
    let variants = schema.get_mut("oneOf").and_then(Value::as_array_mut).into_iter().flatten();
    for (variant, action) in variants.zip(Action::ALL) {
        let params: Vec<_> = action.params().iter().map(|name| format!("`{name}`")).collect();
        let params = if params.is_empty() { "none".into() } else { params.join(", ") };
        variant["description"] = format!("{} Params: {params}.", action.description()).into();
    }
}
