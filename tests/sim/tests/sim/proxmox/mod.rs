//! The Proxmox simulator, through its HTTP API.

mod access;
mod config;
mod exchanges;
mod lifecycle;
mod power;
mod tasks;
mod vendor_data;

use std::{ops::Deref, time::Duration};

use hyper::ext::ReasonPhrase;
use serde_json::{Value, json};
use vmjobs_sim::proxmox::{self, Options, Proxmox, TOKEN};

const WEB_1: &str = "/nodes/pve1/qemu/101";
const TEMPLATE: &str = "/nodes/pve1/qemu/9000";

struct Lab {
    sim: Proxmox,
    http: reqwest::Client,
    token: &'static str,
}

#[derive(Debug)]
struct Reply {
    status: u16,
    reason: String,
    body: Value,
}

impl Reply {
    async fn to(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let phrase = response
            .extensions()
            .get::<ReasonPhrase>()
            .map(|phrase| String::from_utf8_lossy(phrase.as_bytes()));
        let reason =
            phrase.as_deref().or(response.status().canonical_reason()).unwrap_or_default().to_owned();
        Self { status: response.status().as_u16(), reason, body: response.json().await.unwrap_or_default() }
    }

    #[track_caller]
    fn data(mut self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.body["data"].take()
    }

    fn refusal(&self) -> String {
        format!("{} {}", self.status, self.reason)
    }
}

impl Deref for Lab {
    type Target = Proxmox;

    fn deref(&self) -> &Proxmox {
        &self.sim
    }
}

impl Lab {
    async fn new() -> Self {
        Self::with(Options::default()).await
    }

    /// Listings go stale for good, so that no test depends on when the nodes report.
    async fn with(options: Options) -> Self {
        let sim =
            proxmox::start(Options { stats_interval: Duration::from_secs(3600), ..options }).await.unwrap();
        Self { sim, http: crate::client().build().unwrap(), token: TOKEN }
    }

    fn anonymous(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method.parse().unwrap(), format!("{}/api2/json{path}", self.url()))
    }

    fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        self.anonymous(method, path).header("authorization", format!("PVEAPIToken={}", self.token))
    }

    async fn call(&self, method: &str, path: &str, params: Value) -> Reply {
        let request = self.request(method, path);
        Reply::to(if matches!(method, "GET" | "DELETE") {
            request.query(&params)
        } else {
            request.json(&params)
        })
        .await
    }

    async fn get(&self, path: &str) -> Value {
        self.call("GET", path, json!({})).await.data()
    }

    async fn post(&self, base: &str, action: &str, params: Value) -> Reply {
        self.call("POST", &format!("{base}/{action}"), params).await
    }

    async fn configure(&self, vm: &str, params: Value) -> Reply {
        self.call("PUT", &format!("{vm}/config"), params).await
    }

    /// Starts a task and returns its exit status.
    async fn run(&self, base: &str, action: &str, params: Value) -> String {
        self.exit_status(&self.post(base, action, params).await.data()).await
    }

    async fn exit_status(&self, upid: &Value) -> String {
        until(async || self.get(&task_path(upid, "/status")).await["exitstatus"].as_str().map(String::from))
            .await
    }

    fn value(&self, id: u32, key: &str) -> Option<String> {
        self.vm(id)?.config.remove(key)
    }
}

fn task_path(upid: &Value, rest: &str) -> String {
    let upid = upid.as_str().unwrap();
    format!("/nodes/{}/tasks/{upid}{rest}", upid.split(':').nth(1).unwrap())
}

async fn until<T>(probe: impl AsyncFn() -> Option<T>) -> T {
    let wait = async {
        loop {
            match probe().await {
                Some(found) => break found,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("the condition comes to hold")
}

/// The first row of a listing whose `field` is `value`, or null.
fn row(listing: &Value, field: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    listing.as_array().unwrap().iter().find(|row| row[field] == value).cloned().unwrap_or_default()
}
