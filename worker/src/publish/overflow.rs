//! Counts what the broker drops from the full results queue and webhooks' queues, of which it tells nobody.
//!
//! A worker looks at each queue once a second. If it is full, then the messages that this worker sent since its last
//! look, beyond the room that there was, have each pushed one out. The count errs on the low side.

use std::time::Duration;

use anyhow::Context as _;
use lapin::{Connection, options::QueueDeclareOptions, types::FieldTable};
use prometheus::IntCounter;

use crate::{broker::webhook_queue, config::Config, telemetry::Metrics};

const INTERVAL: Duration = Duration::from_secs(1);

/// A queue that drops its oldest.
struct Bounded {
    queue: String,
    length: u32,
    room: u64,
    dropped: IntCounter,
    has_warned: bool,
}

/// Runs until a queue cannot be found, which a new session mends.
pub async fn count_dropped(
    connection: &Connection,
    config: &Config,
    results_length: u32,
    metrics: &Metrics,
) -> anyhow::Result<()> {
    let mut queues =
        vec![Bounded::new(config.namespace.results(), results_length, metrics.results_dropped.clone())];
    for name in config.webhooks.keys() {
        let [new, _, again] = webhook_queue::queues(&config.namespace, name);
        queues.extend(
            [new, again]
                .map(|queue| Bounded::new(queue, webhook_queue::LENGTH, metrics.webhook(name, "dropped"))),
        );
    }
    let (channel, passive) =
        (connection.create_channel().await?, QueueDeclareOptions { passive: true, ..Default::default() });
    loop {
        for bounded in &mut queues {
            let queue = bounded.queue.as_str();
            let found = channel.queue_declare(queue.into(), passive, FieldTable::default()).await;
            let depth = found.with_context(|| format!("cannot find the queue {queue}"))?.message_count();
            bounded.note(depth, metrics.inflow.take(queue));
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

impl Bounded {
    fn new(queue: String, length: u32, dropped: IntCounter) -> Self {
        Self { queue, length, room: length.into(), dropped, has_warned: false }
    }

    fn note(&mut self, depth: u32, sent: u64) {
        let room = u64::from(self.length.saturating_sub(depth));
        if room == 0 && sent > self.room {
            self.dropped.inc_by(sent - self.room);
            if !self.has_warned {
                tracing::warn!(
                    queue = self.queue,
                    length = self.length,
                    "the queue is full, and drops its oldest"
                );
            }
            self.has_warned = true;
        }
        self.has_warned &= room == 0;
        self.room = room;
    }
}
