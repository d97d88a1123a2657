//! Giving a job up, with a result that still says what it has done.

use serde::{Deserialize, Serialize};
use vmjobs_engine::Record;
use vmjobs_schemas::{Action, Code, Failure, Job, Name, Outcome, Status, api::Forgotten};

use super::operate::Operated;
use crate::{
    config::HistoryBounds,
    store::{
        JobFilter,
        client::Store,
        error::Error,
        outcome::stored,
        scoped,
        script::{Request, Script},
    },
};

#[derive(Serialize)]
struct Abandon<'a> {
    key: &'a str,
    by: &'a str,
    /// The texts are a journal, and the outcome that was made of it.
    has_outcome: bool,
    entry: &'a Entry,
    #[serde(skip_serializing_if = "Option::is_none")]
    bounds: Option<HistoryBounds>,
}

/// For the VM's history: what only the job's body says, once that is known.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
struct Entry {
    action: Option<Action>,
    actor: Option<Name>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Abandoned {
    /// The texts are the job's journal and its body.
    NeedsOutcome,
    #[serde(untagged)]
    Operated(Operated),
}

impl Request for Abandon<'_> {
    const SCRIPT: Script = Script::Abandon;
    type Reply = Abandoned;
}

impl Store {
    /// Abandons some of the jobs of a target that has been forgotten. The newest go first, so that each is cancelled
    /// in the operator's name and not because of one that it comes after.
    pub async fn end_forgotten(&self, target: &str, by: &str) -> Result<Forgotten, Error> {
        const AT_ONCE: u32 = 200;
        let (before, _) = self.remains(target).await?;
        for &status in Status::PROGRESS {
            let mut filter = JobFilter {
                targets: Some(vec![target.into()]),
                status: Some(status),
                ..JobFilter::default()
            };
            let jobs = loop {
                let page = self.jobs(&filter, AT_ONCE).await?;
                filter.cursor = page.next.and_then(|next| next.parse().ok());
                if !page.jobs.is_empty() || filter.cursor.is_none() {
                    break page.jobs;
                }
            };
            for job in jobs {
                self.abandon(&scoped(job.report.owner.as_ref(), &job.report.key), by).await?;
            }
        }
        let (remaining, in_doubt) = self.remains(target).await?;
        Ok(Forgotten { ended: before.saturating_sub(remaining), remaining, in_doubt })
    }

    pub(super) async fn abandon(&self, key: &str, by: &str) -> Result<Operated, Error> {
        let (mut texts, mut entry) = (Vec::new(), Entry::default());
        // Once more for each time that the job's worker saves its journal in between.
        loop {
            let ran = self
                .run(
                    &Abandon { key, by, has_outcome: !texts.is_empty(), entry: &entry, bounds: self.history },
                    &texts,
                )
                .await?;
            texts = match (ran.reply, ran.texts.as_slice()) {
                (Abandoned::Operated(operated), _) => return Ok(operated),
                (Abandoned::NeedsOutcome, [journal, body]) => {
                    if let Ok(job) = Job::from_json(body.as_bytes()) {
                        entry = Entry { action: Some(job.action), actor: job.actor };
                    }
                    vec![journal.clone(), stored(&outcome(body, journal, by)).0]
                }
                _ => return Err(Error::Unusable("a job came without its journal".into())),
            };
        }
    }
}

fn outcome(body: &str, journal: &str, by: &str) -> Outcome {
    let failure = Failure::new(Code::Abandoned, format_args!("{by} gave the job up before it had finished"));
    match (Job::from_json(body.as_bytes()), Record::from_json(journal)) {
        (Ok(job), Ok(record)) => vmjobs_engine::abandon(&job, record, failure),
        _ => failure.into(),
    }
}
