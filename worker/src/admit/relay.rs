//! Publishes the jobs that come over HTTP, so that they take their turn with all others, and brings
//! back what the admitter made of each. It connects when the first job comes.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::StreamExt;
use lapin::{
    BasicProperties, Connection,
    options::BasicConsumeOptions,
    types::{AMQPValue, FieldTable},
};
use tokio::sync::{mpsc, oneshot};
use vmjobs_plumbing::amqp::{Error, Message, PERSISTENT, Publisher};
use vmjobs_schemas::{Code, Failure, Job, Namespace};

use super::admission::Receipt;
use crate::{
    broker::{Broker, Sender, headers::DIRECT_REPLY},
    store::Store,
};

const MOST_AT_ONCE: usize = 64;
const CONFIRM_DEADLINE: Duration = Duration::from_secs(10);

/// Where the HTTP API hands jobs in.
#[derive(Clone)]
pub struct RelayQueue(mpsc::Sender<RelayedJob>);

/// Takes jobs from a [`RelayQueue`] to the broker.
pub struct Relay {
    broker: Broker,
    namespace: Namespace,
    store: Arc<Store>,
    queue: mpsc::Receiver<RelayedJob>,
    /// The broker's `max_message_size`, once it has named that.
    size_limit: usize,
}

struct RelayedJob {
    client: String,
    body: Vec<u8>,
    traceparent: Option<String>,
    receipt: oneshot::Sender<Receipt>,
}

impl RelayQueue {
    /// Ends once the broker has confirmed the job and a worker has ruled on it. After `None`, or if
    /// this is dropped, the broker may or may not have the job.
    pub async fn submit(&self, job: &Job, client: &str, traceparent: Option<String>) -> Option<Receipt> {
        let (receipt, answer) = oneshot::channel();
        let job = RelayedJob { client: client.into(), body: job.to_json().into(), traceparent, receipt };
        self.0.send(job).await.ok()?;
        answer.await.ok()
    }
}

impl Relay {
    pub fn new(broker: Broker, namespace: Namespace, store: Arc<Store>) -> (Self, RelayQueue) {
        let (sender, queue) = mpsc::channel(MOST_AT_ONCE);
        (Self { broker, namespace, store, queue, size_limit: usize::MAX }, RelayQueue(sender))
    }

    /// Runs for as long as its queue exists. When the broker is lost, the jobs in flight get no receipt.
    pub async fn run(mut self) {
        let mut batch = Vec::new();
        while self.queue.recv_many(&mut batch, MOST_AT_ONCE).await > 0 {
            let broker = self.broker.clone();
            let relaying = async {
                let connection = broker.connect("relaying").await?;
                let failed = self.relay_on(&connection, &mut batch).await;
                connection.close().await;
                failed
            };
            let Err(error) = broker.until_left(relaying).await;
            batch.clear();
            tracing::warn!(error = format!("{error:#}"), "lost the broker for jobs that come over HTTP");
        }
    }

    async fn relay_on(
        &mut self,
        connection: &Connection,
        batch: &mut Vec<RelayedJob>,
    ) -> anyhow::Result<Infallible> {
        let mut publisher = Publisher::open(connection).await?;
        let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let mut receipts = publisher
            .channel()
            .basic_consume(DIRECT_REPLY.into(), "".into(), no_ack, FieldTable::default())
            .await?;
        let mut waiting = HashMap::new();
        loop {
            if !batch.is_empty() {
                waiting.retain(|_, caller: &mut oneshot::Sender<Receipt>| !caller.is_closed());
                let (mut messages, mut callers) = (Vec::new(), Vec::new());
                // A caller that has given up may have submitted later jobs since. Sending this one now would put it
                // behind them, so it is dropped.
                for job in batch.drain(..).filter(|job| !job.receipt.is_closed()) {
                    if job.body.len() > self.size_limit {
                        refuse(job.receipt, too_large(self.size_limit));
                        continue;
                    }
                    let id = uuid::Uuid::new_v4().to_string();
                    messages.push(self.message(&id, &job));
                    callers.push((id, job));
                }
                // No receipt is read meanwhile, so none is passed on before its job is confirmed.
                let (confirms, mut lost) = (publisher.publish(&messages, CONFIRM_DEADLINE).await, None);
                for ((id, job), confirm) in callers.into_iter().zip(confirms) {
                    match confirm {
                        Ok(()) => drop(waiting.insert(id, job.receipt)),
                        Err(Error::Nacked) => {
                            let full = "RabbitMQ takes no more jobs for now; submit this one later";
                            refuse(job.receipt, Failure::new(Code::BacklogFull, full));
                        }
                        Err(error) => {
                            self.size_limit = error.size_limit().unwrap_or(self.size_limit);
                            if job.body.len() > self.size_limit {
                                refuse(job.receipt, too_large(self.size_limit));
                            }
                            lost = Some(error);
                        }
                    }
                }
                lost.map_or(Ok(()), Err)?;
            }
            tokio::select! {
                biased;
                delivery = receipts.next() => {
                    let delivery = delivery.context("the broker cancelled the subscription")??;
                    let id = delivery.properties.correlation_id().as_ref();
                    if let Some(caller) = id.and_then(|id| waiting.remove(id.as_str()))
                        && let Ok(receipt) = serde_json::from_slice(&delivery.data)
                    {
                        let _unless_it_has_left = caller.send(receipt);
                    }
                }
                _ = self.queue.recv_many(batch, MOST_AT_ONCE) => {}
            }
        }
    }

    fn message(&self, id: &str, job: &RelayedJob) -> Message {
        let mut headers = Sender::Http(job.client.clone()).seal(&job.body, &self.store.seal_key());
        if let Some(traceparent) = &job.traceparent {
            headers.insert("traceparent".into(), AMQPValue::LongString(traceparent.as_str().into()));
        }
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type("application/json".into())
            .with_timestamp(jiff::Timestamp::now().as_second().unsigned_abs())
            .with_reply_to(DIRECT_REPLY.into())
            .with_correlation_id(id.into())
            .with_headers(headers);
        Message {
            exchange: self.namespace.jobs().into(),
            routing_key: "".into(),
            mandatory: true,
            properties,
            body: job.body.clone(),
        }
    }
}

fn refuse(caller: oneshot::Sender<Receipt>, failure: Failure) {
    let _unless_it_has_left = caller.send(Receipt::Refused { failure, differences: Vec::new() });
}

fn too_large(limit: usize) -> Failure {
    Failure::new(
        Code::InvalidJob,
        format_args!("the job is over RabbitMQ's max_message_size of {limit} bytes"),
    )
}
