//! Basis Dynamix computes, through the tenant API.
//!
//! No call takes a request id or a precondition, and no error has a code. So whatever this driver
//! concludes, it concludes from reading the compute: before a write, after it, and after a refusal.

mod auth;
mod client;
mod compute;
mod effect;
mod follow;
mod observe;
mod plan;
mod state;
mod steps;
pub mod unverified;

use std::{path::PathBuf, time::Duration};

use async_trait::async_trait;
use serde::Deserialize;
use url::Url;
use vmjobs_engine::{
    Call, Driver, Fault, Finding, Listed, Look, Plan, Prepared, Probe, Progress, Request, Sent, Subject,
    Support, View,
};
use vmjobs_plumbing::{secret::Secret, settings::OneOrMany};
use vmjobs_schemas::{Action, Failure, Period, Problem};

use self::{client::Client, observe::Observed, steps::Step};
use crate::common::Context;

/// A Dynamix target. It logs in with `app_id` and `app_secret`, a `jwt`, or `username` and `password`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The controller.
    pub url: Url,
    /// The resource groups that jobs may touch. New computes go in the first.
    pub rg_id: OneOrMany<u64>,
    /// The SSO service.
    pub sso_url: Option<Url>,
    /// The SSO application's id.
    pub app_id: Option<String>,
    /// The SSO application's secret.
    pub app_secret: Option<Secret>,
    /// A ready-made JWT.
    pub jwt: Option<Secret>,
    /// The legacy login's user.
    pub username: Option<String>,
    /// The legacy login's password.
    pub password: Option<Secret>,
    /// The authority that issued the controller's and the SSO service's certificates.
    pub ca_file: Option<PathBuf>,
    /// How long a call may go on running after its connection has dropped. By default 5 minutes.
    pub call_limit: Option<Period>,
}

/// The driver for one Dynamix target.
pub struct Dynamix {
    client: Client,
    groups: Vec<u64>,
    call_limit: Duration,
}

impl Dynamix {
    /// Makes the driver. It does not connect yet.
    pub fn new(settings: Settings, context: Context) -> Result<Self, Problem> {
        Ok(Self {
            client: Client::new(&settings, context)?,
            call_limit: settings.call_limit.map_or(Duration::from_secs(300), |limit| limit.0),
            groups: settings.rg_id.0,
        })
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
    };

    type Observed = Observed;
    type Step = Step;

    async fn observe(&self, look: &Look<'_>) -> Result<Observed, Fault> {
        self.look(look).await
    }

    fn view(&self, observed: &Observed) -> Option<View> {
        observed.compute.as_ref().map(state::view)
    }

    fn plan(&self, request: &Request<'_, Step>, observed: &Observed) -> Result<Plan<Step>, Failure> {
        plan::plan(request, observed, &self.groups)
    }

    async fn prepare(&self, step: &mut Step, _: &Call<'_>) -> Result<Prepared, Fault> {
        self.prepare_step(step).await
    }

    async fn send(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        self.send_step(step, call).await
    }

    async fn poll(&self, step: &Step, _: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        self.read_back(step, call).await
    }

    async fn probe(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        self.probe_step(step, call).await
    }

    async fn ping(&self) -> Result<(), Fault> {
        self.client
            .read::<serde_json::Value>("compute/list", &[("page", "1".into()), ("size", "1".into())])
            .await
            .map(drop)
    }

    async fn check(&self) -> Vec<Finding> {
        if let Err(fault) = self.ping().await {
            return vec![fault.into()];
        }
        let mut findings =
            vec![Finding::Good(format!("the controller accepts the {}", self.client.login_kind()))];
        for group in &self.groups {
            findings.push(
                self.check_group(*group)
                    .await
                    .unwrap_or_else(|fault| Finding::Problem(format!("resource group {group}: {fault}"))),
            );
        }
        findings
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        self.inventory().await
    }
}
