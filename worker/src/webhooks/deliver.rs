//! Takes one endpoint's events from its queue, and tries each until it is delivered or older than `max_age`.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use vmjobs_plumbing::backoff::Backoff;
use vmjobs_schemas::Event;

use super::endpoint::{Answer, Endpoint};
use crate::{
    broker::{
        Broker,
        webhook_queue::{QueuedEvent, WebhookQueue},
    },
    config::Config,
    telemetry::{Metrics, Readiness},
};

/// The longest pause between two batches while an endpoint accepts nothing.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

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
        for outcome in ["delivered", "failed", "expired"] {
            self.metrics.webhook(&self.endpoint.name, outcome).reset();
        }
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
            sleep(Backoff::WORKER_RECONNECT.delay(failures.max(3))).await;
        }
    }

    async fn connect_and_serve(&self, failures: &mut u32) -> anyhow::Result<()> {
        let mut queue = WebhookQueue::open(&self.broker, &self.config.namespace, &self.endpoint.name).await?;
        *failures = 0;
        let served = self.stopping.run_until_cancelled(self.serve(&mut queue)).await;
        queue.close().await;
        served.unwrap_or(Ok(()))
    }

    async fn serve(&self, queue: &mut WebhookQueue) -> anyhow::Result<()> {
        let mut failed_rounds = 0;
        loop {
            let batch = queue.take().await?;
            let answers = join_all(batch.iter().map(|queued| self.offer(queued))).await;
            let delay = |queued: &QueuedEvent, answer: &Answer| match answer {
                Answer::Done => None,
                Answer::RetryAfter(asked) => {
                    Some(self.config.backoff(queued.failures().saturating_add(1)).max(*asked))
                }
                Answer::Gone => Some(Duration::ZERO),
            };
            let delays: Vec<_> =
                batch.iter().zip(&answers).map(|(queued, answer)| delay(queued, answer)).collect();
            queue.settle(&batch.into_iter().zip(delays).collect::<Vec<_>>()).await?;

            if answers.contains(&Answer::Gone) {
                tracing::error!(webhook = %self.endpoint.name, "the endpoint answered 410: its events wait until a restart");
                return Ok(());
            }
            failed_rounds = if answers.contains(&Answer::Done) { 0 } else { failed_rounds + 1 };
            if failed_rounds > 0 {
                let longest = LONGEST_PAUSE.min(self.config.max_retry_delay.0);
                sleep(Backoff { first: self.config.retry_delay.0, longest }.delay(failed_rounds)).await;
            }
        }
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
