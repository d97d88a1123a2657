//! Moving a disk, and destroying one that is detached.

use vmjobs_schemas::{Code, Failure, Patch};

use super::{Decider, Flow};
use crate::{BOOT, Op, driver::OpKind, record::Past};

impl Decider<'_> {
    pub(super) fn move_disk(&mut self) -> Flow {
        let (params, state) = (&self.job.params, self.vm()?.state.vm());
        let (named, storage) =
            (params.disk.as_deref().unwrap_or_default(), params.storage.as_deref().unwrap_or_default());
        let slot = (named == BOOT).then(|| self.platform.boot_slot(self.seen, state)).flatten();
        let slot = slot.as_deref().unwrap_or(named);
        let Some(disk) = state.disks.get(slot).and_then(Patch::value) else {
            return Err(Failure::new(
                Code::NotFound,
                format_args!("params.disk: {} has no disk {named}", self.job.subject()),
            )
            .into());
        };
        if disk.storage.as_deref() != Some(storage) {
            self.once(Op::MoveDisk { slot, storage })?;
            self.not_applied(&format!("spec.disks.{slot}.storage"), |entry| entry.op == OpKind::MoveDisk)?;
        }
        Ok(())
    }

    pub(super) fn delete_disk(&mut self) -> Flow {
        let (view, name) = (self.vm()?, self.job.params.disk.as_deref().unwrap_or_default());
        if view.detached.iter().any(|disk| disk == name) {
            return self.converge(Op::DeleteDisk(name));
        }
        // To succeed would say that the data is gone, and the name may be a slot, or that of a disk in one.
        let has_tried =
            |past: &Past| !past.destroys.is_empty() || past.first_error.iter().any(|it| it.step.is_some());
        let record = &self.record;
        if !record.has_done(|op| op == OpKind::DeleteDisk)
            && !record.resending
            && !record.past.as_deref().is_some_and(has_tried)
        {
            let why =
                format_args!("params.disk: {name} is not among the disks that `read` gives as `detached`");
            return Err(Failure::new(Code::NotFound, why).into());
        }
        Ok(())
    }
}
