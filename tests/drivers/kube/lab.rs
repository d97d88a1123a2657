//! A simulated cluster and a driver for it.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use vmjobs_drivers::{CallMetrics, DriverName};
use vmjobs_engine::Platform;
use vmjobs_schemas::{Code, Failure, Job, Outcome, Power, Problem};
use vmjobs_sim::kube::{self, Cluster};
use vmjobs_sim::{kubevirt, rancher};
use vmjobs_tests::conformance::{Finished, World, apply, job, upgrade::Restorable};
use vmjobs_tests::needs;
use vmjobs_tests::properties::corrupt_with;

use super::api_server::{Real, shipped_rbac};

/// The VM that jobs are about, unless they say otherwise.
pub const WEB: &str = "web";
/// Likewise the pool.
pub const WORKERS: &str = "prod/workers";

pub struct Lab {
    pub cluster: Cluster,
    pub settings: Value,
    pub driver_name: &'static str,
    pub driver: Arc<dyn Platform>,
}

impl Deref for Lab {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

pub fn driver(name: &str, settings: &Value) -> Result<Arc<dyn Platform>, Problem> {
    // With neither, the driver would look for the account of a pod that this machine may be.
    assert!(settings.get("url").or(settings.get("kubeconfig")).is_some());
    vmjobs_schemas::from_value::<DriverName>(&name.into())?.open(name, settings, &CallMetrics::default())
}

/// The simulator's options, a namespace, and a token. On a real server that token has the shipped RBAC.
async fn backing(real: Option<&Real>, driver: &str) -> (kube::Options, String, String) {
    let Some(real) = real else { return (kube::Options::default(), "lab".into(), kube::TOKEN.into()) };
    let namespace = real.namespace().await;
    real.apply_rbac(&namespace, &shipped_rbac(driver), &namespace).await;
    let options = kube::Options {
        api_server: Some(real.url.clone()),
        api_server_ca_file: Some(real.ca_file.clone()),
        api_server_token: Some(real.admin_token.clone()),
        ..Default::default()
    };
    (options, namespace.clone(), real.token(&namespace).await)
}

impl Lab {
    fn new(driver_name: &'static str, cluster: Cluster, settings: Value) -> Self {
        Self { driver: driver(driver_name, &settings).unwrap(), driver_name, cluster, settings }
    }

    pub async fn kubevirt(real: Option<&Real>) -> Self {
        Self::kubevirt_with(real, kubevirt::Options::default()).await
    }

    pub async fn kubevirt_with(real: Option<&Real>, options: kubevirt::Options) -> Self {
        let (cluster, namespace, token) = backing(real, "kubevirt").await;
        let cluster = kubevirt::start(kubevirt::Options { cluster, namespace, ..options }).await.unwrap();
        let settings = json!({"url": cluster.url(), "token": token, "namespace": cluster.namespace, "patience": "300ms"});
        Self::new("kubevirt", cluster, settings)
    }

    /// KubeVirt with the sample VM `web`, which runs unless it is `Halted`.
    pub async fn with_vm(run_strategy: &str) -> Self {
        let lab = Self::kubevirt(None).await;
        lab.add_vm(kubevirt::sample_vm(WEB, run_strategy)).await;
        lab
    }

    pub async fn add_vm(&self, vm: Value) {
        let name = vm["metadata"]["name"].clone();
        let is_manual = self.create(kubevirt::VM, vm).await.unwrap()["spec"]["runStrategy"] == "Manual";
        if is_manual {
            self.succeeds(json!({"vm": name, "action": "start"})).await;
        }
        self.forget();
    }

    pub async fn rancher(real: Option<&Real>) -> Self {
        Self::rancher_of(real, rancher::Release::default()).await
    }

    /// Through the path prefix of Rancher's proxy.
    pub async fn rancher_of(real: Option<&Real>, release: rancher::Release) -> Self {
        let (cluster, namespace, token) = backing(real, "rancher").await;
        let cluster = rancher::start(rancher::Options { cluster, namespace, release }).await.unwrap();
        let url = format!("{}/k8s/clusters/local", cluster.url());
        let settings = json!({"url": url, "token": token, "namespace": cluster.namespace});
        Self::new("rancher", cluster, settings)
    }

    /// Empties the logs, so that they hold only what the test does next.
    pub fn forget(&self) {
        self.controls.effects.clear();
        self.controls.requests.clear();
    }

    pub fn job(&self, fields: Value) -> Job {
        job_for(self.driver_name, fields)
    }

    pub async fn run(&self, fields: Value) -> Finished {
        apply(&*self.driver, &self.job(fields)).await
    }

    pub async fn succeeds(&self, fields: Value) -> Outcome {
        self.run(fields).await.success()
    }

