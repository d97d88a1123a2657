//! Telling Redis where a target's VMs are, so that a claim knows a job's node before anything is read.

use std::time::Duration;

use serde::Serialize;
use vmjobs_engine::Whereabouts;

use crate::store::{
    client::Store,
    error::Error,
    script::{Request, Script},
    time::millis,
};

const VMS_IN_A_SCRIPT: usize = 100;
/// The least time until the next listing: where there are several nodes, where there are not, and after a failure.
const AGAIN: Duration = Duration::from_secs(60);
const AGAIN_FOR_ONE_NODE: Duration = Duration::from_secs(600);
const AGAIN_AFTER_FAILURE: Duration = Duration::from_secs(30);

#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Serialize)]
struct Locate<'a> {
    target: &'a str,
    again: u64,
    /// How many there are. It comes first, and drops the last listing.
    nodes: Option<usize>,
    vms: &'a [(String, String)],
    /// It comes last.
    silent: Option<&'a str>,
}

impl Request for Locate<'_> {
    const SCRIPT: Script = Script::Locate;
    type Reply = bool;
}

impl Store {
    /// With `None` the listing has failed, and the last one stays.
    pub async fn locate(&self, target: &str, found: Option<&Whereabouts>) -> Result<(), Error> {
        let request = |again| Locate { target, again: millis(again), nodes: None, vms: &[], silent: None };
        let Some(Whereabouts { nodes, vms, silent }) = found else {
            return self.ask(&request(AGAIN_AFTER_FAILURE)).await.map(drop);
        };
        if *nodes < 2 {
            return self.ask(&Locate { nodes: Some(*nodes), ..request(AGAIN_FOR_ONE_NODE) }).await.map(drop);
        }
        let request = request(AGAIN);
        self.ask(&Locate { nodes: Some(*nodes), ..request }).await?;
        for vms in vms.chunks(VMS_IN_A_SCRIPT) {
            self.ask(&Locate { vms, ..request }).await?;
        }
        self.ask(&Locate { silent: silent.as_deref(), ..request }).await.map(drop)
    }
}
