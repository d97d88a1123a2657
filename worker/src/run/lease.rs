//! A lease is this worker's right to run one job. Redis grants it for the length of the `lease` setting, and gives
//! the job to another worker unless it is renewed.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    store::{Claim, LeaseId, LeaseStatus, Store},
    telemetry::Metrics,
};

const RENEWALS_AT_ONCE: usize = 2000;

/// Keeps alive every lease that this worker holds.
pub struct LeaseRenewer {
    store: Arc<Store>,
    metrics: Arc<Metrics>,
    length: Duration,
    leases: Mutex<HashMap<LeaseId, Arc<LeaseState>>>,
}

/// The lease on one job. It is renewed until it is dropped.
pub struct Lease {
    pub id: LeaseId,
    state: Arc<LeaseState>,
    renewer: Arc<LeaseRenewer>,
}

/// What Redis has said about a lease, in answer to the job or to the renewer.
struct LeaseState {
    /// When the last successful renewal was asked for. Redis began to count the lease's length no earlier.
    renewed: Mutex<Instant>,
    /// An operator has cancelled the job.
    cancelled: AtomicBool,
    lost: CancellationToken,
}

impl LeaseRenewer {
    pub fn new(store: Arc<Store>, metrics: Arc<Metrics>, length: Duration) -> Self {
        Self { store, metrics, length, leases: Mutex::default() }
    }

    /// Starts to renew the lease of a claim that was `asked` for at that time.
    pub(super) fn add(self: &Arc<Self>, claim: &Claim, asked: Instant) -> Lease {
        let state = Arc::new(LeaseState {
            renewed: asked.into(),
            cancelled: claim.cancelled.into(),
            lost: CancellationToken::new(),
        });
        self.leases.lock().insert(claim.lease_id.clone(), state.clone());
        self.metrics.running.inc();
        Lease { id: claim.lease_id.clone(), state, renewer: self.clone() }
    }

    /// Never returns. The renewals of one round run side by side, so that they share round trips to Redis.
    pub async fn run(&self) {
        loop {
            sleep((self.length / 4).min(Duration::from_secs(5))).await;
            let leases = self.leases.lock().clone();
            let renew = async |(id, state): (LeaseId, Arc<LeaseState>)| {
                let asked = Instant::now();
                if let Ok(status) = self.store.renew(&id, self.length).await {
                    state.update(status, asked);
                }
            };
            stream::iter(leases).for_each_concurrent(RENEWALS_AT_ONCE, renew).await;
        }
    }
}

impl LeaseState {
    fn update(&self, status: LeaseStatus, asked: Instant) {
        self.cancelled.fetch_or(status == LeaseStatus::Cancelled, Ordering::Relaxed);
        match status {
            LeaseStatus::Lost => self.lost.cancel(),
            LeaseStatus::Held | LeaseStatus::Cancelled => {
                let mut renewed = self.renewed.lock();
                *renewed = asked.max(*renewed);
            }
        }
    }
}

impl Lease {
    pub fn length(&self) -> Duration {
        self.renewer.length
    }

    /// Takes note of Redis's answer to a script that was `asked` for at that time, and renewed the lease.
    pub fn update(&self, status: LeaseStatus, asked: Instant) {
        self.state.update(status, asked);
    }

    /// Whether the lease is certain to be ours still, by the local monotonic clock.
    pub fn is_valid(&self) -> bool {
        // The margin is for clocks that run at different rates, and for the caller's request to get under way.
        let is_fresh = self.state.renewed.lock().elapsed() < self.length().mul_f32(0.8);
        is_fresh && !self.state.lost.is_cancelled()
    }

    pub fn job_is_cancelled(&self) -> bool {
        self.state.cancelled.load(Ordering::Relaxed)
    }

    /// Waits until Redis says that the job is no longer ours.
    pub async fn lost(&self) {
        self.state.lost.cancelled().await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renewer.leases.lock().remove(&self.id);
        self.renewer.metrics.running.dec();
    }
}
