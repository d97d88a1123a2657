//! Runs one claimed job in the engine, and tells Redis what came of it. A panic ends that run and no other.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use vmjobs_engine::{Next, Platform, Record, ReopenedBy};
use vmjobs_schemas::{Code, Failure, Job, Outcome, Status};

use super::journal::{MOST_CRASHES, RedisJournal, until_answered};
use crate::{
    config::Config,
    peers::Clearance,
    store::{Claim, Head, HistoryNote, LeaseId, Release, Store},
    telemetry::{Metrics, continue_trace},
};

/// On SIGTERM, a call in flight gets this long to be answered, which saves the next worker a probe.
const ANSWER_GRACE: Duration = Duration::from_secs(2);
/// A job that has reached `MOST_CRASHES` is claimed this many more times, to find out what its last write did.
const LAST_CHANCES: u32 = 3;

pub struct Executor {
    pub config: Arc<Config>,
    pub clearance: Arc<Clearance>,
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
    pub stopping: CancellationToken,
}

impl Executor {
    pub(super) async fn execute(&self, journal: &RedisJournal, platform: &dyn Platform, claim: Claim) {
        let head = &claim.head;
        let vm = head.vm.as_ref().or(head.pool.as_ref());
        let span = tracing::info_span!("job", key = %head.key, owner = head.owner.as_deref(), target = head.target, vm, action = head.action, otel.kind = "consumer", otel.status_code = tracing::field::Empty);
        continue_trace(&span, head.traceparent.as_deref());
        self.run_and_report(journal, platform, &claim).instrument(span).await;
    }

    async fn run_and_report(&self, journal: &RedisJournal, platform: &dyn Platform, claim: &Claim) {
        let out_of_time = async {
            self.stopping.cancelled().await;
            tokio::time::sleep(ANSWER_GRACE).await;
        };
        let next = tokio::select! {
            next = AssertUnwindSafe(self.run(journal, platform, claim)).catch_unwind() => next.ok(),
            () = out_of_time => Some(Next::Interrupted),
            () = journal.lease.lost() => return tracing::warn!("the lease was lost; another worker has the job"),
        };
        self.report(&journal.lease.id, &claim.head, next).await;
    }

    async fn run(&self, journal: &RedisJournal, platform: &dyn Platform, claim: &Claim) -> Next {
        let rules = self.config.rules(&claim.head.target);
        let job = Job::from_json(claim.body.as_bytes()).map(|job| rules.prepared(job));
        let record = claim.journal.as_deref().map(Record::from_json).transpose();
        match (&job, record) {
            (Ok(job), Ok(record)) if claim.crashes >= MOST_CRASHES + LAST_CHANCES => {
                vmjobs_engine::give_up(job, record, journal.crash_loop())
            }
            (Ok(job), Ok(record)) => {
                let mut policy = self.config.policy();
                policy.settle = self.clearance.settle().unwrap_or(policy.settle);
                vmjobs_engine::run_under(rules, platform, job, record, journal, policy).await
            }
            // It was in doubt because it cannot be read, and an operator has now vouched for it.
            _ if claim.reopened.is_some_and(|reopened| reopened.by == ReopenedBy::Resolve) => Next::Finish {
                status: Status::Succeeded,
                outcome: Box::default(),
                attempts: 1,
                trace: Box::default(),
            },
            (Err(problem), Ok(None)) => unreadable(Status::Failed, Failure::new(Code::InvalidJob, problem)),
            _ => unreadable(
                Status::InDoubt,
                Failure::new(Code::StateLost, "the job's record in Redis cannot be read"),
            ),
        }
    }

    /// `None` means that the job panicked. That counts as one of its crashes, and the worker goes on.
    async fn report(&self, id: &LeaseId, head: &Head, next: Option<Next>) {
        let target = &head.target;
        let release = match next {
            Some(Next::Finish { status, outcome, attempts, trace }) => {
                let error = outcome.error.as_ref().map(|failure| failure.message.as_str());
                tracing::info!(%status, changed = outcome.changed, attempts, error, "finished");
                if status != Status::Succeeded {
                    tracing::Span::current().record("otel.status_code", "error");
                }
                let note = HistoryNote::of(&self.config, head, (status, &outcome), *trace);
                if !until_answered(|| {
                    self.store.finish_and_note(id, status, &outcome, attempts, note.as_ref())
                })
                .await
                {
                    tracing::info!(
                        "the job read its VM out of turn and will run again, or is no longer ours"
                    );
                }
                return;
            }
            Some(Next::Retry { failure, attempts, throttle }) => {
                // The throttle is the target's, so that lifting it frees this job too.
                let delay = self.config.backoff(attempts);
                tracing::warn!(attempts, ?delay, ?throttle, error = failure.message, "will retry");
                self.metrics.retried(target);
                Release::Retry { failure, attempts, delay, throttle }
            }
            Some(Next::Wait { reason, delay }) => {
                tracing::debug!(reason, ?delay, "waiting");
                Release::Wait { reason, delay }
            }
            Some(Next::TargetDown(failure)) => {
                tracing::info!(
                    reason = failure.message,
                    "leaving the job to a worker that can use the target"
                );
                // First, or this worker might claim it again.
                self.clearance.lose(target, &failure.message);
                Release::TargetDown(failure)
            }
            Some(Next::Blocked(id)) => {
                tracing::info!(id, "another job has this VM");
                Release::Blocked(id)
            }
            Some(Next::Interrupted) => {
                tracing::info!("handing over");
                Release::HandOver
            }
            None => {
                tracing::error!("the job panicked");
                Release::Panic { delay: self.config.backoff(1) }
            }
        };
        until_answered(|| self.store.release(id, &release)).await;
    }
}

fn unreadable(status: Status, failure: Failure) -> Next {
    Next::Finish { status, outcome: Box::new(Outcome::from(failure)), attempts: 1, trace: Box::default() }
}
