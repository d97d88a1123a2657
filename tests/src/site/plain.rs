//! A producer and subscriber that knows only AMQP and JSON. It outlives restarts of the broker.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures::{StreamExt, future::try_join_all};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, ExchangeKind,
    message::Delivery,
    options::{
        BasicConsumeOptions, BasicGetOptions, BasicPublishOptions, ConfirmSelectOptions,
        ExchangeDeclareOptions, QueueDeclareOptions,
    },
    types::{AMQPValue, FieldTable},
};
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::wait::{until, until_true};

pub struct Plain {
    urls: Vec<String>,
    namespace: String,
    link: tokio::sync::Mutex<Option<(Connection, Channel)>>,
    heard: Arc<Mutex<Heard>>,
    listener: JoinHandle<()>,
}

#[derive(Default)]
struct Heard {
    is_listening: bool,
    events: Vec<Value>,
    /// Positions in `events`, by key.
    results: HashMap<String, Vec<usize>>,
}

impl Plain {
    pub async fn connect(urls: Vec<String>, namespace: &str) -> Self {
        let heard = Arc::<Mutex<Heard>>::default();
        let listener = tokio::spawn(keep_listening(urls.clone(), namespace.to_owned(), heard.clone()));
        let plain = Self { urls, namespace: namespace.into(), link: None.into(), heard, listener };
        until_true("the subscription", async || plain.heard().is_listening).await;
        plain
    }

    /// A channel in confirm mode.
    pub async fn channel(&self) -> Channel {
        let mut link = self.link.lock().await;
        if !link.as_ref().is_some_and(|(_, channel)| channel.status().connected()) {
            *link = Some(until("the broker", async || open(&self.urls).await.ok()).await);
        }
        link.as_ref().expect("it was just opened").1.clone()
    }

    /// Publishes a job, and waits for the broker's confirm. `target` is `lab` unless it is given.
    pub async fn submit(&self, job: Value) {
        self.submit_all([job]).await;
    }

    /// Publishes jobs in order. If any is not confirmed, all are sent again, as a producer would.
    pub async fn submit_all(&self, jobs: impl IntoIterator<Item = Value>) {
        let message = |mut job: Value| {
            job.as_object_mut().expect("a job is a map").entry("target").or_insert("lab".into());
            (job.to_string().into_bytes(), BasicProperties::default())
        };
        self.publish_all(&jobs.into_iter().map(message).collect::<Vec<_>>()).await;
    }

    /// Publishes any bytes to the jobs exchange.
    pub async fn publish(&self, body: impl Into<Vec<u8>>, properties: BasicProperties) {
        self.publish_all(&[(body.into(), properties)]).await;
    }

    async fn publish_all(&self, messages: &[(Vec<u8>, BasicProperties)]) {
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let attempt = async || {
            let (channel, mut confirms) = (self.channel().await, Vec::new());
            for (body, properties) in messages {
                let (exchange, properties) =
                    (format!("{}.jobs", self.namespace), properties.clone().with_delivery_mode(2));
                confirms.push(
                    channel.basic_publish(exchange.into(), "any".into(), options, body, properties).await?,
                );
            }
            lapin::Result::Ok(
                try_join_all(confirms)
                    .await?
                    .iter()
                    .all(|confirm| matches!(confirm, Confirmation::Ack(None))),
            )
        };
        until_true("the broker to confirm", async || attempt().await.unwrap_or(false)).await;
    }

    /// Submits a job, and waits for the `data` of its first result.
    pub async fn run(&self, job: Value) -> Value {
        let key = job["key"].as_str().expect("the job has a key").to_owned();
        self.submit(job).await;
        self.result(&key).await
    }

    /// Waits for the `data` of the first result with this key.
    pub async fn result(&self, key: &str) -> Value {
        self.result_where(key, |_| true).await
    }

    /// Waits for the `data` of a result with this key that is `wanted`.
    pub async fn result_where(&self, key: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let found = async || self.results(key).into_iter().map(|event| event["data"].clone()).find(&wanted);
        until(&format!("a result of {key}"), found).await
    }

