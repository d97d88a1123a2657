//! Google Compute Engine: the v1 and beta APIs for one zone of one project, the token endpoint, and the
//! list of a disk's tags.
//!
//! It offers the series N1, N2, N2D and E2, the image families `debian-12` (project `debian-cloud`)
//! and `ubuntu-2404-lts-amd64` (`ubuntu-os-cloud`), and the networks `default`, `backend` and
//! `storage`, each with a subnetwork of the same name.
//!
//! To fail an operation with one of Google's codes, put the code first:
//! `held.fail("ZONE_RESOURCE_POOL_EXHAUSTED: no room")`.

mod api;
mod auth;
mod catalog;
mod error;
mod instances;
mod model;
mod network;
mod operations;
mod storage;
mod tags;
mod versions;

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::Router;
use serde::Deserialize;
use serde_json::{Value, json};

use self::api::{Google, Platform, TOKEN_PATH};
use self::model::{Project, zonal};
use crate::{CommonOptions, Controls, Server, lock, parse_duration};

/// The one project.
pub const PROJECT: &str = "sim-project";
/// The account that `default` stands for in it.
pub const DEFAULT_ACCOUNT: &str = "123456789012-compute@developer.gserviceaccount.com";
const REGION: &str = "us-central1";
/// Its one zone.
pub const ZONE: &str = "us-central1-a";

/// How the simulated API behaves.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub common: CommonOptions,
    /// How long an access token lasts
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    pub token_lifetime: Duration,
    /// The most items in one page of a list
    #[arg(long, value_name = "COUNT", default_value_t = 500)]
    pub page_size: usize,
    /// Write the service account's key file here
    #[arg(long, value_name = "FILE")]
    pub key_file: Option<std::path::PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            common: CommonOptions::default(),
            token_lifetime: Duration::from_secs(3600),
            page_size: 500,
            key_file: None,
        }
    }
}

/// A running simulator. It stops when dropped.
pub struct Simulator {
    /// Its listener, whose URL stands for `https://compute.googleapis.com`.
    pub server: Server,
    /// Its logs and faults.
    pub controls: Controls,
    platform: Platform,
}

/// Starts a project with no instances.
pub async fn start(options: Options) -> anyhow::Result<Simulator> {
    let controls = Controls::new(&options.common, Google);
    let platform = Platform {
        options: Arc::new(options.clone()),
        project: Arc::default(),
        operation_ended: Arc::default(),
        controls: controls.clone(),
    };
    let router = Router::new().fallback(api::handle).with_state(platform.clone());
    let server = Server::start(&options.common, controls.clone(), router).await?;
    let simulator = Simulator { server, controls, platform };
    if let Some(path) = &options.key_file {
        std::fs::write(path, simulator.key())
            .map_err(|error| anyhow!("cannot write {}: {error}", path.display()))?;
    }
    Ok(simulator)
}

impl Simulator {
    /// The table that points a worker at this zone.
    pub fn target_table(&self, name: &str) -> String {
        let (url, key) = (self.server.url(), Value::from(self.key()));
        format!(
            "[targets.{name}]\ndriver = \"gce\"\nurl = \"{url}\"\nproject = \"{PROJECT}\"\nzone = \"{ZONE}\"\nkey = {key}\n"
        )
    }

    /// The text of a service-account key file whose `token_uri` is this simulator.
    pub fn key(&self) -> String {
        auth::key_file(&format!("{}{TOKEN_PATH}", self.server.url()))
    }

    /// The same for a user who has logged in with gcloud.
    pub fn login_file(&self) -> String {
        auth::login_file(&format!("{}{TOKEN_PATH}", self.server.url()))
    }

    /// Gives a disk an IAM policy of its own.
    pub fn grant_on_disk(&self, name: &str, member: &str) {
        let bindings = json!([{"role": "roles/compute.storageAdmin", "members": [member]}]);
        lock(&self.platform.project).bindings.insert(zonal(&format!("disks/{name}")), bindings);
    }

    /// The tags that are bound to a disk itself, or null.
    pub fn tags_of_disk(&self, name: &str) -> Value {
        let project = lock(&self.platform.project);
        let disk = project.resources.get(&zonal(&format!("disks/{name}")));
        disk.map(|disk| disk[model::BOUND]["resourceManagerTags"].clone()).unwrap_or_default()
    }

