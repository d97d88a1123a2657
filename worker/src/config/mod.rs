//! The configuration file, and the environment variables that override it.

use vmjobs_plumbing::tls::Identity;
mod client;
mod fields;
mod guests;
mod profile;
mod rate;
mod reload;
mod schedule;
mod target;
mod tls;
mod values;
mod webhook;
mod windows;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, anyhow};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use url::Url;
use vmjobs_drivers::CallMetrics;
use vmjobs_engine::{Platform, Policy, Rules};
use vmjobs_plumbing::{
    backoff::Backoff,
    secret::Secret,
    settings::{OneOrMany, read_settings},
    tls::ClientTls,
};
use vmjobs_schemas::{Namespace, Period, Problem, TargetName};

use self::values::count;
pub use self::{
    client::{Client, LOCAL},
    profile::{Caution, Difference, Profile},
    schedule::{Outline, Schedule, Timetable},
    target::Target,
    values::{RedisDurability, Scope, TableName},
    webhook::Webhook,
};

/// Each setting is described in docs/configuration.md.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub amqp_url: Option<OneOrMany<Secret>>,
    pub amqp_ca_file: Option<PathBuf>,
    pub amqp_cert: Option<Secret>,
    pub amqp_key: Option<Secret>,
    pub amqp_management_url: Option<Secret>,
    pub redis_url: Option<Secret>,
    pub redis_ca_file: Option<PathBuf>,
    pub redis_cert: Option<Secret>,
    pub redis_key: Option<Secret>,
    pub redis_sentinel_url: Option<OneOrMany<Secret>>,
    pub redis_sentinel_primary: String,
    pub redis_durability: RedisDurability,
    pub wait_replicas: u32,
    pub listen: SocketAddr,
    pub tls_cert: Option<Secret>,
    pub tls_key: Option<Secret>,
    pub request_timeout: Period,
    pub namespace: Namespace,
    pub lease: Period,
    pub settle: Period,
    pub retention: Period,
    pub history: Period,
    pub history_length: u32,
    pub max_age: Period,
    pub max_attempts: NonZeroU32,
    pub retry_delay: Period,
    pub max_retry_delay: Period,
    pub task_timeout: Period,
    pub reply_timeout: Period,
    pub max_jobs: NonZeroU32,
    pub audit_interval: Period,
    pub results_length: NonZeroU32,
    pub dead_length: NonZeroU32,
    pub metrics_interval: Period,
    pub log: String,
    pub otlp_endpoint: Option<Url>,
    pub targets: BTreeMap<TargetName, Target>,
    pub clients: BTreeMap<TableName, Client>,
    pub webhooks: BTreeMap<TableName, Webhook>,
    pub schedules: BTreeMap<TableName, Schedule>,
    #[serde(skip)]
    fixed: reload::Fixed,
}