    /// The whole result events with this key, so far.
    pub fn results(&self, key: &str) -> Vec<Value> {
        let heard = self.heard();
        heard.results.get(key).into_iter().flatten().map(|position| heard.events[*position].clone()).collect()
    }

    /// Waits for an event of this type, such as `vmjobs.job.running`, that is about this key or subject.
    pub async fn event(&self, kind: &str, about: &str) -> Value {
        let wanted = |event: &&Value| {
            event["type"] == kind && (event["data"]["key"] == about || event["subject"] == about)
        };
        until(&format!("{kind} for {about}"), async || self.heard().events.iter().find(wanted).cloned()).await
    }

    /// Every event so far, in order of arrival, each with its `routing_key` added.
    pub fn events(&self) -> Vec<Value> {
        self.heard().events.clone()
    }

    /// Declares a queue for replies, and gives its name.
    pub async fn reply_queue(&self) -> String {
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        let queue = self.channel().await.queue_declare("".into(), exclusive, FieldTable::default()).await;
        queue.expect("the broker declares it").name().to_string()
    }

    /// Waits for the next message in a queue, and takes it.
    pub async fn take(&self, queue: &str) -> Delivery {
        let get = async || {
            self.channel().await.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await.ok()?
        };
        until(&format!("a message in {queue}"), get).await.delivery
    }

    /// How many messages are ready in one of the namespace's queues, such as `hold`.
    pub async fn depth(&self, queue: &str) -> u32 {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let (channel, name) = (self.channel().await, format!("{}.{queue}", self.namespace));
        channel
            .queue_declare(name.into(), passive, FieldTable::default())
            .await
            .expect("the queue exists")
            .message_count()
    }

    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().expect("no panic while it was held")
    }
}

impl Drop for Plain {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn open(urls: &[String]) -> anyhow::Result<(Connection, Channel)> {
    let url = &urls[fastrand::usize(..urls.len())];
    let opening = async {
        let connection = Connection::connect(url, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok((connection, channel))
    };
    tokio::time::timeout(Duration::from_secs(10), opening).await?
}

async fn keep_listening(urls: Vec<String>, namespace: String, heard: Arc<Mutex<Heard>>) {
    let queue = format!("{namespace}.test-{}", uuid::Uuid::new_v4());
    loop {
        let _broken = listen(&urls, &namespace, &queue, &heard).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn listen(urls: &[String], namespace: &str, queue: &str, heard: &Mutex<Heard>) -> anyhow::Result<()> {
    let (_connection, channel) = open(urls).await?;
    let (exchange, none) = (format!("{namespace}.events"), FieldTable::default);
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    channel.exchange_declare(exchange.as_str().into(), ExchangeKind::Topic, durable, none()).await?;
    let mut arguments = none();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    arguments.insert("x-expires".into(), AMQPValue::LongLongInt(300_000));
    channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments).await?;
    channel.queue_bind(queue.into(), exchange.into(), "#".into(), Default::default(), none()).await?;
    let mut consumer =
        channel.basic_consume(queue.into(), "".into(), BasicConsumeOptions::default(), none()).await?;
    heard.lock().expect("no panic while it was held").is_listening = true;
    while let Some(delivery) = consumer.next().await {
        let delivery = delivery?;
        let mut event: Value = serde_json::from_slice(&delivery.data).expect("an event is JSON");
        event["routing_key"] = delivery.routing_key.as_str().into();
        heard.lock().expect("no panic while it was held").add(event);
        delivery.acker.ack(Default::default()).await?;
    }
    Ok(())
}

impl Heard {
    fn add(&mut self, event: Value) {
        if let (Some(key), Some(status)) = (event["data"]["key"].as_str(), event["data"]["status"].as_str())
            && !["queued", "running", "retrying"].contains(&status)
        {
            self.results.entry(key.into()).or_default().push(self.events.len());
        }
        self.events.push(event);
    }
}
