//! Keeping apart the jobs that spell one VM differently. Nothing is concluded from a read, and nothing sent,
//! until the lock shows that no other job had the VM meanwhile.

use super::{Halt, Next, Run, poll_interval};
use crate::{
    driver::{Pin, View},
    identity::Identity,
    journal::Lock,
};

impl Run<'_> {
    /// Pins the VM that was seen, or notes that it has to be locked first.
    pub(super) fn pin(&mut self, seen: Option<&View>) {
        self.unlocked = None;
        let Some(View { resource, .. }) = seen else { return };
        let pin = Pin { id: resource.id.clone(), uid: resource.uid.clone() };
        let is_held = self.record.locked && self.record.pin.as_ref().is_some_and(|held| held.id == pin.id);
        if is_held || self.job.only_reads() {
            self.record.pin = Some(pin);
        } else {
            self.unlocked = Some((pin, Identity::of(resource)));
        }
    }

    /// Locks the VM if need be. False if the job has to read it again.
    pub(super) async fn lock(&mut self) -> Result<bool, Halt> {
        let Some((pin, vm)) = self.unlocked.take() else { return Ok(true) };
        let lock = self.journal.lock(&vm).await?;
        self.act_on_lock(lock, pin)
    }

    /// The same, and in the same trip saves the record's new intent, which is dropped unless this is true.
    pub(super) async fn lock_and_save_intent(&mut self) -> Result<bool, Halt> {
        let Some((pin, vm)) = self.unlocked.take() else { return Ok(self.save().await.map(|()| true)?) };
        let earlier = self.record.pin.replace(pin.clone());
        self.record.locked = true;
        let lock = self.journal.lock_and_save(&vm, &self.record).await?;
        if lock != Lock::Held {
            (self.record.pin, self.record.locked, self.record.intent) = (earlier, false, None);
        }
        self.act_on_lock(lock, pin)
    }

    /// For `one_per_label`: waits until no other VM with this one's value of that label is being changed. False if the
    /// job has to read its VM again.
    pub(super) async fn lock_group(&mut self) -> Result<bool, Halt> {
        let label = self.job.batch.as_ref().and_then(|batch| batch.one_per_label.as_deref());
        let labels = self.view.as_ref().and_then(|view| view.as_ref()?.state.labels());
        let value = label.zip(labels).and_then(|(label, labels)| labels.get(label)?.value());
        let Some(group) = label.zip(value).map(|(label, value)| format!("{label}={value}")) else {
            return Ok(true);
        };
        // The VM first, so that whoever has a group waits for no other job.
        if !self.lock().await? {
            return Ok(false);
        }
        if self.journal.lock_group(&group).await? {
            return Ok(true);
        }
        if self.obey() {
            return Ok(false);
        }
        self.save().await?;
        let delay = poll_interval(self.since(self.record.started));
        Err(Next::Wait { reason: format!("another VM with {group} is being changed"), delay }.into())
    }

    fn act_on_lock(&mut self, lock: Lock, pin: Pin) -> Result<bool, Halt> {
        match lock {
            Lock::Held => (self.record.pin, self.record.locked) = (Some(pin), true),
            Lock::HeldAfterAnother => self.discard_plan(),
            Lock::Busy | Lock::Denied => return Err(Next::Blocked(pin.id).into()),
        }
        Ok(lock == Lock::Held)
    }
}
