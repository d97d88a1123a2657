//! Runs one job until it ends or has to wait. This is all of the engine's I/O.

mod end;
mod faults;
mod health;
mod identify;
mod lock;
mod owner;
mod plan;
mod read;
mod remedy;
mod rewrite;
mod room;
mod wait;
mod write;

use std::time::Duration;

use jiff::Timestamp;
use vmjobs_schemas::{Failure, Job, Outcome, Status};

use self::health::Forecast;
pub use self::{
    end::{abandon, give_up},
    identify::{Look, identify, look},
};
use crate::{
    driver::{Fault, Pin, Platform, View},
    identity::Identity,
    journal::{Interrupted, Journal},
    outcome::{self, After},
    record::{Phase, Record, Reopened, ReopenedBy},
    rules::Rules,
    secrets,
    tenancy::hide_others,
    trace::Trace,
};

/// How patient the engine is.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How late an unanswered request may still take effect.
    pub settle: Duration,
    /// How often a job is tried before a transient error fails it.
    pub max_attempts: u32,
    /// How long one task is followed before the job ends `in_doubt`, and how long a job waits before it fails.
    pub task_timeout: Duration,
}

/// What the host does with the job next. The record is saved, unless the job has succeeded.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// Store the result.
    Finish {
        /// A final status.
        status: Status,
        /// What was done.
        outcome: Box<Outcome>,
        /// How many attempts it took.
        attempts: u32,
        /// For the VM's history.
        trace: Box<Trace>,
    },
    /// Run it again after a backoff.
    Retry {
        /// The transient error.
        failure: Failure,
        /// How many attempts have failed.
        attempts: u32,
        /// How long the platform asked to be left alone.
        throttle: Option<Duration>,
    },
    /// Run it again after a while. This is no attempt, and the job needs no slot meanwhile unless its record
    /// [occupies the platform](Record::occupies_platform).
    Wait {
        /// What it waits for.
        reason: String,
        /// When to look again.
        delay: Duration,
    },
    /// Run it again on a worker whose ping the target answers.
    TargetDown(Failure),
    /// It was not given the VM with this native id. Run it again when it may be.
    Blocked(String),
    /// Leave it to another worker.
    Interrupted,
}

impl Next {
    /// Everything that the engine tells its host passes through here.
    fn without_secrets(mut self, job: &Job) -> Self {
        match &mut self {
            Self::Finish { outcome, .. } => {
                secrets::hide_in_outcome(job, outcome);
                if job.owner.is_some() {
                    hide_others(outcome);
                }
            }
            Self::Retry { failure, .. } | Self::TargetDown(failure) => secrets::hide_in_failure(job, failure),
            Self::Wait { reason, .. } => secrets::hide_in_message(job, reason),
            Self::Blocked(_) | Self::Interrupted => {}
        }
        self
    }
}

/// Takes `job` from `record`, or from the start, as far as it can go now.
///
/// Safe to drop at any await: the journal then holds all that the next call needs.
pub fn run<'a>(
    platform: &'a dyn Platform,
    job: &'a Job,
    record: Option<Record>,
    journal: &'a dyn Journal,
    policy: Policy,
) -> impl Future<Output = Next> + Send + 'a {
    run_under(Rules::default(), platform, job, record, journal, policy)
}

/// Like [`run`], on a target that has its own rules. `job` has been [prepared](Rules::prepared).
pub fn run_under<'a>(
    rules: Rules<'a>,
    platform: &'a dyn Platform,
    job: &'a Job,
    record: Option<Record>,
    journal: &'a dyn Journal,
    policy: Policy,
) -> impl Future<Output = Next> + Send + 'a {
    // Made outside the future, which would otherwise have room for the record twice.
    let record = open(job, record, journal.reopened(), journal.now());
    let mut run = Run {
        rules,
        platform,
        submitted: job,
        job,
        must_rewrite: rewrite::is_needed(&record),
        forecast: None,
        demand: None,
        journal,
        policy,
        record,
        view: None,
        verified: false,
        conflicts: 0,
        unlocked: None,
        unsaved: false,
    };
    async move {
        let next = match run.go_on().await {
            Some(next) => next,
            None => Box::pin(run.go_on_rewritten()).await,
        };
        next.without_secrets(job)
    }
}

