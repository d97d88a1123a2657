//! Consuming and publishing, in batches.

use std::time::Duration;

use anyhow::Context as _;
use futures::{FutureExt, StreamExt};
use lapin::{
    Channel, Connection, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions},
    types::FieldTable,
};
use vmjobs_plumbing::amqp::{Error, Message, Publisher};
use vmjobs_schemas::limits::footprint;

pub const CONFIRM_DEADLINE: Duration = Duration::from_secs(60);

/// Consumes `queue` on a channel of its own.
pub(super) async fn subscribe(
    connection: &Connection,
    queue: String,
    prefetch: u16,
) -> anyhow::Result<Consumer> {
    Ok(consume(&connection.create_channel().await?, queue, "", prefetch).await?)
}

pub(super) async fn consume(
    channel: &Channel,
    queue: String,
    tag: &str,
    prefetch: u16,
) -> lapin::Result<Consumer> {
    channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
    channel
        .basic_consume(queue.into(), tag.into(), BasicConsumeOptions::default(), FieldTable::default())
        .await
}

/// Waits for a message, and takes whatever else has arrived with it.
pub async fn next_batch(consumer: &mut Consumer) -> anyhow::Result<Vec<Delivery>> {
    const MOST_BYTES: usize = 4 << 20;
    // Some brokers cancel a consumer that has timed out, and the queue then stalls until we reconnect.
    let first = consumer.next().await.context("the broker cancelled the subscription")??;
    let (mut bytes, mut batch) = (footprint(&first.data), vec![first]);
    while bytes < MOST_BYTES
        && let Some(Some(delivery)) = consumer.next().now_or_never()
    {
        let delivery = delivery?;
        bytes += footprint(&delivery.data);
        batch.push(delivery);
    }
    Ok(batch)
}

/// Acknowledges `batch`, and every earlier delivery on its channel.
pub async fn acknowledge(batch: &[Delivery]) -> anyhow::Result<()> {
    if let Some(last) = batch.last() {
        anyhow::ensure!(last.acker.ack(BasicAckOptions { multiple: true }).await?, "the channel has closed");
    }
    Ok(())
}

/// Publishes `messages` in order, and fails unless the broker confirmed all of them.
pub(super) async fn publish_all(publisher: &mut Publisher, messages: &[Message]) -> Result<(), Error> {
    publisher.publish(messages, CONFIRM_DEADLINE).await.into_iter().collect()
}
