//! All that the holder of a lease can do to its job. The updates of many jobs share a script.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vmjobs_engine::{Identity, Lock};
use vmjobs_schemas::{Code, Failure, Health, Outcome, Status, Step};

use super::claim::LeaseId;
use crate::store::{
    client::Store,
    error::Error,
    history::HistoryNote,
    outcome::{brief, brief_failure, stored},
    script::encode,
    time::millis,
};

/// A job's journal, and the little that the store must know of what it says.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    pub journal: String,
    /// The job may have changed something. From then on only a worker can end it.
    pub written: bool,
    /// A write may be in flight, or the VM is owed a start. The job then keeps its slot without a worker.
    pub occupying: bool,
    pub steps_done: usize,
    /// For the timeline, and for its event.
    pub step_in_flight: Option<Step>,
    /// The VM as last read.
    pub seen: Option<Identity>,
    /// Where the VM is, or is to be made. If that node is full, a first write is not stored, and the lease ends.
    pub node: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseStatus {
    Held,
    /// Held, and an operator has cancelled the job.
    Cancelled,
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    /// The checkpoint is stored, unless the lease is lost.
    Lease(LeaseStatus),
    /// Nothing is stored, because the lock gave this and not [`Lock::Held`].
    NotLocked(Lock),
}

/// Why an unfinished job is given back. It keeps its place in line and its lock.
#[derive(Clone, Debug)]
pub enum Release {
    /// An attempt failed. `throttle` holds back the whole target.
    Retry {
        failure: Failure,
        attempts: u32,
        delay: Duration,
        throttle: Option<Duration>,
    },
    /// It waits for something on the platform, and looks again after `delay`. That uses no attempt and no
    /// `rate_limit`, and sends no event. Users see `reason` as it is, and the timeline notes each new one.
    Wait {
        reason: String,
        delay: Duration,
    },
    TargetDown(Failure),
    /// It was not given the VM with this native id.
    Blocked(String),
    HandOver,
    Panic {
        delay: Duration,
    },
}

#[derive(Serialize)]
struct Update<'a> {
    #[serde(flatten)]
    lease_id: &'a LeaseId,
    #[serde(flatten)]
    verb: Verb<'a>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
