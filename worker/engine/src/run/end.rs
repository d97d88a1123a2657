//! How a job ends. One that cannot succeed first starts what it stopped, with the old values if need be.

use vmjobs_schemas::{Action, Code, Failure, Job, Outcome, Status};

use super::{Halt, Next, Run};
use crate::{
    decide::{self, Break},
    driver::OpKind,
    journal::{Interrupted, Order},
    outcome::{self, After},
    record::{Ending, Entry, Phase, Record, Revert},
    secrets,
    trace::Trace,
};

impl Run<'_> {
    /// Ends the job if a standing order says to. Starting the VM again is never called off.
    pub(super) fn obey(&mut self) -> bool {
        let (status, failure) = match self.journal.order() {
            _ if self.record.ending().is_some() || self.is_starting_again() => return false,
            Some(Order::Cancel) if self.owes_todays_values() || self.record.remedy.is_some() => return false,
            Some(Order::Cancel) => {
                (Status::Cancelled, Failure::new(Code::Cancelled, "cancelled by an operator"))
            }
            Some(Order::Abandon(failure)) => (Status::Failed, failure),
            Some(Order::Expire) if !self.record.has_written() => {
                (Status::Expired, Failure::new(Code::Expired, "the job had not started by its deadline"))
            }
            Some(Order::Expire) | None => return false,
        };
        self.end(status, failure);
        true
    }

    /// Whether to end now would leave the VM with a snapshot's owner, plan or firewall.
    fn owes_todays_values(&self) -> bool {
        let keeps_them = self.job.owner.is_some()
            || self.job.action == Action::RestoreBackup
            || decide::preserves_fields(self.job)
            || decide::preserves_filters(self.job, &self.record);
        keeps_them && self.record.phase == Phase::Applying && self.record.has_gone_back()
    }

    /// Drops the rest of the plan.
    pub(super) fn end(&mut self, status: Status, failure: Failure) {
        if self.is_starting_again() {
            return self.fail_to_start(status, failure);
        }
        if self.record.ending().is_some() && status != Status::InDoubt {
            self.record
                .warnings
                .push(format!("the job could not make sure that the VM is as it was: {failure}"));
        }
        let is_last = matches!(self.record.phase, Phase::Unwinding { .. } | Phase::Reporting { .. });
        let ending = self.drop_plan(status, failure);
        self.record.phase = if is_last { Phase::Reporting { ending } } else { Phase::Unwinding { ending } };
    }

    /// The VM that the job stopped does not run again. The old values get one try.
    pub(super) fn fail_to_start(&mut self, status: Status, cause: Failure) {
        let ending = self.drop_plan(status, cause.clone());
        let record = &mut self.record;
        let may_revert =
            ending.revert == Revert::NotTried && ending.status != Status::InDoubt && !record.vm_is_new();
        if let Some(restart) = record.restart.as_mut().filter(|_| may_revert) {
            restart.sent = false;

            record.phase = Phase::Reverting { ending: Ending { revert: Revert::Tried, ..ending }, cause };
        } else {
            record.left_off = record.restart.take().map(|restart| restart.step);
            record.warnings.push(format!("the job stopped the VM and could not start it again: {cause}"));
            record.phase = Phase::Reporting { ending };
        }
    }

    /// The first cause is the one to report, unless a later one leaves a write in doubt.
    fn drop_plan(&mut self, status: Status, failure: Failure) -> Ending {
        let record = &mut self.record;
        record.todo.clear();
        (record.token, record.waiting_since) = (uuid::Uuid::new_v4(), None);
        record.attempts_before = record.failed_attempts;
        match record.ending().cloned() {
            Some(first) if status != Status::InDoubt || first.status == status => first,
            Some(first) => Ending {
                revert: first.revert,
                earlier: Some(Box::new(first)),
                ..Ending::new(status, failure)
            },
            None => Ending::new(status, failure),
        }
    }

    pub(super) fn is_starting_again(&self) -> bool {
        self.record.todo.front().is_some_and(|entry| entry.op == OpKind::StartAgain)
    }

    pub(super) async fn revert(&mut self) -> Result<(), Halt> {
        let seen = self.read(&[]).await?;
        match decide::decide(self.platform, self.job, &mut self.record, &seen) {
            Err(Break::Send(round)) => self.queue(round.entries),
            Err(Break::Fail(failure)) => return Err(failure.into()),
            Err(Break::CannotStart(cause)) => self.fail_to_start(Status::Failed, cause),
            Ok(()) => {
                let Phase::Reverting { mut ending, cause } = self.record.phase.clone() else { return Ok(()) };
                if self.record.has_done(|op| op == OpKind::Revert) {
                    ending.revert = Revert::Worked;
                    let is_news = cause != ending.failure;
                    self.record
                        .warnings
                        .extend(is_news.then(|| format!("the VM did not start at first: {cause}")));
                }
                self.record.phase = Phase::Reporting { ending };
            }
        }
        Ok(())
    }

    pub(super) async fn unwind(&mut self) -> Result<(), Halt> {
        let undos = self.take_undos(|entry| entry.disables);
        if !undos.is_empty() {
            self.queue(undos);
            return Ok(());
        }
        let is_in_doubt = self.record.ending().is_some_and(|ending| ending.status == Status::InDoubt);
        let may_be_open = self.record.has_written() && decide::preserves_filters(self.job, &self.record);
        let Record { done, completed, restart, left_off, warnings, .. } = &mut self.record;
        // Only a job in doubt still has such an undo.
        let may_lack_disks =
            done.iter().any(|entry| entry.disables && entry.undo.is_some() && !completed.contains(&entry.op));
        if let Some(owed) = restart.take_if(|_| may_lack_disks || may_be_open && is_in_doubt) {
            *left_off = Some(owed.step);
            let what = if may_lack_disks { "disks" } else { "firewall" };
            warnings.push(format!("the VM stays off, since it may not have its {what}"));
        }
        if may_be_open && !is_in_doubt && restart.as_ref().is_none_or(|restart| !restart.sent) {
            let seen = self.read(&[]).await?;
            match decide::keep_filters(self.platform, self.job, &mut self.record, &seen) {
                Err(Break::Send(round)) => {
                    self.queue(round.entries);
                    return Ok(());
                }
                Err(Break::Fail(failure)) if seen.view.is_some() => return Err(failure.into()),
                _ => {}
            }
        }
        if let Some(restart) = self.record.restart.clone().filter(|restart| !restart.sent) {
            self.queue(vec![Entry::start_again(restart.step)]);
            return Ok(());
        }
        let Some(ending) = self.record.ending().cloned() else { return Ok(()) };
        let may_restore =
            |op: OpKind| op == OpKind::Resume || (op.stops() && self.job.action != Action::Stop);
        if self.record.restart.is_some() || self.record.sent().any(|entry| may_restore(entry.op)) {
            let seen = self.read(&[]).await?;
            match decide::decide(self.platform, self.job, &mut self.record, &seen) {
                Err(Break::Send(round)) => self.queue(round.entries),
                Err(Break::CannotStart(cause)) => self.fail_to_start(Status::Failed, cause),
                Err(Break::Fail(failure)) if seen.view.is_some() => return Err(failure.into()),
                Ok(()) | Err(Break::Fail(_)) => self.record.phase = Phase::Reporting { ending },
            }
        } else {
            self.record.phase = Phase::Reporting { ending };
        }
        Ok(())
    }

    /// The steps that remove what was made for an op that will not be finished. A job in doubt may yet go on with it.
    fn take_undos(&mut self, is_due: fn(&Entry) -> bool) -> Vec<Entry> {
        let is_over = self.record.ending().is_some_and(|ending| ending.status != Status::InDoubt);
        let Record { done, completed, .. } = &mut self.record;
        let abandoned =
            done.iter_mut().rev().filter(|entry| is_over && is_due(entry) && !completed.contains(&entry.op));
        let undo = |entry: &mut Entry| {
            Some(Entry::new(OpKind::Undo, entry.undo.take()?, format!("undo `{}`", entry.summary)))
        };
        abandoned.filter_map(undo).collect()
    }

    pub(super) async fn report(&mut self) -> Result<(), Halt> {
        let undos = self.take_undos(|_| true);
        if !undos.is_empty() {
            self.queue(undos);
            return Ok(());
        }
        if self.view.is_none() && self.record.has_written() {
            match self.read(&[]).await {
                Err(Halt::Fault(fault)) if self.view.is_none() => {
                    self.record.warnings.push(format!("the VM could not be read back: {fault}"));
                }
                Ok(_) | Err(Halt::Fault(_)) => {}
                Err(halt) => return Err(halt),
            }
        }
        if self.begin_remedy() { Ok(()) } else { Err(self.finish().await?.into()) }
    }

    /// Unless the job has succeeded its record is saved, for `retry` and `resolve` to go on from.
    pub(super) async fn finish(&mut self) -> Result<Next, Interrupted> {
        let view = self.view.take();
        let after = view.as_ref().map_or(After::Unread, |view| After::Seen(view.as_deref()));
        let next = finished(self.job, &self.record, after);
        if self.record.verdict().is_some() {
            self.record.reported = Some(Box::new(outcome::past(self.job, &self.record, after)));
            self.save().await?;
        }
        Ok(next)
    }
}

