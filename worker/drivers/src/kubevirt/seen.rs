//! What ops are translated from.

use std::collections::BTreeMap;

use vmjobs_engine::Ownership;
use vmjobs_schemas::Failure;

use super::model::{Claim, DataVolume, Node, Snapshot};
use super::operation::Followed;
use super::vm::Vm;

/// A VM, and what else was needed of its namespace.
#[derive(Clone, Default)]
pub struct Seen {
    pub(super) vm: Option<Vm>,
    /// The VM's snapshots, oldest first.
    pub(super) snapshots: Vec<Snapshot>,
    /// The VM to clone, and the one of its snapshots that the copy is made from.
    pub(super) source: Option<Vm>,
    pub(super) source_snapshot: Option<Snapshot>,
    /// The VM in the snapshot that is restored or cloned, if the credential may read that.
    pub(super) saved: Option<Vm>,
    /// The DataVolumes that go with the VM, attached or not.
    pub(super) own_volumes: Vec<DataVolume>,
    /// The claims that go with the VM and have no DataVolume.
    pub(super) own_claims: Vec<Claim>,
    /// By claim, another VM that uses it. It is read wherever a disk may be destroyed.
    pub(super) other_users: BTreeMap<String, String>,
    /// The job's own migration, restore or clone, if it has made one.
    pub(super) operation: Option<Followed>,
    /// The VM's other restores that are not complete. KubeVirt takes no new one while there is any.
    pub(super) restores: Vec<Followed>,
    /// The nodes that a migration's `node` is the name or the hostname label of, if the credential may list nodes.
    pub(super) nodes: Option<Vec<Node>>,
}

impl Seen {
    pub(super) fn snapshot(&self, name: &str) -> Result<Option<&Snapshot>, Failure> {
        self.vm.as_ref().map_or(Ok(None), |vm| vm.snapshot_among(&self.snapshots, name))
    }

    /// The VM that a clone will be a copy of.
    pub(super) fn original(&self) -> Option<&Vm> {
        if self.source_snapshot.is_some() { self.saved.as_ref() } else { self.source.as_ref() }
    }

    /// Of a disk that belongs to the VM, by the name of its claim.
    pub(super) fn ownership(&self, claim: &str) -> Ownership {
        match self.other_users.get(claim) {
            Some(other) => Ownership::Unproven(format!("the VM {other} uses it")),
            None => Ownership::Sole,
        }
    }
}
