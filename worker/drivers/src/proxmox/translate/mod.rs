//! From an op and a read to writes. Pure.

mod afford;
mod backups;
mod configure;
mod create;
mod delete;
mod firewall;
mod migrate;
mod power;
mod rebuild;
mod snapshots;
mod volumes;

use vmjobs_engine::{Op, Plan, Request};
use vmjobs_schemas::{Code, Failure};

pub use self::power::refuse_shutdown_under_ha;
use super::{
    fields::disks::usable_storage,
    model::{Seen, Step, Write},
};

pub fn translate(request: &Request<'_, Step>, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let plan = plan(request, seen)?;
    afford::check(&plan, seen)?;
    Ok(plan)
}

fn plan(request: &Request<'_, Step>, seen: &Seen) -> Result<Plan<Step>, Failure> {
    if let (Op::Create(_) | Op::Configure(_), Some(holder)) = (request.op, seen.name_holder) {
        let message = format!("spec.proxmox.name: VM {holder} already has this name");
        return Err(Failure::new(Code::AlreadyExists, message));
    }
    let vm = match (request.op, &seen.vm) {
        (Op::DeleteBackup(name), _) => return Ok(backups::delete(name, seen)),
        (_, Some(vm)) => vm,
        (Op::Create(new), None) => return create::create(request.vm, new, seen),
        (op, None) => return Err(op.unsupported()),
    };
    let plan = match request.op {
        Op::Create(new) => create::finish(new, vm, seen)?,
        Op::Configure(spec) => configure::configure(spec.vm(), request.options, vm, seen)?,
        Op::ReplaceBootDisk(disk) => rebuild::replace_boot_disk(disk, request.done, vm, seen)?,
        Op::CleanUp => volumes::discard_replaced(request.done, vm, seen),
        Op::Backup(_) => backups::take(vm, seen)?,
        Op::RestoreBackup(asked) => backups::restore(asked, request.done, vm, seen)?,
        Op::SetPassword { user, password } => configure::set_password(user, password, vm)?,
        Op::MoveDisk { slot, storage } => volumes::move_disk(slot, storage, vm, seen)?,
        Op::DeleteDisk(volume) => volumes::delete_disk(volume, vm, seen)?,
        Op::Power(op) => power::switch(op, vm, seen)?,
        Op::Snapshot { name, with_memory } => snapshots::take(name, with_memory, vm, seen)?,
        Op::DeleteSnapshot(name) => snapshots::delete(name, vm),
        Op::Rollback(name) => snapshots::roll_back(name, vm),
        Op::Migrate(migration) => {
            let node = seen.destination()?;
            let storage =
                migration.storage.map(|storage| usable_storage("params.storage", storage, node, seen));
            migrate::migrate(vm, node, storage.transpose()?)
        }
        Op::Delete(_) => delete::delete(vm, seen)?,
        op @ (Op::Undelete | Op::DeleteBackup(_)) => return Err(op.unsupported()),
    };
    let is_locked_out = |write: &Write| !matches!(write, Write::Start | Write::Destroy);
    if vm.is_hibernated() && plan.steps.iter().any(|planned| is_locked_out(&planned.step.write)) {
        return Err(Failure::new(Code::InvalidState, "vm: it is hibernated; resume it first"));
    }
    Ok(plan)
}

/// Whether the VM shows an op that is done only once. A reset leaves no sign.
pub fn took_effect(request: &Request<'_, Step>, seen: &Seen) -> Option<bool> {
    let vm = seen.vm.as_ref()?;
    match (request.op, &request.done.last()?.write) {
        (Op::Create(new), _) => create::is_disinherited(new.spec.vm(), request.done, vm),
        (Op::ReplaceBootDisk(disk), _) => rebuild::is_replaced(disk, request.done, vm),
        (Op::RestoreBackup(_), _) => {
            Some(backups::restore_in(request.done)?.slots.iter().all(|slot| vm.config.get(slot).is_some()))
        }
        (_, Write::Reboot { pid, .. }) => pid.map(|ended| Some(ended) != vm.pid),
        (_, Write::Rollback { name, generation }) => {
            let is_renewed = generation.is_none() || generation.as_deref() != vm.in_force.get("vmgenid");
            Some(vm.in_force.get("parent") == Some(name) && is_renewed)
        }
        _ => None,
    }
}
