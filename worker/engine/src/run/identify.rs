//! Finding a job's VM without running the job.

use vmjobs_schemas::{Action, Job};

use crate::{
    decide,
    driver::{Fault, Locator, Needs, Platform},
    identity::Identity,
};

/// The VM that `job` would find if it ran now, by the cheapest read that tells.
pub async fn identify(platform: &dyn Platform, job: &Job) -> Result<Option<Identity>, Fault> {
    // A job that deletes for good also finds a VM in the recycle bin.
    let deletion = job.params.permanently.then(|| decide::deletion(job));
    let snapshots_left = job.action == Action::DeleteSnapshot;
    let needs = Needs { deletion, snapshots_left, dry_run: true, ..Needs::default() };
    let seen = platform.read(&Locator { name: job.subject(), pin: None }, &needs).await?;
    let deleted = platform.view_deleted(&seen);
    Ok(seen.view.or(deleted).map(|view| Identity::of(&view.resource)))
}
