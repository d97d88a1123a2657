//! What the KubeVirt and Rancher simulators share: a Kubernetes API with a platform's webhooks,
//! subresources and controllers on top. Objects are kept in memory, or in a real kube-apiserver.

mod api;
mod front;
mod memory;
pub(crate) mod object;
mod saved;
mod state;
mod store;
mod world;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use axum::http::Method;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Notify};
use tokio_util::task::AbortOnDropHandle;

pub use self::api::{Call, Kind, Reply, SECRET};
pub use self::store::ApiServer;
pub(crate) use self::{
    api::Route,
    world::{Draft, Progress, World},
};
use self::{memory::Memory, state::State, store::Store};
use crate::{CommonOptions, Controls, EffectLog, Server};

/// The token that a simulator accepts unless told otherwise.
pub const TOKEN: &str = "simulated-token";

/// Where a simulated cluster keeps its objects, and whom it lets in.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "cluster")]
pub struct Options {
    #[command(flatten)]
    pub common: CommonOptions,
    /// The bearer token to accept; with --api-server, one that that server accepts
    #[arg(long, default_value = TOKEN)]
    pub token: String,
    /// Keep objects in the real kube-apiserver at this URL, which has the vendor's CRDs
    #[arg(long, value_name = "URL", requires_all = ["api_server_ca_file", "api_server_token"])]
    pub api_server: Option<String>,
    /// That server's certificate authority
    #[arg(long, value_name = "FILE", requires = "api_server")]
    pub api_server_ca_file: Option<PathBuf>,
    /// An administrator's token for that server, for the simulated controllers
    #[arg(long, value_name = "TOKEN", requires = "api_server")]
    pub api_server_token: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            common: CommonOptions::default(),
            token: TOKEN.to_owned(),
            api_server: None,
            api_server_ca_file: None,
            api_server_token: None,
        }
    }
}

/// What lies behind objects, such as a snapshot's copy of its VM, by their uids.
pub(crate) type Contents = std::sync::Mutex<HashMap<String, Value>>;

/// What a vendor adds to Kubernetes.
pub(crate) trait Platform: Send + Sync + 'static {
    /// The value of `driver` in a worker's configuration.
    fn driver(&self) -> &'static str;

    fn kinds(&self) -> Vec<Kind>;

    /// The mutating webhook. `body` is a whole object or a merge patch.
    fn mutate(&self, _kind: Kind, _old: Option<&Value>, _body: &mut Value) {}

    /// The validating webhook.
    fn admit(
        &self,
        world: &World,
        namespace: &str,
        kind: Kind,
        old: Option<&Value>,
        new: &Value,
    ) -> Result<(), Reply>;

    /// The object at a path outside every namespace.
    fn cluster_wide(&self, _path: &str) -> Option<Value> {
        None
    }

    /// The API group whose calls go to [`subresource`](Self::subresource).
    fn aggregated_group(&self) -> Option<&'static str> {
        None
    }

    fn subresource(&self, _draft: &mut Draft<'_>, _route: &Route<'_>, _body: &Value) -> Reply {
        Reply::no_such_page()
    }

    /// The list of nodes that a query selects, on a platform that has its own.
    fn nodes(&self, _query: &BTreeMap<String, String>) -> Option<Value> {
        None
    }

    /// The status of an operation that went well, if objects of this kind only ask for one.
    fn success_status(&self, _kind: Kind) -> Option<Value> {
        None
    }

    /// Logs what a client's write did.
    fn log_write(&self, effects: &EffectLog, kind: Kind, old: Option<&Value>, new: Option<&Value>);

    /// The controllers.
    fn reconcile(&self, draft: &mut Draft<'_>);

    /// What the controllers keep outside the API.
    fn contents(&self) -> Option<&Contents> {
        None
    }
}

/// A running cluster. Its methods act as an administrator would, unseen by the logs and faults.
pub struct Cluster {
    pub controls: Controls,
    pub server: Server,
    /// The namespace that the controllers look after.
    pub namespace: String,
    driver: &'static str,
    token: String,
    state: Arc<Mutex<State>>,
    _controllers: AbortOnDropHandle<()>,
}

