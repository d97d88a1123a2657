//! A site with the targets `lab` and `far` on one simulated Proxmox VE, and a plain HTTP client.

use std::{
    collections::VecDeque,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, body::Bytes, http::HeaderMap};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio::{net::TcpListener, process::Command};
use vmjobs_schemas::Job;
use vmjobs_sim::proxmox::{self, Options, Proxmox};
use vmjobs_tests::{
    needs,
    site::{Site, Worker},
    wait::within,
};
use vmjobs_worker::store::{Incoming, Origin};

use crate::worker_view::WorkerView;

/// Each client's token is `test-token-of-<name>`.
pub const CLIENTS: &str = "
[clients]
admin = { token = 'test-token-of-admin', targets = ['*'], actions = ['*'], operator = true }
portal = { token = 'test-token-of-portal', amqp_user = 'guest', targets = ['lab'], actions = ['reset', 'read'] }
viewer = { token = 'test-token-of-viewer', targets = ['*'] }
oncall = { token = 'test-token-of-oncall', targets = ['lab'], operator = true }
tenant = { token = 'test-token-of-tenant', targets = ['far'], actions = ['*'], operator = true }
";

pub struct Lab {
    pub sim: Proxmox,
    pub site: Site,
}

impl Lab {
    pub async fn new(config: &str) -> Self {
        let sim = proxmox::start(Options { vms: 4, ..Options::default() }).await.unwrap();
        sim.controls.tasks.set_duration(Duration::ZERO);
        let mut site = Site::new(config);
        for target in ["lab", "far"] {
            for (setting, value) in
                [("driver", "proxmox"), ("url", &sim.url()), ("token", proxmox::TOKEN), ("start_delay", "0s")]
            {
                site.set(&format!("targets.{target}.{setting}"), value);
            }
        }
        Self { sim, site }
    }

    pub async fn start(config: &str) -> (Self, Worker, Api) {
        let lab = Self::new(config).await;
        let worker = lab.site.worker().await;
        let api = Api::of(&worker);
        (lab, worker, api)
    }

    pub fn effects(&self, vm: &str) -> Vec<String> {
        self.sim.controls.effects.kinds(vm)
    }

    /// Records a job as one that Redis had lost, which is the shortest way into doubt.
    pub async fn put_in_doubt(&self, job: Value) {
        let store = self.site.store();
        let epoch = store.tick(Duration::from_secs(3600)).await.unwrap().epoch;
        let lost = Incoming { lost: true, ..Incoming::new(Job::from_value(job).unwrap(), Origin::default()) };
        store.admit(&epoch, &[&lost]).await.unwrap();
    }
}

/// `reset` leaves a VM as it was, so only the effect log shows a repeat.
pub fn reset(key: &str, vm: &str) -> Value {
    json!({"key": key, "target": "lab", "vm": vm, "action": "reset"})
}

/// A job that stays queued.
pub fn scheduled(key: &str) -> Value {
    with(reset(key, "web-1"), json!({"not_before": "2200-01-01T00:00:00Z"}))
}

pub fn with(mut job: Value, more: Value) -> Value {
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

#[derive(Clone)]
pub struct Api {
    pub url: String,
    token: Option<String>,
    http: reqwest::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Api {
    pub fn of(worker: &Worker) -> Self {
        vmjobs_plumbing::tls::install_crypto();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
        Self { url: worker.url.clone(), token: None, http: http.build().unwrap() }
    }

    pub fn by(&self, client: &str) -> Self {
        Self { token: Some(format!("test-token-of-{client}")), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.token
            .iter()
            .fold(self.http.request(method, format!("{}{path}", self.url)), RequestBuilder::bearer_auth)
    }

    pub async fn get(&self, path: &str) -> Reply {
        send(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        send(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn act(&self, path: &str) -> Reply {
        send(self.request(Method::POST, path)).await
    }

    pub async fn submit(&self, job: Value) -> Reply {
        self.post("/v1/jobs", job).await
    }

    /// The `data` of the job's result.
    pub async fn run(&self, job: Value) -> Value {
        self.post("/v1/jobs?wait=80s", job).await.expect(200)["data"].take()
    }

    pub async fn events(&self, query: &str) -> Events {
        let response = self.request(Method::GET, &format!("/v1/events{query}")).send().await.unwrap();
        assert_eq!(response.status(), 200);
        Events { response, unread: Vec::new(), lines: VecDeque::new() }
    }
}

/// The body is null unless it is JSON.
pub async fn send(request: RequestBuilder) -> Reply {
    let response = within("an answer", request.send()).await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let is_json = headers.get("content-type").is_some_and(|kind| kind.as_bytes().ends_with(b"json"));
    Reply { status, headers, body: if is_json { response.json().await.unwrap() } else { Value::Null } }
}

impl Reply {
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:#}", self.body);
        self.body
    }

    /// Checks that this is a well-formed problem.
    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> Value {
        assert_eq!((self.status, self.body["code"].as_str()), (status, Some(code)), "{:#}", self.body);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(self.body["status"], status);
        assert_eq!(self.headers.contains_key("retry-after"), matches!(status, 429 | 503));
        assert_eq!(self.headers.contains_key("www-authenticate"), status == 401);
        self.body
    }
}

/// One field of each entry of a list.
pub fn each(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

pub struct Events {
    response: reqwest::Response,
    unread: Vec<u8>,
    lines: VecDeque<Vec<u8>>,
}

impl Events {
    /// `None` once the stream has ended.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            while let Some(line) = self.lines.pop_front() {
                if let Some(data) = line.strip_prefix(b"data: ") {
                    return Some(serde_json::from_slice(data).unwrap());
                }
            }
            let chunk = within("an event", self.response.chunk()).await.ok()??;
            for part in chunk.split_inclusive(|byte| *byte == b'\n') {
                self.unread.extend_from_slice(part);
                if part.ends_with(b"\n") {
                    self.lines.push_back(std::mem::take(&mut self.unread));
                }
            }
        }
    }

    /// The events up to and including the result of `key`.
    pub async fn until_result(&mut self, key: &str) -> Vec<Value> {
        let mut events = Vec::new();
        while events
            .last()
            .is_none_or(|last: &Value| last["data"]["key"] != key || last["type"] != "vmjobs.job.succeeded")
        {
            events.push(self.next().await.expect("the stream goes on"));
        }
        events
    }
}

/// A server that records what is posted to it. `answer` gets the number of earlier requests and the
/// body, and gives a status, or `None` to stay silent.
pub struct Receiver {
    pub url: String,
    received: Arc<Mutex<Vec<(HeaderMap, Bytes)>>>,
}

impl Receiver {
    pub async fn start(answer: fn(usize, &[u8]) -> Option<u16>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let receiver =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), received: Arc::default() };
        let received = receiver.received.clone();
        let record = move |headers: HeaderMap, body: Bytes| {
            let mut received = received.lock().unwrap();
            let status = answer(received.len(), &body);
            received.push((headers, body));
            async move {
                match status {
                    Some(status) => StatusCode::from_u16(status).unwrap(),
                    None => std::future::pending().await,
                }
            }
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(record)).into_future());
        receiver
    }

    pub fn received(&self) -> Vec<(HeaderMap, Bytes)> {
        self.received.lock().unwrap().clone()
    }
}

/// The folder that `tests/api/install` fills.
pub fn tools() -> Option<PathBuf> {
    needs::tools("api", "api_tools")
}

/// What a program printed. It must succeed.
pub async fn output_of(command: &mut Command) -> String {
    let output = command.kill_on_drop(true).output().await.unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{printed}\n{}", String::from_utf8_lossy(&output.stderr));
    printed
}
