//! A worker's hold on one job, which is also that job's journal.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use vmjobs_engine::{Interrupted, Journal, Lock, Order, Record};
use vmjobs_plumbing::backoff::Backoff;
use vmjobs_schemas::{Code, Failure};

use crate::{
    store::{Claim, Error, Millis, Standing, Ticket},
    worker::Worker,
};

/// After this many workers have died with a job, it sends nothing more but a restart that it owes.
pub const MOST_CRASHES: u32 = 10;
const RENEWALS_AT_ONCE: usize = 2000;

/// The leases that this worker holds.
#[derive(Default)]
pub struct Leases(Mutex<HashMap<Ticket, Arc<Hold>>>);

/// What the job and the renewal task both know.
struct Hold {
    state: Mutex<HoldState>,
    lost: CancellationToken,
}

struct HoldState {
    /// When the last successful renewal was asked for. Redis's own count began no earlier.
    renewed: Instant,
    cancelled: bool,
}

pub struct Lease {
    pub worker: Arc<Worker>,
    pub ticket: Ticket,
    hold: Arc<Hold>,
    /// Redis's clock, and ours when it was read.
    clock: (Timestamp, Instant),
    deadline: Timestamp,
    crashes: u32,
    revision: AtomicU32,
    locked: Mutex<Option<String>>,
}

impl Leases {
    pub fn count(&self) -> usize {
        self.0.lock().len()
    }
}

impl Hold {
    fn update(&self, standing: Standing, asked: Instant) {
        let mut state = self.state.lock();
        state.cancelled |= standing == Standing::Cancelled;
        match standing {
            Standing::Lost => self.lost.cancel(),
            Standing::Held | Standing::Cancelled => state.renewed = state.renewed.max(asked),
        }
    }
}

/// Keeps every lease alive, many to a round trip.
pub async fn renew_leases(worker: &Worker) {
    let lease = worker.config.lease.0;
    loop {
        sleep((lease / 4).min(Duration::from_secs(5))).await;
        let holds = worker.leases.0.lock().clone();
        let renew = async |(ticket, hold): (Ticket, Arc<Hold>)| {
            let asked = Instant::now();
            if let Ok(standing) = worker.store.renew(&ticket, lease).await {
                hold.update(standing, asked);
            }
        };
        stream::iter(holds).for_each_concurrent(RENEWALS_AT_ONCE, renew).await;
    }
}

impl Lease {
    pub fn new(worker: Arc<Worker>, claim: &Claim, asked: Instant, now: Millis) -> Self {
        let state = HoldState { renewed: asked, cancelled: claim.cancelled };
        let hold = Arc::new(Hold { state: state.into(), lost: CancellationToken::new() });
        worker.leases.0.lock().insert(claim.ticket.clone(), hold.clone());
        Self {
            worker,
            ticket: claim.ticket.clone(),
            hold,
            clock: (now.timestamp(), Instant::now()),
            deadline: claim.deadline.timestamp(),
            crashes: claim.crashes,
            revision: AtomicU32::new(0),
            locked: Mutex::new(None),
        }
    }

    /// Waits until Redis says that the job is no longer ours.
    pub async fn lost(&self) {
        self.hold.lost.cancelled().await;
    }

    /// Repeats a script until Redis answers. Until then nobody else can take the job either.
    pub async fn persist<T, F: Future<Output = Result<T, Error>>>(&self, script: impl Fn() -> F) -> T {
        let mut failures = 0;
        loop {
            match script().await {
                Ok(answer) => return answer,
                Err(error) if failures == 0 => tracing::warn!(%error, "waiting for Redis"),
                Err(_) => {}
            }
            failures += 1;
            sleep(Backoff::WORKER_RECONNECT.delay(failures)).await;
        }
    }

    pub fn crash_loop(&self) -> Failure {
        Failure::new(
            Code::CrashLoop,
            format_args!("{} workers in a row died while they ran this job", self.crashes),
        )
    }

    fn next_revision(&self) -> u32 {
        self.revision.fetch_add(1, Ordering::Relaxed) + 1
    }

    fn stands(&self, standing: Standing, asked: Instant) -> Result<(), Interrupted> {
        self.hold.update(standing, asked);
        if standing == Standing::Lost { Err(Interrupted) } else { Ok(()) }
    }

    /// If so, Redis is not asked again: it would go on saying that another job had the VM a moment ago.
    fn has_locked(&self, id: &str) -> bool {
        self.locked.lock().as_deref() == Some(id)
    }

    fn note_lock(&self, id: &str, lock: Lock) -> Lock {
        if lock != Lock::Busy {
            *self.locked.lock() = Some(id.to_owned());
        }
        lock
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.worker.leases.0.lock().remove(&self.ticket);
    }
}

#[async_trait]
impl Journal for Lease {
    fn now(&self) -> Timestamp {
        self.clock.0 + self.clock.1.elapsed()
    }

    async fn save(&self, record: &Record) -> Result<(), Interrupted> {
        let (store, lease, revision) = (&self.worker.store, self.worker.config.lease.0, self.next_revision());
        let save =
            || async { Ok((Instant::now(), store.save(&self.ticket, lease, revision, record).await?)) };
        let (asked, standing) = self.persist(save).await;
        self.stands(standing, asked)
    }

    async fn lock_and_save(&self, id: &str, record: &Record) -> Result<Lock, Interrupted> {
        if self.has_locked(id) {
            return self.save(record).await.map(|()| Lock::Held);
        }
        let (store, lease, revision) = (&self.worker.store, self.worker.config.lease.0, self.next_revision());
        let save = || async {
            Ok((Instant::now(), store.lock_and_save(&self.ticket, id, lease, revision, record).await?))
        };
        let lock = match self.persist(save).await {
            (asked, Ok(standing)) => self.stands(standing, asked).map(|()| Lock::Held)?,
            (_, Err(lock)) => lock,
        };
        Ok(self.note_lock(id, lock))
    }

    async fn lock(&self, id: &str) -> Result<Lock, Interrupted> {
        if self.has_locked(id) {
            return Ok(Lock::Held);
        }
        let revision = self.next_revision();
        let lock =
            self.persist(|| self.worker.store.lock(&self.ticket, id, revision)).await.ok_or(Interrupted)?;
        Ok(self.note_lock(id, lock))
    }

    fn may_send(&self) -> Result<(), Interrupted> {
        // The margin is for clocks that run at different rates, and for the send to get under way.
        let valid = self.hold.state.lock().renewed.elapsed() < self.worker.config.lease.0.mul_f32(0.8);
        let ours = valid && !self.hold.lost.is_cancelled() && !self.worker.stopping.is_cancelled();
        if ours { Ok(()) } else { Err(Interrupted) }
    }

    fn order(&self) -> Option<Order> {
        if self.hold.state.lock().cancelled {
            Some(Order::Cancel)
        } else if self.crashes >= MOST_CRASHES {
            Some(Order::Abandon(self.crash_loop()))
        } else {
            (self.now() >= self.deadline).then_some(Order::Expire)
        }
    }

    async fn sleep(&self, length: Duration) -> Result<(), Interrupted> {
        self.worker.stopping.run_until_cancelled(sleep(length)).await.ok_or(Interrupted)
    }
}
