//! Keeps an owner's job to what that owner has. To such a job, all else is like something that does not exist.

use vmjobs_schemas::{Action, Change, Code, Failure, Job, Owner};

use super::{Halt, Run};
use crate::{
    decide,
    driver::{Locator, Needs, Observation, OpKind, Provenance, View},
    facts::Facts,
    tenancy::copies_a_snapshot,
};

impl Run<'_> {
    /// Before the job's own read, which may look into a guest, and whose errors would tell of what it finds.
    pub(super) async fn check_what_is_named(&mut self, owner: &Owner) -> Result<(), Halt> {
        let Needs { marker, undelete, snapshots_left, is_certain, .. } =
            decide::needs(self.job, &self.record);
        let deletion = self.job.params.permanently.then(|| decide::deletion(self.job));
        let needs = Needs {
            marker,
            undelete,
            snapshots_left,
            is_certain,
            deletion,
            dry_run: true,
            ..Needs::default()
        };
        let seen = self
            .platform
            .read(&Locator { name: self.job.subject(), pin: self.record.pin.as_ref() }, &needs)
            .await?;
        self.check_owner(&seen)?;
        match self.job.pool {
            Some(_) => Ok(check_pool(self.job, seen.view.as_ref())?),
            None => self.check_sources(owner, seen.view.as_ref()).await,
        }
    }

    /// Fails unless the VM that was read is the owner's, and then leaves nothing of it in the record.
    pub(super) fn check_owner(&mut self, seen: &Observation) -> Result<(), Failure> {
        let (job, makes_vm) = (self.job, self.job.may_make_vm());
        let Some(owner) = &job.owner else { return Ok(()) };
        let deleted = self.platform.view_deleted(seen).filter(|_| !makes_vm);
        let found = seen.view.as_ref().or(deleted.as_ref());
        if found.map_or(makes_vm || self.record.pin.is_some(), |view| self.is_owners(view, owner)) {
            let may_write = job.action.writes() && !self.rules.only_compares && !self.has_begun();
            return found
                .filter(|_| may_write)
                .map_or(Ok(()), |view| self.rules.tenancy.refuse_if_suspended(job.subject(), &view.state));
        }
        (self.view, self.record.resource, self.record.restart) = (Some(None), None, None);
        self.record.before = Some(Box::new(Facts::default()));
        Err(match makes_vm {
            true => Failure::new(Code::AlreadyExists, "the name is taken"),
            false => Failure::new(
                Code::NotFound,
                format_args!("{} does not exist on {}", job.subject(), job.target),
            ),
        })
    }

    pub(super) fn has_begun(&self) -> bool {
        self.record.has_written() || self.record.resending
    }

    fn is_owners(&self, view: &View, owner: &Owner) -> bool {
        // A snapshot brings old labels back for a moment, and some platforms make a VM with none.
        let was_owners =
            self.has_begun() && self.record.before.as_ref().is_some_and(|before| before.state.is_object());
        match self.rules.tenancy.owner_of(&view.state) {
            Some(found) if found == owner.as_str() => true,
            None if self.record.made_vm => self.is_pinned_vm(view),
            Some(_) if self.record.made_vm && copies_a_snapshot(self.job) && self.has_begun() => {
                self.is_pinned_vm(view)
            }
            found if self.took_label_from(owner, found) && self.is_pinned_vm(view) => true,
            // The VM that has taken a deleted one's place is not looked at.
            _ => was_owners && (self.is_pinned_vm(view) || self.job.action == Action::Delete),
        }
    }

    /// Whether an earlier run of this rollback left the VM with `found` in the owner's place.
    fn took_label_from(&self, owner: &Owner, found: Option<&str>) -> bool {
        let is_it = |change: &Change| {
            change.path.strip_prefix("labels.") == self.rules.tenancy.owner_label.as_deref()
                && (change.from.as_str(), change.to.as_str()) == (Some(owner.as_str()), found)
        };
        self.job.goes_back()
            && self.record.pin.is_some()
            && self.record.past.iter().flat_map(|past| &past.changes).any(is_it)
    }

    /// Fails unless the owner may have all that the job would copy or attach.
    async fn check_sources(&self, owner: &Owner, view: Option<&View>) -> Result<(), Halt> {
        let (job, state) = (self.job, view.map(|view| view.state.vm()));
        // A retry does not copy again what an earlier run has.
        let is_ahead = |op| !self.record.completed.contains(&op);
        let makes_vm = view.is_none() || self.record.made_vm && is_ahead(OpKind::Create);
        let makes_boot_disk = makes_vm || job.action == Action::Rebuild && is_ahead(OpKind::ReplaceBootDisk);
        if let Some(from) = job.params.from.as_deref().filter(|_| makes_vm) {
            self.check_source("params.from", from, Provenance::Vm(from.into()), owner).await?;
        }
        let mut spec = job.vm_spec().clone();
        for (slot, image) in spec.images_mut() {
            let is_new = |slot| state.is_none_or(|state| !state.disks.contains_key(slot));
            if makes_boot_disk || slot.is_some_and(is_new) {
                let path = slot.map_or("spec.image".into(), |slot| format!("spec.disks.{slot}.image"));
                self.check_source(&path, image, self.platform.provenance(image).await?, owner).await?;
            }
        }
        for (slot, image) in spec.media_mut() {
            let held = state.and_then(|state| state.cdroms.get(slot)?.value()?.image.value());
            if held != Some(image) {
                let path = format!("spec.cdroms.{slot}.image");
                self.check_source(&path, image, self.platform.provenance(image).await?, owner).await?;
            }
        }
        // Nothing says whose a disk is while no VM has it.
        let attached = state.map(|state| state.attached_disks()).unwrap_or_default();
        match spec.attached_disks().into_iter().find(|disk| !attached.contains(disk)) {
            Some((path, name)) => Err(missing(&format!("spec.{path}"), &name).into()),
            None => Ok(()),
        }
    }

    async fn check_source(
        &self,
        path: &str,
        name: &str,
        provenance: Provenance,
        owner: &Owner,
    ) -> Result<(), Halt> {
        let is_open = match provenance {
            Provenance::Unknown => false,
            Provenance::Image(labels) => self
                .rules
                .tenancy
                .owner_label
                .as_ref()
                .and_then(|label| labels.get(label))
                .is_none_or(|found| found == owner.as_str()),
            Provenance::Vm(vm) => {
                let needs = Needs { dry_run: true, ..Needs::default() };
                let source = self.platform.read(&Locator { name: &vm, pin: None }, &needs).await?.view;
                match source.as_ref().map(|view| (view, self.rules.tenancy.owner_of(&view.state))) {
                    // Or a copy would run in its place.
                    Some((view, Some(found))) if found == owner.as_str() => {
                        self.rules.tenancy.refuse_if_suspended(name, &view.state).map(|()| true)?
                    }
                    Some((view, None)) => view.resource.is_template(),
                    _ => false,
                }
            }
        };
        if is_open { Ok(()) } else { Err(missing(path, name).into()) }
    }
}

/// Nothing says whose a cluster, a machine config or a credential is, so an owner's pool keeps those that it has.
fn check_pool(job: &Job, view: Option<&View>) -> Result<(), Failure> {
    let Some(view) = view else {
        let refusal = Failure::new(Code::Forbidden, "an owner's job may not make a pool");
        return if job.may_make_vm() { Err(refusal) } else { Ok(()) };
    };
    let (spec, state) = (job.spec_or_empty().to_value(), view.state.to_value());
    let is_changed = |field: &&str| spec.get(field).is_some_and(|given| *given != state[field]);
    match ["machine_config", "cloud_credential_secret_name"].into_iter().find(is_changed) {
        Some(field) => Err(Failure::new(
            Code::Forbidden,
            format_args!("spec.{field}: an owner's job may not change this"),
        )),
        None => Ok(()),
    }
}

fn missing(path: &str, name: &str) -> Failure {
    Failure::new(Code::NotFound, format_args!("{path}: {name} does not exist"))
}
