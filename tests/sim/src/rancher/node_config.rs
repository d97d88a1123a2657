//! What a machine says of its node's config file.

use serde_json::Value;

use crate::kube::object::{items, text};

pub const LABELS: &str = "rke.cattle.io/labels";
pub const TAINTS: &str = "rke.cattle.io/taints";
/// What the node last started with. Rancher keeps that in a Secret.
pub const STARTED_WITH: &str = "sim.cattle.io/started-with";

pub fn config_file(machine: &Value) -> String {
    [LABELS, TAINTS].map(|key| text(&machine["metadata"]["annotations"][key])).concat()
}

pub fn is_restarting(machine: &Value) -> bool {
    items(&machine["status"]["conditions"])
        .iter()
        .any(|it| it["type"] == "Reconciled" && it["status"] != "True")
}
