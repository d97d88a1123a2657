//! VMs: inventories, comparisons and history.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Change, Failure, Owner, Resource, Status};

/// The inventory of one target, or of several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct VmList {
    /// The VMs or pools, by target and name.
    pub vms: Vec<VmView>,
    /// The targets that are missing from a list of several, and why.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unlisted: BTreeMap<String, String>,
}

/// One VM or pool of an inventory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct VmView {
    /// Its target.
    #[serde(default)]
    pub target: String,
    /// How a job should name the VM: by its name, or by its id where the name is missing or shared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<String>,
    /// How a job should name the pool, in place of `vm`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Where it is, and whether it runs.
    pub resource: Resource,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its state, as in a result. Lists leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<serde_json::Value>,
    /// Its state as a spec to keep in a file: without what the platform derives, and what actions change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<serde_json::Value>,
}

/// How a VM differs from what a job asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    /// The VM, if it was found.
    pub resource: Option<Resource>,
    /// What the job would change.
    pub changes: Vec<Change>,
    /// Why the job could not bring its spec about.
    pub error: Option<Failure>,
    /// The paths of the job's secrets, which are never compared.
    pub uncompared: Vec<String>,
}

/// What has happened to one VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct History {
    /// The VM, through all its names.
    pub uid: String,
    /// Whether a job has deleted it.
    pub deleted: bool,
    /// Whether the platform was asked, and does not have it under this name or id.
    pub missing: bool,
    /// The VM as the last job left it, or found it before deleting it.
    pub state: Option<serde_json::Value>,
    /// Newest first.
    pub entries: Vec<HistoryEntry>,
    /// Whether `limit` has left older entries out.
    pub has_more: bool,
}

/// What one run of a job did to a VM, or what a job found that nobody had done through vmjobs.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryEntry {
    /// When the job ended, which for a change from outside is when that was noticed.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
    /// Whether the changes were made outside vmjobs. If not, and no job is named, it is not known who made them.
    pub outside: bool,
    /// The job's key.
    pub key: Option<String>,
    /// The owner for whom it ran.
    pub owner: Option<Owner>,
    /// The client that submitted it.
    pub client: Option<String>,
    /// The person who asked for it.
    pub actor: Option<String>,
    /// Its action.
    pub action: Option<String>,
    /// How it ended.
    pub status: Option<Status>,
    /// Long values are cut short.
    pub changes: Vec<Change>,
    /// How many more changes there were than are kept.
    pub omitted: Option<u32>,
}
