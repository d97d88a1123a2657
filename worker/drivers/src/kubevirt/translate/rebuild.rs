//! A new boot disk. It is imported beside the old one while the VM runs on, so a bad image harms nothing, and the
//! old one is deleted only when all else has worked.

use vmjobs_engine::{BootDisk, Plan, Planned};
use vmjobs_schemas::{Failure, Power, Spared, Thing, ThingKind};

use crate::kube::{Marker, Write};
use crate::kubevirt::api::DATA_VOLUME;
use crate::kubevirt::fields::disks;
use crate::kubevirt::fields::parts::{Parts, boot_disk, has_new_boot_disk, is_bootable};
use crate::kubevirt::model::{DataVolume, Named, find};
use crate::kubevirt::seen::Seen;
use crate::kubevirt::step::{Act, Step, Until};
use crate::kubevirt::vm::Vm;

/// Without it, some storage classes would wait for the VM's next start before importing.
const BIND_AT_ONCE: &str = "cdi.kubevirt.io/storage.bind.immediate.requested";

pub fn replace_boot_disk(
    vm: &Vm,
    new: BootDisk<'_>,
    seen: &Seen,
    marker: &Marker,
) -> Result<Plan<Step>, Failure> {
    if has_new_boot_disk(vm, marker) {
        return Ok(Plan::default());
    }
    let disk = bootable_disk(vm)?;
    let (old, template) = (Parts::of(vm, disk), disks::replacement(vm, disk, new, marker)?);
    // A disk that the VM only refers to is somebody else's to delete.
    let own = old.template.and_then(|template| find(&seen.own_volumes, template.name()));
    let mut plan = match find(&seen.own_volumes, template.name()) {
        None => Plan { then_replan: true, ..import(vm, template, own).into() },
        Some(volume) if !volume.is_filled() => Plan { then_replan: true, ..abandon(volume).into() },
        Some(_) if vm.power() != Power::Stopped => Plan::needs_stopped(),
        Some(_) => {
            let mut object = vm.object.clone();
            disks::put_volume(&mut object, disk, &old, Some(template));
            Planned::new(Step::new(Act::patch(vm, &object), Until::Stored), "switch to the new disk").into()
        }
    };
    plan.spared.extend(old.claim_name().filter(|_| own.is_none()).map(|claim| Spared {
        thing: Thing::new(ThingKind::Disk, claim),
        reason: "the VM only refers to it".to_owned(),
    }));
    Ok(plan)
}

fn bootable_disk(vm: &Vm) -> Result<&str, Failure> {
    match boot_disk(vm.template()) {
        None => Err(Failure::invalid("spec.image", "the VM has no boot disk")),
        Some(disk) if !is_bootable(vm.template(), disk) => {
            Err(Failure::invalid("spec.image", "no disk is in the VM's boot order; give one a `boot_order`"))
        }
        Some(disk) => Ok(&disk.name),
    }
}

fn import(vm: &Vm, template: DataVolume, old: Option<&DataVolume>) -> Planned<Step> {
    let mut volume = DataVolume { metadata: vm.child(template.name()), ..template };
    volume.metadata.annotations.insert(BIND_AT_ONCE.to_owned(), "true".to_owned());
    let until = Until::Imported { replaces: old.map(|old| Write::delete(DATA_VOLUME, old)) };
    Planned::new(Step::write(Write::create(DATA_VOLUME, &volume), until), "import the image")
}

/// CDI would go on trying for ever.
fn abandon(volume: &DataVolume) -> Planned<Step> {
    let reason = volume.trouble().unwrap_or_else(|| format!("DataVolume {} made no progress", volume.name()));
    Planned::new(
        Step::write(Write::delete(DATA_VOLUME, volume), Until::Abandoned { reason }),
        "give up the import",
    )
}

/// Deletes the very disk that the import noted, if the VM still owns it and no longer uses it.
pub fn clean_up(vm: &Vm, done: &[Step], seen: &Seen) -> Plan<Step> {
    let mut plan = Plan::default();
    for step in done {
        if let Until::Imported { replaces: Some(delete @ Write::Delete { name, uid, .. }) } = &step.until
            && seen.own_volumes.iter().any(|volume| volume.metadata.uid == *uid)
            && !vm.template().claim_names().any(|claim| claim == name)
        {
            let planned = Planned::new(Step::write(delete.clone(), Until::Stored), "delete the old disk");
            plan.destroy_or_spare(planned, Thing::new(ThingKind::Disk, name), seen.ownership(name));
        }
    }
    plan
}
