//! How to reach the broker.

use std::{path::PathBuf, time::Duration};

use anyhow::Context as _;
use lapin::{Connection, protocol::constants::REPLY_SUCCESS};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::timeout;
use vmjobs_plumbing::{amqp::Brokers, secret::Secret};

use crate::config::Config;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const CLOSE_DEADLINE: Duration = Duration::from_secs(2);

/// Opens connections, and holds none itself.
#[derive(Clone)]
pub struct Broker {
    urls: Vec<Secret>,
    ca_file: Option<PathBuf>,
    /// What the name of each connection begins with, in RabbitMQ's listings.
    name: String,
}

impl Broker {
    /// Checks the settings, and does not connect.
    pub fn new(config: &Config, name: String) -> anyhow::Result<Self> {
        let urls = config.amqp_url.clone().context("amqp_url: this setting is required")?.0;
        let broker = Self { urls, ca_file: config.amqp_ca_file.clone(), name };
        broker.nodes()?;
        Ok(broker)
    }

    /// `purpose` ends the connection's name.
    pub async fn connect(&self, purpose: &str) -> anyhow::Result<Connection> {
        Ok(self.nodes()?.connect(&format!("{} {purpose}", self.name), CONNECT_DEADLINE).await?)
    }

    /// The producers' library, pointed at the same broker.
    pub(super) fn client(&self, purpose: &str) -> anyhow::Result<vmjobs::Builder> {
        let builder = vmjobs::Client::builder(self.urls()?.iter().map(ExposeSecret::expose_secret));
        let builder = builder.name(format_args!("{} {purpose}", self.name));
        Ok(self.ca_file.iter().fold(builder, vmjobs::Builder::ca_file))
    }

    /// The settings are read each time, so that the next connection uses a rotated password.
    fn nodes(&self) -> anyhow::Result<Brokers> {
        let nodes = Brokers::new(self.urls()?.iter().map(ExposeSecret::expose_secret)).context("amqp_url")?;
        match &self.ca_file {
            Some(path) => nodes.with_ca_file(path).context("amqp_ca_file"),
            None => Ok(nodes),
        }
    }

    fn urls(&self) -> anyhow::Result<Vec<SecretString>> {
        self.urls.iter().map(Secret::read).collect::<Result<_, _>>().context("amqp_url")
    }
}

/// Closes a connection, or gives up on one that is dead or blocked.
pub async fn close(connection: &Connection) {
    let _closed_or_dead = timeout(CLOSE_DEADLINE, connection.close(REPLY_SUCCESS, "".into())).await;
}
