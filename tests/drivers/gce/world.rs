//! A simulated project, and drivers for it.

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use serde_json::{Value, json};
use vmjobs_drivers::{common::Context, gce::Gce};
use vmjobs_engine::Platform;
use vmjobs_plumbing::settings::read_settings;
use vmjobs_schemas::{Job, Outcome, Power};
use vmjobs_sim::{
    LoggedRequest,
    gce::{self as sim, Options, PROJECT, Simulator, ZONE},
};
use vmjobs_tests::conformance::{self, Finished, World, apply};

pub const VM: &str = "web-1";
pub const DEBIAN: &str = "projects/debian-cloud/global/images/family/debian-12";
pub const UBUNTU: &str = "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64";

/// When it is dropped, every request that it received is checked against the discovery documents.
pub struct Cloud {
    pub sim: Simulator,
    pub settings: Value,
    shared: Arc<dyn Platform>,
}

/// A job on [`VM`], unless it names another.
pub fn job(action: &str, mut fields: Value) -> Job {
    fields["action"] = action.into();
    fields["vm"] = fields.get("vm").cloned().unwrap_or(VM.into());
    conformance::job(fields)
}

pub fn driver(settings: &Value) -> Arc<dyn Platform> {
    Arc::new(Gce::new(read_settings(settings).unwrap(), Context::default()).unwrap())
}

impl Cloud {
    pub async fn with(options: Options) -> Self {
        let sim = sim::start(options).await.unwrap();
        let settings = json!({"url": sim.server.url(), "project": PROJECT, "zone": ZONE, "key": sim.key()});
        Self { shared: driver(&settings), sim, settings }
    }

    pub async fn empty() -> Self {
        Self::with(Options::default()).await
    }

    pub async fn running() -> Self {
        Self::holding(json!({})).await
    }

    /// With a running instance that has these of Google's fields.
    pub async fn holding(fields: Value) -> Self {
        let cloud = Self::empty().await;
        cloud.sim.add_instance(VM, fields).unwrap();
        cloud
    }

    /// Runs a job that only sets the scene.
    pub async fn after(self, action: &str, fields: Value) -> Self {
        self.run(action, fields).await.success();
        self.sim.controls.effects.clear();
        self
    }

    pub async fn run(&self, action: &str, fields: Value) -> Finished {
        apply(&*self.shared, &job(action, fields)).await
    }

    /// An update that may restart the instance.
    pub async fn update(&self, spec: Value) -> Finished {
        self.run("update", json!({"spec": spec, "disruption": "restart"})).await
    }

    pub async fn read(&self) -> Outcome {
        self.run("read", json!({})).await.success()
    }

    /// The instance by Google's own account.
    pub fn instance(&self) -> Value {
        self.sim.instance(VM).unwrap()
    }

    pub fn kinds(&self) -> Vec<String> {
        self.sim.controls.effects.all().into_iter().map(|effect| effect.kind).collect()
    }

    pub fn writes(&self) -> Vec<LoggedRequest> {
        self.sim.controls.requests.writes()
    }
}

#[async_trait]
impl World for Cloud {
    /// The driver keeps only a token and machine types, and getting a token again is most of a run's cost.
    fn platform(&self) -> Arc<dyn Platform> {
        self.shared.clone()
    }

    async fn effects(&self) -> Vec<String> {
        self.kinds()
    }

    async fn power(&self) -> Option<Power> {
        Some(match self.sim.instance(VM)?["status"].as_str()? {
            "RUNNING" => Power::Running,
            "TERMINATED" => Power::Stopped,
            "SUSPENDED" => Power::Paused,
            _ => Power::Unknown,
        })
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let mut requests = self.sim.controls.requests.all();
            // Most are the same few reads.
            let mut seen = HashSet::new();
            requests.retain(|request| {
                seen.insert(
                    [&request.method, &request.path, &request.query, &request.body].map(String::clone),
                )
            });
            requests.iter().for_each(super::contract::check);
        }
    }
}
