//! Reading what the broker has witnessed: its marks, its ledger and its held copies.
//!
//! AMQP cannot peek, so whatever is read is published again before it is acknowledged. One worker does that at a time.

use std::time::Duration;

use lapin::{
    BasicProperties, Channel, Connection, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicConsumeOptions, BasicGetOptions, QueueDeclareOptions},
    protocol::constants::REPLY_SUCCESS,
    types::{AMQPValue, FieldTable},
};
use tokio::time::timeout;
use vmjobs_plumbing::amqp::{Error, Message, PERSISTENT, Publisher, topology, wire::CUT_FORWARDED};
use vmjobs_schemas::Namespace;

use super::{
    channel::{CONFIRM_DEADLINE, acknowledge, consume, next_batch, publish_all},
    headers::{END_HEADER, HELD_HEADER, POSITION_HEADER, copied_properties, header, was_dropped},
};

const PREFETCH: u16 = 128;

/// A persistent message for one queue, which must exist.
pub fn message_for(queue: &str, headers: &[(&str, &str)], body: Vec<u8>) -> Message {
    let mut table = FieldTable::default();
    for (name, value) in headers {
        table.insert((*name).into(), AMQPValue::LongString((*value).into()));
    }
    let properties = BasicProperties::default().with_delivery_mode(PERSISTENT).with_headers(table);
    Message { exchange: "".into(), routing_key: queue.into(), mandatory: true, properties, body }
}

/// How many workers are at work. Each consumes the audit queue for as long as it publishes for its Redis.
pub async fn workers_at_work(channel: &Channel, namespace: &Namespace) -> lapin::Result<u32> {
    Ok(look_at(channel, &namespace.audit()).await?.consumer_count())
}

async fn look_at(channel: &Channel, queue: &str) -> lapin::Result<lapin::Queue> {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    channel.queue_declare(queue.into(), passive, FieldTable::default()).await
}

/// One worker's turn to read, which it has for as long as it is the single active consumer of a queue. An exclusive
/// queue would not do: RabbitMQ 4.2 keeps one whose node has died.
pub struct Witness<'a> {
    connection: &'a Connection,
    namespace: &'a Namespace,
    channel: Channel,
    publisher: Publisher,
    turn: Consumer,
}

