//! How far this worker has seen Redis get, and how much of that the broker has witnessed.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// A moment in Redis's history, from which Redis can tell whether it still has all that it had then.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub epoch: String,
    pub number: u64,
}

#[derive(Default)]
pub struct Marks {
    /// The furthest that any script has returned. Every script is shown it.
    seen: Mutex<Option<Mark>>,
    /// The broker has confirmed every notice up to this number.
    confirmed: watch::Sender<u64>,
    /// The latest notice that a job has given up waiting for.
    overdue: AtomicU64,
}

impl Marks {
    pub fn seen(&self) -> Option<Mark> {
        self.seen.lock().clone()
    }

    pub(super) fn see(&self, mark: Mark) {
        let mut seen = self.seen.lock();
        if seen.as_ref().is_none_or(|seen| seen.number <= mark.number) {
            *seen = Some(mark);
        }
    }

    /// For a namespace that has only just been set up.
    pub(super) fn forget(&self) {
        *self.seen.lock() = None;
        self.confirmed.send_replace(0);
    }

    /// For a number in a script's reply.
    pub(super) fn confirm(&self, number: u64) {
        self.confirmed.send_modify(|confirmed| *confirmed = number.max(*confirmed));
    }

    /// For a mark that Redis has broadcast. In an epoch that we have not seen, its number may be one that we knew
    /// for another notice.
    pub(super) fn confirm_broadcast(&self, mark: &Mark) {
        if self.seen.lock().as_ref().is_some_and(|seen| seen.epoch == mark.epoch) {
            self.confirm(mark.number);
        }
    }

    /// Waits until the broker has the notice with this number, and all before it.
    pub async fn until_confirmed(&self, number: u64) {
        let mut confirmed = self.confirmed.subscribe();
        confirmed.wait_for(|confirmed| *confirmed >= number).await.expect("we hold the sender");
    }

    pub fn note_overdue(&self, number: u64) {
        self.overdue.fetch_max(number, Ordering::Relaxed);
    }

    /// A notice that the broker is long in confirming, if there is one.
    pub fn overdue(&self) -> Option<u64> {
        Some(self.overdue.load(Ordering::Relaxed)).filter(|overdue| overdue > &self.confirmed.borrow())
    }
}
