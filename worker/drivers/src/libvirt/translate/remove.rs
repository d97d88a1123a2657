//! Deleting a VM, and what a job has replaced. A volume goes only if the VM's XML says that it is the VM's own and
//! the survey shows that nothing else needs it. Whatever stays is named, with the reason.

use std::collections::BTreeSet;

use vmjobs_engine::{Ownership, Plan, Planned};
use vmjobs_schemas::{Spared, Thing, ThingKind};

use crate::libvirt::model::{
    Domain, Drive, Seen, Source, Step, Survey, Vm, Write, seed,
    volume::{self, file_name},
};

/// The definition goes last, once the volumes are seen to be gone, so that another job can finish what this one
/// could not.
pub fn delete(vm: &Vm, seen: &Seen) -> Plan<Step> {
    let (domain, survey, mut plan) = (&vm.domain, &seen.survey, Plan::default());
    if !domain.persistent {
        // It vanishes as it stops, so the one plan has to do everything.
        plan.push(ending(domain, Write::PowerOff { run: None }, "power off"));
    } else if domain.live.is_some() {
        return Plan::needs_stopped();
    }
    delete_volumes(vm, survey, &mut plan);
    for name in seen.filters.keys() {
        plan.push(
            domain.at.plan(
                Write::RemoveFilter { name: name.clone(), unless_used: false },
                format!("remove {name}"),
            ),
        );
    }
    plan.then_replan = !plan.steps.is_empty();
    if plan.steps.is_empty() {
        let shared = domain
            .next
            .nvram()
            .and_then(|path| survey.ownership(&path).reason_to_spare().map(|reason| spared(path, reason)));
        plan.push(ending(domain, Write::Undefine { keep_nvram: shared.is_some() }, "undefine"));
        plan.spared.extend(shared);
    }
    plan
}

/// The step after which there is no domain.
fn ending(domain: &Domain, write: Write, summary: &str) -> Planned<Step> {
    let snapshots = domain.snapshots.iter().map(|name| Thing::new(ThingKind::Snapshot, name));
    let things = std::iter::once(Thing::new(ThingKind::Vm, domain.at.vm.to_string())).chain(snapshots);
    things.fold(domain.at.plan(write, summary), |step, thing| step.destroying(thing, Ownership::Sole))
}

fn delete_volumes(vm: &Vm, survey: &Survey, plan: &mut Plan<Step>) {
    let (domain, mut named) = (&vm.domain, BTreeSet::new());
    for disk in domain.next.disks() {
        let Some(verdict) = own_volume(vm, disk) else { continue };
        let path = verdict.clone().unwrap_or_else(|spared| spared.thing.name);
        match verdict {
            _ if !named.insert(path.clone()) => {}
            Ok(path) => delete_disk(domain, survey, &path, format!("delete {}", disk.slot()), plan),
            Err(spared) => plan.spared.push(spared),
        }
        let below =
            |path: &String| survey.bases.iter().find(|(overlay, _)| overlay == path).map(|it| it.1.clone());
        let surveyed = std::iter::successors(below(&path), below).take(survey.bases.len());
        for base in surveyed.chain(disk.chain().skip(1).map(|source| source.name())) {
            let reason = format!("{} was only layered on it, and others may be", disk.slot());
            plan.spared.extend(named.insert(base.clone()).then(|| spared(base, reason)));
        }
    }
    let detached = domain.next.notes().detached;
    for path in survey.volumes.iter().map(|volume| &volume.path).filter(|path| !named.contains(*path)) {
        let (name, ownership) = (file_name(path), || survey.ownership(path));
        if name.starts_with(&seed::prefix(domain.at.vm)) {
            match ownership().reason_to_spare() {
                None => plan.push(delete_seed(domain, path)),
                Some(reason) => plan.spared.push(spared(path, reason)),
            }
        } else if detached.contains(path) {
            plan.spared.extend(Ownership::Detached.reason_to_spare().map(|reason| spared(path, reason)));
        } else if volume::is_named_after(name, &domain.next.name()) && ownership() == Ownership::Sole {
            plan.spared.push(spared(path, "it was made for a VM of this name, and is not attached"));
        }
    }
}

/// Removes the disks and the seeds that `done` has taken out of use.
pub fn clean_up(vm: &Vm, survey: &Survey, done: &[Step]) -> Plan<Step> {
    let (domain, mut plan) = (&vm.domain, Plan::default());
    let drives = || domain.definitions().flat_map(|definition| definition.drives());
    let is_held = |path: &String| {
        drives().flat_map(Drive::chain).any(|source| source == Source::Path(path.clone()))
            || drives().any(|drive| vm.backing(drive).is_at(path))
    };
    for step in done {
        // Another tool took the name first, and `ensure` went on with that domain.
        if let Write::CreateVolume { pool, name, .. } = &step.write
            && step.vm != domain.at.vm
        {
            let discard =
                Step { write: Write::Discard { pool: pool.clone(), name: name.clone() }, ..step.clone() };
            plan.push(Planned::new(discard, format!("delete {pool}/{name}")).traceless());
        }
        let (old_disk, replaced, old_seed) = match &step.write {
            Write::Define { old_disk, replaced, old_seed, .. } => (old_disk, &replaced[..], old_seed),
            Write::Pivot { old, .. } => (&None, old.as_slice(), &None),
            _ => continue,
        };
        for path in old_disk.iter().chain(replaced).filter(|path| survey.volume(path).is_some()) {
            let what = if old_disk.is_some() { "the old boot disk" } else { file_name(path) };
            match is_held(path) {
                true => plan.spared.push(spared(path, "the VM still uses it")),
                false => delete_disk(domain, survey, path, format!("delete {what}"), &mut plan),
            }
        }
        // One that the guest or a snapshot may hold goes with the VM.
        let old_seed = old_seed.as_ref().filter(|path| !is_held(path) && domain.snapshots.is_empty());
        let Some(path) = old_seed else { continue };
        match survey.ownership(path).reason_to_spare() {
            None => plan.push(delete_seed(domain, path).traceless()),
            Some(reason) => plan.spared.push(spared(path, reason)),
        }
    }
    plan
}

/// The path of a disk's volume if the XML makes that the VM's own, or else why it stays. `None` if it has no data.
pub fn own_volume(vm: &Vm, disk: Drive<'_>) -> Option<Result<String, Spared>> {
    let (source, backing) = (disk.source()?, vm.backing(disk));
    let name = backing.volume.as_ref().map_or_else(|| source.name(), |volume| volume.path.clone());
    let reason = match backing.volume {
        None if backing.capacity.is_none() && matches!(source, Source::Path(_)) => return None,
        _ if !disk.is_private() => "it is attached read-only or shareable",
        _ if disk.is_transient() => "it is only the base of a transient disk",
        None => "it is outside any pool",
        Some(_) => return Some(Ok(name)),
    };
    Some(Err(spared(name, reason)))
}

pub fn spared(path: impl Into<String>, reason: impl Into<String>) -> Spared {
    Spared { thing: Thing::new(ThingKind::Disk, path), reason: reason.into() }
}

fn delete_disk(domain: &Domain, survey: &Survey, path: &str, summary: String, plan: &mut Plan<Step>) {
    let step = domain.at.plan(Write::DeleteVolume { path: path.into() }, summary);
    plan.destroy_or_spare(step, Thing::new(ThingKind::Disk, path), survey.ownership_of_disk(path));
}

fn delete_seed(domain: &Domain, path: &str) -> Planned<Step> {
    domain.at.plan(Write::DeleteVolume { path: path.into() }, format!("delete {}", seed::in_words(path)))
}
