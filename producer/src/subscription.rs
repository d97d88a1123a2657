use std::{
    convert::Infallible,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use lapin::{
    Channel, Consumer,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions, QueueBindOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};
use tokio::time::sleep;
use vmjobs_plumbing::amqp::{self, Node, OwnedConnection};
use vmjobs_schemas::{Event, Namespace};

use crate::{Error, connector::Connector};

const PREFETCH: u16 = 256;
/// A subscriber that has stopped reading must not fill the broker.
const BACKLOG: i64 = 100_000;

/// What a [`Subscription`] yields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Notice {
    /// An event. A result may come twice, and then has the same `id`.
    Event(Box<Event>),
    /// The connection broke and is back. Events that were published in between are missed.
    Reconnected,
}

/// A [`Stream`] of live events on a connection of its own, which it repairs.
///
/// It never ends. It yields an error each time the client's [patience](crate::Builder::patience) runs out,
/// and tries afresh when polled again. The broker keeps the latest 100,000 events for a slow reader.
/// To miss no result, consume the durable `results` queue instead.
pub struct Subscription(BoxStream<'static, Result<Notice, Error>>);

impl Subscription {
    pub(crate) async fn open(connector: Arc<Connector>, patterns: Vec<String>) -> Result<Self, Error> {
        let patterns = patterns.into_iter().map(ShortString::try_new).collect::<Result<_, _>>();
        let patterns = patterns.map_err(|error| Error::Settings(format!("bad routing pattern: {error}")))?;
        let mut listener = Listener { connector, patterns, session: None };
        listener.connect().await?;
        Ok(Self(
            stream::unfold(listener, async |mut listener| Some((listener.next().await, listener))).boxed(),
        ))
    }
}

impl Stream for Subscription {
    type Item = Result<Notice, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

struct Listener {
    connector: Arc<Connector>,
    patterns: Vec<ShortString>,
    session: Option<(Inbox, Consumer)>,
}

/// The subscriber's own queue, which lives on one node for as long as the connection does.
struct Inbox {
    node: Node,
    channel: Channel,
    queue: ShortString,
    _connection: OwnedConnection,
}

impl Listener {
    async fn next(&mut self) -> Result<Notice, Error> {
        while let Some((inbox, consumer)) = &mut self.session {
            let delivery = tokio::select! {
                biased;
                delivery = consumer.next() => delivery,
                Err(error) = inbox.keep_bound(&self.connector.namespace, &self.patterns) => {
                    tracing::warn!("{error}; subscribing again");
                    self.connector.blame(&inbox.node, &error);
                    None
                }
            };
            let Some(Ok(delivery)) = delivery else { break };
            // If this fails, so does the consumer.
            let _ = delivery.ack(BasicAckOptions::default()).await;
            match serde_json::from_slice(&delivery.data) {
                Ok(event) => return Ok(Notice::Event(event)),
                Err(error) => tracing::warn!("ignored a message that is no event: {error}"),
            }
        }
        self.session = None;
        self.connect().await?;
        Ok(Notice::Reconnected)
    }

    async fn connect(&mut self) -> Result<(), Error> {
        let (connector, patterns) = (&self.connector, &self.patterns);
        let opening = connector.open_patiently(connector.patience, |connection, node| async move {
            let opened = Inbox::open(connection, node, &connector.namespace, patterns).await;
            opened.map_err(|error| amqp::Error::from_lapin("subscribe to events", &error))
        });
        self.session = Some(opening.await.map_err(|error| Error::from_amqp(&error))?);
        Ok(())
    }
}

impl Inbox {
    async fn open(
        connection: OwnedConnection,
        node: Node,
        namespace: &Namespace,
        patterns: &[ShortString],
    ) -> lapin::Result<(Self, Consumer)> {
        let channel = connection.create_channel().await?;
        // Named by us, so that permissions on the namespace cover it.
        let queue = ShortString::from(format!("{namespace}.subscriber.{}", uuid::Uuid::new_v4().simple()));
        let mut bounded = FieldTable::default();
        bounded.insert("x-max-length".into(), AMQPValue::LongLongInt(BACKLOG));
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        channel.queue_declare(queue.clone(), exclusive, bounded).await?;
        channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
        let options = BasicConsumeOptions::default();
        let consumer =
            channel.basic_consume(queue.clone(), "".into(), options, FieldTable::default()).await?;
        let inbox = Self { node, channel, queue, _connection: connection };
        inbox.bind(namespace, patterns).await?;
        Ok((inbox, consumer))
    }

    async fn bind(&self, namespace: &Namespace, patterns: &[ShortString]) -> lapin::Result<()> {
        for pattern in patterns {
            let (queue, events, options) = (
                self.queue.clone(),
                namespace.exchange_for(pattern.as_str()).into(),
                QueueBindOptions::default(),
            );
            self.channel.queue_bind(queue, events, pattern.clone(), options, FieldTable::default()).await?;
        }
        Ok(())
    }

    /// No event comes if the node is cut off from its cluster, or if the exchange was deleted and took the bindings
    /// with it. Binding again fails in the first case, and mends the second.
    async fn keep_bound(
        &self,
        namespace: &Namespace,
        patterns: &[ShortString],
    ) -> Result<Infallible, amqp::Error> {
        loop {
            sleep(self.node.patience()).await;
            self.node.promptly("renew a subscription", self.bind(namespace, patterns)).await?;
        }
    }
}
