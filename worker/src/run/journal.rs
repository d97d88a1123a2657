//! The engine's journal for one job, kept in Redis.
//!
//! Every write shows the job's lease, so a worker that has lost it can change nothing. A write waits for as long
//! as Redis is away. The intent of a call to the platform is also witnessed by the broker, in case Redis forgets it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use vmjobs_engine::{Bookings, Identity, Interrupted, Journal, Lock, Order, Record, Reopened, Reservation};
use vmjobs_plumbing::backoff::Backoff;
use vmjobs_schemas::{Code, Failure};

use super::lease::Lease;
use crate::store::{Checkpoint, Claim, Error, LeaseStatus, Millis, Saved, Store};

/// After this many workers have died with a job, it sends nothing more, except to restart a VM that it stopped.
pub const MOST_CRASHES: u32 = 10;
/// Long enough for another worker to take over the outbox, and short enough for what the job has read to hold.
const WITNESS_PATIENCE: Duration = Duration::from_secs(10);

pub struct RedisJournal {
    pub lease: Lease,
    target: String,
    store: Arc<Store>,
    stopping: CancellationToken,
    /// Redis's clock, and ours when it was read.
    clock: (Timestamp, Instant),
    deadline: Timestamp,
    crashes: u32,
    reopened: Option<Reopened>,
    outside_window: bool,
    revision: AtomicU32,
    /// The broker has not confirmed the job's intent, so the job is handed over.
    held_back: AtomicBool,
    /// The VM that the job has locked.
    locked: Mutex<Option<Identity>>,
}

/// Repeats a script until Redis answers. It is safe to wait, as no other worker can take the job without Redis.
pub async fn until_answered<T, F: Future<Output = Result<T, Error>>>(script: impl Fn() -> F) -> T {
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

impl RedisJournal {
    /// `now` is the time of the claim, on Redis's clock.
    pub fn new(
        lease: Lease,
        claim: &Claim,
        now: Millis,
        store: Arc<Store>,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            lease,
            target: claim.head.target.clone(),
            store,
            stopping,
            clock: (now.timestamp(), Instant::now()),
            deadline: claim.deadline.timestamp(),
            crashes: claim.crashes,
            reopened: claim.reopened,
            outside_window: claim.outside_window,
            revision: AtomicU32::new(0),
            held_back: AtomicBool::new(false),
            locked: Mutex::new(None),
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

    /// With `lock`, the record is stored only if the answer is [`Lock::Held`].
    async fn save_checkpoint(&self, record: &Record, lock: Option<&Identity>) -> Result<Lock, Interrupted> {
        let (marks, sending) = (self.store.marks(), record.is_about_to_send());
        if let Some(overdue) = marks.overdue().filter(|_| sending && !record.owes_start()) {
            // It waits with no intent in the journal, and then reads its VM again.
            self.stopping.run_until_cancelled(marks.until_confirmed(overdue)).await;
            return Err(Interrupted);
        }
        let checkpoint = Checkpoint {
            journal: serde_json::to_string(record).expect("a record has only text for keys"),
            written: record.has_written(),
            occupying: record.occupies_platform(),
            steps_done: record.steps_done(),
            step_in_flight: record.step_in_flight(),
            seen: record.vm(),
            node: record.node().map(String::from),
        };
        let (store, length, revision) = (&self.store, self.lease.length(), self.next_revision());
        let save = || async {
            let asked = Instant::now();
            Ok((
                asked,
                store.save_and_copy(&self.lease.id, length, revision, (&checkpoint, sending), lock).await?,
            ))
        };
        let (asked, (saved, notice)) = until_answered(save).await;
        let status = match saved {
            Saved::NotLocked(lock) => return Ok(lock),
            Saved::Lease(status) => status,
        };
        self.lease.update(status, asked);
        if status == LeaseStatus::Lost {
            return Err(Interrupted);
        }
        // A VM that we have stopped does not stay off for as long as the broker is away.
        if let Some(notice) = notice
            && !self.is_witnessed(notice).await
            && !record.owes_start()
        {
            self.held_back.store(true, Ordering::Relaxed);
        }
        Ok(Lock::Held)
    }

    async fn is_witnessed(&self, notice: u64) -> bool {
        let marks = self.store.marks();
        let patience = if marks.overdue().is_some() { Duration::ZERO } else { WITNESS_PATIENCE };
        let waited =
            self.stopping.run_until_cancelled(timeout(patience, marks.until_confirmed(notice))).await;
        if matches!(waited, Some(Err(_))) {
            tracing::warn!("RabbitMQ is not confirming; only jobs that have stopped their VM go on");
            marks.note_overdue(notice);
        }
        matches!(waited, Some(Ok(())))
    }

    /// A lock that we hold is not asked for again. Redis would repeat its first answer, that another job had the
    /// VM a moment ago, and the job would plan again each time.
    fn has_locked(&self, vm: &Identity) -> bool {
        self.locked.lock().as_ref() == Some(vm)
    }

    fn note_lock(&self, vm: &Identity, lock: Lock) -> Lock {
        if matches!(lock, Lock::Held | Lock::HeldAfterAnother) {
            *self.locked.lock() = Some(vm.clone());
        }
        lock
    }
}

#[async_trait]
impl Journal for RedisJournal {
    fn now(&self) -> Timestamp {
        self.clock.0 + self.clock.1.elapsed()
    }

    async fn save(&self, record: &Record) -> Result<(), Interrupted> {
        self.save_checkpoint(record, None).await.map(drop)
    }

    async fn lock_and_save(&self, vm: &Identity, record: &Record) -> Result<Lock, Interrupted> {
        let lock = self.save_checkpoint(record, Some(vm).filter(|vm| !self.has_locked(vm))).await?;
        Ok(self.note_lock(vm, lock))
    }

    async fn lock(&self, vm: &Identity) -> Result<Lock, Interrupted> {
        if self.has_locked(vm) {
            return Ok(Lock::Held);
        }
        let revision = self.next_revision();
        let lock =
            until_answered(|| self.store.lock(&self.lease.id, vm, revision)).await.ok_or(Interrupted)?;
        Ok(self.note_lock(vm, lock))
    }

    async fn lock_group(&self, group: &str) -> Result<bool, Interrupted> {
        let lock = until_answered(|| self.store.lock_group(&self.lease.id, group)).await;
        Ok(lock.ok_or(Interrupted)? == Lock::Held)
    }

    async fn bookings(&self, reserve: Option<(&Reservation, u64)>) -> Result<Bookings, Interrupted> {
        Ok(until_answered(|| self.store.bookings(&self.target, Some(&self.lease.id), reserve)).await)
    }

    fn may_send(&self) -> Result<(), Interrupted> {
        let ours = self.lease.is_valid() && !self.stopping.is_cancelled() && !self.store.is_behind();
        if ours && !self.held_back.load(Ordering::Relaxed) { Ok(()) } else { Err(Interrupted) }
    }

    fn order(&self) -> Option<Order> {
        if self.lease.job_is_cancelled() {
            Some(Order::Cancel)
        } else if self.crashes >= MOST_CRASHES {
            Some(Order::Abandon(self.crash_loop()))
        } else {
            (self.now() >= self.deadline).then_some(Order::Expire)
        }
    }

    fn reopened(&self) -> Option<Reopened> {
        self.reopened
    }

    fn is_outside_window(&self) -> bool {
        self.outside_window
    }

    async fn sleep(&self, length: Duration) -> Result<(), Interrupted> {
        self.stopping.run_until_cancelled(sleep(length)).await.ok_or(Interrupted)
    }
}
