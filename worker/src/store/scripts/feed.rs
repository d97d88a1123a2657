//! Each client's feed of its own results.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use vmjobs_schemas::{Event, Owner, api::ResultPage};

use crate::store::{
    client::Store,
    error::Error,
    notice::Notice,
    script::{Request, Script, encode},
};

/// A place in a feed. Clients keep its text, so that is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// It changes with each recovery.
    generation: u64,
    epoch: String,
    /// The client has had every result up to this one.
    number: u64,
}

/// Why results after a cursor may be missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expired {
    /// They are older than `retention`.
    Retired,
    /// Redis has lost writes since.
    Lost,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "verb", rename = "read")]
struct Read<'a> {
    client: &'a str,
    owner: Option<&'a Owner>,
    cursor: Option<&'a Cursor>,
    limit: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Found {
    Expired(Expired),
    Page { next: Cursor, lost_rejections: bool },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    Notice(Notice),
    Event(Event),
}

impl Request for Read<'_> {
    const SCRIPT: Script = Script::Feed;
    type Reply = Found;
}

#[derive(Serialize)]
#[serde(tag = "verb", rename = "reject")]
struct Reject<'a> {
    senders: Vec<Sender<'a>>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Sender<'a> {
    client: &'a str,
    owner: Option<&'a Owner>,
}

impl Request for Reject<'_> {
    const SCRIPT: Script = Script::Feed;
    type Reply = IgnoredAny;
}

impl Store {
    /// Up to `limit` of the client's results after `cursor`, or from the oldest that is kept. With an owner, only those
    /// of that owner's jobs.
    pub async fn feed(
        &self,
        (client, owner): (&str, Option<&Owner>),
        cursor: Option<&Cursor>,
        limit: u32,
    ) -> Result<Result<ResultPage, Expired>, Error> {
        let _turn = self.inspections.feeds.acquire().await;
        let ran = self.run(&Read { client, owner, cursor, limit }, &[]).await?;
        let (next, lost_rejections) = match ran.reply {
            Found::Expired(expired) => return Ok(Err(expired)),
            Found::Page { next, lost_rejections } => (next.to_string(), lost_rejections),
        };
        let mut results = Vec::new();
        for text in ran.texts {
            results.extend(match serde_json::from_str(&text)? {
                Entry::Notice(notice) => notice.event(),
                Entry::Event(event) => Some(event),
            });
        }
        Ok(Ok(ResultPage { results, next, lost_rejections }))
    }

    /// Adds results of jobs that have no record to the feeds of their clients.
    pub async fn add_to_feeds(&self, results: &[Event]) -> Result<(), Error> {
        let entry = |result| {
            let report = Event::result(result)?;
            Some((
                Sender { client: report.submitted_by.as_deref()?, owner: report.owner.as_ref() },
                encode(result),
            ))
        };
        let (senders, texts): (Vec<_>, Vec<_>) = results.iter().filter_map(entry).unzip();
        if !senders.is_empty() {
            self.run(&Reject { senders }, &texts).await?;
        }
        Ok(())
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.generation, self.number, self.epoch)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Redis passes numbers on with 14 digits.
        let number = |text: &str| text.parse().ok().filter(|number| *number < 10_u64.pow(14));
        let mut parts = text.splitn(3, '-');
        let mut read = || {
            Some(Self {
                generation: number(parts.next()?)?,
                number: number(parts.next()?)?,
                epoch: parts.next()?.into(),
            })
        };
        read().ok_or("must be the `next` of an earlier page")
    }
}
