//! A batch of messages to publish, each with the guarantee that it needs.
//!
//! [`Outgoing::publish`] succeeds only once every message that must be kept is confirmed. Only then may the caller
//! acknowledge, or remove from Redis, whatever those messages replace.

use std::sync::atomic::Ordering;

use lapin::{
    BasicProperties,
    message::Delivery,
    types::{AMQPValue, FieldTable, ShortString},
};
use secrecy::SecretString;
use serde::Serialize;
use vmjobs_plumbing::amqp::{Error, Message, PERSISTENT, Publisher, topology};
use vmjobs_schemas::{Event, EventData, Report};

use crate::{
    broker::{
        Sender,
        headers::{HELD_HEADER, ID_HEADER, POSITION_HEADER, REASON_HEADER, USER_HEADER, copied_properties},
        publish_all, publish_each, require_event_queues,
        witness::message_for,
    },
    config::Config,
    store::{HeldCopy, Mark, Reply},
    telemetry::Metrics,
};

/// Messages to publish together.
pub struct Outgoing<'a> {
    config: &'a Config,
    metrics: &'a Metrics,
    messages: Vec<Message>,
    guarantees: Vec<Guarantee>,
}

/// What it takes for a message to count as sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Guarantee {
    /// One of our own queues must have it.
    Queued,
    /// The results queue must have it. If a subscriber's full queue makes the broker refuse it, it is sent again,
    /// to the results queue alone.
    InResults,
    /// The broker may refuse it, because somebody else's full queue must not hold up every job.
    BestEffort,
}

impl<'a> Outgoing<'a> {
    pub fn new(config: &'a Config, metrics: &'a Metrics) -> Self {
        Self { config, metrics, messages: Vec::new(), guarantees: Vec::new() }
    }

    /// An event, and an answer to each of `replies`.
    pub fn event(&mut self, event: &Event, replies: &[Reply]) {
        let (mut guarantee, mut headers) = (Guarantee::BestEffort, FieldTable::default());
        if event.result().is_some_and(is_kept) {
            let keys = vec![AMQPValue::LongString(topology::KEEP.into())];
            headers.insert("BCC".into(), AMQPValue::FieldArray(keys.into()));
            guarantee = Guarantee::InResults;
            self.metrics.results_kept.fetch_add(1, Ordering::Relaxed);
        }
        let (exchange, properties) = (self.config.namespace.events(), event_properties(event, headers));
        self.push(guarantee, &exchange, &event.routing_key(), properties, json(event));
        replies.iter().for_each(|reply| self.reply(event, reply));
    }

    /// An event for one producer alone.
    pub fn reply(&mut self, event: &Event, reply: &Reply) {
        let properties = correlated(event_properties(event, FieldTable::default()), reply);
        let body = if reply.duplicate { json(&as_replay(event.clone())) } else { json(event) };
        self.push(Guarantee::BestEffort, "", &reply.to, properties, body);
    }

    /// Tells the broker how far Redis has got. This goes before whatever Redis has written up to there.
    pub fn mark(&mut self, mark: &Mark) {
        self.keep(message_for(&self.config.namespace.marks(), &[], json(mark)));
    }

    /// Copies for the hold queue, from which they expire into the audit queue. `mark` is no earlier than any of them.
    pub fn hold_all(&mut self, copies: &[HeldCopy], mark: Option<Mark>) {
        mark.iter().filter(|_| !copies.is_empty()).for_each(|mark| self.mark(mark));
        copies.iter().for_each(|copy| self.hold(copy));
    }

    pub fn hold(&mut self, copy: &HeldCopy) {
        self.hold_as_is(&HeldCopy::header(), json(copy));
    }

    pub fn hold_as_is(&mut self, header: &str, body: Vec<u8>) {
        // Fresh headers each time: with the old `x-death`, RabbitMQ 3.10 would see a cycle and drop it.
        let copy = message_for(&self.config.namespace.hold(), &[(HELD_HEADER, header)], body);
        let expiration = self.config.audit_interval.0.as_millis().to_string().into();
        self.keep(Message { properties: copy.properties.clone().with_expiration(expiration), ..copy });
    }

    /// The copy of a job that has ended, for the ledger.
    pub fn enter(&mut self, copy: &HeldCopy, mark: &Mark) {
        let (format, position) = (HeldCopy::header(), mark.number.to_string());
        let headers = [(HELD_HEADER, format.as_str()), (POSITION_HEADER, position.as_str())];
        self.keep(message_for(&self.config.namespace.ledger(), &headers, json(copy)));
    }

    fn keep(&mut self, message: Message) {
        self.messages.push(message);
        self.guarantees.push(Guarantee::Queued);
    }

