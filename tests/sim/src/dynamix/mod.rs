//! Basis Dynamix: the tenant API for computes, and the SSO service on the same port.
//!
//! It starts with resource groups 10 to 12, images 1 and 2, CD images 50 and 51, the networks
//! VINS 20 to 22, EXTNET 30, VFNIC 40 and DPDK 41, PCI devices 60 and 61, spare disks 70 to 83, and
//! the users `ops`, `audit` and `portal`.
//!
//! Everything known about this API comes from the vendor's clients. Where they do not show what a
//! server does, the simulator takes the case that is worse for a client.

mod api;
mod attributes;
mod auth;
mod computed;
mod devices;
mod form;
mod lifecycle;
mod model;
mod reads;
mod saved;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::anyhow;
use axum::Router;
use serde_json::Value;

use self::api::{EverythingByPost, Platform};
pub use self::auth::{APP_ID, APP_SECRET, PASSWORD, USERNAME};
use self::form::Form;
pub use self::model::PLANTED_SECRET;
use self::model::{Cloud, Compute};
use crate::{CommonOptions, Controls, Server, lock, parse_duration};

/// How the simulated controller behaves.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub common: CommonOptions,
    /// How long a compute shows STARTING or STOPPING after the call has returned
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    pub transition_time: Duration,
    /// How long a JWT or a session key lasts
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    pub login_lifetime: Duration,
    /// Be platform 3.8, which ignores the parameters of platform 4 and does not show its fields
    #[arg(long)]
    pub platform_3: bool,
    /// Be platform 4.6, which makes no disk without a storage policy
    #[arg(long, conflicts_with = "platform_3")]
    pub platform_4_6: bool,
    /// Return lists as bare arrays, as platforms before 3.8.7 do
    #[arg(long)]
    pub bare_lists: bool,
    /// Answer 202 to growing a running compute's disk: the new size shows after a stop and start
    #[arg(long)]
    pub no_online_resize: bool,
    /// After that answer, go on showing the old size until then
    #[arg(long, requires = "no_online_resize")]
    pub old_size_until_restart: bool,
    /// Merge settings of the platform's own into a new compute's user data
    #[arg(long)]
    pub adds_user_data: bool,
    /// The most memory that one compute may have, in MB
    #[arg(long, value_name = "MB", default_value_t = RAM_QUOTA_MB)]
    pub ram_quota_mb: i64,
}

const RAM_QUOTA_MB: i64 = 256 * 1024;

impl Default for Options {
    fn default() -> Self {
        Self {
            common: CommonOptions::default(),
            transition_time: Duration::ZERO,
            login_lifetime: Duration::from_secs(3600),
            platform_3: false,
            platform_4_6: false,
            bare_lists: false,
            no_online_resize: false,
            old_size_until_restart: false,
            adds_user_data: false,
            ram_quota_mb: RAM_QUOTA_MB,
        }
    }
}

/// A running simulator. It stops when dropped.
pub struct Simulator {
    /// Its listener, whose URL serves as both controller and SSO.
    pub server: Server,
    /// Its logs and faults.
    pub controls: Controls,
    cloud: Arc<Mutex<Cloud>>,
}

/// Starts a controller with no computes.
pub async fn start(options: Options) -> anyhow::Result<Simulator> {
    let controls = Controls::new(&options.common, EverythingByPost);
    let cloud = Arc::new(Mutex::new(Cloud::new(options.clone())));
    let platform = Platform { cloud: cloud.clone(), controls: controls.clone() };
    let router = Router::new().fallback(api::handle).with_state(platform);
    let server = Server::start(&options.common, controls.clone(), router).await?;
    Ok(Simulator { server, controls, cloud })
}

impl Simulator {
    /// The table that points a worker at this controller.
    pub fn target_table(&self, name: &str) -> String {
        let url = self.server.url();
        format!(
            "[targets.{name}]\ndriver = \"dynamix\"\nurl = \"{url}\"\nsso_url = \"{url}\"\nrg_id = [10, 11, 12]\n\
             app_id = \"{APP_ID}\"\napp_secret = \"{APP_SECRET}\"\ncall_limit = \"5s\"\n"
        )
    }

    /// Makes a call as someone else would, past the logs and faults: `call("compute/stop", "computeId=7")`.
    pub fn call(&self, call: &str, parameters: &str) -> anyhow::Result<Value> {
        let (mut cloud, form) = (lock(&self.cloud), Form::parse(parameters, &[]));
        cloud.advance();
        let reply = cloud.read(call, &form).transpose().unwrap_or_else(|| {
            let (id, _) = cloud.subject(call, &form)?;
            cloud.apply(call, id, &form).map(|(_, reply)| reply)
        });
        reply.map_err(|refusal| anyhow!("{call}: {} {}", refusal.status, refusal.text))
    }

    /// Adds a compute to group 10, with 2 CPUs, 2 GiB, image 1 and VINS 20. Returns its id.
    pub fn add_compute(&self, name: &str, running: bool) -> anyhow::Result<i64> {
        let name = serde_urlencoded::to_string([("name", name)])?;
        let form = format!("{name}&rgId=10&cpu=2&ram=2048&imageId=1&storage_policy_id=90&start={running}");
        let id = self.call("kvmx86/create", &form)?;
        Ok(serde_json::from_value(id)?)
    }

    /// What `compute/get` shows for the newest compute of this name, deleted or not.
    pub fn compute(&self, name: &str) -> Option<Value> {
        let mut cloud = lock(&self.cloud);
        cloud.advance();
        cloud.computes.values().rfind(|compute| compute.name == name).map(|compute| cloud.record(compute))
    }

    /// Makes the guest deaf to a gentle stop.
    pub fn ignore_shutdown(&self, name: &str) {
        self.edit(name, |compute| compute.ignores_shutdown = true);
    }

    /// Lets a disk be attached to several computes at once.
    pub fn share_disk(&self, id: i64) {
        lock(&self.cloud).disks.entry(id).and_modify(|disk| disk.shareable = true);
    }

    /// Puts a compute into any `status` and `techStatus`, such as MODELED or DOWN.
    pub fn set_status(&self, name: &str, status: &'static str, tech_status: &'static str) {
        self.edit(name, |compute| {
            (compute.status, compute.tech_status, compute.settles) = (status, tech_status, None)
        });
    }

    /// Leaves the next new compute in a `status` such as MODELED or ERROR.
    pub fn fail_next_compute(&self, status: &'static str) {
        lock(&self.cloud).next_failure = Some(status);
    }

    /// Takes a resource group from the login. Lists then leave out its computes, with no error.
    pub fn close_group(&self, group: i64) {
        lock(&self.cloud).closed_groups.push(group);
    }

    /// Takes a call such as `compute/redeploy` from the login.
    pub fn close_call(&self, call: &str) {
        lock(&self.cloud).closed_calls.push(call.into());
    }

    /// A ready-made JWT that lasts this long.
    pub fn issue_jwt(&self, lifetime: Duration) -> String {
        lock(&self.cloud).logins.jwt(lifetime.as_secs() as i64)
    }

    /// Forgets every JWT and session key, as a restarted controller might.
    pub fn revoke_logins(&self) {
        lock(&self.cloud).logins = auth::Logins::default();
    }

    fn edit(&self, name: &str, change: impl Fn(&mut Compute)) {
        lock(&self.cloud).computes.values_mut().filter(|compute| compute.name == name).for_each(change);
    }
}
