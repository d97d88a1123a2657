//! KubeVirt: the VirtualMachines of one namespace.

mod api;
mod fields;
mod observe;
mod plan;
mod settle;
mod steps;
mod vm;

use std::time::Duration;

use async_trait::async_trait;
use vmjobs_engine::{
    Call, Driver, Fault, Finding, Listed, Look, Plan, Prepared, Probe, Progress, Readiness, Request, Sent,
    Subject, Support, View,
};
use vmjobs_schemas::{Action, Failure, Problem};

pub use self::{observe::Observed, steps::Step};
use crate::common::Context;
use crate::kube::Client;
pub use crate::kube::Settings;

/// Long enough for a cluster autoscaler to bring up a node.
const PATIENCE: Duration = Duration::from_secs(5 * 60);

/// The driver for one KubeVirt target.
pub struct Kubevirt {
    client: Client,
    patience: Duration,
}

impl Kubevirt {
    /// Checks the settings and the files that they name. It does not reach the cluster.
    pub fn new(settings: Settings, context: Context) -> Result<Self, Problem> {
        let patience = settings.patience.map_or(PATIENCE, |patience| patience.0);
        Ok(Self { client: Client::new(settings, context)?, patience })
    }
}

#[async_trait]
impl Driver for Kubevirt {
    const SUPPORT: &'static Support = &Support {
        driver: "kubevirt",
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
            Action::Migrate,
        ],
        fields: &[
            "cpu",
            "memory",
            "disks",
            "nics.*.network",
            "nics.*.model",
            "nics.*.mac",
            "image",
            "cloud_init",
            "labels",
            "description",
            "power",
            "kubevirt",
        ],
        params: &["from", "full", "node", "exclude_nodes", "snapshot", "prefix", "keep", "force"],
    };

    type Observed = Observed;
    type Step = Step;

    async fn observe(&self, look: &Look<'_>) -> Result<Observed, Fault> {
        observe::observe(&self.client, look).await
    }

    fn view(&self, observed: &Observed) -> Option<View> {
        let vm = observed.vm.as_ref()?;
        let mut view =
            View { reboot_required: vm.restart_required(), ..View::new(vm.resource(), fields::read(vm)) };
        if view.readiness == Readiness::Ready && vm.object["status"]["ready"] != true {
            view.readiness = Readiness::Pending("the VM runs, and does not report ready".to_owned());
        } else if let (Readiness::Pending(_), Some(trouble)) = (&view.readiness, vm.start_trouble()) {
            view.readiness = Readiness::Pending(trouble);
        }
        Some(view)
    }

    fn plan(&self, request: &Request<'_, Step>, observed: &Observed) -> Result<Plan<Step>, Failure> {
        plan::plan(request, observed)
    }

    async fn prepare(&self, step: &mut Step, call: &Call<'_>) -> Result<Prepared, Fault> {
        step.prepare(&self.client, call).await
    }

    async fn send(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        step.send(&self.client, call).await
    }

    async fn poll(&self, step: &Step, _task: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        settle::poll(&self.client, step, call, self.patience).await
    }

    async fn probe(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        step.probe(&self.client, call).await
    }

    async fn ping(&self) -> Result<(), Fault> {
        self.client.version().await.map(drop)
    }

    async fn check(&self) -> Vec<Finding> {
        self.client.check(&api::NEEDS).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        observe::inventory(&self.client).await
    }
}
