//! Finding a VM without running a job.

use serde_json::Value;
use vmjobs_schemas::{Action, Include, Job, Resource};

use crate::{
    decide,
    driver::{Fault, Locator, Needs, Platform},
    export::editable,
    identity::Identity,
    secrets::{hide_in_vm, without_secrets},
};

/// The VM that `job` would find if it ran now, by the cheapest read that tells.
pub async fn identify(platform: &dyn Platform, job: &Job) -> Result<Option<Identity>, Fault> {
    // A job that deletes for good also finds a VM in the recycle bin.
    let deletion = job.params.permanently.then(|| decide::deletion(job));
    let snapshots_left = job.action == Action::DeleteSnapshot;
    let backups = decide::backups_to_delete(job);
    let needs = Needs { deletion, snapshots_left, backups, dry_run: true, ..Needs::default() };
    let seen = platform.read(&Locator { name: job.subject(), pin: None }, &needs).await?;
    let deleted = platform.view_deleted(&seen);
    Ok(seen.view.or(deleted).map(|view| Identity::of(&view.resource)))
}

/// A VM as a `read` would give it now.
pub struct Look {
    /// Which it is.
    pub resource: Resource,
    /// All its fields.
    pub state: Value,
    /// Those that belong in a file.
    pub spec: Value,
}

/// Reads one VM. `None` if there is none.
pub async fn look(platform: &dyn Platform, name: &str, include: &[Include]) -> Result<Option<Look>, Fault> {
    let needs = Needs { details: true, dry_run: true, ..Needs::default() }.including(include);
    let Some(view) = platform.read(&Locator { name, pin: None }, &needs).await?.view else { return Ok(None) };
    let (mut resource, mut state) = (view.resource_with(include), without_secrets(&view.state));
    hide_in_vm(Some(&mut resource), Some(&mut state));
    Ok(Some(Look { resource, spec: editable(&state, &view.derived), state }))
}
