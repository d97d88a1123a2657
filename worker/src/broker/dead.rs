//! Looking through the dead queue, and sending its messages to intake again.
//!
//! AMQP cannot peek. A message is fetched and left unacknowledged, so that it returns to the queue
//! whatever becomes of this worker.

use std::time::Duration;

use jiff::Timestamp;
use lapin::{
    Channel, Connection,
    message::Delivery,
    options::{BasicAckOptions, BasicGetOptions, QueueDeclareOptions},
    types::FieldTable,
};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, sleep},
};
use vmjobs_plumbing::amqp::{Message, Publisher};
use vmjobs_schemas::api::{DeadList, DeadMessage, Replay};

use super::{
    close, confirmed,
    messages::{ID_HEADER, REASON_HEADER, USER_HEADER, copied_properties, header},
};
use crate::worker::Worker;

const RETURN_DEADLINE: Duration = Duration::from_secs(1);

/// What one visit has fetched, another would not see.
static ONE_VISIT: Mutex<()> = Mutex::const_new(());

pub async fn list(worker: &Worker, limit: usize) -> anyhow::Result<DeadList> {
    let mut visit = Visit::begin(worker).await?;
    let mut messages = Vec::new();
    while messages.len() < limit
        && let Some(delivery) = visit.next().await?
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
    let total = visit.total.into();
    visit.end(0).await?;
    Ok(DeadList { messages, total })
}

/// Each message keeps the seal that it was set aside with, and so has its sender's rights and no others.
pub async fn replay(worker: &Worker, wanted: &Replay) -> anyhow::Result<u32> {
    let mut visit = Visit::begin(worker).await?;
    let mut publisher = Publisher::open(&visit.connection).await?;
    let mut replayed = 0;
    while (wanted.all || (replayed as usize) < wanted.ids.len())
        && let Some(delivery) = visit.next().await?
    {
        if wanted.all || wanted.ids.contains(&id(&delivery)) {
            let message = Message {
                exchange: worker.config.namespace.jobs().into(),
                routing_key: "".into(),
                mandatory: true,
                properties: copied_properties(&delivery, |_| true, FieldTable::default()),
                body: delivery.data,
            };
            confirmed(&mut publisher, &[message]).await.into_iter().collect::<Result<(), _>>()?;
            // The ack comes last: if we die before it, the message is there twice rather than not at all.
            delivery.acker.ack(BasicAckOptions::default()).await?;
            replayed += 1;
        }
    }
    visit.end(replayed).await?;
    Ok(replayed)
}

fn id(delivery: &Delivery) -> String {
    let of_body = || uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, &delivery.data).to_string();
    header(delivery, ID_HEADER).map_or_else(of_body, String::from)
}

/// One pass over the messages that were there when it began.
struct Visit {
    connection: Connection,
    channel: Channel,
    queue: String,
    total: u32,
    fetched: u32,
    /// Whether the latest message had been fetched by an earlier visit.
    among_returned: bool,
    /// Early enough to answer the request with what has been done.
    deadline: Instant,
    _turn: MutexGuard<'static, ()>,
}

impl Visit {
    async fn begin(worker: &Worker) -> anyhow::Result<Self> {
        let deadline = Instant::now() + worker.config.request_timeout.0 / 2;
        let turn = ONE_VISIT.lock().await;
        let connection = worker.broker.connect(&format!("vmjobs {} dead queue", worker.id)).await?;
        let (channel, queue) = (connection.create_channel().await?, worker.config.namespace.dead());
        let total = length(&channel, &queue).await?;
        Ok(Self {
            connection,
            channel,
            queue,
            total,
            fetched: 0,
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

    /// Returns what was not `removed`, and waits for that to show, so that the next visit sees it.
    async fn end(mut self, removed: u32) -> lapin::Result<()> {
        // A message returns behind those that were returned before, so the order holds only if all of them go.
        while self.among_returned && self.next().await?.is_some() {}
        self.channel.close(200, "".into()).await?;
        let (channel, deadline) = (self.connection.create_channel().await?, Instant::now() + RETURN_DEADLINE);
        while length(&channel, &self.queue).await? < self.total - removed && Instant::now() < deadline {
            sleep(RETURN_DEADLINE / 50).await;
        }
        close(&self.connection).await;
        Ok(())
    }
}

async fn length(channel: &Channel, queue: &str) -> lapin::Result<u32> {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    Ok(channel.queue_declare(queue.into(), passive, FieldTable::default()).await?.message_count())
}
