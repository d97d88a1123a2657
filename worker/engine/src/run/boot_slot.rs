//! `disks.boot` is resolved once, and the job then runs as if it had named the slot.

use vmjobs_schemas::{Code, Failure, Job, Spec};

use super::{Next, Run};
use crate::driver::{BOOT, Observation};

impl Run<'_> {
    /// Whether the slot is known, and the job still says `boot`.
    pub(super) fn must_name_boot_slot(&self) -> bool {
        self.record.boot_slot.is_some() && self.job.vm_spec().disks.contains_key(BOOT)
    }

    pub(super) fn resolve_boot_slot(&mut self, seen: &Observation) -> Result<(), Failure> {
        let (spec, path) = (self.job.vm_spec(), "spec.disks.boot");
        if !spec.disks.contains_key(BOOT) || self.record.has_written() {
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
        if spec.disks.contains_key(&slot) {
            return Err(Failure::invalid(path, format_args!("`disks.{slot}` is the same disk")));
        }
        self.record.boot_slot = Some(slot);
        Ok(())
    }

    pub(super) async fn go_on_with_boot_slot(self) -> Next {
        let mut job = Job::clone(self.job);
        if let (Some(Spec::Vm(spec)), Some(slot)) = (&mut job.spec, self.record.boot_slot.clone()) {
            let disk = spec.disks.remove(BOOT);
            spec.disks.extend(disk.map(|disk| (slot, disk)));
        }
        let next = Run { job: &job, ..self }.go_on().await;
        next.expect("the job no longer says `boot`")
    }
}
