//! Rancher: the machine pools of the clusters that it provisions.
//!
//! A pool is no object but an entry in its Cluster, and Rancher checks next to nothing about it. So
//! every job is one guarded patch, and most of this driver is what it refuses to write.

mod api;
mod fields;
mod machines;
mod observe;
mod plan;
mod safety;
mod steps;

use async_trait::async_trait;
use vmjobs_engine::{
    Call, Driver, Fault, Finding, Listed, Look, Plan, Probe, Progress, Request, Sent, Subject, Support, View,
};
use vmjobs_schemas::{Action, Failure, Problem};

pub use self::{observe::Observed, steps::Step};
use crate::common::Context;
use crate::kube::Client;
pub use crate::kube::Settings;

/// The driver for one Rancher target.
pub struct Rancher {
    client: Client,
}

impl Rancher {
    /// Checks the settings and the files that they name. It does not reach the cluster.
    pub fn new(mut settings: Settings, context: Context) -> Result<Self, Problem> {
        if settings.patience.is_some() {
            return Err(Problem::at("patience", "this setting is for KubeVirt targets"));
        }
        settings.namespace.get_or_insert("fleet-default".to_owned());
        Ok(Self { client: Client::new(settings, context)? })
    }
}

#[async_trait]
impl Driver for Rancher {
    const SUPPORT: &'static Support = &Support {
        driver: "rancher",
        subject: Subject::Pool,
        actions: &[Action::Create, Action::Update, Action::Ensure, Action::Read, Action::Delete],
        fields: &["*"],
        params: &["force"],
    };

    type Observed = Observed;
    type Step = Step;

    async fn observe(&self, look: &Look<'_>) -> Result<Observed, Fault> {
        observe::observe(&self.client, look).await
    }

    fn view(&self, observed: &Observed) -> Option<View> {
        observed.view()
    }

    fn plan(&self, request: &Request<'_, Step>, observed: &Observed) -> Result<Plan<Step>, Failure> {
        plan::plan(request, observed)
    }

    async fn send(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        step.send(&self.client, call).await
    }

    async fn poll(&self, step: &Step, _task: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        step.poll(&self.client, call).await
    }

    async fn probe(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        step.probe(&self.client, call).await
    }

    async fn ping(&self) -> Result<(), Fault> {
        self.client.version().await.map(drop)
    }

    async fn check(&self) -> Vec<Finding> {
        let [newer, older] = api::CLUSTER_API;
        let is_older = matches!(self.client.serves(&api::deployment(newer)).await, Ok(false));
        self.client.check(&api::needs(if is_older { older } else { newer })).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        observe::inventory(&self.client).await
    }
}
