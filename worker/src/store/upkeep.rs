//! Setting up, keeping time and emptying the outbox.

use std::time::Duration;

use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Error, Millis, Notice, Store, millis, scripts};
use crate::config::{Config, Target};

#[derive(Clone, Copy, Debug)]
pub struct Registration {
    /// Whether a missing epoch marker means that Redis has lost its data, and not a first start.
    pub set_up_before: bool,
    /// Whether this worker's limits replace those that are registered.
    pub overwrite: bool,
}

#[derive(Debug)]
pub struct Tick {
    pub epoch: String,
    /// How long until the next timer.
    pub next: Option<Duration>,
}

/// Notices that this worker alone is to send.
#[derive(Debug, Default)]
pub struct Handout {
    token: Option<String>,
    pub notices: Vec<Notice>,
}

impl Store {
    /// Registers the worker's targets, and returns the epoch.
    pub async fn register(&self, config: &Config, registration: Registration) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Registered {
            epoch: String,
            was_lost: bool,
            seal_key: String,
        }
        let pause = config.lease.0 + config.settle.0;
        let targets: Vec<_> =
            config.targets.iter().map(|(name, target)| settings(name, target, config)).collect();
        let args = json!({
            "new_epoch": Uuid::new_v4().simple(),
            "lost": registration.set_up_before,
            "overwrite": registration.overwrite,
            "pause": millis(pause),
            "targets": targets,
            // After a loss this puts the old key back, so that jobs sealed with it are still admitted.
            "seal_key": self.seal_key().expose_secret(),
            "defaults": {
                "max_concurrent": 0, "reserved_slots": 0, "max_age": millis(config.max_age.0),
                "max_backlog": Target::default_max_backlog(),
                "max_backlog_bytes": Target::default_max_backlog_size().bytes(),
            },
        });
        let Registered { epoch, was_lost, seal_key } = self.call(&scripts::REGISTER, args).await?.result;
        *self.seal_key.lock() = seal_key.into();
        if was_lost {
            tracing::error!(
                ?pause,
                "Redis has lost its data: no job starts for a while, and recent ones will end in doubt"
            );
        }
        self.epoch.send_replace(Some(epoch.clone()));
        Ok(epoch)
    }

    pub async fn tick(&self, retention: Duration) -> Result<Tick, Error> {
        #[derive(Deserialize)]
        struct Ticked {
            epoch: String,
            next: Option<Millis>,
        }
        let answer = self.call::<Ticked>(&scripts::TICK, json!({"retention": millis(retention)})).await?;
        Ok(Tick { epoch: answer.result.epoch, next: answer.result.next.map(|next| answer.now.until(next)) })
    }

    /// Drops what was `sent` from the outbox, and takes up to `most` more for the length of `lease`.
    /// There are none while another worker is sending.
    pub async fn exchange_notices(
        &self,
        sent: &Handout,
        most: usize,
        lease: Duration,
    ) -> Result<Handout, Error> {
        let result = |notice: &Notice| Some(json!({"key": notice.result()?.head.key, "id": notice.id}));
        let token = Uuid::new_v4().simple().to_string();
        let args = json!({
            "token": sent.token,
            "first": sent.notices.first().map(|notice| &notice.id),
            "sent": sent.notices.len(),
            "results": sent.notices.iter().filter_map(result).collect::<Vec<_>>(),
            "next_token": token,
            "most": most,
            "lease": millis(lease),
        });
        let taken = self.call::<bool>(&scripts::OUTBOX, args).await?.texts;
        let notices = taken.iter().map(|notice| serde_json::from_str(notice)).collect::<Result<_, _>>()?;
        Ok(Handout { token: Some(token), notices })
    }
}

fn settings(name: &str, target: &Target, config: &Config) -> Value {
    let windows = target.coming_windows(Timestamp::now()).map(|coming| {
        let coming: Vec<_> =
            coming.into_iter().map(|(opens, closes)| [opens, closes].map(Millis::from)).collect();
        json!(coming).to_string()
    });
    json!({
        "name": name,
        "windows": windows,
        "settings": {
            "driver": target.driver,
            "max_concurrent": target.max_concurrent,
            "reserved_slots": target.reserved_slots,
            "interval": target.rate_limit.map(|rate| rate.interval.as_secs_f64() * 1000.0),
            "max_backlog": target.max_backlog,
            "max_backlog_bytes": target.max_backlog_size.bytes(),
            "max_age": millis(config.max_age.0),
        },
    })
}
