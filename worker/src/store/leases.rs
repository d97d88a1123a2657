//! Claiming jobs, and all that the holder of a lease can do.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;
use vmjobs_engine::{Lock, Record};
use vmjobs_schemas::{Failure, Key, Outcome, Status};

use super::{
    Error, FORMAT, Head, Millis, Store,
    caller::encode,
    leased::{Call, Leased, Verb, Why},
    millis,
    notice::embedded,
    scripts,
};

/// Proof of a lease. Every write to the job must show it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket {
    pub key: Key,
    pub token: String,
}

#[derive(Debug, Deserialize)]
pub struct Claim {
    #[serde(flatten)]
    pub ticket: Ticket,
    #[serde(deserialize_with = "embedded")]
    pub head: Head,
    pub body: String,
    pub journal: Option<String>,
    /// The job must not start after this.
    pub deadline: Millis,
    /// How many workers have died with it since it last completed a step.
    #[serde(default)]
    pub crashes: u32,
    #[serde(default)]
    pub cancelled: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Claims {
    pub claims: Vec<Claim>,
    /// The target is down, and it is this worker's turn to ping it.
    pub probe: bool,
    /// When to ask again, if nothing else happens.
    pub next: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Held,
    /// Held, and an operator has cancelled the job.
    Cancelled,
    Lost,
}

/// Why an unfinished job is given back.
#[derive(Clone, Debug)]
pub enum Release {
    Retry { failure: Failure, attempts: u32, delay: Duration, throttle: Option<Duration> },
    TargetDown(Failure),
    Blocked(String),
    HandOver,
    Panic { delay: Duration },
}

impl From<Leased> for Standing {
    fn from(answer: Leased) -> Self {
        match answer {
            Leased::Held => Self::Held,
            Leased::Cancelled => Self::Cancelled,
            _ => Self::Lost,
        }
    }
}

impl Store {
    /// Up to `most` leases on `target`, and the time in Redis.
    pub async fn claim(
        &self,
        target: &str,
        worker: &str,
        most: usize,
        lease: Duration,
    ) -> Result<(Claims, Millis), Error> {
        let nonce = Uuid::new_v4().simple();
        let args = json!({
            "target": target, "worker": worker, "nonce": nonce, "most": most, "lease": millis(lease), "format": FORMAT,
        });
        self.call(&scripts::CLAIM, args).await.map(|answer| (answer.result, answer.now))
    }

    /// `None` if the lease is lost. `revision` rises with each lock or save under one lease.
    pub async fn lock(&self, ticket: &Ticket, id: &str, revision: u32) -> Result<Option<Lock>, Error> {
        Ok(self.leased(ticket, Verb::Lock { id, revision }, String::new()).await?.lock())
    }

    /// Stores the record and renews the lease.
    pub async fn save(
        &self,
        ticket: &Ticket,
        lease: Duration,
        revision: u32,
        record: &Record,
    ) -> Result<Standing, Error> {
        let verb = Verb::save(lease, revision, record, None);
        self.leased(ticket, verb, encode(record)).await.map(Standing::from)
    }

    /// Locks `id`, and saves only if that gives [`Lock::Held`]. Any other answer to the lock is the inner error.
    pub async fn lock_and_save(
        &self,
        ticket: &Ticket,
        id: &str,
        lease: Duration,
        revision: u32,
        record: &Record,
    ) -> Result<Result<Standing, Lock>, Error> {
        let answer =
            self.leased(ticket, Verb::save(lease, revision, record, Some(id)), encode(record)).await?;
        Ok(answer.lock().filter(|lock| *lock != Lock::Held).map_or(Ok(answer.into()), Err))
    }

    pub async fn renew(&self, ticket: &Ticket, lease: Duration) -> Result<Standing, Error> {
        self.leased(ticket, Verb::Renew { lease: millis(lease) }, String::new()).await.map(Standing::from)
    }

    /// False if the lease was lost, or this has been done already.
    pub async fn release(&self, ticket: &Ticket, release: &Release) -> Result<bool, Error> {
        let mut outcome = String::new();
        let why = match release {
            Release::Retry { failure, attempts, delay, throttle } => {
                outcome = encode(&Outcome::from(failure.clone()));
                let (delay, throttle) = (millis(*delay), throttle.map(millis));
                Why::Retry { message: &failure.message, attempts: *attempts, delay, throttle }
            }
            Release::TargetDown(failure) => Why::TargetDown { message: &failure.message },
            Release::Blocked(id) => Why::Blocked { id },
            Release::HandOver => Why::HandOver,
            Release::Panic { delay } => Why::Panic { delay: millis(*delay) },
        };
        Ok(self.leased(ticket, Verb::Release(why), outcome).await? == Leased::Done)
    }

    /// False if the lease was lost, or this has been done already.
    pub async fn finish(
        &self,
        ticket: &Ticket,
        status: Status,
        outcome: &Outcome,
        attempts: u32,
    ) -> Result<bool, Error> {
        Ok(self.leased(ticket, Verb::Finish { status, attempts }, encode(outcome)).await? == Leased::Done)
    }

    /// Records the ping of a target that is down, and why it failed if it did.
    pub async fn probed(&self, target: &str, failure: Option<&str>) -> Result<(), Error> {
        self.call::<bool>(&scripts::PROBED, json!({"target": target, "reason": failure})).await.map(drop)
    }

    async fn leased(&self, ticket: &Ticket, verb: Verb<'_>, text: String) -> Result<Leased, Error> {
        self.together.call(encode(&Call { ticket, verb }), text).await
    }
}
