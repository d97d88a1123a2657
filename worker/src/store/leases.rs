//! Claiming jobs, and all that the holder of a lease can do.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;
use vmjobs_engine::{Lock, Record};
use vmjobs_schemas::{Failure, Key, Outcome, Status};

use super::{
    Error, FORMAT, Head, Millis, Store,
    caller::{Leased, encode},
    millis,
    notice::embedded,
    scripts,
};

/// Proof of a lease. Every write to the job must show it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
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
    pub crashes: u32,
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

    /// `None` if the lease is lost.
    pub async fn lock(&self, ticket: &Ticket, id: &str) -> Result<Option<Lock>, Error> {
        Ok(match self.leased("lock", ticket, json!({"id": id})).await? {
            Leased::Held => Some(Lock::Held),
            Leased::HeldAfterAnother => Some(Lock::HeldAfterAnother),
            Leased::Busy => Some(Lock::Busy),
            _ => None,
        })
    }

    /// Stores the record and renews the lease. `revision` rises with each new record under one lease.
    pub async fn save(
        &self,
        ticket: &Ticket,
        lease: Duration,
        revision: u32,
        record: &Record,
    ) -> Result<Standing, Error> {
        let args = json!({
            "lease": millis(lease),
            "revision": revision,
            "journal": serde_json::to_string(record)?,
            "format": FORMAT,
            "written": record.has_written(),
            "occupying": record.occupies_platform(),
            "steps": record.steps_done(),
            "sending": record.step_in_flight(),
        });
        self.leased("save", ticket, args).await.map(Standing::from)
    }

    pub async fn renew(&self, ticket: &Ticket, lease: Duration) -> Result<Standing, Error> {
        self.leased("renew", ticket, json!({"lease": millis(lease)})).await.map(Standing::from)
    }

    /// False if the lease was lost, or this has been done already.
    pub async fn release(&self, ticket: &Ticket, release: &Release) -> Result<bool, Error> {
        let args = match release {
            Release::Retry { failure, attempts, delay, throttle } => json!({
                "why": "retry",
                "message": failure.message,
                "outcome": serde_json::to_string(&Outcome::from(failure.clone()))?,
                "attempts": attempts,
                "delay": millis(*delay),
                "throttle": throttle.map(millis),
            }),
            Release::TargetDown(failure) => json!({"why": "target_down", "message": failure.message}),
            Release::Blocked(id) => json!({"why": "blocked", "id": id}),
            Release::HandOver => json!({"why": "hand_over"}),
            Release::Panic { delay } => json!({"why": "panic", "delay": millis(*delay)}),
        };
        Ok(self.leased("release", ticket, args).await? == Leased::Done)
    }

    /// False if the lease was lost, or this has been done already.
    pub async fn finish(
        &self,
        ticket: &Ticket,
        status: Status,
        outcome: &Outcome,
        attempts: u32,
    ) -> Result<bool, Error> {
        let args =
            json!({"status": status, "outcome": serde_json::to_string(outcome)?, "attempts": attempts});
        Ok(self.leased("finish", ticket, args).await? == Leased::Done)
    }

    /// Records the ping of a target that is down, and why it failed if it did.
    pub async fn probed(&self, target: &str, failure: Option<&str>) -> Result<(), Error> {
        self.call::<bool>(&scripts::PROBED, json!({"target": target, "reason": failure})).await.map(drop)
    }

    async fn leased(&self, verb: &str, ticket: &Ticket, mut args: Value) -> Result<Leased, Error> {
        args["verb"] = verb.into();
        args["key"] = ticket.key.as_str().into();
        args["token"] = ticket.token.as_str().into();
        self.together.call(encode(args)).await
    }
}
