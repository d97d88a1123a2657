//! Reading jobs, targets, workers and batches for people.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use vmjobs_schemas::{
    Event, Job, Owner, Status,
    api::{
        BatchView, JobContext, JobPage, JobView, Moment, ServedTarget, TargetView, Waiting, WorkerState,
        WorkerView,
    },
};

use crate::{
    config::Profile,
    store::{
        client::Store,
        error::Error,
        notice::{Loss, Notice, Snapshot},
        scope::unscoped,
        script::{Request, Script},
        time::Millis,
    },
};

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
pub struct JobFilter {
    /// Jobs on any of these. `None` is every target.
    pub targets: Option<Vec<String>>,
    pub vm: Option<String>,
    pub status: Option<Status>,
    pub owner: Option<Owner>,
    /// This and `key` are [as Redis has them](crate::store::scoped).
    pub batch: Option<String>,
    pub key: Option<String>,
    pub client: Option<String>,
    /// Jobs that were first submitted at this time or later.
    pub since: Option<Millis>,
    /// The `next` of the page before.
    pub cursor: Option<u64>,
}

#[derive(Serialize)]
#[serde(tag = "view", rename_all = "snake_case")]
enum Inspect<'a> {
    Job {
        key: &'a str,
    },
    Jobs {
        #[serde(flatten)]
        filter: &'a JobFilter,
        limit: u32,
        /// All that there are.
        statuses: Vec<Status>,
    },
    Context {
        #[serde(flatten)]
        filter: &'a JobFilter,
    },
    Targets,
    Remains {
        name: &'a str,
    },
    Workers,
    Batch {
        id: &'a str,
    },
    Batches {
        #[serde(skip_serializing_if = "Option::is_none")]
        owner: Option<&'a Owner>,
        paused: bool,
        limit: u32,
    },
}

impl Request for Inspect<'_> {
    const SCRIPT: Script = Script::Inspect;
    type Reply = Found;
}

/// Each view fills its own fields.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Found {
    found: Option<StoredJob>,
    jobs: Vec<StoredJob>,
    cursor: Option<u64>,
    targets: Vec<StoredTarget>,
    batches: Vec<BatchView>,
    context: Option<StoredContext>,
    remains: (u64, u64),
    workers: Vec<StoredWorker>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredContext {
    dependants: Vec<String>,
    behind: Vec<String>,
    retry_refusal: Option<String>,
}

#[derive(Deserialize)]
struct StoredWorker {
    id: String,
    is_live: bool,
    profile: String,
    /// By target, why it is out.
    #[serde(default)]
    outs: BTreeMap<String, String>,
    running: u32,
    capacity: u32,
}

#[derive(Deserialize)]
struct StoredJob {
    snapshot: Snapshot,
    arrival: u64,
    runs: u32,
    ended: Option<Millis>,
    waiting: Option<Wait>,
    #[serde(default, deserialize_with = "timeline")]
    timeline: Vec<Moment>,
    result: Option<Notice>,
}

#[derive(Deserialize)]
struct StoredMoment(Millis, String, #[serde(default)] Option<String>, #[serde(default)] Option<String>);

fn timeline<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Moment>, D::Error> {
    let lines = String::deserialize(deserializer)?;
    let moment = |StoredMoment(at, what, detail, by)| Moment { at: at.timestamp(), what, detail, by };
    lines.lines().map(|line| serde_json::from_str(line).map(moment).map_err(D::Error::custom)).collect()
}

#[derive(Deserialize)]
struct Wait {
    reason: String,
    job: Option<String>,
    until: Option<Millis>,
    #[serde(default)]
    detail: String,
}

#[derive(Deserialize)]
struct StoredTarget {
    #[serde(flatten)]
    view: TargetView,
    oldest: Option<Millis>,
    throttled: Option<Millis>,
    loss: Option<Loss>,
}

impl Store {
    /// A job with its timeline and, if it has ended, its result as it was published.
    pub async fn job(&self, key: &str) -> Result<Option<(JobView, Option<Event>)>, Error> {
        let _turn = self.inspections.jobs.acquire().await;
        let found = self.ask(&Inspect::Job { key }).await?.found;
        Ok(found.map(|mut job| {
            let result = job.result.take().and_then(|notice| notice.event());
            (job.into(), result)
        }))
    }

    /// A job as it was submitted, without its secrets, unless Redis no longer keeps that.
    pub async fn submitted(&self, key: &str) -> Result<Option<Job>, Error> {
        #[derive(Serialize)]
        #[serde(tag = "view", rename = "body")]
        struct Body<'a> {
            key: &'a str,
        }
        impl Request for Body<'_> {
            const SCRIPT: Script = Script::Inspect;
            type Reply = bool;
        }
        let _turn = self.inspections.jobs.acquire().await;
        let texts = self.run(&Body { key }, &[]).await?.texts;
        Ok(texts.first().and_then(|body| Job::from_json(body.as_bytes()).ok()))
    }

    /// Of the job with the filter's `key`. Other jobs are named only if they match the rest of the filter.
    pub async fn context(&self, filter: &JobFilter) -> Result<JobContext, Error> {
        let job = self.submitted(filter.key.as_deref().unwrap_or_default()).await?;
        let _turn = self.inspections.jobs.acquire().await;
        let StoredContext { dependants, behind, retry_refusal } =
            self.ask(&Inspect::Context { filter }).await?.context.unwrap_or_default();
        Ok(JobContext { job: job.map(|job| serde_json::json!(job)), dependants, behind, retry_refusal })
    }

    /// Up to `limit` jobs, which must be at least 1.
    pub async fn jobs(&self, filter: &JobFilter, limit: u32) -> Result<JobPage, Error> {
        let statuses = [Status::PROGRESS, Status::FINAL].concat();
        let _turn = self.inspections.pages.acquire().await;
        let found = self.ask(&Inspect::Jobs { filter, limit, statuses }).await?;
        let next = found.cursor.map(|cursor| cursor.to_string());
        Ok(JobPage { jobs: found.jobs.into_iter().map(Into::into).collect(), next })
    }

    /// Every target that any worker has registered.
    pub async fn targets(&self) -> Result<Vec<TargetView>, Error> {
        let view = |target: StoredTarget| TargetView {
            oldest_job_at: target.oldest.map(Millis::timestamp),
            throttled_until: target.throttled.map(Millis::timestamp),
            redis_loss: target.loss.map(Into::into),
            ..target.view
        };
        Ok(self.ask(&Inspect::Targets).await?.targets.into_iter().map(view).collect())
    }

    /// How many jobs of a target, registered or not, have yet to end, and how many are in doubt.
    pub(super) async fn remains(&self, name: &str) -> Result<(u64, u64), Error> {
        Ok(self.ask(&Inspect::Remains { name }).await?.remains)
    }

    /// By id.
    pub async fn workers(&self) -> Result<Vec<WorkerView>, Error> {
        let workers = self.ask(&Inspect::Workers).await?.workers;
        let mut workers: Vec<WorkerView> = workers.into_iter().map(Into::into).collect();
        workers.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(workers)
    }

    pub async fn batch(&self, id: &str) -> Result<Option<BatchView>, Error> {
        Ok(self.ask(&Inspect::Batch { id }).await?.batches.pop())
    }

    /// The batches that changed last, of one owner or of all. `limit` must be at least 1.
    pub async fn batches(&self, owner: Option<&Owner>, limit: u32) -> Result<Vec<BatchView>, Error> {
        Ok(self.ask(&Inspect::Batches { owner, paused: false, limit }).await?.batches)
    }

    /// Likewise, of those that are paused.
    pub async fn paused_batches(&self, owner: Option<&Owner>, limit: u32) -> Result<Vec<BatchView>, Error> {
        Ok(self.ask(&Inspect::Batches { owner, paused: true, limit }).await?.batches)
    }
}

