//! `on_failure`: a job that has failed goes on as an `update` that puts the old values back, or as a `delete`.

use vmjobs_schemas::{Action, Change, Code, Job, OnFailure, Params, Spec, Status};

use super::Run;
use crate::{
    inverse::{Inverse, params_for_the_way_back},
    outcome::{self, After},
    record::{Remedy, Revert},
    secrets::without_secrets,
};

impl Run<'_> {
    /// For a job that is about to report, and has read its VM. Returns whether a remedy has begun.
    pub(super) fn begin_remedy(&mut self) -> bool {
        let (job, record) = (self.job, &mut self.record);
        let (Some(on_failure), Some(ending)) = (job.on_failure, record.ending().cloned()) else {
            return false;
        };
        let is_due = match ending.status {
            // A retry that its guard has refused must keep off the VM.
            Status::Failed if ending.failure.code == Code::PreconditionFailed => record.steps_done() > 0,
            Status::Failed => ending.failure.code != Code::CrashLoop,
            status => status == Status::Cancelled && on_failure == OnFailure::Delete,
        };
        let Some(view) = self.view.as_ref().and_then(Option::as_deref).filter(|_| is_due) else {
            if is_due && self.view.is_none() && record.has_written() {
                record
                    .warnings
                    .push("on_failure: nothing was taken back, since the VM could not be read".into());
            }
            return false;
        };
        let past = outcome::total(job, record, After::Seen(Some(view)));
        let spec = match on_failure {
            OnFailure::Delete if record.made_vm && (record.reopenings == 0 || record.vm_is_new()) => None,
            OnFailure::Delete if record.made_vm => {
                record
                    .warnings
                    .push("on_failure: the VM stays, since it may have come into use meanwhile".into());
                return false;
            }
            OnFailure::Revert if !record.made_vm && record.locked => {
                // The old values are back already, and only the guest is left to verify.
                let is_back = ending.revert == Revert::Worked;
                let is_ours = |change: &&Change| !is_back && !past.unexpected.contains(&change.path);
                let ours: Vec<_> = past.changes.iter().filter(is_ours).cloned().collect();
                let inverse =
                    Inverse::of(&ours, &past.were_unset, &without_secrets(&view.state), job.pool.is_some());
                record
                    .warnings
                    .extend(inverse.lasting.iter().map(|lasting| format!("not reverted: {lasting}")));
                if inverse.is_empty() && !is_back {
                    return false;
                }
                Some(inverse.spec)
            }
            _ => return false,
        };
        self.record = self.record.clone().remedied(spec, past, self.journal.now());
        (self.unsaved, self.must_rewrite) = (true, true);
        true
    }
}

/// The job that carries the remedy out.
pub(super) fn as_job(remedy: &Remedy, mut job: Job) -> Job {
    let is_broken = remedy.failed.ending().is_some_and(|ending| ending.failure.code == Code::Unhealthy);
    (job.on_failure, job.if_still, job.expect, job.guard) = Default::default();
    match &remedy.spec {
        Some(spec) => {
            (job.action, job.params) = (Action::Update, params_for_the_way_back(&job, is_broken));
            job.spec = Spec::read(spec, job.pool.is_some()).ok();
        }
        None => {
            (job.action, job.params) = (Action::Delete, Params { force: true, ..Params::default() });
            (job.spec, job.verify) = (None, None);
        }
    }
    job
}
