//! Redis, which decides what may run now. Each change of state is one script in `lua/`.

mod admission;
mod caller;
mod connection;
mod durability;
mod inspect;
mod leased;
mod leases;
mod notice;
mod operate;
mod scripts;
mod upkeep;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::SecretString;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::watch;
use uuid::Uuid;

pub use self::{
    admission::{Audited, HeldCopy, Incoming, Verdict},
    inspect::JobFilter,
    leases::{Claim, Claims, Release, Standing, Ticket},
    notice::{About, Head, Notice, Origin, Reply, Snapshot},
    operate::{Operated, Operation},
    upkeep::{Handout, Registration, Tick},
};
use self::{
    caller::{Answer, Caller, Together},
    connection::Connection,
    scripts::Script,
};
use crate::config::Config;

/// The newest stored format that this release can read. A job written in a newer one is not claimed.
pub const FORMAT: u32 = vmjobs_engine::Record::VERSION;

pub struct Store {
    caller: Arc<Caller>,
    together: Together,
    /// The epoch in which this worker last registered.
    epoch: watch::Sender<Option<String>>,
    seal_key: Mutex<SecretString>,
}

/// After any of these, the script may or may not have run.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Redis(#[from] redis::RedisError),
    #[error("Redis: {0}")]
    Unusable(String),
    #[error("Redis has not been set up for this namespace, or has lost its data")]
    NoEpoch,
    #[error("Redis holds a record that this release cannot read: {0}")]
    Unreadable(String),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// A moment on Redis's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub struct Millis(i64);

impl Store {
    /// Checks the settings, and connects at first use.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let caller = Arc::new(Caller::new(config.namespace.clone(), Connection::new(config)?));
        Ok(Self {
            together: Together::new(caller.clone()),
            caller,
            epoch: watch::Sender::default(),
            seal_key: Mutex::new(format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()).into()),
        })
    }

    pub fn epoch(&self) -> Option<String> {
        self.epoch.borrow().clone()
    }

    /// Waits until this worker has registered in another epoch.
    pub async fn left_epoch(&self, epoch: &str) {
        let mut epochs = self.epoch.subscribe();
        epochs.wait_for(|now| now.as_deref() != Some(epoch)).await.expect("we hold the sender");
    }

    /// A secret that registered workers share, and that never passes through the broker.
    pub fn seal_key(&self) -> SecretString {
        self.seal_key.lock().clone()
    }

    /// Waits until something may have become claimable on one of this worker's targets.
    pub async fn stirred(&self, target: &str) {
        self.caller.connection.stirred(target).await;
    }

    /// Waits until a script of this worker's has left something in the outbox.
    pub async fn outbox_filled(&self) {
        self.caller.outbox_filled().await;
    }

    /// Drops the connection if Sentinel has named another primary.
    pub async fn follow_primary(&self) {
        self.caller.connection.follow_primary().await;
    }

    async fn call<T: DeserializeOwned>(&self, script: &Script, args: Value) -> Result<Answer<T>, Error> {
        self.caller.call(script, &caller::encode(&caller::without_nulls(args)), &[]).await
    }
}

fn millis(length: Duration) -> u64 {
    length.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Millis {
    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or_default()
    }

    /// Zero if `self` is the later one.
    pub fn until(self, later: Self) -> Duration {
        Duration::from_millis((later.0 - self.0).try_into().unwrap_or(0))
    }
}

impl From<Timestamp> for Millis {
    fn from(time: Timestamp) -> Self {
        // Redis writes JSON numbers with 14 digits, which reach the year 4821.
        Self(time.as_millisecond().clamp(0, 90_000_000_000_000))
    }
}
