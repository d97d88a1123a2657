//! Recording whether a target that was down answers again.

use serde::{Serialize, de::IgnoredAny};

use crate::store::{
    client::Store,
    error::Error,
    script::{Request, Script},
};

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct RecordPing<'a> {
    target: &'a str,
    failure: Option<&'a str>,
}

impl Request for RecordPing<'_> {
    const SCRIPT: Script = Script::Ping;
    type Reply = IgnoredAny;
}

impl Store {
    /// Records the ping of a target that is down, and why it failed if it did.
    pub async fn record_ping(&self, target: &str, failure: Option<&str>) -> Result<(), Error> {
        self.ask(&RecordPing { target, failure }).await.map(drop)
    }
}
