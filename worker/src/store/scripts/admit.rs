//! Taking jobs in, in the order in which they came.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vmjobs_schemas::{Action, Batch, Code, EarlierSnapshot, Failure, Job, Outcome, Priority};

use crate::store::{
    client::Store,
    copy::{self, HeldCopy},
    error::Error,
    load,
    notice::{Head, Notice, Origin, Reply},
    scope::scoped,
    script::{Request, Script, encode},
    time::Millis,
};

/// So much keeps Redis from others for about ten milliseconds.
const WORK_OF_A_SCRIPT: usize = 256;

/// A valid job, on its way in.
#[derive(Clone, Debug)]
pub struct Incoming {
    pub job: Job,
    pub head: Head,
    /// What tells a duplicate from a conflict. Unlike the head's digest, it covers the job's secrets.
    pub fingerprint: String,
    pub origin: Origin,
    /// When its message was published, by the sender's clock.
    pub published: Option<Millis>,
    /// The broker has delivered this message before.
    pub redelivered: bool,
    /// It is a held copy that Redis has never heard of.
    pub lost: bool,
    /// The only targets whose jobs and batches it may refer to. `None` is every target.
    pub visible: Option<Vec<String>>,
    /// The only actions that a batch may have, for it to join that batch. `None` is every action.
    pub permitted: Option<Vec<String>>,
    /// Why it is refused, unless its key is known.
    pub refusal: Option<Failure>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Admission {
    Admitted,
    /// The job is known, and has not ended.
    Duplicate,
    /// It may have run before Redis lost its data, so it has been recorded as in doubt.
    Lost,
    /// The job has ended with this result.
    Replay(Notice),
    /// The key belongs to this other job, whose secrets are gone if it has succeeded. It may be left out if it is large.
    Conflict(String),
    Refused(Failure),
}

#[derive(Serialize)]
struct Admit<'a> {
    epoch: &'a str,
    jobs: Vec<Candidate<'a>>,
    /// The outcome for a job that Redis has forgotten.
    state_lost: String,
    /// The message of that refusal.
    redis_full: String,
}

impl Request for Admit<'_> {
    const SCRIPT: Script = Script::Admit;
    type Reply = Vec<Admission>;
}

/// What `admit.lua` needs to know of a job.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    bool => #[serde(skip_serializing_if = "std::ops::Not::not")],
)]
#[derive(Serialize)]
struct Candidate<'a> {
    key: String,
    /// The fingerprint, under the name that it has had in Redis since release 1.
    digest: &'a str,
    target: &'a str,
    subject: &'a str,
    action: Action,
    weight: Option<usize>,
    #[serde(flatten)]
    traits: Traits,
    reads: bool,
    earlier_snapshots: Option<Vec<Value>>,
    dry_run: bool,
    bulk: bool,
    windowed: bool,
    risky: bool,
    published: Option<Millis>,
    not_before: Option<Millis>,
    expires_at: Option<Millis>,
    after: Option<Vec<String>>,
    batch: Option<Value>,
    client: Option<&'a str>,
    reply: Option<&'a Reply>,
    redelivered: bool,
    lost: bool,
    visible: Option<&'a [String]>,
    permitted: Option<&'a [String]>,
    refusal: Option<&'a Failure>,
}

/// What decides which VM a job may have, and when. `lib/state.lua` says what each means.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    bool => #[serde(skip_serializing_if = "std::ops::Not::not")],
)]
#[derive(Serialize)]
pub(super) struct Traits {
    alias: Option<String>,
    makes: bool,
    snapshots: bool,
    destroys: bool,
    pins: bool,
}

impl Traits {
    pub(super) fn of(job: &Job) -> Self {
        Self {
            alias: job.alias().map(String::from),
            makes: job.may_make_vm() || job.action == Action::Restore,
            snapshots: job.takes_snapshot(),
            destroys: job.destroys_data(),
            pins: job.may_do_harm() && job.expect.uid.is_none(),
        }
    }
}

impl Incoming {
    pub fn new(job: Job, origin: Origin) -> Self {
        let (head, fingerprint) = (Head::of(&job, &origin), job.fingerprint());
        Self {
            head,
            fingerprint,
            job,
            origin,
            published: None,
            redelivered: false,
            lost: false,
            visible: None,
            permitted: None,
            refusal: None,
        }
    }