impl<'a> Witness<'a> {
    /// Waits for the turn.
    pub async fn take(connection: &'a Connection, namespace: &'a Namespace) -> anyhow::Result<Self> {
        let (channel, queue) = (connection.create_channel().await?, namespace.checking());
        let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let turn =
            channel.basic_consume(queue.as_str().into(), "".into(), no_ack, FieldTable::default()).await?;
        let publisher = Publisher::open(connection).await?;
        let mut witness = Self { connection, namespace, channel, publisher, turn };
        let mut pause = Duration::from_millis(20);
        // A consumer learns that it is the active one only by getting a message.
        loop {
            let token = [message_for(&queue, &[], Vec::new())];
            match witness.publisher.publish(&token, CONFIRM_DEADLINE).await.remove(0) {
                Ok(()) | Err(Error::Nacked) => {}
                Err(error) => return Err(error.into()),
            }
            if let Ok(delivered) = timeout(pause, next_batch(&mut witness.turn)).await {
                return delivered.map(|_| witness);
            }
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    pub async fn release(self) -> lapin::Result<()> {
        self.publisher.channel().close(REPLY_SUCCESS, "".into()).await?;
        self.channel.close(REPLY_SUCCESS, "".into()).await
    }

    pub async fn publish(&mut self, messages: &[Message]) -> anyhow::Result<()> {
        Ok(publish_all(&mut self.publisher, messages).await?)
    }

    pub async fn workers_at_work(&self) -> lapin::Result<u32> {
        workers_at_work(&self.channel, self.namespace).await
    }

    pub async fn ledger_is_empty(&self) -> lapin::Result<bool> {
        Ok(look_at(&self.channel, &self.namespace.ledger()).await?.message_count() == 0)
    }

    /// The body of the mark to which `number` gives the most. It is the only one that stays.
    pub async fn furthest_mark(
        &mut self,
        number: fn(&[u8]) -> Option<u64>,
    ) -> anyhow::Result<Option<Vec<u8>>> {
        let (queue, mut marks) = (self.namespace.marks(), Vec::new());
        while marks.len() < topology::MARKS_KEPT.into()
            && let Some(fetched) =
                self.channel.basic_get(queue.as_str().into(), BasicGetOptions::default()).await?
        {
            marks.push(fetched.delivery);
        }
        let furthest = marks.iter().map(|mark| mark.data.clone()).max_by_key(|body| number(body));
        self.publish(furthest.clone().map(|body| message_for(&queue, &[], body)).as_slice()).await?;
        if let Some(last) = marks.last() {
            last.acker.ack(BasicAckOptions { multiple: true }).await?;
        }
        Ok(furthest)
    }

    /// The whole ledger, oldest first.
    pub async fn ledger(&mut self) -> anyhow::Result<Pass> {
        let ledger = self.namespace.ledger();
        let end = self.end_of(&ledger, None).await?;
        Pass::begin(self.connection, ledger.clone(), ledger, end).await
    }

    /// Every held copy. They are all left in the audit queue.
    pub async fn held_copies(&mut self) -> anyhow::Result<Pass> {
        let (hold, audit) = (self.namespace.hold(), self.namespace.audit());
        let end = self.end_of(&hold, None).await?;
        let mut moving = Pass::begin(self.connection, hold.clone(), audit.clone(), end).await?;
        while moving.next().await?.is_some() {}
        // A copy that has expired is in neither queue until the broker has moved it. This one goes the same way.
        let end = self.end_of(&hold, Some("1")).await?;
        Pass::begin(self.connection, audit.clone(), audit, end).await
    }

    /// Publishes a message that shows where `queue` ends now, and returns its id.
    async fn end_of(&mut self, queue: &str, expiration: Option<&str>) -> anyhow::Result<String> {
        let id = uuid::Uuid::new_v4().to_string();
        let mut end = message_for(queue, &[(END_HEADER, &id)], Vec::new());
        end.properties =
            expiration.map(Into::into).into_iter().fold(end.properties, BasicProperties::with_expiration);
        self.publish(&[end]).await?;
        Ok(id)
    }
}

/// Moves messages from one queue to the back of another or the same, until it has met the one that shows the end.
pub struct Pass {
    publisher: Publisher,
    consumer: Consumer,
    to: String,
    end: String,
    in_hand: Vec<Delivery>,
    furthest_position: u64,
}

impl Pass {
    async fn begin(connection: &Connection, from: String, to: String, end: String) -> anyhow::Result<Self> {
        let publisher = Publisher::open(connection).await?;
        let consumer = consume(publisher.channel(), from, CUT_FORWARDED, PREFETCH).await?;
        Ok(Self { publisher, consumer, to, end, in_hand: Vec::new(), furthest_position: 0 })
    }

    /// Moves the messages that were returned last, and returns the next ones.
    pub async fn next(&mut self) -> anyhow::Result<Option<&[Delivery]>> {
        let mut again = Vec::new();
        for delivery in self.in_hand.iter().filter(|delivery| header(delivery, END_HEADER).is_none()) {
            again.push(moved(delivery, &self.to, &mut self.furthest_position));
        }
        publish_all(&mut self.publisher, &again).await?;
        acknowledge(&self.in_hand).await?;
        if self.end_among(&self.in_hand).is_some() {
            self.publisher.channel().close(REPLY_SUCCESS, "".into()).await?;
            return Ok(None);
        }
        let mut batch = next_batch(&mut self.consumer).await?;
        batch.truncate(self.end_among(&batch).map_or(batch.len(), |end| end + 1));
        self.in_hand = batch;
        Ok(Some(&self.in_hand))
    }

    fn end_among(&self, batch: &[Delivery]) -> Option<usize> {
        batch.iter().position(|delivery| header(delivery, END_HEADER) == Some(&self.end))
    }
}

/// Where a message stands in the ledger. No result has been dropped that was published since.
pub fn position(delivery: &Delivery) -> Option<u64> {
    header(delivery, POSITION_HEADER)?.parse().ok()
}

/// A pass that was cut short leaves the oldest messages at the back. Positions must rise all the same.
fn moved(delivery: &Delivery, to: &str, furthest: &mut u64) -> Message {
    if was_dropped(delivery) {
        let properties = copied_properties(delivery, |_| true, FieldTable::default());
        let message = message_for("", &[], delivery.data.clone());
        return Message { exchange: delivery.exchange.clone(), properties, ..message };
    }
    let position = position(delivery).map(|position| {
        *furthest = position.max(*furthest);
        furthest.to_string()
    });
    let headers = [(HELD_HEADER, header(delivery, HELD_HEADER)), (POSITION_HEADER, position.as_deref())];
    let headers: Vec<_> = headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    message_for(to, &headers, delivery.data.clone())
}
