//! Sends a batch to the broker, and decides what becomes of each message that the broker refuses.
//!
//! A batch that failed on a refusal would be refused again, and hold up every job. So the message goes elsewhere, or
//! shortened, or after room has been made. If that fails too it is given up and counted, unless a recovery needs it.

use std::collections::BTreeSet;

use anyhow::{Context as _, bail};
use lapin::{BasicProperties, Connection};
use vmjobs_plumbing::amqp::{Error, Message, PERSISTENT, topology};

use super::{
    answer::{Answer, Turn},
    fitting::{FittingPublisher, shorten},
    replies::Replies,
};
use crate::{
    broker::{Broker, CONFIRM_DEADLINE, delete_oldest, require_event_queues, webhook_queue},
    config::{Config, TableName},
    store::Store,
    telemetry::Metrics,
};

/// Whoever else publishes to a full queue may take the room that was made.
const MOST_REFUSALS: u8 = 20;

/// The channels through which one part of a worker publishes.
pub struct Outlet<'a> {
    connection: &'a Connection,
    publisher: FittingPublisher,
    replies: Replies,
    pub(super) store: &'a Store,
    /// The clients whose exchanges it has declared. This worker may not be configured for all that others are.
    fed: BTreeSet<TableName>,
}

/// What a message is for.
pub(super) enum Role {
    /// For subscribers. If one has a full queue, the broker says that it refused, and the others still get it.
    Event,
    /// For the results queue.
    KeptResult,
    /// For the queues that this client has bound.
    FedResult(TableName),
    HeldCopy,
    /// For the marks or the ledger, which keep their latest messages.
    Latest {
        refusals: u8,
    },
    Dead,
    /// A job on its way back to the intake queue, with the message to send to the dead queue if it is refused.
    Returning(Box<Message>),
}

impl<'a> Outlet<'a> {
    pub async fn open(connection: &'a Connection, broker: &Broker, store: &'a Store) -> Result<Self, Error> {
        let publisher = FittingPublisher::open(connection).await?;
        Ok(Self { connection, publisher, replies: Replies::new(broker.clone()), store, fed: BTreeSet::new() })
    }

    pub(super) async fn send(
        &mut self,
        mut pending: Vec<(Message, Role)>,
        config: &Config,
        metrics: &Metrics,
    ) -> anyhow::Result<()> {
        if pending.iter().any(|(_, role)| matches!(role, Role::Event)) {
            require_event_queues(self.publisher.channel(), config).await?;
        }
        for (_, role) in &pending {
            if let Role::FedResult(client) = role
                && self.fed.insert(client.clone())
            {
                topology::declare_for_client(self.publisher.channel(), &config.namespace, client).await?;
            }
        }
        let mut dead_queue_grew = false;
        while !pending.is_empty() {
            let (mut messages, roles): (Vec<_>, Vec<_>) = pending.drain(..).unzip();
            let results = self.publisher.publish(self.connection, &mut messages, CONFIRM_DEADLINE).await?;
            for ((message, role), result) in messages.into_iter().zip(roles).zip(results) {
                match (result, role) {
                    (Ok(()), Role::KeptResult) => metrics.inflow.add(config.namespace.results()),
                    (Ok(()), Role::Event) => count_for_webhooks(&message, config, metrics),
                    (Ok(()), Role::Dead) => dead_queue_grew = true,
                    (Ok(()), _) => {}
                    (Err(Error::Nacked), role) => {
                        pending.extend(second_best(message, role, config, metrics)?)
                    }
                    (Err(error), _) => return Err(error.into()),
                }
            }
            self.make_room(&pending).await?;
        }
        if dead_queue_grew {
            self.trim_dead_queue(config).await;
        }
        Ok(())
    }

