//! The queues in which events wait for one webhook endpoint. Their arguments are a stored format.
//!
//! ```text
//! events ─▶ webhook.<name> ─(not taken)─▶ webhook.<name>.delay ─(expiry)─▶ webhook.<name>.again
//!                                                  ▲────────────(not taken)────────────┘
//! ```
//!
//! Retries have queues of their own, so that no new event waits behind one. Release 1's `webhook.<name>.retry`
//! empties itself into the first queue.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures::{Stream, StreamExt, stream};
use lapin::{
    BasicProperties, Connection, Consumer,
    message::Delivery,
    options::{BasicAckOptions, QueueBindOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use tokio::sync::Mutex;
use vmjobs_plumbing::amqp::{Error, Message, OwnedConnection, PERSISTENT, Publisher};
use vmjobs_schemas::Namespace;

use super::{
    channel::{publish_all, subscribe},
    connection::Broker,
    headers::header,
};
use crate::config::{Config, Webhook};

/// Of each queue. The first drops its oldest event beyond this, so that it cannot make the broker refuse events.
pub const LENGTH: u32 = 100_000;
const MOST_NEW_AT_ONCE: u16 = 16;
const MOST_RETRIES_AT_ONCE: u16 = 8;
const FAILURES_HEADER: &str = "vmjobs-failures";

/// What the name of every endpoint's queues begins with.
pub fn prefix(namespace: &Namespace) -> String {
    format!("{namespace}.webhook.")
}

/// For new events, for retries that are not due yet, and for those that are.
pub fn queues(namespace: &Namespace, endpoint: &str) -> [String; 3] {
    ["", ".delay", ".again"].map(|suffix| format!("{}{endpoint}{suffix}", prefix(namespace)))
}

/// By which the first of those is bound.
pub(super) fn patterns(webhook: &Webhook) -> impl Iterator<Item = String> {
    webhook.events.0.iter().map(|topic| format!("{}.#", topic.0))
}

/// Declares the queues of every endpoint. A worker does this before it sends any event, so that no endpoint misses one.
pub async fn declare(connection: &Connection, config: &Config) -> lapin::Result<()> {
    let text = |value: &str| AMQPValue::LongString(value.into());
    for (name, webhook) in &config.webhooks {
        let (channel, [new, delay, again]) =
            (connection.create_channel().await?, queues(&config.namespace, name));
        let drops_oldest = vec![("x-overflow", text("drop-head"))];
        let expires_into_again = vec![
            ("x-dead-letter-exchange", text("")),
            ("x-dead-letter-routing-key", text(&again)),
            ("x-dead-letter-strategy", text("at-least-once")),
            ("x-overflow", text("reject-publish")),
        ];
        for (queue, particular) in
            [(&new, &drops_oldest), (&again, &drops_oldest), (&delay, &expires_into_again)]
        {
            let common = [
                ("x-queue-type", text("quorum")),
                ("x-delivery-limit", AMQPValue::LongLongInt(1_000_000_000)),
                ("x-max-length", AMQPValue::LongLongInt(LENGTH.into())),
            ];
            let mut arguments = FieldTable::default();
            for (name, value) in common.into_iter().chain(particular.clone()) {
                arguments.insert(name.into(), value);
            }
            channel.queue_declare(queue.as_str().into(), QueueDeclareOptions::durable(), arguments).await?;
        }
        for pattern in patterns(webhook) {
            let (queue, events) = (new.as_str(), config.namespace.exchange_for(&pattern));
            let (options, none) = (QueueBindOptions::default(), FieldTable::default());
            channel.queue_bind(queue.into(), events.into(), pattern.into(), options, none).await?;
        }
        channel.close(200, "".into()).await?;
    }
    Ok(())
}

/// One worker's share of an endpoint's events. Whatever is not removed returns when it is closed.
pub struct WebhookQueue {
    connections: [OwnedConnection; 2],
    consumers: [Consumer; 2],
    publisher: Mutex<Publisher>,
    delay_queue: String,
}

/// An event on its way to an endpoint.
pub struct QueuedEvent(Delivery);

impl WebhookQueue {
    pub async fn open(broker: &Broker, namespace: &Namespace, endpoint: &str) -> anyhow::Result<Self> {
        let [new, delay_queue, again] = queues(namespace, endpoint);
        let purpose = format!("webhook {endpoint}");
        let (consuming, publishing) = tokio::try_join!(broker.connect(&purpose), broker.connect(&purpose))?;
        let publisher = Publisher::open(&publishing).await?.into();
        let consumers = [
            subscribe(&consuming, new, MOST_NEW_AT_ONCE).await?,
            subscribe(&consuming, again, MOST_RETRIES_AT_ONCE).await?,
        ];
        Ok(Self { connections: [consuming, publishing], consumers, publisher, delay_queue })
    }

    /// New events and retries. Of each kind, only so many come before one is removed. It ends in an error.
    pub fn events(&self) -> impl Stream<Item = anyhow::Result<QueuedEvent>> + Send + use<> {
        let [new, again] = self.consumers.clone().map(|consumer| {
            let cancelled = stream::iter([Err(anyhow!("the broker cancelled the subscription"))]);
            consumer.map(|delivery| anyhow::Ok(QueuedEvent(delivery?))).chain(cancelled)
        });
        stream::select(new, again)
    }

    /// Has a copy of the event come back after `delay`. False if there is no room for it.
    pub async fn postpone(&self, event: &QueuedEvent, delay: Duration) -> anyhow::Result<bool> {
        // Fresh headers each time: with the old `x-death`, RabbitMQ 3.10 would see a cycle and drop it.
        let mut headers = FieldTable::default();
        let failures = event.failures().saturating_add(1).to_string();
        headers.insert(FAILURES_HEADER.into(), AMQPValue::LongString(failures.into()));
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_headers(headers)
            .with_expiration(delay.as_millis().to_string().into());
        let (exchange, routing_key) = ("".into(), self.delay_queue.as_str().into());
        let copy = Message { exchange, routing_key, mandatory: true, properties, body: event.body().into() };

        let mut publisher = self.publisher.lock().await;
        match publish_all(&mut publisher, &[copy]).await {
            Ok(()) => Ok(true),
            Err(Error::Nacked) => Ok(false),
            Err(error) if error.size_limit().is_some() => {
                *publisher = Publisher::open(&self.connections[1]).await?;
                Ok(false)
            }
            Err(error) => Err(error.into()),
        }
    }

    pub async fn close(self) {
        futures::future::join_all(self.connections.iter().map(OwnedConnection::close)).await;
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

    /// Whether it came from the queue of retries.
    pub fn is_retry(&self) -> bool {
        self.0.exchange.as_str().is_empty() && self.0.routing_key.as_str().ends_with(".again")
    }

    pub async fn remove(self) -> anyhow::Result<()> {
        ensure!(self.0.acker.ack(BasicAckOptions::default()).await?, "the channel has closed");
        Ok(())
    }
}
