//! What the outbox holds, and how it becomes an event. These are stored formats.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use uuid::Uuid;
use vmjobs_schemas::{
    BatchStatus, Code, Event, EventData, Failure, Job, Key, Outcome, Owner, RedisLoss, Remains, Report,
    Status, Step, TargetHealth, api::JobView,
};

use super::{scope::scoped, time::Millis};

/// The part of a job that its events repeat. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub key: Key,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    pub digest: String,
    pub target: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    pub action: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
}

/// Who sent a message, and where the answer goes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    pub client: Option<String>,
    pub traceparent: Option<String>,
    pub reply: Option<Reply>,
}

/// A `reply_to`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    pub to: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    /// Whether the correlation id is no text, and is kept in base64.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub binary: bool,
    /// Whether the job was known already when this reply was asked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Notice {
    /// The same however often the notice is sent.
    pub id: String,
    pub at: Millis,
    pub about: About,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum About {
    Job(Box<Snapshot>),
    Target(TargetHealth),
    Batch(BatchStatus),
    Loss(Loss),
    /// Only a copy is to be published.
    Copy {},
    /// How release 1 had the broker hold a copy of a job again.
    Hold {
        #[serde(deserialize_with = "embedded")]
        head: Box<Head>,
        body: String,
    },
}

#[derive(Clone, Debug, Deserialize)]
pub struct Loss {
    noticed: Millis,
    recovered: Option<Millis>,
    restored: u64,
    in_doubt: u64,
}

impl From<Loss> for RedisLoss {
    fn from(Loss { noticed, recovered, restored, in_doubt }: Loss) -> Self {
        Self {
            noticed_at: noticed.timestamp(),
            recovered_at: recovered.map(Millis::timestamp),
            restored,
            in_doubt,
        }
    }
}

/// A job at one moment.
#[derive(Clone, Debug, Deserialize)]
pub struct Snapshot {
    #[serde(deserialize_with = "embedded")]
    pub head: Head,
    #[serde(default, deserialize_with = "embedded")]
    outcome: Outcome,
    /// Why the store ended the job, if no worker did. `outcome` is then that of an earlier run, or empty.
    failure: Option<Failure>,
    pub status: Status,
    pub attempts: u32,
    admitted: Millis,
    /// When its message was published, if that was earlier.
    submitted: Option<Millis>,
    /// When the last other wait that it asked for ended.
    released: Option<Millis>,
    not_before: Option<Millis>,
    expires_at: Option<Millis>,
    /// It was admitted while Redis had forgotten the targets, and no worker has registered its own since.
    #[serde(default)]
    pub has_unknown_target: bool,
    /// The write that it is about to send.
    step: Option<Step>,
    pub started: Option<Millis>,
    pub cancelled_by: Option<String>,
    pub retried_by: Option<String>,
    pub resolved_by: Option<String>,
    #[serde(default)]
    pub replies: Vec<Reply>,
}

