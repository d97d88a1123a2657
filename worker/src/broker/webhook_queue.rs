//! The queues in which events wait for one webhook endpoint. Their arguments are a stored format.
//!
//! ```text
//! events ─▶ webhook.<name> ─(not taken)─▶ webhook.<name>.retry ─(expiry)─▶ webhook.<name>
//! ```

use std::time::Duration;

use lapin::{
    BasicProperties, Connection, Consumer,
    message::Delivery,
    options::{BasicAckOptions, QueueBindOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use vmjobs_plumbing::amqp::{Message, PERSISTENT, Publisher};
use vmjobs_schemas::Namespace;

use super::{
    channel::{next_batch, publish_all, subscribe},
    connection::{Broker, close},
    headers::header,
};
use crate::config::{Config, Webhook};

/// Beyond this length the oldest event is dropped, so that a full queue cannot make the broker refuse events.
const LENGTH: i64 = 100_000;
const MOST_AT_ONCE: u16 = 16;
const FAILURES_HEADER: &str = "vmjobs-failures";

/// What the name of every endpoint's queues begins with.
pub fn prefix(namespace: &Namespace) -> String {
    format!("{namespace}.webhook.")
}

/// The queue of the events that are due, and that of those which wait to be tried again.
pub(super) fn queues(namespace: &Namespace, endpoint: &str) -> (String, String) {
    let due = format!("{}{endpoint}", prefix(namespace));
    (due.clone(), due + ".retry")
}

/// By which the first of those is bound to the events exchange.
pub(super) fn patterns(webhook: &Webhook) -> impl Iterator<Item = String> {
    webhook.events.0.iter().map(|topic| format!("{}.#", topic.0))
}

/// Declares the queues of every endpoint. A worker does this before it sends any event, so that no endpoint misses one.
pub async fn declare(connection: &Connection, config: &Config) -> lapin::Result<()> {
    let text = |value: &str| AMQPValue::LongString(value.into());
    for (name, webhook) in &config.webhooks {
        let (channel, (due, retry)) = (connection.create_channel().await?, queues(&config.namespace, name));
        let bounded =
            vec![("x-max-length", AMQPValue::LongLongInt(LENGTH)), ("x-overflow", text("drop-head"))];
        let back_to_due = vec![
            ("x-dead-letter-exchange", text("")),
            ("x-dead-letter-routing-key", text(&due)),
            ("x-dead-letter-strategy", text("at-least-once")),
            ("x-overflow", text("reject-publish")),
        ];
        for (queue, particular) in [(&due, bounded), (&retry, back_to_due)] {
            let common = [
                ("x-queue-type", text("quorum")),
                ("x-delivery-limit", AMQPValue::LongLongInt(1_000_000_000)),
            ];
            let mut arguments = FieldTable::default();
            for (name, value) in common.into_iter().chain(particular) {
                arguments.insert(name.into(), value);
            }
            channel.queue_declare(queue.as_str().into(), QueueDeclareOptions::durable(), arguments).await?;
        }
        for pattern in patterns(webhook) {
            let (queue, events) = (due.as_str(), config.namespace.events());
            let (options, none) = (QueueBindOptions::default(), FieldTable::default());
            channel.queue_bind(queue.into(), events.into(), pattern.into(), options, none).await?;
        }
        channel.close(200, "".into()).await?;
    }
    Ok(())
}

/// One worker's share of an endpoint's events. Whatever is not settled returns when it is closed.
pub struct WebhookQueue {
    connections: [Connection; 2],
    consumer: Consumer,
    publisher: Publisher,
    retry_queue: String,
}

/// An event on its way to an endpoint.
pub struct QueuedEvent(Delivery);

impl WebhookQueue {
    pub async fn open(broker: &Broker, namespace: &Namespace, endpoint: &str) -> anyhow::Result<Self> {
        let (due, retry_queue) = queues(namespace, endpoint);
        let purpose = format!("webhook {endpoint}");
        let (consuming, publishing) = tokio::try_join!(broker.connect(&purpose), broker.connect(&purpose))?;
        let publisher = Publisher::open(&publishing).await?;
        let consumer = subscribe(&consuming, due, MOST_AT_ONCE).await?;
        Ok(Self { connections: [consuming, publishing], consumer, publisher, retry_queue })
    }

    pub async fn take(&mut self) -> anyhow::Result<Vec<QueuedEvent>> {
        Ok(next_batch(&mut self.consumer).await?.into_iter().map(QueuedEvent).collect())
    }

    /// Acknowledges the events. Each that has a delay is first put in the retry queue, and comes back after it.
    pub async fn settle(&mut self, events: &[(QueuedEvent, Option<Duration>)]) -> anyhow::Result<()> {
        let retry = |(event, delay): &(QueuedEvent, Option<Duration>)| {
            // Fresh headers each time: with the old `x-death`, RabbitMQ 3.10 would see a cycle and drop it.
            let mut headers = FieldTable::default();
            let failures = event.failures().saturating_add(1).to_string();
            headers.insert(FAILURES_HEADER.into(), AMQPValue::LongString(failures.into()));
            let properties = BasicProperties::default()
                .with_delivery_mode(PERSISTENT)
                .with_headers(headers)
                .with_expiration((*delay)?.as_millis().to_string().into());
            let (exchange, routing_key) = ("".into(), self.retry_queue.as_str().into());
            Some(Message { exchange, routing_key, mandatory: true, properties, body: event.body().into() })
        };
        let retries: Vec<_> = events.iter().filter_map(retry).collect();
        publish_all(&mut self.publisher, &retries).await?;
        if let Some((QueuedEvent(last), _)) = events.last() {
            last.acker.ack(BasicAckOptions { multiple: true }).await?;
        }
        Ok(())
    }

    pub async fn close(self) {
        futures::future::join_all(self.connections.iter().map(close)).await;
    }
}

impl QueuedEvent {
    pub fn body(&self) -> &[u8] {
        &self.0.data
    }

    /// How often the endpoint has failed to take it.
    pub fn failures(&self) -> u32 {
        header(&self.0, FAILURES_HEADER).and_then(|count| count.parse().ok()).unwrap_or(0)
    }
}
