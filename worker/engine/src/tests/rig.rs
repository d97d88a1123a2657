//! Hosts one job at a time on the toy platform.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::{Value, json};
use vmjobs_schemas::{Code, Failure, Job, Outcome, Power, Status};

use super::toy::{Toy, Trouble, Vm, Write};
use crate::*;

pub const POLICY: Policy =
    Policy { settle: Duration::from_secs(30), max_attempts: 3, task_timeout: Duration::from_secs(3600) };

pub struct Rig {
    pub toy: Toy,
    pub journal: MemoryJournal,
    job: Option<Job>,
    pub elapsed: Mutex<Duration>,
    pub is_outside_window: bool,
}

#[derive(Debug)]
pub struct Ended {
    pub status: Status,
    pub outcome: Outcome,
    pub attempts: u32,
}

impl Ended {
    #[track_caller]
    pub fn success(self) -> Outcome {
        assert_eq!(self.status, Status::Succeeded, "{:?}", self.outcome.error);
        self.outcome
    }

    #[track_caller]
    pub fn failure(self, code: Code) -> Outcome {
        let found = self.outcome.error.as_ref().map(|error| error.code);
        assert_eq!((self.status, found), (Status::Failed, Some(code)), "{:?}", self.outcome);
        self.outcome
    }
}

/// Each change as `path: from → to`.
pub fn changes_of(outcome: &Outcome) -> Vec<String> {
    let text = |change: &vmjobs_schemas::Change| format!("{}: {} → {}", change.path, change.from, change.to);
    outcome.changes.iter().map(|change| text(change).replace('"', "")).collect()
}

pub fn refusal() -> Trouble {
    Trouble::Refused(Failure::new(Code::PlatformError, "no").into())
}

impl Rig {
    pub fn empty() -> Self {
        Self {
            toy: Toy::default(),
            journal: MemoryJournal::default(),
            job: None,
            elapsed: Mutex::default(),
            is_outside_window: false,
        }
    }

    pub fn with(power: Power) -> Self {
        let rig = Self::empty();
        *rig.toy.vm.lock() = Some(Vm::new(power));
        rig
    }

    pub fn vm(&self) -> MappedMutexGuard<'_, Vm> {
        MutexGuard::map(self.toy.vm.lock(), |vm| vm.as_mut().expect("there is a VM"))
    }

    pub fn writes(&self) -> Vec<Write> {
        self.toy.writes.lock().clone()
    }

    pub fn trouble(&self, trouble: impl FnMut(&Write) -> Option<Trouble> + Send + 'static) {
        *self.toy.trouble.lock() = Some(Box::new(trouble));
    }

    pub fn submit(&mut self, mut fields: Value) {
        (fields["key"], fields["target"], fields["vm"]) = (json!("key"), json!("lab"), json!("web"));
        (self.job, self.journal) = (Some(Job::from_value(fields).unwrap()), MemoryJournal::default());
    }

    pub async fn apply(&mut self, fields: Value) -> Ended {
        self.submit(fields);
        self.finish().await
    }

    /// Lets the job go on, on a platform that has no more trouble.
    pub async fn reopen(&mut self, by: ReopenedBy) -> Ended {
        self.trouble(|_| None);
        self.journal.reopen(by);
        self.finish().await
    }

    /// One claim of the job. Its record goes through JSON, as it would to another worker.
    pub async fn claim(&self) -> Next {
        let record = serde_json::from_value(json!(self.journal.record())).unwrap();
        run(&self.toy, self.job.as_ref().unwrap(), record, self, POLICY).await
    }

    pub async fn finish(&self) -> Ended {
        loop {
            match self.claim().await {
                Next::Finish { status, outcome, attempts, .. } => {
                    return Ended { status, outcome: *outcome, attempts };
                }
                Next::Wait { delay, .. } => *self.elapsed.lock() += delay,
                _ => {}
            }
        }
    }
}

#[async_trait]
impl Journal for Rig {
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + *self.elapsed.lock()
    }

    async fn save(&self, record: &Record) -> Result<(), Interrupted> {
        self.journal.save(record).await
    }

    async fn lock(&self, vm: &Identity) -> Result<Lock, Interrupted> {
        self.journal.lock(vm).await
    }

    fn may_send(&self) -> Result<(), Interrupted> {
        Ok(())
    }

    fn order(&self) -> Option<Order> {
        self.journal.order()
    }

    fn reopened(&self) -> Option<Reopened> {
        self.journal.reopened()
    }

    fn is_outside_window(&self) -> bool {
        self.is_outside_window
    }

    async fn sleep(&self, length: Duration) -> Result<(), Interrupted> {
        *self.elapsed.lock() += length;
        Ok(())
    }
}
