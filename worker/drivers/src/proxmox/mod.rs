//! Proxmox VE.
//!
//! `read` finds the VM, and `view` shows it to the engine. `translate` turns an op into writes, with `fields` to map
//! a spec to configuration keys, and `predict` says what those writes do. `call` sends them, and finds out what
//! became of them.

mod call;
mod check;
mod client;
mod fields;
mod installation;
mod model;
mod predict;
mod read;
mod translate;
mod view;

use std::{collections::BTreeSet, time::Duration};

use async_trait::async_trait;
use vmjobs_engine::{
    Call, Driver, Fault, Finding, Installation, Listed, Locator, Needs, Node, Plan, Prepared, Probe,
    Progress, Provenance, Request, Sent, Subject, Support, View, Whereabouts,
};
use vmjobs_schemas::{Action, Code, Failure, Problem, VmSpec};

pub use self::client::Settings;
use self::{
    call::Writer,
    client::Client,
    model::{Seen, Step, Write},
    read::Cluster,
};
use crate::common::Context;

/// A node takes about a second to begin its cleanup, and the times of tasks are whole seconds.
const START_DELAY: Duration = Duration::from_secs(3);

/// The driver for one Proxmox VE cluster or host.
pub struct Proxmox {
    cluster: Cluster,
    /// A client for each address alone, so that `check` can try them all.
    addresses: Vec<(String, Client)>,
    start_delay: Duration,
}

impl Proxmox {
    /// Checks the settings. It makes no call.
    pub fn new(settings: Settings, context: Context) -> Result<Self, Problem> {
        let client = Client::new(&settings, settings.url.0.clone(), context.clone())?;
        let alone = |url: &url::Url| {
            Ok((
                url.origin().ascii_serialization(),
                Client::new(&settings, vec![url.clone()], context.clone())?,
            ))
        };
        let several = settings.url.0.len() > 1;
        let addresses =
            settings.url.0.iter().filter(|_| several).map(alone).collect::<Result<_, Problem>>()?;
        let start_delay = settings.start_delay.map_or(START_DELAY, |delay| delay.0);
        Ok(Self { cluster: Cluster::new(client), addresses, start_delay })
    }

    fn writer(&self) -> Writer<'_> {
        Writer {
            client: &self.cluster.client,
            directory: &self.cluster.directory,
            start_delay: self.start_delay,
        }
    }
}

#[async_trait]
impl Driver for Proxmox {
    const SUPPORT: &'static Support = &Support {
        driver: "proxmox",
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
            "cpu.cores",
            "cpu.sockets",
            "cpu.model",
            "memory",
            "disks",
            "nics",
            "cdroms",
            "boot_order",
            "firmware",
            "tpm",
            "firewall",
            "image",
            "cloud_init.hostname",
            "cloud_init.user",
            "cloud_init.password",
            "cloud_init.ssh_keys",
            "cloud_init.addresses",
            "cloud_init.nameservers",
            "cloud_init.search_domain",
            "labels",
            "description",
            "autostart",
            "power",
            "proxmox",
        ],
        params: &[
            "from",
            "full",
            "storage",
            "id",
            "node",
            "exclude_nodes",
            "snapshot",
            "prefix",
            "keep",
            "with_memory",
            "force",
            "destroy_detached",
            "backup",
            "keep_daily",
            "keep_weekly",
            "keep_monthly",
            "user",
            "password",
            "disk",
        ],
        only_when_new: &["image", "proxmox.pool", "proxmox.os_type"],
        write_only: &["cloud_init.password"],
        // A read finds the first two only in the node's task history, which is short, and the last nowhere. Proxmox
        // lists the other cloud-init keys.
        staged_unseen: &["cloud_init.password", "cloud_init.addresses", "connections"],
        asks_agent: true,
        reports_usage: true,
        has_nodes: true,
    };

    type Seen = Seen;
    type Step = Step;

    async fn read(&self, vm: &Locator<'_>, needs: &Needs<'_>) -> Result<Seen, Fault> {
        self.cluster.read(vm, needs).await
    }

    fn view(&self, seen: &Seen) -> Option<View> {
        view::view(seen)
    }

    fn view_deleted(&self, seen: &Seen) -> Option<View> {
        view::view_deleted(seen)
    }

    fn boot_slot(&self, seen: &Seen, _spec: &VmSpec) -> Option<String> {
        match seen.config() {
            Some(config) => config.boot_disk().map(|(slot, _)| slot.into()),
            None => Some("scsi0".into()),
        }
    }

    fn translate(&self, request: &Request<'_, Step>, seen: &Seen) -> Result<Plan<Step>, Failure> {
        translate::translate(request, seen)
    }

    fn predict(&self, step: &Step, _call: &Call<'_>, seen: &mut Seen) {
        predict::predict(step, seen);
    }

    fn took_effect(&self, request: &Request<'_, Step>, seen: &Seen) -> Option<bool> {
        translate::took_effect(request, seen)
    }

    fn start_again(&self, seen: &Seen) -> Option<Step> {
        seen.vm.as_ref().map(|vm| Step::on(vm, Write::Start))
    }

    async fn prepare(&self, step: &mut Step, call: &Call<'_>) -> Result<Prepared, Fault> {
        self.writer().prepare(step, call).await
    }

    async fn send(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        self.writer().send(step, call).await
    }

    async fn poll(&self, step: &Step, task: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        self.writer().poll(step, task, call).await
    }

    async fn probe(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        self.writer().probe(step, call).await
    }

    /// Proxmox answers a credential that may see no VM with empty listings, and not with a refusal.
    async fn ping(&self) -> Result<(), Fault> {
        if self.cluster.client.holds_anywhere(&["VM.Audit"]).await? {
            return Ok(());
        }
        Err(Failure::new(Code::PermissionDenied, "the credential has VM.Audit on no VM and no pool").into())
    }

    async fn provenance(&self, image: &str) -> Result<Provenance, Fault> {
        self.cluster.provenance(image).await
    }

    async fn installation(&self) -> Result<Installation, Fault> {
        installation::of(&self.cluster.client, &self.addresses).await
    }

    async fn check(&self) -> Vec<Finding> {
        check::findings(&self.cluster.client, &self.addresses).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        Ok(view::inventory(&self.cluster.directory.all(&self.cluster.client).await?))
    }

    async fn nodes(&self, storages: Option<&BTreeSet<String>>) -> Result<Vec<Node>, Fault> {
        self.cluster.allocation(storages).await
    }

    async fn whereabouts(&self) -> Result<Whereabouts, Fault> {
        self.cluster.directory.whereabouts(&self.cluster.client).await
    }
}
