//! Google Compute Engine instances, in one zone of one project.
//!
//! Every write carries its step's token as `requestId`, so Google ignores a repeat, and answers with an
//! operation, which is followed to its end.

mod call;
mod catalog;
mod check;
mod client;
mod fields;
mod model;
mod place;
mod predict;
mod read;
mod seen;
mod settings;
mod step;
mod translate;
pub mod version;
mod view;

use async_trait::async_trait;
use vmjobs_engine::{
    Call, Driver, Fault, Finding, Installation, Listed, Locator, Needs, Plan, Prepared, Probe, Progress,
    Provenance, Request, Sent, Subject, Support, View,
};
use vmjobs_schemas::{Action, Failure, Problem};

pub use self::settings::Settings;
use self::{catalog::Catalog, client::Client, model::Instance, seen::Seen, step::Step, version::Version};
use crate::common::Context;

/// The driver for one Compute Engine target.
pub struct Gce {
    client: Client,
    catalog: Catalog,
}

impl Gce {
    /// Makes the driver. It does not connect yet.
    pub fn new(settings: Settings, context: Context) -> Result<Self, Problem> {
        Ok(Self { client: Client::new(settings, context)?, catalog: Catalog::default() })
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
            Action::Backup,
            Action::RestoreBackup,
            Action::DeleteBackup,
        ],
        fields: &[
            "cpu.cores",
            "memory",
            "disks",
            "firmware",
            "tpm",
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
        params: &[
            "from",
            "snapshot",
            "prefix",
            "keep",
            "keep_daily",
            "keep_weekly",
            "keep_monthly",
            "backup",
            "force",
            "discard_local_ssd",
        ],
        only_when_new: &[],
        write_only: &[],
        // A guest reads these when it boots.
        staged_unseen: &[
            "gce.metadata.user-data",
            "gce.metadata.startup-script",
            "gce.metadata.startup-script-url",
        ],
        asks_agent: false,
        reports_usage: false,
        has_nodes: false,
    };

    type Seen = Seen;
    type Step = Step;

    async fn read(&self, vm: &Locator<'_>, needs: &Needs<'_>) -> Result<Seen, Fault> {
        read::read(&self.client, &self.catalog, vm, needs).await
    }

    fn view(&self, seen: &Seen) -> Option<View> {
        view::view(seen, &self.client.place)
    }

    fn view_deleted(&self, seen: &Seen) -> Option<View> {
        view::of_deleted(seen)
    }

    fn translate(&self, request: &Request<'_, Step>, seen: &Seen) -> Result<Plan<Step>, Failure> {
        translate::translate(request, seen, &self.client.place)
    }

    fn predict(&self, step: &Step, _: &Call<'_>, seen: &mut Seen) {
        predict::predict(&step.write, seen, &self.client.place);
    }

    /// New disks show. A reset leaves no sign in the instance.
    fn took_effect(&self, request: &Request<'_, Step>, seen: &Seen) -> Option<bool> {
        let swap = request.done.last().filter(|step| step.write.swaps_disks())?;
        swap.write.shows_in(seen.instance.as_ref()?)
    }

    fn start_again(&self, seen: &Seen) -> Option<Step> {
        seen.instance.as_ref().map(translate::start_again)
    }

    async fn prepare(&self, step: &mut Step, call: &Call<'_>) -> Result<Prepared, Fault> {
        call::prepare(&self.client, step, call).await
    }

    async fn send(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        call::send(&self.client, step, call).await
    }

    async fn poll(&self, step: &Step, operation: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        call::poll(&self.client, step, operation, call).await
    }

    async fn probe(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        call::probe(&self.client, step, call).await
    }

    async fn ping(&self) -> Result<(), Fault> {
        self.client.first(Version::V1, &self.client.place.zonal("instances")).await.map(drop)
    }

    async fn provenance(&self, image: &str) -> Result<Provenance, Fault> {
        read::provenance(&self.client, image).await
    }

    async fn installation(&self) -> Result<Installation, Fault> {
        Ok(self.client.installation())
    }

    async fn check(&self) -> Vec<Finding> {
        check::findings(&self.client).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        let place = &self.client.place;
        let listed = |instance: Instance| Listed {
            resource: view::resource(&instance, place),
            labels: instance.own_labels(),
            subject: instance.name,
        };
        Ok(self.client.list(&place.zonal("instances"), None).await?.into_iter().map(listed).collect())
    }
}
