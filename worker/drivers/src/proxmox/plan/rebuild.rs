//! A new boot disk in the old one's slot. The old one is destroyed last, once all else has worked.

use vmjobs_engine::{Plan, Planned, change};
use vmjobs_schemas::{
    Code, Failure, Patch, Power, Size, VmSpec,
    spec::{Disk, WantedPower},
};

use super::{Request, planned, power, refuse_if_protected, update};
use crate::proxmox::{
    config::{Drive, index},
    edit::{Edit, storage_name},
    observe::{Observed, Vm},
    steps::{Step, Write},
};

pub fn plan(request: &Request<'_>, observed: &Observed, vm: &Vm) -> Result<Plan<Step>, Failure> {
    update::refuse_fields_of_new_vms(request)?;
    let spec = request.job.vm_spec();
    let replaced = request.done.iter().find_map(|step| match &step.write {
        Write::Reimage { slot, old_volume, old_size, .. } => Some((slot, old_volume, *old_size)),
        _ => None,
    });
    if let Some((slot, old_volume, old_size)) = replaced {
        let mut plan = update::plan(request, &as_large_as_before(spec, vm, slot, old_size), observed, vm)?;
        let is_old = |(key, text): &(&String, &String)| {
            index(key, "unused").is_some() && Drive::parse(text).volume() == old_volume
        };
        plan.steps.extend(vm.config.0.iter().find(is_old).and_then(|(key, _)| discard(observed, vm, key)));
        return Ok(plan);
    }

    refuse_if_protected(vm)?;
    let image = spec.image.as_ref().ok_or_else(|| Failure::invalid("spec.image", "`rebuild` needs this"))?;
    let unclear = || Failure::new(Code::InvalidState, "the VM's boot order names no disk to replace");
    let (slot, old) = vm.config.boot_disk().ok_or_else(unclear)?;
    let path = format!("spec.disks.{slot}");
    let storage = match spec.disks.get(slot) {
        Some(Patch::Value(Disk { image: Some(_), .. }) | Patch::Null) => {
            return Err(Failure::invalid(path, "this is the boot disk, which is made from spec.image"));
        }
        disk => disk.and_then(|disk| disk.value()?.storage.as_deref()),
    };
    let import = old.clone().import(storage_name(&path, storage.or(old.storage()))?, observed.image(image)?);
    let edit = Edit { set: [(slot.to_owned(), import)].into(), ..Edit::default() };
    let after = Vm::stopped(vm.id, &vm.node, vm.config.clone()).after(&edit);

    let mut plan = Plan::default();
    let restarts = vm.is_up() && spec.power != Some(WantedPower::Stopped);
    match vm.power {
        Power::Stopped => {}
        _ if restarts => plan.push(power::restart(request, vm)?),
        _ => plan.push(power::shut_down(request, vm)?),
    }
    let (old_volume, old_size) = (old.volume().to_owned(), old.size());
    let write = Write::Reimage { edit, digest: vm.digest(), slot: slot.to_owned(), old_volume, old_size };
    plan.push(planned(vm, write, format!("replace {slot} with {image}")).changing([change(
        "image",
        (),
        image,
    )]));
    let later = Request { stopped: request.stopped || restarts, ..*request };
    plan.steps.extend(
        update::plan(&later, &as_large_as_before(spec, &after, slot, old_size), observed, &after)?.steps,
    );
    plan.steps.extend(discard(observed, &after, "unused0"));
    Ok(plan)
}

/// The spec, with the old disk's size for the new one unless it gives a size or the image is larger.
fn as_large_as_before(spec: &VmSpec, vm: &Vm, slot: &str, old_size: Option<Size>) -> VmSpec {
    let mut spec = spec.clone();
    let disk = spec.disks.get(slot).and_then(Patch::value).cloned().unwrap_or_default();
    let size = disk.size.or(old_size.max(vm.config.drive(slot).and_then(|drive| drive.size())));
    spec.disks.insert(slot.to_owned(), Disk { size, ..disk }.into());
    spec
}

/// Snapshots live on the old volume, so a VM that has any keeps it, detached.
fn discard(observed: &Observed, vm: &Vm, key: &str) -> Option<Planned<Step>> {
    // The digest matters most here: `unused` numbers are handed out again.
    let edit = Edit { delete: [key.to_owned()].into(), ..Edit::default() };
    let write = Write::Configure { edit, digest: vm.digest(), in_task: true };
    let may_go = observed.snapshots.is_empty() && !vm.config.flag("protection");
    may_go.then(|| planned(vm, write, "destroy the old boot disk"))
}
