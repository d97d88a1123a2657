//! Basis Dynamix computes, through the tenant API.
//!
//! No call takes a request id or a precondition, and no error has a code. So whatever this driver
//! concludes, it concludes from reading the compute: before a write, after it, and after a refusal.

mod call;
mod client;
mod draft;
mod fields;
mod inventory;
mod model;
mod predict;
mod read;
mod step;
mod translate;
mod trial;
pub mod unverified;
mod view;

use async_trait::async_trait;
use vmjobs_engine::{
    Call, Driver, Fault, Finding, Installation, Listed, Locator, Needs, Plan, Prepared, Probe, Progress,
    Provenance, Request, Sent, Subject, Support, View,
};
use vmjobs_schemas::{Action, Failure, Problem, Spec, spec::WantedPower};

pub use self::client::Settings;
use self::{client::Client, read::Seen, step::Step};
use crate::common::Context;

/// The driver for one Dynamix target.
pub struct Dynamix {
    client: Client,
}

impl Dynamix {
    /// Makes the driver. It does not connect yet.
    pub fn new(settings: Settings, context: Context) -> Result<Self, Problem> {
        Ok(Self { client: Client::new(&settings, context)? })
    }
}

#[async_trait]
impl Driver for Dynamix {
    const SUPPORT: &'static Support = &Support {
        driver: "dynamix",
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
            Action::Restore,
        ],
        fields: &[
            "cpu.cores",
            "memory",
            "disks",
            "boot_order",
            "image",
            "cloud_init.user",
            "cloud_init.password",
            "cloud_init.ssh_keys",
            "cloud_init.user_data",
            "labels",
            "description",
            "autostart",
            "power",
            "dynamix",
        ],
        params: &[
            "from",
            "snapshot",
            "prefix",
            "keep",
            "force",
            "force_resize",
            "data_disks",
            "auto_start",
            "force_stop",
            "permanently",
            "detach_disks",
        ],
        only_when_new: &["dynamix.is", "dynamix.ipa_type"],
        // It can be read, but the platform may rewrite it, so the job that has just sent it does not compare it.
        write_only: &["cloud_init"],
        staged_unseen: &["boot_order", "dynamix.custom_fields"],
        asks_agent: false,
        reports_usage: false,
        has_nodes: false,
    };

    type Seen = Seen;
    type Step = Step;

    async fn read(&self, vm: &Locator<'_>, needs: &Needs<'_>) -> Result<Seen, Fault> {
        read::read(&self.client, vm, needs).await
    }

    fn view(&self, seen: &Seen) -> Option<View> {
        seen.compute.as_ref().map(view::view)
    }

    fn view_deleted(&self, seen: &Seen) -> Option<View> {
        seen.deleted.as_ref().map(view::view)
    }

    fn translate(&self, request: &Request<'_, Step>, seen: &Seen) -> Result<Plan<Step>, Failure> {
        let plan = translate::translate(request, seen, &self.client.groups)?;
        translate::with_policy(plan, &request.op, seen, self.client.default_policy)
    }

    fn predict(&self, step: &Step, call: &Call<'_>, seen: &mut Seen) {
        predict::predict(step, call, seen);
    }

    fn took_effect(&self, request: &Request<'_, Step>, seen: &Seen) -> Option<bool> {
        request.done.last()?.write.shows_in(seen.compute.as_ref()?)
    }

    fn start_again(&self, seen: &Seen) -> Option<Step> {
        translate::start_again(seen.compute.as_ref()?)
    }

    fn wanted_power(&self, spec: &Spec, _: &Seen) -> Result<Option<WantedPower>, Failure> {
        fields::wanted_power(spec.vm())
    }

    async fn prepare(&self, step: &mut Step, call: &Call<'_>) -> Result<Prepared, Fault> {
        call::prepare(&self.client, step, call).await
    }

    async fn send(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        call::send(&self.client, step, call).await
    }

    async fn poll(&self, step: &Step, _: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        call::poll(&self.client, step, call).await
    }

    async fn probe(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        call::probe(&self.client, step, call).await
    }

    async fn ping(&self) -> Result<(), Fault> {
        inventory::ping(&self.client).await
    }

    /// An image is one of the catalogue, so no disk can be given as one.
    async fn provenance(&self, _image: &str) -> Result<Provenance, Fault> {
        Ok(Provenance::Image(Default::default()))
    }

    async fn installation(&self) -> Result<Installation, Fault> {
        self.client.installation().await
    }

    async fn check(&self) -> Vec<Finding> {
        inventory::check(&self.client).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        inventory::list(&self.client).await
    }
}
