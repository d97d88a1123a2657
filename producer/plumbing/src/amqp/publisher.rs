use std::{collections::HashSet, time::Duration};

use futures::{FutureExt, future::maybe_done};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionStatus,
    options::{BasicPublishOptions, ConfirmSelectOptions},
    types::ShortString,
};
use tokio::{task::unconstrained, time::timeout};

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
    /// Whether it is a failure that no queue takes the message. Never set it on a direct reply:
    /// RabbitMQ 3.10 returns those even when it has delivered them.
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
    /// lapin may attach a return to the wrong confirm. So a return fails every mandatory message of the batch for
    /// the same exchange or, on the default exchange, for the same queue.
    pub async fn publish(&mut self, batch: &[Message], deadline: Duration) -> Vec<PublishResult> {
        if !self.is_usable() {
            let closed = Error::Unreachable { act: "publish".into(), reason: "the channel is closed".into() };
            return vec![Err(closed); batch.len()];
        }
        self.unsettled = true;
        let answers = self.send(batch, deadline).await;
        self.unsettled = answers.iter().any(Option::is_none);

        let is_complete = self.is_usable();
        let returned: HashSet<_> = answers.iter().flatten().flatten().filter_map(returned_from).collect();
        let silence = || match self.connection.blocked() {
            true => Error::Blocked,
            false => Error::timed_out("publish", deadline),
        };
        // A return comes before its message's confirm, and the oldest goes to whichever confirm completes next. So
        // where one has been seen, others may have gone to confirms that never came.
        let may_lack_returns = !is_complete && !returned.is_empty();
        let is_returned = |message: &Message, is_answered: bool| {
            message.mandatory
                && (may_lack_returns && is_answered
                    || returned.contains(&destination(&message.exchange, &message.routing_key)))
        };
        let result = |(message, answer): (&Message, &Option<lapin::Result<_>>)| match answer {
            _ if is_returned(message, matches!(answer, Some(Ok(_)))) => {
                let (exchange, routing_key) = (message.exchange.to_string(), message.routing_key.to_string());
                Err(Error::Returned { exchange, routing_key })
            }
            Some(Err(error)) => Err(Error::from_lapin("publish", error)),
            Some(Ok(Confirmation::Ack(_))) => Ok(()),
            Some(Ok(Confirmation::Nack(_) | Confirmation::NotRequested)) => Err(Error::Nacked),
            None => Err(silence()),
        };
        batch.iter().zip(&answers).map(result).collect()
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
        let in_turn = async {
            for publish in &mut in_flight {
                publish.as_mut().await;
            }
        };
        if timeout(deadline, in_turn).await.is_err() {
            // Until a pass finds no more, so that no confirm is seen without those that completed before it.
            let mut count_answered =
                || in_flight.iter_mut().filter_map(|publish| unconstrained(publish).now_or_never()).count();
            let mut answered = count_answered();
            while std::mem::replace(&mut answered, count_answered()) != answered {}
        }
        in_flight.iter_mut().map(|publish| publish.as_mut().take_output()).collect()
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

/// The exchange, or the queue of a message that goes straight to one.
fn destination<'a>(exchange: &'a ShortString, routing_key: &'a ShortString) -> (&'a str, &'a str) {
    (exchange.as_str(), if exchange.as_str().is_empty() { routing_key.as_str() } else { "" })
}

fn returned_from(confirmation: &Confirmation) -> Option<(&str, &str)> {
    let (Confirmation::Ack(Some(returned)) | Confirmation::Nack(Some(returned))) = confirmation else {
        return None;
    };
    Some(destination(&returned.delivery.exchange, &returned.delivery.routing_key))
}
