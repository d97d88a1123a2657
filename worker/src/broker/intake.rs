//! Admits jobs in the order in which they reached the broker. The broker lets one worker do so at a time.

use std::sync::Arc;

use lapin::{Connection, Consumer, message::Delivery};
use vmjobs_plumbing::amqp::Publisher;
use vmjobs_schemas::{Code, Failure, Job, Remains, Status};

use super::{
    Receipt,
    messages::{self, Outgoing, as_replay},
    next_batch, replace,
    sender::Sender,
};
use crate::{
    access::{Access, Caller},
    store::{Head, HeldCopy, Incoming, Millis, Origin, Reply, Verdict},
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
        let (jobs, relays): (Vec<_>, Vec<_>) =
            batch.iter().filter_map(|delivery| read(worker, delivery, &mut outgoing)).unzip();
        let (verdicts, now) = worker.store.admit(epoch, &jobs.iter().collect::<Vec<_>>()).await?;
        for ((incoming, relay), verdict) in jobs.into_iter().zip(relays).zip(verdicts) {
            if let Some(relay) = relay {
                outgoing.receipt(&receipt(&incoming.job, &verdict), &relay);
            }
            answer(worker, incoming, verdict, (epoch, now), &mut outgoing);
        }
        replace(&batch, &outgoing, &mut publisher).await?;
    }
}

/// The job in a message and, if a worker relayed it, where its receipt goes. Any message that is no
/// job, or whose sender may not submit it, is dealt with here.
fn read(
    worker: &Worker,
    delivery: &Delivery,
    outgoing: &mut Outgoing<'_>,
) -> Option<(Incoming, Option<Reply>)> {
    let seal_key = worker.store.seal_key();
    let sender = Sender::of(delivery, &seal_key);
    let caller = caller(&worker.access, sender.as_ref());
    let name = match worker.access.local() {
        Some(_) => sender.as_ref().map(|sender| sender.name().to_owned()),
        None => caller.as_ref().ok().map(|caller| caller.name.clone()),
    };
    let mut origin = messages::origin(delivery, &worker.config.namespace, name);
    let relay = origin.reply.take_if(|_| matches!(sender, Some(Sender::Http(_))));

    let (head, failure) = match Job::from_json(&delivery.data) {
        Ok(job) => match caller.and_then(|caller| caller.may_submit(&job).map(|()| caller)) {
            Ok(caller) => {
                let (redelivered, visible) = (delivery.redelivered, caller.rights.targets.names());
                return Some((Incoming { redelivered, visible, ..Incoming::new(job, origin) }, relay));
            }
            Err(forbidden) => (Head::of(&job, &origin), forbidden),
        },
        Err(problem) => {
            let Some(remains) = Remains::of(&delivery.data) else {
                tracing::warn!(%problem, "a message is no job, and goes to the dead queue");
                worker.metrics.dead_letters.inc();
                match &sender {
                    Some(sender) => outgoing.dead_from(sender, &seal_key, delivery, &problem.to_string()),
                    None => outgoing.dead(delivery, &problem.to_string()),
                }
                return None;
            };
            (Head::of_invalid(remains, &origin), Failure::new(Code::InvalidJob, problem))
        }
    };
    if let Some(relay) = relay {
        outgoing.receipt(&Receipt::Refused { failure: failure.clone(), differences: Vec::new() }, &relay);
    }
    end_unrecorded(worker, head, &origin, Status::Rejected, failure, outgoing);
    None
}

fn caller<'a>(access: &'a Access, sender: Option<&Sender>) -> Result<&'a Arc<Caller>, Failure> {
    let found = match (access.local(), sender) {
        (Some(anyone), _) => Ok(anyone),
        (None, Some(Sender::Http(name))) => {
            access.by_name(name).ok_or_else(|| format!("the worker that admits jobs has no client `{name}`"))
        }
        (None, Some(Sender::Amqp(user))) => {
            access.by_amqp_user(user).ok_or_else(|| format!("no client has the amqp_user `{user}`"))
        }
        (None, None) => {
            Err("the sender is not known: set the message's user_id to your RabbitMQ user".into())
        }
    };
    found.map_err(|cause| Failure::new(Code::Forbidden, cause))
}

fn receipt(job: &Job, verdict: &Verdict) -> Receipt {
    match verdict {
        Verdict::Admitted | Verdict::Lost => Receipt::Admitted,
        Verdict::Duplicate | Verdict::Replay(_) => Receipt::Known,
        Verdict::Conflict(first) => {
            let differences = differences(job, first);
            Receipt::Refused { failure: key_conflict(&differences), differences }
        }
        Verdict::Refused(failure) => Receipt::Refused { failure: failure.clone(), differences: Vec::new() },
    }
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
        Verdict::Conflict(first) => (Status::Rejected, key_conflict(&differences(&job, &first))),
        Verdict::Refused(failure) => (Status::Rejected, failure),
    };
    end_unrecorded(worker, head, &origin, status, failure, outgoing);
}

fn differences(job: &Job, first: &str) -> Vec<String> {
    // A client is told nothing about a job on another target.
    match Job::from_json(first.as_bytes()) {
        Ok(first) if first.target == job.target => job.differences(&first).into_iter().take(20).collect(),
        _ => vec!["target".into()],
    }
}

fn key_conflict(differences: &[String]) -> Failure {
    let named = differences.join(", ");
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
