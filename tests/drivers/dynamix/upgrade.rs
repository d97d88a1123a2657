//! Jobs that a killed worker of an earlier release left half done.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use vmjobs_tests::{
    conformance::upgrade::{self, Restorable, Story},
    wait::until_true,
};

use super::world::{Cloud, VM};

#[tokio::test]
async fn interrupted_jobs_end_as_they_did() {
    upgrade::check("dynamix", Cloud::empty).await;
}

#[tokio::test]
#[ignore = "records the samples of a new version"]
async fn record() {
    let origin = Cloud::running().await;
    let old = "nightly-20260101-020000-1a2b";
    origin.call("snapshotCreate", &format!("label={old}"));
    origin.sim.add_compute("template", false).unwrap();
    let delete = json!({"action": "delete", "params": {"force": true, "permanently": true}});
    let resize = json!({
        "cpu": {"cores": 1}, "disks": {"boot": {"size": "20GiB"}, "logs": {"size": "5GiB"}},
        "dynamix": {"extra_disks": [70]},
    });
    let new = json!({"cpu": {"cores": 2}, "memory": "2GiB", "image": "1", "labels": {"team": "web"}, "power": "running"});
    let clone = json!({
        "action": "clone", "params": {"from": "template", "wait_for": "ready"},
        "spec": {"memory": "1GiB", "power": "running"},
    });
    let stories = [
        Story::of(json!({"action": "update", "spec": resize, "disruption": "restart"})),
        Story::of(clone).after(delete.clone()),
        Story::of(json!({"action": "create", "spec": new})).after(delete.clone()),
        Story::of(json!({"action": "rebuild", "spec": {"image": "2"}})),
        Story::of(json!({"action": "snapshot", "params": {"prefix": "nightly-", "keep": 1}})),
        Story::of(json!({"action": "rollback", "params": {"snapshot": old}})),
        Story::of(json!({"action": "reboot"})),
        Story::of(json!({"action": "reset"})),
        Story::of(delete),
    ];
    upgrade::record("dynamix", json!({"vm": VM}), origin, Cloud::empty, &stories, 25).await;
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
        self.sim.set_transition_time(task_time);
    }

    async fn save_end_of_tasks(&self) -> Option<Value> {
        let was_busy = self.sim.is_busy();
        until_true("the transitions to end", async || !self.sim.is_busy()).await;
        was_busy.then(|| self.sim.save())
    }
}
