//! Carries events from Redis to the broker. A notice leaves the outbox only once it is confirmed.

use std::time::Duration;

use jiff::Timestamp;
use lapin::Connection;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tokio_util::sync::CancellationToken;
use vmjobs_plumbing::amqp::Publisher;
use vmjobs_schemas::{Event, EventData};

use super::messages::Outgoing;
use crate::{
    store::{About, Handout, HeldCopy, Notice, Origin},
    worker::Worker,
};

const MOST_AT_ONCE: usize = 256;
/// After this, another worker takes over the sending. The worst that comes of it is an event twice.
const LONGEST_TURN: Duration = Duration::from_secs(5);

/// Sends until `done`, and then what is left.
pub async fn send(worker: &Worker, connection: &Connection, done: &CancellationToken) -> anyhow::Result<()> {
    let mut publisher = Publisher::open(connection).await?;
    let period = worker.config.metrics_interval.0;
    let mut metrics_due = interval_at(Instant::now() + period, period);
    metrics_due.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut handout = Handout::default();
    loop {
        let is_last_round = done.is_cancelled();
        let turn = LONGEST_TURN.min(worker.config.lease.0);
        handout = worker.store.exchange_notices(&handout, MOST_AT_ONCE, turn).await?;
        let mut outgoing = Outgoing::new(&worker.config);
        handout.notices.iter().for_each(|notice| add(notice, &mut outgoing));
        let is_idle = handout.notices.is_empty();
        if is_idle && is_last_round {
            return Ok(());
        }
        tokio::select! {
            biased;
            _ = metrics_due.tick() => outgoing.event(&metrics_event(worker), &[]),
            () = async {}, if !is_idle => {}
            () = worker.store.outbox_filled() => {}
            () = done.cancelled() => {}
        }
        outgoing.publish(&mut publisher).await?;
        handout.notices.iter().for_each(|notice| worker.metrics.published(notice));
    }
}

fn add(notice: &Notice, outgoing: &mut Outgoing<'_>) {
    match (&notice.about, notice.event()) {
        (About::Job(job), Some(event)) => outgoing.event(&event, &job.replies),
        (_, Some(event)) => outgoing.event(&event, &[]),
        (About::Hold { head, body, epoch }, None) => {
            let origin =
                Origin { client: head.client.clone(), traceparent: head.traceparent.clone(), reply: None };
            outgoing.hold(&HeldCopy::new(head, origin, epoch, notice.at), body.clone().into());
        }
        (_, None) => {}
    }
}

fn metrics_event(worker: &Worker) -> Event {
    let targets = worker.platforms.keys().map(ToString::to_string).collect();
    let data = EventData::Worker(worker.metrics.summary(&worker.id, targets, worker.leases.count()));
    Event::new(uuid::Uuid::new_v4().to_string(), Timestamp::now(), data)
}