/// How much of each VM's history is kept.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct HistoryBounds {
    /// In milliseconds.
    pub age: i64,
    length: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            amqp_url: None,
            amqp_ca_file: None,
            amqp_cert: None,
            amqp_key: None,
            amqp_management_url: None,
            redis_url: None,
            redis_ca_file: None,
            redis_cert: None,
            redis_key: None,
            redis_sentinel_url: None,
            redis_sentinel_primary: "mymaster".into(),
            redis_durability: RedisDurability::Checked,
            wait_replicas: 0,
            listen: ([127, 0, 0, 1], 9464).into(),
            tls_cert: None,
            tls_key: None,
            request_timeout: Period::from_secs(30),
            namespace: Namespace::default(),
            lease: Period::from_secs(30),
            settle: Period::from_secs(60),
            retention: Period::from_secs(7 * 24 * 3600),
            history: Period::from_secs(400 * 24 * 3600),
            history_length: 500,
            max_age: Period::from_secs(24 * 3600),
            max_attempts: count(10),
            retry_delay: Period::from_secs(1),
            max_retry_delay: Period::from_secs(300),
            task_timeout: Period::from_secs(6 * 3600),
            reply_timeout: Period::from_secs(3600),
            max_jobs: count(1000),
            audit_interval: Period::from_secs(60),
            results_length: count(100_000),
            dead_length: count(1000),
            metrics_interval: Period::from_secs(15),
            log: "info".into(),
            otlp_endpoint: None,
            targets: BTreeMap::new(),
            clients: BTreeMap::new(),
            webhooks: BTreeMap::new(),
            schedules: BTreeMap::new(),
            fixed: reload::Fixed::default(),
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let bytes = std::fs::read(path)?;
            let mut config =
                Self::parse(&vmjobs_schemas::decode_lines(&bytes)?, |name| std::env::var(name).ok())?;
            for (name, schedule) in &mut config.schedules {
                let loaded = schedule.load(
                    path.parent().unwrap_or(path),
                    config.targets.get(&schedule.each.target),
                    config.retention,
                );
                loaded.map_err(|problem| problem.within(name).within("schedules"))?;
            }
            anyhow::Ok(config)
        };
        read().with_context(|| path.display().to_string())
    }

    pub fn parse(text: &str, environment: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let mut table: Map<String, Value> = toml::from_str(text).map_err(|error| {
            // The error's own text shows the line, which may hold a password.
            let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
            let written = text.lines().nth(line - 1).unwrap_or_default();
            let setting = setting_name(written).map_or(String::new(), |name| format!("{name}: "));
            let unseen =
                if written.contains('\u{a0}') { "; the line has a no-break space (U+00A0)" } else { "" };
            anyhow!("line {line}: {setting}{}{unseen}", error.message())
        })?;
        apply_overrides(&mut table, environment);
        let targets = table.remove("targets").unwrap_or_else(|| Map::new().into());
        let targets = target::read_all(&targets).map_err(|problem| problem.within("targets"))?;
        let (clients, webhooks) = (take_tables(&mut table, "clients")?, take_tables(&mut table, "webhooks")?);
        let fixed = reload::Fixed::of(&table);
        let config = Self { targets, clients, webhooks, fixed, ..read_settings(&table.into())? };
        config.validate()?;
        Ok(config)
    }

    fn validate(&self) -> Result<(), Problem> {
        let least = [
            ("lease", self.lease, 500),
            ("request_timeout", self.request_timeout, 100),
            ("history", self.history, 1000),
            ("max_age", self.max_age, 1),
            ("retry_delay", self.retry_delay, 1),
            ("max_retry_delay", self.max_retry_delay, 1),
            ("task_timeout", self.task_timeout, 1),
            ("audit_interval", self.audit_interval, 100),
            ("metrics_interval", self.metrics_interval, 100),
        ];
        for (name, period, milliseconds) in least {
            if period.0 < Duration::from_millis(milliseconds) {
                return Err(Problem::at(name, format_args!("must be at least {milliseconds}ms")));
            }
        }
        if self.audit_interval.0 > Duration::from_secs(24 * 3600) {
            return Err(Problem::at("audit_interval", "must be at most 24h"));
        }
        if self.history_length > 1000 {
            return Err(Problem::at("history_length", "must be at most 1000"));
        }
        self.log.parse::<tracing_subscriber::EnvFilter>().map_err(|error| Problem::at("log", error))?;
        if self.otlp_endpoint.as_ref().is_some_and(|url| !matches!(url.scheme(), "http" | "https")) {
            return Err(Problem::at(
                "otlp_endpoint",
                "expected an address that starts with https:// or http://",
            ));
        }
        for (name, webhook) in &self.webhooks {
            webhook.validate(&self.clients).map_err(|problem| problem.within(name).within("webhooks"))?;
        }
        self.server_identity()?;
        client::validate(&self.clients)
    }

    /// Whether a worker that has the `earlier` settings can take these up as it runs.
    pub fn check_may_follow(&self, earlier: &Self) -> Result<(), Problem> {
        self.fixed.check_same_as(&earlier.fixed)?;
        // A file that was cut short must not open the worker to everybody.
        if self.clients.is_empty() && !earlier.clients.is_empty() {
            return Err(Problem::at("clients", "removing every client takes a restart"));
        }
        Ok(())
    }

    /// What the worker shows to those who call it, if it serves HTTPS.
    pub fn server_identity(&self) -> Result<Option<Identity>, Problem> {
        tls::identity("tls", self.tls_cert.as_ref(), self.tls_key.as_ref())
    }

    pub fn amqp_tls(&self) -> Result<ClientTls, Problem> {
        tls::client_tls("amqp", self.amqp_ca_file.as_deref(), self.amqp_cert.as_ref(), self.amqp_key.as_ref())
    }

    pub fn redis_tls(&self) -> Result<ClientTls, Problem> {
        tls::client_tls(
            "redis",
            self.redis_ca_file.as_deref(),
            self.redis_cert.as_ref(),
            self.redis_key.as_ref(),
        )
    }

    pub fn policy(&self) -> Policy {
        Policy {
            settle: self.settle.0,
            max_attempts: self.max_attempts.get(),
            task_timeout: self.task_timeout.0,
        }
    }

    /// `None` if no history is kept.
    pub fn history_bounds(&self) -> Option<HistoryBounds> {
        let age = self.history.0.as_millis().try_into().expect("a period has ten years at most");
        (self.history_length > 0).then_some(HistoryBounds { age, length: self.history_length })
    }

    /// For one of this worker's targets.
    pub fn rules(&self, target: &str) -> Rules<'_> {
        let found = self.targets.iter().find(|(name, _)| name.as_str() == target);
        found.expect("a worker runs only its own targets' jobs").1.rules()
    }

    /// What this worker compares with the others.
    pub fn profile(&self) -> Profile {
        let settings = json!({
            "redis_durability": format!("{:?}", self.redis_durability).to_lowercase(),
            "wait_replicas": self.wait_replicas,
            "lease": self.lease.to_string(),
            "settle": self.settle.to_string(),
            "retention": self.retention.to_string(),
            "history": self.history.to_string(),
            "history_length": self.history_length,
            "max_age": self.max_age.to_string(),
            "max_attempts": self.max_attempts,
            "retry_delay": self.retry_delay.to_string(),
            "max_retry_delay": self.max_retry_delay.to_string(),
            "task_timeout": self.task_timeout.to_string(),
            "reply_timeout": self.reply_timeout.to_string(),
            "audit_interval": self.audit_interval.to_string(),
            "results_length": self.results_length,
            "dead_length": self.dead_length,
        });
        let millis = |period: Period| u64::try_from(period.0.as_millis()).unwrap_or(u64::MAX);
        Profile {
            version: env!("CARGO_PKG_VERSION").into(),
            settings: profile::values(settings),
            clients: self.clients.iter().map(|(name, client)| (name.to_string(), client.shared())).collect(),
            webhooks: self.webhooks.iter().map(|(name, hook)| (name.to_string(), hook.shared())).collect(),
            schedules: self.schedules.iter().map(|(name, it)| (name.to_string(), it.shared())).collect(),
            targets: self.targets.iter().map(|(name, target)| (name.to_string(), target.shared())).collect(),
            caution: Caution {
                retention_ms: millis(self.retention),
                settle_ms: millis(self.settle),
                has_clients: !self.clients.is_empty(),
            },
        }
    }

    /// How long a job waits after so many failed attempts.
    pub fn backoff(&self, attempts: u32) -> Duration {
        Backoff { first: self.retry_delay.0, longest: self.max_retry_delay.0 }.delay(attempts)
    }

    /// A driver for each target. None of them has called its platform yet.
    pub fn platforms(
        &self,
        metrics: &CallMetrics,
    ) -> Result<BTreeMap<TargetName, Arc<dyn Platform>>, Problem> {
        let mut platforms = BTreeMap::new();
        for (name, target) in &self.targets {
            let platform = target.platform(name, metrics);
            platforms
                .insert(name.clone(), platform.map_err(|problem| problem.within(name).within("targets"))?);
        }
        Ok(platforms)
    }
}

