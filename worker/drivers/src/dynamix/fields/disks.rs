//! The boot disk, data disks by name, and `extra_disks` by id. No change to these destroys a disk.

use vmjobs_engine::{BOOT, change};
use vmjobs_schemas::{
    Failure, Patch, Size, VmSpec,
    spec::{
        self,
        dynamix::{DynamixSpec, MAX_DATA_DISKS},
    },
};

use super::{
    limits,
    values::{block, image_id, is_name, or_default, text},
};
use crate::dynamix::{
    draft::Draft,
    model::{Compute, Disk},
    step::Write,
};

pub fn show(compute: &Compute, state: &mut VmSpec, block: &mut DynamixSpec) {
    let shown = |disk: &Disk| {
        let (size, storage) = (Some(disk.size_max).filter(|size| *size > 0), text(&disk.pool));
        Patch::Value(spec::Disk { size: size.map(Size::from_gib), storage, ..limits::show(disk) })
    };
    let (ours, extra): (Vec<_>, Vec<_>) = compute.data_disks().partition(|disk| disk.was_made_by_a_job());
    let has_its_name = |disk: &&Disk| is_name(&disk.name) && named(compute, &disk.name) == [*disk];
    state.disks.extend(ours.into_iter().filter(has_its_name).map(|disk| (disk.name.clone(), shown(disk))));
    let boot = compute.boot_disk().filter(|_| other_meaning(compute, BOOT).is_none());
    state.disks.extend(boot.map(|disk| (BOOT.into(), shown(disk))));
    let extra: Vec<_> = extra.iter().map(|disk| disk.id).collect();
    block.extra_disks = Patch::observed((extra.len() <= MAX_DATA_DISKS).then_some(extra));
}

pub fn plan(draft: &mut Draft, spec: &VmSpec) -> Result<(), Failure> {
    let (before, extra) = (draft.compute.clone(), or_default(&block(spec).extra_disks));
    let listed = |disk: &Disk| extra.as_ref().map(|ids| ids.contains(&disk.id));
    if let Some((name, why)) = spec.disks.keys().find_map(|name| Some((name, other_meaning(&before, name)?)))
    {
        return Err(invalid(name, "", &why));
    }
    for disk in before.data_disks() {
        match (spec.disks.get(&disk.name).filter(|_| disk.name != BOOT), listed(disk)) {
            (Some(Patch::Null), Some(true)) => {
                return Err(invalid(&disk.name, "", "is null, but `dynamix.extra_disks` lists it"));
            }
            (Some(Patch::Null), _) => draft.stop_for(&format!("disks.{}", disk.name)),
            (None, Some(false)) if !disk.was_made_by_a_job() => draft.stop_for("dynamix.extra_disks"),
            _ => continue,
        }
        draft.push(Write::DetachDisk { id: disk.id }, format!("detach disk {}", disk.id));
    }
    for id in extra.into_iter().flatten() {
        draft.ensure(Write::AttachDisk { id }, format!("attach disk {id}"));
    }
    for (name, wanted) in &spec.disks {
        let size_gb = size_gb(spec, name)?;
        match (named(&before, name).as_slice(), wanted.value()) {
            ([_, _, ..], _) => {
                return Err(invalid(name, "", "several disks have this name; use `dynamix.extra_disks`"));
            }
            ([_], None) if name == BOOT => return Err(invalid(name, "", "the boot disk cannot be detached")),
            (_, None) => {}
            ([], Some(wanted)) => {
                add(draft, name, wanted, size_gb)?;
                // Its limits wait until its id is known.
                draft.plan.then_replan |= wanted.iops.value().is_some() || wanted.bandwidth.value().is_some();
            }
            ([disk], Some(wanted)) => {
                grow(draft, name, disk, wanted, size_gb)?;
                limits::plan(draft, name, disk, wanted);
            }
        }
        require_room(&before, &draft.compute)?;
    }
    require_room(&before, &draft.compute)
}