/// The record to go on from, given what an operator has done since it was stored.
fn open(job: &Job, record: Option<Record>, reopened: Option<Reopened>, now: Timestamp) -> Record {
    let count = reopened.map_or(0, |reopened| reopened.count);
    let mut record = match (record, reopened.map(|reopened| reopened.by)) {
        (None, Some(ReopenedBy::Resolve)) => Record { phase: Phase::Vouched, ..Record::new(now) },
        (None, _) => Record::new(now),
        (Some(record), Some(ReopenedBy::Resolve)) if record.reopenings < count => record.resolved(),
        (Some(mut record), Some(ReopenedBy::Retry)) if record.reopenings < count => {
            record.give_up_intent();
            let reported = record.reported.take().map(|reported| *reported);
            let past = reported.unwrap_or_else(|| outcome::past(job, &record, After::Unread));
            record.retried(past, now)
        }
        (Some(record), _) => record,
    };
    // Until it writes, a job may be sent back to wait at a gate. It loses its lock there, and only a reopened one keeps its journal.
    record.locked &= count == 0 || record.has_written();
    record.reopenings = count;
    // The VM may have been given another boot disk meanwhile.
    if !record.has_written() && !record.resending {
        record.boot_slot = None;
        record.avoided.clear();
        // And its guest may have changed. Only what an earlier run has found still counts.
        record.check.take_if(|_| record.past.is_none());
    }
    record
}

struct Run<'a> {
    rules: Rules<'a>,
    platform: &'a dyn Platform,
    submitted: &'a Job,
    /// The same, unless it has been [rewritten](rewrite).
    job: &'a Job,
    must_rewrite: bool,
    /// From the latest rehearsal, until the first steps are queued.
    forecast: Option<Forecast>,
    /// Likewise.
    demand: Option<Box<room::Demand>>,
    journal: &'a dyn Journal,
    policy: Policy,
    record: Record,
    /// The latest read of the job's VM, unless something has been written since.
    view: Option<Option<Box<View>>>,
    /// Whether the VM has been seen to be the pinned one since the job last lay idle.
    verified: bool,
    /// How often in a row somebody else's write has come between a read and ours.
    conflicts: u32,
    /// The VM that the plan is for, while the job does not hold its lock.
    unlocked: Option<(Pin, Identity)>,
    /// Whether the journal may not know yet that the last step is done.
    unsaved: bool,
}

/// Why [`Run::advance`] could not simply go on.
enum Halt {
    Fault(Fault),
    Next(Next),
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Fault(Fault::Permanent(failure))
    }
}

impl From<Next> for Halt {
    fn from(next: Next) -> Self {
        Self::Next(next)
    }
}

impl From<Interrupted> for Halt {
    fn from(_: Interrupted) -> Self {
        Self::Next(Next::Interrupted)
    }
}

impl From<Interrupted> for Next {
    fn from(_: Interrupted) -> Self {
        Self::Interrupted
    }
}

impl Run<'_> {
    /// Goes as far as it can, or until the job has to be rewritten.
    async fn go_on(&mut self) -> Option<Next> {
        while !self.must_rewrite {
            let next = match self.advance().await {
                Ok(()) => continue,
                Err(Halt::Next(next)) => Some(next),
                Err(Halt::Fault(fault)) => self.absorb(fault).await.err(),
            };
            match next {
                None => {}
                Some(Next::Finish { .. }) => return next,
                Some(_) if self.unsaved && self.save().await.is_err() => return Some(Next::Interrupted),
                Some(_) => return next,
            }
        }
        None
    }

    /// Accounts for the write in flight, or sends the next step, or works out what that is.
    async fn advance(&mut self) -> Result<(), Halt> {
        if self.record.intent.is_some() {
            return self.follow().await;
        }
        if !self.record.todo.is_empty() {
            return match self.obey() {
                true => Ok(()),
                false if self.verified => self.send().await,
                false => self.verify().await,
            };
        }
        match self.record.phase {
            Phase::Applying => self.plan().await.map_err(|halt| self.blame_capacity(halt)),
            Phase::Awaiting => self.await_condition().await,
            // These are rare, and every job's future would have room for them.
            Phase::Reverting { .. } => Box::pin(self.revert()).await,
            Phase::Unwinding { .. } => Box::pin(self.unwind()).await,
            Phase::Reporting { .. } | Phase::Vouched => Box::pin(self.report()).await,
        }
    }

    async fn save(&mut self) -> Result<(), Interrupted> {
        self.journal.save(&self.record).await?;
        self.unsaved = false;
        Ok(())
    }

    fn since(&self, earlier: Timestamp) -> Duration {
        between(earlier, self.journal.now())
    }
}

fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// The longest that a job goes without asking, whatever the platform says, while its VM may be off because of it.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Short at first, then so long that the end of a wait is noticed within a tenth of its length.
fn poll_interval(waited: Duration) -> Duration {
    (waited / 12).clamp(Duration::from_millis(75), LONGEST_PAUSE)
}
