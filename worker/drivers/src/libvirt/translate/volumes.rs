//! Moving a disk to another pool, and destroying one that is detached.

use uuid::Uuid;
use vmjobs_engine::{Ownership, Plan, Planned};
use vmjobs_schemas::{Code, Failure, Thing, ThingKind, VmSpec};

use super::remove::own_volume;
use crate::libvirt::{
    fields::Draft,
    model::{Drive, Seen, Source, Step, Vm, Write, point_at, volume},
};

pub fn move_disk(vm: &Vm, seen: &Seen, slot: &str, pool: &str, marker: Uuid) -> Result<Plan<Step>, Failure> {
    let (domain, unchanged) = (&vm.domain, VmSpec::default());
    let refuse = |why: &str| Failure::new(Code::InvalidState, format_args!("params.disk: {why}"));
    let disk = domain.next.disk(slot).filter(|disk| disk.is_private() && !disk.is_transient());
    let disk = disk.ok_or_else(|| refuse("it is not the VM's own to move"))?;
    let (backing, running) =
        (vm.backing(disk), domain.live.as_ref().map(|live| live.disk(slot).and_then(Drive::source)));
    domain.require_settled()?;
    let capacity = match backing.capacity {
        _ if !domain.snapshots.is_empty() => {
            return Err(refuse("the VM has snapshots, which a copy of the disk would lack"));
        }
        _ if disk.is_encrypted() => return Err(refuse("its copy would not be encrypted")),
        _ if running.as_ref().is_some_and(|source| *source != disk.source()) => {
            return Err(refuse("a change to it waits for a restart"));
        }
        Some(capacity) if running.is_some() || backing.volume.is_some() => capacity,
        _ => return Err(refuse("outside any pool, it moves only while the VM runs")),
    };
    let (mut draft, format) = (Draft::of(vm, seen, &unchanged, marker), disk.format());
    let new = draft.place(
        "params.storage",
        pool,
        &volume::disk_name(&domain.next.name(), slot, marker, format),
        capacity,
    )?;
    if let Some(why) =
        seen.site.lack_of_room(pool, backing.volume.as_ref().map_or(capacity, |it| it.allocation))
    {
        return Err(Failure::new(Code::NoCapacity, format_args!("params.storage: {why}")));
    }
    let (at, mut plan, path) = (&domain.at, Plan::default(), new.path.clone());
    let old =
        own_volume(vm, disk).and_then(|verdict| verdict.map_err(|spared| plan.spared.push(spared)).ok());
    if running.is_some() {
        plan.push(at.plan_volume(&new, format, None, format!("make room for {slot} in {pool}")));
        let undo = Some(at.step(Write::StopMirror { slot: slot.into(), path: path.clone() }));
        plan.push(Planned {
            undo,
            ..at.plan(Write::Mirror { slot: slot.into(), path: path.clone(), format }, format!("copy {slot}"))
        });
        plan.push(
            at.plan(Write::Pivot { slot: slot.into(), path, old }, format!("switch {slot} to its copy")),
        );
    } else {
        vm.require_copyable(disk)?;
        plan.push(at.plan_volume(
            &new,
            format,
            backing.volume.map(|it| it.path),
            format!("copy {slot} to {pool}"),
        ));
        let moved = disk.source().map(|source| (source.name(), path.clone())).into_iter().collect();
        draft.definition.note(|notes| notes.chores.iter_mut().for_each(|chores| chores.follow(&moved)));
        draft.definition.drive_mut(slot).into_iter().for_each(|disk| point_at(disk, &path, format.name()));
        draft.replaced.extend(old);
        plan.push(draft.define(None));
    }
    Ok(plan)
}

pub fn delete_disk(vm: &Vm, seen: &Seen, path: &str) -> Plan<Step> {
    let domain = &vm.domain;
    let mut held = domain.definitions().flat_map(|it| it.drives()).flat_map(Drive::chain);
    let ownership = if held.any(|source| source == Source::Path(path.into())) {
        Ownership::Unproven("the VM still uses it".into())
    } else if !domain.snapshots.is_empty() {
        Ownership::Unproven("the VM's snapshots may need it".into())
    } else {
        seen.survey.ownership_of_disk(path)
    };
    let step = domain
        .at
        .plan(Write::DeleteVolume { path: path.into() }, format!("delete {}", volume::file_name(path)));
    step.destroying(Thing::new(ThingKind::Disk, path), ownership).into()
}
