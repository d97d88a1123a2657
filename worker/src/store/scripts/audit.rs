//! Checking the broker's copies against what Redis knows.

use serde::{Deserialize, Serialize};

use crate::store::{
    client::Store,
    copy::{self, HeldCopy, Summary},
    error::Error,
    script::{Request, Script},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audited {
    /// Its job's result is published, its pause is over, or a later copy is in the broker.
    Done,
    /// A fresh copy is to take its place.
    Renewed,
    /// Redis has never heard of its job.
    Lost,
}

#[derive(Serialize)]
struct Audit<'a> {
    copies: Vec<&'a Summary>,
}

impl Request for Audit<'_> {
    const SCRIPT: Script = Script::Audit;
    type Reply = Vec<Audited>;
}

impl Store {
    /// The verdict on each of `copies`, and the fresh copies for those that are renewed.
    pub async fn audit(&self, copies: &[&HeldCopy]) -> Result<(Vec<Audited>, Vec<HeldCopy>), Error> {
        if copies.is_empty() {
            return Ok(Default::default());
        }
        let ran = self.run(&Audit { copies: copies.iter().map(|copy| &copy.summary).collect() }, &[]).await?;
        Ok((ran.reply, copy::parse_all(&ran.texts)?))
    }
}
