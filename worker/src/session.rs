//! Keeps admission, the audit and the publishing of events connected to RabbitMQ.
//!
//! The three share one session with one node. Whatever goes wrong, the session is closed and another
//! is opened, on the next node if this one was at fault. That declares whatever was deleted. The broker then
//! redelivers in order, and each of the three is safe to repeat.

use std::{collections::BTreeSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::{Context as _, anyhow, ensure};
use futures::{FutureExt, TryFutureExt};
use lapin::Connection;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use vmjobs_plumbing::{
    amqp::{self, Publisher, topology},
    backoff::Backoff,
};

use crate::{
    admit::Admitter,
    audit::Auditor,
    broker::{Broker, CONFIRM_DEADLINE, Layout, Link, heartbeat, webhook_queue},
    config::Config,
    peers::Clearance,
    publish::{EventPublisher, count_dropped},
    recovery::Recovery,
    store::Store,
    telemetry::{Metrics, Readiness},
};

/// A session that fails sooner after it was ready counts as one more failure in a row, and so is backed off from.
const STEADY: Duration = Duration::from_secs(5);

/// This must be the same on every worker of every release: with two values, redelivery loses its order.
const PREFETCH: u16 = 128;
/// A copy may be several times as large as its job.
const AUDIT_PREFETCH: u16 = 16;

pub struct BrokerSession {
    pub admitter: Admitter,
    pub auditor: Auditor,
    pub publisher: EventPublisher,
    pub recovery: Recovery,
    pub worker_id: String,
    pub config: Arc<Config>,
    pub broker: Broker,
    pub clearance: Arc<Clearance>,
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
    pub readiness: Arc<Readiness>,
    /// Ends admission, at a reload or when the worker stops.
    pub stopping: CancellationToken,
    /// No session follows this one.
    pub exiting: CancellationToken,
    /// Ends the publishing of events, though some are left.
    pub cut_short: CancellationToken,
}

/// What one session leaves for the next.
#[derive(Default)]
struct Past {
    failures: u32,
    ready_since: Option<Instant>,
    /// The queues and exchanges that were found missing since a session was last set up to its end.
    missing: BTreeSet<String>,
}

impl BrokerSession {
    /// Serves until `done` is cancelled. Once the worker is stopping, it only publishes events.
    pub async fn serve(&self, done: &CancellationToken) {
        let (mut past, mut last_error) = (Past::default(), String::new());
        while !done.is_cancelled() {
            let Err(error) = self.connect_and_serve(done, &mut past).await else { return };
            let was_steady = past.ready_since.take().is_some_and(|since| since.elapsed() > STEADY);
            past.failures = if was_steady { 1 } else { past.failures.saturating_add(1) };
            let (error, failures) = (format!("{error:#}"), past.failures);
            if (failures.is_power_of_two() || error != last_error) && !self.stopping.is_cancelled() {
                tracing::warn!(error, failures, "not admitting jobs; trying again");
            }
            last_error = error;
            done.run_until_cancelled(sleep(Backoff::WORKER_RECONNECT.delay(failures))).await;
        }
    }

    async fn connect_and_serve(&self, done: &CancellationToken, past: &mut Past) -> anyhow::Result<()> {
        let link = self.broker.link().await;
        self.readiness.set_broker_has_answered(link.is_ok());
        let link = link?;
        self.readiness.set_publishing(link.publishing.status());
        let served = self.serve_on(&link, done, past).await;
        self.readiness.set_broker_down();
        if served.as_ref().is_err_and(is_fault_of_node) {
            self.broker.leave(&link.node);
        }
        tokio::select! {
            () = heartbeat::wait_out_alarm(&self.broker, &link, &self.config.namespace) => {}
            _ = futures::future::join(done.cancelled(), self.exiting.cancelled()) => {}
        }
        tokio::join!(link.stop_consuming(), link.publishing.close());
        served
    }

    async fn serve_on(&self, link: &Link, done: &CancellationToken, past: &mut Past) -> anyhow::Result<()> {
        let namespace = &self.config.namespace;
        past.missing.extend(Layout::of(&self.config).missing(&link.node, &link.consuming).await?);
        heartbeat::declare(link, namespace).await?;
        let setting_up = async {
            let set_up = self.set_up(link, &past.missing).await?;
            past.missing.clear();
            anyhow::Ok((set_up, heartbeat::send_first(link, namespace).await?))
        };
        let ((epoch, results_length), beats) = tokio::select! {
            () = self.cut_short.cancelled() => return Ok(()),
            set_up = setting_up => set_up?,
            Err(error) = heartbeat::keep_taking(&link.node, &link.consuming, namespace) => return Err(error.into()),
        };
        self.readiness.set_broker_up();
        past.ready_since = Some(Instant::now());
        let failed = self.cut_short.child_token();
        let sending = async {
            let sent = failed.run_until_cancelled(self.publisher.publish(&link.publishing, done)).await;
            failed.cancel();
            sent.unwrap_or(Ok(()))
        };
        let (consumed, sent) =
            tokio::join!(self.consume(link, beats, &epoch, results_length, &failed), sending);
        consumed.and(sent)
    }

    /// Declares the topology and registers in Redis. Returns the epoch, and the length of the results queue.
    ///
    /// `missing` names the queues and exchanges that this makes anew, or that an earlier call made before it failed.
    async fn set_up(&self, link: &Link, missing: &BTreeSet<String>) -> anyhow::Result<(String, u32)> {
        let (config, namespace) = (&self.config, &self.config.namespace);
        let (connection, first_time) = (&link.consuming, self.store.epoch().is_none());
        let wanted = config.results_length.get();
        let length = topology::declare_for_worker(connection, namespace, wanted).await?;
        if length != wanted {
            let queue = namespace.results();
            tracing::warn!("queue {queue} keeps the length {length}, not {wanted}; delete it to change that");
        }
        timeout(CONFIRM_DEADLINE, webhook_queue::declare(connection, config))
            .await?
            .context("cannot declare the queues of webhooks")?;
        declare_feeds(connection, config).await?;
        self.store.accept().await?;
        self.stand_by_until_migrated(connection).await?;
        topology::unbind_release_1(connection, namespace).await?;
        let lost_copies = missing.contains(&namespace.hold()) || missing.contains(&namespace.audit());
        let checked =
            self.stopping.run_until_cancelled(self.recovery.check(&link.publishing, lost_copies)).await;
        let epoch = checked.context("the worker is stopping")??;
        if !first_time && !missing.is_empty() {
            tracing::error!(names = ?missing, "declared again what was deleted from the broker");
            self.metrics.redeclared.inc_by(missing.len() as u64);
        }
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
                    self.readiness.set_broker_up();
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
        link: &Link,
        beats: Publisher,
        epoch: &str,
        results_length: u32,
        failed: &CancellationToken,
    ) -> anyhow::Result<()> {
        let (Link { node, consuming, publishing, .. }, namespace) = (link, &self.config.namespace);
        // Dropping a consumer cancels it, and the next admitter would then get later jobs before the ones
        // that we hold. So these outlive everything that can fail, until the connection is closed.
        let (mut intake, mut audit) = (None, None);
        let consumed = async {
            let audit = audit.insert(link.subscribe_to_copies(namespace.audit(), AUDIT_PREFETCH).await?);
            // While Redis may evict, new jobs are safer in the broker.
            let admitting = async {
                self.clearance.until_may_admit_is(true).await;
                self.store.until_may_evict_is(false).await;
                let intake = intake.insert(link.subscribe_to_jobs(namespace.intake(), PREFETCH).await?);
                self.readiness.set_subscribed(true);
                tracing::info!(worker = self.worker_id, %node, "ready");
                tokio::select! {
                    biased;
                    () = self.store.until_may_evict_is(true) => Err(anyhow!("Redis may evict jobs")),
                    () = self.clearance.until_may_admit_is(false) => Err(anyhow!("other workers have clients")),
                    failed = self.admitter.admit(intake, publishing, epoch) => failed,
                }
            };
            let counting = count_dropped(consuming, &self.config, results_length, &self.metrics);
            let layout = Layout::of(&self.config);
            let watching = layout.watch(link, || self.readiness.is_subscribed());
            let beating = heartbeat::keep(link, beats, namespace).err_into();
            tokio::try_join!(
                admitting,
                self.auditor.audit(audit, publishing, epoch),
                counting,
                watching,
                beating
            )
        };
        let consumed = tokio::select! {
            biased;
            () = self.stopping.cancelled() => Ok(()),
            () = failed.cancelled() => Ok(()),
            // Whoever checks the new epoch waits until every worker has left the old one.
            () = self.store.left_epoch(epoch) => {
                failed.cancel();
                Err(anyhow!("Redis has begun a new epoch"))
            }
            () = self.store.until_unreachable() => {
                failed.cancel();
                Err(anyhow!("Redis does not answer"))
            }
            consumed = AssertUnwindSafe(consumed).catch_unwind() => {
                failed.cancel();
                consumed.unwrap_or_else(|_| Err(anyhow!("a panic"))).map(drop)
            }
        };
        self.metrics.admitting.set(0);
        self.readiness.set_subscribed(false);
        link.stop_consuming().await;
        consumed
    }
}

/// So that a client can bind its queue before its first result.
async fn declare_feeds(connection: &Connection, config: &Config) -> anyhow::Result<()> {
    let channel = connection.create_channel().await?;
    for client in config.clients.keys() {
        topology::declare_for_client(&channel, &config.namespace, client).await?;
    }
    Ok(())
}

/// Whether another node may do better. It would not where Redis has failed, or the broker has refused something.
fn is_fault_of_node(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause.is::<lapin::Error>() || matches!(cause.downcast_ref(), Some(amqp::Error::Unreachable { .. }))
    })
}
