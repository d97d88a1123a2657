//! Publishing within the broker's `max_message_size`.
//!
//! RabbitMQ names that limit only as it closes the channel on a message that is over it. From then on, events and
//! copies of jobs that are too large are shortened before they are sent.

use std::{borrow::Cow, time::Duration};

use lapin::{Channel, Connection};
use vmjobs_plumbing::amqp::{Error, Message, PublishResult, Publisher};
use vmjobs_schemas::{Event, EventData};

use crate::{broker::headers::HELD_HEADER, store::HeldCopy};

pub(super) struct FittingPublisher {
    publisher: Publisher,
    limit: usize,
}

impl FittingPublisher {
    pub async fn open(connection: &Connection) -> Result<Self, Error> {
        Ok(Self { publisher: Publisher::open(connection).await?, limit: usize::MAX })
    }

    pub async fn reopen(&mut self, connection: &Connection) -> Result<(), Error> {
        self.publisher = Publisher::open(connection).await?;
        Ok(())
    }

    pub fn channel(&self) -> &Channel {
        self.publisher.channel()
    }

    pub fn is_usable(&self) -> bool {
        self.publisher.is_usable()
    }

    /// Like [`Publisher::publish`]. A message that cannot be made to fit counts as one that the broker refused.
    pub async fn publish(
        &mut self,
        connection: &Connection,
        messages: &mut [Message],
        deadline: Duration,
    ) -> Result<Vec<PublishResult>, Error> {
        let mut results = Vec::new();
        loop {
            let tried = self.publish_what_fits(&mut messages[results.len()..], deadline).await;
            let named = tried.iter().find_map(|result| result.as_ref().err()?.size_limit());
            let Some(limit) = named.filter(|limit| *limit < self.limit) else {
                results.extend(tried);
                return Ok(results);
            };
            tracing::warn!(
                limit,
                "a message is over the broker's max_message_size; such results are shortened"
            );
            self.limit = limit;
            self.reopen(connection).await?;
            // All that follows the first failure goes again, to keep its order.
            results.extend(tried.into_iter().take_while(Result::is_ok));
        }
    }

    async fn publish_what_fits(
        &mut self,
        messages: &mut [Message],
        deadline: Duration,
    ) -> Vec<PublishResult> {
        let limit = self.limit;
        let fits = |message: &Message| message.body.len() <= limit;
        for message in messages.iter_mut().filter(|message| !fits(message)) {
            if message.properties.headers().as_ref().is_some_and(|headers| headers.contains_key(HELD_HEADER))
            {
                shorten_copy(message, limit);
            } else {
                shorten(message, limit);
            }
        }
        let sendable: Cow<'_, [Message]> = if messages.iter().all(fits) {
            Cow::Borrowed(messages)
        } else {
            messages.iter().filter(|message| fits(message)).cloned().collect()
        };
        let mut results = self.publisher.publish(&sendable, deadline).await.into_iter();
        let result = |message| fits(message).then(|| results.next()).flatten().unwrap_or(Err(Error::Nacked));
        messages.iter().map(result).collect()
    }
}

/// Leaves fields out of an event until it has at most `limit` bytes, or none can go. Says whether any did.
pub(super) fn shorten(message: &mut Message, limit: usize) -> bool {
    let Ok(mut event) = serde_json::from_slice::<Event>(&message.body) else { return false };
    let mut is_shortened = false;
    while message.body.len() > limit && omit_one_field(&mut event.data) {
        message.body = serde_json::to_vec(&event).expect("it was read from JSON");
        is_shortened = true;
    }
    is_shortened
}

fn shorten_copy(message: &mut Message, limit: usize) {
    let Ok(mut copy) = serde_json::from_slice::<HeldCopy>(&message.body) else { return };
    while message.body.len() > limit && copy.shorten() {
        message.body = serde_json::to_vec(&copy).expect("it was read from JSON");
    }
}

fn omit_one_field(data: &mut EventData) -> bool {
    match data {
        EventData::Job(report) => report.shorten(),
        EventData::Target(health) => health.reason.take().is_some(),
        EventData::Batch(status) => status.reason.take().is_some(),
        _ => false,
    }
}
