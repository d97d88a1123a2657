//! Going on with a job that has ended, as an operator asks.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;
use vmjobs_schemas::Status;

use super::{Check, Ending, Entry, Past, Phase, Record, Remedy, Restart};
use crate::driver::OpKind;

/// What an operator last did to make a job go on after it had ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Reopened {
    /// How often that has been done. A record that has the same count has been reopened already.
    pub count: u32,
    /// How it was done the last time.
    pub by: ReopenedBy,
}

/// An operator's verb.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReopenedBy {
    /// Run the job again.
    Retry,
    /// The call in doubt took effect: go on after it.
    Resolve,
}

impl Record {
    /// A new run. It keeps the results of the earlier ones, and goes on with a VM or disks that they made.
    pub(crate) fn retried(mut self, past: Past, now: Timestamp) -> Self {
        let check = self.check.as_ref().and_then(Check::carried_over);
        if let Some(remedy) = self.remedy.take() {
            // A remedy that has failed too may not have started the VM either.
            let still_off = self.ending().and(remedy.failed.left_off.clone());
            let (restart, left_off, staged) = (self.restart, self.left_off.or(still_off), self.staged);
            self = Self { restart, left_off, staged, ..remedy.failed };
        }
        let has_begun = self.has_written() || !past.steps.is_empty();
        let mut next = Self { past: Some(Box::new(past)), ..Self::new(now) };
        self.owe_start_again();
        // Without its uid, a VM with that id may by now be another's.
        if let Some(pin) = self.pin.filter(|pin| has_begun && pin.uid.is_some()) {
            (next.pin, next.made_vm, next.staged) = (Some(pin), self.made_vm, self.staged);
            (next.keys_left, next.check) = (self.keys_left, check);
            next.restart = self.restart.filter(|restart| !restart.sent);
        }
        let has_swapped = next.pin.is_some() && self.done.iter().any(Entry::replaces_data);
        let goes_on = |entry: &Entry| match entry.op {
            OpKind::Create => next.made_vm,
            // The VM may still lack what this took from it.
            _ if entry.disables && entry.undo.is_some() => next.pin.is_some(),
            OpKind::ReplaceBootDisk | OpKind::RestoreBackup | OpKind::MoveDisk => has_swapped,
            op => op == OpKind::Undelete,
        };
        let kept = self.done.into_iter().filter(|entry| goes_on(entry) && !entry.discredited);
        next.done = kept.map(|entry| Entry { skipped: true, ..entry }).collect();
        next.completed = next.done.iter().filter(|entry| entry.completes).map(|entry| entry.op).collect();
        if next.made_vm || has_swapped {
            next.marker = self.marker;
        }
        next
    }

    /// The run that takes this one back, by putting back `spec` or else by deleting the VM.
    pub(crate) fn remedied(mut self, spec: Option<Value>, past: Past, now: Timestamp) -> Self {
        Self {
            pin: self.pin.clone(),
            locked: self.locked,
            made_vm: self.made_vm,
            resource: self.resource.clone(),
            staged: self.staged.clone(),
            check: self.check.as_ref().and_then(Check::carried_over).filter(|_| spec.is_some()),
            warnings: std::mem::take(&mut self.warnings),
            // So that no gate or deadline stops it.
            touched: true,
            failed_attempts: self.failed_attempts,
            attempts_before: self.failed_attempts,
            reopenings: self.reopenings,
            past: Some(Box::new(past)),
            remedy: Some(Box::new(Remedy { failed: self, spec })),
            ..Self::new(now)
        }
    }

    /// For a retried job that makes a VM, where the one that it knew has gone since: it starts from nothing.
    pub(crate) fn forget_vm(&mut self) {
        let (past, reopenings) = (self.past.take(), self.reopenings);
        *self = Self { past, reopenings, failed_attempts: self.failed_attempts, ..Self::new(self.started) };
    }

    /// The same run, with the step in doubt counted as done.
    pub(crate) fn resolved(mut self) -> Self {
        let (ending, mut past) = (self.ending().cloned(), self.past.take().unwrap_or_default());
        past.first_error = past.first_error.or(ending.as_ref().map(|ending| ending.failure.clone()));
        // The time in doubt does not count against the guest.
        self.check = self.check.take().map(|check| check.carried_over().unwrap_or(check));
        let in_flight = self.intent.take().and(self.todo.pop_front());
        let doubtful = self.doubtful.take().map(|entry| *entry).or(in_flight);
        let was_started_again = self.has_done(|op| op == OpKind::StartAgain);
        let phase = match ending {
            // A job that had failed or been cancelled before the doubt arose stays so.
            Some(Ending { earlier: Some(ending), .. }) => Phase::Unwinding { ending: *ending },
            Some(ending) if ending.status != Status::InDoubt => Phase::Unwinding { ending },
            Some(_) if doubtful.is_none() => Phase::Vouched,
            _ => Phase::Applying,
        };
        self.owe_start_again();
        doubtful.into_iter().for_each(|entry| self.complete(entry));
        if was_started_again && phase == Phase::Applying {
            // The VM runs again, so a step that needs it off has to be free to stop it once more.
            let is_restart = |entry: &mut Entry| entry.op.stops() || entry.op == OpKind::StartAgain;
            for entry in self.done.extract_if(.., is_restart).filter(|entry| !entry.skipped) {
                past.disruptive |= entry.interrupts;
                past.steps.push(entry.in_words());
                self.completed.extend([OpKind::Reboot, OpKind::Reset]);
                self.touched = true;
            }
        }
        // Time has passed, so a VM that the job made may be in use by now.
        self.done.iter_mut().for_each(|entry| entry.creates = false);
        self.todo.clear();
        Self {
            phase,
            token: Uuid::new_v4(),
            locked: false,
            resending: false,
            failed_attempts: 0,
            attempts_before: 0,
            waiting_since: None,
            needs_window: true,
            past: Some(past),
            reported: None,
            ..self
        }
    }

    fn owe_start_again(&mut self) {
        if let Some(step) = self.left_off.take() {
            self.restart = Some(Restart { step, sent: false });
        }
    }
}
