//! Deleting a VM. Proxmox then frees each volume that the VM both owns and names, and cannot be told to keep one.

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

    let saved = || seen.snapshots.iter().filter_map(|snapshot| snapshot.config.as_ref());
    let memories = saved().filter_map(|config| config.drive("vmstate"));
    let freed = by_volume(vm.in_force.volumes().chain(vm.config.volumes()).chain(memories));
    for (volume, drive) in by_volume(saved().flat_map(Config::volumes).chain(freed.values().cloned())) {
        let disk = Thing::new(ThingKind::Disk, &volume);
        match ownership(&drive, vm, seen) {
            Ownership::Unproven(reason) if drive.owner() != Some(vm.id) => {
                spared.push(Spared { thing: disk, reason });
            }
            _ if !freed.contains_key(&volume) => {
                spared.push(Spared { thing: disk, reason: "only a snapshot names it".into() });
            }
            Ownership::Sole if is_detached(&volume, vm) => step = step.destroying(disk, Ownership::Detached),
            ownership => step = step.destroying(disk, ownership),
        }
    }
    for snapshot in &seen.snapshots {
        step = step.destroying(Thing::new(ThingKind::Snapshot, &snapshot.name), Ownership::Sole);
    }
    Ok(Plan { spared, ..step.into() })
}

fn by_volume(drives: impl Iterator<Item = Drive>) -> BTreeMap<String, Drive> {
    drives.map(|drive| (drive.volume().to_owned(), drive)).collect()
}

/// Whether it has left its slot, or is about to, other than as the old boot disk of a rebuild.
fn is_detached(volume: &str, vm: &Vm) -> bool {
    let is_in = |config: &Config| config.disks().any(|(_, drive)| drive.volume() == volume);
    let is_kept = vm.in_force.unused_key(volume).is_some() && !vm.config.notes().replaced.contains(volume);
    !is_in(&vm.config) && (is_kept || is_in(&vm.in_force))
}

pub fn ownership(drive: &Drive, vm: &Vm, seen: &Seen) -> Ownership {
    Ownership::Unproven(match (drive.owner(), seen.needed_elsewhere.get(drive.volume())) {
        (None, _) => "it belongs to no VM".into(),
        (Some(owner), _) if owner != vm.id => format!("it belongs to VM {owner}"),
        (_, Some(reason)) => reason.clone(),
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
