//! What a worker does by the clock.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use crate::{
    store::{Error, Registration},
    worker::Worker,
};

const TICK: Duration = Duration::from_secs(1);
/// Redis is told of maintenance windows weeks ahead, and this often.
const WINDOW_REFRESH: Duration = Duration::from_secs(6 * 3600);

/// Moves to the primary that Sentinel names, even while the old one still answers.
pub async fn follow_primary(worker: &Worker) {
    loop {
        worker.store.follow_primary().await;
        tokio::time::sleep(TICK).await;
    }
}

/// Fires timers and retires old records. Any worker can, so every worker does.
pub async fn keep_time(worker: &Worker) {
    let mut refreshed = Instant::now();
    loop {
        let pause = tick(worker, &mut refreshed).await;
        match (&pause, worker.redis_is_up.swap(pause.is_ok(), Ordering::Relaxed)) {
            (Ok(_), false) => warn_if_redis_may_forget(worker).await,
            (Err(error), true) => tracing::warn!(%error, "cannot use Redis"),
            _ => {}
        }
        tokio::time::sleep(pause.unwrap_or(TICK / 4)).await;
    }
}

async fn tick(worker: &Worker, refreshed: &mut Instant) -> Result<Duration, Error> {
    let (store, config) = (&worker.store, &worker.config);
    // Until the broker has said whether this is a first start, a missing marker could mean either.
    let Some(known_epoch) = store.epoch() else { return Err(Error::NoEpoch) };
    let ticked = store.tick(config.retention.0).await;
    if refreshed.elapsed() > WINDOW_REFRESH {
        store.register(config, Registration { set_up_before: true, overwrite: true }).await?;
        *refreshed = Instant::now();
    }
    match ticked {
        Ok(tick) if tick.epoch == known_epoch => Ok(tick.next.map_or(TICK, |next| next.min(TICK))),
        Ok(_) | Err(Error::NoEpoch) => {
            store.register(config, Registration { set_up_before: true, overwrite: false }).await?;
            Ok(Duration::ZERO)
        }
        Err(error) => Err(error),
    }
}

async fn warn_if_redis_may_forget(worker: &Worker) {
    for warning in worker.store.durability_warnings().await.unwrap_or_default() {
        tracing::warn!("{warning}");
    }
}
