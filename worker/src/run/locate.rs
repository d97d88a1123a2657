//! Lists where a target's VMs are, when Redis finds that jobs wait for slots. It takes no slot itself.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::time::timeout;
use vmjobs_engine::Platform;

use crate::store::Store;

/// Less than the turn that `claim.lua` gives.
const PATIENCE: Duration = Duration::from_secs(100);

pub(super) async fn locate(target: String, platform: Arc<dyn Platform>, store: Arc<Store>) {
    let found = match timeout(PATIENCE, AssertUnwindSafe(platform.whereabouts()).catch_unwind()).await {
        Ok(Ok(found)) => found.map_err(|fault| fault.to_string()),
        Ok(Err(_)) => Err("the driver panicked".into()),
        Err(_) => Err("no answer in time".into()),
    };
    if let Err(reason) = &found {
        tracing::warn!(target, reason, "cannot list which nodes the VMs are on");
    }
    // The ticker reports that Redis is away, and a later claim asks again.
    let _ = store.locate(&target, found.as_ref().ok()).await;
}
