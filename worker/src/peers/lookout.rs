//! Finds out whether this worker can use a target: as it starts, once a minute, and again and again while it cannot.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use vmjobs_engine::{Fault, Installation, Platform};

use super::clearance::{Clearance, Reach};

/// An address may come to lead elsewhere, and a credential may lapse while no job would show it.
const REFRESH: Duration = Duration::from_secs(60);
const SOONEST_AGAIN: Duration = Duration::from_millis(500);
const LATEST_AGAIN: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(15);
/// Long enough for a driver to give up on an address that hangs, and to try the next.
const LONG_PATIENCE: Duration = Duration::from_secs(90);

pub struct Lookout {
    pub target: String,
    pub platform: Arc<dyn Platform>,
    pub clearance: Arc<Clearance>,
}

impl Lookout {
    /// Never returns.
    pub async fn run(self) {
        let (clearance, target) = (&self.clearance, self.target.as_str());
        let (mut last_good, mut patience) = (Instant::now(), PATIENCE);
        loop {
            let looked = timeout(patience, AssertUnwindSafe(self.look()).catch_unwind()).await;
            patience = if looked.is_err() && patience == PATIENCE { LONG_PATIENCE } else { PATIENCE };
            let mut pause = (last_good.elapsed() / 4).clamp(SOONEST_AGAIN, LATEST_AGAIN);
            match (looked, clearance.reach(target)) {
                (Ok(Ok(Ok(installation))), _) => clearance.set_reach(target, Reach::Reached(installation)),
                (Ok(Ok(Err(Fault::Throttled(_, length)))), reach) => {
                    pause = length.clamp(SOONEST_AGAIN, REFRESH);
                    if reach == Some(Reach::Looking) {
                        clearance.set_reach(target, Reach::Throttled);
                    }
                }
                (Ok(Ok(Err(fault))), _) => clearance.lose(target, &fault.to_string()),
                (Ok(Err(_)), _) => clearance.lose(target, "the driver panicked"),
                // The look may only have waited behind the jobs' reads. If the platform hangs, they will say so.
                (Err(_), Some(Reach::Reached(_))) => {}
                (Err(_), _) => clearance.lose(target, "it does not answer"),
            }
            if !matches!(clearance.reach(target), Some(Reach::Reached(_))) {
                sleep(pause).await;
                continue;
            }
            let has_failed = timeout(REFRESH, clearance.until_failed(target)).await.is_ok();
            last_good = Instant::now();
            if has_failed {
                sleep(SOONEST_AGAIN).await;
            }
        }
    }

    /// It takes two failures in a row to put a worker out, as it does with a job's call and its ping.
    async fn look(&self) -> Result<Installation, Fault> {
        let is_out = matches!(self.clearance.reach(&self.target), Some(Reach::Failed(_)));
        match self.ask().await {
            Err(fault) if !is_out && !matches!(fault, Fault::Throttled(..)) => self.ask().await,
            asked => asked,
        }
    }

    async fn ask(&self) -> Result<Installation, Fault> {
        self.platform.ping().await?;
        self.platform.installation().await
    }
}
