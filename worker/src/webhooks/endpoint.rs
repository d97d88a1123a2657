//! One request to one endpoint.

use std::{slice, time::Duration};

use anyhow::anyhow;
use jiff::Timestamp;
use reqwest::{Client, Response, StatusCode, header::CONTENT_TYPE};
use tracing::Instrument;
use vmjobs_plumbing::http::{self, Trust};
use vmjobs_schemas::{Event, Problem};

use super::signature;
use crate::config::{Config, TableName, Webhook};

const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Endpoint {
    pub name: TableName,
    pub settings: Webhook,
    client: Client,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Answer {
    /// The event needs no further attempt.
    Done,
    /// Try again, and no sooner than this.
    RetryAfter(Duration),
    /// The endpoint answered 410, and wants no more events.
    Gone,
}

impl Endpoint {
    /// None of them has been called yet.
    pub fn all(config: &Config) -> Result<Vec<Self>, Problem> {
        let open = |(name, settings)| {
            Self::new(name, settings).map_err(|problem| problem.within(name).within("webhooks"))
        };
        config.webhooks.iter().map(open).collect()
    }

    fn new(name: &TableName, settings: &Webhook) -> Result<Self, Problem> {
        let trust = Trust { ca_file: settings.ca_file.clone(), ..Trust::default() };
        let client = http::client(slice::from_ref(&settings.url), &trust)?;
        Ok(Self { name: name.clone(), settings: settings.clone(), client })
    }

    pub(super) async fn send(&self, id: &str, body: &[u8]) -> Answer {
        let (cause, asked) = match self.post(id, body).await {
            Ok(reply) if reply.status().is_success() => return Answer::Done,
            Ok(reply) if reply.status() == StatusCode::GONE => return Answer::Gone,
            Ok(reply) => (format!("it answered {}", reply.status()), http::retry_after(reply.headers())),
            Err(error) => (error.to_string(), None),
        };
        tracing::warn!(webhook = %self.name, event = id, cause, "the endpoint did not take an event");
        Answer::RetryAfter(asked.unwrap_or_default())
    }

    /// Gives the response, whose body has been read and dropped so that its connection can be used again.
    async fn post(&self, id: &str, body: &[u8]) -> anyhow::Result<Response> {
        let now = Timestamp::now().as_second();
        let request = self
            .client
            .post(self.settings.url.clone())
            .timeout(TIMEOUT)
            .header(CONTENT_TYPE, Event::CONTENT_TYPE)
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", signature::sign(&self.settings.signing_keys()?, id, now, body))
            .body(body.to_vec());
        let exchange = async {
            let mut response = request.send().await?;
            while response.chunk().await?.is_some() {}
            Ok(response)
        };
        let span = tracing::debug_span!("call", otel.name = "webhook", otel.kind = "client");
        exchange.instrument(span).await.map_err(|error: reqwest::Error| {
            // Only the origin is shown, since a webhook's path or query may be a secret.
            anyhow!(
                "{}: {}",
                self.settings.url.origin().ascii_serialization(),
                http::causes(&error.without_url())
            )
        })
    }
}
