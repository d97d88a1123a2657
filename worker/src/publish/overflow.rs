//! Counts the results that the broker drops from the full results queue, of which it tells nobody.
//!
//! A worker looks at the queue once a second. If it is full, then the results that this worker sent since its last
//! look, beyond the room that there was, have each pushed one out. The count errs on the low side.

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::Context as _;
use lapin::{Connection, options::QueueDeclareOptions, types::FieldTable};
use vmjobs_schemas::Namespace;

use crate::telemetry::Metrics;

const INTERVAL: Duration = Duration::from_secs(1);

/// Runs until the queue cannot be found, which a new session mends. `length` is the most that the queue holds.
pub async fn count_dropped_results(
    connection: &Connection,
    namespace: &Namespace,
    length: u32,
    metrics: &Metrics,
) -> anyhow::Result<()> {
    let (channel, queue) = (connection.create_channel().await?, namespace.results());
    let (mut room_before, mut has_warned) = (u64::from(length), false);
    loop {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let found = channel.queue_declare(queue.as_str().into(), passive, FieldTable::default()).await;
        let depth = found.with_context(|| format!("cannot find the queue {queue}"))?.message_count();
        let (room, sent) = (length.saturating_sub(depth), metrics.results_kept.swap(0, Ordering::Relaxed));
        if room == 0 && sent > room_before {
            metrics.results_dropped.inc_by(sent - room_before);
            if !has_warned {
                tracing::warn!(queue, length, "the results queue is full, and drops its oldest");
            }
            has_warned = true;
        }
        has_warned &= room == 0;
        room_before = room.into();
        tokio::time::sleep(INTERVAL).await;
    }
}
