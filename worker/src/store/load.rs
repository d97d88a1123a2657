//! Bounds how much of Redis's data this worker holds at once: the large jobs that it has claimed, of which
//! `max_jobs` would allow far too many, and the records that it is reading for people.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use tokio::sync::{Semaphore, SemaphorePermit};
use vmjobs_schemas::limits::footprint;

/// A job up to this footprint weighs nothing.
const SMALL: usize = 8 << 10;
/// A running job is in memory several times over: as text, parsed, as steps, and in its journal.
const MOST: i64 = 8 << 20;
/// Claims that are under way all see the same room, so each of them may overdraw it.
const CLAIMS_AT_ONCE: usize = 8;

pub fn weight(body: &str) -> Option<usize> {
    footprint(body.as_bytes()).checked_sub(SMALL)
}

pub struct Load {
    carried: Arc<AtomicI64>,
    claims: Semaphore,
}

/// A job's share of the load, until this is dropped.
#[derive(Debug)]
pub struct Carried(Arc<AtomicI64>, i64);

impl Default for Load {
    fn default() -> Self {
        Self { carried: Arc::default(), claims: Semaphore::new(CLAIMS_AT_ONCE) }
    }
}

impl Load {
    /// A turn to claim, and how much more weight there is room for, which may be less than none.
    pub async fn room(&self) -> (SemaphorePermit<'_>, i64) {
        let turn = self.claims.acquire().await.expect("it is never closed");
        (turn, MOST - self.carried.load(Ordering::Relaxed))
    }

    pub fn carry(&self, weight: i64) -> Carried {
        self.carried.fetch_add(weight, Ordering::Relaxed);
        Carried(self.carried.clone(), weight)
    }
}

impl Drop for Carried {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// Turns to read. Pages have their own, so that no submitter waits behind a list.
pub struct Inspections {
    pub jobs: Semaphore,
    pub pages: Semaphore,
    pub feeds: Semaphore,
}

impl Default for Inspections {
    fn default() -> Self {
        Self { jobs: Semaphore::new(16), pages: Semaphore::new(1), feeds: Semaphore::new(2) }
    }
}
