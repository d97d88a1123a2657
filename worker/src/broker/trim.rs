//! Deleting a queue's oldest messages, where the broker will not.

use std::time::Duration;

use anyhow::Context as _;
use futures::StreamExt;
use lapin::{
    Channel, Connection,
    options::{BasicAckOptions, BasicCancelOptions, QueueDeclareOptions},
    protocol::constants::REPLY_SUCCESS,
    types::FieldTable,
};
use tokio::time::timeout;
use vmjobs_plumbing::amqp::wire;

use super::channel::consume;

/// Somebody else may take the messages first.
const DEADLINE: Duration = Duration::from_secs(5);
/// No fewer than a batch can add, so that a flood cannot outrun it.
const MOST_AT_ONCE: u16 = 256;

/// `excess` says, from the queue's length, how many are to go. Returns how many went.
pub async fn delete_oldest(
    connection: &Connection,
    queue: &str,
    excess: impl FnOnce(u32) -> u32,
) -> anyhow::Result<u16> {
    let channel = connection.create_channel().await?;
    let deleting = async {
        let count = excess(length(&channel, queue).await?).min(MOST_AT_ONCE.into()) as u16;
        if count > 0 {
            let (mut oldest, mut last) = (consume(&channel, queue.into(), wire::CUT_BODIES, count).await?, 0);
            for _ in 0..count {
                last = oldest.next().await.context("the broker cancelled the subscription")??.delivery_tag;
            }
            // Before the ack, which would bring more messages and hide them from the next count.
            channel.basic_cancel(oldest.tag(), BasicCancelOptions::default()).await?;
            channel.basic_ack(last, BasicAckOptions { multiple: true }).await?;
        }
        channel.close(REPLY_SUCCESS, "".into()).await?;
        anyhow::Ok(count)
    };
    timeout(DEADLINE, deleting).await?
}

/// How many messages are ready in `queue`.
pub(super) async fn length(channel: &Channel, queue: &str) -> lapin::Result<u32> {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    Ok(channel.queue_declare(queue.into(), passive, FieldTable::default()).await?.message_count())
}
