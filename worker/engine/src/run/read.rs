//! Reading the VM, and making sure that it is still the one that the job began with.

use vmjobs_schemas::{Action, Code, Failure};

use super::{Halt, Run};
use crate::{
    decide,
    driver::{Locator, Needs, Observation, View},
    facts::Facts,
};

impl Run<'_> {
    /// Fails if another VM has taken the place of the job's.
    pub(super) async fn read(&mut self, taken_ids: &[String]) -> Result<Observation, Halt> {
        let mut seen = self.read_beside_save(taken_ids).await?;
        self.check_owner(&seen)?;
        // A VM that takes the place of one that the job has deleted is no concern of the job's.
        let has_deleted = self.job.action == Action::Delete && !self.record.is_untouched();
        seen.view.take_if(|view| has_deleted && !self.is_pinned_vm(view));
        let ours = seen.view.as_ref().filter(|view| self.is_pinned_vm(view));
        self.view = Some(ours.cloned().map(Box::new));
        let record = &mut self.record;
        match (ours, &mut record.resource) {
            (Some(view), resource) => *resource = Some(view.resource.clone()),
            // The result still says which VM it was, but not that it runs.
            (None, Some(gone)) => (gone.power, gone.addresses) = (None, Vec::new()),
            (None, None) => {}
        }
        if let Some((view, pin)) = ours.zip(record.pin.as_mut()) {
            pin.uid.clone_from(&view.resource.uid);
        }
        if ours.is_none() {
            record.restart = None;
            // The id was only ever meant for a VM that did not come about.
            record
                .resource
                .take_if(|_| record.made_vm && record.pin.as_ref().is_some_and(|pin| pin.uid.is_none()));
        }
        if record.is_untouched() {
            record.spared.clear();
        }
        // A write that seemed lost may yet have made the difference.
        if record.is_untouched() && !record.resending || record.before.is_none() {
            record.before = Some(Box::new(Facts::of(self.job, ours)));
        }
        if ours.is_none() && seen.view.is_some() {
            let message =
                format!("{} was replaced by another VM while the job was under way", self.job.subject());
            return Err(Failure::new(Code::PreconditionFailed, message).into());
        }
        self.verified = true;
        Ok(seen)
    }

    /// Before a plan that has lain idle goes on: the world may have changed meanwhile.
    pub(super) async fn verify(&mut self) -> Result<(), Halt> {
        if !self.record.has_written() && !self.record.resending {
            self.discard_plan();
        } else if self.is_starting_again() {
            // A start must not fail for want of something that it has no use for, such as the list of snapshots.
            let locator = Locator { name: self.job.subject(), pin: self.record.pin.as_ref() };
            let seen = self
                .platform
                .read(&locator, &Needs { marker: self.record.marker, ..Needs::default() })
                .await?;
            if !seen.view.is_some_and(|view| self.is_pinned_vm(&view)) {
                self.record.restart = None;
                self.record.todo.clear();
                return Ok(());
            }
        } else if self.record.pin.is_some() {
            let seen = self.read(&[]).await?;
            decide::check_expectations(self.job, &self.record, seen.view.as_ref())?;
            self.pin(seen.view.as_ref());
        }
        self.verified = true;
        Ok(())
    }

    async fn read_beside_save(&mut self, taken_ids: &[String]) -> Result<Observation, Halt> {
        let record = &self.record;
        let old_values = decide::old_values(record).or_else(|| decide::preserved_values(self.job, record));
        let needs = decide::needs(self.job, record);
        let needs = Needs {
            taken_ids,
            only_compares: self.rules.only_compares,
            owner: self
                .rules
                .tenancy
                .owner_label
                .as_deref()
                .zip(self.job.owner.as_ref().map(|it| it.as_str())),
            spec: old_values.as_ref().or(needs.spec),
            ..needs
        };
        let locator = Locator { name: self.job.subject(), pin: record.pin.as_ref() };
        let mut reading = self.platform.read(&locator, &needs);
        // A read need not wait for the journal. If it ends first, the next save or the result says more.
        loop {
            tokio::select! {
                biased;
                saved = async { self.journal.save(record).await }, if self.unsaved => {
                    saved?;
                    self.unsaved = false;
                }
                seen = &mut reading => return Ok(seen?),
            }
        }
    }

    pub(super) fn is_pinned_vm(&self, view: &View) -> bool {
        let (resource, name) = (&view.resource, self.job.subject());
        match self.record.pin.as_ref().map(|pin| &pin.uid) {
            Some(uid @ Some(_)) => *uid == resource.uid,
            // The task that should have made it failed, perhaps because another VM has its id.
            Some(None) if self.record.made_vm && self.record.touched => {
                resource.id == name || resource.name.as_deref() == Some(name)
            }
            _ => true,
        }
    }
}
