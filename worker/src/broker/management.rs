//! RabbitMQ's management API, which shows what AMQP does not: where a queue's copies are, and its policy.
//!
//! Only `check` reads it, and only if `amqp_management_url` is set.

use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};
use reqwest::{Client, Url};
use secrecy::ExposeSecret;
use serde::{Deserialize, de::DeserializeOwned};
use vmjobs_plumbing::{
    amqp::Error,
    http::{self, Trust},
    secret::has_unescaped_login,
};

use crate::config::Config;

const DEADLINE: Duration = Duration::from_secs(20);

pub struct Management {
    client: Client,
    /// With the login, which reqwest moves into a header.
    url: Url,
    vhost: String,
    prefix: String,
}

/// One queue, as the API describes it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct QueueReport {
    pub name: String,
    /// The nodes that have a copy. Empty if it is no quorum queue.
    pub members: Vec<String>,
    /// Its policy and its operator policy together. `None` if this RabbitMQ does not say.
    pub effective_policy_definition: Option<serde_json::Value>,
}

/// One node of the cluster.
#[derive(Debug, Deserialize)]
pub struct NodeReport {
    pub name: String,
    pub running: bool,
}

impl Management {
    /// `None` if there is no such setting. It checks the URL, and does not connect.
    pub fn new(config: &Config, vhost: &str) -> anyhow::Result<Option<Self>> {
        let Some(url) = &config.amqp_management_url else { return Ok(None) };
        let read = || {
            let url = url.read()?;
            ensure!(!has_unescaped_login(url.expose_secret()), "write / ? # in a password as %2f %3f %23");
            let url: Url = url.expose_secret().parse()?;
            let mut address = url.clone();
            address
                .set_password(None)
                .map_err(|()| anyhow!("expected a URL such as https://rabbit:15671"))?;
            let trust = Trust { ca_file: config.amqp_ca_file.clone(), ..Trust::default() };
            let client = http::client(&[address], &trust).map_err(|problem| anyhow!(problem.message))?;
            Ok(Some(Self { client, url, vhost: vhost.into(), prefix: format!("{}.", config.namespace) }))
        };
        read().context("amqp_management_url")
    }

    /// The namespace's queues.
    pub async fn queues(&self) -> Result<Vec<QueueReport>, Error> {
        let mut queues: Vec<QueueReport> = self.get(&["queues", &self.vhost]).await?;
        queues.retain(|queue| queue.name.starts_with(&self.prefix));
        Ok(queues)
    }

    pub async fn nodes(&self) -> Result<Vec<NodeReport>, Error> {
        self.get(&["nodes"]).await
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Error> {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("api").extend(path);
        // Statistics lag, and a queue's policy would lag with them.
        url.set_query(Some("disable_stats=true"));
        let act = format!("read {} from {}", url.path(), url.origin().ascii_serialization());
        let asking =
            async { self.client.get(url).timeout(DEADLINE).send().await?.error_for_status()?.json().await };
        asking.await.map_err(|error: reqwest::Error| match error.status() {
            Some(status) if status.is_client_error() => {
                let reason =
                    format!("{status}; its user needs the tag `monitoring`, and access to the virtual host");
                Error::Refused { act, reason }
            }
            _ => Error::Unreachable { act, reason: http::causes(&error.without_url()) },
        })
    }
}
