//! All that one read saw. What the job did not need is left empty.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;
use vmjobs_schemas::{Failure, Usage, spec::CloudInit};

use super::{
    Archive, Filter, devices::Source, domain::Vm, site::Site, snapshot::Snapshot, survey::Survey,
    volume::Volume,
};

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub vm: Option<Vm>,
    /// Whether its guest agent answered, if it was asked.
    pub agent: Option<bool>,
    /// What a new VM is a copy of.
    pub source: Option<Vm>,
    /// The host that the VM is on, is to be made on, or is to move to.
    pub site: Site,
    /// What the seeds of those two were made from, by path. One that is missing has no entry.
    pub seeds: BTreeMap<String, Result<CloudInit, Failure>>,
    /// The slots in which the source has a seed that another tool made.
    pub foreign_seeds: BTreeSet<String>,
    pub survey: Survey,
    /// The snapshot to go back to.
    pub snapshot: Option<Snapshot>,
    /// Oldest first.
    pub backups: Vec<Archive>,
    /// The VM that is deleted, and has left those.
    pub deleted: Option<Uuid>,
    /// The name of the backup to go back to, and the VM in it, whose backings are that backup's volumes.
    pub restored: Option<Result<(String, Vm), Failure>>,
    /// All of the VM's filters on its host, if it is to leave that. For one that is yet to be defined, the predicted.
    pub filters: BTreeMap<String, Filter>,
    pub usage: Option<Box<Usage>>,
    /// The daemon's major and minor version, where a snapshot depends on it.
    pub version: Option<(u32, u32)>,
    /// Of a VM that has to move, unless it has nowhere to go.
    pub unshared: Option<Result<Unshared, Failure>>,
    /// The volumes that are predicted for a VM that is yet to be defined.
    pub unattached: Vec<Volume>,
}

/// The files of a domain that another host does not see, each with its volume if it is in a pool.
pub type Unshared = BTreeMap<Source, Option<Volume>>;
