//! Carries events from the outbox in Redis to the broker.
//!
//! One worker at a time has the turn to send, so events leave in order. A notice leaves the outbox only once the
//! broker has confirmed it, so an event may be published twice but is never lost.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lapin::Connection;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tokio_util::sync::CancellationToken;
use vmjobs_schemas::{Event, EventData, Status};

use super::{outgoing::Outgoing, outlet::Outlet};
use crate::{
    broker::Broker,
    config::Config,
    store::{About, Handout, Mark, Notice, Store},
    telemetry::Metrics,
};

const MOST_AT_ONCE: usize = 256;
/// If a worker has not finished a batch in this time, another takes over the sending and repeats that batch.
const LONGEST_TURN: Duration = Duration::from_secs(5);

pub struct EventPublisher {
    pub worker_id: String,
    pub config: Arc<Config>,
    pub broker: Broker,
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
}

impl EventPublisher {
    /// Publishes until `done` is cancelled and the outbox is empty. The worker's metrics event goes out here too.
    pub async fn publish(&self, connection: &Connection, done: &CancellationToken) -> anyhow::Result<()> {
        let mut outlet = Outlet::open(connection, &self.broker).await?;
        let period = self.config.metrics_interval.0;
        let mut metrics_due = interval_at(Instant::now() + period, period);
        metrics_due.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut handout = Handout::default();
        loop {
            let is_last_round = done.is_cancelled();
            let turn = LONGEST_TURN.min(self.config.lease.0);
            handout = self.store.exchange_notices(&handout, MOST_AT_ONCE, turn).await?;
            let mut outgoing = Outgoing::new(&self.config, &self.metrics);
            add(&handout, &self.store.marks().seen().unwrap_or_default(), &mut outgoing);
            let is_idle = handout.notices.is_empty();
            if is_idle && is_last_round {
                return Ok(());
            }
            tokio::select! {
                biased;
                _ = metrics_due.tick() => outgoing.event(&self.metrics_event(), &[]),
                () = async {}, if !is_idle => {}
                () = self.store.outbox_filled() => {}
                () = done.cancelled() => {}
            }
            outgoing.publish(&mut outlet).await?;
            handout.notices.iter().for_each(|notice| self.count(notice));
        }
    }

    fn count(&self, published: &Notice) {
        let Some(job) = published.result() else { return };
        let (target, action) = (&job.head.target, &job.head.action);
        if job.head.dry_run {
            return self.metrics.dry_run(target, job.status);
        }
        self.metrics.finished(target, action, job.status);
        // The times of a job that was retried or resolved include how long the operator took.
        if let Some(started) = job.started.filter(|_| job.resolved_by.is_none() && job.retried_by.is_none()) {
            self.metrics.timed(target, action, job.admitted.until(started), started.until(published.at));
        }
    }

    fn metrics_event(&self) -> Event {
        let data = EventData::Worker(self.metrics.summary(&self.worker_id));
        Event::new(uuid::Uuid::new_v4().to_string(), Timestamp::now(), data)
    }
}

fn add(handout: &Handout, mark: &Mark, outgoing: &mut Outgoing<'_>) {
    if !handout.notices.is_empty() {
        outgoing.mark(mark);
    }
    for (notice, copy) in handout.notices.iter().zip(&handout.copies) {
        let replies = if let About::Job(job) = &notice.about { job.replies.as_slice() } else { &[] };
        notice.event().inspect(|event| outgoing.event(event, replies));
        // A doubt must outlast any number of later results.
        match (copy, notice.result()) {
            (Some(copy), Some(result)) if result.status != Status::InDoubt => outgoing.enter(copy, mark),
            (Some(copy), _) => outgoing.hold(copy),
            (None, _) => {}
        }
    }
}