impl Cluster {
    pub(crate) async fn start(
        options: &Options,
        namespace: &str,
        platform: Arc<dyn Platform>,
    ) -> anyhow::Result<Self> {
        let (driver, kinds) = (platform.driver(), platform.kinds());
        let store = match (&options.api_server, &options.api_server_ca_file, &options.api_server_token) {
            (None, ..) => Store::Memory(Memory::new(kinds.clone(), options.token.clone())),
            (Some(url), Some(ca_file), Some(token)) => Store::Real(ApiServer::new(url, ca_file, token)?),
            _ => bail!("a real API server needs its certificate authority and an administrator's token"),
        };
        let controls = Controls::new(&options.common, front::Kubernetes);
        let wake = Arc::new(Notify::new());
        let state = Arc::new(Mutex::new(State {
            store,
            world: World::default(),
            underway: Default::default(),
            platform,
            kinds,
            namespace: namespace.to_owned(),
            controls: controls.clone(),
            wake: wake.clone(),
            frozen: false,
        }));
        let server = Server::start(&options.common, controls.clone(), front::router(state.clone())).await?;
        let controllers = AbortOnDropHandle::new(tokio::spawn(run_controllers(state.clone(), wake)));
        let (namespace, token) = (namespace.to_owned(), options.token.clone());
        Ok(Self { controls, server, namespace, driver, token, state, _controllers: controllers })
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// A table for a worker's configuration. Over HTTPS it ends with the CA to save as `ca_file`.
    pub fn target_table(&self, target: &str) -> String {
        let settings = [
            ("driver", self.driver),
            ("url", &self.url()),
            ("token", &self.token),
            ("namespace", &self.namespace),
        ];
        let settings = settings.map(|(name, value)| format!("{name} = {}\n", json!(value))).concat();
        let authority = self.server.tls().map_or(String::new(), |tls| {
            format!(
                "# Save this, and name the file as `ca_file`:\n# {}\n",
                tls.ca_pem().trim().replace('\n', "\n# ")
            )
        });
        format!("[targets.{target}]\n{settings}{authority}")
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Option<Value> {
        self.state.lock().await.world.get(kind, &self.namespace, name).cloned()
    }

    pub async fn list(&self, kind: Kind) -> Vec<Value> {
        self.state.lock().await.world.list(kind, &self.namespace).cloned().collect()
    }

    /// Creates an object, in the cluster's namespace unless it names another.
    pub async fn create(&self, kind: Kind, mut object: Value) -> anyhow::Result<Value> {
        object::merge(&mut object, &json!({"apiVersion": kind.api_version(), "kind": kind.name}));
        let path = kind.path(object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace));
        self.call(Method::POST, path, object).await
    }

    /// Applies a merge patch. A name such as `web-1/status` patches a subresource.
    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> anyhow::Result<Value> {
        self.call(Method::PATCH, format!("{}/{name}", kind.path(&self.namespace)), patch).await
    }

    pub async fn delete(&self, kind: Kind, name: &str) -> anyhow::Result<Value> {
        self.call(Method::DELETE, format!("{}/{name}", kind.path(&self.namespace)), Value::Null).await
    }

    pub async fn call(&self, method: Method, path: String, body: Value) -> anyhow::Result<Value> {
        let reply = self.state.lock().await.serve(&Call::new(method, path, body)).await;
        ensure!(reply.is_ok(), "{}: {}", reply.code, reply.body["message"]);
        Ok(reply.body)
    }

    /// Whether a task runs.
    pub async fn is_busy(&self) -> bool {
        !self.state.lock().await.underway.is_idle()
    }

    /// Waits until no task runs.
    pub async fn settle(&self) {
        while self.is_busy().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Stops the controllers, or lets them go on. The API keeps answering.
    pub async fn freeze(&self, frozen: bool) {
        let mut state = self.state.lock().await;
        state.frozen = frozen;
        state.reconcile().await;
    }

    /// Takes a privilege, such as `update` on `virtualmachines/stop`, from the accepted token.
    pub async fn deny(&self, verb: &str, resource: &str) -> anyhow::Result<()> {
        let mut state = self.state.lock().await;
        let Store::Memory(memory) = &mut state.store else { bail!("a real API server has its own RBAC") };
        memory.denied.insert((verb.to_owned(), resource.to_owned()));
        Ok(())
    }
}

async fn run_controllers(state: Arc<Mutex<State>>, wake: Arc<Notify>) {
    loop {
        wake.notified().await;
        state.lock().await.reconcile().await;
    }
}
