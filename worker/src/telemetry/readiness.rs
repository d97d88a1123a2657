//! Whether this worker can do its work. The parts that use RabbitMQ and Redis report here, and `/readyz`, the
//! metrics and the parts that must wait for those services read it.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use lapin::ConnectionStatus;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

const LONGEST_RECONNECTION: Duration = Duration::from_secs(10);

pub struct Readiness {
    /// The latest session's publishing connection.
    publishing: Mutex<ConnectionStatus>,
    /// Whether the latest attempt to connect to the broker went through.
    broker_has_answered: AtomicBool,
    /// From when that session is set up until it fails.
    broker_is_set_up: AtomicBool,
    /// Whether the session consumes the intake queue, as the admitter or as one that would take over.
    subscribed: AtomicBool,
    /// Whether Redis answered the latest tick.
    redis_is_up: AtomicBool,
    redis_may_evict: AtomicBool,
    /// Whether the worker waits for an upgrade. It must then count as ready, or no old worker would be stopped.
    standing_by: AtomicBool,
    /// Why Redis cannot be used, if it lacks writes.
    recovering: Mutex<Option<&'static str>>,
    /// Why it is of no use for any of its targets, if it is not.
    why_useless: Mutex<Option<&'static str>>,
    /// Whether it has no clients, and leaves admission to workers that have. It must count as ready all the same, or
    /// clients could not be removed by a rolling change.
    leaves_admission: AtomicBool,
    /// Until then it stays ready although a reload has closed its session.
    excused_until: Mutex<Option<Instant>>,
    stopping: CancellationToken,
}

impl Readiness {
    pub fn new(stopping: CancellationToken) -> Self {
        Self {
            publishing: Mutex::default(),
            broker_has_answered: AtomicBool::default(),
            broker_is_set_up: AtomicBool::default(),
            subscribed: AtomicBool::default(),
            redis_is_up: AtomicBool::default(),
            redis_may_evict: AtomicBool::default(),
            standing_by: AtomicBool::default(),
            recovering: Mutex::default(),
            why_useless: Mutex::new(Some("trying its targets")),
            leaves_admission: AtomicBool::default(),
            excused_until: Mutex::default(),
            stopping,
        }
    }

    /// Why this worker should get no traffic, if there is a reason.
    pub fn why_not_ready(&self) -> Option<&'static str> {
        if self.stopping.is_cancelled() {
            Some("stopping")
        } else if self.broker_is_blocking() {
            Some("blocked by RabbitMQ, which is short of memory or disk space")
        } else if let Some(reason) = *self.recovering.lock() {
            Some(reason)
        } else if !self.broker_is_up() && !self.is_reconnecting() {
            Some("waiting for RabbitMQ, or for Redis to set up the namespace")
        } else if self.redis_may_evict.load(Ordering::Relaxed) {
            Some("taking no new jobs until Redis has `maxmemory-policy noeviction`")
        } else if self.standing_by.load(Ordering::Relaxed) {
            None
        } else if !self.redis_is_up() {
            Some("waiting for Redis")
        } else if !self.is_subscribed()
            && !self.is_reconnecting()
            && !self.leaves_admission.load(Ordering::Relaxed)
        {
            Some("waiting for RabbitMQ to let it consume the intake queue")
        } else {
            *self.why_useless.lock()
        }
    }

    /// Jobs that come over HTTP during a reload wait in the broker for the next session.
    pub fn excuse_reconnecting(&self) {
        if self.why_not_ready().is_none() && !self.is_reconnecting() {
            *self.excused_until.lock() = Some(Instant::now() + LONGEST_RECONNECTION);
        }
    }

    pub fn is_reconnecting(&self) -> bool {
        self.excused_until.lock().is_some_and(|end| Instant::now() < end)
    }

    /// Whether the topology exists and the broker takes messages.
    pub fn broker_is_up(&self) -> bool {
        let publishing = self.publishing.lock();
        self.broker_is_set_up.load(Ordering::Relaxed) && publishing.connected() && !publishing.blocked()
    }

    /// Whether a memory or disk alarm holds up what this worker publishes.
    pub fn broker_is_blocking(&self) -> bool {
        let publishing = self.publishing.lock();
        publishing.connected() && publishing.blocked()
    }

    pub fn broker_has_answered(&self) -> bool {
        self.broker_has_answered.load(Ordering::Relaxed)
    }

    pub fn set_broker_has_answered(&self, has_answered: bool) {
        self.broker_has_answered.store(has_answered, Ordering::Relaxed);
    }

    pub fn set_publishing(&self, connection: &ConnectionStatus) {
        *self.publishing.lock() = connection.clone();
    }

    pub fn set_broker_up(&self) {
        self.broker_is_set_up.store(true, Ordering::Relaxed);
    }

    pub fn set_broker_down(&self) {
        self.broker_is_set_up.store(false, Ordering::Relaxed);
        self.set_subscribed(false);
    }

    pub fn is_subscribed(&self) -> bool {
        self.subscribed.load(Ordering::Relaxed)
    }

    pub fn set_subscribed(&self, subscribed: bool) {
        self.subscribed.store(subscribed, Ordering::Relaxed);
        self.excused_until.lock().take_if(|_| subscribed);
    }

    pub fn redis_is_up(&self) -> bool {
        self.redis_is_up.load(Ordering::Relaxed)
    }

    pub fn set_redis_may_evict(&self, may_evict: bool) {
        self.redis_may_evict.store(may_evict, Ordering::Relaxed);
    }

    pub fn set_recovering(&self, reason: Option<&'static str>) {
        *self.recovering.lock() = reason;
    }

    pub fn set_why_useless(&self, reason: Option<&'static str>) {
        *self.why_useless.lock() = reason;
    }

    pub fn set_leaves_admission(&self, leaves: bool) {
        self.leaves_admission.store(leaves, Ordering::Relaxed);
    }

    pub fn set_standing_by(&self, standing_by: bool) {
        self.standing_by.store(standing_by, Ordering::Relaxed);
    }

    /// Returns whether it was up before.
    pub fn set_redis_is_up(&self, is_up: bool) -> bool {
        self.redis_is_up.swap(is_up, Ordering::Relaxed)
    }
}
