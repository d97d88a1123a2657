//! Checks the broker's copy of each job against Redis, so that no job vanishes even if Redis forgets it.

use std::time::Duration;

use lapin::{Connection, Consumer};
use vmjobs_plumbing::amqp::Publisher;
use vmjobs_schemas::Job;

use super::{
    intake,
    messages::{Outgoing, held_copy},
    next_batch, replace,
};
use crate::{
    store::{Audited, FORMAT, Incoming},
    worker::Worker,
};

/// At most 200 a second, so that a large backlog going round does not crowd out the jobs themselves.
const PAUSE_FOR_EACH_PARKED: Duration = Duration::from_millis(5);

pub async fn audit(
    worker: &Worker,
    consumer: &mut Consumer,
    connection: &Connection,
    epoch: &str,
) -> anyhow::Result<()> {
    let mut publisher = Publisher::open(connection).await?;
    loop {
        let batch = next_batch(consumer).await?;
        let mut outgoing = Outgoing::new(&worker.config);
        let mut copies = Vec::new();
        for delivery in &batch {
            match held_copy(delivery) {
                Some(copy) => copies.push((copy, delivery)),
                None => outgoing.dead(delivery, "it was in the audit queue, and is no held copy of a job"),
            }
        }

        let verdicts = worker.store.audit(&copies.iter().map(|(copy, _)| copy).collect::<Vec<_>>()).await?;
        let (mut parked, mut lost) = (0, Vec::new());
        for ((copy, delivery), verdict) in copies.into_iter().zip(verdicts) {
            match verdict {
                Audited::Done => {}
                Audited::Lost if copy.v <= FORMAT => match Job::from_json(&delivery.data) {
                    Ok(job) => lost.push(Incoming { lost: true, ..Incoming::new(job, copy.origin) }),
                    Err(problem) => outgoing.dead(delivery, &format!("Redis lost this job: {problem}")),
                },
                // A copy in a later format waits for a worker that can read it.
                Audited::Unfinished | Audited::Lost => {
                    outgoing.hold(&copy, delivery.data.clone());
                    parked += 1;
                }
            }
        }

        let (verdicts, now) = worker.store.admit(epoch, &lost.iter().collect::<Vec<_>>()).await?;
        for (incoming, verdict) in lost.into_iter().zip(verdicts) {
            tracing::error!(key = %incoming.job.key, "Redis has lost this job");
            intake::answer(worker, incoming, verdict, (epoch, now), &mut outgoing);
        }
        replace(&batch, &outgoing, &mut publisher).await?;
        tokio::time::sleep(PAUSE_FOR_EACH_PARKED * parked).await;
    }
}