    /// Sets a message that is no job aside in the dead queue, whole and with the reason.
    pub fn dead(&mut self, delivery: &Delivery, reason: &str) {
        self.dead_with(delivery, reason, FieldTable::default());
    }

    /// Like [`Self::dead`], with a seal that names the sender. We cannot keep the message's `user_id`, since the
    /// broker lets only that user publish it.
    pub fn dead_from(&mut self, sender: &Sender, key: &SecretString, delivery: &Delivery, reason: &str) {
        let mut headers = sender.seal(&delivery.data, key);
        headers.insert(USER_HEADER.into(), AMQPValue::LongString(sender.name().into()));
        self.dead_with(delivery, reason, headers);
    }

    fn dead_with(&mut self, delivery: &Delivery, reason: &str, mut headers: FieldTable) {
        headers.insert(REASON_HEADER.into(), AMQPValue::LongString(reason.into()));
        headers.insert(ID_HEADER.into(), AMQPValue::LongString(uuid::Uuid::new_v4().to_string().into()));
        // A producer's own `vmjobs-` headers are dropped, so that they cannot be taken for a worker's.
        let properties = copied_properties(delivery, |name| !name.starts_with("vmjobs-"), headers)
            .with_timestamp(jiff::Timestamp::now().as_second().unsigned_abs());
        self.push(Guarantee::Queued, "", &self.config.namespace.dead(), properties, delivery.data.clone());
    }

    /// Tells the worker that relayed a job what became of it.
    pub fn receipt(&mut self, receipt: &impl Serialize, to: &Reply) {
        self.push(
            Guarantee::BestEffort,
            "",
            &to.to,
            correlated(BasicProperties::default(), to),
            json(receipt),
        );
    }

    fn push(
        &mut self,
        guarantee: Guarantee,
        exchange: &str,
        routing_key: &str,
        properties: BasicProperties,
        body: Vec<u8>,
    ) {
        let (exchange, routing_key) = (exchange.into(), routing_key.into());
        self.messages.push(Message {
            exchange,
            routing_key,
            mandatory: guarantee != Guarantee::BestEffort,
            properties,
            body,
        });
        self.guarantees.push(guarantee);
    }

    pub async fn publish(&self, publisher: &mut Publisher) -> Result<(), Error> {
        let events = self.config.namespace.events();
        if self.messages.iter().any(|message| message.exchange.as_str() == events) {
            require_event_queues(publisher.channel(), self.config).await?;
        }
        let mut unrecorded = Vec::new();
        let results = publish_each(publisher, &self.messages).await;
        for ((result, guarantee), message) in results.into_iter().zip(&self.guarantees).zip(&self.messages) {
            match (result, guarantee) {
                (Ok(()), _) | (Err(Error::Nacked), Guarantee::BestEffort) => {}
                (Err(Error::Nacked), Guarantee::InResults) => unrecorded.push(Message {
                    exchange: "".into(),
                    routing_key: self.config.namespace.results().into(),
                    mandatory: true,
                    properties: without_blind_copy(&message.properties),
                    ..message.clone()
                }),
                (Err(error), _) => return Err(error),
            }
        }
        publish_all(publisher, &unrecorded).await
    }
}

/// On the default exchange a blind copy would go to whichever queue has its name.
fn without_blind_copy(properties: &BasicProperties) -> BasicProperties {
    let mut headers = properties.headers().clone().unwrap_or_default().inner().clone();
    headers.remove("BCC");
    properties.clone().with_headers(headers.into())
}

fn correlated(properties: BasicProperties, reply: &Reply) -> BasicProperties {
    let correlation = reply.correlation_id.clone().and_then(|id| ShortString::try_new(id).ok());
    correlation.into_iter().fold(properties, BasicProperties::with_correlation_id)
}

/// The result as the answer to a job that had been submitted before.
pub fn as_replay(mut event: Event) -> Event {
    if let EventData::Job(report) = &mut event.data {
        report.replayed = true;
    }
    event
}

/// The results queue drops its oldest, so reads and dry runs would push out the results of changes.
fn is_kept(result: &Report) -> bool {
    !result.only_reads()
}

fn event_properties(event: &Event, mut headers: FieldTable) -> BasicProperties {
    if let Some(traceparent) = &event.traceparent {
        headers.insert("traceparent".into(), AMQPValue::LongString(traceparent.as_str().into()));
    }
    BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_content_type(Event::CONTENT_TYPE.into())
        .with_message_id(event.id.as_str().into())
        .with_type(event.kind.as_str().into())
        .with_headers(headers)
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("events and copies have only text for keys")
}
