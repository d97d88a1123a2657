//! Setting up the namespace, and telling Redis of this worker's targets.

use std::sync::atomic::Ordering;

use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use uuid::{Uuid, fmt::Simple};
use vmjobs_drivers::DriverName;

use crate::{
    config::{Config, Target},
    store::{
        client::Store,
        error::Error,
        script::{Request, Script, encode},
        time::{Millis, millis},
    },
};

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Registration {
    /// Whether a missing epoch marker means that Redis has lost its data, and not a first start.
    pub set_up_before: bool,
    /// Whether this worker's limits replace those that are registered.
    pub overwrite: bool,
}

#[derive(Serialize)]
struct Register<'a> {
    #[serde(flatten)]
    registration: Registration,
    new_epoch: Simple,
    /// How long no job starts after a loss.
    pause: u64,
    /// After a loss this puts the old key back, so that jobs sealed with it are still admitted.
    seal_key: &'a str,
    targets: Vec<TargetEntry<'a>>,
    /// For a target whose workers are not back after a loss.
    defaults: Settings,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct TargetEntry<'a> {
    name: &'a str,
    /// When each coming window opens and closes, as JSON.
    windows: Option<String>,
    settings: Settings,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Settings {
    driver: Option<DriverName>,
    max_concurrent: u32,
    reserved_slots: u32,
    /// Milliseconds from one start to the next.
    interval: Option<f64>,
    max_backlog: u32,
    max_backlog_bytes: u64,
    max_age: u64,
    /// Tells whose settings these are.
    digest: Option<String>,
}

#[derive(Deserialize)]
struct Registered {
    epoch: String,
    is_first_start: bool,
    seal_key: String,
}

impl Request for Register<'_> {
    const SCRIPT: Script = Script::Register;
    type Reply = Registered;
}

impl Store {
    /// Registers the worker's targets, and returns the epoch.
    pub async fn register(&self, config: &Config, registration: Registration) -> Result<String, Error> {
        let (pause, max_age, our_key) =
            (config.lease.0 + config.settle.0, millis(config.max_age.0), self.seal_key());
        let profile = config.profile();
        let request = Register {
            registration,
            new_epoch: Uuid::new_v4().simple(),
            pause: millis(pause),
            seal_key: our_key.expose_secret(),
            targets: config
                .targets
                .iter()
                .map(|(name, target)| entry(name, target, max_age, profile.digest(name)))
                .collect(),
            defaults: Settings {
                driver: None,
                max_concurrent: 0,
                reserved_slots: 0,
                interval: None,
                max_backlog: Target::default_max_backlog().get(),
                max_backlog_bytes: Target::default_max_backlog_size().bytes(),
                max_age,
                digest: None,
            },
        };
        let Registered { epoch, is_first_start, seal_key } = self.ask(&request).await?;
        self.seal_key.send_replace(seal_key.into());
        if is_first_start {
            self.marks().forget();
        }
        self.has_registered.store(true, Ordering::Relaxed);
        self.epoch.send_replace(Some(epoch.clone()));
        Ok(epoch)
    }
}

fn entry<'a>(name: &'a str, target: &Target, max_age: u64, digest: Option<String>) -> TargetEntry<'a> {
    let windows = target.coming_windows(Timestamp::now()).map(|coming| {
        let coming: Vec<_> =
            coming.into_iter().map(|(opens, closes)| [opens, closes].map(Millis::from)).collect();
        encode(&coming)
    });
    let settings = Settings {
        driver: Some(target.driver),
        max_concurrent: target.max_concurrent.get(),
        reserved_slots: target.reserved_slots,
        interval: target.rate_limit.map(|rate| rate.interval.as_secs_f64() * 1000.0),
        max_backlog: target.max_backlog.get(),
        max_backlog_bytes: target.max_backlog_size.bytes(),
        max_age,
        digest,
    };
    TargetEntry { name, windows, settings }
}
