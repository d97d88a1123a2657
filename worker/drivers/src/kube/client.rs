//! Calls to the Kubernetes API, in one namespace.

use std::borrow::Cow;
use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, USER_AGENT};
use http::{Method, Request};
use hyper::body::Body as _;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Mutex;
use vmjobs_engine::Fault;
use vmjobs_plumbing::{http::causes, tls::install_crypto};
use vmjobs_schemas::spec::kubevirt::names;
use vmjobs_schemas::{Code, Failure, Problem};

use super::Settings;
use super::faults::{self, Reply};
use super::object::text;
use crate::common::{Collector, Context, ReadSecret, TooLarge};

const TIMEOUT: Duration = Duration::from_secs(60);
const PAGE: usize = 500;
const JSON: &str = "application/json";
/// KubeVirt's subresources declare no type of reply, and answer 406 unless any is accepted.
const JSON_OR_ANY: &str = "application/json, */*";
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// A kind of object, and where the API serves it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kind {
    pub api_version: Cow<'static, str>,
    pub name: Cow<'static, str>,
    pub plural: Cow<'static, str>,
}

pub const SECRET: Kind = Kind::new("v1", "Secret", "secrets");

impl Kind {
    pub const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self {
            api_version: Cow::Borrowed(api_version),
            name: Cow::Borrowed(name),
            plural: Cow::Borrowed(plural),
        }
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

/// One request, ready to send.
pub(super) struct Exchange<'a> {
    /// Names the call in metrics.
    pub operation: &'static str,
    pub method: Method,
    pub path: String,
    pub body: Option<&'a Value>,
    pub accept: &'static str,
    pub writes: bool,
}

impl<'a> Exchange<'a> {
    pub fn read(operation: &'static str, path: String) -> Self {
        Self { operation, method: Method::GET, path, body: None, accept: JSON, writes: false }
    }

    pub fn write(operation: &'static str, method: Method, path: String, body: &'a Value) -> Self {
        Self { operation, method, path, body: Some(body), accept: JSON, writes: true }
    }
}

pub struct Client {
    pub namespace: String,
    settings: Settings,
    context: Context,
    /// Dropped when the cluster refuses it, so that a renewed kubeconfig or certificate is picked up.
    connection: Mutex<Option<kube::Client>>,
}

impl Client {
    pub fn new(settings: Settings, context: Context) -> Result<Self, Problem> {
        install_crypto();
        let namespace = settings.namespace.clone().unwrap_or(settings.load()?.default_namespace);
        names::short_name(&namespace).map_err(|problem| problem.within("namespace"))?;
        Ok(Self { namespace, settings, context, connection: Mutex::default() })
    }

    /// Where the API server is, as the settings' files have it now.
    pub(super) fn address(&self) -> Result<String, Fault> {
        let url = self.settings.load().map_err(unusable)?.cluster_url;
        let port = url.port().map_or(String::new(), |port| format!(":{port}"));
        Ok(format!("{}{port}{}", url.host().unwrap_or_default(), url.path().trim_end_matches('/')))
    }

    /// The path of a collection, or with `rest`, of what is in it.
    pub(super) fn path(&self, kind: &Kind, rest: &[&str]) -> String {
        path_in(&self.namespace, kind, rest)
    }

    /// `None` means that the cluster serves this kind, and has no such object.
    pub async fn get(&self, kind: &Kind, name: &str) -> Result<Option<Value>, Fault> {
        self.find(name, Exchange::read("get", self.path(kind, &[name]))).await
    }

    /// Like [`get`](Self::get), as a type that any object can be read as.
    pub async fn get_as<T: From<Value>>(&self, kind: &Kind, name: &str) -> Result<Option<T>, Fault> {
        Ok(self.get(kind, name).await?.map(T::from))
    }

    /// Like [`get`](Self::get), for a kind that has no namespace.
    pub async fn get_cluster_wide(&self, kind: &Kind, name: &str) -> Result<Option<Value>, Fault> {
        let path = format!("/apis/{}/{}/{}", kind.api_version, kind.plural, escape(name));
        self.find(name, Exchange::read("get", path)).await
    }

