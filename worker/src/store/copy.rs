//! What the broker keeps of Redis's data. These are stored formats; `scripts/lib/copy.lua` writes today's.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vmjobs_schemas::{Job, Key, Problem};

use super::{
    format::FORMAT,
    mark::Mark,
    notice::{Head, Origin},
    time::Millis,
};

/// All that Redis knew at one moment of a job, or of a pause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldCopy {
    #[serde(flatten)]
    pub summary: Summary,
    /// A job's head, body, journal and outcome.
    #[serde(default)]
    pub texts: BTreeMap<String, String>,
}

/// What the scripts decide by.
#[serde_with::apply(
    Option => #[serde(default, skip_serializing_if = "Option::is_none")],
    bool => #[serde(default, skip_serializing_if = "std::ops::Not::not")],
)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub v: u32,
    pub kind: Kind,
    /// The job's key, the target's name or the batch's id.
    pub name: String,
    /// When it was made.
    pub mark: Mark,
    /// When the copy was made whose place it has taken, however often that has been renewed.
    pub serial: u64,
    /// The job's state as Lua stores it, or the pause.
    pub facts: Value,
    /// The facts of the job's batch.
    pub batch: Option<Value>,
    /// The job has a result that had yet to be published.
    pub unsent: bool,
    /// Its body lacks the job's secrets.
    pub stripped: bool,
    /// The broker would not take all of its texts, so a recovery puts its job in doubt.
    pub shortened: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Job,
    Target,
    Batch,
}

/// Release 1 kept this in a header, and the job as the message's body.
#[derive(Deserialize)]
struct Release1Header {
    key: Key,
    digest: String,
    admitted: Millis,
    origin: Origin,
}

/// Why a message is no copy that this release can use.
#[derive(Debug, PartialEq, Eq)]
pub enum Unusable {
    LaterFormat,
    Garbled,
}

impl HeldCopy {
    /// The header of its message, which is all that a release must understand of a later one's.
    pub fn header() -> String {
        json!({"v": FORMAT}).to_string()
    }

    /// From a message of this release or an earlier one.
    pub fn read(header: &str, body: &[u8]) -> Result<Self, Unusable> {
        let header: Value = serde_json::from_str(header).map_err(|_| Unusable::Garbled)?;
        let copy = match header["v"].as_u64() {
            Some(1) => serde_json::from_value(header).ok().zip(str::from_utf8(body).ok()).map(
                |(Release1Header { key, digest, admitted, origin }, body)| {
                    Self::of_release_1(&key, &digest, admitted, &origin, body)
                },
            ),
            Some(format) if format > FORMAT.into() => return Err(Unusable::LaterFormat),
            _ => serde_json::from_slice(body).ok(),
        };
        copy.ok_or(Unusable::Garbled)
    }

    /// It says nothing of how far the job had come. The audit renews it, and a recovery passes it over.
    pub fn of_release_1(key: &Key, digest: &str, admitted: Millis, origin: &Origin, body: &str) -> Self {
        let head = Job::from_json(body.as_bytes()).map(|job| json!(Head::of(&job, origin)).to_string());
        let texts = [Some(("body", body.to_owned())), head.ok().map(|head| ("head", head))];
        let summary = Summary {
            v: FORMAT,
            kind: Kind::Job,
            name: key.to_string(),
            mark: Mark::default(),
            serial: 0,
            facts: json!({"digest": digest, "admitted": admitted, "replies": origin.reply.as_slice()}),
            batch: None,
            unsent: false,
            stripped: false,
            shortened: false,
        };
        Self { summary, texts: texts.into_iter().flatten().map(|(name, text)| (name.into(), text)).collect() }
    }

    /// Whether a recovery can restore anything from it.
    pub fn has_state(&self) -> bool {
        self.summary.mark.number > 0
    }

    /// Leaves out what became of the job, or failing that the job too. False if there was nothing left.
    pub fn shorten(&mut self) -> bool {
        let before = self.texts.len();
        self.texts.retain(|name, _| matches!(name.as_str(), "head" | "body" | "redacted"));
        if self.texts.len() == before {
            self.texts.clear();
        }
        self.summary.shortened = true;
        before > 0
    }

    /// The job as it was submitted.
    pub fn submission(&self) -> Result<(Job, Origin), Problem> {
        let text = |name| self.texts.get(name).map_or("", String::as_str);
        let head = serde_json::from_str::<Head>(text("head")).ok();
        let (client, traceparent) = head.map(|head| (head.client, head.traceparent)).unwrap_or_default();
        let reply = Deserialize::deserialize(&self.summary.facts["replies"][0]).ok();
        Ok((Job::from_json(text("body").as_bytes())?, Origin { client, traceparent, reply }))
    }
}

/// Copies that a script has made, for its caller to publish.
pub(super) fn parse_all(texts: &[String]) -> serde_json::Result<Vec<HeldCopy>> {
    texts.iter().map(|text| serde_json::from_str(text)).collect()
}
