//! Proxmox VE.
//!
//! `observe` finds and reads the VM, `edit` turns a spec into configuration keys, `plan` orders the
//! writes, and `steps` sends them and finds out what became of them.

mod check;
mod client;
mod config;
mod edit;
mod observe;
mod plan;
mod steps;

use async_trait::async_trait;
use vmjobs_engine::{
    Call, Driver, Fault, Finding, Listed, Look, Plan, Prepared, Probe, Progress, Request, Sent, Subject,
    Support, View,
};
use vmjobs_schemas::{Action, Failure, Problem};

pub use self::client::Settings;
use self::{
    client::Client,
    observe::{Claims, Directory, Observed},
    steps::Step,
};
use crate::common::Context;

/// The driver for one Proxmox VE cluster or host.
pub struct Proxmox {
    client: Client,
    /// A client for each address alone, so that `check` can try them all.
    addresses: Vec<(String, Client)>,
    directory: Directory,
    claims: Claims,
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
        Ok(Self { client, addresses, directory: Directory::default(), claims: Claims::default() })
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
        ],
        fields: &[
            "cpu.cores",
            "cpu.sockets",
            "cpu.model",
            "memory",
            "disks",
            "nics",
            "image",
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
        ],
    };

    type Observed = Observed;
    type Step = Step;

    async fn observe(&self, look: &Look<'_>) -> Result<Observed, Fault> {
        self.look(look).await
    }

    fn view(&self, observed: &Observed) -> Option<View> {
        observed.view()
    }

    fn plan(&self, request: &Request<'_, Step>, observed: &Observed) -> Result<Plan<Step>, Failure> {
        plan::plan(request, observed)
    }

    async fn prepare(&self, step: &mut Step, _call: &Call<'_>) -> Result<Prepared, Fault> {
        self.prepare_step(step).await
    }

    async fn send(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        self.send_step(step, call).await
    }

    async fn poll(&self, step: &Step, task: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        self.poll_step(step, task, call).await
    }

    async fn probe(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        self.probe_step(step, call).await
    }

    async fn ping(&self) -> Result<(), Fault> {
        self.client.version().await.map(drop)
    }

    async fn check(&self) -> Vec<Finding> {
        self.findings().await
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        self.directory.inventory(&self.client).await
    }
}
