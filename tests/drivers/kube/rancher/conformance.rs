//! Every write of every action, broken in every way.

use serde_json::{Value, json};
use vmjobs_tests::conformance::check;

use super::{config, disruptive, full_spec, new_workers};
use crate::kube::api_server::real;
use crate::kube::lab::{Lab, job_for};

async fn survives(job: Value) {
    check(&job_for("rancher", job), async || Lab::rancher(None).await).await;
}

#[tokio::test]
async fn a_pool_is_added_once() {
    for action in ["create", "ensure"] {
        survives(json!({"pool": "prod/gpu", "action": action, "spec": full_spec(), "params": {"wait_for": "ready"}})).await;
    }
}

#[tokio::test]
async fn a_pool_is_scaled_once() {
    survives(json!({"action": "update", "spec": {"quantity": 4}})).await;
    survives(json!({"pool": "prod/control", "action": "update", "spec": {"quantity": 2}, "disruption": "restart", "params": {"force": true}})).await;
}

#[tokio::test]
async fn machines_are_replaced_once() {
    let mut job = disruptive("workers", json!({"machine_config": config("large")}));
    job["params"] = json!({"wait_for": "ready"});
    survives(job).await;
}

#[tokio::test]
async fn a_pool_is_removed_once() {
    let job = json!({"action": "delete", "disruption": "restart", "params": {"wait_for": "ready"}});
    check(&job_for("rancher", job), async || {
        let lab = Lab::rancher(None).await;
        lab.succeeds(disruptive("other", new_workers(1))).await;
        lab.forget();
        lab
    })
    .await;
}

#[tokio::test]
async fn a_pool_is_scaled_once_on_a_real_api_server() {
    let Some(real) = real() else { return };
    let job = job_for("rancher", json!({"action": "update", "spec": {"quantity": 3}}));
    check(&job, async || Lab::rancher(Some(real)).await).await;
}
