//! Replacing the disk that a domain boots from.

use uuid::Uuid;
use vmjobs_engine::{BootDisk, Plan, change};
use vmjobs_schemas::{Failure, Patch};

use super::remove::{own_volume, spared};
use crate::libvirt::{
    fields::{Draft, disks},
    model::{Seen, Step, Vm},
};

pub fn replace_boot_disk(
    vm: &Vm,
    seen: &Seen,
    new: &BootDisk<'_>,
    marker: Uuid,
) -> Result<Plan<Step>, Failure> {
    let (domain, mut draft) = (&vm.domain, Draft::of(vm, seen, new.spec.vm(), marker));
    let image = disks::image(&draft, "spec.image", new.image)?;
    let disk = domain.next.boot_disk().filter(|disk| disk.is_private());
    let disk = disk.ok_or_else(|| domain.unfit("does not boot first from a disk of its own"))?;
    let (slot, old) = (disk.slot(), vm.backing(disk));
    domain.require_settled()?;
    if !domain.snapshots.is_empty() {
        return Err(domain.unfit("has snapshots, which live in its boot disk; delete them first"));
    }
    if disk.is_encrypted() {
        return Err(domain.unfit(format_args!("has `{slot}` encrypted, and the new disk would not be")));
    }
    if draft.spec.disks.get(&slot) == Some(&Patch::Null) {
        return Err(Failure::invalid(
            format_args!("spec.disks.{slot}"),
            "`rebuild` cannot detach the boot disk",
        ));
    }
    let pool = old.volume.as_ref().map_or(draft.pool, |volume| &volume.pool);
    disks::give_new_volume(&mut draft, &slot, pool, Some(image), old.capacity.unwrap_or_default())?;
    // Before the copy, so that a guest that will not stop leaves none behind.
    if domain.live.is_some() {
        return Ok(Plan::needs_stopped());
    }

    let mut plan = Plan::default();
    let old_disk = match own_volume(vm, disk) {
        Some(Ok(path)) if path == image.path => Err(spared(path, "it is the image")),
        old => old.transpose(),
    };
    let old_disk = old_disk.unwrap_or_else(|spared| {
        plan.spared.push(spared);
        None
    });
    let define = draft.define(old_disk).changing_unseen([change("image", (), new.image)]);
    plan.steps = draft.volumes.into_iter().chain([define]).collect();
    Ok(plan)
}
