//! Looks for the VMs of jobs that have to wait, so that Redis can tell a later VM from the one that each was
//! submitted for. A look is a read, and takes no slot: it matters most when there is none to be had.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use vmjobs_engine::{Platform, identify};
use vmjobs_schemas::Job;

use crate::{
    peers::Clearance,
    store::{Error, Look, Sighting, Store},
};

const LOOKS_IN_A_ROUND: usize = 16;
const MOST_AT_ONCE: usize = 4;
/// A node that hangs holds up a round for this long.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long other workers leave the target to this one after each round has begun.
const TURN: Duration = Duration::from_secs(12);

/// Serves one target.
pub struct Pinner {
    pub target: String,
    pub platform: Arc<dyn Platform>,
    pub max_concurrent: usize,
    pub worker_id: String,
    pub clearance: Arc<Clearance>,
    pub store: Arc<Store>,
    pub stopping: CancellationToken,
}

impl Pinner {
    /// Runs until the worker is stopping.
    pub async fn run(self) {
        while self.stopping.run_until_cancelled(self.store.look_due(&self.target)).await.is_some() {
            // The ticker reports that Redis is away, and calls again for what is left.
            let _ = self.look_for_all().await;
        }
    }

    async fn look_for_all(&self) -> Result<(), Error> {
        let mut sightings = Vec::new();
        loop {
            // Asking for none gives up the turn.
            let may_look = !self.stopping.is_cancelled() && self.clearance.serves(&self.target);
            let most = if may_look { LOOKS_IN_A_ROUND } else { 0 };
            let looks = self.store.pin(&self.target, &self.worker_id, &sightings, most, TURN).await?;
            if looks.is_empty() {
                return Ok(());
            }
            let deadline = Instant::now() + PATIENCE;
            let round = stream::iter(looks).map(|look| self.look(look, deadline));
            let round = round.buffer_unordered(self.max_concurrent.min(MOST_AT_ONCE));
            sightings = round.take_until(self.stopping.cancelled()).collect().await;
        }
    }

    async fn look(&self, look: Look, deadline: Instant) -> Sighting {
        let Ok(job) = Job::from_json(look.body.as_bytes()) else { return look.failed(None) };
        let reading = AssertUnwindSafe(identify(&*self.platform, &job)).catch_unwind();
        match timeout_at(deadline, reading).await {
            Ok(Ok(Ok(vm))) => {
                let uid = vm.as_ref().and_then(|vm| vm.uid.as_deref());
                tracing::debug!(key = %look.key, target = self.target, uid, "pinned");
                look.saw(vm)
            }
            Ok(Ok(Err(fault))) => {
                tracing::debug!(key = %look.key, target = self.target, %fault, "cannot pin the job's VM yet");
                look.failed(Some(&fault))
            }
            Ok(Err(_)) | Err(_) => look.failed(None),
        }
    }
}
