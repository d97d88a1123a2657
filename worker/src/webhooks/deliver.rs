//! Takes one endpoint's events from its queue, and tries each until it is delivered or older than `max_age`.
//!
//! Each event goes its own way. A failure slows down other retries, but a new event is always sent at once, unless
//! the endpoint has asked for a pause.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use futures::TryStreamExt;
use jiff::Timestamp;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use vmjobs_plumbing::backoff::Backoff;
use vmjobs_schemas::Event;

use super::endpoint::{Answer, Endpoint};
use crate::{
    broker::{
        Broker,
        webhook_queue::{self, QueuedEvent, WebhookQueue},
    },
    config::Config,
    telemetry::{Metrics, Readiness},
};

/// The longest that an event keeps its place among those in flight, once it has failed.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("the endpoint answered 410: its events wait until a reload")]
struct Gone;

pub struct WebhookSender {
    pub endpoint: Endpoint,
    pub config: Arc<Config>,
    pub broker: Broker,
    pub metrics: Arc<Metrics>,
    pub readiness: Arc<Readiness>,
    pub stopping: CancellationToken,
}

impl WebhookSender {
    /// Runs until the worker is stopping, or the endpoint says that it is gone.
    pub async fn run(self) {
        let mut failures: u32 = 0;
        while !self.stopping.is_cancelled() {
            // Until the broker session is up the queues may not exist, and the session itself logs why.
            if self.readiness.broker_is_up() {
                let serving = self.broker.until_left(self.connect_and_serve(&mut failures));
                let Err(error) = serving.await else { return };
                failures += 1;
                if failures.is_power_of_two() {
                    tracing::warn!(webhook = %self.endpoint.name, error = format!("{error:#}"), "not sending events");
                }
            }
            self.stopping.run_until_cancelled(sleep(Backoff::WORKER_RECONNECT.delay(failures.max(3)))).await;
        }
    }

    async fn connect_and_serve(&self, failures: &mut u32) -> anyhow::Result<()> {
        let queue = WebhookQueue::open(&self.broker, &self.config.namespace, &self.endpoint.name).await?;
        *failures = 0;
        let served = self.stopping.run_until_cancelled(self.serve(&queue)).await;
        queue.close().await;
        served.unwrap_or(Ok(()))
    }

    async fn serve(&self, queue: &WebhookQueue) -> anyhow::Result<()> {
        let failures_in_a_row = AtomicU32::new(0);
        let deliver = |queued| self.deliver(queue, queued, &failures_in_a_row);
        match queue.events().try_for_each_concurrent(None, deliver).await {
            Err(gone) if gone.is::<Gone>() => {
                tracing::error!(webhook = %self.endpoint.name, "{gone}");
                Ok(())
            }
            served => served,
        }
    }

    async fn deliver(
        &self,
        queue: &WebhookQueue,
        queued: QueuedEvent,
        failures_in_a_row: &AtomicU32,
    ) -> anyhow::Result<()> {
        let asked = match self.offer(&queued).await {
            Answer::Done => {
                failures_in_a_row.store(0, Ordering::Relaxed);
                return queued.remove().await;
            }
            Answer::Gone => return Err(Gone.into()),
            Answer::RetryAfter(asked) => asked,
        };
        let mut pause = asked;
        if queued.is_retry() {
            let failures = failures_in_a_row.fetch_add(1, Ordering::Relaxed).saturating_add(1);
            pause = pause.max(self.config.backoff(failures));
        }
        let pause = pause.min(LONGEST_PAUSE);
        sleep(pause).await;
        let delay = self.config.backoff(queued.failures().saturating_add(1)).max(asked);
        if !queue.postpone(&queued, delay.saturating_sub(pause)).await? {
            tracing::error!(webhook = %self.endpoint.name, "gave up on an event, since there is no room for its retry");
            self.metrics.webhook(&self.endpoint.name, "dropped").inc();
        } else if !queued.is_retry() {
            // A retry only goes back to where it has made room.
            let [.., again] = webhook_queue::queues(&self.config.namespace, &self.endpoint.name);
            self.metrics.inflow.add(again);
        }
        queued.remove().await
    }

    async fn offer(&self, queued: &QueuedEvent) -> Answer {
        let (name, settings) = (&self.endpoint.name, &self.endpoint.settings);
        let event = match serde_json::from_slice::<Event>(queued.body()) {
            Ok(event) if settings.wants(&event) => event,
            _ => return Answer::Done,
        };
        if Timestamp::now()
            .duration_since(event.time)
            .try_into()
            .is_ok_and(|age: Duration| age > settings.max_age.0)
        {
            tracing::error!(webhook = %name, event = event.id, "gave up on an event that is older than max_age");
            self.metrics.webhook(name, "expired").inc();
            return Answer::Done;
        }
        let answer = self.endpoint.send(&event.id, queued.body()).await;
        self.metrics.webhook(name, if answer == Answer::Done { "delivered" } else { "failed" }).inc();
        answer
    }
}
