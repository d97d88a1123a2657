//! A `[webhooks.<name>]` table: where events are sent, and which.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Context as _;
use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;
use vmjobs_plumbing::{secret::Secret, settings::OneOrMany};
use vmjobs_schemas::{Action, Event, EventData, Period, Problem, Status, TargetName};

use super::{
    client::Client,
    profile::unordered,
    values::{Scope, TableName},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: Url,
    pub ca_file: Option<PathBuf>,
    /// There may be several, so that a secret can be rotated without a gap.
    pub secret: OneOrMany<Secret>,
    #[serde(default = "results")]
    pub events: OneOrMany<Topic>,
    #[serde(default = "Scope::every")]
    pub targets: Scope<TargetName>,
    #[serde(default = "Scope::every")]
    pub actions: Scope<Action>,
    /// Where no clients are configured, these are RabbitMQ's users.
    #[serde(default = "Scope::every")]
    pub clients: Scope<String>,
    /// A dry run's `succeeded` is easily taken for a change, so an endpoint has to ask for those.
    #[serde(default)]
    pub dry_runs: bool,
    #[serde(default = "three_days")]
    pub max_age: Period,
}

/// An event's `type` without its `vmjobs.`, which is also how its routing key begins.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Topic(pub String);

impl TryFrom<String> for Topic {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.strip_prefix("vmjobs.").unwrap_or(&text);
        let known = match text.split_once('.') {
            Some(("target", "up" | "down") | ("redis", "recovered") | ("job", "step")) => Ok(()),
            Some(("job", status)) => status.parse::<Status>().map(drop),
            Some(("batch", state)) => state.parse::<vmjobs_schemas::BatchState>().map(drop),
            _ => {
                return Err(
                    "expected job.<status>, job.step, batch.<state>, target.up, target.down or redis.recovered".into(),
                );
            }
        };
        known.map(|()| Self(text.into())).map_err(|problem| problem.message)
    }
}

fn results() -> OneOrMany<Topic> {
    OneOrMany(Status::FINAL.iter().map(|status| Topic(format!("job.{status}"))).collect())
}

const fn three_days() -> Period {
    Period::from_secs(3 * 24 * 3600)
}

impl Webhook {
    pub(super) fn validate(&self, clients: &BTreeMap<TableName, Client>) -> Result<(), Problem> {
        let is_unknown =
            |name: &String| !clients.is_empty() && !clients.keys().any(|known| known.as_str() == name);
        if let Some(name) = self.clients.names().into_iter().flatten().find(is_unknown) {
            return Err(Problem::at("clients", format_args!("there is no client `{name}`")));
        }
        self.signing_keys().map(drop).map_err(|error| Problem::at("secret", error))
    }

    /// What workers compare. An address's path may be a secret.
    pub(super) fn shared(&self) -> Value {
        json!({
            "url": self.url.origin().ascii_serialization(),
            "events": unordered(Some(self.events.0.iter().map(|topic| topic.0.clone()).collect())),
            "targets": unordered(self.targets.names()),
            "actions": unordered(self.actions.names()),
            "clients": unordered(self.clients.names()),
            "dry_runs": self.dry_runs,
            "max_age": self.max_age.to_string(),
        })
    }

    /// The key in each secret as it is now, in the format of Standard Webhooks.
    pub fn signing_keys(&self) -> anyhow::Result<Vec<Vec<u8>>> {
        let key = |secret: &Secret| {
            let secret = secret.read()?;
            let text = secret.expose_secret();
            let key = BASE64_STANDARD.decode(text.strip_prefix("whsec_").unwrap_or(text)).ok();
            key.filter(|key| (24..=64).contains(&key.len()))
                .context("expected `whsec_` and 24 to 64 bytes in base64")
        };
        self.secret.0.iter().map(key).collect()
    }

    /// Whether to send this event. The queue's bindings are not enough to decide, because the broker also
    /// keeps those of earlier configurations.
    pub fn wants(&self, event: &Event) -> bool {
        let is_in_scope = match &event.data {
            EventData::Job(report) if report.dry_run && !self.dry_runs => return false,
            EventData::Job(report) => {
                self.targets.includes(&report.target)
                    && self.actions.includes(&report.action)
                    && self.clients.includes(report.submitted_by.as_deref().unwrap_or_default())
            }
            EventData::Target(health) => self.targets.includes(&health.target),
            _ => self.targets == Scope::Every,
        };
        is_in_scope && self.takes_type(&event.kind)
    }

    /// Whether events of this `type` go to its queue.
    pub fn takes_type(&self, kind: &str) -> bool {
        self.events.0.iter().any(|topic| kind.strip_prefix("vmjobs.") == Some(&topic.0))
    }
}
