//! Going on with a job that has ended, as an operator asks.

use jiff::Timestamp;
use uuid::Uuid;

use super::{Entry, Past, Phase, Record};
use crate::driver::OpKind;

/// What an operator last did to make a job go on after it had ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reopened {
    /// How often that has been done. A record that has the same count has been reopened already.
    pub count: u32,
    /// How it was done the last time.
    pub by: ReopenedBy,
}

/// An operator's verb.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReopenedBy {
    /// Run the job again.
    Retry,
    /// The call in doubt took effect: go on after it.
    Resolve,
}

impl Record {
    /// A new run, which keeps the results of the earlier ones, and the VM if they made it.
    pub(crate) fn retried(self, past: Past, now: Timestamp) -> Self {
        let mut next = Self { past: Some(Box::new(past)), ..Self::new(now) };
        next.restart = self.restart.filter(|restart| !restart.sent);
        // Without its uid, a VM with that id may by now be another's.
        if self.made_vm && self.pin.as_ref().is_some_and(|pin| pin.uid.is_some()) {
            let making = self.done.into_iter().filter(|entry| entry.op == OpKind::Create);
            next.done = making.map(|entry| Entry { skipped: true, ..entry }).collect();
            next.completed.extend(self.completed.get(&OpKind::Create));
            (next.marker, next.pin, next.made_vm) = (self.marker, self.pin, true);
        }
        next
    }

    /// For a retried job whose half-made VM has been deleted since: it starts from nothing.
    pub(crate) fn forget_vm(&mut self) {
        let (past, reopenings) = (self.past.take(), self.reopenings);
        *self = Self { past, reopenings, failed_attempts: self.failed_attempts, ..Self::new(self.started) };
    }

    /// The same run, with the step in doubt counted as done.
    pub(crate) fn resolved(mut self) -> Self {
        let first_error = self.ending().map(|ending| ending.failure.clone());
        let in_flight = self.intent.take().and(self.todo.pop_front());
        let was_started_again = self.has_done(|op| op == OpKind::StartAgain);
        if let Some(entry) = self.doubtful.take().map(|entry| *entry).or(in_flight) {
            self.complete(entry);
        }
        let mut past = self.past.take().unwrap_or_default();
        past.first_error = past.first_error.or(first_error);
        if was_started_again {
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
            phase: Phase::Applying,
            token: Uuid::new_v4(),
            locked: false,
            resending: false,
            failed_attempts: 0,
            attempts_before: 0,
            waiting_since: None,
            past: Some(past),
            reported: None,
            ..self
        }
    }
}
