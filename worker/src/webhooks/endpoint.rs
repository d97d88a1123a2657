//! One request to one endpoint.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::{StatusCode, header::CONTENT_TYPE};
use vmjobs_drivers::common::{CallMetrics, Context, Http, Kind, Reply, Secret, Trust};
use vmjobs_schemas::{Event, Problem};

use super::signature;
use crate::config::{Config, Webhook, Word};

const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Endpoint {
    pub name: Word,
    secrets: Vec<Secret>,
    http: Http,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Done,
    /// Try again, and no sooner than this.
    NotNow(Duration),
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

    fn new(name: &Word, settings: &Webhook) -> Result<Self, Problem> {
        let trust = Trust { ca_file: settings.ca_file.clone(), ..Trust::default() };
        // Not the worker's metrics, which count calls to platforms.
        let context = Context { target: name.to_string(), metrics: CallMetrics::default() };
        let http = Http::new(vec![settings.url.clone()], &trust, context)?;
        Ok(Self { name: name.clone(), secrets: settings.secret.0.clone(), http })
    }

    pub(super) async fn send(&self, id: &str, body: &[u8]) -> Answer {
        let (cause, asked) = match self.post(id, body).await {
            Ok(reply) if reply.status.is_success() => return Answer::Done,
            Ok(reply) if reply.status == StatusCode::GONE => return Answer::Gone,
            Ok(reply) => (format!("it answered {}", reply.status), reply.retry_after()),
            Err(error) => (error.to_string(), None),
        };
        tracing::warn!(webhook = %self.name, event = id, cause, "the endpoint did not take an event");
        Answer::NotNow(asked.unwrap_or_default())
    }

    async fn post(&self, id: &str, body: &[u8]) -> anyhow::Result<Reply> {
        let now = Timestamp::now().as_second();
        let signatures = signature::sign(&self.secrets, id, now, body)?;
        let request = |client: &reqwest::Client, url: &url::Url| {
            client
                .post(url.clone())
                .timeout(TIMEOUT)
                .header(CONTENT_TYPE, Event::CONTENT_TYPE)
                .header("webhook-id", id)
                .header("webhook-timestamp", now)
                .header("webhook-signature", &signatures)
                .body(body.to_vec())
        };
        Ok(self.http.call(Kind::Write, "webhook", request).await?)
    }
}
