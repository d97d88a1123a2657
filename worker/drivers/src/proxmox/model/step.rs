//! One write, as the journal holds it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vmjobs_schemas::{Power, Size};

use super::{FirewallWrite, RuleRow, edit::Edit, vm::Vm};

/// One write. Other releases read this from the journal, so it is only ever added to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub id: u32,
    /// The node that is asked. For a clone, the source's.
    pub node: String,
    pub uid: Option<String>,
    pub write: Write,
    /// Noted just before a write that starts a task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<Before>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Write {
    Create {
        edit: Edit,
        pool: Option<String>,
    },
    Clone {
        source: u32,
        name: String,
        full: bool,
        snapshot: Option<String>,
        storage: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        format: Option<String>,
        target: Option<String>,
        pool: Option<String>,
    },
    Configure {
        edit: Edit,
        digest: String,
        in_task: bool,
    },
    Reimage {
        edit: Edit,
        digest: String,
        slot: String,
        old_volume: String,
        old_size: Option<Size>,
    },
    Grow {
        slot: String,
        size: Size,
    },
    /// Replaces a file in the guest, through its agent.
    GuestFile {
        path: String,
        content: String,
    },
    Start,
    Shutdown {
        timeout: u64,
        force: bool,
    },
    Stop,
    Reboot {
        timeout: u64,
        /// The QEMU process that it ends.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pid: Option<u32>,
    },
    Reset,
    Pause,
    Resume,
    Snapshot {
        name: String,
        with_memory: bool,
    },
    Rollback {
        name: String,
        /// The `vmgenid` that it replaces.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        generation: Option<String>,
    },
    DeleteSnapshot {
        name: String,
    },
    Migrate {
        target: String,
        online: bool,
        storage: Option<String>,
    },
    Destroy,
    Firewall {
        write: FirewallWrite,
    },
    Backup {
        storage: String,
    },
    DeleteBackup {
        volume: String,
    },
    /// Detaches these disks. A restore would destroy them before it had read the backup.
    SetAside {
        edit: Edit,
        digest: String,
        volumes: Vec<String>,
    },
    /// Attaches them again, unless their slots have been filled. The digest is noted just before.
    PutBack {
        /// What is written in place of `edit` if the restore has left only a [stub](super::Config::is_stub).
        whole: BTreeMap<String, String>,
        edit: Edit,
        digest: String,
    },
    Restore(Restore),
    /// Removes the VM if it is only the empty file that a failed restore leaves.
    DestroyEmpty,
    SetPassword {
        user: String,
    },
    MoveDisk {
        slot: String,
        storage: String,
        format: Option<String>,
        old_volume: String,
        digest: String,
    },
}

/// The reading of a backup into a VM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restore {
    pub archive: String,
    pub storage: Option<String>,
    /// The keys that are given in place of the backup's.
    pub own: BTreeMap<String, String>,
    /// Whether it makes the VM, and gives that an identity of its own.
    pub is_new: bool,
    /// The slots that it fills.
    pub slots: Vec<String>,
    /// What the VM had, and has to be given again afterwards.
    pub kept: BTreeMap<String, Option<String>>,
    /// The firewall's rules as they are today, whoever made them. The backup's take their place.
    pub rules: Vec<RuleRow>,
}

/// The task list before a write, so that the write's own task can be told from earlier ones.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Before {
    pub user: String,
    /// When the VM's latest task began. The node's own list gives it, so no clocks have to agree.
    pub since: i64,
    /// The tasks that began in that very second.
    pub known: Vec<String>,
    /// The node's latest finished task. While the history still holds it, it holds ours too.
    pub witness: Option<String>,
}

/// A snapshot's description, which tells one job's from another of the same name.
pub fn snapshot_note(marker: Uuid) -> String {
    format!("vmjobs {marker}")
}

pub fn is_snapshot_note(text: &str) -> bool {
    text.strip_prefix("vmjobs ").is_some_and(|marker| Uuid::try_parse(marker).is_ok())
}

impl Step {
    /// A write to a VM that has no uuid yet.
    pub fn on_new(id: u32, node: &str, write: Write) -> Self {
        Self { id, node: node.to_owned(), uid: None, write, before: None }
    }

    pub fn on(vm: &Vm, write: Write) -> Self {
        Self { uid: vm.uid(), ..Self::on_new(vm.id, &vm.node, write) }
    }

    /// The id in the path and in the task: a clone is filed under its source.
    pub fn filed_under(&self) -> u32 {
        if let Write::Clone { source, .. } = self.write { source } else { self.id }
    }

    /// Whether `vm` is the VM that the step was planned for, and not a later one with its id.
    pub fn is_for(&self, vm: &Vm) -> bool {
        self.uid.is_none() || self.uid == vm.uid()
    }
}

impl Write {
    /// The kinds of task that it can start. The `ha` ones only file a request with the HA manager.
    pub fn tasks(&self) -> &'static [&'static str] {
        match self {
            Self::Create { .. } => &["qmcreate"],
            Self::Clone { .. } => &["qmclone"],
            Self::Configure { in_task: false, .. }
            | Self::GuestFile { .. }
            | Self::Firewall { .. }
            | Self::SetPassword { .. } => &[],
            // Its task is filed under no VM.
            Self::DeleteBackup { .. } => &[],
            Self::Configure { .. } | Self::Reimage { .. } | Self::SetAside { .. } | Self::PutBack { .. } => {
                &["qmconfig"]
            }
            Self::Backup { .. } => &["vzdump"],
            Self::Restore(_) => &["qmrestore"],
            Self::MoveDisk { .. } => &["qmmove"],
            Self::Grow { .. } => &["resize"],
            Self::Start => &["qmstart", "hastart"],
            Self::Shutdown { .. } => &["qmshutdown", "hastop"],
            Self::Stop => &["qmstop", "hastop"],
            Self::Reboot { .. } => &["qmreboot"],
            Self::Reset => &["qmreset"],
            Self::Pause => &["qmpause", "qmsuspend"],
            Self::Resume => &["qmresume"],
            Self::Snapshot { .. } => &["qmsnapshot"],
            Self::Rollback { .. } => &["qmrollback"],
            Self::DeleteSnapshot { .. } => &["qmdelsnapshot"],
            Self::Migrate { .. } => &["qmigrate", "hamigrate"],
            Self::Destroy | Self::DestroyEmpty => &["qmdestroy"],
        }
    }

    /// The power state that it is there to bring about.
    pub fn power(&self) -> Option<Power> {
        match self {
            Self::Start | Self::Resume => Some(Power::Running),
            Self::Shutdown { .. } | Self::Stop => Some(Power::Stopped),
            Self::Pause => Some(Power::Paused),
            _ => None,
        }
    }

    pub fn digest(&self) -> Option<&str> {
        match self {
            Self::Configure { digest, .. }
            | Self::Reimage { digest, .. }
            | Self::SetAside { digest, .. }
            | Self::PutBack { digest, .. }
            | Self::MoveDisk { digest, .. } => Some(digest),
            _ => None,
        }
    }

    pub fn makes_vm(&self) -> bool {
        matches!(self, Self::Create { .. } | Self::Clone { .. } | Self::Restore(Restore { is_new: true, .. }))
    }
}
