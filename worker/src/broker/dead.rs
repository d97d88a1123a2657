//! The dead queue: looking through it, and replaying or deleting its messages.
//!
//! AMQP cannot peek. A message is fetched and left unacknowledged, so that it returns to the queue
//! whatever becomes of this worker.

use std::time::Duration;

use jiff::Timestamp;
use lapin::{
    Channel,
    message::Delivery,
    options::{BasicAckOptions, BasicGetOptions},
    types::FieldTable,
};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, sleep},
};
use vmjobs_plumbing::amqp::{Message, OwnedConnection, Publisher};
use vmjobs_schemas::{
    Namespace,
    api::{DeadList, DeadMessage, Replay},
};

use super::{
    channel::publish_all,
    connection::Broker,
    headers::{ID_HEADER, REASON_HEADER, USER_HEADER, copied_properties, header},
    trim::length,
};
use crate::config::Config;

const RETURN_DEADLINE: Duration = Duration::from_secs(1);

/// Scans take turns, because one would not see the messages that another has fetched.
static ONE_SCAN: Mutex<()> = Mutex::const_new(());

pub struct DeadQueue {
    broker: Broker,
    namespace: Namespace,
    /// Half of `request_timeout`, which leaves time to answer the request with what has been done.
    longest_scan: Duration,
}

impl DeadQueue {
    pub fn new(broker: Broker, config: &Config) -> Self {
        Self { broker, namespace: config.namespace.clone(), longest_scan: config.request_timeout.0 / 2 }
    }

    /// The oldest messages, which stay in the queue.
    pub async fn list(&self, limit: usize) -> anyhow::Result<DeadList> {
        let mut scan = Scan::begin(self).await?;
        let mut messages = Vec::new();
        while messages.len() < limit
            && let Some(delivery) = scan.next().await?
        {
            let seconds = delivery.properties.timestamp().and_then(|seconds| seconds.try_into().ok());
            messages.push(DeadMessage {
                id: id(&delivery),
                reason: header(&delivery, REASON_HEADER).unwrap_or("unknown").into(),
                time: seconds.and_then(|seconds| Timestamp::from_second(seconds).ok()),
                size: delivery.data.len() as u64,
                user: header(&delivery, USER_HEADER).map(String::from),
            });
        }
        let total = scan.total.into();
        scan.end().await?;
        Ok(DeadList { messages, total })
    }

    /// Sends messages to intake again. Each keeps the seal that it was set aside with, so it is admitted with its
    /// sender's rights and not with the operator's.
    pub async fn replay(&self, wanted: &Replay) -> anyhow::Result<u32> {
        let mut scan = Scan::begin(self).await?;
        let mut publisher = Publisher::open(&scan.connection).await?;
        while let Some(delivery) = scan.next_of(wanted).await? {
            let message = Message {
                exchange: self.namespace.jobs().into(),
                routing_key: "".into(),
                mandatory: true,
                properties: copied_properties(&delivery, |_| true, FieldTable::default()),
                body: delivery.data.clone(),
            };
            publish_all(&mut publisher, &[message]).await?;
            // The removal comes last: if we die before it, the message is there twice rather than not at all.
            scan.remove(&delivery).await?;
        }
        Ok(scan.end().await?)
    }

    /// Says how many messages it deleted.
    pub async fn delete(&self, wanted: &Replay) -> anyhow::Result<u32> {
        let mut scan = Scan::begin(self).await?;
        while let Some(delivery) = scan.next_of(wanted).await? {
            scan.remove(&delivery).await?;
        }
        Ok(scan.end().await?)
    }
}

fn id(delivery: &Delivery) -> String {
    let of_body = || uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, &delivery.data).to_string();
    header(delivery, ID_HEADER).map_or_else(of_body, String::from)
}

/// One pass over the messages that were there when it began.
struct Scan {
    connection: OwnedConnection,
    channel: Channel,
    queue: String,
    total: u32,
    fetched: u32,
    removed: u32,
    /// Whether the latest message had been fetched by an earlier scan.
    among_returned: bool,
    deadline: Instant,
    _turn: MutexGuard<'static, ()>,
}

impl Scan {
    async fn begin(dead: &DeadQueue) -> anyhow::Result<Self> {
        let deadline = Instant::now() + dead.longest_scan;
        let turn = ONE_SCAN.lock().await;
        let connection = dead.broker.connect("dead queue").await?;
        let (channel, queue) = (connection.create_channel().await?, dead.namespace.dead());
        let total = length(&channel, &queue).await?;
        Ok(Self {
            connection,
            channel,
            queue,
            total,
            fetched: 0,
            removed: 0,
            among_returned: false,
            deadline,
            _turn: turn,
        })
    }

    async fn next(&mut self) -> lapin::Result<Option<Delivery>> {
        // A replayed message that is still no job comes back, and must not go round for ever.
        if self.fetched == self.total || Instant::now() > self.deadline {
            return Ok(None);
        }
        self.fetched += 1;
        let fetched = self.channel.basic_get(self.queue.as_str().into(), BasicGetOptions::default()).await?;
        self.among_returned = fetched.as_ref().is_some_and(|message| message.redelivered);
        Ok(fetched.map(|message| message.delivery))
    }

    async fn next_of(&mut self, wanted: &Replay) -> lapin::Result<Option<Delivery>> {
        while (wanted.all || (self.removed as usize) < wanted.ids.len())
            && let Some(delivery) = self.next().await?
        {
            if wanted.all || wanted.ids.contains(&id(&delivery)) {
                return Ok(Some(delivery));
            }
        }
        Ok(None)
    }

    async fn remove(&mut self, delivery: &Delivery) -> lapin::Result<()> {
        self.removed += u32::from(delivery.acker.ack(BasicAckOptions::default()).await?);
        Ok(())
    }

    /// Returns the rest to the queue, and waits for that to show, so that the next scan sees it. Says how many
    /// messages were removed.
    async fn end(mut self) -> lapin::Result<u32> {
        // The broker puts a returned message behind those that were returned earlier. To keep their order, we
        // fetch all of those too, and return them together.
        while self.among_returned && self.next().await?.is_some() {}
        self.channel.close(200, "".into()).await?;
        let (channel, deadline) = (self.connection.create_channel().await?, Instant::now() + RETURN_DEADLINE);
        while length(&channel, &self.queue).await? < self.total - self.removed && Instant::now() < deadline {
            sleep(RETURN_DEADLINE / 50).await;
        }
        self.connection.close().await;
        Ok(self.removed)
    }
}
