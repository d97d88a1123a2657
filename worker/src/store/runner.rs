//! Runs a script and reads the envelope that all scripts return, which also says whether the outbox has news, and
//! on which targets a look is due.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::Notify;

use super::{
    connection::Connection, error::Error, mark::Mark, script::Script, signals::Signals, time::Millis,
};

/// How long progress events wait, so that those of a quick job leave with its result and not in its way.
const LINGER: Duration = Duration::from_millis(25);

pub struct Runner {
    pub connection: Connection,
    /// The broker has witnessed writes that Redis lacks. Redis itself is not told, so this worker keeps off it.
    pub is_behind: AtomicBool,
    urgent_notice: Notify,
    routine_notice: Notify,
    pub looks_due: Signals,
}

#[derive(Deserialize)]
pub struct Envelope<T> {
    pub reply: T,
    pub now: Millis,
    mark: Option<Mark>,
    notices: Option<Urgency>,
    #[serde(default)]
    looks: HashMap<String, bool>,
    #[serde(skip)]
    pub texts: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Urgency {
    Urgent,
    Routine,
}

impl Runner {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            is_behind: AtomicBool::new(false),
            urgent_notice: Notify::new(),
            routine_notice: Notify::new(),
            looks_due: Signals::default(),
        }
    }

    pub async fn run<T: DeserializeOwned>(
        &self,
        script: Script,
        request: &str,
        texts: &[String],
    ) -> Result<Envelope<T>, Error> {
        if self.is_behind.load(Ordering::Relaxed)
            && !matches!(script, Script::Check | Script::Register | Script::Migrate)
        {
            return Err(Error::Unchecked);
        }
        let (json, texts) = self.connection.evaluate(script, request, texts).await?;
        let mut envelope: Envelope<T> = serde_json::from_slice(&json)?;
        envelope.mark.take().into_iter().for_each(|mark| self.connection.marks.see(mark));
        for target in envelope.looks.keys() {
            self.looks_due.give(target);
        }
        match envelope.notices {
            Some(Urgency::Urgent) => self.urgent_notice.notify_one(),
            Some(Urgency::Routine) => self.routine_notice.notify_one(),
            None => {}
        }
        Ok(Envelope { texts, ..envelope })
    }

    pub async fn outbox_filled(&self) {
        let lingered = async {
            self.routine_notice.notified().await;
            tokio::time::sleep(LINGER).await;
        };
        tokio::select! {
            () = self.urgent_notice.notified() => {}
            () = lingered => {}
        }
    }
}
