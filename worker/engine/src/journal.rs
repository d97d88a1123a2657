//! What the engine needs from whoever hosts it.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use vmjobs_schemas::Failure;

use crate::{
    Bookings, Reservation,
    identity::Identity,
    record::{Record, Reopened, ReopenedBy},
};

/// Keeps one job's record, on behalf of whoever holds its lease.
#[async_trait]
pub trait Journal: Send + Sync {
    /// The time, on a clock that every worker shares.
    fn now(&self) -> Timestamp;

    /// Stores the record. Once this returns, whoever resumes the job will see it. A save that is dropped
    /// may still take effect, but never after a later one.
    async fn save(&self, record: &Record) -> Result<(), Interrupted>;

    /// Takes this VM for the job, in place of any that it held.
    async fn lock(&self, vm: &Identity) -> Result<Lock, Interrupted>;

    /// Takes the VM, and stores the record only if the answer is [`Lock::Held`].
    async fn lock_and_save(&self, vm: &Identity, record: &Record) -> Result<Lock, Interrupted> {
        let lock = self.lock(vm).await?;
        if lock == Lock::Held {
            self.save(record).await?;
        }
        Ok(lock)
    }

    /// Takes a group of VMs, as `label=value`, for as long as the job has its own VM. False if another job has it.
    async fn lock_group(&self, _group: &str) -> Result<bool, Interrupted> {
        Ok(true)
    }

    /// The target's cordons, and the reservations of its other jobs. One that is given takes the place of this job's
    /// last, unless another job has made one with a higher number than that beside it.
    async fn bookings(&self, _reserve: Option<(&Reservation, u64)>) -> Result<Bookings, Interrupted> {
        Ok(Bookings::default())
    }

    /// Whether this worker may still write to the platform. It does no I/O, so that it can be asked
    /// at the last moment.
    fn may_send(&self) -> Result<(), Interrupted>;

    /// A standing order to end the job early.
    fn order(&self) -> Option<Order>;

    /// What an operator last did to make the job go on after it had ended.
    fn reopened(&self) -> Option<Reopened>;

    /// Whether the job keeps to maintenance windows, and none is open.
    fn is_outside_window(&self) -> bool {
        false
    }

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
    /// The job may not have it: an earlier job goes first, or the host has a reason to end this one.
    Denied,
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
    reopened: Mutex<Option<Reopened>>,
    /// The only VM that the job may have, if that is limited. `Some(None)` allows none but one that it makes.
    meant: Option<Option<Identity>>,
    found: Mutex<Option<Identity>>,
}

impl MemoryJournal {
    /// For a job that is [denied](Lock::Denied) any VM but this one, or one that it makes.
    pub fn meant_for(vm: Option<Identity>) -> Self {
        Self { meant: Some(vm), ..Self::default() }
    }

    /// The VM that the job asked for before it wrote.
    pub fn found(&self) -> Option<Identity> {
        self.found.lock().clone()
    }

    /// What was last saved.
    pub fn record(&self) -> Option<Record> {
        self.record.lock().clone()
    }

    /// Tells the job to end early.
    pub fn give(&self, order: Order) {
        *self.order.lock() = Some(order);
    }

    /// Lets a job that has ended go on, as an operator would.
    pub fn reopen(&self, by: ReopenedBy) {
        let count = self.reopened().map_or(1, |earlier| earlier.count + 1);
        (*self.reopened.lock(), *self.order.lock()) = (Some(Reopened { count, by }), None);
    }
}

#[async_trait]
impl Journal for MemoryJournal {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn save(&self, record: &Record) -> Result<(), Interrupted> {
        *self.record.lock() = Some(record.clone());
        Ok(())
    }

    async fn lock(&self, vm: &Identity) -> Result<Lock, Interrupted> {
        if self.record.lock().as_ref().is_some_and(Record::has_written) {
            return Ok(Lock::Held);
        }
        *self.found.lock() = Some(vm.clone());
        let is_another = |meant: &Option<Identity>| meant.as_ref().is_none_or(|meant| meant.uid != vm.uid);
        Ok(if vm.uid.is_some() && self.meant.as_ref().is_some_and(is_another) {
            Lock::Denied
        } else {
            Lock::Held
        })
    }

    fn may_send(&self) -> Result<(), Interrupted> {
        Ok(())
    }

    fn order(&self) -> Option<Order> {
        self.order.lock().clone()
    }

    fn reopened(&self) -> Option<Reopened> {
        *self.reopened.lock()
    }

    async fn sleep(&self, length: Duration) -> Result<(), Interrupted> {
        tokio::time::sleep(length).await;
        Ok(())
    }
}
