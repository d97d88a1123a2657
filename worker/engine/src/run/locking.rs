//! Keeping apart the jobs that spell one VM differently. Nothing is concluded from an observation, and
//! nothing sent, until the lock shows that no other job had the VM meanwhile.

use super::{Halt, Next, Run};
use crate::{Lock, Pin, View};

impl Run<'_> {
    /// Pins the VM that was seen, or notes that it has to be locked first.
    pub(super) fn pin(&mut self, seen: Option<&View>) {
        self.unlocked = None;
        let Some(View { resource, .. }) = seen.filter(|view| self.is_pinned_vm(view)) else { return };
        let pin = Pin { id: resource.id.clone(), uid: resource.uid.clone() };
        if self.job.only_reads() || self.record.pin.as_ref().is_some_and(|held| held.id == pin.id) {
            self.record.pin = Some(pin);
        } else {
            self.unlocked = Some(pin);
        }
    }

    pub(super) fn is_pinned_vm(&self, view: &View) -> bool {
        self.record.pin.as_ref().is_none_or(|pin| pin.uid.is_none() || pin.uid == view.resource.uid)
    }

    /// Locks the VM if need be. False if the job has to look at it again.
    pub(super) async fn lock(&mut self) -> Result<bool, Halt> {
        let Some(pin) = self.unlocked.take() else { return Ok(true) };
        let lock = self.journal.lock(&pin.id).await?;
        self.heed(lock, pin)
    }

    /// The same, and in the same trip saves the record's new intent, which is dropped unless this is true.
    pub(super) async fn lock_and_save_intent(&mut self) -> Result<bool, Halt> {
        let Some(pin) = self.unlocked.take() else { return Ok(self.save().await.map(|()| true)?) };
        let earlier = self.record.pin.replace(pin.clone());
        let lock = self.journal.lock_and_save(&pin.id, &self.record).await?;
        if lock != Lock::Held {
            (self.record.pin, self.record.intent) = (earlier, None);
        }
        self.heed(lock, pin)
    }

    fn heed(&mut self, lock: Lock, pin: Pin) -> Result<bool, Halt> {
        match lock {
            Lock::Held => self.record.pin = Some(pin),
            Lock::HeldAfterAnother => self.discard_plan(),
            Lock::Busy => return Err(Halt::Next(Next::Blocked(pin.id))),
        }
        Ok(lock == Lock::Held)
    }
}
