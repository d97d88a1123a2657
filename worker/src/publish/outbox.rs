//! Carries events from the outbox in Redis to the broker.
//!
//! One worker at a time has the turn to send, so events leave in order. A notice leaves the outbox only once the
//! broker has confirmed it, so an event may be published twice but is never lost.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lapin::Connection;
use tokio::{
    sync::Mutex,
    time::{Instant, MissedTickBehavior, interval_at},
};
use tokio_util::sync::CancellationToken;
use vmjobs_schemas::{Code, Event, EventData, Party, Status};

use super::{answer::Turn, outgoing::Outgoing, outlet::Outlet};
use crate::{
    broker::Broker,
    config::Config,
    store::{Handout, Mark, Notice, Store},
    telemetry::{Ending, Metrics, Times},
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
    pub unconfirmed_metrics: Mutex<Option<Event>>,
}

impl EventPublisher {
    /// Publishes until `done` is cancelled and the outbox is empty. The worker's metrics event goes out here too.
    pub async fn publish(&self, connection: &Connection, done: &CancellationToken) -> anyhow::Result<()> {
        let mut outlet = Outlet::open(connection, &self.broker, &self.store).await?;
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
                return self.publish_metrics(&mut outlet).await;
            }
            let are_metrics_due = tokio::select! {
                biased;
                _ = metrics_due.tick() => true,
                () = async {}, if !is_idle => false,
                () = self.store.outbox_filled() => false,
                () = done.cancelled() => false,
            };
            outgoing.publish(&mut outlet).await?;
            handout.notices.iter().filter_map(ending).for_each(|ending| self.metrics.ended(&ending));
            if are_metrics_due {
                self.publish_metrics(&mut outlet).await?;
            }
        }
    }

    /// An event that the broker did not confirm is sent again by the next session, so no interval's counts are lost.
    async fn publish_metrics(&self, outlet: &mut Outlet<'_>) -> anyhow::Result<()> {
        let mut unconfirmed = self.unconfirmed_metrics.lock().await;
        let event = match unconfirmed.take() {
            Some(event) => event,
            None => {
                let data = self.metrics.end_interval(&self.worker_id, &self.store.targets().await?);
                Event::new(uuid::Uuid::new_v4().to_string(), Timestamp::now(), EventData::Worker(data))
            }
        };
        let mut outgoing = Outgoing::new(&self.config, &self.metrics);
        outgoing.event(unconfirmed.insert(event));
        outgoing.publish(outlet).await?;
        *unconfirmed = None;
        Ok(())
    }
}

fn ending(published: &Notice) -> Option<Ending<'_>> {
    let job = published.result()?;
    // The times of the others tell how long an operator took, or nothing.
    let is_timed = !job.was_reopened() && job.status != Status::Cancelled && !job.had_no_time();
    let (since, started) = (job.wanted_since(), job.started.unwrap_or(published.at));
    let times = Times {
        waited: since.until(started),
        ran: job.started.map(|_| since.max(started).until(published.at)),
    };
    Some(Ending {
        target: if job.has_unknown_target { "" } else { &job.head.target },
        action: &job.head.action,
        client: job.head.client.as_deref(),
        dry_run: job.head.dry_run,
        status: job.status,
        code: job.error_code(),
        fault: if job.had_no_time() { Some(Party::Caller) } else { job.error_code().and_then(Code::fault) },
        is_verdict: job.resolved_by.is_some(),
        times: is_timed.then_some(times),
    })
}

fn add(handout: &Handout, mark: &Mark, outgoing: &mut Outgoing<'_>) {
    if !handout.notices.is_empty() {
        outgoing.mark(mark);
    }
    for (notice, copy) in handout.notices.iter().zip(&handout.copies) {
        if let Some(event) = notice.event() {
            outgoing.event(&event);
            if let Some(job) = notice.result() {
                job.replies.iter().for_each(|reply| outgoing.reply(&event, reply, Turn::of(job)));
            }
        }
        // A doubt must outlast any number of later results.
        match (copy, notice.result()) {
            (Some(copy), Some(result)) if result.status != Status::InDoubt => outgoing.enter(copy, mark),
            (Some(copy), _) => outgoing.hold(copy),
            (None, _) => {}
        }
    }
}
