//! From a read to the steps that come next, or to the job's success.

use vmjobs_schemas::{Action, Code, Failure, Power, Status};

use super::{Forecast, Halt, Next, Run, room::Demand};
use crate::{
    decide::{self, Break},
    driver::{Fault, Observation, OpKind},
    identity::Identity,
    journal::{Lock, Order},
    outcome::{self, After, plan_digest},
    record::{Check, Entry, Phase},
    secrets,
    trace::Trace,
    undo::irreversible,
};

/// How many ids in a row a new VM may find taken by other jobs before it waits for one of them.
const MOST_TAKEN_IDS: usize = 256;

/// What a read comes to.
enum Verdict {
    Send(Vec<Entry>),
    Applied,
    Busy(String),
    CannotStart(Failure),
    DryRun(Next),
}

impl Run<'_> {
    pub(super) async fn plan(&mut self) -> Result<(), Halt> {
        self.platform.support().admits(self.job)?;
        self.rules.tenancy.admits(self.job)?;
        self.admit_checks()?;
        // A job that has written is cancelled only once a read shows that there is more to do.
        let may_be_over = self.record.has_written() && self.journal.order() == Some(Order::Cancel);
        if !may_be_over && self.obey() {
            return Ok(());
        }
        let mut taken = Vec::new();
        let verdict = loop {
            let (record, makes_vm) = (&self.record, self.job.may_make_vm());
            // Only once it is known what a rollback has to keep can the driver read what that needs.
            let is_first_look = record.before.is_none() && decide::preserves_fields(self.job);
            let is_inherited =
                makes_vm && record.reopenings > 0 && record.pin.is_some() && record.is_untouched();
            let checked = match self.job.owner.as_ref().filter(|_| !self.has_begun()) {
                Some(owner) => Box::pin(self.check_what_is_named(owner)).await,
                None => Ok(()),
            };
            let seen = match checked {
                Ok(()) => self.read(&taken).await,
                Err(halt) => Err(halt),
            };
            if is_inherited && matches!(self.view, Some(None)) {
                self.record.forget_vm();
                self.view = None;
                continue;
            }
            let seen = seen?;
            if is_first_look {
                continue;
            }
            self.keep_boot_disk(&seen)?;
            self.resolve_boot_slot(&seen)?;
            self.leave_what_has_changed(&seen);
            if self.must_rewrite {
                return Ok(());
            }
            // The snapshots and backups that a deleted VM has left are guarded as that VM's.
            let deleted = self
                .platform
                .view_deleted(&seen)
                .filter(|_| matches!(self.job.action, Action::DeleteSnapshot | Action::DeleteBackup));
            self.pin(seen.view.as_ref().or(deleted.as_ref()));
            let verdict = self.judge(&seen);
            let steps = if let Ok(Verdict::Send(steps)) = &verdict { &steps[..] } else { &[] };
            let new_id = steps.iter().find_map(|entry| entry.new_id.clone());
            let locks_with_first_write = !steps.is_empty() && new_id.is_none() && !self.record.has_written();
            if !locks_with_first_write && !self.lock().await? {
                continue;
            }
            let Some(id) = new_id else { break verdict? };
            match self.journal.lock(&Identity::unmade(&id)).await? {
                Lock::Held | Lock::HeldAfterAnother => break verdict?,
                Lock::Busy if !taken.contains(&id) && taken.len() < MOST_TAKEN_IDS => taken.push(id),
                Lock::Busy | Lock::Denied => return Err(Next::Blocked(id).into()),
            }
        };
        if let Some(demand) =
            self.demand.take().filter(|_| matches!(verdict, Verdict::Send(_) | Verdict::DryRun(_)))
            && !Box::pin(self.make_room(*demand)).await?
        {
            return Ok(());
        }
        // Few jobs have a use for either, and every job's future would have room for them.
        if let (Verdict::Send(_), Some(forecast)) = (&verdict, self.forecast.take())
            && (self.job.batch.is_some() || self.job.verify.is_some())
        {
            if !Box::pin(self.lock_group()).await? {
                return Ok(());
            }
            Box::pin(self.check_before(forecast)).await?;
        }
        match verdict {
            Verdict::Send(steps)
                if self.record.needs_window && steps.iter().any(|entry| entry.interrupts) =>
            {
                if self.journal.is_outside_window() {
                    return Ok(self.await_window().await?);
                }
                self.record.needs_window = false;
                self.queue(steps);
            }
            Verdict::Send(steps) => self.queue(steps),
            Verdict::Applied => {
                (self.record.phase, self.record.restart) = (Phase::Awaiting, None);
                self.record.waiting_since = None;
                // That read did not ask about the guest.
                self.view.take_if(|_| matches!(self.record.check, Some(Check::Due(_))));
            }
            Verdict::Busy(reason) => return Err(Fault::Busy(Failure::new(Code::Busy, reason), None).into()),
            Verdict::CannotStart(failure) => self.fail_to_start(Status::Failed, failure),
            Verdict::DryRun(next) => return Err(next.into()),
        }
        Ok(())
    }

    pub(super) fn queue(&mut self, steps: Vec<Entry>) {
        if steps.iter().any(|entry| entry.op == OpKind::StartAgain) {
            self.record.attempts_before = self.record.failed_attempts;
        }
        self.record.todo = steps.into();
        // The job may wait for hours.
        self.record.todo.shrink_to_fit();
    }

    fn judge(&mut self, seen: &Observation) -> Result<Verdict, Failure> {
        let (platform, job) = (self.platform, self.job);
        // While a VM is down for the job, every wait is an outage, so only a write that is refused brings one about.
        let is_down = self.record.owes_start() && seen.view.as_ref().is_some_and(|view| !view.is_in_use());
        let busy = seen.view.as_ref().and_then(|view| view.busy.clone().or_else(|| self.awaited_agent(view)));
        let busy = busy.filter(|_| !job.only_reads() && !is_down);
        let in_transit = seen.view.as_ref().is_some_and(|view| view.resource.power == Some(Power::Unknown));
        // The state of a VM that is busy is not its last word.
        let refuse = |failure: Failure| match (failure.code, busy.clone()) {
            (Code::InvalidState | Code::NotApplied, Some(reason)) => Ok(Verdict::Busy(reason)),
            (Code::DisruptionNotAllowed, Some(reason)) if in_transit => Ok(Verdict::Busy(reason)),
            _ => Err(failure),
        };
        let round = match (decide::decide(platform, job, &mut self.record, seen), &busy) {
            (Ok(()), _) => None,
            (Err(Break::Send(round)), _) => Some(*round),
            (Err(Break::Fail(failure)), _) => return refuse(failure),
            (Err(Break::CannotStart(_)), Some(reason)) => return Ok(Verdict::Busy(reason.clone())),
            (Err(Break::CannotStart(failure)), None) => return Ok(Verdict::CannotStart(failure)),
        };
        let steps = round.as_ref().map(|round| round.entries.clone());
        if self.record.is_untouched() {
            let (record, predicted) = match decide::rehearse(platform, job, self.record.clone(), seen, round)
            {
                Ok(rehearsed) => rehearsed,
                Err(failure) => return refuse(failure),
            };
            self.record.planned = Some(record.done.len());
            self.demand = Demand::of(seen.view.as_ref(), predicted.as_ref()).filter(|_| !self.has_begun());
            self.forecast = Some(Forecast {
                interrupts: record.sent().any(|entry| entry.interrupts) && !record.vm_is_new(),
                ends_running: predicted
                    .as_ref()
                    .is_some_and(|view| view.resource.power == Some(Power::Running)),
            });
            self.record.placed_on = predicted
                .as_ref()
                .filter(|_| seen.view.is_none())
                .and_then(|view| view.resource.node.clone());
            let plan =
                || plan_digest(job, &self.submitted.params, &record, seen.view.as_ref(), predicted.as_ref());
            if !self.has_begun() && job.expect.plan.as_ref().is_some_and(|reviewed| *reviewed != plan()) {
                let why = "expect.plan: the job would now do something else than its dry run showed";
                return Err(Failure::new(Code::PreconditionFailed, why));
            }
            if job.dry_run {
                let mut outcome = outcome::outcome(job, &record, After::Seen(predicted.as_ref()));
                outcome.plan = Some(plan());
                outcome.resource = seen.view.as_ref().map(|view| view.resource_with(&job.params.include));
                outcome.state = seen.view.as_ref().map(|view| secrets::without_secrets(&view.state));
                if seen.view.is_some() {
                    let after = predicted.map(|view| secrets::without_secrets(&view.state));
                    outcome.irreversible = irreversible(job, &outcome, &after.unwrap_or_default());
                }
                let (trace, attempts) =
                    (Trace::of(job, &self.record, seen.view.as_ref()).into(), record.attempt());
                let finish =
                    Next::Finish { status: Status::Succeeded, outcome: outcome.into(), attempts, trace };
                return Ok(Verdict::DryRun(finish));
            }
        }
        // A guest that hangs in its shutdown would otherwise never be cut off.
        let cannot_wait = |op| op == OpKind::StartAgain || (op == OpKind::PowerOff && in_transit);
        Ok(match (steps, busy) {
            (None, _) => Verdict::Applied,
            (Some(steps), Some(reason)) if !cannot_wait(steps[0].op) => Verdict::Busy(reason),
            (Some(steps), _) => Verdict::Send(steps),
        })
    }
}
