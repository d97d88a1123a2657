//! Bounds the open connections, and always has a place for a new one, such as a probe's.
//!
//! When all places are taken, the connection that has been idle longest loses its own. There always is one, since
//! [`most_requests`] keeps a share of them from being busy.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

/// One takes up to 30 KiB.
const MOST: usize = 2500;

/// Half of the files that the process may open are left for its jobs.
fn most_connections() -> usize {
    let files = getrlimit(Resource::RLIMIT_NOFILE).ok().and_then(|(soft, _)| usize::try_from(soft).ok());
    files.map_or(MOST, |files| MOST.min(files / 2))
}

/// How many requests to the API may be open.
pub fn most_requests() -> usize {
    most_connections() * 4 / 5
}

pub struct Connections {
    places: Arc<Semaphore>,
    idle: Arc<Mutex<Idle>>,
}

/// What closes each connection that has no request open, in the order in which they came to have none.
#[derive(Default)]
struct Idle {
    closers: BTreeMap<u64, CancellationToken>,
    latest: u64,
}

/// One connection's place, until this is dropped.
pub struct Place(Arc<Occupant>);

/// Keeps a connection's place from being taken, until this is dropped.
pub struct Busy(Arc<Occupant>);

struct Occupant {
    idle: Arc<Mutex<Idle>>,
    /// Under which it was last listed as idle.
    number: Mutex<u64>,
    taken: CancellationToken,
    _permit: OwnedSemaphorePermit,
}

impl Default for Connections {
    fn default() -> Self {
        Self::new(most_connections())
    }
}

impl Connections {
    fn new(most: usize) -> Self {
        Self { places: Arc::new(Semaphore::new(most)), idle: Arc::default() }
    }

    pub async fn make_place(&self) -> Place {
        let permit = loop {
            if self.places.available_permits() == 0
                && let Some((_, closer)) = self.idle.lock().closers.pop_first()
            {
                closer.cancel();
            }
            let freed = timeout(Duration::from_millis(100), self.places.clone().acquire_owned());
            if let Ok(Ok(permit)) = freed.await {
                break permit;
            }
        };
        let (idle, taken) = (self.idle.clone(), CancellationToken::new());
        let occupant = Occupant { idle, number: Mutex::new(0), taken, _permit: permit };
        occupant.list();
        Place(occupant.into())
    }
}

impl Place {
    /// Waits until a newer connection needs the place.
    pub async fn taken(&self) {
        self.0.taken.cancelled().await;
    }

    pub fn busy(&self) -> Busy {
        self.0.unlist();
        Busy(self.0.clone())
    }
}

impl Occupant {
    fn list(&self) {
        let mut idle = self.idle.lock();
        let number = idle.latest + 1;
        idle.latest = number;
        idle.closers.remove(&std::mem::replace(&mut *self.number.lock(), number));
        idle.closers.insert(number, self.taken.clone());
    }

    fn unlist(&self) {
        self.idle.lock().closers.remove(&*self.number.lock());
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.list();
    }
}

impl Drop for Occupant {
    fn drop(&mut self) {
        self.unlist();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_new_connection_takes_the_place_of_the_one_that_has_been_idle_longest() {
        let connections = Connections::new(3);
        let (busy, used) = (connections.make_place().await, connections.make_place().await);
        let unused = connections.make_place().await;
        let request = busy.busy();
        drop(used.busy());

        let (new, ()) = tokio::join!(connections.make_place(), async move { unused.taken().await });
        assert!([&busy, &used, &new].iter().all(|place| !place.0.taken.is_cancelled()));

        drop((busy, request, used, new));
        assert!(connections.idle.lock().closers.is_empty());
        assert_eq!(connections.places.available_permits(), 3);
    }
}
