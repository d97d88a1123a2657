//! Letting time act: timers fire, windows open, and old records are retired.

use std::{sync::atomic::Ordering, time::Duration};

use serde::{Deserialize, Serialize};

use crate::store::{
    client::Store,
    error::Error,
    script::{Request, Script},
    time::{Millis, millis},
};

#[derive(Serialize)]
struct TickRequest {
    retention: u64,
    history: i64,
}

#[derive(Deserialize)]
struct Ticked {
    epoch: String,
    next: Option<Millis>,
    confirmed: u64,
    replies_are_due: bool,
}

impl Request for TickRequest {
    const SCRIPT: Script = Script::Tick;
    type Reply = Ticked;
}

#[derive(Debug)]
pub struct Tick {
    pub epoch: String,
    /// How long until the next timer.
    pub next: Option<Duration>,
}

impl Store {
    pub async fn tick(&self, retention: Duration) -> Result<Tick, Error> {
        let history = self.history.map_or(0, |bounds| bounds.age);
        let ran = self.run(&TickRequest { retention: millis(retention), history }, &[]).await;
        self.standing_by.store(false, Ordering::Relaxed);
        match &ran {
            Ok(ran) => {
                // In case that the broadcast was missed.
                self.marks().confirm(ran.reply.confirmed);
                if ran.reply.replies_are_due {
                    self.replies_due.notify_one();
                }
            }
            Err(Error::Redis(_) | Error::Unusable(_)) => self.unreachable.notify_waiters(),
            Err(_) => {}
        }
        ran.map(|ran| Tick { epoch: ran.reply.epoch, next: ran.reply.next.map(|next| ran.now.until(next)) })
    }
}
