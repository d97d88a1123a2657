//! Jobs that a killed worker of an earlier release left half done.

use serde_json::json;
use vmjobs_tests::conformance::upgrade::{self, Story};

use super::{config, disruptive, new_workers};
use crate::kube::lab::{Lab, WORKERS};

async fn lab() -> Lab {
    Lab::rancher(None).await
}

#[tokio::test]
async fn interrupted_jobs_end_as_they_did() {
    upgrade::check("rancher", lab).await;
}

#[tokio::test]
#[ignore = "records the samples of a new version"]
async fn record() {
    let origin = lab().await;
    origin.succeeds(disruptive("other", new_workers(1))).await;
    let wait = json!({"wait_for": "ready"});
    let delete = json!({"action": "delete", "disruption": "restart", "params": wait});
    let larger = json!({"machine_config": config("large")});
    let stories = [
        Story::of(json!({"action": "update", "spec": {"quantity": 3}, "params": wait})),
        Story::of(json!({"action": "update", "spec": larger, "disruption": "restart", "params": wait})),
        Story::of(json!({"action": "create", "spec": new_workers(1)})).after(delete.clone()),
        Story::of(delete),
    ];
    upgrade::record("rancher", json!({"pool": WORKERS}), origin, lab, &stories, 15).await;
}
