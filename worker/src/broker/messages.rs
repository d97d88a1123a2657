//! The messages that a worker publishes, and what it reads from those that it gets.

use lapin::{
    BasicProperties,
    message::Delivery,
    types::{AMQPValue, FieldTable, ShortString},
};
use vmjobs::amqp::{Error, Message, PERSISTENT, Publisher};
use vmjobs_schemas::{Event, EventData, Namespace};

use super::confirmed;
use crate::{
    config::Config,
    store::{HeldCopy, Origin, Reply},
};

const HELD_HEADER: &str = "vmjobs-held";
pub const REASON_HEADER: &str = "vmjobs-reason";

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
            let correlation = reply.correlation_id.clone().and_then(|id| ShortString::try_new(id).ok());
            let properties =
                correlation.into_iter().fold(properties.clone(), BasicProperties::with_correlation_id);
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
        let original = &delivery.properties;
        let mut headers = FieldTable::default();
        // The broker's own headers, and those that route, would act again.
        let is_inert = |name: &str| !name.starts_with("x-") && !matches!(name, "CC" | "BCC");
        let kept = original.headers().iter().flatten().filter(|(name, _)| is_inert(name.as_str()));
        for (name, value) in kept {
            headers.insert(name.clone(), value.clone());
        }
        headers.insert(REASON_HEADER.into(), AMQPValue::LongString(reason.into()));
        // Only its own user may publish a `user_id`.
        if let Some(user) = original.user_id() {
            headers.insert("vmjobs-user".into(), AMQPValue::LongString(user.as_str().into()));
        }
        let mut properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_timestamp(jiff::Timestamp::now().as_second().unsigned_abs())
            .with_headers(headers);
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
        self.push(Duty::Keep, "", &self.config.namespace.dead(), properties, delivery.data.clone());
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

pub fn origin(delivery: &Delivery, namespace: &Namespace) -> Origin {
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
    let is_theirs = |queue: &String| !queue.is_empty() && !ours.iter().any(|name| name(namespace) == *queue);
    let reply = properties.reply_to().as_ref().map(ToString::to_string).filter(is_theirs).map(|to| Reply {
        to,
        correlation_id: properties.correlation_id().as_ref().map(ToString::to_string),
        duplicate: false,
    });
    let is_traceparent =
        |text: &&str| text.len() == 55 && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
    Origin {
        client: properties.user_id().as_ref().map(ToString::to_string),
        traceparent: header(delivery, "traceparent").filter(is_traceparent).map(String::from),
        reply,
    }
}
