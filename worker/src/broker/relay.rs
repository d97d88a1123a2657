//! Publishes the jobs that come over HTTP, so that they take their turn with all others, and brings
//! back what the admitter made of each. It connects when the first one comes.

use std::{collections::HashMap, time::Duration};

use anyhow::Context as _;
use futures::StreamExt;
use lapin::{
    BasicProperties, Connection,
    options::BasicConsumeOptions,
    types::{AMQPValue, FieldTable},
};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc, oneshot};
use vmjobs_plumbing::amqp::{Message, PERSISTENT, Publisher};
use vmjobs_schemas::{Failure, Job};

use super::{close, sender::Sender};
use crate::worker::Worker;

const DIRECT_REPLY: &str = "amq.rabbitmq.reply-to";
const MOST_AT_ONCE: usize = 64;
const CONFIRM_DEADLINE: Duration = Duration::from_secs(10);

/// The admitter's answer. Workers of different releases exchange it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    Admitted,
    /// The same job had been submitted before.
    Known,
    Refused {
        failure: Failure,
        /// For a key conflict, the dotted paths in which the jobs differ.
        #[serde(default)]
        differences: Vec<String>,
    },
}

pub struct Relay {
    entrance: mpsc::Sender<Submission>,
    submissions: Mutex<mpsc::Receiver<Submission>>,
}

struct Submission {
    client: String,
    body: Vec<u8>,
    traceparent: Option<String>,
    receipt: oneshot::Sender<Receipt>,
}

impl Relay {
    pub fn new() -> Self {
        let (entrance, submissions) = mpsc::channel(MOST_AT_ONCE);
        Self { entrance, submissions: submissions.into() }
    }

    /// Ends once the broker has confirmed the job and a worker has ruled on it. After `None`, or if
    /// this is dropped, the broker may or may not have the job.
    pub async fn submit(&self, job: &Job, client: &str, traceparent: Option<String>) -> Option<Receipt> {
        let (receipt, answer) = oneshot::channel();
        let submission =
            Submission { client: client.into(), body: job.to_json().into(), traceparent, receipt };
        self.entrance.send(submission).await.ok()?;
        answer.await.ok()
    }
}

/// Runs for as long as the worker.
pub async fn relay(worker: &Worker) {
    let mut submissions = worker.relay.submissions.lock().await;
    let mut batch = Vec::new();
    while submissions.recv_many(&mut batch, MOST_AT_ONCE).await > 0 {
        let error = match worker.broker.connect(&format!("vmjobs {} relaying", worker.id)).await {
            Ok(connection) => {
                let Err(error) = session(worker, &connection, &mut batch, &mut submissions).await;
                close(&connection).await;
                error
            }
            Err(error) => error,
        };
        batch.clear();
        tracing::warn!(error = format!("{error:#}"), "lost the broker for jobs that come over HTTP");
    }
}

async fn session(
    worker: &Worker,
    connection: &Connection,
    batch: &mut Vec<Submission>,
    submissions: &mut mpsc::Receiver<Submission>,
) -> anyhow::Result<std::convert::Infallible> {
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
            let mut messages = Vec::new();
            // A caller that has given up may have gone on to later jobs, which this one must not follow.
            for submission in batch.drain(..).filter(|submission| !submission.receipt.is_closed()) {
                let id = uuid::Uuid::new_v4().to_string();
                messages.push(message(worker, &id, &submission));
                waiting.insert(id, submission.receipt);
            }
            // No receipt is read meanwhile, so none is passed on before its job is confirmed.
            publisher.publish(&messages, CONFIRM_DEADLINE).await.into_iter().collect::<Result<(), _>>()?;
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
            _ = submissions.recv_many(batch, MOST_AT_ONCE) => {}
        }
    }
}

fn message(worker: &Worker, id: &str, submission: &Submission) -> Message {
    let mut headers =
        Sender::Http(submission.client.clone()).seal(&submission.body, &worker.store.seal_key());
    if let Some(traceparent) = &submission.traceparent {
        headers.insert("traceparent".into(), AMQPValue::LongString(traceparent.as_str().into()));
    }
    let properties = BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_content_type("application/json".into())
        .with_reply_to(DIRECT_REPLY.into())
        .with_correlation_id(id.into())
        .with_headers(headers);
    Message {
        exchange: worker.config.namespace.jobs().into(),
        routing_key: "".into(),
        mandatory: true,
        properties,
        body: submission.body.clone(),
    }
}
