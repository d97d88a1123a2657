//! Which VM a job's `vm` stands for at one moment.

use serde::Serialize;
use vmjobs_schemas::{Job, Resource};

use crate::{
    decide,
    driver::{Fault, Locator, Needs, Platform},
};

/// The ways to spell one VM, and what tells it from a later one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Identity {
    /// Its native id.
    pub id: String,
    /// Its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Its uid, or its id if it has none. `None` only for a VM that has yet to be made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
}

impl Identity {
    /// Of a VM that has been read.
    pub fn of(Resource { id, name, uid, .. }: &Resource) -> Self {
        Self { id: id.clone(), name: name.clone(), uid: Some(uid.as_ref().unwrap_or(id).clone()) }
    }

    /// Of the VM that is to be made with this id.
    pub fn unmade(id: &str) -> Self {
        Self { id: id.into(), name: None, uid: None }
    }

    /// Whether a job could give this for the VM.
    pub fn is_spelled(&self, subject: &str) -> bool {
        [Some(&self.id), self.name.as_ref(), self.uid.as_ref()].into_iter().flatten().any(|it| it == subject)
    }
}

/// The VM that `job` would find if it ran now, by the cheapest read that tells.
pub async fn identify(platform: &dyn Platform, job: &Job) -> Result<Option<Identity>, Fault> {
    // A job that deletes for good also finds a VM in the recycle bin.
    let deletion = job.params.permanently.then(|| decide::deletion(job));
    let needs = Needs { deletion, dry_run: true, ..Needs::default() };
    let seen = platform.read(&Locator { name: job.subject(), pin: None }, &needs).await?;
    Ok(seen.view.map(|view| Identity::of(&view.resource)))
}
