//! The Proxmox VE API at the wire.

mod auth;
mod errors;
mod firewall;
mod own;
mod reads;
mod rows;

use std::path::PathBuf;

use reqwest::{Method, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;
use vmjobs_engine::Fault;
use vmjobs_plumbing::{
    http::{Fingerprint, Trust},
    secret::Secret,
    settings::OneOrMany,
};
use vmjobs_schemas::{Period, Problem};

use self::auth::Credential;
pub use self::{
    errors::{only_stays_staged, task_fault},
    reads::TaskFilter,
    rows::{Guest, History, Node, Setting, Storage, Task, Volume},
};
use crate::common::{Context, Http, Kind, Reply, join};

/// A Proxmox target's part of its `[targets.x]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The address of a node, or of several nodes of one cluster.
    pub url: OneOrMany<Url>,
    /// An API token, as `user@realm!name=secret`.
    pub token: Option<Secret>,
    /// In place of a token: `user@realm`.
    pub username: Option<String>,
    /// That user's password.
    pub password: Option<Secret>,
    /// The cluster's certificate authority, in PEM.
    pub ca_file: Option<PathBuf>,
    /// In place of `ca_file`: the SHA-256 of each node's certificate.
    pub fingerprint: Option<OneOrMany<Fingerprint>>,
    /// How long a VM stays off after a stop, for its node to clean up. By default 3 seconds.
    pub start_delay: Option<Period>,
}

/// A request's parameters.
pub type Form = Vec<(String, String)>;

/// A form from fixed names.
pub fn form<const N: usize>(fields: [(&str, Option<String>); N]) -> Form {
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

pub struct Client {
    http: Http,
    credential: Credential,
}

#[derive(Deserialize)]
struct Envelope<T> {
    data: T,
}

impl Client {
    pub fn new(settings: &Settings, urls: Vec<Url>, context: Context) -> Result<Self, Problem> {
        let fingerprints = settings.fingerprint.clone().map(|list| list.0).unwrap_or_default();
        let trust = Trust { ca_file: settings.ca_file.clone(), fingerprints };
        let http = Http::new(urls.iter().map(api_root).collect(), &trust, context)?;
        Ok(Self { http, credential: Credential::new(settings)? })
    }

    /// Who the calls are made as, spelled as in a task's id. It logs in if need be.
    pub async fn user(&self) -> Result<String, Fault> {
        Ok(self.credential.session(&self.http).await?.user)
    }

    /// The addresses that it calls.
    pub fn origins(&self) -> impl Iterator<Item = String> {
        self.http.origins()
    }

    /// Makes one write, and returns its task if it has one.
    pub async fn write(
        &self,
        operation: &'static str,
        method: Method,
        path: &[&str],
        form: &Form,
    ) -> Result<Option<String>, Fault> {
        let answer: serde_json::Value = data(&self.call(operation, method, path, form).await?)?;
        Ok(answer.as_str().map(String::from))
    }

    async fn get<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        path: &[&str],
        query: &Form,
    ) -> Result<T, Fault> {
        data(&self.call(operation, Method::GET, path, query).await?)
    }

    async fn call(
        &self,
        operation: &'static str,
        method: Method,
        path: &[&str],
        form: &Form,
    ) -> Result<Reply, Fault> {
        let kind = if method == Method::GET { Kind::Read } else { Kind::Write };
        let mut may_log_in_again = kind == Kind::Read;
        loop {
            let session = self.credential.session(&self.http).await?;
            let request = |client: &reqwest::Client, root: &Url| {
                let request =
                    client.request(method.clone(), join(root, path)).headers(session.headers.clone());
                if matches!(method, Method::GET | Method::DELETE) {
                    request.query(form)
                } else {
                    request.form(form)
                }
            };
            let reply = self.http.call(kind, operation, own::is_own, request).await?;
            if reply.status.is_success() {
                return Ok(reply);
            }
            let ticket_expired =
                reply.status == StatusCode::UNAUTHORIZED && self.credential.forget(&session).await;
            if !(ticket_expired && std::mem::take(&mut may_log_in_again)) {
                return Err(errors::reply_fault(&reply, kind));
            }
        }
    }
}

fn data<T: DeserializeOwned>(reply: &Reply) -> Result<T, Fault> {
    Ok(reply.json::<Envelope<T>>()?.data)
}

/// People copy the address from a browser or from another tool, with or without the API's path.
fn api_root(url: &Url) -> Url {
    let mut root = url.clone();
    root.set_path(url.path().trim_end_matches('/').trim_end_matches("/api2/json"));
    root.set_query(None);
    root.set_fragment(None);
    join(&root, ["api2", "json"])
}
