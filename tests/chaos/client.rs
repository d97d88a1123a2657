//! The producer and the subscriber. Both carry on through any fault of the broker.

use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use lapin::{
    BasicProperties, Connection,
    options::{BasicAckOptions, BasicQosOptions},
};
use serde::Deserialize;
use tokio::time::sleep;
use vmjobs_plumbing::amqp::{Brokers, Message, PERSISTENT, Publisher};
use vmjobs_schemas::{Failure, Namespace, Status};

use crate::{
    history::{Heard, Submitted},
    workload,
};

const DEADLINE: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub struct Producer {
    brokers: Brokers,
    exchange: String,
    link: Option<(Connection, Publisher)>,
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
            self.link = None;
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn send(&mut self, messages: &mut Vec<Message>) -> anyhow::Result<()> {
        let (_, publisher) = match &mut self.link {
            Some(link) => link,
            None => {
                let connection = self.brokers.connect("chaos producer", DEADLINE).await?;
                let publisher = Publisher::open(&connection).await?;
                self.link.insert((connection, publisher))
            }
        };
        let mut fates = publisher.publish(messages, DEADLINE).await.into_iter();
        messages.retain(|_| fates.next().is_none_or(|fate| fate.is_err()));
        Ok(())
    }
}

pub enum News {
    Job(Heard),
    BatchPaused(String),
}

/// As much of an event as the run needs.
#[derive(Deserialize)]
struct Event {
    id: String,
    time: Timestamp,
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    key: Option<String>,
    status: Option<Status>,
    batch: Option<String>,
    error: Option<Failure>,
    resolved_by: Option<String>,
}

/// Has the results queue collect the other events that the run needs too.
pub async fn widen_results(brokers: &Brokers, namespace: &Namespace) -> anyhow::Result<()> {
    let connection = brokers.connect("chaos set-up", DEADLINE).await?;
    let channel = connection.create_channel().await?;
    for pattern in ["job.running.#", "batch.paused"] {
        let (queue, exchange) = (namespace.results().into(), namespace.events().into());
        channel.queue_bind(queue, exchange, pattern.into(), Default::default(), Default::default()).await?;
    }
    Ok(())
}

/// Reads the results queue for ever.
pub async fn listen(brokers: &Brokers, namespace: &Namespace, hear: impl Fn(News)) {
    loop {
        let _broken = consume(brokers, namespace, &hear).await;
        sleep(RETRY_PAUSE).await;
    }
}

async fn consume(brokers: &Brokers, namespace: &Namespace, hear: impl Fn(News)) -> anyhow::Result<()> {
    let connection = brokers.connect("chaos subscriber", DEADLINE).await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(1000, BasicQosOptions::default()).await?;
    let queue = namespace.results().into();
    let consumer = channel.basic_consume(queue, "".into(), Default::default(), Default::default()).await?;
    let mut batches = consumer.ready_chunks(250);
    while let Some(batch) = batches.next().await {
        let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
        for delivery in &batch {
            hear(news(serde_json::from_slice(&delivery.data).expect("an event is JSON")));
        }
        if let Some(last) = batch.last() {
            last.acker.ack(BasicAckOptions { multiple: true }).await?;
        }
    }
    Ok(())
}

fn news(Event { id, time, data }: Event) -> News {
    let (Some(key), Some(status)) = (data.key, data.status) else {
        return News::BatchPaused(data.batch.expect("an event is about a job or a batch"));
    };
    let (code, message) = data.error.map(|failure| (failure.code, failure.message)).unzip();
    News::Job(Heard { id, key, time, status, code, message, resolved: data.resolved_by.is_some() })
}
