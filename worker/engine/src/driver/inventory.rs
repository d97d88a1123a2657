//! What a driver reports about a target as a whole.

use std::collections::{BTreeMap, BTreeSet};

use vmjobs_schemas::{Code, Resource};

use super::fault::Fault;

/// One line of `vmjobs-worker check`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// This works.
    Good(String),
    /// Some jobs will fail because of this.
    Warning(String),
    /// The credential or a setting is wrong.
    Problem(String),
    /// The service cannot be reached.
    Unreachable(String),
}

impl From<Fault> for Finding {
    fn from(fault: Fault) -> Self {
        match fault.failure().code {
            Code::Unreachable | Code::Unanswered | Code::Intercepted => Self::Unreachable(fault.to_string()),
            _ => Self::Problem(fault.to_string()),
        }
    }
}

/// One entry of a target's inventory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// How a job should name it: by its name, or by its id where the name is missing or shared.
    pub subject: String,
    /// What the listing tells of it.
    pub resource: Resource,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
}

/// Which node each of a target's VMs is on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Whereabouts {
    /// How many nodes the target has.
    pub nodes: usize,
    /// Each way for a job to spell a VM, with the VM's node.
    pub vms: Vec<(String, String)>,
    /// A node whose VMs are missing here, because it did not answer.
    pub silent: Option<String>,
}

impl Whereabouts {
    /// As far as an inventory tells. That does not show a node with no VM.
    pub fn of(inventory: Vec<Listed>) -> Self {
        let (mut nodes, mut vms) = (BTreeSet::new(), Vec::new());
        for Listed { subject, resource: Resource { id, node, .. }, .. } in inventory {
            let Some(node) = node else { continue };
            vms.extend((id != subject).then(|| (id, node.clone())));
            vms.push((subject, node.clone()));
            nodes.insert(node);
        }
        Self { nodes: nodes.len(), vms, silent: None }
    }
}

/// Whose data an image holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// It is made to be copied, and has these labels.
    Image(BTreeMap<String, String>),
    /// It is a disk of this VM or template, as a job would spell that.
    Vm(String),
    /// It does not exist, or may be anybody's.
    Unknown,
}
