//! How to reach the broker, and whether it is being reached.

use std::{path::PathBuf, time::Duration};

use anyhow::Context as _;
use lapin::{Connection, ConnectionStatus};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use vmjobs_plumbing::amqp::Brokers;
use vmjobs_plumbing::secret::Secret;

use crate::config::Config;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

pub struct Link {
    urls: Vec<Secret>,
    ca_file: Option<PathBuf>,
    /// The publishing connection of a session that has been set up.
    session: Mutex<Option<ConnectionStatus>>,
}

impl Link {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let urls = config.amqp_url.clone().context("amqp_url: this setting is required")?.0;
        let link = Self { urls, ca_file: config.amqp_ca_file.clone(), session: Mutex::default() };
        link.brokers()?;
        Ok(link)
    }

    /// Read afresh each time, so that a rotated password is used at the next connection.
    pub fn brokers(&self) -> anyhow::Result<Brokers> {
        let brokers =
            Brokers::new(self.urls()?.iter().map(ExposeSecret::expose_secret)).context("amqp_url")?;
        match &self.ca_file {
            Some(path) => brokers.with_ca_file(path).context("amqp_ca_file"),
            None => Ok(brokers),
        }
    }

    /// The producers' library, pointed at the same broker.
    pub(super) fn client(&self) -> anyhow::Result<vmjobs::Builder> {
        let builder = vmjobs::Client::builder(self.urls()?.iter().map(ExposeSecret::expose_secret));
        Ok(self.ca_file.iter().fold(builder, vmjobs::Builder::ca_file))
    }

    fn urls(&self) -> anyhow::Result<Vec<SecretString>> {
        self.urls.iter().map(Secret::read).collect::<Result<_, _>>().context("amqp_url")
    }

    pub async fn connect(&self, name: &str) -> anyhow::Result<Connection> {
        Ok(self.brokers()?.connect(name, CONNECT_DEADLINE).await?)
    }

    /// Whether the topology exists and the broker takes messages.
    pub fn is_up(&self) -> bool {
        let session = self.session.lock();
        session.as_ref().is_some_and(|status| status.connected() && !status.blocked())
    }

    pub(super) fn set_up(&self, publishing: &Connection) {
        *self.session.lock() = Some(publishing.status().clone());
    }

    pub(super) fn set_down(&self) {
        *self.session.lock() = None;
    }
}