impl From<StoredWorker> for WorkerView {
    fn from(StoredWorker { id, is_live, profile, mut outs, running, capacity }: StoredWorker) -> Self {
        let profile: Profile = serde_json::from_str(&profile).unwrap_or_default();
        let target = |name: &String| ServedTarget { name: name.clone(), out: outs.remove(name) };
        Self {
            id,
            state: if is_live { WorkerState::Live } else { WorkerState::Silent },
            running,
            capacity,
            targets: profile.target_names().map(target).collect(),
            version: profile.version,
        }
    }
}

impl From<StoredJob> for JobView {
    fn from(job: StoredJob) -> Self {
        Self {
            report: job.snapshot.report_for_a_view(),
            submitted_at: job.snapshot.submitted().timestamp(),
            sequence: Some(job.arrival),
            runs: job.runs,
            ended_at: job.ended.map(Millis::timestamp),
            waiting: job.waiting.map(|wait| wait.explained(&job.snapshot)),
            timeline: job.timeline,
        }
    }
}

impl Wait {
    fn explained(self, snapshot: &Snapshot) -> Waiting {
        let until = self.until.map(Millis::timestamp);
        let time = until.map_or("further notice".into(), |until| format!("{until:.0}"));
        let owner = &snapshot.head.owner;
        let awaited =
            self.job.as_deref().map(unscoped).filter(|(theirs, _)| owner.is_none() || theirs == owner);
        let job = match &awaited {
            Some((Some(theirs), key)) if owner.is_none() => format!("{key} of owner {theirs}"),
            Some((_, key)) => (*key).into(),
            None => "another job".into(),
        };
        let detail = &self.detail;
        let (target, batch) = (&snapshot.head.target, snapshot.head.batch.as_deref().unwrap_or_default());
        let message = match self.reason.as_str() {
            "not_before" => format!("it is scheduled for {time}"),
            "after" if detail == "in_doubt" => format!("{job} has to succeed first, and is in doubt"),
            "after" => format!("{job} has to succeed first"),
            "window" => format!("{target} is outside its maintenance windows until {time}"),
            "batch_paused" => format!("batch {batch} is paused: {detail}"),
            "batch_full" if !detail.is_empty() => {
                format!("batch {batch} is waiting for its canary, {detail}")
            }
            "batch_full" => format!("batch {batch} is running as many jobs as it may"),
            "job_in_doubt" => format!("{job} is in doubt, and holds this VM until it is resolved"),
            "job_ahead" => format!("{job} is ahead of it on this VM"),
            "vm_locked" => format!("{job} is working on this VM under another name"),
            "platform" => detail.clone(),
            "backoff" => format!("attempt {} failed; the next is at {time}", snapshot.attempts),
            "recovering" if until.is_none() => "Redis is being checked against RabbitMQ, or recovered".into(),
            "recovering" => format!("Redis lost its data, and no job starts until {time}"),
            "target_down" => format!("{target} is down: {detail}"),
            "target_paused" => format!("{target} was paused by {detail}"),
            "throttled" => format!("{target} asked for no requests until {time}"),
            "no_slot" => format!("all {detail} slots of {target} are in use"),
            "node_full" => format!("{detail} has as many slots of {target} as one node may"),
            "rate_limit" => format!("{target} is starting jobs as fast as its rate_limit allows"),
            _ => format!("it is ready, and no worker for {target} has taken it yet"),
        };
        let (job_owner, job) = awaited.map_or((None, None), |(owner, key)| (owner, Some(key.into())));
        Waiting { reason: self.reason, message, job, job_owner, until }
    }
}
