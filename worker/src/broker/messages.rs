//! The messages that a worker publishes, and what it reads from those that it gets.

use lapin::{
    BasicProperties,
    message::Delivery,
    types::{AMQPValue, FieldTable, ShortString},
};
use secrecy::SecretString;
use vmjobs_plumbing::amqp::{Error, Message, PERSISTENT, Publisher};
use vmjobs_schemas::{Event, EventData, Namespace};

use super::{Receipt, confirmed, mailbox, sender::Sender};
use crate::{
    config::Config,
    store::{HeldCopy, Origin, Reply},
    telemetry::is_traceparent,
};

const HELD_HEADER: &str = "vmjobs-held";
pub const REASON_HEADER: &str = "vmjobs-reason";
pub const ID_HEADER: &str = "vmjobs-id";
pub const USER_HEADER: &str = "vmjobs-user";

/// Messages to publish together.
pub struct Outgoing<'a> {
    config: &'a Config,
    messages: Vec<Message>,
    duties: Vec<Duty>,
}

/// What it takes for a message to count as sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Duty {
    /// Our own queue has it.
    Keep,
    /// The results queue has it, even if a subscriber's full queue does not.
    Record,
    /// It was offered. A full queue of somebody else's must not hold up every job.
    Offer,
}

impl<'a> Outgoing<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, messages: Vec::new(), duties: Vec::new() }
    }

    /// An event, and an answer to each of `replies`.
    pub fn event(&mut self, event: &Event, replies: &[Reply]) {
        let duty = if event.result().is_some() { Duty::Record } else { Duty::Offer };
        let properties = event_properties(event);
        let exchange = self.config.namespace.events();
        self.push(duty, &exchange, &event.routing_key(), properties.clone(), json(event));
        for reply in replies {
            let properties = correlated(properties.clone(), reply);
            let body = if reply.duplicate { json(&as_replay(event.clone())) } else { json(event) };
            self.push(Duty::Offer, "", &reply.to, properties, body);
        }
    }

    /// A copy of a job, which comes round to be audited.
    pub fn hold(&mut self, copy: &HeldCopy, body: Vec<u8>) {
        // Fresh headers each time: with the old `x-death`, RabbitMQ 3.10 would see a cycle and drop it.
        let mut headers = FieldTable::default();
        headers.insert(HELD_HEADER.into(), AMQPValue::LongString(json(copy).into()));
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_headers(headers)
            .with_expiration(self.config.audit_interval.0.as_millis().to_string().into());
        self.push(Duty::Keep, "", &self.config.namespace.hold(), properties, body);
    }

    /// A message that is no job, whole, with the reason.
    pub fn dead(&mut self, delivery: &Delivery, reason: &str) {
        self.dead_with(delivery, reason, FieldTable::default());
    }

    /// The same, sealed as from its sender: only its own user may publish a `user_id`.
    pub fn dead_from(&mut self, sender: &Sender, key: &SecretString, delivery: &Delivery, reason: &str) {
        let mut headers = sender.seal(&delivery.data, key);
        headers.insert(USER_HEADER.into(), AMQPValue::LongString(sender.name().into()));
        self.dead_with(delivery, reason, headers);
    }

    fn dead_with(&mut self, delivery: &Delivery, reason: &str, mut headers: FieldTable) {
        headers.insert(REASON_HEADER.into(), AMQPValue::LongString(reason.into()));
        headers.insert(ID_HEADER.into(), AMQPValue::LongString(uuid::Uuid::new_v4().to_string().into()));
        // What a producer wrote under one of our names must not pass for ours.
        let properties = copied_properties(delivery, |name| !name.starts_with("vmjobs-"), headers)
            .with_timestamp(jiff::Timestamp::now().as_second().unsigned_abs());
        self.push(Duty::Keep, "", &self.config.namespace.dead(), properties, delivery.data.clone());
    }

    /// Tells the worker that relayed a job what became of it.
    pub fn receipt(&mut self, receipt: &Receipt, to: &Reply) {
        self.push(Duty::Offer, "", &to.to, correlated(BasicProperties::default(), to), json(receipt));
    }

    fn push(
        &mut self,
        duty: Duty,
        exchange: &str,
        routing_key: &str,
        properties: BasicProperties,
        body: Vec<u8>,
    ) {
        let (exchange, routing_key) = (exchange.into(), routing_key.into());
        self.messages.push(Message {
            exchange,
            routing_key,
            mandatory: duty == Duty::Keep,
            properties,
            body,
        });
        self.duties.push(duty);
    }

    pub async fn publish(&self, publisher: &mut Publisher) -> Result<(), Error> {
        let mut unrecorded = Vec::new();
        let fates = confirmed(publisher, &self.messages).await;
        for ((fate, duty), message) in fates.into_iter().zip(&self.duties).zip(&self.messages) {
            match (fate, duty) {
                (Ok(()), _) | (Err(Error::Nacked), Duty::Offer) => {}
                (Err(Error::Nacked), Duty::Record) => unrecorded.push(Message {
                    exchange: "".into(),
                    routing_key: self.config.namespace.results().into(),
                    mandatory: true,
                    ..message.clone()
                }),
                (Err(error), _) => return Err(error),
            }
        }
        confirmed(publisher, &unrecorded).await.into_iter().collect()
    }
}

