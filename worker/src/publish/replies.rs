//! Answers to a `reply_to`, which names a queue that we know nothing about.
//!
//! That queue may be missing or full, or confirm nothing because its node is away, and the broker then stops reading
//! the connection. RabbitMQ 3.10 even closes it on a malformed direct reply. So replies have a connection of their own,
//! and get one quick try. What is not taken then is [late](super::late_replies), and no job waits for it.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;
use vmjobs_plumbing::amqp::{Error, Message, OwnedConnection};

use super::{
    answer::{Answer, Turn},
    fitting::FittingPublisher,
};
use crate::broker::Broker;

/// The longest that a reply holds up other jobs.
const DEADLINE: Duration = Duration::from_secs(3);
/// How long a queue that did not answer gets no quick try.
const QUARANTINE: Duration = Duration::from_secs(300);

pub(super) struct Replies {
    link: ReplyLink,
    /// Until when each queue counts as slow.
    slow: HashMap<String, Instant>,
}

/// Why a queue does not have a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Undelivered {
    NoQueue,
    Refused,
    Unanswered,
}

impl Replies {
    pub fn new(broker: Broker) -> Self {
        Self { link: ReplyLink::new(broker), slow: HashMap::new() }
    }

    /// Returns those that are late, in their order. Fails only if the broker is at fault.
    pub async fn send(&mut self, answers: Vec<(Answer, Turn)>) -> anyhow::Result<Vec<Answer>> {
        let now = Instant::now();
        self.slow.retain(|_, until| *until > now);
        let is_tried =
            |(answer, turn): &(Answer, Turn)| *turn == Turn::Now && !self.slow.contains_key(answer.queue());
        let (tried, deferred): (Vec<_>, Vec<_>) = answers.into_iter().partition(is_tried);
        let messages = tried.iter().map(|(answer, _)| answer.message()).collect();

        let mut late = Vec::new();
        for (fate, (answer, _)) in self.link.deliver(messages, DEADLINE).await?.into_iter().zip(tried) {
            if fate == Err(Undelivered::Unanswered)
                && self.slow.insert(answer.queue().into(), now + QUARANTINE).is_none()
            {
                tracing::warn!(queue = answer.queue(), "a reply queue does not confirm its replies");
            }
            late.extend(fate.is_err().then_some(answer));
        }
        late.extend(deferred.into_iter().map(|(answer, _)| answer));
        Ok(late)
    }
}

/// A connection that is opened when it is needed, and again after any failure.
pub(super) struct ReplyLink {
    broker: Broker,
    open: Option<(OwnedConnection, FittingPublisher)>,
}

impl ReplyLink {
    pub fn new(broker: Broker) -> Self {
        Self { broker, open: None }
    }

    /// What became of each reply. Fails only if the broker is at fault.
    pub async fn deliver(
        &mut self,
        mut replies: Vec<Message>,
        deadline: Duration,
    ) -> anyhow::Result<Vec<Result<(), Undelivered>>> {
        if replies.is_empty() {
            return Ok(Vec::new());
        }
        let (connection, publisher) = self.connect().await?;
        let results = publisher.publish(connection, &mut replies, deadline).await?;
        // The connection may be lost through no fault of these replies, or because one made the broker fail.
        let is_their_fault = connection.status().connected()
            || results.iter().any(|result| result.as_ref().is_err_and(Error::is_internal));
        let fate = |result| match result {
            Ok(()) => Ok(Ok(())),
            Err(Error::Returned { .. }) => Ok(Err(Undelivered::NoQueue)),
            Err(Error::Nacked) => Ok(Err(Undelivered::Refused)),
            Err(error) if matches!(error, Error::Blocked) || !is_their_fault => Err(error.into()),
            Err(_) => Ok(Err(Undelivered::Unanswered)),
        };
        results.into_iter().map(fate).collect()
    }

    async fn connect(&mut self) -> anyhow::Result<&mut (OwnedConnection, FittingPublisher)> {
        let open = match self.open.take().filter(|(_, publisher)| publisher.is_usable()) {
            Some(open) => open,
            None => {
                let connection = self.broker.connect("replying").await?;
                let publisher = FittingPublisher::open(&connection).await?;
                (connection, publisher)
            }
        };
        Ok(self.open.insert(open))
    }
}
