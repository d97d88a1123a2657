//! What has happened in a stage so far. The producer, the subscriber and the faults meet here.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;
use tokio::time::sleep;

use crate::{
    client::News,
    history::{Heard, Notice, Submitted},
    kind::Kind,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Ledger(Mutex<Entries>);

#[derive(Default)]
pub struct Entries {
    pub jobs: Vec<Submitted>,
    pub events: Vec<Heard>,
    pub notices: Vec<Notice>,
    pub faults: Vec<Struck>,
    /// Why a fault did not strike, or the stage did not get over it.
    pub troubles: Vec<String>,
    /// The jobs that are being sent or have been, and have no result.
    pub open: HashMap<String, Submitted>,
    /// Those of them that no worker is known to have admitted, and whether their latest sending was refused.
    pub unadmitted: HashMap<String, bool>,
    pub ended: usize,
    pub refusals: usize,
    pub intake_deletions: usize,
    /// Whether a fault waits for the producer to send more.
    pub wants_jobs: bool,
}

/// A fault that has struck.
#[derive(Clone, Debug, Serialize)]
pub struct Struck {
    pub kind: Kind,
    pub from: Timestamp,
    pub to: Timestamp,
    /// The worker that was killed.
    pub victim: Option<String>,
    /// How often its [`Kind::sign`] was seen.
    pub signs: usize,
}

impl Entries {
    /// How many jobs the producer has sent, or is sending.
    fn begun(&self) -> usize {
        self.ended + self.open.len()
    }
}

impl Ledger {
    pub fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().expect("no panic while it was held")
    }

    pub async fn until(&self, condition: impl Fn(&Entries) -> bool) {
        while !condition(&self.lock()) {
            sleep(LOOK_INTERVAL).await;
        }
    }

    /// Has the producer send more, and waits until this many of the jobs that it sends from now on have ended.
    pub async fn see_jobs_end(&self, count: usize) {
        let earlier = self.lock().begun();
        loop {
            {
                let mut so_far = self.lock();
                let are_too_few = so_far.begun() < earlier + count;
                so_far.wants_jobs |= are_too_few;
                let new = so_far.jobs.get(earlier..).unwrap_or_default();
                if new.iter().filter(|job| !so_far.open.contains_key(&job.key)).count() >= count {
                    return;
                }
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    pub fn hear(&self, news: News) {
        let mut so_far = self.lock();
        let event = match news {
            News::Job(event) => event,
            News::Other(notice) => return so_far.notices.push(notice),
        };
        if event.is_refusal() {
            so_far.refusals += 1;
            so_far.unadmitted.entry(event.key.clone()).and_modify(|is_refused| *is_refused = true);
        } else {
            so_far.unadmitted.remove(&event.key);
            if event.status.is_final() && so_far.open.remove(&event.key).is_some() {
                so_far.ended += 1;
            }
        }
        so_far.events.push(event);
    }
}
