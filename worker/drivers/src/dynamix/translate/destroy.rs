//! Deleting a compute and replacing its boot disk, with all that each of them destroys.
//!
//! The platform's calls take or leave all data disks alike. So where only some are the compute's own, the others
//! are detached first, one by one. Disks are named by their ids, since their names are not unique.

use vmjobs_engine::{BOOT, BootDisk, Deletion, Ownership, Plan};
use vmjobs_schemas::{Code, DataDisks, Failure, Power, Spared, Thing, ThingKind};

use crate::dynamix::{
    draft::Draft,
    fields,
    model::{Compute, Disk},
    step::{Step, Write},
};

pub fn delete(compute: &Compute, deletion: Deletion) -> Plan<Step> {
    let (permanently, mut draft) = (deletion.permanently, Draft::new(compute));
    // Disks that go to the bin come back with a restore. Those of a compute that skips it would not.
    let detach_disks = deletion.detach_disks.unwrap_or(permanently) || !spare_borrowed_disks(&mut draft);
    if !draft.plan.steps.is_empty() && compute.summary.power() != Power::Stopped {
        return Plan::needs_stopped();
    }
    let vm = (Thing::new(ThingKind::Vm, compute.summary.id.to_string()), Ownership::Sole);
    let destroys = [vec![vm], disks_and_snapshots(&draft.compute, !detach_disks)].concat();
    let summary = if permanently { "destroy" } else { "move to the recycle bin" };
    draft.push(Write::Delete { permanently, detach_disks }, summary).destroys = destroys;
    draft.plan
}

pub fn redeploy(compute: &Compute, new: &BootDisk<'_>) -> Result<Plan<Step>, Failure> {
    let (image, old) = (fields::image_id("image", new.image)?, compute.boot_disk());
    let size_gb = fields::disk_gb(new.spec.vm(), BOOT)?.or(old.map(|disk| disk.size_max));
    if !compute.snap_sets.is_empty() {
        let labels: Vec<_> = compute.snap_sets.iter().map(|set| set.label.as_str()).collect();
        let message =
            format!("the snapshots {} would go with the boot disk; delete them first", labels.join(", "));
        return Err(Failure::new(Code::UnsafeChange, message));
    }
    if compute.summary.power() != Power::Stopped {
        return Ok(Plan::needs_stopped());
    }
    let mut draft = Draft::new(compute);
    let mut data_disks = new.data_disks.unwrap_or(DataDisks::Keep);
    if data_disks == DataDisks::Destroy && !spare_borrowed_disks(&mut draft) {
        data_disks = DataDisks::Detach;
    }
    let destroys = disks_and_snapshots(&draft.compute, data_disks == DataDisks::Destroy);
    let (old_image, old_boot_disk) = (compute.image_id, old.map(|disk| disk.id));
    let old_limits = old.map(Disk::limits).unwrap_or_default();
    let write = Write::Redeploy { image, size_gb, data_disks, old_image, old_boot_disk, old_limits };
    draft.push(write, format!("redeploy from image {image}")).destroys = destroys;
    Ok(draft.plan)
}

/// Gives a redeployed boot disk the old one's limits on I/O, if the platform has not.
pub fn keep_limits(compute: &Compute, done: &[Step]) -> Plan<Step> {
    let mut draft = Draft::new(compute);
    for step in done {
        if let (Write::Redeploy { old_limits, .. }, Some(new)) = (&step.write, compute.boot_disk()) {
            let write = Write::LimitDisk { id: new.id, limits: old_limits.clone() };
            draft.ensure(write, "give the boot disk its limits again");
        }
    }
    draft.plan
}

/// Spares the data disks that are not certainly the compute's own, and says whether any is. If none is, the
/// caller has the platform detach them all.
fn spare_borrowed_disks(draft: &mut Draft) -> bool {
    let compute = draft.compute.clone();
    let has_own = compute.data_disks().any(|disk| ownership(&compute, disk) == Ownership::Sole);
    // Where a disk cannot be detached it stays among what is destroyed, and the engine refuses the job.
    let can_detach = !compute.summary.is_in_bin() && !compute.summary.is_disabled();
    for disk in compute.data_disks().filter(|_| !has_own || can_detach) {
        let Ownership::Unproven(reason) = ownership(&compute, disk) else { continue };
        if has_own {
            draft.push(Write::DetachDisk { id: disk.id }, format!("detach disk {}", disk.id));
        }
        draft.plan.spared.push(Spared { thing: thing(disk), reason });
    }
    has_own
}

/// The boot disk and the snapshots, and if asked the data disks.
fn disks_and_snapshots(compute: &Compute, with_data_disks: bool) -> Vec<(Thing, Ownership)> {
    let disks = compute.disks.iter().filter(|disk| with_data_disks || disk.is_boot());
    let snapshots = compute.snap_sets.iter().map(|set| Thing::new(ThingKind::Snapshot, &set.label));
    let disks = disks.map(|disk| (thing(disk), ownership(compute, disk)));
    disks.chain(snapshots.map(|snapshot| (snapshot, Ownership::Sole))).collect()
}

fn ownership(compute: &Compute, disk: &Disk) -> Ownership {
    let doubt = if disk.shareable {
        "it is shareable, so other computes may use it"
    } else if disk.is_boot() && compute.disks.iter().filter(|disk| disk.is_boot()).count() > 1 {
        "it is one of several boot disks"
    } else if !disk.is_boot() && !disk.was_made_for(compute.summary.id) {
        "no job made it for this compute"
    } else {
        return Ownership::Sole;
    };
    Ownership::Unproven(doubt.into())
}

fn thing(disk: &Disk) -> Thing {
    Thing::new(ThingKind::Disk, disk.id.to_string())
}
