//! Admits jobs in the order in which they reached the broker. The broker lets one worker do so at a time.

use lapin::{Connection, Consumer, message::Delivery};
use vmjobs::amqp::Publisher;
use vmjobs_schemas::{Code, Failure, Job, Remains, Status};

use super::{
    messages::{self, Outgoing, as_replay},
    next_batch, replace,
};
use crate::{
    store::{Head, HeldCopy, Incoming, Millis, Origin, Verdict},
    worker::Worker,
};

/// Stops at the first error: if it went on, the next job would overtake the one that failed.
pub async fn admit(
    worker: &Worker,
    consumer: &mut Consumer,
    connection: &Connection,
    epoch: &str,
) -> anyhow::Result<()> {
    let mut publisher = Publisher::open(connection).await?;
    loop {
        let batch = next_batch(consumer).await?;
        worker.metrics.admitting.set(1);
        let mut outgoing = Outgoing::new(&worker.config);
        let jobs: Vec<_> =
            batch.iter().filter_map(|delivery| read(worker, delivery, &mut outgoing)).collect();
        let (verdicts, now) = worker.store.admit(epoch, &jobs.iter().collect::<Vec<_>>()).await?;
        for (incoming, verdict) in jobs.into_iter().zip(verdicts) {
            answer(worker, incoming, verdict, (epoch, now), &mut outgoing);
        }
        replace(&batch, &outgoing, &mut publisher).await?;
    }
}

/// The job in a message. Any other message is dealt with here.
fn read(worker: &Worker, delivery: &Delivery, outgoing: &mut Outgoing<'_>) -> Option<Incoming> {
    let origin = messages::origin(delivery, &worker.config.namespace);
    let problem = match Job::from_json(&delivery.data) {
        Ok(job) => return Some(Incoming { redelivered: delivery.redelivered, ..Incoming::new(job, origin) }),
        Err(problem) => problem,
    };
    if let Some(remains) = Remains::of(&delivery.data) {
        let head = Head::of_invalid(remains, &origin);
        end_unrecorded(
            worker,
            head,
            &origin,
            Status::Rejected,
            Failure::new(Code::InvalidJob, problem),
            outgoing,
        );
    } else {
        tracing::warn!(%problem, "a message is no job, and goes to the dead queue");
        worker.metrics.dead_letters.inc();
        outgoing.dead(delivery, &problem.to_string());
    }
    None
}

pub(super) fn answer(
    worker: &Worker,
    incoming: Incoming,
    verdict: Verdict,
    (epoch, now): (&str, Millis),
    outgoing: &mut Outgoing<'_>,
) {
    let Incoming { job, head, origin, lost, .. } = incoming;
    if !lost && matches!(verdict, Verdict::Duplicate | Verdict::Replay(_)) {
        worker.metrics.duplicate(&head.target);
    }
    let (status, failure) = match verdict {
        // A duplicate too: whoever admitted the first may have died before the broker had its copy.
        Verdict::Admitted | Verdict::Duplicate | Verdict::Lost => {
            return outgoing.hold(&HeldCopy::new(&head, origin, epoch, now), job.to_json().into());
        }
        Verdict::Replay(notice) => {
            let result = notice.event().map(as_replay);
            return result.into_iter().for_each(|result| outgoing.event(&result, origin.reply.as_slice()));
        }
        // Its key has gone to another job since Redis forgot it, and that job's record stays.
        Verdict::Conflict(_) if lost => (Status::InDoubt, Incoming::state_lost()),
        Verdict::Conflict(first) => (Status::Rejected, key_conflict(&job, &first)),
        Verdict::Refused(failure) => (Status::Rejected, failure),
    };
    end_unrecorded(worker, head, &origin, status, failure, outgoing);
}

fn key_conflict(job: &Job, first: &str) -> Failure {
    // A client is told nothing about a job on another target.
    let differences = match Job::from_json(first.as_bytes()) {
        Ok(first) if first.target == job.target => job.differences(&first),
        _ => vec!["target".into()],
    };
    let named = differences.iter().take(20).map(String::as_str).collect::<Vec<_>>().join(", ");
    Failure::new(Code::KeyConflict, format_args!("the key belongs to another job, which differs in: {named}"))
}

fn end_unrecorded(
    worker: &Worker,
    head: Head,
    origin: &Origin,
    status: Status,
    failure: Failure,
    outgoing: &mut Outgoing<'_>,
) {
    tracing::warn!(key = %head.key, %status, code = %failure.code, error = failure.message, "not admitted");
    worker.metrics.refused(&head, status);
    outgoing.event(&head.unrecorded_result(status, failure.into(), 0), origin.reply.as_slice());
}
