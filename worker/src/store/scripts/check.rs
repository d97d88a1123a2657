//! Comparing Redis with what the broker has witnessed.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use crate::store::{
    client::Store,
    error::Error,
    mark::Mark,
    script::{Request, Script},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Checked,
    /// Its server has restarted or failed over. It lacks nothing so far, but a worker may still be using the old one.
    Unchecked,
    /// It lacks writes that the broker has witnessed. Either it has lost them, or they went to another Redis.
    Behind,
    /// It has lost writes, and runs no job until it has them back.
    Recovering,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Comparison {
    pub standing: Standing,
    pub epoch: String,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
enum Check<'a> {
    Compare { mark: Option<&'a Mark> },
    NoteLoss,
    Vouch { epoch: &'a str, copy_all: bool },
}

impl Request for Check<'_> {
    const SCRIPT: Script = Script::Check;
    type Reply = Comparison;
}

impl Store {
    /// `mark` is the furthest that the broker has.
    pub async fn compare(&self, mark: Option<&Mark>) -> Result<Comparison, Error> {
        self.check(Check::Compare { mark }).await
    }

    /// Begins a recovery, unless one is under way.
    pub async fn note_loss(&self) -> Result<Comparison, Error> {
        self.check(Check::NoteLoss).await
    }

    /// Lets Redis be used in `epoch`. With `copy_all`, the broker gets a copy of whatever is unfinished or paused.
    pub async fn vouch(&self, epoch: &str, copy_all: bool) -> Result<Comparison, Error> {
        self.check(Check::Vouch { epoch, copy_all }).await
    }

    /// Whether the last comparison found Redis [`Standing::Behind`].
    pub fn is_behind(&self) -> bool {
        self.runner.is_behind.load(Ordering::Relaxed)
    }

    async fn check(&self, check: Check<'_>) -> Result<Comparison, Error> {
        let found = self.ask(&check).await?;
        self.runner.is_behind.store(found.standing == Standing::Behind, Ordering::Relaxed);
        Ok(found)
    }
}
