//! Checking the broker's copies of jobs against what Redis knows.

use serde::{Deserialize, Serialize};
use vmjobs_schemas::Key;

use crate::store::{
    client::Store,
    error::Error,
    format::FORMAT,
    notice::Origin,
    script::{Request, Script},
    time::Millis,
};

/// What the broker keeps beside a job's body in the hold queue. It is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldCopy {
    pub v: u32,
    pub key: Key,
    /// The job's fingerprint.
    pub digest: String,
    pub epoch: String,
    pub admitted: Millis,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audited {
    /// Its result is published.
    Done,
    Unfinished,
    /// Redis has never heard of it.
    Lost,
}

#[derive(Serialize)]
struct Audit<'a> {
    copies: Vec<Sought<'a>>,
}

#[derive(Serialize)]
struct Sought<'a> {
    key: &'a Key,
    digest: &'a str,
    epoch: &'a str,
    admitted: Millis,
}

impl Request for Audit<'_> {
    const SCRIPT: Script = Script::Audit;
    type Reply = Vec<Audited>;
}

impl HeldCopy {
    pub fn new(key: Key, fingerprint: String, origin: Origin, epoch: &str, admitted: Millis) -> Self {
        Self { v: FORMAT, key, digest: fingerprint, epoch: epoch.into(), admitted, origin }
    }
}

impl Store {
    pub async fn audit(&self, copies: &[&HeldCopy]) -> Result<Vec<Audited>, Error> {
        if copies.is_empty() {
            return Ok(Vec::new());
        }
        let copies = copies.iter().map(|HeldCopy { key, digest, epoch, admitted, .. }| Sought {
            key,
            digest,
            epoch,
            admitted: *admitted,
        });
        self.ask(&Audit { copies: copies.collect() }).await
    }
}