    /// Runs a job that must fail with `code` and `words`.
    pub async fn fails(&self, fields: Value, code: Code, words: &str) -> Failure {
        let failure = self.run(fields).await.failure();
        assert!(
            failure.code == code && failure.message.contains(words),
            "wanted {code} `{words}`: {failure:?}"
        );
        failure
    }

    /// Like `fails`, before any write.
    pub async fn refuses(&self, fields: Value, code: Code, words: &str) {
        let before = self.controls.requests.writes().len();
        self.fails(fields, code, words).await;
        assert_eq!(self.controls.requests.writes()[before..], [], "`{words}` came after a write");
    }

    pub async fn update(&self, spec: Value) -> Outcome {
        self.succeeds(json!({"action": "update", "spec": spec})).await
    }

    pub async fn state(&self) -> Value {
        self.succeeds(json!({"action": "read"})).await.state.unwrap()
    }

    pub async fn assert_plans_nothing(&self, spec: &Value) {
        let again = self
            .succeeds(json!({"action": "update", "spec": spec, "disruption": "restart", "dry_run": true}))
            .await;
        assert!(again.steps.is_empty(), "{spec} still plans {:?}: {:?}", again.steps, again.changes);
    }

    pub fn happened(&self) -> Vec<String> {
        self.controls.effects.all().into_iter().map(|effect| effect.kind).collect()
    }

    /// Runs the jobs of `docs/examples/<driver>.yaml`.
    pub async fn run_example(&self) -> Vec<Outcome> {
        let file =
            std::fs::read(needs::repository().join(format!("docs/examples/{}.yaml", self.driver_name)))
                .unwrap();
        let mut outcomes = Vec::new();
        for job in vmjobs_schemas::read_file(&file).unwrap() {
            outcomes.push(apply(&*self.driver, &job).await.success());
        }
        outcomes
    }
}

pub fn job_for(driver: &str, mut fields: Value) -> Job {
    let (subject, usual) = if driver == "kubevirt" { ("vm", WEB) } else { ("pool", WORKERS) };
    fields.as_object_mut().unwrap().entry(subject).or_insert(usual.into());
    job(fields)
}

#[async_trait]
impl World for Lab {
    fn platform(&self) -> Arc<dyn Platform> {
        driver(self.driver_name, &self.settings).unwrap()
    }

    async fn effects(&self) -> Vec<String> {
        self.controls
            .effects
            .all()
            .into_iter()
            .map(|effect| format!("{} {}", effect.kind, effect.vm_name))
            .collect()
    }

    async fn power(&self) -> Option<Power> {
        Some(match self.get(kubevirt::VM, WEB).await?["status"]["printableStatus"].as_str()? {
            "Running" => Power::Running,
            "Paused" => Power::Paused,
            "Stopped" => Power::Stopped,
            _ => Power::Unknown,
        })
    }
}

#[async_trait(?Send)]
impl Restorable for Lab {
    async fn save(&self) -> Value {
        self.cluster.save().await.unwrap()
    }

    async fn restore(&mut self, saved: &Value) {
        self.cluster.restore(saved).await.unwrap();
    }

    fn slow_down(&self, task_time: Duration) {
        self.controls.tasks.set_duration(task_time);
    }

    /// Controllers find their work in the objects, so they need nothing more to finish it.
    async fn save_end_of_tasks(&self) -> Option<Value> {
        if self.is_busy().await { Some(self.cluster.save().await.unwrap()) } else { None }
    }

    async fn end_tasks(&mut self, _saved: &Value) {
        self.freeze(false).await;
    }
}

/// Every value of `part` is in `whole` too, at the same path.
#[track_caller]
pub fn assert_contains(whole: &Value, part: &Value) {
    for leaf in vmjobs_engine::changes(Value::Null, part) {
        let found = vmjobs_engine::changes(Value::Null, whole).into_iter().find(|it| it.path == leaf.path);
        assert_eq!(found.map(|it| it.to), Some(leaf.to), "at {} of {whole:#}", leaf.path);
    }
}

/// A spec of some of `choices`, each of which is a JSON pointer and the values to pick from.
pub fn random_spec(random: &mut fastrand::Rng, choices: &[(&str, Value)]) -> Value {
    let mut spec = json!({});
    for (pointer, values) in choices {
        if random.u8(..4) == 0 {
            let place = pointer.split('/').skip(1).fold(&mut spec, |place, field| &mut place[field]);
            *place = random.choice(values.as_array().unwrap()).unwrap().clone();
        }
    }
    spec
}

/// Replaces one value somewhere in `value` with one of another shape.
pub fn garble(random: &mut fastrand::Rng, value: &mut Value) {
    let junk =
        json!([null, true, -1, 1e300, u64::MAX, "", "é/../ü", "9e999", [], [null], [[]], {}, {"name": 7}]);
    corrupt_with(junk.as_array().unwrap(), value, random);
}
