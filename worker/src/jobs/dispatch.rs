//! Claims one target's jobs, whenever Redis says that there may be some.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;
use vmjobs_engine::{Fault, Platform};

use super::{execute::execute, lease::Lease};
use crate::{store::Error, worker::Worker};

/// Few enough that a burst is shared among workers.
const MOST_AT_ONCE: usize = 32;
/// A lease that another worker took can lapse without any wake-up.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// Runs until the worker is stopping. The jobs that it starts are on `jobs`.
pub async fn dispatch(worker: Arc<Worker>, target: String, platform: Arc<dyn Platform>, jobs: TaskTracker) {
    while !worker.stopping.is_cancelled() {
        // The tick reports a Redis that is away, so its errors need no word here.
        let pause = claim(&worker, &target, &platform, &jobs).await.unwrap_or(LONGEST_SLEEP / 4);
        if !pause.is_zero() {
            worker.stopping.run_until_cancelled(timeout(pause, worker.store.stirred(&target))).await;
        }
    }
}

/// Starts what can be claimed, and says how long to sleep.
async fn claim(
    worker: &Arc<Worker>,
    target: &str,
    platform: &Arc<dyn Platform>,
    jobs: &TaskTracker,
) -> Result<Duration, Error> {
    // While replicas are missing a claim takes effect and its answer is refused, which would count as a crash.
    if !worker.redis_is_up.load(Ordering::Relaxed) {
        return Ok(LONGEST_SLEEP / 10);
    }
    let Some(Ok(mut permits)) =
        worker.stopping.run_until_cancelled(worker.capacity.clone().acquire_owned()).await
    else {
        return Ok(Duration::ZERO);
    };
    let spare = worker.capacity.available_permits().min(MOST_AT_ONCE - 1);
    if let Ok(more) = worker.capacity.clone().try_acquire_many_owned(spare as u32) {
        permits.merge(more);
    }

    let asked = Instant::now();
    let (found, now) =
        worker.store.claim(target, &worker.id, permits.num_permits(), worker.config.lease.0).await?;
    for claim in found.claims {
        let lease = Lease::new(worker.clone(), &claim, asked, now);
        let (platform, permit) = (platform.clone(), permits.split(1));
        jobs.spawn(async move {
            execute(&lease, &*platform, claim).await;
            drop(permit);
        });
    }
    drop(permits);
    if found.probe {
        worker.stopping.run_until_cancelled(probe(worker, target, &**platform)).await.transpose()?;
        return Ok(Duration::ZERO);
    }
    Ok(found.next.map_or(LONGEST_SLEEP, |next| now.until(next).min(LONGEST_SLEEP)))
}

async fn probe(worker: &Worker, target: &str, platform: &dyn Platform) -> Result<(), Error> {
    // Redis gives the turn to another worker after one lease.
    let failure = match timeout(PING_TIMEOUT.min(worker.config.lease.0), platform.ping()).await {
        Ok(Ok(()) | Err(Fault::Throttled(..))) => None,
        Ok(Err(fault)) => Some(fault.to_string()),
        Err(_) => Some("it does not answer".to_owned()),
    };
    match &failure {
        Some(reason) => tracing::warn!(target, reason, "the target is still down"),
        None => tracing::info!(target, "the target is up again"),
    }
    worker.store.probed(target, failure.as_deref()).await
}
