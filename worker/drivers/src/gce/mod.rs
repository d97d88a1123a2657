//! Google Compute Engine instances, in one zone of one project.
//!
//! Every write carries its step's token as `requestId`, so Google ignores a repeat, and answers with an
//! operation, which is followed to its end.

mod auth;
mod check;
mod client;
mod errors;
mod follow;
mod instance;
mod machine;
mod observe;
mod place;
mod plan;
mod state;
mod steps;
pub mod version;

use std::{collections::HashMap, sync::Mutex};

use async_trait::async_trait;
use serde::Deserialize;
use url::Url;
use vmjobs_engine::{
    Call, Driver, Fault, Finding, Listed, Look, Plan, Prepared, Probe, Progress, Request, Sent, Subject,
    Support, View,
};
use vmjobs_plumbing::secret::Secret;
use vmjobs_schemas::{Action, Failure, Problem};

use self::{
    client::Client, machine::Machine, observe::Observed, place::Place, steps::Step, version::Version,
};
use crate::common::Context;

/// A Compute Engine target. It needs `key` or `default_credentials`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The project's id.
    pub project: String,
    /// The zone, such as `europe-west4-a`.
    pub zone: String,
    /// A service account's key, as the JSON that Google issues.
    pub key: Option<Secret>,
    /// Use Application Default Credentials in place of a key.
    #[serde(default)]
    pub default_credentials: bool,
    /// The API's address. By default `https://compute.googleapis.com`.
    pub url: Option<Url>,
}

/// The driver for one Compute Engine target.
pub struct Gce {
    client: Client,
    place: Place,
    /// By name. A type's figures never change.
    machines: Mutex<HashMap<String, Machine>>,
}

impl Gce {
    /// Makes the driver. It does not connect yet.
    pub fn new(settings: Settings, context: Context) -> Result<Self, Problem> {
        let place = Place::new(&settings.project, &settings.zone)?;
        Ok(Self { client: Client::new(settings, context)?, place, machines: Mutex::default() })
    }
}

#[async_trait]
impl Driver for Gce {
    const SUPPORT: &'static Support = &Support {
        driver: "gce",
        subject: Subject::Vm,
        actions: &[
            Action::Create,
            Action::Clone,
            Action::Update,
            Action::Ensure,
            Action::Rebuild,
            Action::Delete,
            Action::Read,
            Action::Start,
            Action::Stop,
            Action::Reboot,
            Action::Reset,
            Action::Pause,
            Action::Resume,
            Action::Snapshot,
            Action::Rollback,
            Action::DeleteSnapshot,
        ],
        fields: &[
            "cpu.cores",
            "memory",
            "disks",
            "nics.*.network",
            "nics.*.model",
            "image",
            "cloud_init.user",
            "cloud_init.ssh_keys",
            "cloud_init.user_data",
            "labels",
            "description",
            "autostart",
            "power",
            "gce",
        ],
        params: &["from", "snapshot", "prefix", "keep", "force", "discard_local_ssd"],
    };

    type Observed = Observed;
    type Step = Step;

    async fn observe(&self, look: &Look<'_>) -> Result<Observed, Fault> {
        self.look(look).await
    }

    fn view(&self, observed: &Observed) -> Option<View> {
        Some(state::view(observed.instance.as_ref()?, observed.snapshots.as_deref(), &self.place))
    }

    fn plan(&self, request: &Request<'_, Step>, observed: &Observed) -> Result<Plan<Step>, Failure> {
        plan::plan(request, observed, &self.place)
    }

    async fn prepare(&self, step: &mut Step, call: &Call<'_>) -> Result<Prepared, Fault> {
        self.prepare_step(step, call).await
    }

    async fn send(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        self.send_step(step, call).await
    }

    async fn poll(&self, step: &Step, operation: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        self.poll_step(step, operation, call).await
    }

    async fn probe(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        self.probe_step(step, call).await
    }

    async fn ping(&self) -> Result<(), Fault> {
        self.client.page(Version::V1, &self.place.zonal("instances"), &[("maxResults", "1")]).await.map(drop)
    }

    async fn check(&self) -> Vec<Finding> {
        self.findings().await
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        let instances = self.client.list(Version::V1, &self.place.zonal("instances"), None).await?;
        let listed = |raw| Listed {
            subject: instance::text(&raw, "name").into(),
            resource: state::resource(&raw, &self.place),
            labels: instance::labels(&raw),
        };
        Ok(instances.into_iter().map(listed).collect())
    }
}
