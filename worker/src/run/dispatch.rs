//! Claims a target's jobs whenever Redis says that there may be some, and starts a task for each.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use vmjobs_engine::Platform;

use super::{execute::Executor, journal::RedisJournal, lease::LeaseRenewer, locate::locate};
use crate::{
    config::Config,
    store::{Error, Store},
    telemetry::Readiness,
};

/// The most jobs in one claim. It is small, so that a burst is shared among workers.
const MOST_AT_ONCE: usize = 32;
/// Redis sends no wake-up when another worker's lease lapses, so we look at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// One serves all of a worker's targets.
pub struct Dispatcher {
    pub executor: Executor,
    pub renewer: Arc<LeaseRenewer>,
    /// One permit for each job that this worker may run at once.
    pub capacity: Arc<Semaphore>,
    pub worker_id: String,
    pub config: Arc<Config>,
    pub store: Arc<Store>,
    pub readiness: Arc<Readiness>,
    /// Ends the claiming, and no job.
    pub retired: CancellationToken,
}

impl Dispatcher {
    /// Runs until it is retired. The jobs that it starts are on `jobs`.
    pub async fn dispatch(self: Arc<Self>, target: String, platform: Arc<dyn Platform>, jobs: TaskTracker) {
        while !self.retired.is_cancelled() {
            // Errors are not logged here, because the ticker already reports that Redis is away.
            let pause = self.claim(&target, &platform, &jobs).await.unwrap_or(LONGEST_SLEEP / 4);
            if !pause.is_zero() {
                self.retired.run_until_cancelled(timeout(pause, self.store.work_announced(&target))).await;
            }
        }
    }

    /// Starts what can be claimed, and says how long to sleep.
    async fn claim(
        self: &Arc<Self>,
        target: &str,
        platform: &Arc<dyn Platform>,
        jobs: &TaskTracker,
    ) -> Result<Duration, Error> {
        // While Redis lacks replicas, a claim takes effect although we get an error. Its lease would then lapse,
        // which counts as a crash of the job.
        if !self.readiness.redis_is_up() {
            return Ok(LONGEST_SLEEP / 10);
        }
        let Some(Ok(mut permits)) =
            self.retired.run_until_cancelled(self.capacity.clone().acquire_owned()).await
        else {
            return Ok(Duration::ZERO);
        };
        let clearance = &self.executor.clearance;
        if !clearance.serves(target) {
            drop(permits);
            self.retired.run_until_cancelled(clearance.until_serves(target)).await;
            return Ok(Duration::ZERO);
        }
        let spare = self.capacity.available_permits().min(MOST_AT_ONCE - 1);
        if let Ok(more) = self.capacity.clone().try_acquire_many_owned(spare as u32) {
            permits.merge(more);
        }

        let asked = Instant::now();
        let (found, now) =
            self.store.claim(target, &self.worker_id, permits.num_permits(), self.config.lease.0).await?;
        for claim in found.claims {
            let lease = self.renewer.add(&claim, asked);
            let journal =
                RedisJournal::new(lease, &claim, now, self.store.clone(), self.executor.stopping.clone());
            let (dispatcher, platform, permit) = (self.clone(), platform.clone(), permits.split(1));
            jobs.spawn(async move {
                dispatcher.executor.execute(&journal, &*platform, claim).await;
                drop(permit);
            });
        }
        drop(permits);
        if found.locate {
            let locating = locate(target.into(), platform.clone(), self.store.clone());
            jobs.spawn(self.executor.stopping.clone().run_until_cancelled_owned(locating));
        }
        Ok(found.next.map_or(LONGEST_SLEEP, |next| now.until(next).min(LONGEST_SLEEP)))
    }
}
