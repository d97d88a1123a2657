//! Keeping reads of single VMs, which are no jobs, within their target's limits.

use std::time::Duration;

use serde::Serialize;
use uuid::Uuid;

use crate::store::{
    client::Store,
    error::Error,
    script::{Request, Script},
    time::millis,
};

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Glance<'a> {
    target: &'a str,
    token: Uuid,
    /// For how long a place is wanted. Without it, the place is given back.
    length: Option<u64>,
    throttle: Option<u64>,
}

impl Request for Glance<'_> {
    const SCRIPT: Script = Script::Glance;
    type Reply = bool;
}

impl Store {
    /// A place for one read, if the target's limits leave one. It lapses after `length`.
    pub async fn begin_glance(&self, target: &str, length: Duration) -> Result<Option<Uuid>, Error> {
        let token = Uuid::new_v4();
        Ok(self
            .ask(&Glance { target, token, length: Some(millis(length)), throttle: None })
            .await?
            .then_some(token))
    }

    /// `throttle` is how long the platform has asked to be left alone.
    pub async fn end_glance(
        &self,
        target: &str,
        token: Uuid,
        throttle: Option<Duration>,
    ) -> Result<(), Error> {
        self.ask(&Glance { target, token, length: None, throttle: throttle.map(millis) }).await.map(drop)
    }
}
