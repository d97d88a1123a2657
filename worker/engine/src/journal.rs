//! What the engine needs from whoever hosts it.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use vmjobs_schemas::Failure;

use crate::Record;

/// Keeps one job's record, on behalf of whoever holds its lease.
#[async_trait]
pub trait Journal: Send + Sync {
    /// The time, on a clock that every worker shares.
    fn now(&self) -> Timestamp;

    /// Stores the record. Once this returns, whoever resumes the job will see it. A save that is dropped
    /// may still take effect, but never after a later one.
    async fn save(&self, record: &Record) -> Result<(), Interrupted>;

    /// Takes the VM with this native id for the job, in place of any that it held.
    async fn lock(&self, id: &str) -> Result<Lock, Interrupted>;

    /// Takes the VM, and stores the record only if the answer is [`Lock::Held`].
    async fn lock_and_save(&self, id: &str, record: &Record) -> Result<Lock, Interrupted> {
        let lock = self.lock(id).await?;
        if lock == Lock::Held {
            self.save(record).await?;
        }
        Ok(lock)
    }

    /// Whether this worker may still write to the platform. It does no I/O, so that it can be asked
    /// at the last moment.
    fn may_send(&self) -> Result<(), Interrupted>;

    /// A standing order to end the job early.
    fn order(&self) -> Option<Order>;

    /// Waits, unless the job is taken away first.
    async fn sleep(&self, length: Duration) -> Result<(), Interrupted>;
}

/// The job is no longer this worker's to run: its lease is gone, or the worker is stopping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interrupted;

/// The answer to [`Journal::lock`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// The VM is ours.
    Held,
    /// The VM is ours, but another job had it a moment ago: what was observed may be out of date.
    HeldAfterAnother,
    /// Another job has it, under another spelling.
    Busy,
}

/// A reason to end a job early. It acts between steps, and never while a write is unaccounted for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// An operator cancelled it.
    Cancel,
    /// Its deadline has passed. A job that has changed something goes on regardless.
    Expire,
    /// It is to fail.
    Abandon(Failure),
}

/// A journal for a job that runs alone, in one process.
#[derive(Debug, Default)]
pub struct MemoryJournal {
    record: Mutex<Option<Record>>,
    order: Mutex<Option<Order>>,
}

impl MemoryJournal {
    /// What was last saved.
    pub fn record(&self) -> Option<Record> {
        held(&self.record).clone()
    }

    /// Tells the job to end early.
    pub fn give(&self, order: Order) {
        *held(&self.order) = Some(order);
    }
}

/// Locks a mutex even after a panic, which must cost one job and not the worker.
pub fn held<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[async_trait]
impl Journal for MemoryJournal {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn save(&self, record: &Record) -> Result<(), Interrupted> {
        *held(&self.record) = Some(record.clone());
        Ok(())
    }

    async fn lock(&self, _id: &str) -> Result<Lock, Interrupted> {
        Ok(Lock::Held)
    }

    fn may_send(&self) -> Result<(), Interrupted> {
        Ok(())
    }

    fn order(&self) -> Option<Order> {
        held(&self.order).clone()
    }

    async fn sleep(&self, length: Duration) -> Result<(), Interrupted> {
        tokio::time::sleep(length).await;
        Ok(())
    }
}
