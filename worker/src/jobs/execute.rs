//! Runs one claimed job, and tells Redis what came of it.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use tracing::Instrument;
use vmjobs_engine::{Next, Platform, Record};
use vmjobs_schemas::{Code, Failure, Job, Outcome, Status};

use super::lease::{Lease, MOST_CRASHES};
use crate::{
    store::{Claim, Release},
    telemetry::continue_trace,
};

/// On SIGTERM, a call in flight gets this long: its answer saves the next worker a probe.
const ANSWER_GRACE: Duration = Duration::from_secs(2);
/// A job that is failing for its crashes gets this many more claims to account for its last write.
const LAST_CHANCES: u32 = 3;

pub async fn execute(lease: &Lease, platform: &dyn Platform, claim: Claim) {
    let head = &claim.head;
    let vm = head.vm.as_ref().or(head.pool.as_ref());
    let span = tracing::info_span!("job", key = %head.key, target = head.target, vm, action = head.action, otel.kind = "consumer", otel.status_code = tracing::field::Empty);
    continue_trace(&span, head.traceparent.as_deref());
    run_and_report(lease, platform, &claim).instrument(span).await;
}

async fn run_and_report(lease: &Lease, platform: &dyn Platform, claim: &Claim) {
    let out_of_time = async {
        lease.worker.stopping.cancelled().await;
        tokio::time::sleep(ANSWER_GRACE).await;
    };
    let next = tokio::select! {
        next = AssertUnwindSafe(run(lease, platform, claim)).catch_unwind() => next.ok(),
        () = out_of_time => Some(Next::Interrupted),
        () = lease.lost() => return tracing::warn!("the lease was lost; another worker has the job"),
    };
    report(lease, &claim.head.target, next).await;
}

async fn run(lease: &Lease, platform: &dyn Platform, claim: &Claim) -> Next {
    let job = Job::from_json(claim.body.as_bytes());
    let record = claim.journal.as_deref().map(serde_json::from_str::<Record>).transpose();
    match (&job, record) {
        (Ok(job), Ok(record)) if claim.crashes >= MOST_CRASHES + LAST_CHANCES => {
            vmjobs_engine::give_up(job, record, lease.crash_loop())
        }
        (Ok(job), Ok(record)) => {
            vmjobs_engine::run(platform, job, record, lease, lease.worker.config.policy()).await
        }
        (Err(problem), Ok(None)) => unreadable(Status::Failed, Failure::new(Code::InvalidJob, problem)),
        _ => unreadable(
            Status::InDoubt,
            Failure::new(Code::StateLost, "the job's record in Redis cannot be read"),
        ),
    }
}

fn unreadable(status: Status, failure: Failure) -> Next {
    Next::Finish { status, outcome: Box::new(Outcome::from(failure)), attempts: 1 }
}

/// `None` is a panic, which costs this job a claim and the worker nothing.
async fn report(lease: &Lease, target: &str, next: Option<Next>) {
    let worker = &lease.worker;
    let release = match next {
        Some(Next::Finish { status, outcome, attempts }) => {
            let error = outcome.error.as_ref().map(|failure| failure.message.as_str());
            tracing::info!(%status, changed = outcome.changed, attempts, error, "finished");
            if status != Status::Succeeded {
                tracing::Span::current().record("otel.status_code", "error");
            }
            lease.persist(|| worker.store.finish(&lease.ticket, status, &outcome, attempts)).await;
            return;
        }
        Some(Next::Retry { failure, attempts, throttle }) => {
            let delay = worker.config.backoff(attempts).max(throttle.unwrap_or_default());
            tracing::warn!(attempts, ?delay, error = failure.message, "will retry");
            worker.metrics.retried(target);
            Release::Retry { failure, attempts, delay, throttle }
        }
        Some(Next::TargetDown(failure)) => {
            tracing::warn!(reason = failure.message, "the target is down");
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
            Release::Panic { delay: worker.config.backoff(1) }
        }
    };
    lease.persist(|| worker.store.release(&lease.ticket, &release)).await;
}