/// What a line sets. In a malformed line the first `=` may be part of a secret, so only a plain name counts.
fn setting_name(line: &str) -> Option<&str> {
    let name = line.split_once('=')?.0.trim();
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    (is_plain && !name.is_empty()).then_some(name)
}

/// The tables under `section`, in each of which a secret may come from a file or the environment.
fn take_tables<T: DeserializeOwned>(
    settings: &mut Map<String, Value>,
    section: &str,
) -> Result<BTreeMap<TableName, T>, Problem> {
    let read = |tables: Value| {
        let read_one = |(name, table): (TableName, Value)| {
            let one = read_settings(&table).map_err(|problem| problem.within(&name))?;
            Ok((name, one))
        };
        vmjobs_schemas::from_value::<BTreeMap<_, _>>(&tables)?.into_iter().map(read_one).collect()
    };
    settings
        .remove(section)
        .map_or(Ok(BTreeMap::new()), read)
        .map_err(|problem: Problem| problem.within(section))
}

/// `VMJOBS_<NAME>` replaces the setting, in whichever of its three forms the file gives it.
fn apply_overrides(table: &mut Map<String, Value>, environment: impl Fn(&str) -> Option<String>) {
    for setting in fields::of::<Config>() {
        let forms = ["", "_file", "_env"].map(|suffix| format!("{setting}{suffix}"));
        let variable =
            |form: &String| Some((form.clone(), environment(&format!("VMJOBS_{}", form.to_uppercase()))?));
        let given: Vec<_> = forms.iter().filter_map(variable).collect();
        if !given.is_empty() {
            table.retain(|name, _| !forms.contains(name));
        }
        table.extend(
            given.into_iter().map(|(form, text)| (form, serde_json::from_str(&text).unwrap_or(text.into()))),
        );
    }
}

#[cfg(test)]
mod tests;
