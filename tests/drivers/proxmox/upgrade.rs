//! Jobs that a killed worker of an earlier release left half done.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use vmjobs_sim::proxmox::CLOUD_IMAGE;
use vmjobs_tests::{
    conformance::upgrade::{self, Restorable, Story},
    wait::until_true,
};

use super::lab::{Lab, on_web};

#[tokio::test]
async fn interrupted_jobs_end_as_they_did() {
    upgrade::check("proxmox", Lab::new).await;
}

#[tokio::test]
#[ignore = "records the samples of a new version"]
async fn record() {
    let origin = Lab::new().await;
    let old = "nightly-20260101-020000-1a2b";
    origin.ok(on_web("snapshot", json!({"params": {"snapshot": old}}))).await;
    let delete = json!({"action": "delete", "params": {"force": true}});
    let resize = json!({"cpu": {"cores": 4}, "disks": {"scsi0": {"size": "20GiB"}}});
    let new = json!({"image": CLOUD_IMAGE, "disks": {"scsi0": {"size": "8GiB", "storage": "ceph"}}, "power": "running"});
    let clone = json!({
        "action": "clone", "params": {"from": "tpl-debian", "wait_for": "address"},
        "spec": {"memory": "4GiB", "power": "running"},
    });
    let stories = [
        Story::of(json!({"action": "update", "spec": resize, "disruption": "restart"})),
        Story::of(clone).after(delete.clone()),
        Story::of(json!({"action": "create", "spec": new})).after(delete.clone()),
        Story::of(json!({"action": "rebuild", "spec": {"image": CLOUD_IMAGE}}))
            .after(json!({"action": "delete_snapshot", "params": {"snapshot": old}})),
        Story::of(json!({"action": "snapshot", "params": {"prefix": "nightly-", "keep": 1}})),
        Story::of(json!({"action": "rollback", "params": {"snapshot": old}})),
        Story::of(json!({"action": "reboot"})),
        Story::of(json!({"action": "migrate", "params": {"node": "pve3"}})),
        Story::of(delete),
    ];
    upgrade::record("proxmox", json!({"vm": "web-1"}), origin, Lab::new, &stories, 25).await;
}

#[async_trait(?Send)]
impl Restorable for Lab {
    async fn save(&self) -> Value {
        self.sim.save()
    }

    async fn restore(&mut self, saved: &Value) {
        self.sim.restore(saved).unwrap();
    }

    fn slow_down(&self, task_time: Duration) {
        self.sim.controls.tasks.set_duration(task_time);
    }

    async fn save_end_of_tasks(&self) -> Option<Value> {
        let was_busy = self.sim.running_tasks() > 0;
        until_true("the tasks to end", async || self.sim.running_tasks() == 0).await;
        was_busy.then(|| self.sim.save())
    }
}
