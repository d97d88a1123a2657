//! Owners, on a real worker. `web-1` and `web-4` are Ann's, `web-2` is Bob's, and `web-3` is nobody's.

mod matrix;
mod own;

use serde_json::{Value, json};
use vmjobs_tests::site::Worker;

use super::rig::{Api, Lab, with};

struct Host {
    _worker: Worker,
    lab: Lab,
    admin: Api,
    /// Over AMQP it is the user `guest`.
    client: Api,
}

impl Host {
    /// `rights` is TOML, and adds to a client that may submit everything.
    async fn with_client(rights: &str) -> Self {
        let (lab, worker, api) = Lab::start(&format!(
            "[targets.lab]
             owner_label = 'customer'
             suspend_labels = ['suspended', 'abuse']
             [clients.admin]
             token = 'test-token-of-admin'
             targets = ['*']
             actions = ['*']
             operator = true
             [clients.panel]
             token = 'test-token-of-panel'
             amqp_user = 'guest'
             targets = ['*']
             actions = ['*']
             {rights}"
        ))
        .await;
        let host = Self { _worker: worker, lab, admin: api.by("admin"), client: api.by("panel") };
        for (vm, owner) in [("web-1", "ann"), ("web-2", "bob"), ("web-4", "ann")] {
            host.update(vm, json!({"labels": {"customer": owner}})).await;
        }
        host.lab.sim.controls.effects.clear();
        host
    }

    /// As the provider.
    async fn update(&self, vm: &str, spec: Value) {
        let key = uuid::Uuid::new_v4().to_string();
        let job = json!({"key": key, "target": "lab", "vm": vm, "action": "update", "spec": spec, "disruption": "restart"});
        assert_eq!(ending(&self.admin.run(job).await), "succeeded");
    }
}

fn job(owner: &str, key: &str, vm: &str, action: &str) -> Value {
    json!({"owner": owner, "key": key, "target": "lab", "vm": vm, "action": action})
}

fn for_later(job: Value) -> Value {
    with(job, json!({"not_before": "2200-01-01T00:00:00Z"}))
}

/// A result's error code, or else its status.
fn ending(result: &Value) -> &str {
    result["error"]["code"].as_str().or(result["status"].as_str()).unwrap()
}
