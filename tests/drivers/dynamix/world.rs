//! A simulated controller, and drivers for it.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use vmjobs_drivers::{common::Context, dynamix::Dynamix};
use vmjobs_engine::{MemoryJournal, Next, Platform};
use vmjobs_plumbing::settings::read_settings;
use vmjobs_schemas::{Job, Outcome, Power};
use vmjobs_sim::dynamix::{self as sim, Options, Simulator};
use vmjobs_tests::conformance::{self, Finished, POLICY, World, apply};

pub const VM: &str = "web-1";

/// When it is dropped, every request that it received is checked against the vendor's table.
pub struct Cloud {
    pub sim: Simulator,
    pub settings: Value,
}

/// A job on [`VM`], unless it names another.
pub fn job(action: &str, mut fields: Value) -> Job {
    fields["action"] = action.into();
    fields["vm"] = fields.get("vm").cloned().unwrap_or(VM.into());
    conformance::job(fields)
}

impl Cloud {
    pub async fn with(options: Options) -> Self {
        let sim = sim::start(options).await.unwrap();
        let url = sim.server.url();
        let settings = json!({
            "url": url, "sso_url": url, "app_id": sim::APP_ID, "app_secret": sim::APP_SECRET,
            "rg_id": [10, 11], "call_limit": "0s",
        });
        Self { sim, settings }
    }

    pub async fn empty() -> Self {
        Self::with(Options::default()).await
    }

    pub async fn running() -> Self {
        Self::empty().await.and_vm(true)
    }

    pub fn and_vm(self, running: bool) -> Self {
        self.sim.add_compute(VM, running).unwrap();
        self
    }

    /// Runs a job that only sets the scene.
    pub async fn after(self, action: &str, fields: Value) -> Self {
        self.run(action, fields).await.success();
        self.sim.controls.effects.clear();
        self
    }

    pub async fn run(&self, action: &str, fields: Value) -> Finished {
        apply(&*self.platform(), &job(action, fields)).await
    }

    /// Runs a job until it first has to wait.
    pub async fn one_turn(&self, action: &str, fields: Value) -> Next {
        vmjobs_engine::run(&*self.platform(), &job(action, fields), None, &MemoryJournal::default(), POLICY)
            .await
    }

    /// An update that may restart the compute, and move it, since it goes by its id.
    pub async fn update(&self, spec: Value) -> Finished {
        self.run("update", json!({"vm": self.compute()["id"], "spec": spec, "disruption": "restart"})).await
    }

    pub async fn read(&self) -> Outcome {
        self.run("read", json!({})).await.success()
    }

    /// The compute by the platform's own account.
    pub fn compute(&self) -> Value {
        self.sim.compute(VM).unwrap()
    }

    /// The id of the compute's disk of this name.
    pub fn disk_id(&self, name: &str) -> String {
        let disks = self.compute()["disks"].take();
        disks.as_array().unwrap().iter().find(|disk| disk["name"] == name).unwrap()["id"].to_string()
    }

    pub fn disk_status(&self, id: &str) -> Value {
        self.sim.call("disks/get", &format!("diskId={id}")).unwrap()["status"].take()
    }

    /// A call on the compute by someone else.
    pub fn call(&self, action: &str, parameters: &str) {
        self.sim
            .call(&format!("compute/{action}"), &format!("computeId={}&{parameters}", self.compute()["id"]))
            .unwrap();
    }

    pub fn kinds(&self) -> Vec<String> {
        self.sim.controls.effects.all().into_iter().map(|effect| effect.kind).collect()
    }

    /// The bodies of the requests for one call.
    pub fn bodies(&self, call: &str) -> Vec<String> {
        let requests = self.sim.controls.requests.all().into_iter();
        requests.filter(|request| request.path.ends_with(call)).map(|request| request.body).collect()
    }
}

#[async_trait]
impl World for Cloud {
    fn platform(&self) -> Arc<dyn Platform> {
        Arc::new(Dynamix::new(read_settings(&self.settings).unwrap(), Context::default()).unwrap())
    }

    async fn effects(&self) -> Vec<String> {
        self.kinds()
    }

    async fn power(&self) -> Option<Power> {
        let compute = self.sim.compute(VM).or_else(|| self.sim.compute("renamed"))?;
        match (compute["status"].as_str()?, compute["techStatus"].as_str()?) {
            ("DELETED" | "DESTROYED", _) => None,
            (_, "STARTED") => Some(Power::Running),
            (_, "STOPPED") => Some(Power::Stopped),
            (_, "PAUSED") => Some(Power::Paused),
            _ => Some(Power::Unknown),
        }
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.sim.controls.requests.all().iter().for_each(super::contract::check);
        }
    }
}
