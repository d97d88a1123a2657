//! From an op and a read to steps. Nothing here does I/O.

mod backups;
pub mod configure;
mod create;
pub mod identity;
mod migrate;
mod power;
mod rebuild;
mod remove;
mod snapshots;
mod volumes;

use vmjobs_engine::{Op, Plan, Request};
use vmjobs_schemas::{Code, Failure};

use crate::libvirt::model::{Seen, Step, Vm};

pub fn translate(request: &Request<'_, Step>, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let missing = || Failure::new(Code::NotFound, format_args!("{} does not exist", request.vm));
    let vm = || seen.vm.as_ref().ok_or_else(missing);
    match request.op {
        Op::Create(new) => create::create(request, &new, seen),
        Op::Configure(spec) => configure::configure(vm()?, seen, spec.vm(), request.marker, request.options),
        Op::ReplaceBootDisk(disk) => rebuild::replace_boot_disk(vm()?, seen, &disk, request.marker),
        Op::Power(op) => power::switch(&vm()?.domain, op),
        Op::Snapshot { name, with_memory } => snapshots::take(vm()?, name, with_memory, seen.version),
        Op::DeleteSnapshot(name) => Ok(snapshots::delete(&vm()?.domain, name)),
        Op::Rollback(name) => snapshots::roll_back(&vm()?.domain, name, seen.snapshot.as_ref()),
        Op::Migrate(migration) => migrate::migrate(&vm()?.domain, seen, &migration, request),
        Op::Delete(_) => Ok(remove::delete(vm()?, seen)),
        Op::Backup(storage) => backups::take(vm()?, seen, storage, request),
        Op::RestoreBackup(asked) => backups::restore(vm()?, seen, asked.storage, request),
        Op::DeleteBackup(name) => Ok(backups::delete(name, seen)),
        Op::SetPassword { user, .. } => configure::set_password(&vm()?.domain, user),
        Op::MoveDisk { slot, storage } => volumes::move_disk(vm()?, seen, slot, storage, request.marker),
        Op::DeleteDisk(path) => Ok(volumes::delete_disk(vm()?, seen, path)),
        Op::CleanUp => Ok(remove::clean_up(vm()?, &seen.survey, request.done)),
        op @ Op::Undelete => Err(op.unsupported()),
    }
}

/// A reset leaves no sign, and a reboot is a stop and a start, which the engine sees for itself.
pub fn took_effect(request: &Request<'_, Step>, vm: &Vm) -> Option<bool> {
    let is_whole = vm.unmade_disk(request.marker).is_none();
    match request.op {
        Op::Create(_) => Some(is_whole),
        Op::ReplaceBootDisk(_) | Op::RestoreBackup(_) => {
            Some(is_whole && vm.disks_made_by(request.marker).next().is_some())
        }
        Op::Rollback(name) => Some(vm.domain.current_snapshot.as_deref() == Some(name)),
        _ => None,
    }
}
