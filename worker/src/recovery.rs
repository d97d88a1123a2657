//! Makes sure that Redis has all that the broker has witnessed, before a session uses it. What it lacks is restored.
//!
//! A Redis that lacks writes looks the same whether it has lost them or is not the one that the other workers use.
//! But workers leave a Redis that has lost writes, so this one waits until nobody is at work.

use std::{sync::Arc, time::Duration};

use lapin::{Connection, message::Delivery};
use tokio::time::{Instant, sleep};
use vmjobs_plumbing::amqp::{Message, topology};

use crate::{
    audit::held_copy,
    broker::{
        headers::POSITION_HEADER,
        witness::{self, Witness, message_for},
    },
    config::Config,
    peers::Clearance,
    store::{Comparison, Error, HeldCopy, Mark, Registration, Standing, Store},
    telemetry::{Metrics, Readiness},
};

const POLL: Duration = Duration::from_millis(100);
/// Workers leave within a second of a loss, and the broker drops a frozen one after a few heartbeats.
const LONG_AT_WORK: Duration = Duration::from_secs(5);

pub struct Recovery {
    pub clearance: Arc<Clearance>,
    pub config: Arc<Config>,
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
    pub readiness: Arc<Readiness>,
}

impl Recovery {
    /// Returns the epoch once Redis may be used and this worker is registered there.
    ///
    /// `lost_copies` says that the broker no longer has its held copies.
    pub async fn check(&self, connection: &Connection, lost_copies: bool) -> anyhow::Result<String> {
        let checked = self.check_in_turns(connection, lost_copies).await;
        self.note_delay(None);
        checked
    }

    async fn check_in_turns(&self, connection: &Connection, lost_copies: bool) -> anyhow::Result<String> {
        let (store, namespace) = (&self.store, &self.config.namespace);
        let overwrite = store.epoch().is_none();
        let mut alone_with = None;
        loop {
            let mut witness = Witness::take(connection, namespace).await?;
            // This comes before the mark is read: a worker that has left publishes no further one.
            let is_alone = witness.workers_at_work().await? == 0;
            let mark = witness.furthest_mark(|body| Some(parse_mark(body)?.number)).await?;
            let mark = mark.as_deref().and_then(parse_mark);
            let found = match store.compare(mark.as_ref()).await {
                Err(Error::NoEpoch) => {
                    // The epoch queue is declared after the marker is written, so without it this is a first start.
                    let set_up_before =
                        !overwrite || mark.is_some() || topology::epoch_exists(connection, namespace).await?;
                    store.register(&self.config, Registration { set_up_before, overwrite }).await?;
                    store.compare(mark.as_ref()).await?
                }
                compared => compared?,
            };
            if found.standing != Standing::Behind {
                store.register(&self.config, Registration { set_up_before: true, overwrite }).await?;
            }
            let has_waited = is_alone && alone_with.as_ref() == Some(&found);
            match found.standing {
                Standing::Checked | Standing::Unchecked
                    if found.standing == Standing::Checked || is_alone =>
                {
                    let vouched = store.vouch(&found.epoch, lost_copies || mark.is_none()).await?;
                    if vouched.standing == Standing::Checked {
                        self.leave_mark(&mut witness).await?;
                        topology::declare_epoch(connection, namespace).await?;
                        witness.release().await?;
                        return Ok(vouched.epoch);
                    }
                    witness.release().await?;
                }
                Standing::Behind | Standing::Recovering if has_waited => {
                    self.recover(&mut witness, mark.as_ref(), lost_copies).await?;
                    witness.release().await?;
                }
                _ => {
                    witness.release().await?;
                    alone_with = self.wait_until_alone(connection, found, mark.as_ref()).await?;
                }
            }
        }
    }

