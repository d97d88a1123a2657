//! Jobs that a killed worker of an earlier release left half done.

use serde_json::json;
use vmjobs_sim::kubevirt::sample_vm;
use vmjobs_tests::conformance::upgrade::{self, Story};

use super::{IMAGE, NEWER_IMAGE};
use crate::kube::lab::{Lab, WEB};

/// With time enough that a busy machine does not make the driver give up on a task.
async fn patient_lab() -> Lab {
    let mut lab = Lab::kubevirt(None).await;
    lab.settings["patience"] = "1m".into();
    lab
}

#[tokio::test]
async fn interrupted_jobs_end_as_they_did() {
    upgrade::check("kubevirt", patient_lab).await;
}

#[tokio::test]
#[ignore = "records the samples of a new version"]
async fn record() {
    let origin = Lab::with_vm("Always").await;
    let old = "nightly-20260101-020000-1a2b";
    origin.succeeds(json!({"action": "snapshot", "params": {"snapshot": old}})).await;
    origin.add_vm(sample_vm("template", "Halted")).await;
    let delete = json!({"action": "delete", "params": {"force": true}});
    let resize = json!({"cpu": {"cores": 4}, "disks": {"root": {"size": "20GiB"}}});
    let new =
        json!({"memory": "2GiB", "image": IMAGE, "disks": {"root": {"size": "10GiB"}}, "power": "running"});
    let clone = json!({"action": "clone", "params": {"from": "template"}, "spec": {"memory": "4GiB", "power": "running"}});
    let stories = [
        Story::of(json!({"action": "update", "spec": resize, "disruption": "restart"})),
        Story::of(clone).after(delete.clone()),
        Story::of(json!({"action": "create", "spec": new, "params": {"wait_for": "ready"}}))
            .after(delete.clone()),
        Story::of(json!({"action": "rebuild", "spec": {"image": NEWER_IMAGE}})),
        Story::of(json!({"action": "snapshot", "params": {"prefix": "nightly-", "keep": 1}})),
        Story::of(json!({"action": "rollback", "params": {"snapshot": old}})),
        // While the VM is halted, only the journal remembers this strategy.
        Story::of(json!({"action": "reboot"}))
            .after(json!({"action": "update", "spec": {"kubevirt": {"run_strategy": "Once"}}})),
        Story::of(json!({"action": "migrate"})),
        Story::of(delete),
    ];
    upgrade::record("kubevirt", json!({"vm": WEB}), origin, patient_lab, &stories, 25).await;
}