/// Whether the spec gives a storage policy, or has a disk that is yet to be made.
pub fn may_need_policy(compute: &Compute, spec: &VmSpec) -> bool {
    block(spec).storage_policy_id.is_some()
        || spec.disks.iter().any(|(name, disk)| disk.value().is_some() && named(compute, name).is_empty())
}

/// A job that calls a disk by another of its names must not be taken to mean one that is new, or gone already.
fn other_meaning(compute: &Compute, name: &str) -> Option<String> {
    if name == BOOT {
        let other = compute.data_disks().find(|disk| disk.name == BOOT || disk.is_boot())?;
        return Some(format!("this could mean the disk that the compute boots from, or disk {}", other.id));
    }
    let mut others = compute.disks.iter().filter(|_| named(compute, name).is_empty());
    let other = others.find(|disk| disk.name == name || disk.id.to_string() == name)?;
    let proper = if other.is_boot() { BOOT } else { &other.name };
    Some(format!("this could mean a new disk, or disk {}, which a spec calls `{proper}`", other.id))
}

fn add(draft: &mut Draft, name: &str, wanted: &spec::Disk, size_gb: Option<u64>) -> Result<(), Failure> {
    if name == BOOT {
        return Err(invalid(name, "", "the compute has no boot disk; `rebuild` gives it one"));
    }
    let size_gb = size_gb.ok_or_else(|| invalid(name, ".size", "a new disk needs this"))?;
    let image = wanted.image.as_ref().map(|id| image_id(&format!("disks.{name}.image"), id)).transpose()?;
    // A pool's name means something only within a storage endpoint.
    let sep_id = wanted.storage.as_ref().and(draft.compute.boot_disk()).map(|boot| boot.sep_id);
    let write = Write::AddDisk { name: name.into(), size_gb, pool: wanted.storage.clone(), sep_id, image };
    draft.push(write, format!("add disk {name}"));
    Ok(())
}

fn grow(
    draft: &mut Draft,
    name: &str,
    disk: &Disk,
    wanted: &spec::Disk,
    size_gb: Option<u64>,
) -> Result<(), Failure> {
    if wanted.storage.as_ref().is_some_and(|pool| *pool != disk.pool) {
        return Err(invalid(name, ".storage", "a disk cannot move to another pool"));
    }
    let Some(size_gb) = size_gb.filter(|size| *size != disk.size_max) else { return Ok(()) };
    let (from, to) = (Size::from_gib(disk.size_max), Size::from_gib(size_gb));
    // A state shows no size for a disk that somebody else made, so the engine can neither check nor report it.
    if size_gb < disk.size_max {
        return Err(invalid(name, ".size", &format!("the disk has {from}, and cannot shrink to {to}")));
    }
    let boot = name == BOOT;
    let step = draft.push(Write::GrowDisk { id: disk.id, size_gb, boot }, format!("grow disk {name}"));
    if !boot && !disk.was_made_by_a_job() {
        step.unseen.push(change(format!("disks.{name}.size"), from, to));
    }
    Ok(())
}

/// The size that a spec gives the disk of this name.
pub fn size_gb(spec: &VmSpec, name: &str) -> Result<Option<u64>, Failure> {
    let size = spec.disks.get(name).and_then(|disk| disk.value()?.size);
    let not_whole = || invalid(name, ".size", "must be a whole number of GiB");
    size.map(|size| size.whole_gib().ok_or_else(not_whole)).transpose()
}

fn named<'a>(compute: &'a Compute, name: &str) -> Vec<&'a Disk> {
    match name {
        BOOT => compute.boot_disk().into_iter().collect(),
        _ => compute.data_disks().filter(|disk| disk.name == name).collect(),
    }
}

fn require_room(before: &Compute, after: &Compute) -> Result<(), Failure> {
    if after.data_disks().count() > before.data_disks().count().max(MAX_DATA_DISKS) {
        let why =
            format!("a compute has at most {MAX_DATA_DISKS} data disks, `dynamix.extra_disks` included");
        return Err(Failure::invalid("spec.disks", why));
    }
    Ok(())
}

fn invalid(name: &str, field: &str, why: &str) -> Failure {
    Failure::invalid(format_args!("spec.disks.{name}{field}"), why)
}
