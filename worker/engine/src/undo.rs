//! The job that takes back what another has done. Nothing here does I/O.

use serde_json::Value;
use vmjobs_schemas::{Action, Checks, Code, Expect, Health, Job, Outcome, Params, Spec, Verify};

use crate::inverse::{Inverse, params_for_the_way_back};

/// How much of a job can be undone.
#[derive(Debug, Default, PartialEq)]
pub struct Undo {
    /// `None` if there is nothing that can be. It still has the first job's key and batch.
    pub job: Option<Job>,
    /// What stays, and why.
    pub lasting: Vec<String>,
}

impl Undo {
    /// For a job that has ended. With `force`, a guest that does not shut down has its power cut.
    pub fn of(job: &Job, outcome: &Outcome, force: bool) -> Self {
        let stays = |why: &str| Self { job: None, lasting: vec![why.into()] };
        let has_vanished = outcome.reverted && outcome.changes.is_empty();
        let is_cut = outcome.omitted.iter().any(|field| field == "changes" || field == "state");
        let (state, resource) = match (&outcome.state, &outcome.resource, lasting_deed(job)) {
            _ if job.only_reads() || !outcome.changed || has_vanished => return Self::default(),
            (.., Some(deed)) => return stays(deed),
            _ if outcome.changes.is_empty() && outcome.destroys.is_empty() && !is_cut => {
                return Self::default();
            }
            (Some(state), Some(resource), _) if !is_cut => (state, resource),
            _ => return stays("its result does not say in full how it left the VM"),
        };
        let Inverse { spec, left, lasting, is_from_nothing } = inverse(job, outcome, state);
        if is_from_nothing && job.action == Action::Ensure {
            return stays(NEW_VM);
        }
        let is_broken = force || outcome.error.as_ref().is_some_and(|error| error.code == Code::Unhealthy);
        let mut undo = Job::new(
            job.key.clone(),
            job.target.clone(),
            job.subject().parse().expect("it is a name"),
            Action::Update,
        );
        // The job may have renamed it.
        let name = resource.name.as_deref().filter(|_| job.alias().is_some() && !job.spells_an_id());
        undo.vm = job.vm.as_ref().map(|vm| name.and_then(|name| name.parse().ok()).unwrap_or(vm.clone()));
        (undo.pool, undo.owner) = (job.pool.clone(), job.owner.clone());
        (undo.batch, undo.priority, undo.disruption) = (job.batch.clone(), job.priority, job.disruption);
        undo.expect = Expect { uid: resource.uid.clone(), ..Expect::default() };

        let moved =
            outcome.changes.iter().find(|change| change.path == "node" && job.action == Action::Migrate);
        if let Some(moved) = moved {
            undo.action = Action::Migrate;
            undo.params = Params { node: moved.from.as_str().map(String::from), ..Params::default() };
            undo.expect.node = moved.to.as_str().map(String::from);
        } else if spec != serde_json::json!({}) {
            let read = |spec: &Value| Spec::read(spec, job.pool.is_some()).ok();
            let Some((spec, left)) = read(&spec).zip(read(&left)) else {
                return stays("no spec can say how it was");
            };
            (undo.spec, undo.if_still, undo.params) =
                (Some(spec), Some(left), params_for_the_way_back(job, is_broken));
        } else {
            return Self { job: None, lasting };
        }
        let was_verified = outcome.health.is_some_and(|health| health != Health::Unverified);
        undo.verify = job.verify.clone().or(was_verified.then_some(Verify::With(Checks::AGENT)));
        // It cannot be verified if it was off.
        if undo.validate().is_err() {
            undo.verify = None;
        }
        Self { job: Some(undo), lasting }
    }
}

const NEW_VM: &str = "a VM that was made is not deleted";

pub(crate) fn lasting_deed(job: &Job) -> Option<&'static str> {
    match job.action {
        action if job.makes_vm() || action == Action::Restore => Some(NEW_VM),
        Action::Backup => Some("a backup that was taken is not deleted, and one that was pruned is gone"),
        Action::SetPassword => Some("the old password is not known"),
        Action::MoveDisk => Some("a disk that was moved stays so"),
        Action::Snapshot => Some("a snapshot that was taken is not deleted, and one that was pruned is gone"),
        Action::Delete | Action::DeleteSnapshot | Action::DeleteBackup | Action::DeleteDisk => {
            Some("what was deleted is gone")
        }
        Action::Rebuild | Action::Rollback | Action::RestoreBackup => {
            Some("the data that was replaced is gone")
        }
        _ => None,
    }
}

/// For a dry run on a VM that exists, which would be left as `state`.
pub(crate) fn irreversible(job: &Job, outcome: &Outcome, state: &Value) -> Vec<String> {
    let loses_nothing = !outcome.changed
        || matches!(job.action, Action::Snapshot | Action::Backup) && outcome.destroys.is_empty();
    match lasting_deed(job) {
        _ if loses_nothing => Vec::new(),
        Some(deed) => vec![deed.into()],
        None => inverse(job, outcome, state).lasting,
    }
}

fn inverse(job: &Job, outcome: &Outcome, state: &Value) -> Inverse {
    let ours = outcome.changes.iter().filter(|change| !outcome.unexpected.contains(&change.path));
    let mut inverse =
        Inverse::of(&Vec::from_iter(ours.cloned()), &outcome.were_unset, state, job.pool.is_some());
    inverse
        .lasting
        .extend(outcome.unexpected.iter().map(|path| format!("{path}: the job did not ask for this change")));
    inverse
        .lasting
        .extend(outcome.destroys.iter().map(|thing| format!("{thing}: what was destroyed is gone")));
    inverse
}