/// Ends a job from its record alone, for when even asking the platform kills the worker.
pub fn give_up(job: &Job, record: Option<Record>, mut failure: Failure) -> Next {
    let mut record = record.unwrap_or_else(|| Record::new(jiff::Timestamp::now()));
    failure.step = record.step_in_flight().map(|step| step.summary);
    failure.task = record.intent.as_ref().and_then(|intent| intent.task.clone());
    let in_doubt =
        record.occupies_platform() || record.ending().is_some_and(|it| it.status == Status::InDoubt);
    let status = if in_doubt { Status::InDoubt } else { Status::Failed };
    record.phase = Phase::Reporting { ending: Ending::new(status, failure) };
    finished(job, &record, After::Unread).without_secrets(job)
}

/// The outcome of a job that an operator leaves in doubt where it stands. Its stored record stays as it is, for
/// `resolve` or `retry` to go on from.
pub fn abandon(job: &Job, mut record: Record, mut failure: Failure) -> Outcome {
    failure.step = record.step_in_flight().map(|step| step.summary);
    failure.task = record.intent.as_ref().and_then(|intent| intent.task.clone());
    record.give_up_intent();
    if record.owes_start() {
        record.warnings.push("the job may have stopped the VM, and has not started it again".into());
    }
    if let Some(resource) = &mut record.resource {
        resource.power = None;
    }
    record.phase = Phase::Reporting { ending: Ending::new(Status::InDoubt, failure) };
    let mut outcome = outcome::outcome(job, &record, After::Unread);
    secrets::hide_in_outcome(job, &mut outcome);
    outcome
}

fn finished(job: &Job, record: &Record, after: After<'_>) -> Next {
    let outcome = outcome::outcome(job, record, after);
    Next::Finish {
        status: record.verdict().map_or(Status::Succeeded, |ending| ending.status),
        trace: Trace::of(job, record, after.view()).into(),
        outcome: outcome.into(),
        attempts: record.attempt(),
    }
}
