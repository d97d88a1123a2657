//! Taking jobs in, and checking the broker's copies against what Redis knows.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vmjobs_schemas::{Batch, Code, Failure, Job, Key, Outcome, Priority};

use super::{
    Error, FORMAT, Head, Millis, Notice, Origin, Store,
    caller::{encode, without_nulls},
    scripts,
};

/// A valid job, on its way in.
#[derive(Clone, Debug)]
pub struct Incoming {
    pub job: Job,
    pub head: Head,
    pub origin: Origin,
    /// The broker has delivered this message before.
    pub redelivered: bool,
    /// It is a held copy that Redis has never heard of.
    pub lost: bool,
    /// The only targets whose jobs and batches it may refer to. `None` is every target.
    pub visible: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Admitted,
    /// The job is known, and has not ended.
    Duplicate,
    /// It may have run before Redis lost its data, so it has been recorded as in doubt.
    Lost,
    /// The job has ended with this result.
    Replay(Notice),
    /// The key belongs to this other job.
    Conflict(String),
    Refused(Failure),
}

/// What the broker keeps beside a job's body in the hold queue. It is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldCopy {
    pub v: u32,
    pub key: Key,
    pub digest: String,
    pub epoch: String,
    pub admitted: Millis,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audited {
    /// Its result is out.
    Done,
    Unfinished,
    /// Redis has never heard of it.
    Lost,
}

#[derive(Serialize)]
struct AdmitArgs<'a> {
    epoch: &'a str,
    jobs: Vec<JobArgs<'a>>,
    state_lost: String,
}

/// What `admit.lua` needs to know of a job.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    bool => #[serde(skip_serializing_if = "std::ops::Not::not")],
)]
#[derive(Serialize)]
struct JobArgs<'a> {
    v: u32,
    key: &'a Key,
    digest: &'a str,
    target: &'a str,
    subject: &'a str,
    reads: bool,
    bulk: bool,
    windowed: bool,
    not_before: Option<Millis>,
    expires_at: Option<Millis>,
    after: Option<&'a [Key]>,
    batch: Option<&'a Batch>,
    client: Option<&'a str>,
    reply: Option<Value>,
    redelivered: bool,
    lost: bool,
    visible: Option<&'a [String]>,
}

impl Incoming {
    pub fn new(job: Job, origin: Origin) -> Self {
        Self { head: Head::of(&job, &origin), job, origin, redelivered: false, lost: false, visible: None }
    }

    pub fn state_lost() -> Failure {
        let advice = "Redis lost its record of this job, so it may or may not have run; look at the VM";
        Failure::new(Code::StateLost, advice)
    }

    fn to_args(&self) -> JobArgs<'_> {
        let job = &self.job;
        let bulk = job.priority == Priority::Bulk;
        JobArgs {
            v: FORMAT,
            key: &job.key,
            digest: &self.head.digest,
            target: &self.head.target,
            subject: job.subject(),
            reads: job.only_reads(),
            bulk,
            windowed: bulk && job.permits_interruption() && !job.only_reads(),
            not_before: job.not_before.map(Millis::from),
            expires_at: job.expires_at.map(Millis::from),
            after: (!job.after.is_empty()).then_some(&job.after),
            batch: job.batch.as_ref(),
            client: self.origin.client.as_deref(),
            reply: self.origin.reply.as_ref().map(|reply| without_nulls(json!(reply))),
            redelivered: self.redelivered,
            lost: self.lost,
            visible: self.visible.as_deref(),
        }
    }
}

impl HeldCopy {
    pub fn new(head: &Head, origin: Origin, epoch: &str, admitted: Millis) -> Self {
        Self {
            v: FORMAT,
            key: head.key.clone(),
            digest: head.digest.clone(),
            epoch: epoch.into(),
            admitted,
            origin,
        }
    }
}

impl Store {
    /// Admits `jobs` in order, in one round trip, unless Redis is no longer in `epoch`.
    pub async fn admit(&self, epoch: &str, jobs: &[&Incoming]) -> Result<(Vec<Verdict>, Millis), Error> {
        if jobs.is_empty() {
            return Ok((Vec::new(), Millis(0)));
        }
        let args = AdmitArgs {
            epoch,
            jobs: jobs.iter().map(|incoming| incoming.to_args()).collect(),
            state_lost: encode(&Outcome::from(Incoming::state_lost())),
        };
        let texts: Vec<_> =
            jobs.iter().flat_map(|incoming| [encode(&incoming.head), incoming.job.to_json()]).collect();
        let answer = self.caller.call(&scripts::ADMIT, &encode(&args), &texts).await?;
        Ok((answer.result, answer.now))
    }

    pub async fn audit(&self, copies: &[&HeldCopy]) -> Result<Vec<Audited>, Error> {
        if copies.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.call(&scripts::AUDIT, json!({"copies": copies})).await?.result)
    }
}
