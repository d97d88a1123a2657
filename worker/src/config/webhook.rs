//! A `[webhooks.<name>]` table: where events are sent, and which.

use std::path::PathBuf;

use anyhow::Context as _;
use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;
use vmjobs_plumbing::{secret::Secret, settings::OneOrMany};
use vmjobs_schemas::{Event, EventData, Period, Problem, Status, TargetName};

use super::{profile::unordered, values::Scope};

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
            Some(("job", status)) => status.parse::<Status>().map(drop),
            Some(("batch", state)) => state.parse::<vmjobs_schemas::BatchState>().map(drop),
            Some(("target", "up" | "down") | ("redis", "recovered")) => Ok(()),
            _ => {
                return Err(
                    "expected job.<status>, batch.<state>, target.up, target.down or redis.recovered".into(),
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
    pub(super) fn validate(&self) -> Result<(), Problem> {
        self.signing_keys().map(drop).map_err(|error| Problem::at("secret", error))
    }

    /// What workers compare. An address's path may be a secret.
    pub(super) fn shared(&self) -> Value {
        json!({
            "url": self.url.origin().ascii_serialization(),
            "events": unordered(Some(self.events.0.iter().map(|topic| topic.0.clone()).collect())),
            "targets": unordered(self.targets.names()),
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
        let on_target = match &event.data {
            EventData::Job(report) if report.dry_run && !self.dry_runs => return false,
            EventData::Job(report) => self.targets.includes(&report.target),
            EventData::Target(health) => self.targets.includes(&health.target),
            _ => self.targets == Scope::Every,
        };
        on_target && self.events.0.iter().any(|topic| event.kind.strip_prefix("vmjobs.") == Some(&topic.0))
    }
}
