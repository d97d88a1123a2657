//! What this worker's jobs have just chosen, so that jobs which run at once choose differently.
//! Between workers, the engine's lock on the id does that.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use uuid::Uuid;
use vmjobs_engine::Needs;

/// By then the id is in the listing, and the VM's memory in the node's statistics.
const CLAIMS_HOLD_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Claims(Mutex<HashMap<Uuid, Claim>>);

pub struct Claim {
    made: Instant,
    pub id: Option<u32>,
    /// A node, and the bytes claimed on it.
    pub memory: Option<(String, u64)>,
}

impl Claims {
    /// Lets `choose` see the other jobs' claims, and notes its choice unless the job is a dry run.
    pub fn make<T>(&self, needs: &Needs<'_>, choose: impl FnOnce(Vec<&Claim>, &mut Claim) -> T) -> T {
        let (mut claims, made) = (self.0.lock(), Instant::now());
        claims.retain(|_, claim| claim.made.elapsed() < CLAIMS_HOLD_FOR);
        let mut own = claims.remove(&needs.marker).unwrap_or(Claim { made, id: None, memory: None });
        let choice = choose(claims.values().collect(), &mut own);
        if !needs.dry_run {
            claims.insert(needs.marker, Claim { made, ..own });
        }
        choice
    }
}
