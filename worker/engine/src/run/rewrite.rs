//! A job may turn out to mean something else than it says: the slot for `disks.boot`, less than its spec for
//! `if_still`, fewer nodes for want of room, or its remedy. The record notes that, and the run goes on with the job rewritten.

use serde_json::Value;
use vmjobs_schemas::{Code, Failure, Job, Patch, Spec, VmSpec};

use super::{Next, Run, remedy};
use crate::{
    driver::{BOOT, Observation},
    inverse::changed_since,
    record::Record,
};

pub(super) fn is_needed(record: &Record) -> bool {
    record.boot_slot.is_some()
        || !record.changed_since.is_empty()
        || !record.avoided.is_empty()
        || record.remedy.is_some()
}

fn rewritten(job: &Job, record: &Record) -> Job {
    let mut job = job.clone();
    if let Some(remedy) = &record.remedy {
        return remedy::as_job(remedy, job);
    }
    job.params.exclude_nodes.extend(record.avoided.keys().cloned());
    if !record.changed_since.is_empty() {
        let mut spec = job.spec_or_empty().to_value();
        record.changed_since.iter().for_each(|names| remove(&mut spec, names));
        job.spec = Spec::read(&spec, job.pool.is_some()).ok();
    }
    if let (Some(Spec::Vm(spec)), Some(slot)) = (&mut job.spec, record.boot_slot.clone()) {
        let disk = spec.disks.remove(BOOT);
        spec.boot_order
            .iter_mut()
            .flatten()
            .filter(|device| *device == BOOT)
            .for_each(|device| device.clone_from(&slot));
        for files in
            [spec.proxmox.as_mut().map(|it| &mut it.disks), spec.libvirt.as_mut().map(|it| &mut it.disks)]
                .into_iter()
                .flatten()
        {
            let file = files.remove(BOOT);
            files.extend(file.map(|file| (slot.clone(), file)));
        }
        spec.disks.extend(disk.map(|disk| (slot, disk)));
    }
    job
}

/// With the groups that it leaves empty, since an empty NIC or disk asks for one.
fn remove(group: &mut Value, names: &[String]) {
    let (Some(fields), Some((name, rest))) = (group.as_object_mut(), names.split_first()) else { return };
    fields.get_mut(name).into_iter().for_each(|inner| remove(inner, rest));
    if rest.is_empty() || fields.get(name).and_then(Value::as_object).is_some_and(|inner| inner.is_empty()) {
        fields.remove(name);
    }
}

impl Run<'_> {
    /// On every read up to the first write, so that the last is one under the VM's lock.
    pub(super) fn leave_what_has_changed(&mut self, seen: &Observation) {
        let job = self.submitted;
        if let (Some(expected), Some(view), false) = (&job.if_still, &seen.view, self.has_begun()) {
            let found = changed_since(job.spec_or_empty(), expected, &view.state);
            self.must_rewrite |= found != self.record.changed_since;
            self.record.changed_since = found;
        }
    }

    pub(super) fn keep_boot_disk(&self, seen: &Observation) -> Result<(), Failure> {
        let is_guarded = self.job.guard.keeps_boot_disk && seen.view.is_some();
        let slot = is_guarded.then(|| self.platform.boot_slot(seen, &VmSpec::default())).flatten();
        slot.filter(|slot| self.job.vm_spec().disks.get(slot) == Some(&Patch::Null)).map_or(Ok(()), |slot| {
            let why = format_args!(
                "spec.disks.{slot}: its line has gone, and it is the boot disk; keep it as `{slot}: {{}}`"
            );
            Err(Failure::new(Code::UnsafeChange, why))
        })
    }

    pub(super) fn resolve_boot_slot(&mut self, seen: &Observation) -> Result<(), Failure> {
        let (spec, path) = (self.job.vm_spec(), "spec.disks.boot");
        let says_boot =
            spec.disks.contains_key(BOOT) || spec.boot_order.iter().flatten().any(|device| device == BOOT);
        if !says_boot || self.record.has_written() {
            return Ok(());
        }
        let unclear = format!("{path}: it is not certain which disk the VM boots from; name the disk's slot");
        let slot = self.platform.boot_slot(seen, spec).ok_or(Failure::new(Code::InvalidState, unclear))?;
        if slot == BOOT {
            return Ok(());
        }
        if seen.view.as_ref().is_some_and(|view| view.state.vm().disks.contains_key(BOOT)) {
            let why = format_args!("this could mean the disk called `boot`, or the boot disk `{slot}`");
            return Err(Failure::invalid(path, why));
        }
        if spec.disks.contains_key(&slot) && spec.disks.contains_key(BOOT) {
            return Err(Failure::invalid(path, format_args!("`disks.{slot}` is the same disk")));
        }
        (self.record.boot_slot, self.must_rewrite) = (Some(slot), true);
        Ok(())
    }

    pub(super) async fn go_on_rewritten(mut self) -> Next {
        loop {
            let job = rewritten(self.submitted, &self.record);
            let mut run =
                Run { job: &job, must_rewrite: false, view: None, unlocked: None, demand: None, ..self };
            if let Some(next) = run.go_on().await {
                return next;
            }
            (self.record, self.unsaved) = (run.record, run.unsaved);
        }
    }
}
