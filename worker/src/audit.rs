//! Keeps the broker's copies current, so that a [recovery](crate::recovery) finds what Redis may forget.
//!
//! A copy expires from the hold queue into the audit queue. It is renewed while its job is unfinished or in doubt, and
//! dropped otherwise. If Redis does not know the job, and no recovery could bring it back, it is recorded as lost.

use std::{sync::Arc, time::Duration};

use lapin::{Connection, Consumer, message::Delivery};

use crate::{
    admit,
    broker::{
        Broker, acknowledge,
        headers::{END_HEADER, HELD_HEADER, header, was_dropped},
        next_batch,
    },
    config::Config,
    publish::{Outgoing, Outlet},
    store::{Audited, HeldCopy, Incoming, Store, Unusable},
    telemetry::Metrics,
};

/// At most 200 copies a second are renewed, so that auditing a large backlog does not crowd out the jobs.
const PAUSE_FOR_EACH_RENEWED: Duration = Duration::from_millis(5);

pub struct Auditor {
    pub config: Arc<Config>,
    pub broker: Broker,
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
        let mut outlet = Outlet::open(connection, &self.broker, &self.store).await?;
        loop {
            let batch = next_batch(consumer).await?;
            let mut outgoing = Outgoing::new(&self.config, &self.metrics);
            let mut copies = Vec::new();
            for delivery in &batch {
                match held_copy(delivery) {
                    Ok(copy) => copies.push((copy, delivery)),
                    // It waits for a worker that can read it.
                    Err(Unusable::LaterFormat) => {
                        outgoing.hold_as_is(
                            header(delivery, HELD_HEADER).unwrap_or_default(),
                            delivery.data.clone(),
                        );
                    }
                    Err(Unusable::Garbled) if was_dropped(delivery) => {
                        admit::return_dropped(delivery, &self.store, &mut outgoing);
                    }
                    // A recovery that was cut short has left it.
                    Err(Unusable::Garbled) if header(delivery, END_HEADER).is_some() => {}
                    Err(Unusable::Garbled) => {
                        outgoing.dead(delivery, "it was in the audit queue, and is no held copy of a job");
                    }
                }
            }

            let (verdicts, mut fresh) =
                self.store.audit(&copies.iter().map(|(copy, _)| copy).collect::<Vec<_>>()).await?;
            let (renewed, mut lost) = (fresh.len() as u32, Vec::new());
            for ((copy, delivery), _) in
                copies.iter().zip(verdicts).filter(|(_, verdict)| *verdict == Audited::Lost)
            {
                match copy.submission() {
                    Ok((job, origin)) => lost.push(Incoming { lost: true, ..Incoming::new(job, origin) }),
                    Err(problem) => outgoing.dead(delivery, &format!("Redis lost this job: {problem}")),
                }
            }

            let (verdicts, doubts) = self.store.admit(epoch, &lost.iter().collect::<Vec<_>>()).await?;
            fresh.extend(doubts);
            outgoing.hold_all(&fresh, self.store.marks().seen());
            for (incoming, verdict) in lost.into_iter().zip(verdicts) {
                tracing::error!(key = %incoming.job.key, "Redis has lost this job");
                admit::answer(&self.metrics, incoming, verdict, &mut outgoing);
            }
            outgoing.publish(&mut outlet).await?;
            acknowledge(&batch).await?;
            tokio::time::sleep(PAUSE_FOR_EACH_RENEWED * renewed).await;
        }
    }
}

pub fn held_copy(delivery: &Delivery) -> Result<HeldCopy, Unusable> {
    let format = header(delivery, HELD_HEADER).filter(|_| !was_dropped(delivery));
    HeldCopy::read(format.ok_or(Unusable::Garbled)?, &delivery.data)
}
