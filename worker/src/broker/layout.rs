//! Which queues, exchanges and bindings a worker needs, and noticing when one is deleted under it.
//!
//! AMQP can ask whether a queue or an exchange exists, but not a binding. So bindings are simply made again at each
//! look, which changes nothing where they exist.

use std::{convert::Infallible, time::Duration};

use anyhow::bail;
use lapin::{
    Channel, Connection, ErrorKind, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions},
    types::FieldTable,
};
use tokio::time::{Instant, sleep};
use vmjobs_plumbing::amqp::{Error, Node, topology};
use vmjobs_schemas::Namespace;

use super::{connection::Link, heartbeat, webhook_queue};
use crate::config::Config;

const INTERVAL: Duration = Duration::from_secs(3);

pub struct Layout {
    namespace: Namespace,
    pub queues: Vec<String>,
    exchanges: Vec<String>,
    /// Each is a queue, an exchange and a pattern.
    bindings: Vec<(String, String, String)>,
}

impl Layout {
    pub fn of(config: &Config) -> Self {
        let namespace = config.namespace.clone();
        let (intake, results, jobs, events) =
            (namespace.intake(), namespace.results(), namespace.jobs(), namespace.events());
        let mut queues = vec![intake.clone(), results.clone(), namespace.hold(), namespace.audit()];
        queues.extend([namespace.dead(), namespace.epoch(), heartbeat::queue(&namespace)]);
        queues.extend([namespace.ledger(), namespace.marks(), namespace.checking()]);
        let dropped = topology::dropped(&namespace);
        let mut bindings = vec![
            (intake, jobs.clone(), String::new()),
            (results.clone(), results.clone(), String::new()),
            (namespace.audit(), dropped.clone(), String::new()),
        ];
        for (name, webhook) in &config.webhooks {
            let [new, delay, again] = webhook_queue::queues(&namespace, name);
            bindings.extend(
                webhook_queue::patterns(webhook)
                    .map(|pattern| (new.clone(), namespace.exchange_for(&pattern), pattern)),
            );
            queues.extend([new, delay, again]);
        }
        let mut exchanges = vec![jobs, events, namespace.steps(), results, dropped];
        exchanges.extend(config.clients.keys().map(|client| namespace.client(client)));
        Self { namespace, queues, exchanges, bindings }
    }

    /// What does not exist: each queue by its name, and each exchange as `exchange NAME`.
    pub async fn missing(&self, node: &Node, connection: &Connection) -> Result<Vec<String>, Error> {
        self.look(&mut Lookout { node, connection, channel: None }).await
    }

    async fn look(&self, lookout: &mut Lookout<'_>) -> Result<Vec<String>, Error> {
        let mut missing = Vec::new();
        for queue in &self.queues {
            if lookout.consumers_of(queue).await?.is_none() {
                missing.push(queue.clone());
            }
        }
        for exchange in &self.exchanges {
            if !lookout.finds_exchange(exchange).await? {
                missing.push(format!("exchange {exchange}"));
            }
        }
        Ok(missing)
    }

    /// Keeps the bindings in place, and runs until a queue or an exchange is missing, which a new session mends.
    ///
    /// A queue that has lost most of its copies tells its consumers nothing, but reports that it has none. So this also
    /// fails if the intake queue keeps saying that while we are `subscribed` to it.
    pub async fn watch(&self, link: &Link, subscribed: impl Fn() -> bool) -> anyhow::Result<Infallible> {
        let (node, intake) = (&link.node, self.namespace.intake());
        let mut lookout = Lookout { node, connection: &link.consuming, channel: None };
        let mut last_served = Instant::now();
        loop {
            sleep(INTERVAL).await;
            let missing = self.look(&mut lookout).await?;
            if !missing.is_empty() {
                bail!("deleted from the broker: {}", missing.join(", "));
            }
            for (queue, exchange, pattern) in &self.bindings {
                lookout.bind(queue, exchange, pattern).await?;
            }
            if !subscribed() || lookout.consumers_of(&intake).await? > Some(0) {
                last_served = Instant::now();
            } else if last_served.elapsed() > node.patience() + INTERVAL {
                let reason = "it does not know its consumers, as when most of its copies are down".into();
                bail!(Error::Unreachable { act: format!("use {intake} on {node}"), reason });
            }
        }
    }
}

/// Makes the broker close `channel` unless each webhook's queue exists, so that the events which follow on it
/// fail rather than go nowhere. It asks for no answer, and so costs no round trip.
pub async fn require_event_queues(channel: &Channel, config: &Config) -> Result<(), Error> {
    for name in config.webhooks.keys() {
        let [queue, ..] = webhook_queue::queues(&config.namespace, name);
        let unanswered = QueueDeclareOptions { passive: true, nowait: true, ..Default::default() };
        let sent = channel.queue_declare(queue.into(), unanswered, FieldTable::default()).await;
        sent.map_err(|error| Error::from_lapin("publish", &error))?;
    }
    Ok(())
}

/// Asks on one channel, and opens another when the broker has closed that for a missing name.
struct Lookout<'a> {
    node: &'a Node,
    connection: &'a Connection,
    channel: Option<Channel>,
}

impl Lookout<'_> {
    /// `None` if there is no such queue.
    async fn consumers_of(&mut self, queue: &str) -> Result<Option<u32>, Error> {
        let (channel, passive) =
            (self.channel().await?, QueueDeclareOptions { passive: true, ..Default::default() });
        let asking = if_found(channel.queue_declare(queue.into(), passive, FieldTable::default()));
        let found = self.node.promptly(&format!("look for {queue}"), asking).await?;
        Ok(found.map(|queue| queue.consumer_count()))
    }

    async fn finds_exchange(&mut self, exchange: &str) -> Result<bool, Error> {
        let channel = self.channel().await?;
        // The broker ignores the kind of a passive declaration.
        let (kind, passive) =
            (ExchangeKind::Direct, ExchangeDeclareOptions { passive: true, ..Default::default() });
        let asking =
            if_found(channel.exchange_declare(exchange.into(), kind, passive, FieldTable::default()));
        Ok(self.node.promptly(&format!("look for {exchange}"), asking).await?.is_some())
    }

    async fn bind(&mut self, queue: &str, exchange: &str, pattern: &str) -> Result<(), Error> {
        let (channel, options) = (self.channel().await?, QueueBindOptions::default());
        let binding =
            channel.queue_bind(queue.into(), exchange.into(), pattern.into(), options, FieldTable::default());
        self.node.promptly(&format!("bind {queue}"), binding).await
    }

    async fn channel(&mut self) -> Result<Channel, Error> {
        let channel = match self.channel.take().filter(|channel| channel.status().connected()) {
            Some(channel) => channel,
            None => self.node.promptly("open a channel", self.connection.create_channel()).await?,
        };
        Ok(self.channel.insert(channel).clone())
    }
}

async fn if_found<T>(question: impl Future<Output = lapin::Result<T>>) -> lapin::Result<Option<T>> {
    // A queue whose node is down is a 404 too, in other words.
    let says_missing = |text: &str| text.starts_with("NOT_FOUND - no ");
    match question.await {
        Ok(found) => Ok(Some(found)),
        Err(error) => match error.kind() {
            ErrorKind::ProtocolError(cause) if says_missing(cause.get_message().as_str()) => Ok(None),
            _ => Err(error),
        },
    }
}
