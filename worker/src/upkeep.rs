//! What a worker does by the clock: it fires the timers in Redis, and checks that its servers are there and usable.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::TryFutureExt;
use tokio::sync::watch;
use vmjobs_plumbing::amqp;

use crate::{
    config::Config,
    peers::Clearance,
    store::{Error, Registration, Store},
    telemetry::Readiness,
};

const TICK: Duration = Duration::from_secs(1);
/// Nothing is retired until the other workers' `retention` is known.
const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// Redis holds each target's maintenance windows for some weeks ahead. This is how often the list is extended.
const WINDOW_REFRESH: Duration = Duration::from_secs(6 * 3600);

/// Moves to the primary that Sentinel names, even while the old one still answers.
pub async fn follow_primary(store: &Store) {
    loop {
        store.follow_primary().await;
        tokio::time::sleep(TICK).await;
    }
}

/// Logs a memory or disk alarm of the broker's as it begins, and as it ends.
pub async fn watch_alarms(readiness: &Readiness) {
    let mut was_blocking = false;
    loop {
        let is_blocking = readiness.broker_is_blocking();
        match (was_blocking, is_blocking) {
            (false, true) => tracing::warn!("{}; waiting", amqp::Error::Blocked),
            (true, false) => tracing::info!("the broker no longer blocks this worker"),
            _ => {}
        }
        was_blocking = is_blocking;
        tokio::time::sleep(TICK / 4).await;
    }
}

/// Takes up a rotated login or certificate for Redis within a second.
pub async fn watch_rotation(store: &Store) {
    let mut has_failed = false;
    loop {
        let failure = store.take_up_rotation().await.err();
        if let (Some(error), false) = (&failure, has_failed) {
            tracing::warn!(%error, "the changed login or certificates do not work yet; keeping the connection");
        }
        has_failed = failure.is_some();
        tokio::time::sleep(TICK).await;
    }
}

/// Notices within a second that Redis has been set to evict, or no longer is.
pub async fn watch_eviction(store: &Store) {
    let mut has_failed = false;
    loop {
        let failure = store.refresh_eviction().await.err();
        if let (Some(error), false) = (&failure, has_failed) {
            tracing::warn!(%error, "cannot read Redis's `maxmemory-policy` from INFO");
        }
        has_failed = failure.is_some();
        tokio::time::sleep(TICK).await;
    }
}

/// Says when Redis has become too full for new jobs, and when it has room again.
pub async fn watch_memory(store: &Store) {
    let mut was_full = false;
    loop {
        // The ticker reports a Redis that is away.
        if let Ok(usage) = store.subscribe_if_refused().and_then(|()| store.usage()).await {
            let problem = usage.problem();
            match (&problem, was_full) {
                (Some(problem), false) => tracing::error!("{problem}"),
                (None, true) => tracing::info!("Redis has room for new jobs again"),
                _ => {}
            }
            was_full = problem.is_some();
        }
        tokio::time::sleep(TICK).await;
    }
}

pub struct Ticker {
    pub clearance: Arc<Clearance>,
    pub config: watch::Receiver<Arc<Config>>,
    pub store: Arc<Store>,
    pub readiness: Arc<Readiness>,
}

impl Ticker {
    /// Fires timers and retires old records. Every worker does this, so that no leader is needed.
    pub async fn run(&self) {
        let mut refreshed = Instant::now();
        loop {
            let pause = self.tick(&mut refreshed).await;
            self.readiness.set_redis_may_evict(self.store.may_evict());
            let was_up = self.readiness.set_redis_is_up(pause.is_ok());
            self.readiness.set_standing_by(self.store.is_standing_by());
            match (&pause, was_up) {
                (Ok(_), false) => self.warn_if_redis_may_forget().await,
                (Err(error), true) => tracing::warn!(%error, "cannot use Redis"),
                _ => {}
            }
            tokio::time::sleep(pause.unwrap_or(TICK / 4)).await;
        }
    }

    async fn tick(&self, refreshed: &mut Instant) -> Result<Duration, Error> {
        let (store, config) = (&self.store, || self.config.borrow().clone());
        // The session registers first, once the broker has said whether this namespace was set up before. Until
        // then we cannot tell a first start from a Redis that has lost its data.
        let Some(known_epoch) = store.epoch() else { return Err(Error::NoEpoch) };
        let ticked = store.tick(self.clearance.retention().unwrap_or(FOR_EVER)).await;
        if refreshed.elapsed() > WINDOW_REFRESH || self.clearance.take_stale_limits() {
            store.register(&config(), Registration { set_up_before: true, overwrite: true }).await?;
            *refreshed = Instant::now();
        }
        match ticked {
            Ok(tick) if tick.epoch == known_epoch => Ok(tick.next.map_or(TICK, |next| next.min(TICK))),
            Ok(_) | Err(Error::NoEpoch) => {
                store.register(&config(), Registration { set_up_before: true, overwrite: false }).await?;
                Ok(Duration::ZERO)
            }
            // The session learns of the new epoch from this, and checks it.
            Err(Error::Unchecked) => {
                store.register(&config(), Registration { set_up_before: true, overwrite: false }).await?;
                Err(Error::Unchecked)
            }
            Err(error) => Err(error),
        }
    }

    async fn warn_if_redis_may_forget(&self) {
        let Ok(risks) = self.store.risks().await else { return };
        for warning in risks.no_copy.into_iter().chain(risks.lesser) {
            tracing::warn!("{warning}");
        }
    }
}
