mod check;
mod configs;
mod conformance;
mod failing;
mod fields;
mod nodes;
mod portable;
mod readiness;
mod safety;
mod upgrade;

use serde_json::{Value, json};
use vmjobs_sim::rancher::CLUSTER;

use crate::kube::lab::Lab;

pub fn config(name: &str) -> Value {
    json!({"kind": "VmwarevsphereConfig", "name": name})
}

/// Every field but the credential, spelled as it reads back.
pub fn full_spec() -> Value {
    json!({
        "quantity": 2,
        "machine_config": config("large"),
        "control_plane_role": false, "etcd_role": false, "worker_role": true,
        "drain_before_delete": true, "drain_before_delete_timeout": "5m",
        "paused": false,
        "rolling_update": {"max_unavailable": 1, "max_surge": "25%"},
        "taints": [{"key": "example.com/gpu", "value": "a100", "effect": "NoExecute"}, {"key": "spot", "effect": "NoSchedule"}],
        "node_startup_timeout": "1h 30m", "unhealthy_node_timeout": "1m 30s",
        "max_unhealthy": 2, "unhealthy_range": "[1-3]",
        "machine_labels": {"gpu": "true"}, "labels": {"team": "ml"}, "annotations": {"example.com/owner": "ML Team"},
    })
}

/// A job that may remove or replace machines.
pub fn disruptive(pool: &str, spec: Value) -> Value {
    json!({"pool": format!("prod/{pool}"), "action": "ensure", "spec": spec, "disruption": "restart"})
}

pub fn forced(pool: &str, spec: Value) -> Value {
    let mut job = disruptive(pool, spec);
    job["params"] = json!({"force": true});
    job
}

pub fn waiting(pool: &str, spec: Value, timeout: &str) -> Value {
    let mut job = disruptive(pool, spec);
    job["params"] = json!({"wait_for": "ready", "timeout": timeout});
    job
}

pub fn new_workers(quantity: u32) -> Value {
    json!({"quantity": quantity, "worker_role": true, "machine_config": config("small")})
}

/// The pools of `prod`, as stored.
pub async fn pools(lab: &Lab) -> Value {
    lab.get(CLUSTER, "prod").await.unwrap()["spec"]["rkeConfig"]["machinePools"].clone()
}

/// Changes the pools as somebody else would.
pub async fn edit_pools(lab: &Lab, edit: impl FnOnce(&mut Value)) {
    let mut pools = pools(lab).await;
    edit(&mut pools);
    lab.patch(CLUSTER, "prod", json!({"spec": {"rkeConfig": {"machinePools": pools}}})).await.unwrap();
}
