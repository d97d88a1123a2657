//! The settings that Rancher passes to machines without replacing them: labels, taints and draining.
//!
//! Labels and taints go into each node's config file, so any change restarts RKE2 or K3s on every node. Even so, a
//! node takes its taints only when it joins, and never drops a label.

use serde_json::Value;
use vmjobs_schemas::Failure;
use vmjobs_schemas::spec::kubevirt::names::Entries;
use vmjobs_schemas::spec::pool::Taint;

use super::fields::{is_under, read_period, read_taints};
use crate::kube::object::{entries, given, text};

const OS_LABEL: &str = "cattle.io/os";
/// Beside those under `kubelet.` and `node.kubernetes.io`, the labels of Kubernetes' own that a kubelet may set.
const KUBELET_LABELS: [&str; 10] = [
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

#[derive(Clone, PartialEq)]
pub struct NodeSettings {
    labels: Entries,
    taints: Option<Vec<Taint>>,
    /// If the node is drained, for how many seconds at most. 0 is no limit.
    pub drain: Option<u64>,
}

impl NodeSettings {
    pub fn of_pool(pool: &Value) -> Self {
        let limit = seconds(&pool["drainBeforeDeleteTimeout"]);
        Self {
            labels: entries(&pool["labels"]),
            taints: read_taints(&pool["taints"]),
            drain: (pool["drainBeforeDelete"] == true).then_some(limit),
        }
    }

    /// Those of a Machine, or of a MachineDeployment's template, in either version of Cluster API.
    pub fn of_machine(machine: &Value) -> Self {
        let (annotations, spec) = (&machine["metadata"]["annotations"], &machine["spec"]);
        let decoded = |key: &str| serde_json::from_str::<Value>(text(&annotations[key])).unwrap_or_default();
        let limit = spec["deletion"]["nodeDrainTimeoutSeconds"].as_u64();
        let drains = annotations["machine.cluster.x-k8s.io/exclude-node-draining"].is_null();
        Self {
            labels: entries(&decoded("rke.cattle.io/labels")),
            taints: read_taints(&decoded("rke.cattle.io/taints")),
            drain: drains.then(|| limit.unwrap_or(seconds(&spec["nodeDrainTimeout"]))),
        }
    }

    /// Whether going from these settings to `new` restarts a node. Rancher sorts the taints first.
    pub fn restart_for(&self, new: &Self) -> bool {
        self.labels != new.labels || !self.has_taints_of(new)
    }

    /// The field that a node with these settings would not take from `new`, and why.
    pub fn cannot_take(&self, new: &Self) -> Option<(String, &'static str)> {
        if !self.has_taints_of(new) {
            return Some(("spec.taints".to_owned(), "a node takes its taints only when it joins"));
        }
        let kept = self.labels.keys().find(|key| !new.labels.contains_key(*key) && kubelet_takes(key))?;
        Some((format!("spec.machine_labels.{kept}"), "a node keeps a label that its pool drops"))
    }

    fn has_taints_of(&self, other: &Self) -> bool {
        match (&self.taints, &other.taints) {
            (Some(ours), Some(theirs)) => {
                ours.len() == theirs.len() && ours.iter().all(|it| theirs.contains(it))
            }
            (ours, theirs) => ours == theirs,
        }
    }
}

/// Rancher counts whole seconds, in 32 bits.
fn seconds(duration: &Value) -> u64 {
    read_period(duration).map_or(0, |period| period.0.as_secs().min(i32::MAX as u64))
}

/// Refuses the labels that would break a node. Those that the pool has already may stay.
pub fn check_labels(old: Option<&Value>, new: &Value) -> Result<(), Failure> {
    let is_new = |key: &&String| old.is_none_or(|old| old["labels"][*key] != new["labels"][*key]);
    for key in entries(&new["labels"]).keys().filter(is_new) {
        let why = if key.starts_with("rke.cattle.io/") || key.starts_with("cluster.x-k8s.io/") {
            "Rancher and Cluster API know a machine's role and owner by these labels"
        } else if !kubelet_takes(key) {
            "a kubelet does not start with this label; of Kubernetes' own, use one under node.kubernetes.io/"
        } else {
            continue;
        };
        return Err(Failure::invalid(format_args!("spec.machine_labels.{key}"), why));
    }
    let system = |pool: &Value| {
        given(&pool["labels"][OS_LABEL]).or(given(&pool["machineOS"])).unwrap_or("linux".to_owned())
    };
    if old.is_some_and(|old| system(old) != system(new)) {
        let why = "Rancher would configure the nodes for another system than they run";
        return Err(Failure::unsupported(format_args!("spec.machine_labels.{OS_LABEL}"), why));
    }
    Ok(())
}

fn kubelet_takes(label: &str) -> bool {
    !is_under(label, &["kubernetes.io", "k8s.io"])
        || is_under(label, &["kubelet.kubernetes.io", "node.kubernetes.io"])
        || KUBELET_LABELS.contains(&label)
}
