//! Rancher: the machine pools of the clusters that it provisions.
//!
//! A pool is no object but an entry in its Cluster, and Rancher checks next to nothing about it. So
//! every job is one guarded patch, and most of this driver is what it refuses to write.

mod absence;
mod api;
mod call;
mod check;
mod config;
mod fields;
mod machines;
mod nodes;
mod read;
mod safety;
mod seen;
mod translate;
mod validity;

use async_trait::async_trait;
use vmjobs_engine::{
    Call, Driver, Fault, Finding, Installation, Listed, Locator, Needs, Plan, Probe, Progress, Request, Sent,
    Subject, Support, View,
};
use vmjobs_schemas::{Action, Failure, Problem};

pub use self::{call::Step, seen::Seen};
pub use crate::kube::Settings;
use crate::{common::Context, kube::Client};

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
        only_when_new: &[],
        write_only: &[],
        staged_unseen: &[],
        asks_agent: false,
        reports_usage: false,
        has_nodes: false,
    };

    type Seen = Seen;
    type Step = Step;

    async fn read(&self, pool: &Locator<'_>, needs: &Needs<'_>) -> Result<Seen, Fault> {
        read::read(&self.client, pool, needs).await
    }

    fn view(&self, seen: &Seen) -> Option<View> {
        seen.view()
    }

    fn translate(&self, request: &Request<'_, Step>, seen: &Seen) -> Result<Plan<Step>, Failure> {
        translate::translate(request, seen)
    }

    fn predict(&self, step: &Step, _call: &Call<'_>, seen: &mut Seen) {
        step.predict(seen);
    }

    /// A pool is never stopped.
    fn start_again(&self, _seen: &Seen) -> Option<Step> {
        None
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
        self.client.ping(&api::CLUSTER).await
    }

    async fn installation(&self) -> Result<Installation, Fault> {
        crate::kube::installation(&self.client).await
    }

    async fn check(&self) -> Vec<Finding> {
        check::check(&self.client).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        read::inventory(&self.client).await
    }
}
