//! Finding out which VM a waiting job is meant for.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vmjobs_engine::{Fault, Identity};

use crate::store::{
    client::Store,
    error::Error,
    script::{Request, Script},
    time::millis,
};

/// A job whose VM is to be looked for.
#[derive(Clone, Debug, Deserialize)]
pub struct Look {
    pub key: String,
    /// Tells the job from a later one with its key.
    arrival: u64,
    pub body: String,
}

/// What came of a [`Look`].
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
pub struct Sighting {
    key: String,
    arrival: u64,
    answered: bool,
    uid: Option<String>,
    throttle: Option<u64>,
}

impl Look {
    pub fn saw(&self, vm: Option<Identity>) -> Sighting {
        Sighting { answered: true, uid: vm.and_then(|vm| vm.uid), ..self.failed(None) }
    }

    /// It is tried again later.
    pub fn failed(&self, fault: Option<&Fault>) -> Sighting {
        let throttle =
            if let Some(Fault::Throttled(_, length)) = fault { Some(millis(*length)) } else { None };
        Sighting { key: self.key.clone(), arrival: self.arrival, answered: false, uid: None, throttle }
    }
}

#[derive(Serialize)]
struct PinRequest<'a> {
    target: &'a str,
    worker: &'a str,
    sightings: &'a [Sighting],
    most: usize,
    turn: u64,
}

#[derive(Deserialize)]
struct Looks {
    #[serde(default)]
    looks: Vec<Look>,
}

impl Request for PinRequest<'_> {
    const SCRIPT: Script = Script::Pin;
    type Reply = Looks;
}

impl Store {
    /// Stores `sightings`, and gives up to `most` more looks. If it gives any, no other worker gets some for `turn`.
    pub async fn pin(
        &self,
        target: &str,
        worker: &str,
        sightings: &[Sighting],
        most: usize,
        turn: Duration,
    ) -> Result<Vec<Look>, Error> {
        Ok(self.ask(&PinRequest { target, worker, sightings, most, turn: millis(turn) }).await?.looks)
    }
}
