//! Checks the broker's copy of each job against Redis, so that no job vanishes even if Redis forgets it.
//!
//! Admission parks a copy in the hold queue, from which it expires into the audit queue. The copy is dropped if its
//! result has been published, and parked again if the job is unfinished. If Redis does not know the job, the job is
//! recorded as lost.

use std::{sync::Arc, time::Duration};

use lapin::{Connection, Consumer, message::Delivery};
use vmjobs_plumbing::amqp::Publisher;
use vmjobs_schemas::Job;

use crate::{
    admit,
    broker::{
        acknowledge,
        headers::{HELD_HEADER, header},
        next_batch,
    },
    config::Config,
    publish::Outgoing,
    store::{Audited, FORMAT, HeldCopy, Incoming, Store},
    telemetry::Metrics,
};

/// At most 200 copies a second are parked again, so that auditing a large backlog does not crowd out the jobs.
const PAUSE_FOR_EACH_PARKED: Duration = Duration::from_millis(5);

pub struct Auditor {
    pub config: Arc<Config>,
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
}

impl Auditor {
    /// Runs until the first error.
    pub async fn audit(
        &self,
        consumer: &mut Consumer,
        connection: &Connection,
        epoch: &str,
    ) -> anyhow::Result<()> {
        let mut publisher = Publisher::open(connection).await?;
        loop {
            let batch = next_batch(consumer).await?;
            let mut outgoing = Outgoing::new(&self.config, &self.metrics);
            let mut copies = Vec::new();
            for delivery in &batch {
                match held_copy(delivery) {
                    Some(copy) => copies.push((copy, delivery)),
                    None => {
                        outgoing.dead(delivery, "it was in the audit queue, and is no held copy of a job")
                    }
                }
            }

            let verdicts = self.store.audit(&copies.iter().map(|(copy, _)| copy).collect::<Vec<_>>()).await?;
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

            let (verdicts, now) = self.store.admit(epoch, &lost.iter().collect::<Vec<_>>()).await?;
            for (incoming, verdict) in lost.into_iter().zip(verdicts) {
                tracing::error!(key = %incoming.job.key, "Redis has lost this job");
                admit::answer(&self.metrics, incoming, verdict, (epoch, now), &mut outgoing);
            }
            outgoing.publish(&mut publisher).await?;
            acknowledge(&batch).await?;
            tokio::time::sleep(PAUSE_FOR_EACH_PARKED * parked).await;
        }
    }
}

fn held_copy(delivery: &Delivery) -> Option<HeldCopy> {
    serde_json::from_str(header(delivery, HELD_HEADER)?).ok()
}
