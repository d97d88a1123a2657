//! KubeVirt: the VirtualMachines of one namespace.

mod api;
mod call;
mod check;
mod fields;
mod model;
mod operation;
mod predict;
mod read;
mod remains;
mod seen;
mod staged;
mod step;
mod translate;
mod view;
mod vm;

use std::time::Duration;

use async_trait::async_trait;
use vmjobs_engine::{
    Call, Driver, Fault, Finding, Installation, Listed, Locator, Needs, Plan, Prepared, Probe, Progress,
    Provenance, Request, Sent, Subject, Support, View,
};
use vmjobs_schemas::{Action, Failure, Problem, Spec, VmSpec, spec::WantedPower};

pub use self::{seen::Seen, step::Step};
pub use crate::kube::Settings;
use crate::{common::Context, kube::Client};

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
            "disks.*.size",
            "disks.*.storage",
            "disks.*.image",
            "nics.*.network",
            "nics.*.model",
            "nics.*.mac",
            "boot_order",
            "firmware",
            "tpm",
            "image",
            "cloud_init.user",
            "cloud_init.password",
            "cloud_init.ssh_keys",
            "cloud_init.addresses",
            "cloud_init.nameservers",
            "cloud_init.search_domain",
            "cloud_init.user_data",
            "labels",
            "description",
            "power",
            "kubevirt",
        ],
        params: &[
            "from",
            "full",
            "node",
            "exclude_nodes",
            "snapshot",
            "prefix",
            "keep",
            "force",
            "destroy_detached",
        ],
        only_when_new: &[],
        write_only: &[],
        staged_unseen: &[],
        asks_agent: true,
        reports_usage: false,
        has_nodes: false,
    };

    type Seen = Seen;
    type Step = Step;

    async fn read(&self, vm: &Locator<'_>, needs: &Needs<'_>) -> Result<Seen, Fault> {
        read::read(&self.client, vm.name, needs).await
    }

    fn view(&self, seen: &Seen) -> Option<View> {
        view::view(seen)
    }

    fn boot_slot(&self, seen: &Seen, spec: &VmSpec) -> Option<String> {
        fields::disks::boot_slot(seen.vm.as_ref().or(seen.original()), spec)
    }

    fn translate(&self, request: &Request<'_, Step>, seen: &Seen) -> Result<Plan<Step>, Failure> {
        translate::translate(request, seen)
    }

    fn predict(&self, step: &Step, call: &Call<'_>, seen: &mut Seen) {
        predict::predict(step, call.vm, seen);
    }

    fn took_effect(&self, request: &Request<'_, Step>, seen: &Seen) -> Option<bool> {
        translate::took_effect(request, seen.vm.as_ref()?)
    }

    fn start_again(&self, seen: &Seen) -> Option<Step> {
        translate::start_again(seen.vm.as_ref()?)
    }

    fn wanted_power(&self, spec: &Spec, seen: &Seen) -> Result<Option<WantedPower>, Failure> {
        seen.vm.as_ref().map_or(Ok(spec.vm().power), |vm| translate::wanted_power(spec.vm(), vm))
    }

    async fn prepare(&self, step: &mut Step, call: &Call<'_>) -> Result<Prepared, Fault> {
        call::prepare(&self.client, step, call).await
    }

    async fn send(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        call::send(&self.client, step, call).await
    }

    async fn poll(&self, step: &Step, _task: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        call::poll(&self.client, step, call, self.patience).await
    }

    async fn probe(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        call::probe(&self.client, step, call).await
    }

    async fn ping(&self) -> Result<(), Fault> {
        self.client.ping(&api::VM).await
    }

    /// An image is a URL, so no disk can be given as one.
    async fn provenance(&self, _image: &str) -> Result<Provenance, Fault> {
        Ok(Provenance::Image(Default::default()))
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
