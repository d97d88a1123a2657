//! Whether this worker can do its work. The parts that use RabbitMQ and Redis report here, and `/readyz`, the
//! metrics and the parts that must wait for those services read it.

use std::sync::atomic::{AtomicBool, Ordering};

use lapin::ConnectionStatus;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub struct Readiness {
    /// The publishing connection, from when its session is set up until the session fails.
    broker: Mutex<Option<ConnectionStatus>>,
    /// Whether Redis answered the latest tick.
    redis_is_up: AtomicBool,
    redis_may_evict: AtomicBool,
    /// Whether the worker waits for an upgrade. It must then count as ready, or no old worker would be stopped.
    standing_by: AtomicBool,
    stopping: CancellationToken,
}

impl Readiness {
    pub fn new(stopping: CancellationToken) -> Self {
        Self {
            broker: Mutex::default(),
            redis_is_up: AtomicBool::default(),
            redis_may_evict: AtomicBool::default(),
            standing_by: AtomicBool::default(),
            stopping,
        }
    }

    /// Why this worker should get no traffic, if there is a reason.
    pub fn why_not_ready(&self) -> Option<&'static str> {
        if self.stopping.is_cancelled() {
            Some("stopping")
        } else if !self.broker_is_up() {
            Some("waiting for RabbitMQ, or for Redis to set up the namespace")
        } else if self.redis_may_evict.load(Ordering::Relaxed) {
            Some("taking no new jobs until Redis has `maxmemory-policy noeviction`")
        } else if !self.standing_by.load(Ordering::Relaxed) && !self.redis_is_up() {
            Some("waiting for Redis")
        } else {
            None
        }
    }

    /// Whether the topology exists and the broker takes messages.
    pub fn broker_is_up(&self) -> bool {
        self.broker.lock().as_ref().is_some_and(|status| status.connected() && !status.blocked())
    }

    pub fn set_broker_up(&self, publishing: &ConnectionStatus) {
        *self.broker.lock() = Some(publishing.clone());
    }

    pub fn set_broker_down(&self) {
        *self.broker.lock() = None;
    }

    pub fn redis_is_up(&self) -> bool {
        self.redis_is_up.load(Ordering::Relaxed)
    }

    pub fn set_redis_may_evict(&self, may_evict: bool) {
        self.redis_may_evict.store(may_evict, Ordering::Relaxed);
    }

    pub fn set_standing_by(&self, standing_by: bool) {
        self.standing_by.store(standing_by, Ordering::Relaxed);
    }

    /// Returns whether it was up before.
    pub fn set_redis_is_up(&self, is_up: bool) -> bool {
        self.redis_is_up.swap(is_up, Ordering::Relaxed)
    }
}
