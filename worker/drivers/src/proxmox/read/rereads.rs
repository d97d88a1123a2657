//! The engine reads again at once when it has learnt the slot of `disks.boot`, or found a new VM's id taken. The
//! listings of the first read then serve the second, which asks the same question.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use uuid::Uuid;
use vmjobs_engine::{BOOT, Needs};

const KEPT_FOR: Duration = Duration::from_secs(30);

/// For each job whose VM was absent: when its last read began, and whether its spec said `boot`.
#[derive(Default)]
pub struct Rereads(Mutex<HashMap<Uuid, (Instant, bool)>>);

impl Rereads {
    /// When the question that this read asks was first asked.
    pub fn begin(&self, needs: &Needs<'_>) -> Instant {
        let last = self.0.lock().remove(&needs.marker).filter(|(began, _)| began.elapsed() < KEPT_FOR);
        let is_reread = |(_, said_boot): &(Instant, bool)| {
            (*said_boot && !says_boot(needs)) || !needs.taken_ids.is_empty()
        };
        last.filter(is_reread).map_or_else(Instant::now, |(began, _)| began)
    }

    pub fn note_absence(&self, needs: &Needs<'_>, began: Instant) {
        let mut reads = self.0.lock();
        reads.retain(|_, (began, _)| began.elapsed() < KEPT_FOR);
        reads.insert(needs.marker, (began, says_boot(needs)));
    }
}

fn says_boot(needs: &Needs<'_>) -> bool {
    needs.spec.is_some_and(|spec| spec.vm().disks.contains_key(BOOT))
}
