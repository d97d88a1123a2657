//! RabbitMQ, which takes jobs in, keeps them safe and carries events out.
//!
//! All of it runs in one session of two connections. Whatever goes wrong, the session is closed and
//! another is opened: the broker then redelivers in order, and every handler is safe to repeat.

mod audit;
pub mod dead;
mod feed;
mod intake;
mod link;
mod mailbox;
mod messages;
mod outbox;
mod relay;
mod sender;

use std::{panic::AssertUnwindSafe, time::Duration};

use anyhow::{Context as _, anyhow};
use futures::{FutureExt, StreamExt};
use lapin::{
    Connection, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions},
    types::FieldTable,
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use vmjobs_plumbing::{
    amqp::{Message, Publisher, topology},
    backoff::Backoff,
};

pub use self::{
    feed::{Feed, Listener},
    link::Link,
    mailbox::{Letter, Mailbox},
    messages::as_replay,
    relay::{Receipt, Relay, relay},
};
use crate::{store::Registration, worker::Worker};

/// The same on every worker of every release: with two values, redelivery loses its order.
const PREFETCH: u16 = 128;
const CONFIRM_DEADLINE: Duration = Duration::from_secs(60);
const CLOSE_DEADLINE: Duration = Duration::from_secs(2);

/// Serves until `done`. Once the worker is stopping, it only empties the outbox.
pub async fn serve(worker: &Worker, done: &CancellationToken) {
    let mut failures = 0;
    while !done.is_cancelled() {
        let Err(error) = session(worker, done, &mut failures).await else { return };
        worker.broker.set_down();
        failures += 1;
        if failures.is_power_of_two() {
            tracing::warn!(error = format!("{error:#}"), failures, "not admitting jobs; trying again");
        }
        done.run_until_cancelled(sleep(Backoff::WORKER_RECONNECT.delay(failures))).await;
    }
}

async fn session(worker: &Worker, done: &CancellationToken, failures: &mut u32) -> anyhow::Result<()> {
    // A broker that is short of memory blocks a connection that publishes, its acks included.
    let publishing = worker.broker.connect(&format!("vmjobs {} publishing", worker.id)).await?;
    let served = async {
        let epoch = set_up(worker, &publishing).await?;
        let consuming = worker.broker.connect(&format!("vmjobs {} consuming", worker.id)).await?;
        worker.broker.set_up(&publishing);
        tracing::info!(worker = worker.id, "ready");
        *failures = 0;
        let failed = CancellationToken::new();
        let sending = async {
            let sent = failed.run_until_cancelled(outbox::send(worker, &publishing, done)).await;
            failed.cancel();
            sent.unwrap_or(Ok(()))
        };
        let (consumed, sent) =
            tokio::join!(consume(worker, &consuming, &publishing, &epoch, &failed), sending);
        consumed.and(sent)
    };
    let served = served.await;
    // A new connection would be blocked just the same, and this one cannot close meanwhile.
    while publishing.status().blocked() && publishing.status().connected() && !done.is_cancelled() {
        worker.broker.set_down();
        sleep(Duration::from_millis(250)).await;
    }
    close(&publishing).await;
    served
}

/// Declares the topology and registers in Redis. Returns the epoch.
async fn set_up(worker: &Worker, connection: &Connection) -> anyhow::Result<String> {
    let (config, namespace) = (&worker.config, &worker.config.namespace);
    // The queue is asked about before the marker is written, and declared after: so if it exists and
    // the marker does not, Redis has lost the marker.
    let first_time = worker.store.epoch().is_none();
    let set_up_before = !first_time || topology::epoch_exists(connection, namespace).await?;
    if let Some(warning) =
        topology::declare_for_worker(connection, namespace, config.results_length.get()).await?
    {
        tracing::warn!("{warning}");
    }
    timeout(CONFIRM_DEADLINE, mailbox::declare(connection, config))
        .await?
        .context("cannot declare the queues of webhooks")?;
    let epoch = worker.store.register(config, Registration { set_up_before, overwrite: first_time }).await?;
    topology::declare_epoch(connection, namespace).await?;
    Ok(epoch)
}

/// Admits and audits until one of them fails, `failed` is cancelled, or the worker is stopping.
async fn consume(
    worker: &Worker,
    consuming: &Connection,
    publishing: &Connection,
    epoch: &str,
    failed: &CancellationToken,
) -> anyhow::Result<()> {
    let namespace = &worker.config.namespace;
    // Dropping a consumer cancels it, and the next admitter would then get later jobs before the ones
    // that we hold. So these outlive everything that can fail, until the connection is closed.
    let (mut intake, mut audit) = (None, None);
    let consumed = async {
        let audit = audit.insert(subscribe(consuming, namespace.audit(), PREFETCH).await?);
        let intake = intake.insert(subscribe(consuming, namespace.intake(), PREFETCH).await?);
        tokio::try_join!(
            intake::admit(worker, intake, publishing, epoch),
            audit::audit(worker, audit, publishing, epoch)
        )
    };
    let consumed = tokio::select! {
        biased;
        () = worker.stopping.cancelled() => Ok(()),
        () = failed.cancelled() => Ok(()),
        // Left until the next job came, that job would be redelivered, and so be taken for a lost one.
        () = worker.store.left_epoch(epoch) => {
            failed.cancel();
            Err(anyhow!("Redis has begun a new epoch"))
        }
        consumed = AssertUnwindSafe(consumed).catch_unwind() => {
            failed.cancel();
            consumed.unwrap_or_else(|_| Err(anyhow!("a panic"))).map(drop)
        }
    };
    worker.metrics.admitting.set(0);
    close(consuming).await;
    consumed
}

async fn subscribe(connection: &Connection, queue: String, prefetch: u16) -> anyhow::Result<Consumer> {
    let channel = connection.create_channel().await?;
    channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
    Ok(channel
        .basic_consume(queue.into(), "".into(), BasicConsumeOptions::default(), FieldTable::default())
        .await?)
}

async fn close(connection: &Connection) {
    let _closed_or_dead = timeout(CLOSE_DEADLINE, connection.close(200, "".into())).await;
}

/// Waits for a message, and takes whatever else has arrived with it.
async fn next_batch(consumer: &mut Consumer) -> anyhow::Result<Vec<Delivery>> {
    const MOST_BYTES: usize = 4 << 20;
    // Some brokers cancel a consumer that has timed out, and the queue then stalls until we reconnect.
    let first = consumer.next().await.context("the broker cancelled the subscription")??;
    let (mut bytes, mut batch) = (first.data.len(), vec![first]);
    while bytes < MOST_BYTES
        && let Some(Some(delivery)) = consumer.next().now_or_never()
    {
        let delivery = delivery?;
        bytes += delivery.data.len();
        batch.push(delivery);
    }
    Ok(batch)
}

/// Acknowledges `batch`, once the broker has confirmed all that replaces it.
async fn replace(
    batch: &[Delivery],
    with: &messages::Outgoing<'_>,
    publisher: &mut Publisher,
) -> anyhow::Result<()> {
    with.publish(publisher).await?;
    if let Some(last) = batch.last() {
        anyhow::ensure!(last.acker.ack(BasicAckOptions { multiple: true }).await?, "the channel has closed");
    }
    Ok(())
}

async fn confirmed(publisher: &mut Publisher, messages: &[Message]) -> Vec<vmjobs_plumbing::amqp::Fate> {
    if messages.is_empty() { Vec::new() } else { publisher.publish(messages, CONFIRM_DEADLINE).await }
}
