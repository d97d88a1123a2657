//! Deleting a VM. Proxmox then frees each volume that the VM both owns and names, in any part of its file.

use std::collections::BTreeMap;

use vmjobs_engine::{Ownership, Plan, Planned};
use vmjobs_schemas::{Code, Failure, Spared, Thing, ThingKind};

use crate::proxmox::model::{Config, Drive, Seen, Step, Vm, Write};

pub fn delete(vm: &Vm, seen: &Seen) -> Result<Plan<Step>, Failure> {
    refuse_if_protected(vm)?;
    if vm.is_up() {
        return Ok(Plan::needs_stopped());
    }
    let mut step = Planned::new(Step::on(vm, Write::Destroy), "delete")
        .destroying(Thing::new(ThingKind::Vm, vm.id.to_string()), Ownership::Sole);
    let mut spared = Vec::new();

    let saved = seen.snapshots.iter().filter_map(|snapshot| snapshot.config.as_ref());
    let drives = [&vm.in_force, &vm.config].into_iter().chain(saved).flat_map(Config::volumes);
    let volumes: BTreeMap<_, _> = drives.map(|drive| (drive.volume().to_owned(), drive)).collect();
    for (volume, drive) in volumes {
        let disk = Thing::new(ThingKind::Disk, volume);
        match ownership(&drive, vm, seen) {
            Ownership::Unproven(reason) if drive.owner() != Some(vm.id) => {
                spared.push(Spared { thing: disk, reason });
            }
            ownership => step = step.destroying(disk, ownership),
        }
    }
    for snapshot in &seen.snapshots {
        step = step.destroying(Thing::new(ThingKind::Snapshot, &snapshot.name), Ownership::Sole);
    }
    Ok(Plan { spared, ..step.into() })
}

pub fn ownership(drive: &Drive, vm: &Vm, seen: &Seen) -> Ownership {
    Ownership::Unproven(match (drive.owner(), seen.linked_clones.get(drive.volume())) {
        (None, _) => "it belongs to no VM".into(),
        (Some(owner), _) if owner != vm.id => format!("it belongs to VM {owner}"),
        (_, Some(clone)) => format!("the linked clone {clone} is based on it"),
        (_, None) => return Ownership::Sole,
    })
}

pub fn refuse_if_protected(vm: &Vm) -> Result<(), Failure> {
    if vm.is_protected() {
        let message = format!("vm: VM {} is protected; set proxmox.protection to false first", vm.id);
        return Err(Failure::new(Code::InvalidState, message));
    }
    Ok(())
}
