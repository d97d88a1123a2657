//! Claiming the jobs that may run now.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::{Uuid, fmt::Simple};
use vmjobs_engine::Reopened;

use crate::store::{
    client::Store,
    error::Error,
    load::Carried,
    notice::{Head, embedded},
    script::{Request, Script},
    time::{Millis, millis},
};

#[derive(Serialize)]
struct ClaimRequest<'a> {
    target: &'a str,
    worker: &'a str,
    /// The leases' tokens are made from it.
    nonce: Simple,
    most: usize,
    lease: u64,
    /// No job may begin; those that have may go on.
    only_started: bool,
    /// How much more weight of large jobs the worker can take.
    room: i64,
}

impl Request for ClaimRequest<'_> {
    const SCRIPT: Script = Script::Claim;
    type Reply = Claims;
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Claims {
    pub claims: Vec<Claim>,
    /// Jobs wait for slots, and it is this worker's turn to list where the target's VMs are.
    pub locate: bool,
    /// When to ask again, if nothing else happens.
    pub next: Option<Millis>,
}

#[derive(Debug, Deserialize)]
pub struct Claim {
    #[serde(flatten)]
    pub lease_id: LeaseId,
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
    pub reopened: Option<Reopened>,
    /// It keeps to maintenance windows, and none is open. Only a job that has started is claimed then.
    #[serde(default)]
    pub outside_window: bool,
    weight: Option<i64>,
    #[serde(skip)]
    _carried: Option<Carried>,
}

/// Names one lease on one job. Every write to the job must show it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LeaseId {
    /// As Redis has it.
    pub key: String,
    pub token: String,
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
        let (_turn, room) = self.load.room().await;
        let request = ClaimRequest {
            target,
            worker,
            nonce: Uuid::new_v4().simple(),
            most,
            lease: millis(lease),
            only_started: self.may_evict(),
            room,
        };
        let mut ran = self.run(&request, &[]).await?;
        for claim in &mut ran.reply.claims {
            claim._carried = claim.weight.map(|weight| self.load.carry(weight));
        }
        Ok((ran.reply, ran.now))
    }
}
