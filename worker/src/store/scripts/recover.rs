//! Restoring what Redis has lost from the broker's copies.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vmjobs_schemas::{Outcome, RedisLoss};

use super::admit::Incoming;
use crate::store::{
    client::Store,
    copy::{HeldCopy, Summary},
    error::Error,
    mark::Mark,
    notice::Loss,
    script::{Request, Script, encode},
    time::millis,
};

#[derive(Serialize)]
struct Recover<'a> {
    epoch: &'a str,
    #[serde(flatten)]
    verb: Verb<'a>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
enum Verb<'a> {
    TakeIn { copies: Vec<&'a Summary>, ledger_from: Option<u64>, retention: u64 },
    FinishReading { mark: Option<&'a Mark> },
    Restore { state_lost: &'a str },
}

#[derive(Deserialize)]
struct Progress {
    /// `None` once the recovery is over.
    phase: Option<String>,
    loss: Loss,
}

impl Request for Recover<'_> {
    const SCRIPT: Script = Script::Recover;
    type Reply = Progress;
}

impl Store {
    /// Hands `copies` to the recovery in `epoch`. False if it has had all of them before.
    ///
    /// The ledger has every result since the number `ledger_from`, which has to be given once.
    pub async fn take_in(
        &self,
        epoch: &str,
        copies: &[HeldCopy],
        ledger_from: Option<u64>,
        retention: Duration,
    ) -> Result<bool, Error> {
        let copies = || copies.iter().filter(|copy| copy.has_state());
        let verb = Verb::TakeIn {
            copies: copies().map(|copy| &copy.summary).collect(),
            ledger_from,
            retention: millis(retention),
        };
        let texts: Vec<_> =
            copies()
                .map(|copy| {
                    if copy.texts.is_empty() && copy.summary.shortened { String::new() } else { encode(copy) }
                })
                .collect();
        Ok(self.run(&Recover { epoch, verb }, &texts).await?.reply.phase.as_deref() == Some("reading"))
    }

    /// Says that it has been handed every copy. Redis then numbers on from far past `mark`, the broker's furthest.
    pub async fn finish_reading(&self, epoch: &str, mark: Option<&Mark>) -> Result<(), Error> {
        self.ask(&Recover { epoch, verb: Verb::FinishReading { mark } }).await.map(drop)
    }

    /// Does the rest of the recovery.
    pub async fn restore(&self, epoch: &str) -> Result<RedisLoss, Error> {
        let state_lost = encode(&Outcome::from(Incoming::state_lost()));
        let verb = Verb::Restore { state_lost: &state_lost };
        let request = Recover { epoch, verb };
        loop {
            if let Progress { phase: None, loss } = self.ask(&request).await? {
                return Ok(loss.into());
            }
        }
    }
}