    /// Gives a disk a status such as `FAILED`.
    pub fn set_disk_status(&self, name: &str, status: &str) {
        let (mut project, path) = (lock(&self.platform.project), zonal(&format!("disks/{name}")));
        project.resources.entry(path).and_modify(|disk| disk["status"] = status.into());
    }

    /// Changes something as someone else would: at once, and past the logs and faults.
    /// `path` starts after the zone, as in `call("POST", "v1", "instances/web-1/stop", json!({}))`.
    pub fn call(&self, verb: &str, version: &str, path: &str, body: Value) -> anyhow::Result<()> {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let call = api::parse(
            &verb.parse()?,
            &format!("/compute/{version}/{}", zonal(path)),
            query,
            body.to_string().as_bytes(),
        );
        let mut project = lock(&self.platform.project);
        let writes =
            call.and_then(|call| project.writes_of(&call)).map_err(|error| anyhow!(error.message))?;
        project.store(writes);
        Ok(())
    }

    /// Adds a running `n2-standard-2` with Debian on the device `boot`. `fields` replace those of the insert.
    pub fn add_instance(&self, name: &str, fields: Value) -> anyhow::Result<()> {
        let image = "projects/debian-cloud/global/images/family/debian-12";
        let body = json!({
            "name": name, "machineType": "n2-standard-2", "networkInterfaces": [{}],
            "disks": [{"boot": true, "autoDelete": true, "deviceName": "boot", "initializeParams": {"sourceImage": image}}],
        });
        self.call("POST", "beta", "instances", model::merged(body, &fields))
    }

    /// Reserves an external address. Any other that an instance has is ephemeral.
    pub fn reserve_address(&self, address: &str) {
        let path = format!("projects/{PROJECT}/regions/{REGION}/addresses/ip-{}", address.replace('.', "-"));
        let resource = json!({"kind": "compute#address", "selfLink": path, "address": address});
        lock(&self.platform.project).store(vec![(path, resource)]);
    }

    /// Adds to the metadata that every instance of the project inherits.
    pub fn add_project_metadata(&self, key: &str, value: &str) {
        lock(&self.platform.project).common_metadata.push(json!({"key": key, "value": value}));
    }

    /// An instance with the fields of both versions, and references from `projects/` on.
    pub fn instance(&self, name: &str) -> Option<Value> {
        lock(&self.platform.project).view(&zonal(&format!("instances/{name}"))).ok()
    }

    /// Every resource of a collection such as `disks` or `snapshots`, by name.
    pub fn all(&self, collection: &str) -> Vec<Value> {
        let project = lock(&self.platform.project);
        let paths = project.resources.keys().filter(|path| path.rsplit('/').nth(1) == Some(collection));
        paths.filter_map(|path| project.view(path).ok()).collect()
    }

    /// The resources and operations as they are now.
    pub fn save(&self) -> Value {
        json!(*lock(&self.platform.project))
    }

    /// Replaces them with what [`save`](Self::save) gave. An operation that was running stays so until the
    /// next restore.
    pub fn restore(&self, saved: &Value) -> anyhow::Result<()> {
        let mut restored = Project::deserialize(saved)?;
        let mut project = lock(&self.platform.project);
        std::mem::swap(&mut restored.tokens, &mut project.tokens);
        std::mem::swap(&mut restored.denied_permissions, &mut project.denied_permissions);
        *project = restored;
        self.platform.operation_ended.notify_waiters();
        Ok(())
    }

    /// How many operations are running.
    pub fn running_operations(&self) -> usize {
        let project = lock(&self.platform.project);
        project.operations.values().filter(|operation| operation["status"] != "DONE").count()
    }

    /// Takes a permission such as `compute.instances.stop` from the service account.
    pub fn deny(&self, permission: &str) {
        lock(&self.platform.project).denied_permissions.push(permission.into());
    }

    /// Stops honouring the access tokens handed out so far.
    pub fn revoke_tokens(&self) {
        lock(&self.platform.project).tokens = auth::Tokens::default();
    }

    /// Forgets operations and their request ids, as Google may after an hour.
    pub fn forget_operations(&self) {
        let mut project = lock(&self.platform.project);
        project.operations.clear();
        project.request_ids.clear();
    }
}
