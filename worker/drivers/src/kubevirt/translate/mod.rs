//! From an op to steps. Nothing here does I/O.
//!
//! A patch is good for one version of its object, so no plan holds two for the same one. What follows from a
//! patch, such as whether it needs a restart, is for the cluster to say and for the next read to show.

mod clone;
mod configure;
mod create;
mod delete;
mod migrate;
mod power;
mod rebuild;
mod rollback;
mod settings;
mod snapshots;

use vmjobs_engine::{Op, Plan, Request};
use vmjobs_schemas::{Code, Failure};

pub use self::clone::copy_of;
pub use self::power::{start_again, wanted_power, withdraw_start};
use super::api::MIGRATION;
use super::fields::parts::has_new_boot_disk;
use super::seen::Seen;
use super::step::{Step, Until};
use super::vm::{Vm, vanished};
use crate::kube::Marker;

pub fn translate(request: &Request<'_, Step>, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let marker = &Marker(request.marker);
    let vm = match (&seen.vm, request.op) {
        (None, Op::Create(new)) => return create::create(request.vm, new, seen, marker),
        (None, _) => return Err(vanished(request.vm)),
        (Some(vm), Op::Delete(deletion)) => return Ok(delete::delete(vm, deletion, seen)),
        (Some(vm), _) if vm.object.metadata.is_deleting() => {
            return Err(Failure::new(Code::NotFound, format_args!("{} is being deleted", vm.name())));
        }
        (Some(vm), _) => vm,
    };
    match request.op {
        Op::Create(_) => Ok(create::finish(vm)),
        Op::Configure(spec) => configure::configure(vm, spec.vm(), request, marker),
        Op::ReplaceBootDisk(disk) => rebuild::replace_boot_disk(vm, disk, seen, marker),
        Op::CleanUp => Ok(rebuild::clean_up(vm, request.done, seen)),
        Op::Power(op) => power::switch(vm, op, request),
        Op::Snapshot { name, .. } => snapshots::take(vm, name, request.started, seen),
        Op::DeleteSnapshot(name) => snapshots::delete(name, seen),
        Op::Rollback(name) => rollback::roll_back(vm, name, request.done, seen, marker),
        Op::Migrate(migration) => migrate::migrate(vm, migration.placement, seen, marker),
        op => Err(op.unsupported()),
    }
}

pub fn took_effect(request: &Request<'_, Step>, vm: &Vm) -> Option<bool> {
    let step = request.done.last()?;
    match (request.op, &step.until) {
        (Op::Rollback(_), _) => rollback::took_effect(vm, request.done),
        // It has succeeded, so the VM is on a node with the label that it selects, whatever that node's name.
        (Op::Migrate(migration), _) => migration.placement.node.and(step.creates(&MIGRATION)).map(|_| true),
        (Op::Power(_), Until::Running { after: Some(boot) }) => Some(vm.boot_uid() != Some(boot)),
        (Op::ReplaceBootDisk(_), _) => Some(has_new_boot_disk(vm, &Marker(request.marker))),
        _ => None,
    }
}
