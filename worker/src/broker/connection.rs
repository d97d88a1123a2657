//! How to reach the broker. All of a worker's connections go to the node that its session last found working.

use std::time::Duration;

use anyhow::{Context as _, bail};
use lapin::{Connection, Consumer};
use secrecy::{ExposeSecret, SecretString};
use tokio::{sync::watch, time::timeout};
use vmjobs_plumbing::{
    amqp::{Brokers, Error, Node, OwnedConnection, wire},
    secret::Secret,
};

use super::channel::consume;
use crate::config::Config;

pub const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

/// Opens connections, and holds none itself.
#[derive(Clone)]
pub struct Broker {
    urls: Vec<Secret>,
    /// As they were at the start. They carry the certificates' files, and which node comes first.
    nodes: Brokers,
    /// Changes each time that a node is left.
    departures: watch::Sender<()>,
    /// What the name of each connection begins with, in RabbitMQ's listings.
    name: String,
}

/// Three connections to one node. A broker that is short of memory blocks every connection that publishes, and with it
/// that connection's acks. And large jobs are left unread in the intake's, where they hold up nothing else.
pub struct Link {
    pub node: Node,
    pub publishing: OwnedConnection,
    pub consuming: OwnedConnection,
    intake: OwnedConnection,
}

impl Broker {
    /// Checks the settings, and does not connect.
    pub fn new(config: &Config, name: String) -> anyhow::Result<Self> {
        let urls = config.amqp_url.clone().context("amqp_url: this setting is required")?.0;
        let nodes = Brokers::new(read(&urls)?.iter().map(ExposeSecret::expose_secret)).context("amqp_url")?;
        Ok(Self {
            urls,
            nodes: nodes.with_tls(&config.amqp_tls()?)?,
            departures: watch::Sender::new(()),
            name,
        })
    }

    /// Connects to the session's node and no other, since only the session can tell whether a node serves. `purpose`
    /// ends the connection's name.
    pub async fn connect(&self, purpose: &str) -> anyhow::Result<OwnedConnection> {
        Ok(self.nodes()?.first().connect(&self.name_for(purpose), CONNECT_DEADLINE).await?)
    }

    /// For the session: connects to the first node that takes the login.
    pub async fn link(&self) -> anyhow::Result<Link> {
        let complete = |publishing, node: Node| async move {
            let connect = async |purpose| node.connect(&self.name_for(purpose), CONNECT_DEADLINE).await;
            let (consuming, intake) = tokio::try_join!(connect("consuming"), connect("intake"))?;
            Ok(Link { node, publishing, consuming, intake })
        };
        Ok(self.nodes()?.open(&self.name_for("publishing"), CONNECT_DEADLINE, complete).await?)
    }

    /// Has the next connections try `node` last, and ends the work that runs under [`Self::until_left`].
    pub fn leave(&self, node: &Node) {
        self.nodes.leave(node);
        self.departures.send_replace(());
    }

    /// Runs `work`, which opens connections of its own, until a node is left. On a node that is cut off, they would
    /// wait for ever and see no error.
    pub async fn until_left<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let mut departures = self.departures.subscribe();
        tokio::select! {
            done = work => done,
            _ = departures.changed() => bail!("the worker has left the broker's node"),
        }
    }

    /// The producers' library, pointed at the same broker.
    pub(super) fn client(&self, purpose: &str) -> anyhow::Result<vmjobs::Builder> {
        Ok(vmjobs::Builder::on(self.nodes()?.detached()).name(self.name_for(purpose)))
    }

    /// The URLs are read each time, so that the next connection uses a rotated password.
    pub fn nodes(&self) -> anyhow::Result<Brokers> {
        self.nodes.with_urls(read(&self.urls)?.iter().map(ExposeSecret::expose_secret)).context("amqp_url")
    }

    pub fn name_for(&self, purpose: &str) -> String {
        format!("{} {purpose}", self.name)
    }
}

impl Link {
    /// For a queue of copies, which arrive whole. A producer's message that the broker has moved there may be cut.
    pub async fn subscribe_to_copies(&self, queue: String, prefetch: u16) -> anyhow::Result<Consumer> {
        self.subscribe_as(&self.consuming, wire::CUT_FORWARDED, queue, prefetch).await
    }

    /// For a queue that producers write to. A body that is far too large for a job arrives cut.
    pub async fn subscribe_to_jobs(&self, queue: String, prefetch: u16) -> anyhow::Result<Consumer> {
        self.subscribe_as(&self.intake, wire::PACED, queue, prefetch).await
    }

    /// Has the broker take back, in order, all that was not acknowledged.
    pub async fn stop_consuming(&self) {
        tokio::join!(self.intake.close(), self.consuming.close());
    }

    /// A node that cannot reach most of the queue's copies may never answer, so this has a limit.
    async fn subscribe_as(
        &self,
        connection: &Connection,
        tag: &str,
        queue: String,
        prefetch: u16,
    ) -> anyhow::Result<Consumer> {
        let (act, patience) = (format!("consume {queue} on {}", self.node), self.node.patience());
        let subscribing = async { consume(&connection.create_channel().await?, queue, tag, prefetch).await };
        let subscribed = timeout(patience, subscribing).await;
        subscribed.map_err(|_| Error::timed_out(&act, patience))?.with_context(|| format!("cannot {act}"))
    }
}

fn read(urls: &[Secret]) -> anyhow::Result<Vec<SecretString>> {
    urls.iter().map(Secret::read).collect::<Result<_, _>>().context("amqp_url")
}