    /// Returns `found` once nobody else is at work, or `None` if Redis has moved on meanwhile.
    async fn wait_until_alone(
        &self,
        connection: &Connection,
        found: Comparison,
        mark: Option<&Mark>,
    ) -> anyhow::Result<Option<Comparison>> {
        // By then no lease from before the loss is valid, and workers that only lost the broker are back.
        let quiet = if found.standing == Standing::Unchecked { Duration::ZERO } else { self.config.lease.0 };
        if found.standing != Standing::Unchecked {
            tracing::error!("Redis lacks writes that were witnessed; no job starts until it has them back");
            self.note_delay(Some("Redis has lost writes, which are being recovered from RabbitMQ"));
        }
        let channel = connection.create_channel().await?;
        let (began, mut quiet_since, mut has_warned) = (Instant::now(), Instant::now(), false);
        let alone_with = loop {
            let workers = witness::workers_at_work(&channel, &self.config.namespace).await?;
            if self.store.compare(mark).await? != found {
                break None;
            } else if workers == 0 && quiet_since.elapsed() >= quiet {
                break Some(found);
            } else if workers > 0 {
                quiet_since = Instant::now();
                if began.elapsed() > LONG_AT_WORK && !std::mem::replace(&mut has_warned, true) {
                    tracing::error!(
                        workers,
                        "other workers are at work on another Redis; compare `redis_url`"
                    );
                    self.note_delay(Some("other workers are at work on another Redis; compare `redis_url`"));
                }
            }
            sleep(if has_warned { POLL * 5 } else { POLL }).await;
        };
        channel.close(200, "".into()).await?;
        Ok(alone_with)
    }

    async fn recover(
        &self,
        witness: &mut Witness<'_>,
        mark: Option<&Mark>,
        lost_copies: bool,
    ) -> anyhow::Result<()> {
        let store = &self.store;
        let epoch = store.note_loss().await?.epoch;
        let retention = self.clearance.retention().unwrap_or(self.config.retention.0);
        if store.take_in(&epoch, &[], None, retention).await? {
            let (mut ledger, mut ledger_from) = (witness.ledger().await?, None);
            while let Some(batch) = ledger.next().await? {
                ledger_from = ledger_from.or(batch.iter().find_map(witness::position));
                // Without the copies, a job that has no result here may still have written.
                store
                    .take_in(&epoch, &copies(batch), ledger_from.filter(|_| !lost_copies), retention)
                    .await?;
            }
            let mut held = witness.held_copies().await?;
            while let Some(batch) = held.next().await? {
                store.take_in(&epoch, &copies(batch), None, retention).await?;
            }
        }
        store.finish_reading(&epoch, mark).await?;
        // Should the workers return to another Redis now, it has to number past all that this one accounts for.
        witness.publish(&[self.mark_message()?]).await?;
        let loss = store.restore(&epoch).await?;
        tracing::error!(loss.restored, loss.in_doubt, "Redis had lost writes, and has been recovered");
        Ok(())
    }

    /// Shows the broker this epoch. An empty ledger is also told from when on it has every result.
    async fn leave_mark(&self, witness: &mut Witness<'_>) -> anyhow::Result<()> {
        let (namespace, mark) = (&self.config.namespace, self.store.marks().seen().unwrap_or_default());
        let mut messages = vec![self.mark_message()?];
        if witness.ledger_is_empty().await? {
            let position = mark.number.to_string();
            messages.push(message_for(&namespace.ledger(), &[(POSITION_HEADER, &position)], Vec::new()));
        }
        witness.publish(&messages).await
    }

    fn mark_message(&self) -> serde_json::Result<Message> {
        let mark = self.store.marks().seen().unwrap_or_default();
        Ok(message_for(&self.config.namespace.marks(), &[], serde_json::to_vec(&mark)?))
    }

    fn note_delay(&self, reason: Option<&'static str>) {
        self.readiness.set_recovering(reason);
        self.metrics.recovering.set(reason.is_some().into());
    }
}

fn parse_mark(body: &[u8]) -> Option<Mark> {
    serde_json::from_slice(body).ok()
}

fn copies(batch: &[Delivery]) -> Vec<HeldCopy> {
    batch.iter().filter_map(|delivery| held_copy(delivery).ok()).collect()
}
