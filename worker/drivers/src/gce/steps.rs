//! The writes, and the request that each makes.

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    client::Wire,
    instance::{fields, items, metadata, metadata_items, overlay, text},
    place::Place,
    version::Choice,
};

/// One write. This is a stored format.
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

    /// The request's body, for an instance that is now as `fresh` shows.
    pub fn body(&self, fresh: &Value) -> Value {
        let whole = |changes: &Map<String, Value>, swapped: &[Value]| {
            let mut disks = items(&fresh["disks"]).to_vec();
            for new in swapped {
                match disks.iter_mut().find(|old| old["deviceName"] == new["deviceName"]) {
                    Some(old) => old.clone_from(new),
                    None => disks.push(new.clone()),
                }
            }
            disks
                .iter_mut()
                .filter_map(Value::as_object_mut)
                .for_each(|disk| drop(disk.remove("initializeParams")));
            let mut body = overlay(fields(fresh), changes);
            body.insert("disks".into(), disks.into());
            body.into()
        };
        match self {
            Self::Labels(changes) => {
                json!({"labels": overlay(fields(&fresh["labels"]), changes), "labelFingerprint": fresh["labelFingerprint"]})
            }
            Self::Metadata(changes) => {
                json!({"items": metadata_items(overlay(metadata(fresh), changes)), "fingerprint": fresh["metadata"]["fingerprint"]})
            }
            Self::Tags(tags) => json!({"items": tags, "fingerprint": fresh["tags"]["fingerprint"]}),
            Self::Scheduling(changes) => overlay(fields(&fresh["scheduling"]), changes).into(),
            Self::PartnerMetadata(patch) => {
                json!({"partnerMetadata": patch, "fingerprint": fresh["fingerprint"]})
            }
            Self::Nic { name, changes } => {
                let nic = items(&fresh["networkInterfaces"]).iter().find(|nic| nic["name"] == *name);
                overlay(changes.clone(), &fields(&json!({"fingerprint": nic.map(|nic| &nic["fingerprint"])})))
                    .into()
            }
            Self::Live(changes) | Self::Stopped(changes) => whole(changes, &[]),
            Self::SwapDisks(disks) => whole(&Map::new(), disks),
        }
    }
}

impl Step {
    /// The resource that the write makes or removes, if it is of that kind.
    pub fn subject(&self, place: &Place) -> Option<String> {
        match &self.write {
            Write::Insert { collection, body } => {
                Some(format!("{}/{}", collection.path(place), text(body, "name")))
            }
            Write::Delete { collection, name } => Some(format!("{}/{name}", collection.path(place))),
            _ => None,
        }
    }

    /// Where the write's operation lives.
    pub fn operations(&self, place: &Place) -> String {
        match self.write {
            Write::Insert { collection: Collection::Snapshots | Collection::MachineImages, .. }
            | Write::Delete { collection: Collection::Snapshots | Collection::MachineImages, .. } => {
                place.global("operations")
            }
            _ => place.zonal("operations"),
        }
    }

    pub fn request(&self, place: &Place) -> Wire<'_> {
        let instance = place.instance(&self.instance);
        let post = |name: &'static str, query, body: Option<Value>| Wire {
            name,
            verb: Method::POST,
            path: format!("{instance}/{name}"),
            query,
            body,
        };
        let flag = |on: bool| if on { "true" } else { "false" };
        let discard = |choice: &Option<bool>| choice.map(|choice| ("discardLocalSsd", flag(choice)));
        match &self.write {
            Write::Insert { collection, body } => {
                Wire { path: collection.path(place), ..post("insert", vec![], Some(body.clone())) }
            }
            Write::Delete { .. } => Wire {
                verb: Method::DELETE,
                path: self.subject(place).unwrap_or_default(),
                ..post("delete", vec![], None)
            },
            Write::Start => post("start", vec![], None),
            Write::Stop { discard_local_ssd, at_once } => {
                let at_once = at_once.then_some(("noGracefulShutdown", "true"));
                post("stop", discard(discard_local_ssd).into_iter().chain(at_once).collect(), None)
            }
            Write::Suspend { discard_local_ssd } => {
                post("suspend", discard(discard_local_ssd).into_iter().collect(), None)
            }
            Write::Resume => post("resume", vec![], None),
            Write::Reset => post("reset", vec![], None),
            Write::Edit { edit, body } => {
                let update = |query| Wire {
                    verb: Method::PUT,
                    path: instance.clone(),
                    ..post("update", query, body.clone())
                };
                match edit {
                    Edit::Labels(_) => post("setLabels", vec![], body.clone()),
                    Edit::Metadata(_) => post("setMetadata", vec![], body.clone()),
                    Edit::Tags(_) => post("setTags", vec![], body.clone()),
                    Edit::Scheduling(_) => post("setScheduling", vec![], body.clone()),
                    Edit::PartnerMetadata(_) => post("patchPartnerMetadata", vec![], body.clone()),
                    Edit::Nic { name, .. } => Wire {
                        verb: Method::PATCH,
                        ..post("updateNetworkInterface", vec![("networkInterface", name)], body.clone())
                    },
                    Edit::Live(_) => update(vec![("mostDisruptiveAllowedAction", "REFRESH")]),
                    Edit::Stopped(_) | Edit::SwapDisks(_) => {
                        update(vec![("mostDisruptiveAllowedAction", "RESTART")])
                    }
                }
            }
            Write::SetMachineType { name } => post(
                "setMachineType",
                vec![],
                Some(json!({"machineType": place.zonal(&format!("machineTypes/{name}"))})),
            ),
            Write::SetMinCpuPlatform { platform } => {
                post("setMinCpuPlatform", vec![], Some(json!({"minCpuPlatform": platform})))
            }
            Write::SetServiceAccount { account } => post("setServiceAccount", vec![], Some(account.clone())),
            Write::SetShieldedVmConfig { config } => {
                Wire { verb: Method::PATCH, ..post("updateShieldedVmConfig", vec![], Some(config.clone())) }
            }
            Write::SetDeletionProtection { protected } => {
                post("setDeletionProtection", vec![("deletionProtection", flag(*protected))], None)
            }
            Write::SetAutoDelete { device, auto_delete } => post(
                "setDiskAutoDelete",
                vec![("deviceName", device), ("autoDelete", flag(*auto_delete))],
                None,
            ),
            Write::AttachDisk { attachment } => post("attachDisk", vec![], Some(attachment.clone())),
            Write::DetachDisk { device, .. } => post("detachDisk", vec![("deviceName", device)], None),
            Write::ResizeDisk { name, size_gb } => Wire {
                path: format!("{}/resize", place.disk(name)),
                ..post("resize", vec![], Some(json!({"sizeGb": size_gb.to_string()})))
            },
            Write::AddAccessConfig { nic, config } => {
                post("addAccessConfig", vec![("networkInterface", nic)], Some(config.clone()))
            }
            Write::DeleteAccessConfig { nic, name } => {
                post("deleteAccessConfig", vec![("networkInterface", nic), ("accessConfig", name)], None)
            }
        }
    }
}
