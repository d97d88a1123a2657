//! The writes. They are a stored format, and hold what Google is sent as Google's own JSON.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use vmjobs_schemas::Power;

use super::{
    model::{AttachedDisk, INSTANCE_LABEL, Instance, Resource, parse},
    place::Place,
    version::Choice,
};

/// One write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub instance: String,
    /// Google's id for the instance, if it existed when the step was planned.
    pub id: Option<String>,
    pub api: Choice,
    pub write: Write,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub enum Write {
    /// The body names the resource, and labels it with the job's marker.
    Insert {
        collection: Collection,
        body: Value,
    },
    Delete {
        collection: Collection,
        name: String,
    },
    /// Deletes what a job made and then failed to use, unless it has been attached after all.
    Discard {
        collection: Collection,
        name: String,
    },
    Start,
    Stop {
        discard_local_ssd: Option<bool>,
        at_once: bool,
    },
    Suspend {
        discard_local_ssd: Option<bool>,
    },
    Resume,
    Reset,
    /// `body` is built just before the first send, from the instance as it is then, and kept for a resend.
    Edit {
        edit: Edit,
        body: Option<Value>,
    },
    SetMachineType {
        name: String,
    },
    SetMinCpuPlatform {
        platform: String,
    },
    SetServiceAccount {
        account: Value,
    },
    SetShieldedVmConfig {
        config: Value,
    },
    SetAccelerators {
        accelerators: Value,
    },
    SetResourcePolicy {
        policy: String,
        attached: bool,
    },
    SetDeletionProtection {
        protected: bool,
    },
    SetAutoDelete {
        device: String,
        auto_delete: bool,
    },
    AttachDisk {
        attachment: Value,
    },
    DetachDisk {
        device: String,
        source: String,
    },
    ResizeDisk {
        name: String,
        size_gb: u64,
    },
    /// Its provisioned performance.
    TuneDisk {
        name: String,
        changes: Map<String, Value>,
    },
    AddAccessConfig {
        nic: String,
        config: Value,
    },
    DeleteAccessConfig {
        nic: String,
        name: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Collection {
    Instances,
    Disks,
    Snapshots,
    MachineImages,
}

/// A change to something that Google takes only whole, or only with its fingerprint. It holds just the
/// job's own part, so that others' changes survive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Labels(Map<String, Value>),
    Metadata(Map<String, Value>),
    Tags(Value),
    Scheduling(Map<String, Value>),
    PartnerMetadata(Value),
    Nic {
        name: String,
        changes: Map<String, Value>,
    },
    /// Through `update`, and never with a restart.
    Live(Map<String, Value>),
    /// Through `update`, on a stopped instance.
    Stopped(Map<String, Value>),
    /// Other disks under these device names. As one `update`, it cannot leave the instance without a boot disk.
    SwapDisks(Vec<Value>),
}

impl Collection {
    pub fn path(self, place: &Place) -> String {
        match self {
            Self::Instances => place.zonal("instances"),
            Self::Disks => place.zonal("disks"),
            Self::Snapshots => place.global("snapshots"),
            Self::MachineImages => place.global("machineImages"),
        }
    }
}

impl Edit {
    pub fn needs_it_stopped(&self) -> bool {
        matches!(self, Self::Stopped(_) | Self::SwapDisks(_))
    }

    /// The part of the instance that goes back whole, as a path in [`FEATURES`](super::version::FEATURES).
    pub fn rewrites(&self) -> Option<&'static str> {
        match self {
            Self::Live(_) | Self::Stopped(_) | Self::SwapDisks(_) => Some(""),
            Self::Scheduling(_) => Some("scheduling"),
            Self::Nic { changes, .. } if changes.contains_key("aliasIpRanges") => {
                Some("networkInterfaces.*.aliasIpRanges")
            }
            _ => None,
        }
    }
}

impl Write {
    pub fn edit(edit: Edit) -> Self {
        Self::Edit { edit, body: None }
    }

    pub fn insert(collection: Collection, resource: &impl Serialize) -> Self {
        Self::Insert { collection, body: json!(resource) }
    }

    /// The write that takes back a disk or a clone's machine image, which is of no use by itself.
    pub fn undo(&self) -> Option<Self> {
        match self {
            Self::Insert { collection: Collection::MachineImages, body }
                if body["labels"][INSTANCE_LABEL].is_string() =>
            {
                None
            }
            Self::Insert {
                collection: collection @ (Collection::Disks | Collection::MachineImages),
                body,
            } => Some(Self::Discard { collection: *collection, name: parse::<Resource>(body).name }),
            _ => None,
        }
    }

    pub fn swaps_disks(&self) -> bool {
        matches!(self, Self::Edit { edit: Edit::SwapDisks(_), .. })
    }

    /// Whether the instance shows the write's effect. `None` where only planning again could tell, or nothing can.
    pub fn shows_in(&self, instance: &Instance) -> Option<bool> {
        let is_attached = |entry: &Value| instance.has_disk(&parse::<AttachedDisk>(entry).source);
        Some(match self {
            // Google cannot start a suspended instance, whose guest has never been stopped.
            Self::Start => matches!(instance.power(), Power::Running | Power::Paused),
            Self::Resume => instance.power() == Power::Running,
            Self::Stop { .. } => instance.power() == Power::Stopped,
            Self::Suspend { .. } => instance.power() == Power::Paused,
            Self::SetResourcePolicy { policy, attached } => {
                instance.resource_policies.iter().any(|held| **held == *policy) == *attached
            }
            Self::AttachDisk { attachment } => is_attached(attachment),
            // By its source, since another disk may have taken the device's name.
            Self::DetachDisk { source, .. } => !instance.has_disk(source),
            Self::Edit { edit: Edit::SwapDisks(entries), .. } => entries.iter().all(is_attached),
            _ => return None,
        })
    }
}

impl Step {
    pub fn new(instance: &Instance, api: Choice, write: Write) -> Self {
        let id = Some(instance.id.clone()).filter(|id| !id.is_empty());
        Self { instance: instance.name.clone(), id, api, write }
    }

    /// The resource that the write makes or removes, if it is of that kind.
    pub fn subject(&self, place: &Place) -> Option<String> {
        match &self.write {
            Write::Insert { collection, body } => {
                Some(format!("{}/{}", collection.path(place), parse::<Resource>(body).name))
            }
            Write::Delete { collection, name } | Write::Discard { collection, name } => {
                Some(format!("{}/{name}", collection.path(place)))
            }
            _ => None,
        }
    }

    /// Where the write's operation lives.
    pub fn operations(&self, place: &Place) -> String {
        match self.write {
            Write::Insert { collection: Collection::Snapshots | Collection::MachineImages, .. }
            | Write::Delete { collection: Collection::Snapshots | Collection::MachineImages, .. }
            | Write::Discard { collection: Collection::MachineImages, .. } => place.global("operations"),
            _ => place.zonal("operations"),
        }
    }
}
