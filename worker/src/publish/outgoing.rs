//! A batch of messages to publish.
//!
//! [`Outgoing::publish`] succeeds only once the broker has answered for every message to our own queues. Only then
//! may the caller acknowledge, or remove from Redis, whatever those messages replace.

use lapin::{
    BasicProperties,
    message::Delivery,
    types::{AMQPValue, FieldTable},
};
use secrecy::SecretString;
use serde::Serialize;
use vmjobs_plumbing::amqp::Message;
use vmjobs_schemas::{Event, EventData, Report};

use super::{
    answer::{Answer, Label, Turn},
    outlet::{Outlet, Role},
};
use crate::{
    broker::{
        Sender,
        headers::{
            DROPPED_HEADER, HELD_HEADER, ID_HEADER, POSITION_HEADER, REASON_HEADER, USER_HEADER,
            copied_properties, is_ours,
        },
        witness::message_for,
    },
    config::{Config, TableName},
    store::{HeldCopy, Mark, Reply, scoped},
    telemetry::Metrics,
};

/// A reason may quote its message, and has to fit in a frame.
const MOST_REASON_BYTES: usize = 1000;

/// Messages to publish together.
pub struct Outgoing<'a> {
    config: &'a Config,
    metrics: &'a Metrics,
    messages: Vec<(Message, Role)>,
    answers: Vec<(Answer, Turn)>,
    /// Results that Redis knows nothing of, for its feeds.
    unrecorded: Vec<Event>,
}

impl<'a> Outgoing<'a> {
    pub fn new(config: &'a Config, metrics: &'a Metrics) -> Self {
        Self { config, metrics, messages: Vec::new(), answers: Vec::new(), unrecorded: Vec::new() }
    }

    /// An event for subscribers. A result also goes to the results queue, and to its client's exchange.
    pub fn event(&mut self, event: &Event) {
        let (namespace, routing_key) = (&self.config.namespace, event.routing_key());
        let message = optional(
            &namespace.exchange_for(&routing_key),
            &routing_key,
            Label::of(event).properties(),
            json(event),
        );
        if event.result().is_some_and(is_kept) {
            let kept = Message { exchange: namespace.results().into(), mandatory: true, ..message.clone() };
            self.messages.push((kept, Role::KeptResult));
        }
        if let Some(client) = event.result().and_then(client_to_feed) {
            let fed = Message { exchange: namespace.client(&client).into(), ..message.clone() };
            self.messages.push((fed, Role::FedResult(client)));
        }
        self.messages.push((message, Role::Event));
    }

    /// Like [`Self::event`], for a job that Redis has no record of.
    pub fn unrecorded_result(&mut self, result: Event) {
        self.event(&result);
        self.unrecorded.push(result);
    }

    /// A result for one producer alone.
    pub fn reply(&mut self, result: &Event, reply: &Reply, turn: Turn) {
        let about = result.report().map(|report| scoped(report.owner.as_ref(), &report.key));
        self.answers.push((Answer { about, ..answer_with(result, reply) }, turn));
    }

    /// Likewise, where any job that Redis has under its key is another.
    pub fn unrecorded_reply(&mut self, result: &Event, reply: &Reply) {
        self.answers.push((answer_with(result, reply), Turn::Now));
    }

    /// Tells the broker how far Redis has got. This goes before whatever Redis has written up to there.
    pub fn mark(&mut self, mark: &Mark) {
        self.messages.push((
            message_for(&self.config.namespace.marks(), &[], json(mark)),
            Role::Latest { refusals: 0 },
        ));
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
        let properties = copy.properties.clone().with_expiration(expiration);
        self.messages.push((Message { properties, ..copy }, Role::HeldCopy));
    }

    /// The copy of a job that has ended, for the ledger.
    pub fn enter(&mut self, copy: &HeldCopy, mark: &Mark) {
        let (format, position) = (HeldCopy::header(), mark.number.to_string());
        let headers = [(HELD_HEADER, format.as_str()), (POSITION_HEADER, position.as_str())];
        self.messages.push((
            message_for(&self.config.namespace.ledger(), &headers, json(copy)),
            Role::Latest { refusals: 0 },
        ));
    }

    /// Sets a message that is no job aside in the dead queue, with the reason.
    pub fn dead(&mut self, delivery: &Delivery, reason: &str) {
        self.messages.push((self.dead_copy(delivery, reason, FieldTable::default()), Role::Dead));
    }

