//! CloudEvents 1.0, in the structured JSON form.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Owner, Report, WorkerMetrics, spelling::display_as_serialized};

/// Something that happened to a job, a target, a batch, a worker or Redis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Event {
    /// Always `1.0`.
    pub specversion: String,
    /// An event that is delivered twice has the same id both times.
    pub id: String,
    /// `/vmjobs/<target>`, `/vmjobs/batches`, `/vmjobs/redis` or `/vmjobs/workers/<id>`.
    pub source: String,
    /// `vmjobs.job.<status>`, `vmjobs.job.step`, `vmjobs.target.<up or down>`, `vmjobs.batch.<state>`,
    /// `vmjobs.redis.recovered` or `vmjobs.worker.metrics`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The VM or pool of a job, or the name of what else the event is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// When it happened.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// The trace that the job was submitted in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// What happened.
    pub data: EventData,
}

/// The payload of an [`Event`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[non_exhaustive]
pub enum EventData {
    /// A job's progress or result.
    Job(Box<Report>),
    /// A target went down or came back.
    Target(TargetHealth),
    /// A batch paused, resumed, drained or was cancelled.
    Batch(BatchStatus),
    /// A worker's periodic figures.
    Worker(WorkerMetrics),
    /// Redis lost writes, and was recovered from RabbitMQ.
    Redis(RedisLoss),
    /// An event of a later release.
    Other(Value),
}

/// Whether workers can use a target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TargetHealth {
    /// The target.
    pub target: String,
    /// False while it cannot be reached, or refuses the credential.
    pub up: bool,
    /// Why it is down.
    #[serde(default)]
    pub reason: Option<String>,
}

/// How far a batch has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BatchStatus {
    /// The batch's id.
    pub batch: String,
    /// The owner of its jobs, whose id that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// Whether it is letting jobs run.
    pub state: BatchState,
    /// How many jobs it has admitted.
    pub total: u64,
    /// How many of them have not ended.
    pub unfinished: u64,
    /// How many have been let into their VM's line, or run.
    pub active: u64,
    /// How many succeeded.
    pub succeeded: u64,
    /// How many failed or are in doubt.
    pub failed: u64,
    /// How many were cancelled or expired.
    pub skipped: u64,
    /// Why it is paused.
    #[serde(default)]
    pub reason: Option<String>,
}

/// Whether a batch is letting jobs run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BatchState {
    /// Its jobs run, as many at once as it allows.
    Running,
    /// Too many jobs failed. The rest wait to be resumed or cancelled.
    Paused,
    /// Every job that it has admitted has ended.
    Drained,
    /// An operator ended it.
    Cancelled,
}

display_as_serialized!(BatchState);

/// Writes that Redis lost, as in a restore from a backup, and what was brought back from RabbitMQ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RedisLoss {
    /// When a worker noticed it.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub noticed_at: Timestamp,
    /// When the recovery ended. No job starts until it has.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub recovered_at: Option<Timestamp>,
    /// How many jobs, on all targets, got their result or their progress back.
    pub restored: u64,
    /// How many could not be accounted for, and ended in doubt.
    pub in_doubt: u64,
}

impl Event {
    /// The content type of an event's message.
    pub const CONTENT_TYPE: &str = "application/cloudevents+json";

    /// Wraps `data`, from which the source, type and subject follow.
    pub fn new(id: String, time: Timestamp, data: EventData) -> Self {
        let (source, subject) = match &data {
            EventData::Job(report) => (report.target.clone(), report.subject()),
            EventData::Target(health) => (health.target.clone(), Some(health.target.as_str())),
            EventData::Batch(status) => ("batches".into(), Some(status.batch.as_str())),
            EventData::Worker(metrics) => {
                (format!("workers/{}", metrics.worker), Some(metrics.worker.as_str()))
            }
            EventData::Redis(_) => ("redis".into(), None),
            EventData::Other(_) => (String::new(), None),
        };
        Self {
            specversion: "1.0".into(),
            id,
            source: format!("/vmjobs/{source}"),
            kind: format!("vmjobs.{}", data.topic()),
            subject: subject.map(String::from),
            time,
            traceparent: None,
            data,
        }
    }

    /// The job that the event is about.
    pub fn report(&self) -> Option<&Report> {
        match &self.data {
            EventData::Job(report) => Some(report),
            _ => None,
        }
    }

    /// The owner of the job or batch that the event is about.
    pub fn owner(&self) -> Option<&Owner> {
        match &self.data {
            EventData::Job(report) => report.owner.as_ref(),
            EventData::Batch(status) => status.owner.as_ref(),
            _ => None,
        }
    }

    /// The job's result, if the event is one.
    pub fn result(&self) -> Option<&Report> {
        self.report().filter(|report| report.status.is_final())
    }

    /// The key that the event is published under, such as `job.succeeded.lab`.
    pub fn routing_key(&self) -> String {
        let topic = self.data.topic();
        match &self.data {
            EventData::Job(report) if report.target.is_empty() => format!("{topic}.unknown"),
            EventData::Job(report) => format!("{topic}.{}", report.target),
            EventData::Target(health) => format!("{topic}.{}", health.target),
            EventData::Worker(metrics) => format!("{topic}.{}", metrics.worker),
            // A batch's id is free text, which a routing key cannot carry.
            EventData::Batch(_) | EventData::Redis(_) | EventData::Other(_) => topic,
        }
    }
}

impl EventData {
    fn topic(&self) -> String {
        match self {
            Self::Job(report) if report.step.is_some() => "job.step".into(),
            Self::Job(report) => format!("job.{}", report.status),
            Self::Target(health) => format!("target.{}", if health.up { "up" } else { "down" }),
            Self::Batch(status) => format!("batch.{}", status.state),
            Self::Worker(_) => "worker.metrics".into(),
            Self::Redis(_) => "redis.recovered".into(),
            Self::Other(_) => "other".into(),
        }
    }
}