    /// Sends an empty patch as a dry run, which passes through the webhooks and stores nothing.
    pub async fn try_patch(&self, kind: &Kind, name: &str) -> Result<(), Fault> {
        let (path, patch) = (self.path(kind, &[name]) + "?dryRun=All", serde_json::json!({}));
        let exchange = Exchange { writes: false, ..Exchange::write("patch", Method::PATCH, path, &patch) };
        self.exchange(exchange).await?.into_success(name).map(drop)
    }

    /// Whether an object exists, without fetching what it holds.
    pub async fn exists(&self, namespace: &str, kind: &Kind, name: &str) -> Result<bool, Fault> {
        let exchange =
            Exchange { accept: METADATA_ONLY, ..Exchange::read("get", path_in(namespace, kind, &[name])) };
        Ok(self.find(name, exchange).await?.is_some())
    }

    async fn find(&self, name: &str, exchange: Exchange<'_>) -> Result<Option<Value>, Fault> {
        // Nothing can have such a name, and as a path it might mean something else.
        if names::object_name(name).is_err() {
            return Ok(None);
        }
        match self.exchange(exchange).await? {
            reply if reply.says_missing(name) => Ok(None),
            reply => reply.into_object().map(Some),
        }
    }

    /// What `keep` makes of each object that has the label, if one is given. A page at a time is held.
    pub async fn list<T>(
        &self,
        kind: &Kind,
        label: Option<(&str, &str)>,
        mut keep: impl FnMut(Value) -> T + Send,
    ) -> Result<Vec<T>, Fault> {
        let selector = label.map_or(String::new(), |(key, value)| format!("{key}={value}"));
        let (mut kept, mut next) = (Vec::new(), String::new());
        loop {
            let query =
                format!("limit={PAGE}&labelSelector={}&continue={}", escape(&selector), escape(&next));
            let exchange = Exchange::read("list", format!("{}?{query}", self.path(kind, &[])));
            let mut page = self.exchange(exchange).await?.into_object()?;
            if let Value::Array(objects) = page["items"].take() {
                kept.extend(objects.into_iter().map(&mut keep));
            }
            next = text(&page["metadata"]["continue"]).to_owned();
            if next.is_empty() {
                return Ok(kept);
            }
        }
    }

    /// Calls a subresource that stands for an action, and has nothing to return.
    pub async fn invoke(
        &self,
        kind: &Kind,
        name: &str,
        action: &'static str,
        body: &Value,
    ) -> Result<(), Fault> {
        self.exchange(self.action(kind, name, action, body)).await?.into_success(name).map(drop)
    }

