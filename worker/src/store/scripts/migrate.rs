//! Standing by while an earlier release's workers run, and then migrating what they stored.

use std::{sync::atomic::Ordering, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use vmjobs_schemas::{Job, Status};

use super::admit::Traits;
use crate::store::{
    client::Store,
    error::Error,
    format::FORMAT,
    notice::Head,
    script::{Request, Script, encode},
};

/// Earlier workers count as gone after so many replies in a row without one, which takes two seconds or more. Time
/// alone would not do: while Redis restarts or fails over, they can no more reach it than we can.
const QUIET_REPLIES: u32 = 8;
const STANDBY_POLL: Duration = Duration::from_millis(250);

#[derive(Serialize)]
struct Migrate {
    may_begin: bool,
    has_registered: bool,
    statuses: Vec<Status>,
    redactions: Vec<Redaction>,
}

#[derive(Deserialize)]
struct Migrated {
    migration: Migration,
    seal_key: Option<String>,
    #[serde(default)]
    unredacted: Vec<Unredacted>,
}

/// A job as release 1 stored it, which may hold secrets or may yet run.
#[derive(Deserialize)]
struct Unredacted {
    key: String,
    head: String,
    body: String,
}

/// Its head and body without them. Both are `None` if it has none, or cannot be read. Release 1 kept no traits.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Redaction {
    key: String,
    head: Option<String>,
    body: Option<String>,
    traits: Option<Traits>,
}

impl Unredacted {
    fn redact(self) -> Redaction {
        let job = Job::from_json(self.body.as_bytes()).ok();
        let texts = || {
            let job = job.as_ref()?;
            let head = Head { digest: job.digest(), ..serde_json::from_str(&self.head).ok()? };
            Some((encode(&head), job.redacted()?.to_json()))
        };
        let (head, body) = texts().unzip();
        Redaction { key: self.key, head, body, traits: job.as_ref().map(Traits::of) }
    }
}

impl Request for Migrate {
    const SCRIPT: Script = Script::Migrate;
    type Reply = Migrated;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Migration {
    /// Nothing has been written.
    StandingBy {
        earlier_workers: u32,
    },
    UnderWay,
    /// The data is in this release's format, or there is none.
    Done,
}

impl Store {
    /// Returns once the data is in this release's format, which as a rule is at once. It is safe to drop at any
    /// point, and for several workers to do at the same time.
    pub async fn migrate(&self) -> Result<(), Error> {
        let (mut quiet_replies, mut before) = (0, Migration::Done);
        loop {
            let migration = self.migrate_a_batch(quiet_replies >= QUIET_REPLIES).await;
            let migration = migration.inspect_err(|_| self.standing_by.store(false, Ordering::Relaxed))?;
            if std::mem::replace(&mut before, migration) != migration {
                log(migration);
            }
            if migration == Migration::Done {
                return Ok(());
            }
            // The first tick ends this, so that the worker is ready all the way through.
            self.standing_by.store(true, Ordering::Relaxed);
            if let Migration::StandingBy { earlier_workers } = migration {
                quiet_replies = if earlier_workers > 0 { 0 } else { quiet_replies + 1 };
                sleep(STANDBY_POLL).await;
            }
        }
    }

    /// One batch of the migration. It begins if it `may_begin` and no earlier worker is connected, or if this
    /// worker has registered before.
    pub async fn migrate_a_batch(&self, may_begin: bool) -> Result<Migration, Error> {
        let has_registered = self.has_registered.load(Ordering::Relaxed);
        let statuses = [Status::PROGRESS, Status::FINAL].concat();
        let mut request = Migrate { may_begin, has_registered, statuses, redactions: Vec::new() };
        loop {
            let Migrated { migration, seal_key, unredacted } = self.ask(&request).await?;
            // With it, the earlier workers admit what this one relays from HTTP meanwhile.
            if let Some(seal_key) = seal_key {
                self.seal_key.send_replace(seal_key.into());
            }
            if unredacted.is_empty() {
                return Ok(migration);
            }
            self.standing_by.store(true, Ordering::Relaxed);
            request.redactions = unredacted.into_iter().map(Unredacted::redact).collect();
        }
    }
}

fn log(migration: Migration) {
    match migration {
        Migration::StandingBy { earlier_workers } => tracing::info!(
            earlier_workers,
            "standing by until the workers of the earlier release have gone; they run the jobs meanwhile"
        ),
        Migration::UnderWay => tracing::info!(format = FORMAT, "migrating the data in Redis"),
        Migration::Done => tracing::info!(format = FORMAT, "the data in Redis has been migrated"),
    }
}