    /// Like [`Self::dead`], with a seal that names the sender.
    pub fn dead_from(
        &mut self,
        delivery: &Delivery,
        sender: Option<&Sender>,
        key: &SecretString,
        reason: &str,
    ) {
        self.messages.push((self.dead_copy(delivery, reason, sealed(delivery, sender, key)), Role::Dead));
    }

    /// Sends a message that the broker dropped from the intake queue there again, marked with the broker's reason.
    pub fn return_to_intake(
        &mut self,
        delivery: &Delivery,
        sender: Option<&Sender>,
        key: &SecretString,
        reason: &str,
    ) {
        let mut headers = sealed(delivery, sender, key);
        let dead = self.dead_copy(delivery, "RabbitMQ dropped it from the intake queue", headers.clone());
        headers.insert(DROPPED_HEADER.into(), reason_value(reason));
        let properties = copied_properties(delivery, |name| !is_ours(name), headers);
        let message = mandatory(&self.config.namespace.jobs(), "", properties, delivery.data.clone());
        self.messages.push((message, Role::Returning(dead.into())));
    }

    fn dead_copy(&self, delivery: &Delivery, reason: &str, mut headers: FieldTable) -> Message {
        headers.insert(REASON_HEADER.into(), reason_value(reason));
        headers.insert(ID_HEADER.into(), AMQPValue::LongString(uuid::Uuid::new_v4().to_string().into()));
        // A producer's own `vmjobs-` headers are dropped, so that they cannot be taken for a worker's.
        let properties = copied_properties(delivery, |name| !is_ours(name), headers)
            .with_timestamp(jiff::Timestamp::now().as_second().unsigned_abs());
        mandatory("", &self.config.namespace.dead(), properties, delivery.data.clone())
    }

    /// Tells whoever sent or relayed a job how it was admitted.
    pub fn receipt(&mut self, receipt: &impl Serialize, to: &Reply) {
        self.answers.push((answer(receipt, to), Turn::Now));
    }

    pub async fn publish(self, outlet: &mut Outlet<'_>) -> anyhow::Result<()> {
        outlet.send(self.messages, self.config, self.metrics).await?;
        // These go last, so that nobody is told of what the broker does not have yet.
        outlet.store.add_to_feeds(&self.unrecorded).await?;
        outlet.answer(self.answers, self.metrics).await
    }
}

fn answer(body: &impl Serialize, reply: &Reply) -> Answer {
    Answer { reply: reply.clone(), about: None, label: None, body: text(body), made: jiff::Timestamp::now() }
}

fn answer_with(result: &Event, reply: &Reply) -> Answer {
    let unlabelled =
        if reply.duplicate { answer(&as_replay(result.clone()), reply) } else { answer(result, reply) };
    Answer { label: Some(Label::of(result)), ..unlabelled }
}

/// A message that no queue need take.
fn optional(exchange: &str, routing_key: &str, properties: BasicProperties, body: Vec<u8>) -> Message {
    Message { exchange: exchange.into(), routing_key: routing_key.into(), mandatory: false, properties, body }
}

fn mandatory(exchange: &str, routing_key: &str, properties: BasicProperties, body: Vec<u8>) -> Message {
    Message { mandatory: true, ..optional(exchange, routing_key, properties, body) }
}

/// Headers that name a message's sender. We cannot keep its `user_id`, since the broker lets only that user publish it.
fn sealed(delivery: &Delivery, sender: Option<&Sender>, key: &SecretString) -> FieldTable {
    let Some(sender) = sender else { return FieldTable::default() };
    let mut headers = sender.seal(&delivery.data, key);
    headers.insert(USER_HEADER.into(), AMQPValue::LongString(sender.name().into()));
    headers
}

fn reason_value(reason: &str) -> AMQPValue {
    AMQPValue::LongString(reason[..reason.floor_char_boundary(MOST_REASON_BYTES)].into())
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

/// A replay is no news to the job's client. Where no clients are configured, a RabbitMQ user counts as one, if its name
/// is fit for an exchange's.
fn client_to_feed(result: &Report) -> Option<TableName> {
    result.submitted_by.as_ref().filter(|_| !result.replayed)?.parse().ok()
}

fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("events and copies have only text for keys")
}

fn json(value: &impl Serialize) -> Vec<u8> {
    text(value).into()
}