    pub(super) fn action<'a>(
        &self,
        kind: &Kind,
        name: &str,
        action: &'static str,
        body: &'a Value,
    ) -> Exchange<'a> {
        let exchange = Exchange::write(action, Method::PUT, self.path(kind, &[name, action]), body);
        Exchange { accept: JSON_OR_ANY, ..exchange }
    }

    /// Reads something that is in no namespace.
    pub async fn fetch(&self, path: &str, options: &[(&str, &str)]) -> Result<Value, Fault> {
        let query = options.iter().map(|(option, value)| format!("{option}={}", escape(value)));
        let path = format!("{path}?{}", Vec::from_iter(query).join("&"));
        self.exchange(Exchange::read("get", path)).await?.into_object()
    }

    /// Has the cluster's webhooks judge a new object, and stores nothing.
    pub async fn try_creating(&self, kind: &Kind, mut object: Value) -> Result<(), Fault> {
        (object["apiVersion"], object["kind"]) = (kind.api_version.clone().into(), kind.name.clone().into());
        let exchange = Exchange::write("review", Method::POST, self.path(kind, &[]) + "?dryRun=All", &object);
        self.exchange(Exchange { writes: false, ..exchange }).await?.into_object().map(drop)
    }

    /// Asks for the shortest list of a kind. Unlike the version, that takes a right in the namespace.
    pub async fn ping(&self, kind: &Kind) -> Result<(), Fault> {
        self.exchange(Exchange::read("list", self.path(kind, &[]) + "?limit=1"))
            .await?
            .into_object()
            .map(drop)
    }

    /// The cluster's version of Kubernetes. A bad credential is refused here too.
    pub async fn version(&self) -> Result<String, Fault> {
        let version = self.exchange(Exchange::read("version", "/version".into())).await?.into_object()?;
        Ok(text(&version["gitVersion"]).to_owned())
    }

    /// Sends one request, once. Any status that the API server gives is `Ok`.
    pub(super) async fn exchange(&self, exchange: Exchange<'_>) -> Result<Reply, Fault> {
        let (connection, request) = (self.connect().await?, self.request(&exchange)?);
        let answer = async {
            let broken = |error| faults::broken(&error, exchange.writes);
            let (head, body) = connection.send(request).await.map_err(broken)?.into_parts();
            Ok::<_, Fault>((head, collect(body, exchange.writes).await?))
        };
        let measured = async {
            let (head, body) = match tokio::time::timeout(TIMEOUT, answer).await {
                Ok(answer) => answer.map_err(Err)?,
                Err(_) => return Err(Err(faults::lost("no answer within a minute", exchange.writes))),
            };
            let reply = Reply::new(head.status, &head.headers, &body, exchange.writes).map_err(Err)?;
            // That an object is absent is an answer like any other.
            if head.status.is_success() || head.status == 404 { Ok(reply) } else { Err(Ok(reply)) }
        };
        let result = self.context.measure(exchange.operation, measured).await.or_else(|failed| failed);
        if result.as_ref().map_or_else(|fault| matches!(fault, Fault::Down(_)), Reply::refuses_credential) {
            *self.connection.lock().await = None;
        }
        result
    }

    fn request(&self, exchange: &Exchange<'_>) -> Result<Request<kube::client::Body>, Fault> {
        let content_type =
            if exchange.method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let mut request = Request::builder()
            .method(&exchange.method)
            .uri(&exchange.path)
            .header(USER_AGENT, concat!("vmjobs/", env!("CARGO_PKG_VERSION")))
            .header(ACCEPT, exchange.accept)
            .header(CONTENT_TYPE, content_type);
        if let Some(token) = &self.settings.token {
            let mut bearer = HeaderValue::try_from(format!("Bearer {}", token.get()?.expose_secret()))
                .map_err(|_| unusable("the token holds a line break or a control character"))?;
            bearer.set_sensitive(true);
            request = request.header(AUTHORIZATION, bearer);
        }
        let body = exchange.body.map(Value::to_string).unwrap_or_default().into_bytes();
        request.body(body.into()).map_err(|error| Failure::new(Code::InvalidSpec, error).into())
    }

    async fn connect(&self) -> Result<kube::Client, Fault> {
        let mut connection = self.connection.lock().await;
        let lasts = |client: &&kube::Client| {
            client.valid_until().is_none_or(|end| end > k8s_openapi::jiff::Timestamp::now())
        };
        if let Some(client) = connection.as_ref().filter(lasts) {
            return Ok(client.clone());
        }
        let settings = self.settings.clone();
        // A kubeconfig may name a program that fetches the credential.
        let opened = tokio::task::spawn_blocking(move || {
            let config = settings.load().map_err(unusable)?;
            kube::Client::try_from(config).map_err(|error| faults::broken(&error, false))
        });
        Ok(connection.insert(opened.await.map_err(|error| unusable(causes(&error)))??).clone())
    }
}

async fn collect(mut body: kube::client::Body, writes: bool) -> Result<Vec<u8>, Fault> {
    let too_large = |error: TooLarge| {
        Fault::Unanswered(Failure::new(Code::PlatformError, format_args!("the API server: {error}")))
    };
    let mut collector = Collector::expecting(body.size_hint().exact()).await.map_err(too_large)?;
    while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        if let Some(chunk) = frame.map_err(|error| faults::broken(&error, writes))?.data_ref() {
            collector.push(chunk).await.map_err(too_large)?;
        }
    }
    Ok(collector.finish())
}

fn unusable(cause: impl std::fmt::Display) -> Fault {
    Fault::Down(Failure::new(Code::Unauthorized, cause))
}

fn path_in(namespace: &str, kind: &Kind, rest: &[&str]) -> String {
    let root = if kind.group().is_empty() { "api" } else { "apis" };
    let segments = [&["namespaces", namespace, &kind.plural], rest].concat();
    format!("/{root}/{}/{}", kind.api_version, Vec::from_iter(segments.into_iter().map(escape)).join("/"))
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}