enum Verb<'a> {
    Lock {
        vm: &'a Identity,
        revision: u32,
    },
    LockGroup {
        group: &'a str,
    },
    Save {
        lease: u64,
        revision: u32,
        written: bool,
        occupying: bool,
        sending: bool,
        steps: usize,
        step: Option<Step>,
        lock: Option<&'a Identity>,
        seen: Option<&'a Identity>,
        node: Option<&'a str>,
    },
    Renew {
        lease: u64,
    },
    Release(Why<'a>),
    Finish {
        status: Status,
        attempts: u32,
        keep_journal: bool,
        vm: Option<Identity>,
        summary: Option<String>,
        /// The job has shown nothing about its change, since its guest could not be verified.
        unproven: Option<bool>,
        history: Option<&'a HistoryNote>,
    },
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "why", rename_all = "snake_case")]
enum Why<'a> {
    Retry { message: &'a str, attempts: u32, delay: u64, throttle: Option<u64> },
    Wait { reason: &'a str, delay: u64 },
    TargetDown { message: &'a str },
    Blocked { id: &'a str },
    HandOver,
    Panic { delay: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Updated {
    Held,
    HeldAfterAnother,
    Busy,
    Denied,
    Cancelled,
    Done,
    Lost,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Answer {
    Plain(Updated),
    /// With the number of the notice that has the job's copy.
    Sending {
        sending: (Updated, u64),
    },
}

impl Updated {
    fn lock(self) -> Option<Lock> {
        match self {
            Self::Held => Some(Lock::Held),
            Self::HeldAfterAnother => Some(Lock::HeldAfterAnother),
            Self::Busy => Some(Lock::Busy),
            Self::Denied => Some(Lock::Denied),
            Self::Cancelled | Self::Done | Self::Lost => None,
        }
    }

    fn lease(self) -> LeaseStatus {
        match self {
            Self::Held => LeaseStatus::Held,
            Self::Cancelled => LeaseStatus::Cancelled,
            Self::HeldAfterAnother | Self::Busy | Self::Denied | Self::Done | Self::Lost => LeaseStatus::Lost,
        }
    }
}

impl Store {
    /// Takes a VM for the job. `None` if the lease is lost.
    ///
    /// `revision` rises with each lock or save under one lease, so that one which arrives late is ignored.
    pub async fn lock(
        &self,
        lease_id: &LeaseId,
        vm: &Identity,
        revision: u32,
    ) -> Result<Option<Lock>, Error> {
        Ok(self.update(lease_id, Verb::Lock { vm, revision }, String::new()).await?.lock())
    }

    /// Takes a group of VMs, for a job that has its own VM. `None` if the lease is lost.
    pub async fn lock_group(&self, lease_id: &LeaseId, group: &str) -> Result<Option<Lock>, Error> {
        Ok(self.update(lease_id, Verb::LockGroup { group }, String::new()).await?.lock())
    }

    /// Stores the checkpoint, and renews the lease. With `lock`, it first takes that VM.
    pub async fn save(
        &self,
        lease_id: &LeaseId,
        lease: Duration,
        revision: u32,
        checkpoint: &Checkpoint,
        lock: Option<&Identity>,
    ) -> Result<Saved, Error> {
        Ok(self.save_and_copy(lease_id, lease, revision, (checkpoint, false), lock).await?.0)
    }

    /// The same. If the job is `sending` a write next, it also has the broker hold a copy, and returns the number of
    /// the notice to [wait for](crate::store::Marks::until_confirmed).
    pub async fn save_and_copy(
        &self,
        lease_id: &LeaseId,
        lease: Duration,
        revision: u32,
        (checkpoint, sending): (&Checkpoint, bool),
        lock: Option<&Identity>,
    ) -> Result<(Saved, Option<u64>), Error> {
        let verb = Verb::Save {
            sending,
            lease: millis(lease),
            revision,
            written: checkpoint.written,
            occupying: checkpoint.occupying,
            steps: checkpoint.steps_done,
            step: checkpoint
                .step_in_flight
                .clone()
                .map(|step| Step { summary: brief(&step.summary).into(), ..step }),
            lock,
            seen: checkpoint.seen.as_ref().filter(|_| !checkpoint.written),
            node: checkpoint.node.as_deref(),
        };
        let (updated, notice) = self.ask_about(lease_id, verb, checkpoint.journal.clone()).await?;
        let refusal = updated.lock().filter(|lock| *lock != Lock::Held);
        Ok((refusal.map_or(Saved::Lease(updated.lease()), Saved::NotLocked), notice))
    }

    pub async fn renew(&self, lease_id: &LeaseId, lease: Duration) -> Result<LeaseStatus, Error> {
        Ok(self.update(lease_id, Verb::Renew { lease: millis(lease) }, String::new()).await?.lease())
    }

    /// False if the lease was lost, or this has been done already.
    pub async fn release(&self, lease_id: &LeaseId, release: &Release) -> Result<bool, Error> {
        let mut outcome = String::new();
        let why = match release {
            Release::Retry { failure, attempts, delay, throttle } => {
                outcome = encode(&Outcome::from(brief_failure(failure)));
                let (delay, throttle) = (millis(*delay), throttle.map(millis));
                Why::Retry { message: brief(&failure.message), attempts: *attempts, delay, throttle }
            }
            Release::Wait { reason, delay } => Why::Wait { reason: brief(reason), delay: millis(*delay) },
            Release::TargetDown(failure) => Why::TargetDown { message: brief(&failure.message) },
            Release::Blocked(id) => Why::Blocked { id },
            Release::HandOver => Why::HandOver,
            Release::Panic { delay } => Why::Panic { delay: millis(*delay) },
        };
        Ok(self.update(lease_id, Verb::Release(why), outcome).await? == Updated::Done)
    }

    /// Stores the job's result, and frees its slot and its line. False if the lease was lost, or this has
    /// been done already, or the job has read its VM out of turn and is to run again.
    ///
    /// The journal stays for as long as an operator could have the job go on from it. One that ends with
    /// `state_lost` could not be read, and would only end the next run in the same way.
    pub async fn finish(
        &self,
        lease_id: &LeaseId,
        status: Status,
        outcome: &Outcome,
        attempts: u32,
    ) -> Result<bool, Error> {
        self.finish_and_note(lease_id, status, outcome, attempts, None).await
    }

    /// The same, and in the same script adds to the VM's history.
    pub async fn finish_and_note(
        &self,
        lease_id: &LeaseId,
        status: Status,
        outcome: &Outcome,
        attempts: u32,
        history: Option<&HistoryNote>,
    ) -> Result<bool, Error> {
        let code = outcome.error.as_ref().map(|failure| failure.code);
        // A guest that hung before the job does not shut down for it.
        let is_excused =
            status == Status::Succeeded || status == Status::Failed && code == Some(Code::Timeout);
        let unproven = (is_excused && outcome.health == Some(Health::Unverified)).then_some(true);
        let keep_journal = status != Status::Succeeded && code != Some(Code::StateLost);
        // A VM that was in the job's way is not one that the job made.
        let vm = outcome.resource.as_ref().filter(|_| code != Some(Code::AlreadyExists)).map(Identity::of);
        let (outcome, summary) = stored(outcome);
        let verb = Verb::Finish { status, attempts, keep_journal, vm, summary, unproven, history };
        Ok(self.update(lease_id, verb, outcome).await? == Updated::Done)
    }

    async fn update(&self, lease_id: &LeaseId, verb: Verb<'_>, text: String) -> Result<Updated, Error> {
        Ok(self.ask_about(lease_id, verb, text).await?.0)
    }

    async fn ask_about(
        &self,
        lease_id: &LeaseId,
        verb: Verb<'_>,
        text: String,
    ) -> Result<(Updated, Option<u64>), Error> {
        Ok(
            match serde_json::from_value(self.updates.send(encode(&Update { lease_id, verb }), text).await?)?
            {
                Answer::Plain(updated) => (updated, None),
                Answer::Sending { sending: (updated, notice) } => (updated, Some(notice)),
            },
        )
    }
}