    pub fn state_lost() -> Failure {
        let advice = "Redis lost its record of this job, so it may or may not have run; look at the VM";
        Failure::new(Code::StateLost, advice)
    }

    pub fn redis_full() -> Failure {
        Failure::new(Code::BacklogFull, "Redis is nearly out of memory; submit this job later")
    }

    /// Each job that it names has to be read, and may have to be saved.
    fn work(&self) -> usize {
        4 + self.job.after.len() + self.job.guard.snapshots.len()
    }

    fn candidate(&self, body: &str) -> Candidate<'_> {
        let job = &self.job;
        let bulk = job.priority == Priority::Bulk;
        let id = |name: &str| scoped(job.owner.as_ref(), name);
        let snapshot = |earlier: &EarlierSnapshot| json!({"key": id(&earlier.key), "vm": earlier.vm});
        let batch = |batch: &Batch| {
            let mut settings = json!(batch);
            settings["id"] = id(&batch.id).into();
            settings
        };
        Candidate {
            key: self.head.id(),
            digest: &self.fingerprint,
            target: &self.head.target,
            subject: job.subject(),
            action: job.action,
            weight: load::weight(body),
            traits: Traits::of(job),
            reads: job.only_reads(),
            earlier_snapshots: (!job.guard.snapshots.is_empty())
                .then(|| job.guard.snapshots.iter().map(snapshot).collect()),
            dry_run: job.dry_run,
            bulk,
            windowed: bulk && job.permits_interruption() && !job.only_reads(),
            risky: job.batch.is_some() && job.may_do_harm(),
            published: self.published,
            not_before: job.not_before.map(Millis::from),
            expires_at: job.expires_at.map(Millis::from),
            after: (!job.after.is_empty()).then(|| job.after.iter().map(|key| id(key)).collect()),
            batch: job.batch.as_ref().map(batch),
            client: self.origin.client.as_deref(),
            reply: self.origin.reply.as_ref(),
            redelivered: self.redelivered,
            lost: self.lost,
            visible: self.visible.as_deref(),
            permitted: self.permitted.as_deref(),
            refusal: self.refusal.as_ref(),
        }
    }
}

impl Store {
    /// Admits `jobs` in order, unless Redis is no longer in `epoch`. The broker must have the copies before it lets
    /// go of the jobs' messages. After an error some may have been admitted, as after a lost reply.
    pub async fn admit(
        &self,
        epoch: &str,
        jobs: &[&Incoming],
    ) -> Result<(Vec<Admission>, Vec<HeldCopy>), Error> {
        let (mut admissions, mut copies, mut rest) = (Vec::new(), Vec::new(), jobs);
        while !rest.is_empty() {
            let mut work = 0;
            let fits = |incoming: &&&Incoming| {
                let has_room = work < WORK_OF_A_SCRIPT;
                work += incoming.work();
                has_room
            };
            let (part, others) = rest.split_at(rest.iter().take_while(fits).count());
            let (answers, held) = self.admit_at_once(epoch, part).await?;
            admissions.extend(answers);
            copies.extend(held);
            rest = others;
        }
        Ok((admissions, copies))
    }

    async fn admit_at_once(
        &self,
        epoch: &str,
        jobs: &[&Incoming],
    ) -> Result<(Vec<Admission>, Vec<HeldCopy>), Error> {
        let texts = jobs.iter().flat_map(|Incoming { head, job, .. }| {
            [encode(head), job.to_json(), job.redacted().map(|job| job.to_json()).unwrap_or_default()]
        });
        let texts: Vec<_> = texts.collect();
        let request = Admit {
            epoch,
            jobs: jobs.iter().zip(texts.chunks(3)).map(|(job, texts)| job.candidate(&texts[1])).collect(),
            state_lost: encode(&Outcome::from(Incoming::state_lost())),
            redis_full: Incoming::redis_full().message,
        };
        let ran = self.run(&request, &texts).await?;
        Ok((ran.reply, copy::parse_all(&ran.texts)?))
    }
}
