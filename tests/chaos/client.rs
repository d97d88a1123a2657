//! The producer and the subscriber. Both carry on through any fault of the broker.

use std::{future::ready, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use lapin::{
    BasicProperties, Connection, Consumer,
    options::{BasicAckOptions, BasicQosOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use serde::{Deserialize, de::IgnoredAny};
use tokio::time::{sleep, timeout};
use vmjobs_plumbing::amqp::{Brokers, Message, Node, OwnedConnection, PERSISTENT, Publisher};
use vmjobs_schemas::{Failure, Namespace, Resource, Status, Thing};

use crate::{
    history::{Heard, Notice, Submitted},
    workload,
};

/// A node that is cut off only falls silent, so after this long the next is tried.
pub const DEADLINE: Duration = Duration::from_secs(10);
pub const RETRY_PAUSE: Duration = Duration::from_millis(250);

async fn connect(brokers: &Brokers, name: &str) -> anyhow::Result<(OwnedConnection, Node)> {
    Ok(brokers.open(name, 2 * DEADLINE, |connection, node| ready(Ok((connection, node)))).await?)
}

pub struct Producer {
    brokers: Brokers,
    exchange: String,
    link: Option<(OwnedConnection, Node, Publisher)>,
}

impl Producer {
    pub fn new(brokers: &Brokers, namespace: &Namespace) -> Self {
        Self { brokers: brokers.clone(), exchange: namespace.jobs(), link: None }
    }

    /// Sends each job until the broker has confirmed it.
    pub async fn submit(&mut self, jobs: &[Submitted]) {
        let message = |job| Message {
            exchange: self.exchange.as_str().into(),
            routing_key: "".into(),
            mandatory: true,
            properties: BasicProperties::default().with_delivery_mode(PERSISTENT),
            body: workload::message(job).to_string().into(),
        };
        let mut unconfirmed: Vec<_> = jobs.iter().map(message).collect();
        while self.send(&mut unconfirmed).await.is_err() || !unconfirmed.is_empty() {
            if let Some((_, node, _)) = self.link.take() {
                self.brokers.leave(&node);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn send(&mut self, messages: &mut Vec<Message>) -> anyhow::Result<()> {
        let (_, _, publisher) = match &mut self.link {
            Some(link) => link,
            None => {
                let (connection, node) = connect(&self.brokers, "chaos producer").await?;
                let publisher = timeout(DEADLINE, Publisher::open(&connection)).await??;
                self.link.insert((connection, node, publisher))
            }
        };
        let mut fates = publisher.publish(messages, DEADLINE).await.into_iter();
        messages.retain(|_| fates.next().is_none_or(|fate| fate.is_err()));
        Ok(())
    }
}

pub enum News {
    Job(Heard),
    Other(Notice),
}

/// As much of an event as the run needs.
#[derive(Deserialize)]
struct Event {
    id: String,
    #[serde(rename = "type")]
    kind: String,
    time: Timestamp,
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    key: Option<String>,
    status: Option<Status>,
    batch: Option<String>,
    error: Option<Failure>,
    resolved_by: Option<String>,
    changed: bool,
    resource: Option<Resource>,
    destroys: Vec<Thing>,
    spared: Vec<IgnoredAny>,
}

/// Binds a queue to the events that the run needs, and gives its name.
///
/// That is the results queue, as for users, unless the run needs `every_event`.
pub async fn subscribe(
    brokers: &Brokers,
    namespace: &Namespace,
    every_event: bool,
) -> anyhow::Result<String> {
    let (connection, _) = connect(brokers, "chaos set-up").await?;
    let channel = connection.create_channel().await?;
    let (mut queue, mut jobs) = (namespace.results(), "job.running.#");
    if every_event {
        (queue, jobs) = (format!("{namespace}.chaos"), "job.#");
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        channel.queue_declare(queue.as_str().into(), QueueDeclareOptions::durable(), arguments).await?;
    }
    for pattern in [jobs, "batch.#", "target.#", "redis.#"] {
        let (queue, exchange) = (queue.as_str().into(), namespace.events().into());
        channel.queue_bind(queue, exchange, pattern.into(), Default::default(), Default::default()).await?;
    }
    Ok(queue)
}

/// Reads `queue` for ever.
pub async fn listen(brokers: &Brokers, queue: &str, hear: impl Fn(News)) {
    loop {
        if let Ok((connection, node)) = connect(brokers, "chaos subscriber").await {
            let _broken = consume(&connection, queue, &hear).await;
            brokers.leave(&node);
        }
        sleep(RETRY_PAUSE).await;
    }
}

async fn consume(connection: &Connection, queue: &str, hear: impl Fn(News)) -> anyhow::Result<()> {
    let mut batches = timeout(DEADLINE, consumer(connection, queue)).await??.ready_chunks(250);
    while let Some(batch) = timeout(DEADLINE, batches.next()).await? {
        let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
        for delivery in &batch {
            let event = serde_json::from_slice(&delivery.data);
            let text = || String::from_utf8_lossy(&delivery.data);
            hear(news(event.unwrap_or_else(|error| panic!("{error} in the event {}", text()))));
        }
        if let Some(last) = batch.last() {
            last.acker.ack(BasicAckOptions { multiple: true }).await?;
        }
    }
    Ok(())
}

async fn consumer(connection: &Connection, queue: &str) -> lapin::Result<Consumer> {
    let channel = connection.create_channel().await?;
    channel.basic_qos(1000, BasicQosOptions::default()).await?;
    channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default()).await
}

fn news(Event { id, kind, time, data }: Event) -> News {
    let (Some(key), Some(status)) = (data.key, data.status) else {
        return News::Other(Notice { id, kind, time, batch: data.batch });
    };
    let (code, message) = data.error.map(|failure| (failure.code, failure.message)).unzip();
    News::Job(Heard {
        id,
        key,
        time,
        status,
        code,
        message,
        resolved: data.resolved_by.is_some(),
        changed: data.changed,
        power: data.resource.and_then(|resource| resource.power),
        destroys: data.destroys,
        spared: data.spared.len(),
    })
}
