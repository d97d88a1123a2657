//! Rancher's planner. A machine's labels and taints are in its node's config file, so a change restarts the node.

use serde_json::{Value, json};

use super::Release;
use super::deployments::{is_ready, pool_of};
use super::node_config::{LABELS, STARTED_WITH, config_file, is_restarting};
use crate::kube::object::{is_deleting, set_condition, text};
use crate::kube::{Draft, Progress};

/// One node of a cluster at a time.
pub fn reconcile(draft: &mut Draft<'_>, release: Release) {
    let is_stale = |machine: &&Value| {
        is_restarting(machine)
            || text(&machine["metadata"]["annotations"][STARTED_WITH]) != config_file(machine)
    };
    let mut busy = Vec::new();
    for stored in draft.list(release.machine()).filter(|it| is_ready(it) && !is_deleting(it)).filter(is_stale)
    {
        let (mut machine, cluster) = (stored.clone(), &stored["spec"]["clusterName"]);
        if !is_restarting(stored) {
            if draft.task_for("plan", cluster.to_string(), None) == Progress::Done {
                set_condition(&mut machine, "Reconciled", false, "Waiting", "waiting for plan to be applied");
            }
        } else if !busy.contains(&cluster) {
            busy.push(cluster);
            if text(&stored["metadata"]["annotations"][LABELS]).contains("\"node-role.kubernetes.io/") {
                set_condition(&mut machine, "Reconciled", false, "Waiting", "waiting for probes: kubelet");
            } else if draft.task("restart_node", stored, Some(&pool_of(stored))) == Progress::Done {
                machine["metadata"]["annotations"][STARTED_WITH] = json!(config_file(stored));
                set_condition(&mut machine, "Reconciled", true, "Reconciled", "");
            }
        }
        draft.put(release.machine(), machine);
    }
}
