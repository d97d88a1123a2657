//! Taking notices from the outbox, and dropping those that the broker has confirmed.

use std::time::Duration;

use serde::{Deserialize, Serialize, de::IgnoredAny};
use uuid::Uuid;

use crate::store::{
    client::Store,
    copy::HeldCopy,
    error::Error,
    notice::{About, Notice, Origin},
    script::{Request, Script},
    time::millis,
};

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Exchange<'a> {
    /// Proof of the turn in which the confirmed notices were taken.
    token: Option<&'a str>,
    /// The id of the first confirmed notice.
    first: Option<&'a str>,
    sent: usize,
    /// The results among them, whose retention now starts.
    results: Vec<SentResult<'a>>,
    /// Whether a job may be waiting for one of them before it sends a write.
    is_awaited: bool,
    next_token: &'a str,
    most: usize,
    turn: u64,
}

#[derive(Serialize)]
struct SentResult<'a> {
    key: String,
    id: &'a str,
}

impl Request for Exchange<'_> {
    const SCRIPT: Script = Script::Outbox;
    /// The notices come as texts.
    type Reply = IgnoredAny;
}

/// Notices that this worker alone is to send.
#[derive(Debug, Default)]
pub struct Handout {
    token: Option<String>,
    pub notices: Vec<Notice>,
    /// For each notice, the copy that is to follow it.
    pub copies: Vec<Option<HeldCopy>>,
}

#[derive(Deserialize)]
struct Stored {
    #[serde(flatten)]
    notice: Notice,
    copy: Option<HeldCopy>,
}

impl Stored {
    fn split(self) -> (Notice, Option<HeldCopy>) {
        let copy = match &self.notice.about {
            About::Hold { head, body } => {
                let origin = Origin {
                    client: head.client.clone(),
                    traceparent: head.traceparent.clone(),
                    reply: None,
                };
                Some(HeldCopy::of_release_1(&head.key, &head.digest, self.notice.at, &origin, body))
            }
            _ => self.copy,
        };
        (self.notice, copy)
    }
}

impl Store {
    /// Drops what was `sent` from the outbox, and takes up to `most` more for the length of `turn`.
    /// There are none while another worker is sending.
    pub async fn exchange_notices(
        &self,
        sent: &Handout,
        most: usize,
        turn: Duration,
    ) -> Result<Handout, Error> {
        let token = Uuid::new_v4().simple().to_string();
        let results = sent
            .notices
            .iter()
            .filter_map(|notice| Some(SentResult { key: notice.result()?.head.id(), id: &notice.id }));
        let request = Exchange {
            token: sent.token.as_deref(),
            first: sent.notices.first().map(|notice| notice.id.as_str()),
            sent: sent.notices.len(),
            results: results.collect(),
            is_awaited: sent.notices.iter().any(Notice::may_precede_a_write),
            next_token: &token,
            most,
            turn: millis(turn),
        };
        let taken = self.run(&request, &[]).await?.texts;
        let stored = taken.iter().map(|notice| serde_json::from_str(notice).map(Stored::split));
        let (notices, copies) = stored.collect::<Result<_, _>>()?;
        Ok(Handout { token: Some(token), notices, copies })
    }
}
