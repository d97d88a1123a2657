//! libvirt with QEMU, driven through `virsh`.
//!
//! virsh speaks every transport and login that a libvirt URI can name, and needs nothing at build
//! time. The price is a process for each write, and errors that have to be told apart by their text.

mod call;
mod check;
mod client;
mod fields;
mod installation;
mod model;
mod predict;
mod read;
#[cfg(test)]
mod tests;
mod translate;
mod view;

use std::collections::BTreeSet;

use async_trait::async_trait;
use futures::future::{join_all, select_ok};
use vmjobs_engine::{
    Call, Driver, Fault, Finding, Installation, Listed, Locator, Needs, Plan, Prepared, Probe, Progress,
    Provenance, Request, Sent, Subject, Support, View, Whereabouts,
};
use vmjobs_schemas::{Action, Failure, Problem, VmSpec};

pub use self::client::{Node, Settings};
use self::{
    client::{Command, Target},
    model::{Seen, Step, Write},
};
use crate::common::Context;

/// The driver.
pub struct Libvirt(Target);

impl Libvirt {
    /// Checks the settings, and connects to nothing yet.
    pub fn new(settings: Settings, context: Context) -> Result<Self, Problem> {
        Target::new(settings, context).map(Self)
    }
}

#[async_trait]
impl Driver for Libvirt {
    const SUPPORT: &'static Support = &Support {
        driver: "libvirt",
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
            Action::Backup,
            Action::RestoreBackup,
            Action::DeleteBackup,
            Action::SetPassword,
            Action::MoveDisk,
            Action::DeleteDisk,
        ],
        fields: &[
            "cpu",
            "memory",
            "disks",
            "nics",
            "cdroms",
            "boot_order",
            "firmware",
            "tpm",
            "firewall",
            "image",
            "cloud_init",
            "labels",
            "description",
            "autostart",
            "power",
            "libvirt",
        ],
        params: &[
            "from",
            "full",
            "storage",
            "node",
            "exclude_nodes",
            "snapshot",
            "prefix",
            "keep",
            "with_memory",
            "force",
            "backup",
            "keep_daily",
            "keep_weekly",
            "keep_monthly",
            "user",
            "password",
            "disk",
        ],
        only_when_new: &["image", "libvirt.machine"],
        // The secrets of cloud-init are read back from the seed.
        write_only: &[],
        staged_unseen: &[],
        asks_agent: true,
        reports_usage: true,
        has_nodes: true,
    };

    type Seen = Seen;
    type Step = Step;

    async fn read(&self, vm: &Locator<'_>, needs: &Needs<'_>) -> Result<Seen, Fault> {
        read::read(&self.0, vm, needs).await
    }

    fn view(&self, seen: &Seen) -> Option<View> {
        view::seen(seen)
    }

    fn view_deleted(&self, seen: &Seen) -> Option<View> {
        view::deleted(seen)
    }

    fn boot_slot(&self, seen: &Seen, _spec: &VmSpec) -> Option<String> {
        match seen.vm.as_ref().or(seen.source.as_ref()) {
            Some(vm) => vm.domain.next.boot_disk().map(|disk| disk.slot()),
            None => Some("vda".into()),
        }
    }

    fn translate(&self, request: &Request<'_, Step>, seen: &Seen) -> Result<Plan<Step>, Failure> {
        translate::translate(request, seen)
    }

    fn predict(&self, step: &Step, _call: &Call<'_>, seen: &mut Seen) {
        predict::predict(step, seen);
    }

    fn took_effect(&self, request: &Request<'_, Step>, seen: &Seen) -> Option<bool> {
        translate::took_effect(request, seen.vm.as_ref()?)
    }

    fn start_again(&self, seen: &Seen) -> Option<Step> {
        seen.vm.as_ref().map(|vm| vm.domain.at.step(Write::Start))
    }

    async fn prepare(&self, step: &mut Step, _call: &Call<'_>) -> Result<Prepared, Fault> {
        call::prepare(&self.0, step).await
    }

    async fn send(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        call::send(&self.0, step, call.password).await
    }

    async fn poll(&self, step: &Step, task: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        call::poll(&self.0, step, task, call.elapsed).await
    }

    async fn probe(&self, step: &Step, _call: &Call<'_>) -> Result<Probe, Fault> {
        call::probe(&self.0, step).await
    }

    /// The target is up while any of its hosts is.
    async fn ping(&self) -> Result<(), Fault> {
        select_ok(self.0.hosts.iter().map(|host| Box::pin(host.run(Command::new("uri"))))).await.map(drop)
    }

    async fn provenance(&self, image: &str) -> Result<Provenance, Fault> {
        read::provenance(&self.0, image).await
    }

    async fn installation(&self) -> Result<Installation, Fault> {
        installation::of(&self.0).await
    }

    async fn check(&self) -> Vec<Finding> {
        join_all(self.0.hosts.iter().map(|host| check::findings(host, &self.0.pool))).await.concat()
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        read::inventory(&self.0).await
    }

    async fn nodes(&self, storages: Option<&BTreeSet<String>>) -> Result<Vec<vmjobs_engine::Node>, Fault> {
        Ok(read::allocation(&self.0, storages).await)
    }

    async fn whereabouts(&self) -> Result<Whereabouts, Fault> {
        Ok(read::whereabouts(&self.0).await)
    }
}
