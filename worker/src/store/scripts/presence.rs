//! A worker's word that it is there, how it is set up, and which of its targets it can use.

use serde::{Deserialize, Serialize, de::IgnoredAny};
use vmjobs_drivers::DriverName;
use vmjobs_engine::Installation;

use crate::store::{
    client::Store,
    error::Error,
    script::{Request, Script},
};

/// Lengths of time are in milliseconds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Presence<'a> {
    pub worker: &'a str,
    /// How long it counts as live.
    pub lease: u64,
    /// How many jobs it can run at once.
    pub capacity: u32,
    /// Whether Redis has heard it for a whole lease, in which time it must have heard every other live worker.
    pub is_settled: bool,
    /// Its shared settings. The store only compares this text.
    pub profile: &'a str,
    pub holds: Vec<Hold>,
    pub targets: Vec<TargetReport<'a>>,
}

/// A text that every worker is shown for so long, whether or not the one that left it is still there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Hold {
    pub text: String,
    pub length: u64,
}

/// With neither `installation` nor `failure`, the worker has yet to find out.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
pub struct TargetReport<'a> {
    pub name: &'a str,
    pub driver: DriverName,
    pub installation: Option<&'a Installation>,
    pub failure: Option<&'a str>,
    /// The target's setting of this name.
    pub replaces: Option<&'a str>,
    /// The last [`TargetVerdict::record`].
    pub record: Option<&'a str>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Roster {
    /// One for each report.
    pub targets: Vec<TargetVerdict>,
    /// One worker for each other profile.
    pub peers: Vec<Peer>,
    pub holds: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct TargetVerdict {
    /// Why this worker gets none of its jobs.
    pub out: Option<String>,
    pub up: bool,
    /// The installation that its jobs are meant for, as JSON.
    pub record: Option<String>,
    /// Of the settings from which its limits were registered.
    pub digest: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Peer {
    pub worker: String,
    pub profile: String,
    /// False once its lease has ended. It may still be on its way back.
    pub is_live: bool,
}

impl Request for Presence<'_> {
    const SCRIPT: Script = Script::Presence;
    type Reply = Roster;
}

#[derive(Serialize)]
struct Leave<'a> {
    leaving: &'a str,
}

impl Request for Leave<'_> {
    const SCRIPT: Script = Script::Presence;
    type Reply = IgnoredAny;
}

impl Store {
    pub async fn announce(&self, presence: &Presence<'_>) -> Result<Roster, Error> {
        self.ask(presence).await
    }

    /// Has the worker forgotten at once.
    pub async fn leave(&self, worker: &str) -> Result<(), Error> {
        self.ask(&Leave { leaving: worker }).await.map(drop)
    }
}
