//! Runs one job until it ends or has to wait.

mod locking;
mod planning;
mod result;
mod step;

use std::time::Duration;

use serde_json::Value;
use vmjobs_schemas::{Code, Failure, Job, Outcome, Status};

pub use self::result::give_up;
use crate::{Fault, Interrupted, Journal, Order, Pin, Planned, Platform, Record, View, record::Restart};

/// How patient the engine is.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How late an unanswered request may still take effect.
    pub settle: Duration,
    /// How often a job is tried before a passing error fails it.
    pub max_attempts: u32,
    /// How long one task is followed before the job ends `in_doubt`.
    pub task_timeout: Duration,
}

/// What the host does with the job next. The record is saved unless the job is finished.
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
    },
    /// Run it again after a backoff.
    Retry {
        /// The passing error.
        failure: Failure,
        /// How many attempts have failed.
        attempts: u32,
        /// How long the platform asked to be left alone.
        throttle: Option<Duration>,
    },
    /// Run it again when the target answers a ping.
    TargetDown(Failure),
    /// Run it again when the job that holds this native id has ended.
    Blocked(String),
    /// Leave it to another worker.
    Interrupted,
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
    let record = record.unwrap_or_else(|| Record::new(journal.now()));
    // Made outside the future, which would otherwise have room for the record twice.
    let mut run = Run {
        platform,
        job,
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
        loop {
            let next = match run.advance().await {
                Ok(()) => continue,
                Err(Halt::Next(next)) => Some(next),
                Err(Halt::Fault(fault)) => run.absorb(fault).await.err(),
            };
            match next {
                None => {}
                Some(next @ Next::Finish { .. }) => return next,
                Some(_) if run.unsaved && run.save().await.is_err() => return Next::Interrupted,
                Some(next) => return next,
            }
        }
    }
}

struct Run<'a> {
    platform: &'a dyn Platform,
    job: &'a Job,
    journal: &'a dyn Journal,
    policy: Policy,
    record: Record,
    /// The latest observation, unless something has been written since.
    view: Option<Option<View>>,
    /// Whether the VM has been seen to be the pinned one since the job last lay idle.
    verified: bool,
    /// How often in a row somebody else's write has come between an observation and ours.
    conflicts: u32,
    /// The VM that the plan is for, while the job does not hold its lock.
    unlocked: Option<Pin>,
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
    /// Does the one most urgent thing.
    async fn advance(&mut self) -> Result<(), Halt> {
        if self.record.intent.is_some() {
            return self.follow().await;
        }
        let work_left = !self.record.todo.is_empty() || self.record.replan;
        if work_left && !self.record.is_restarting() && self.obey() {
            return Ok(());
        }
        if !self.record.todo.is_empty() {
            return if self.verified { self.send().await } else { self.verify().await };
        }
        if self.record.replan {
            return self.plan().await;
        }
        if let Restart::Owed { step } = &self.record.restart {
            self.record.todo.push_back(Planned::<Value>::new(step.clone(), "start again"));
            self.record.restart = Restart::Underway { failed_attempts_before: self.record.failed_attempts };
            return Ok(());
        }
        Err(Halt::Next(self.conclude().await?))
    }

    async fn save(&mut self) -> Result<(), Interrupted> {
        self.journal.save(&self.record).await?;
        self.unsaved = false;
        Ok(())
    }

    /// The ending that a standing order calls for, if it applies to this job.
    fn ordered_ending(&self) -> Option<(Status, Failure)> {
        match self.journal.order()? {
            Order::Cancel => {
                Some((Status::Cancelled, Failure::new(Code::Cancelled, "cancelled by an operator")))
            }
            Order::Abandon(failure) => Some((Status::Failed, failure)),
            Order::Expire if self.record.has_written() => None,
            Order::Expire => Some((
                Status::Expired,
                Failure::new(Code::Expired, "the job had not started by its deadline"),
            )),
        }
    }

    fn obey(&mut self) -> bool {
        self.ordered_ending().map(|(status, failure)| self.end(status, failure)).is_some()
    }

    /// Drops the rest of the plan. A VM that the job stopped is still started again.
    fn end(&mut self, status: Status, failure: Failure) {
        let record = &mut self.record;
        if record.is_restarting() {
            record.restart = Restart::NotOwed;
            record.warnings.push(format!("the job stopped the VM and could not start it again: {failure}"));
        }
        record.todo.clear();
        record.replan = false;
        record.token = uuid::Uuid::new_v4();
        // The first cause is the one to report, unless a later one leaves a write in doubt.
        if record.ending.as_ref().is_none_or(|(first, _)| status == Status::InDoubt && *first != status) {
            record.ending = Some((status, failure));
        }
    }

    /// Decides what a fault means for the job, given that no write is unaccounted for.
    async fn absorb(&mut self, fault: Fault) -> Result<(), Next> {
        const MOST_CONFLICTS: u32 = 20;
        let (failure, throttle) = match fault {
            Fault::Permanent(failure) => {
                self.end(Status::Failed, failure);
                return Ok(());
            }
            Fault::Stale(_) if self.conflicts < MOST_CONFLICTS => {
                self.conflicts += 1;
                self.discard_plan();
                // Random, or jobs that share an object would collide again in step.
                let pause = fastrand::u64(..20 * u64::from(self.conflicts));
                return Ok(self.journal.sleep(Duration::from_millis(pause)).await?);
            }
            Fault::Stale(failure) => {
                self.discard_plan();
                (failure, None)
            }
            Fault::Down(failure) | Fault::Unanswered(failure) => {
                self.confirm_target_is_up().await?;
                (failure, None)
            }
            Fault::Transient(failure) => (failure, None),
            Fault::Throttled(failure, length) => (failure, Some(length)),
        };
        if self.is_last_attempt() {
            self.end(Status::Failed, failure);
            return Ok(());
        }
        self.record.failed_attempts += 1;
        self.save().await?;
        Err(Next::Retry {
            failure: self.without_secrets(failure),
            attempts: self.record.failed_attempts,
            throttle,
        })
    }

    fn is_last_attempt(&self) -> bool {
        let spent_before = match self.record.restart {
            Restart::Underway { failed_attempts_before } => failed_attempts_before,
            _ => 0,
        };
        self.record.attempt() - spent_before >= self.policy.max_attempts
    }

    fn discard_plan(&mut self) {
        self.record.token = uuid::Uuid::new_v4();
        if self.record.ending.is_none() && !self.record.is_restarting() {
            self.record.todo.clear();
            self.record.replan = true;
        }
    }

    /// One node or one route that fails is the job's trouble. Only a failed ping is the target's.
    async fn confirm_target_is_up(&mut self) -> Result<(), Next> {
        match self.platform.ping().await {
            Ok(()) | Err(Fault::Throttled(..)) => Ok(()),
            Err(fault) => {
                self.save().await?;
                Err(Next::TargetDown(fault.failure().clone()))
            }
        }
    }
}

/// Short at first, then so long that the end of a wait is noticed within a tenth of its length.
fn poll_interval(waited: Duration) -> Duration {
    (waited / 12).clamp(Duration::from_millis(75), Duration::from_secs(30))
}
