//! libvirt with QEMU, driven through `virsh`.
//!
//! virsh speaks every transport and login that a libvirt URI can name, and needs nothing at build
//! time. The price is a process for each call, and errors that have to be told apart by their text.

mod check;
mod client;
mod definition;
mod errors;
mod gap;
mod inventory;
mod observe;
mod plan;
mod probe;
mod seed;
mod steps;
#[cfg(test)]
mod tests;
mod view;
mod xml;

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::future::{join_all, select_ok};
use serde::Deserialize;
use url::Url;
use vmjobs_engine::{
    Call, Driver, Fault, Finding, Listed, Look, Plan, Prepared, Probe, Progress, Request, Sent, Subject,
    Support, View,
};
use vmjobs_schemas::{Action, Code, Failure, Problem};

use self::client::{Command, Host};
pub use self::{observe::Observed, steps::Step};
use crate::common::Context;

/// A libvirt target's part of the configuration.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The libvirt URI of the target's one host.
    pub url: Option<String>,
    /// In place of `url`: several hosts, by the names that jobs call them.
    pub nodes: BTreeMap<String, Node>,
    /// The storage pool for images and new disks, where a job names none. By default `default`.
    pub pool: Option<String>,
}

/// One of several hosts.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    /// Its libvirt URI.
    pub url: String,
    /// Where other hosts send a guest's memory to reach this one. By default its host name.
    pub migrate_uri: Option<String>,
}

/// The driver.
pub struct Libvirt {
    hosts: Vec<Host>,
    pool: String,
}

impl Libvirt {
    /// Checks the settings, and connects to nothing yet.
    pub fn new(settings: Settings, context: Context) -> Result<Self, Problem> {
        let host = |name: Option<String>, Node { url, migrate_uri }| {
            let parsed = Url::parse(&url).map_err(|error| {
                Problem::at(
                    "url",
                    format_args!("expected a libvirt URI such as qemu+ssh://kvm1/system: {error}"),
                )
            })?;
            if parsed.password().is_some() {
                return Err(Problem::at(
                    "url",
                    "libvirt takes no password in a URI; use a key or an `authfile`",
                ));
            }
            let name = name.unwrap_or_else(|| parsed.host_str().unwrap_or("localhost").into());
            Ok(Host { name, url, migrate_uri, context: context.clone() })
        };
        let hosts = match (settings.url, settings.nodes.is_empty()) {
            (Some(url), true) => vec![host(None, Node { url, migrate_uri: None })?],
            (None, false) => (settings.nodes.into_iter())
                .map(|(name, node)| {
                    host(Some(name.clone()), node).map_err(|it| it.within(name).within("nodes"))
                })
                .collect::<Result<_, _>>()?,
            _ => return Err(Problem::at("url", "give either `url` or `nodes`")),
        };
        Ok(Self { hosts, pool: settings.pool.unwrap_or_else(|| "default".into()) })
    }

    fn host(&self, name: &str) -> Result<&Host, Failure> {
        let missing = || Failure::new(Code::NotFound, format_args!("this worker has no node `{name}`"));
        self.hosts.iter().find(|host| host.name == name).ok_or_else(missing)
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
        ],
        fields: &[
            "cpu",
            "memory",
            "disks",
            "nics",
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
        ],
    };

    type Observed = Observed;
    type Step = Step;

    async fn observe(&self, look: &Look<'_>) -> Result<Observed, Fault> {
        self.look(look).await
    }

    fn view(&self, observed: &Observed) -> Option<View> {
        observed.vm.as_ref().map(view::of)
    }

    fn plan(&self, request: &Request<'_, Step>, observed: &Observed) -> Result<Plan<Step>, Failure> {
        plan::plan(request, observed)
    }

    async fn prepare(&self, step: &mut Step, _call: &Call<'_>) -> Result<Prepared, Fault> {
        self.get_ready(step).await
    }

    async fn send(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        self.write(step, call).await
    }

    async fn poll(&self, step: &Step, _task: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        self.follow(step, call).await
    }

    async fn probe(&self, step: &Step, _call: &Call<'_>) -> Result<Probe, Fault> {
        self.find_out(step).await
    }

    /// The target is up while any of its hosts is.
    async fn ping(&self) -> Result<(), Fault> {
        select_ok(self.hosts.iter().map(|host| Box::pin(host.run(Command::new("uri"))))).await.map(drop)
    }

    async fn check(&self) -> Vec<Finding> {
        join_all(self.hosts.iter().map(|host| check::findings(host, &self.pool))).await.concat()
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        self.inventory().await
    }
}
