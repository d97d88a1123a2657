//! What the parts of a running worker share.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use vmjobs_engine::Platform;
use vmjobs_schemas::TargetName;

use crate::{
    access::Access,
    broker::{Feed, Link, Relay},
    config::Config,
    http::Inventories,
    jobs::Leases,
    store::Store,
    telemetry::Metrics,
};

pub struct Worker {
    /// Unique to this process, and one word of a routing key.
    pub id: String,
    pub config: Config,
    pub platforms: BTreeMap<TargetName, Arc<dyn Platform>>,
    pub store: Store,
    pub broker: Link,
    pub access: Access,
    pub relay: Relay,
    pub feed: Feed,
    pub inventories: Inventories,
    pub metrics: Metrics,
    pub leases: Leases,
    /// One permit for each job that this process may run at once.
    pub capacity: Arc<Semaphore>,
    /// Whether Redis answered the latest tick.
    pub redis_is_up: AtomicBool,
    /// Cancelled by SIGTERM.
    pub stopping: CancellationToken,
}

impl Worker {
    pub fn new(config: Config) -> anyhow::Result<Self> {
        let metrics = Metrics::new(config.targets.keys());
        let platforms = config.platforms(&metrics.calls)?;
        Ok(Self {
            id: new_id(),
            inventories: Inventories::new(&platforms),
            platforms,
            store: Store::new(&config)?,
            broker: Link::new(&config)?,
            access: Access::new(&config),
            relay: Relay::new(),
            feed: Feed::default(),
            leases: Leases::default(),
            capacity: Arc::new(Semaphore::new(config.max_jobs.get() as usize)),
            redis_is_up: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            metrics,
            config,
        })
    }

    /// Why this worker should get no traffic, if there is a reason.
    pub fn why_not_ready(&self) -> Option<&'static str> {
        if self.stopping.is_cancelled() {
            Some("stopping")
        } else if !self.broker.is_up() {
            Some("waiting for RabbitMQ, or for Redis to set up the namespace")
        } else if !self.redis_is_up.load(Ordering::Relaxed) {
            Some("waiting for Redis")
        } else {
            None
        }
    }
}

fn new_id() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "worker".into());
    let host: String = host.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').take(48).collect();
    format!("{host}-{:06x}", fastrand::u32(..1 << 24))
}