fn correlated(properties: BasicProperties, reply: &Reply) -> BasicProperties {
    let correlation = reply.correlation_id.clone().and_then(|id| ShortString::try_new(id).ok());
    correlation.into_iter().fold(properties, BasicProperties::with_correlation_id)
}

/// What it takes to publish a message again, with `headers` and those of its own that are `wanted`.
pub fn copied_properties(
    delivery: &Delivery,
    wanted: fn(&str) -> bool,
    mut headers: FieldTable,
) -> BasicProperties {
    let original = &delivery.properties;
    // The broker's own headers, and those that route, would act again.
    let is_kept = |name: &str| wanted(name) && !name.starts_with("x-") && !matches!(name, "CC" | "BCC");
    for (name, value) in original.headers().iter().flatten().filter(|(name, _)| is_kept(name.as_str())) {
        headers.insert(name.clone(), value.clone());
    }
    let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT).with_headers(headers);
    let copied: [(_, fn(_, _) -> _); 7] = [
        (original.content_type(), BasicProperties::with_content_type),
        (original.content_encoding(), BasicProperties::with_content_encoding),
        (original.correlation_id(), BasicProperties::with_correlation_id),
        (original.reply_to(), BasicProperties::with_reply_to),
        (original.message_id(), BasicProperties::with_message_id),
        (original.kind(), BasicProperties::with_type),
        (original.app_id(), BasicProperties::with_app_id),
    ];
    for (value, set) in copied {
        properties = value.iter().cloned().fold(properties, set);
    }
    properties
}

/// The result as the answer to a job that had been submitted before.
pub fn as_replay(mut event: Event) -> Event {
    if let EventData::Job(report) = &mut event.data {
        report.replayed = true;
    }
    event
}

fn event_properties(event: &Event) -> BasicProperties {
    let mut headers = FieldTable::default();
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

fn json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("events and copies have only text for keys")
}

pub fn header<'a>(delivery: &'a Delivery, name: &str) -> Option<&'a str> {
    match delivery.properties.headers().as_ref()?.inner().get(name)? {
        AMQPValue::LongString(text) => str::from_utf8(text.as_bytes()).ok(),
        AMQPValue::ShortString(text) => Some(text.as_str()),
        _ => None,
    }
}

pub fn held_copy(delivery: &Delivery) -> Option<HeldCopy> {
    serde_json::from_str(header(delivery, HELD_HEADER)?).ok()
}

pub fn origin(delivery: &Delivery, namespace: &Namespace, client: Option<String>) -> Origin {
    let properties = &delivery.properties;
    // A producer must not be able to make a worker write to the worker's own queues.
    let ours = [
        Namespace::intake,
        Namespace::hold,
        Namespace::audit,
        Namespace::dead,
        Namespace::results,
        Namespace::epoch,
    ];
    let is_theirs = |queue: &String| {
        !queue.is_empty()
            && !queue.starts_with(&mailbox::prefix(namespace))
            && !ours.iter().any(|name| name(namespace) == *queue)
    };
    let reply = properties.reply_to().as_ref().map(ToString::to_string).filter(is_theirs).map(|to| Reply {
        to,
        correlation_id: properties.correlation_id().as_ref().map(ToString::to_string),
        duplicate: false,
    });
    Origin {
        client,
        traceparent: header(delivery, "traceparent").filter(|text| is_traceparent(text)).map(String::from),
        reply,
    }
}
