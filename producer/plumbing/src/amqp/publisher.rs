use std::time::Duration;

use futures::{FutureExt, future::maybe_done};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionStatus,
    options::{BasicPublishOptions, ConfirmSelectOptions},
    types::ShortString,
};
use tokio::time::{Instant, timeout};

use super::Error;

/// The `delivery_mode` of a message that must outlive a restart of the broker.
pub const PERSISTENT: u8 = 2;

/// A message and where it goes.
#[derive(Clone, Debug)]
pub struct Message {
    /// Empty for the default exchange, which routes to the queue that `routing_key` names.
    pub exchange: ShortString,
    /// The routing key.
    pub routing_key: ShortString,
    /// Whether it is a failure that no queue takes the message. Never set it on a reply to a
    /// `reply_to`: RabbitMQ 3.10 returns direct replies even when it has delivered them.
    pub mandatory: bool,
    /// Sent as they are; see [`PERSISTENT`].
    pub properties: BasicProperties,
    /// The payload.
    pub body: Vec<u8>,
}

/// `Ok` once the broker has confirmed a message. After an error it may or may not hold the message.
pub type PublishResult = Result<(), Error>;

/// A channel in confirm mode, on which one batch is in flight at a time.
#[derive(Debug)]
pub struct Publisher {
    channel: Channel,
    connection: ConnectionStatus,
    /// Set while a batch is in flight, and for good if it is abandoned: its late confirms could take
    /// the returns that belong to the next batch.
    unsettled: bool,
}

impl Publisher {
    /// Opens a channel of its own on `connection`.
    pub async fn open(connection: &Connection) -> Result<Self, Error> {
        let failed = |error| Error::from_lapin("open a channel", &error);
        let channel = connection.create_channel().await.map_err(failed)?;
        channel.confirm_select(ConfirmSelectOptions::default()).await.map_err(failed)?;
        Ok(Self { channel, connection: connection.status().clone(), unsettled: false })
    }

    /// The channel, for consuming direct replies. Publish on it only through [`Self::publish`].
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// False once the channel has closed, or a batch has timed out or been cancelled. Every later
    /// publish fails, so open another publisher.
    pub fn is_usable(&self) -> bool {
        !self.unsettled && self.channel.status().connected()
    }

    /// Sends `batch` in order without waiting in between, and gives each message's result within `deadline`.
    ///
    /// If the broker returns any mandatory message, the whole batch fails, because lapin may attach a
    /// return to the wrong confirm.
    pub async fn publish(&mut self, batch: &[Message], deadline: Duration) -> Vec<PublishResult> {
        if !self.is_usable() {
            let closed = Error::Unreachable { act: "publish".into(), reason: "the channel is closed".into() };
            return vec![Err(closed); batch.len()];
        }
        self.unsettled = true;
        let answers = self.send(batch, deadline).await;
        self.unsettled = answers.iter().any(Option::is_none);

        let complete = !self.unsettled && self.channel.status().connected();
        let silence = || {
            Err(if self.connection.blocked() {
                Error::Blocked
            } else {
                Error::timed_out("publish", deadline)
            })
        };
        let results: Vec<_> =
            answers.into_iter().map(|answer| answer.map_or_else(silence, result_of)).collect();

        // A return comes before its message's confirm and goes to whichever confirm completes next. When
        // the batch was cut short, that confirm may be one that we never saw.
        let mut failures = results.iter().filter_map(|result| result.as_ref().err());
        let batch_error = match failures.clone().find(|error| matches!(error, Error::Returned { .. })) {
            None if !complete && batch.iter().any(|message| message.mandatory) => failures.next(),
            returned => returned,
        };
        match batch_error {
            Some(error) => vec![Err(error.clone()); batch.len()],
            None => results,
        }
    }

    /// `None` for each message that got no answer in time. Those behind it may have theirs.
    async fn send(&self, batch: &[Message], deadline: Duration) -> Vec<Option<lapin::Result<Confirmation>>> {
        let mut in_flight = Vec::with_capacity(batch.len());
        for message in batch {
            // lapin queues a message when its future is first polled. Polling each once, in turn, keeps
            // the order and lets one write to the socket carry many.
            let mut publish = Box::pin(maybe_done(self.send_one(message)));
            let _ = futures::poll!(&mut publish);
            in_flight.push(publish);
        }
        let began = Instant::now();
        let (mut answers, mut is_late) = (Vec::with_capacity(batch.len()), false);
        for mut publish in in_flight {
            if is_late {
                publish.as_mut().now_or_never();
            } else {
                is_late = timeout(deadline.saturating_sub(began.elapsed()), publish.as_mut()).await.is_err();
            }
            answers.push(publish.as_mut().take_output());
        }
        answers
    }

    async fn send_one(&self, message: &Message) -> lapin::Result<Confirmation> {
        let Message { exchange, routing_key, mandatory, properties, body } = message;
        let options = BasicPublishOptions { mandatory: *mandatory, immediate: false };
        self.channel
            .basic_publish(exchange.clone(), routing_key.clone(), options, body, properties.clone())
            .await?
            .await
    }
}

fn result_of(answer: lapin::Result<Confirmation>) -> PublishResult {
    match answer.map_err(|error| Error::from_lapin("publish", &error))? {
        Confirmation::Ack(None) => Ok(()),
        Confirmation::Ack(Some(returned)) | Confirmation::Nack(Some(returned)) => Err(Error::Returned {
            exchange: returned.delivery.exchange.to_string(),
            routing_key: returned.delivery.routing_key.to_string(),
        }),
        Confirmation::Nack(None) | Confirmation::NotRequested => Err(Error::Nacked),
    }
}
