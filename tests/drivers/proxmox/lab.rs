//! A simulated cluster and a driver for it. Every request is checked against the vendor's schema.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use serde_json::{Value, json};
use vmjobs_drivers::{common::Context, proxmox::Proxmox};
use vmjobs_engine::Platform;
use vmjobs_plumbing::settings::read_settings;
use vmjobs_schemas::{Code, Outcome, Power, Problem};
use vmjobs_sim::proxmox::{self as sim, Options, VmView};
use vmjobs_tests::{
    conformance::{Finished, World, apply, job},
    needs,
};

/// The id of `web-1`, which runs on `pve1`.
pub const WEB: u32 = 101;
/// The account of the simulator's token.
pub const ACCOUNT: &str = "jobs@pve!worker";
/// Less memory than a node has, and more than it has left: only the start finds that out.
pub const TOO_MUCH_MEMORY: &str = "255GiB";
pub const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GK+/ me@example.com";
pub const NEW_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA new@example.com";

pub struct Lab {
    pub sim: sim::Proxmox,
    pub driver: Arc<dyn Platform>,
    /// The VM that a conformance run is about.
    pub subject: String,
}

/// The simulator cleans up at once after a stop, so a start does not wait unless the settings mention that.
pub fn driver(settings: &Value) -> Result<Arc<dyn Platform>, Problem> {
    let mut settings = settings.clone();
    settings.as_object_mut().unwrap().entry("start_delay").or_insert("0s".into());
    Ok(Arc::new(Proxmox::new(read_settings(&settings)?, Context::default())?))
}

/// A job on `web-1`, unless `more` names another VM.
pub fn on_web(action: &str, more: Value) -> Value {
    let mut fields = json!({"vm": "web-1", "action": action});
    fields.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    fields
}

pub fn update(spec: Value) -> Value {
    on_web("update", json!({"spec": spec}))
}

pub fn clone_as(name: &str, spec: Value) -> Value {
    json!({"vm": name, "action": "clone", "params": {"from": "tpl-debian"}, "spec": spec})
}

impl Lab {
    pub async fn new() -> Self {
        Self::with(|_| {}).await
    }

    /// The cluster's listing never learns a name by itself, as in the seconds after any change.
    pub async fn with(adjust: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options {
            api_schema: needs::spec("proxmox/api-schema.json"),
            stats_interval: Duration::from_secs(3600),
            ha_delay: Duration::from_millis(20),
            ..Options::default()
        };
        adjust(&mut options);
        let sim = sim::start(options).await.unwrap();
        let driver = driver(&json!({"url": sim.url(), "token": sim::TOKEN})).unwrap();
        Self { sim, driver, subject: "web-1".into() }
    }

    pub fn log_in_as(&mut self, user: &str) {
        self.driver =
            driver(&json!({"url": self.sim.url(), "username": user, "password": sim::PASSWORD})).unwrap();
    }

    pub async fn run(&self, fields: Value) -> Finished {
        apply(&*self.driver, &job(fields)).await
    }

    pub async fn ok(&self, fields: Value) -> Outcome {
        self.run(fields).await.success()
    }

    /// The outcomes of a job's dry run, which must write nothing, and then of its run.
    pub async fn dry_and_real(&self, fields: Value) -> (Outcome, Outcome) {
        let (mut dry, writes) = (fields.clone(), self.writes().len());
        dry["dry_run"] = true.into();
        let forecast = self.ok(dry).await;
        assert_eq!(self.writes().len(), writes, "the dry run of {fields} wrote");
        (forecast, self.ok(fields).await)
    }

    /// Runs a job that must fail with `code` and `words`, before any write.
    pub async fn refuses(&self, fields: Value, code: Code, words: &str) {
        let writes = self.writes().len();
        let failure = self.run(fields.clone()).await.failure();
        assert!(failure.code == code && failure.message.contains(words), "{fields}: {failure:?}");
        assert_eq!(self.writes().len(), writes, "{fields} wrote before it was refused");
    }

    /// The same, of the job's dry run too.
    pub async fn foresees(&self, mut fields: Value, code: Code, words: &str) {
        for is_dry in [true, false] {
            fields["dry_run"] = is_dry.into();
            self.refuses(fields.clone(), code, words).await;
        }
    }

    pub fn web(&self) -> VmView {
        self.sim.vm(WEB).unwrap()
    }

    /// The kinds of effect so far, on any VM.
    pub fn kinds(&self) -> Vec<String> {
        self.sim.controls.effects.all().into_iter().map(|effect| effect.kind).collect()
    }

    /// The bodies of the writes so far.
    pub fn writes(&self) -> Vec<String> {
        self.sim.controls.requests.writes().into_iter().map(|request| request.body).collect()
    }

    pub fn forget(&self) {
        self.sim.controls.effects.clear();
        self.sim.controls.requests.clear();
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.sim.violations(), [""; 0], "requests broke the vendor's schema");
        }
    }
}

#[async_trait]
impl World for Lab {
    fn platform(&self) -> Arc<dyn Platform> {
        driver(&json!({"url": self.sim.url(), "token": sim::TOKEN})).unwrap()
    }

    async fn effects(&self) -> Vec<String> {
        self.sim
            .controls
            .effects
            .all()
            .iter()
            .map(|effect| format!("{} {}", effect.kind, effect.vm_id))
            .collect()
    }

    async fn power(&self) -> Option<Power> {
        Some(match self.sim.vm_named(&self.subject)?.power {
            sim::Power::Running => Power::Running,
            sim::Power::Stopped => Power::Stopped,
            sim::Power::Paused => Power::Paused,
        })
    }
}