/// JSON that Lua passed through as text.
pub(super) fn embedded<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<T, D::Error> {
    serde_json::from_str(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl Reply {
    pub fn new(to: String, correlation_id: Option<&[u8]>) -> Self {
        let binary = correlation_id.is_some_and(|id| str::from_utf8(id).is_err());
        let as_text = |id| str::from_utf8(id).map_or_else(|_| BASE64_STANDARD.encode(id), String::from);
        Self { to, correlation_id: correlation_id.map(as_text), binary, duplicate: false }
    }

    /// The correlation id, as its sender wrote it.
    pub fn correlation_bytes(&self) -> Option<Vec<u8>> {
        let id = self.correlation_id.as_deref()?;
        if self.binary { BASE64_STANDARD.decode(id).ok() } else { Some(id.into()) }
    }
}

impl Head {
    pub fn of(job: &Job, origin: &Origin) -> Self {
        Self {
            key: job.key.clone(),
            owner: job.owner.clone(),
            actor: job.actor.as_ref().map(ToString::to_string),
            digest: job.digest(),
            target: job.target.to_string(),
            vm: job.vm.as_ref().map(ToString::to_string),
            pool: job.pool.as_ref().map(ToString::to_string),
            action: job.action.to_string(),
            dry_run: job.dry_run,
            batch: job.batch.as_ref().map(|batch| batch.id.to_string()),
            metadata: job.metadata.clone(),
            client: origin.client.clone(),
            traceparent: origin.traceparent.clone(),
        }
    }

    pub fn of_invalid(remains: Remains, origin: &Origin) -> Self {
        Self {
            digest: remains.digest(),
            key: remains.key.unwrap_or_else(|| "(none)".parse().expect("it is printable")),
            owner: remains.owner,
            actor: None,
            target: remains.target.map(|target| target.to_string()).unwrap_or_default(),
            vm: remains.vm.map(|vm| vm.to_string()),
            pool: remains.pool.map(|pool| pool.to_string()),
            action: remains.action.map(|action| action.to_string()).unwrap_or_default(),
            dry_run: remains.dry_run,
            batch: None,
            metadata: remains.metadata,
            client: origin.client.clone(),
            traceparent: origin.traceparent.clone(),
        }
    }

    /// The job's key, as Redis has it.
    pub fn id(&self) -> String {
        scoped(self.owner.as_ref(), &self.key)
    }

    fn report(self, status: Status, outcome: Outcome, attempts: u32) -> Report {
        let Self {
            key,
            owner,
            actor,
            digest,
            target,
            vm,
            pool,
            action,
            dry_run,
            batch,
            metadata,
            client,
            ..
        } = self;
        let mut report = Report::new(key, digest, target, action, status);
        report.owner = owner;
        report.actor = actor;
        report.vm = vm;
        report.pool = pool;
        report.dry_run = dry_run;
        report.attempts = attempts;
        report.submitted_by = client;
        report.batch = batch;
        report.metadata = metadata;
        report.outcome = outcome;
        report
    }

    /// The job as it was a moment ago, when it was admitted.
    pub fn newly_admitted(self) -> JobView {
        let report = self.report(Status::Queued, Outcome::default(), 0);
        JobView {
            report,
            submitted_at: Timestamp::now(),
            sequence: None,
            runs: 1,
            ended_at: None,
            waiting: None,
            timeline: Vec::new(),
        }
    }

    /// A result for a job that Redis keeps no record of. Its id follows from what it says and from when its message
    /// was `published`, so that one which is delivered twice gets one result twice, and one sent again gets another.
    pub fn unrecorded_result(
        self,
        status: Status,
        outcome: Outcome,
        attempts: u32,
        published: Option<Millis>,
    ) -> Event {
        let id = format!("{}:{status}:{}", self.digest, serde_json::json!((&outcome, published)));
        let traceparent = self.traceparent.clone();
        let (mut report, now) = (self.report(status, outcome, attempts), Timestamp::now());
        report.submitted_at = Some(published.map_or(now, |time| time.timestamp().min(now)));
        let mut event = Event::new(event_id(&id), now, EventData::Job(Box::new(report)));
        event.traceparent = traceparent;
        event
    }
}

impl Snapshot {
    pub fn submitted(&self) -> Millis {
        self.submitted.unwrap_or(self.admitted)
    }

    /// From when on any wait was not the job's own wish.
    pub fn wanted_since(&self) -> Millis {
        self.submitted().max(self.released.max(self.not_before).unwrap_or_default())
    }

    /// Whether it asked to expire before it asked to run.
    pub fn had_no_time(&self) -> bool {
        self.status == Status::Expired && self.expires_at.is_some_and(|time| time <= self.wanted_since())
    }

    /// Whether an operator has brought this about, after an earlier result.
    pub fn was_reopened(&self) -> bool {
        self.retried_by.is_some() || self.resolved_by.is_some()
    }

    pub fn error_code(&self) -> Option<Code> {
        let failure = self.failure.as_ref().or(self.outcome.error.as_ref());
        failure.filter(|_| self.status != Status::Succeeded).map(|failure| failure.code)
    }

    pub fn report(&self) -> Report {
        let mut report = self.report_for_a_view();
        (report.submitted_at, report.step) = (Some(self.submitted().timestamp()), self.step.clone());
        report
    }

    /// A [`JobView`] has the time of submission itself.
    pub(super) fn report_for_a_view(&self) -> Report {
        let mut outcome = self.outcome.clone();
        if let Some(failure) = &self.failure {
            // What the earlier run did still holds. How it left the VM may not.
            let earlier = outcome.error.replace(failure.clone());
            (outcome.first_error, outcome.state) = (outcome.first_error.or(earlier), None);
        }
        // An operator has found that the call in doubt did take effect, and the job had no journal to go on from.
        if self.status == Status::Succeeded && outcome.error.take().is_some() {
            outcome.changed = true;
        }
        let mut report = self.head.clone().report(self.status, outcome, self.attempts);
        report.cancelled_by = self.cancelled_by.clone().filter(|_| self.status == Status::Cancelled);
        report.retried_by = self.retried_by.clone();
        report.resolved_by = self.resolved_by.clone();
        report
    }
}

impl Notice {
    /// `None` for a notice that is not an event.
    pub fn event(&self) -> Option<Event> {
        let (data, traceparent) = match &self.about {
            About::Job(job) => (EventData::Job(Box::new(job.report())), job.head.traceparent.clone()),
            About::Target(health) => (EventData::Target(health.clone()), None),
            About::Batch(status) => (EventData::Batch(status.clone()), None),
            About::Loss(loss) => (EventData::Redis(loss.clone().into()), None),
            About::Copy {} | About::Hold { .. } => return None,
        };
        let mut event = Event::new(event_id(&self.id), self.at.timestamp(), data);
        event.traceparent = traceparent;
        Some(event)
    }

    /// Whether a job may be waiting until the broker has this, to send a write.
    pub fn may_precede_a_write(&self) -> bool {
        matches!(&self.about, About::Copy {}) || matches!(&self.about, About::Job(job) if job.step.is_some())
    }

    /// The job, if the notice is its result.
    pub fn result(&self) -> Option<&Snapshot> {
        match &self.about {
            About::Job(job) if job.status.is_final() => Some(job),
            _ => None,
        }
    }
}

fn event_id(seed: &str) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, seed.as_bytes()).to_string()
}
