//! The parts of a worker that outlast a reload.

use std::sync::Arc;

use tokio::sync::{Semaphore, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    admit::{Relay, RelayQueue},
    broker::Broker,
    config::Config,
    peers::{Announcer, Clearance},
    publish::LateReplier,
    run::LeaseRenewer,
    store::{Registration, Store},
    telemetry::{Metrics, Readiness},
    upkeep::Ticker,
};

pub struct Shared {
    pub worker_id: String,
    /// The one that is in force.
    pub config: watch::Sender<Arc<Config>>,
    pub store: Arc<Store>,
    pub broker: Broker,
    pub relay: RelayQueue,
    pub metrics: Arc<Metrics>,
    pub readiness: Arc<Readiness>,
    pub clearance: Arc<Clearance>,
    pub renewer: Arc<LeaseRenewer>,
    /// One permit for each job that this worker may run at once.
    pub capacity: Arc<Semaphore>,
    /// Each keeps the settings under which it was claimed.
    pub jobs: TaskTracker,
    pub stopping: CancellationToken,
}

impl Shared {
    /// Checks the settings, and connects to nothing.
    pub fn new(config: &Arc<Config>) -> anyhow::Result<(Self, Relay)> {
        let (worker_id, stopping) = (new_worker_id(), CancellationToken::new());
        let (store, metrics) = (Arc::new(Store::new(config)?), Arc::new(Metrics::new(config)));
        let broker = Broker::new(config, format!("vmjobs {worker_id}"))?;
        let (relay, relay_queue) = Relay::new(broker.clone(), config.namespace.clone(), store.clone());
        let shared = Self {
            worker_id,
            config: watch::Sender::new(config.clone()),
            relay: relay_queue,
            readiness: Arc::new(Readiness::new(stopping.clone())),
            clearance: Arc::new(Clearance::new(config)),
            renewer: Arc::new(LeaseRenewer::new(store.clone(), metrics.clone(), config.lease.0)),
            capacity: Arc::new(Semaphore::new(config.max_jobs.get() as usize)),
            jobs: TaskTracker::new(),
            store,
            broker,
            metrics,
            stopping,
        };
        Ok((shared, relay))
    }

    pub async fn take_up(&self, config: &Arc<Config>) {
        self.config.send_replace(config.clone());
        self.metrics.take_up(config);
        self.store.listen_for(config);
        self.clearance.take_up(config);
        if self.store.epoch().is_some() {
            // Failing that, the announcer finds the registered limits stale.
            let _ = self.store.register(config, Registration { set_up_before: true, overwrite: true }).await;
        }
    }

    pub fn announcer(&self) -> Announcer {
        Announcer {
            worker_id: self.worker_id.clone(),
            config: self.config.subscribe(),
            clearance: self.clearance.clone(),
            store: self.store.clone(),
            metrics: self.metrics.clone(),
            readiness: self.readiness.clone(),
        }
    }

    pub fn ticker(&self) -> Ticker {
        Ticker {
            config: self.config.subscribe(),
            clearance: self.clearance.clone(),
            store: self.store.clone(),
            readiness: self.readiness.clone(),
        }
    }

    pub fn late_replier(&self) -> LateReplier {
        LateReplier {
            config: self.config.borrow().clone(),
            broker: self.broker.clone(),
            store: self.store.clone(),
            metrics: self.metrics.clone(),
        }
    }
}

/// An id that is unique to this process, and fits one word of a routing key.
fn new_worker_id() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "worker".into());
    let host: String = host.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').take(48).collect();
    format!("{host}-{:06x}", fastrand::u32(..1 << 24))
}
