//! One worker's handle on Redis, and what it has learned there. The scripts add its other methods.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use secrecy::SecretString;
use tokio::sync::{Notify, OnceCell, watch};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    coalescer::Coalescer,
    connection::Connection,
    error::Error,
    load::{Inspections, Load},
    mark::Marks,
    runner::{Envelope, Runner},
    script::{Request, Script, encode},
    sentinel::SentinelAnswer,
};
use crate::config::{Config, HistoryBounds, RedisDurability};

pub struct Store {
    pub(super) runner: Arc<Runner>,
    pub(super) updates: Coalescer,
    pub(super) load: Load,
    pub(super) inspections: Inspections,
    pub(super) history: Option<HistoryBounds>,
    /// The epoch in which this worker last registered.
    pub(super) epoch: watch::Sender<Option<String>>,
    /// Whether it ever has, which shows that the namespace has been in this release's format.
    pub(super) has_registered: AtomicBool,
    pub(super) seal_key: watch::Sender<SecretString>,
    pub(super) standing_by: AtomicBool,
    superseded: CancellationToken,
    pub(super) unreachable: Notify,
    pub(super) replies_due: Notify,
    pub(super) durability: RedisDurability,
    /// Whether Redis was durable enough when this worker first reached it.
    pub(super) accepted: OnceCell<bool>,
    pub(super) refused: CancellationToken,
    pub(super) may_evict: watch::Sender<bool>,
}

impl Store {
    /// Checks the settings, and connects at first use.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let runner = Arc::new(Runner::new(Connection::new(config)?));
        let store = Self {
            updates: Coalescer::new(runner.clone(), Script::Update),
            runner,
            load: Load::default(),
            inspections: Inspections::default(),
            history: config.history_bounds(),
            epoch: watch::Sender::default(),
            has_registered: AtomicBool::new(false),
            seal_key: watch::Sender::new(
                format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()).into(),
            ),
            standing_by: AtomicBool::new(false),
            superseded: CancellationToken::new(),
            unreachable: Notify::new(),
            replies_due: Notify::new(),
            durability: config.redis_durability,
            accepted: OnceCell::new(),
            refused: CancellationToken::new(),
            may_evict: watch::Sender::new(false),
        };
        store.listen_for(config);
        Ok(store)
    }

    /// From now on, wake-ups and looks for its targets can be waited for.
    pub fn listen_for(&self, config: &Config) {
        for target in config.targets.keys() {
            self.runner.connection.wakers.add(target);
            self.runner.looks_due.add(target);
        }
    }

    pub fn epoch(&self) -> Option<String> {
        self.epoch.borrow().clone()
    }

    /// Waits until this worker is no longer registered in `epoch`.
    pub async fn left_epoch(&self, epoch: &str) {
        let mut epochs = self.epoch.subscribe();
        epochs.wait_for(|now| now.as_deref() != Some(epoch)).await.expect("we hold the sender");
    }

    /// Waits until a tick finds that Redis does not answer.
    pub async fn until_unreachable(&self) {
        self.unreachable.notified().await;
    }

    pub fn marks(&self) -> &Marks {
        &self.runner.connection.marks
    }

    /// A secret that workers share through Redis, and that never passes through the broker.
    pub fn seal_key(&self) -> SecretString {
        self.seal_key.borrow().clone()
    }

    /// Whether Redis answers, and only an upgrade keeps this worker from using it.
    pub fn is_standing_by(&self) -> bool {
        self.standing_by.load(Ordering::Relaxed)
    }

    /// Waits until a script has failed with [`Error::LaterFormat`]. The worker should then stop.
    pub async fn superseded(&self) {
        self.superseded.cancelled().await;
    }

    /// Waits until something may have become claimable on one of this worker's targets.
    pub async fn work_announced(&self, target: &str) {
        self.runner.connection.wakers.wait(target).await;
    }

    /// Waits until a script of this worker's has found a job on `target` whose VM is to be looked for.
    pub async fn look_due(&self, target: &str) {
        self.runner.looks_due.wait(target).await;
    }

    /// Waits until a script of this worker's has left something in the outbox.
    pub async fn outbox_filled(&self) {
        self.runner.outbox_filled().await;
    }

    /// Drops the connection if Sentinel has named another primary.
    pub async fn follow_primary(&self) {
        self.runner.connection.follow_primary().await;
    }

    /// Connects anew if the file of `redis_url` or of a certificate has changed.
    pub async fn take_up_rotation(&self) -> Result<(), Error> {
        self.runner.connection.take_up_rotation().await
    }

    /// What each Sentinel says, if there are any.
    pub async fn ask_sentinels(&self) -> Vec<SentinelAnswer> {
        match &self.runner.connection.sentinels {
            Some(sentinels) => sentinels.ask_all().await,
            None => Vec::new(),
        }
    }

    pub(super) async fn run<R: Request>(
        &self,
        request: &R,
        texts: &[String],
    ) -> Result<Envelope<R::Reply>, Error> {
        let ran = self.runner.run(R::SCRIPT, &encode(request), texts).await;
        match ran {
            Err(Error::LaterFormat) => self.superseded.cancel(),
            // As after a restore from a backup. The worker has to migrate and register as it did at its start.
            Err(Error::EarlierFormat) => drop(self.epoch.send_replace(None)),
            _ => {}
        }
        ran
    }

    /// For a script that takes no texts, and of which only the reply matters.
    pub(super) async fn ask<R: Request>(&self, request: &R) -> Result<R::Reply, Error> {
        Ok(self.run(request, &[]).await?.reply)
    }
}
