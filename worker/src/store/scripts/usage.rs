//! Asking how full Redis is.

use serde::{Deserialize, Serialize};

use crate::store::{
    client::Store,
    error::Error,
    script::{Request, Script},
};

#[derive(Serialize)]
struct AskUsage {}

impl Request for AskUsage {
    const SCRIPT: Script = Script::Usage;
    type Reply = Usage;
}

/// The sizes are in bytes, and are those of the whole server.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Usage {
    pub used: u64,
    /// `maxmemory`, or else the machine's memory. It is 0 if Redis tells neither.
    pub limit: u64,
    /// Past this, new jobs are refused.
    pub full_at: u64,
    pub unsent_events: u64,
    pub paused_batches: u64,
}

impl Usage {
    /// A job is refused if it would not fit, so a Redis that jobs have filled stays just short of `full_at`.
    const MARGIN: f64 = 0.99;

    /// What is wrong and what to do about it, if Redis is full.
    pub fn problem(&self) -> Option<String> {
        let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        (self.limit > 0 && self.used as f64 >= self.full_at as f64 * Self::MARGIN).then(|| {
            format!(
                "Redis uses {:.1} of its {:.1} MiB, so new jobs are refused while admitted ones go on; raise \
                 `maxmemory`, or shorten `retention`",
                mib(self.used),
                mib(self.limit),
            )
        })
    }
}

impl Store {
    pub async fn usage(&self) -> Result<Usage, Error> {
        self.ask(&AskUsage {}).await
    }

    /// Asks again for wake-ups, if Redis was too full to grant them when this worker connected.
    pub async fn subscribe_if_refused(&self) -> Result<(), Error> {
        self.runner.connection.subscribe_if_refused().await
    }
}
