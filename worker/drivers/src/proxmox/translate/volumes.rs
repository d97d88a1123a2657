//! Moving a disk, and destroying volumes that are detached: by a job's own steps, or earlier.

use vmjobs_engine::{Ownership, Plan, Planned};
use vmjobs_schemas::{Code, Failure, Spared, Thing, ThingKind};

use super::{
    backups::restore_in,
    delete::{ownership, refuse_if_protected},
};
use crate::proxmox::{
    fields::disks::usable_storage,
    model::{Drive, Edit, Notes, Seen, Step, Vm, Write},
};

/// Proxmox leaves the old volume detached.
pub fn move_disk(slot: &str, storage: &str, vm: &Vm, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let storage = usable_storage("params.storage", storage, &vm.node, seen)?;
    let refuse = |why: &str| Err(Failure::new(Code::InvalidState, format_args!("params.disk: {why}")));
    let old = match vm.config.drive(slot) {
        _ if vm.is_template() => {
            return refuse("the VM is a template, whose clones may need the disk where it is");
        }
        _ if vm.staged.contains(slot) => return refuse("a change to it waits for a restart"),
        Some(old) if old.storage().is_some() => old,
        _ => return refuse("it is a device of the host"),
    };
    let format = seen.format(storage, old.format()).map(String::from);
    let write = Write::MoveDisk {
        slot: slot.into(),
        storage: storage.into(),
        format,
        old_volume: old.volume().into(),
        digest: vm.digest(),
    };
    Ok(Planned::new(Step::on(vm, write), format!("move {slot} to {storage}")).into())
}

pub fn delete_disk(volume: &str, vm: &Vm, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let Some(key) = vm.config.unused_key(volume) else { return Ok(Plan::default()) };
    refuse_if_protected(vm)?;
    let holder = seen.snapshots.iter().find(|it| {
        it.config.iter().flat_map(|config| config.volumes()).any(|drive| drive.volume() == volume)
    });
    let ownership = match holder {
        Some(snapshot) => Ownership::Unproven(format!("snapshot {} has it", snapshot.name)),
        None => ownership(&Drive::parse(volume), vm, seen),
    };
    Ok(destroy(&[key], vm, &format!("destroy {volume}"))
        .destroying(Thing::new(ThingKind::Disk, volume), ownership)
        .into())
}

/// Destroys the volumes that `done` has taken out of use, once all else has worked.
pub fn discard_replaced(done: &[Step], vm: &Vm, seen: &Seen) -> Plan<Step> {
    let replaced = done.iter().flat_map(|step| match &step.write {
        Write::Reimage { old_volume, .. } | Write::MoveDisk { old_volume, .. } => {
            std::slice::from_ref(old_volume)
        }
        Write::SetAside { volumes, .. } if restore_in(done).is_some() => volumes,
        _ => &[],
    });
    let (mut plan, mut doomed, mut staying) = (Plan::default(), Vec::new(), Vec::new());
    for volume in replaced {
        let (disk, drive) = (Thing::new(ThingKind::Disk, volume), Drive::parse(volume));
        let reason = match ownership(&drive, vm, seen) {
            Ownership::Sole if !seen.snapshots.is_empty() => Some("the VM's snapshots may need it".into()),
            Ownership::Sole if vm.is_protected() => Some("the VM is protected".into()),
            ownership => ownership.reason_to_spare(),
        };
        match (vm.config.unused_key(volume), reason) {
            (Some(key), None) => doomed.push((key, disk)),
            (Some(_), Some(reason)) => {
                plan.spared.push(Spared { thing: disk, reason });
                staying.push(volume.clone());
            }
            // Proxmox keeps no note of a volume that is not the VM's own.
            (None, Some(reason)) if drive.owner() != Some(vm.id) => {
                plan.spared.push(Spared { thing: disk, reason })
            }
            (None, _) => {}
        }
    }
    let is_rebuild = done.iter().any(|step| matches!(step.write, Write::Reimage { .. }));
    let what = if is_rebuild { "the old boot disk" } else { "what was in use before" };
    if doomed.is_empty() {
        plan.steps.extend(record_as_replaced(staying, vm, &format!("record that {what} is replaced")));
    } else {
        let (keys, disks): (Vec<_>, Vec<_>) = doomed.into_iter().unzip();
        let step = destroy(&keys, vm, &format!("destroy {what}"));
        plan.push(disks.into_iter().fold(step, |step, disk| step.destroying(disk, Ownership::Sole)));
    }
    plan
}

/// The digest matters most here: `unused` numbers are handed out again.
fn destroy(keys: &[&str], vm: &Vm, summary: &str) -> Planned<Step> {
    let edit = Edit { delete: keys.iter().map(ToString::to_string).collect(), ..Edit::default() };
    Planned::new(Step::on(vm, Write::Configure { edit, digest: vm.digest(), in_task: true }), summary)
}

/// So that a delete does not take them for disks that were detached to keep their data.
fn record_as_replaced(volumes: Vec<String>, vm: &Vm, summary: &str) -> Option<Planned<Step>> {
    let mut notes = vm.config.notes();
    notes.replaced.extend(volumes);
    let description =
        notes.description().filter(|text| notes != vm.config.notes() && Notes::parse(text) == notes)?;
    let write = Write::Configure {
        edit: Edit::of("description", Some(description)),
        digest: vm.digest(),
        in_task: false,
    };
    Some(Planned::new(Step::on(vm, write), summary))
}
