//! Every write of every action, broken in every way.

use serde_json::{Value, json};
use vmjobs_sim::kubevirt::sample_vm;
use vmjobs_tests::conformance::check;

use super::{NEWER_IMAGE, full_spec, large_user_data};
use crate::kube::api_server::real;
use crate::kube::lab::{Lab, WEB, job_for};

/// Checks `job` on a VM with this run strategy, after the jobs in `before`.
async fn survives(run_strategy: &str, before: &[Value], job: Value) {
    check(&job_for("kubevirt", job), async || {
        let lab = Lab::with_vm(run_strategy).await;
        for job in before {
            lab.succeeds(job.clone()).await;
        }
        lab.forget();
        lab
    })
    .await;
}

fn snapshot(name: &str) -> Value {
    json!({"action": "snapshot", "params": {"snapshot": name}})
}

#[tokio::test]
async fn create_happens_once() {
    let mut spec = full_spec();
    spec["cloud_init"] = json!({"user_data": large_user_data()});
    check(&job_for("kubevirt", json!({"action": "create", "spec": spec})), async || {
        Lab::kubevirt(None).await
    })
    .await;
}

#[tokio::test]
async fn clone_and_ensure_happen_once() {
    for action in ["clone", "ensure"] {
        let job = json!({"action": action, "params": {"from": "template"}, "spec": {"memory": "4GiB", "power": "running"}});
        check(&job_for("kubevirt", job), async || {
            let lab = Lab::kubevirt(None).await;
            lab.add_vm(sample_vm("template", "Halted")).await;
            lab
        })
        .await;
    }
}

#[tokio::test]
async fn an_update_restarts_once() {
    let spec = json!({"cpu": {"cores": 4}, "disks": {"root": {"size": "20GiB"}}, "cloud_init": {"user_data": large_user_data()}});
    survives("Always", &[], json!({"action": "update", "spec": spec, "disruption": "restart"})).await;
}

#[tokio::test]
async fn rebuild_happens_once() {
    survives("Always", &[], json!({"action": "rebuild", "spec": {"image": NEWER_IMAGE}})).await;
}

#[tokio::test]
async fn delete_happens_once() {
    survives("Always", &[], json!({"action": "delete", "params": {"force": true}})).await;
}

#[tokio::test]
async fn start_and_stop_happen_once() {
    for strategy in ["Always", "Manual"] {
        survives(strategy, &[], json!({"action": "stop"})).await;
        survives(strategy, &[json!({"action": "stop"})], json!({"action": "start"})).await;
    }
}

#[tokio::test]
async fn a_forced_stop_happens_once() {
    let job = json!({"action": "stop", "params": {"timeout": "50ms", "force": true}});
    let held = std::sync::Mutex::new(Vec::new());
    check(&job_for("kubevirt", job), async || {
        let lab = Lab::with_vm("Always").await;
        held.lock().unwrap().push(lab.controls.tasks.hold_next_of("stop"));
        lab
    })
    .await;
}

#[tokio::test]
async fn reboot_and_reset_happen_once() {
    for strategy in ["Always", "Manual", "Once"] {
        survives(strategy, &[], json!({"action": "reboot"})).await;
        survives(strategy, &[], json!({"action": "reset"})).await;
    }
}

#[tokio::test]
async fn pause_and_resume_happen_once() {
    survives("Always", &[], json!({"action": "pause"})).await;
    survives("Always", &[json!({"action": "pause"})], json!({"action": "resume"})).await;
}

#[tokio::test]
async fn migrate_happens_once() {
    survives("Always", &[], json!({"action": "migrate"})).await;
}

#[tokio::test]
async fn snapshots_are_taken_and_deleted_once() {
    let before = [
        snapshot("nightly-20260101-020000-1a2b"),
        snapshot("nightly-20260102-020000-1a2b"),
        snapshot("nightly-1"),
    ];
    survives("Always", &before, json!({"action": "snapshot", "params": {"prefix": "nightly-", "keep": 1}}))
        .await;
    survives("Always", &before, json!({"action": "delete_snapshot", "params": {"snapshot": "nightly-1"}}))
        .await;
}

#[tokio::test]
async fn rollback_happens_once() {
    for strategy in ["Always", "Manual"] {
        survives(
            strategy,
            &[snapshot("good")],
            json!({"action": "rollback", "params": {"snapshot": "good"}}),
        )
        .await;
    }
}

#[tokio::test]
async fn an_update_restarts_once_on_a_real_api_server() {
    let Some(real) = real() else { return };
    let job = json!({"action": "update", "spec": {"cpu": {"cores": 4}}, "disruption": "restart"});
    check(&job_for("kubevirt", job), async || {
        let lab = Lab::kubevirt(Some(real)).await;
        lab.add_vm(sample_vm(WEB, "Always")).await;
        lab
    })
    .await;
}
