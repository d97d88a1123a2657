//! A message for a `reply_to`. Redis keeps one that is late, so this is a stored format.

use jiff::Timestamp;
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde::{Deserialize, Serialize};
use vmjobs_plumbing::amqp::{Message, PERSISTENT, wire};
use vmjobs_schemas::Event;

use crate::{
    broker::headers::DIRECT_REPLY,
    store::{Reply, Snapshot},
};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Answer {
    pub reply: Reply,
    /// The job in whose timeline its loss would show, by its key as Redis has it.
    pub about: Option<String>,
    /// If it is an event.
    pub label: Option<Label>,
    pub body: String,
    pub made: Timestamp,
}

/// When an answer may be sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Now,
    /// Its job has had an earlier result, which its queue may have yet to take.
    AfterLateOnes,
}

impl Turn {
    pub fn of(result: &Snapshot) -> Self {
        if result.was_reopened() { Self::AfterLateOnes } else { Self::Now }
    }
}

/// What a message's properties repeat of its event.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Label {
    id: String,
    kind: String,
    traceparent: Option<String>,
}

impl Label {
    pub fn of(event: &Event) -> Self {
        Self { id: event.id.clone(), kind: event.kind.clone(), traceparent: event.traceparent.clone() }
    }

    pub fn properties(&self) -> BasicProperties {
        let mut headers = FieldTable::default();
        if let Some(traceparent) = &self.traceparent {
            headers.insert("traceparent".into(), AMQPValue::LongString(traceparent.as_str().into()));
        }
        BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type(Event::CONTENT_TYPE.into())
            .with_message_id(self.id.as_str().into())
            .with_type(self.kind.as_str().into())
            .with_headers(headers)
    }
}

impl Answer {
    pub fn queue(&self) -> &str {
        &self.reply.to
    }

    pub fn message(&self) -> Message {
        let (properties, id) = (self.label.as_ref().map(Label::properties), self.reply.correlation_bytes());
        Message {
            exchange: "".into(),
            routing_key: self.queue().into(),
            // RabbitMQ 3.10 returns a direct reply that it has delivered, and 4.2 none that it has not.
            mandatory: !self.queue().starts_with(DIRECT_REPLY),
            properties: id
                .as_deref()
                .into_iter()
                .fold(properties.unwrap_or_default(), wire::with_correlation_id),
            body: self.body.clone().into(),
        }
    }
}
