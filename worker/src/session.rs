//! Keeps admission, the audit and the publishing of events connected to RabbitMQ.
//!
//! The three share one session of two connections. Whatever goes wrong, the session is closed and another is
//! opened. The broker then redelivers in order, and each of the three is safe to repeat.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::{Context as _, anyhow, ensure};
use futures::FutureExt;
use lapin::Connection;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use vmjobs_plumbing::{amqp::topology, backoff::Backoff};

use crate::{
    admit::Admitter,
    audit::Auditor,
    broker::{Broker, CONFIRM_DEADLINE, close, subscribe, webhook_queue},
    config::Config,
    publish::{EventPublisher, count_dropped_results},
    store::{Registration, Store},
    telemetry::{Metrics, Readiness},
};

/// This must be the same on every worker of every release: with two values, redelivery loses its order.
const PREFETCH: u16 = 128;

pub struct BrokerSession {
    pub admitter: Admitter,
    pub auditor: Auditor,
    pub publisher: EventPublisher,
    pub worker_id: String,
    pub config: Arc<Config>,
    pub broker: Broker,
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
    pub readiness: Arc<Readiness>,
    pub stopping: CancellationToken,
}

impl BrokerSession {
    /// Serves until `done` is cancelled. Once the worker is stopping, it only publishes events.
    pub async fn serve(&self, done: &CancellationToken) {
        let mut failures = 0;
        while !done.is_cancelled() {
            let Err(error) = self.connect_and_serve(done, &mut failures).await else { return };
            self.readiness.set_broker_down();
            failures += 1;
            if failures.is_power_of_two() && !self.stopping.is_cancelled() {
                tracing::warn!(error = format!("{error:#}"), failures, "not admitting jobs; trying again");
            }
            done.run_until_cancelled(sleep(Backoff::WORKER_RECONNECT.delay(failures))).await;
        }
    }

    async fn connect_and_serve(&self, done: &CancellationToken, failures: &mut u32) -> anyhow::Result<()> {
        // A broker that is short of memory blocks every connection that publishes, and with it that connection's
        // acks. So consuming has a connection of its own.
        let publishing = self.broker.connect("publishing").await?;
        let served = async {
            let (epoch, results_length) = self.set_up(&publishing).await?;
            let consuming = self.broker.connect("consuming").await?;
            self.readiness.set_broker_up(publishing.status());
            tracing::info!(worker = self.worker_id, "ready");
            *failures = 0;
            let failed = CancellationToken::new();
            let sending = async {
                let sent = failed.run_until_cancelled(self.publisher.publish(&publishing, done)).await;
                failed.cancel();
                sent.unwrap_or(Ok(()))
            };
            let (consumed, sent) =
                tokio::join!(self.consume(&consuming, &publishing, &epoch, results_length, &failed), sending);
            consumed.and(sent)
        };
        let served = served.await;
        // A blocked connection cannot be closed, and a new one would be blocked too, so we wait.
        while publishing.status().blocked() && publishing.status().connected() && !done.is_cancelled() {
            self.readiness.set_broker_down();
            sleep(Duration::from_millis(250)).await;
        }
        close(&publishing).await;
        served
    }

    /// Declares the topology and registers in Redis. Returns the epoch, and the length of the results queue.
    async fn set_up(&self, connection: &Connection) -> anyhow::Result<(String, u32)> {
        let (config, namespace) = (&self.config, &self.config.namespace);
        // We look for the epoch queue before writing the epoch marker to Redis, and declare it afterwards. So if
        // the queue exists and the marker does not, Redis has lost its data.
        let first_time = self.store.epoch().is_none();
        let set_up_before = !first_time || topology::epoch_exists(connection, namespace).await?;
        let wanted = config.results_length.get();
        let length = topology::declare_for_worker(connection, namespace, wanted).await?;
        if length != wanted {
            let queue = namespace.results();
            tracing::warn!("queue {queue} keeps the length {length}, not {wanted}; delete it to change that");
        }
        timeout(CONFIRM_DEADLINE, webhook_queue::declare(connection, config))
            .await?
            .context("cannot declare the queues of webhooks")?;
        self.store.accept().await?;
        self.stand_by_until_migrated(connection).await?;
        topology::unbind_release_1(connection, namespace).await?;
        let epoch =
            self.store.register(config, Registration { set_up_before, overwrite: first_time }).await?;
        topology::declare_epoch(connection, namespace).await?;
        Ok((epoch, length))
    }

    /// During an upgrade this lasts until the earlier release's workers have gone. The broker counts as up meanwhile,
    /// since jobs that come over HTTP can be relayed to them.
    async fn stand_by_until_migrated(&self, connection: &Connection) -> anyhow::Result<()> {
        let watch_broker = async {
            loop {
                sleep(Duration::from_millis(100)).await;
                if self.store.is_standing_by() {
                    ensure!(connection.status().connected(), "the connection to the broker has closed");
                    ensure!(!self.stopping.is_cancelled(), "the worker is stopping");
                    self.readiness.set_broker_up(connection.status());
                }
            }
        };
        tokio::select! {
            migrated = self.store.migrate() => Ok(migrated?),
            failed = watch_broker => failed,
        }
    }

    /// Admits and audits until one of them fails, `failed` is cancelled, or the worker is stopping.
    async fn consume(
        &self,
        consuming: &Connection,
        publishing: &Connection,
        epoch: &str,
        results_length: u32,
        failed: &CancellationToken,
    ) -> anyhow::Result<()> {
        let namespace = &self.config.namespace;
        // Dropping a consumer cancels it, and the next admitter would then get later jobs before the ones
        // that we hold. So these outlive everything that can fail, until the connection is closed.
        let (mut intake, mut audit) = (None, None);
        let consumed = async {
            let audit = audit.insert(subscribe(consuming, namespace.audit(), PREFETCH).await?);
            // While Redis may evict, new jobs are safer in the broker.
            let admitting = async {
                self.store.until_may_evict_is(false).await;
                let intake = intake.insert(subscribe(consuming, namespace.intake(), PREFETCH).await?);
                tokio::select! {
                    biased;
                    () = self.store.until_may_evict_is(true) => Err(anyhow!("Redis may evict jobs")),
                    failed = self.admitter.admit(intake, publishing, epoch) => failed,
                }
            };
            let counting = count_dropped_results(consuming, namespace, results_length, &self.metrics);
            tokio::try_join!(admitting, self.auditor.audit(audit, publishing, epoch), counting)
        };
        let consumed = tokio::select! {
            biased;
            () = self.stopping.cancelled() => Ok(()),
            () = failed.cancelled() => Ok(()),
            // Reconnect now. If we waited for the next job to fail, that job would be redelivered, and in a new
            // epoch a redelivered job with no record is taken for a lost one.
            () = self.store.left_epoch(epoch) => {
                failed.cancel();
                Err(anyhow!("Redis has begun a new epoch"))
            }
            consumed = AssertUnwindSafe(consumed).catch_unwind() => {
                failed.cancel();
                consumed.unwrap_or_else(|_| Err(anyhow!("a panic"))).map(drop)
            }
        };
        self.metrics.admitting.set(0);
        close(consuming).await;
        consumed
    }
}