    /// Once this succeeds, each answer is in its queue, or waits in Redis.
    pub(super) async fn answer(
        &mut self,
        answers: Vec<(Answer, Turn)>,
        metrics: &Metrics,
    ) -> anyhow::Result<()> {
        let late = self.replies.send(answers).await?;
        let entries = late.iter().map(|answer| (answer.queue(), answer.about.as_deref(), answer));
        metrics.unpublished("reply").inc_by(self.store.postpone_replies(entries).await?);
        Ok(())
    }

    /// A policy can make these queues refuse their newest messages, where they should drop their oldest.
    async fn make_room(&mut self, pending: &[(Message, Role)]) -> anyhow::Result<()> {
        let mut full = BTreeSet::new();
        for (message, role) in pending {
            if matches!(role, Role::Latest { .. }) && full.insert(message.routing_key.as_str()) {
                let queue = message.routing_key.as_str();
                let deleted = delete_oldest(self.connection, queue, |length| length / 2).await;
                deleted.with_context(|| format!("cannot make room in {queue}"))?;
            }
        }
        // The broker goes on refusing a channel that it has refused, until the queue is well below its limit.
        if !full.is_empty() {
            self.publisher.reopen(self.connection).await?;
        }
        Ok(())
    }

    /// The queue cannot have a length of its own, since release 1 declares it with none. If this fails, the next dead
    /// message brings another try.
    async fn trim_dead_queue(&self, config: &Config) {
        let (queue, most) = (config.namespace.dead(), config.dead_length.get());
        match delete_oldest(self.connection, &queue, move |length| length.saturating_sub(most)).await {
            Ok(0) => {}
            Ok(deleted) => {
                tracing::warn!(deleted, "the dead queue is full, and its oldest messages were deleted")
            }
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "cannot keep the dead queue to its length")
            }
        }
    }
}

fn count_for_webhooks(event: &Message, config: &Config, metrics: &Metrics) {
    let kind = event.properties.kind().as_ref().map_or("", |kind| kind.as_str());
    for (name, _) in config.webhooks.iter().filter(|(_, webhook)| webhook.takes_type(kind)) {
        let [new, ..] = webhook_queue::queues(&config.namespace, name);
        metrics.inflow.add(new);
    }
}

/// What to send in place of a message that was refused.
fn second_best(
    mut message: Message,
    role: Role,
    config: &Config,
    metrics: &Metrics,
) -> anyhow::Result<Option<(Message, Role)>> {
    let audit = config.namespace.audit();
    Ok(match role {
        Role::Event => {
            metrics.unpublished("event").inc();
            None
        }
        // The client's other queues have it, and would get it twice.
        Role::FedResult(client) => {
            tracing::warn!(%client, "a client's queue refused a result");
            metrics.unpublished("feed").inc();
            None
        }
        Role::KeptResult if shorten(&mut message, 0) => Some((message, Role::KeptResult)),
        Role::KeptResult => {
            let event = message.properties.message_id().as_ref().map(ToString::to_string);
            tracing::warn!(event, "the results queue refused a result");
            metrics.results_dropped.inc();
            None
        }
        // It is then audited early, and is as safe. It must not expire there.
        Role::HeldCopy if message.routing_key.as_str() != audit => {
            let headers = message.properties.headers().clone().unwrap_or_default();
            let properties = BasicProperties::default().with_delivery_mode(PERSISTENT).with_headers(headers);
            Some((Message { routing_key: audit.into(), properties, ..message }, Role::HeldCopy))
        }
        Role::Latest { refusals } if refusals < MOST_REFUSALS => {
            Some((message, Role::Latest { refusals: refusals + 1 }))
        }
        // Without it, a write would be sent that the broker has not witnessed.
        Role::HeldCopy | Role::Latest { .. } => {
            bail!("{} refuses what a recovery needs; look at its policy", message.routing_key)
        }
        Role::Dead => {
            tracing::error!("the dead queue refused a message, which is lost");
            metrics.unpublished("dead").inc();
            None
        }
        Role::Returning(dead) => {
            metrics.dead_letters.inc();
            Some((*dead, Role::Dead))
        }
    })
}
