//! Jobs that a killed worker of an earlier release left half done.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use vmjobs_tests::{
    conformance::upgrade::{self, Restorable, Story},
    wait::until_true,
};

use super::world::{Cloud, DEBIAN, UBUNTU, VM};

#[tokio::test]
async fn interrupted_jobs_end_as_they_did() {
    upgrade::check("gce", Cloud::empty).await;
}

#[tokio::test]
#[ignore = "records the samples of a new version"]
async fn record() {
    let old = "nightly-20260101-020000-1a2b";
    let origin = Cloud::running().await.after("snapshot", json!({"params": {"snapshot": old}})).await;
    origin.sim.add_instance("template", json!({})).unwrap();
    origin.sim.forget_operations();
    let delete = json!({"action": "delete", "params": {"force": true}});
    let resize = json!({
        "labels": {"team": "web"}, "disks": {"boot": {"size": "20GiB"}}, "gce": {"machine_type": "n2-standard-4"},
    });
    let new = json!({"cpu": {"cores": 2}, "memory": "8GiB", "image": DEBIAN, "power": "stopped"});
    let clone = json!({
        "action": "clone", "params": {"from": "template", "wait_for": "address"},
        "spec": {"labels": {"team": "web"}, "power": "running"},
    });
    let stories = [
        Story::of(json!({"action": "update", "spec": resize, "disruption": "restart"})),
        Story::of(clone).after(delete.clone()),
        Story::of(json!({"action": "create", "spec": new})).after(delete.clone()),
        Story::of(json!({"action": "rebuild", "spec": {"image": UBUNTU}})),
        Story::of(json!({"action": "snapshot", "params": {"prefix": "nightly-", "keep": 1}})),
        Story::of(json!({"action": "rollback", "params": {"snapshot": old}})),
        Story::of(json!({"action": "reboot"})),
        Story::of(json!({"action": "reset"})),
        Story::of(delete),
    ];
    upgrade::record("gce", json!({"vm": VM}), origin, Cloud::empty, &stories, 25).await;
}

#[async_trait(?Send)]
impl Restorable for Cloud {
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
        let was_busy = self.sim.running_operations() > 0;
        until_true("the operations to end", async || self.sim.running_operations() == 0).await;
        was_busy.then(|| self.sim.save())
    }
}
