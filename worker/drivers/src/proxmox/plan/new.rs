//! Making a VM. The whole spec is checked against the VM to be, so a refusal leaves nothing behind.

use vmjobs_engine::{Plan, Planned, changes};
use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::{Disk, WantedPower},
};

use super::{Request, migrate, planned, stepwise, update};
use crate::proxmox::{
    config::Config,
    edit::{Edit, new_boot_slot, vm_name},
    observe::{NewVm, Observed, Source, Vm, is_id},
    steps::{Step, Write},
};

pub fn plan(request: &Request<'_>, observed: &Observed, new: &NewVm) -> Result<Plan<Step>, Failure> {
    let mut spec = request.job.vm_spec().clone();
    if request.job.params.wait_for.is_some() && spec.power != Some(WantedPower::Running) {
        return Err(Failure::invalid(
            "params.wait_for",
            "a new VM stays off unless the spec has `power: running`",
        ));
    }
    let name = name(request, new)?;
    let (mut steps, vm) = match &new.source {
        Some(source) => clone(request, new, source, name)?,
        None => create(&spec, observed, new, name)?,
    };
    steps[0] = steps[0].clone().creating(Some(new.id.to_string()));
    if let (None, Patch::Value(cloud_init)) = (&new.source, &mut spec.cloud_init) {
        cloud_init.password = Patch::Absent;
    }
    let certain = steps.len();
    steps.extend(update::plan(request, &spec, observed, &vm)?.steps);
    Ok(stepwise(request, steps.into_iter().collect(), certain))
}

fn name(request: &Request<'_>, new: &NewVm) -> Result<String, Failure> {
    let subject = request.job.subject();
    let name = match request.job.vm_spec().proxmox.as_ref().and_then(|own| own.name.as_deref()) {
        Some(name) if is_id(subject) || name == subject => vm_name("spec.proxmox.name", name)?,
        Some(_) => return Err(Failure::invalid("spec.proxmox.name", "`vm` gives the new VM another name")),
        // Proxmox would give every clone of a template the same name.
        None if is_id(subject) => return Ok(format!("vm-{}", new.id)),
        None => vm_name("vm", subject)?,
    };
    Ok(name.to_owned())
}

type Made = (Vec<Planned<Step>>, Vm);

fn create(spec: &VmSpec, observed: &Observed, new: &NewVm, name: String) -> Result<Made, Failure> {
    let mut spec = spec.clone();
    let boot_slot = new_boot_slot(&spec).to_owned();
    if let Some(image) = spec.image.take() {
        let disk = spec.disks.get(&boot_slot).and_then(Patch::value).cloned().unwrap_or_default();
        if disk.image.as_ref().is_some_and(|own| *own != image) {
            return Err(Failure::invalid(
                "spec.image",
                format_args!("disks.{boot_slot} gives another image"),
            ));
        }
        spec.disks.insert(boot_slot.clone(), Disk { image: Some(image), ..disk }.into());
    }
    let empty = Vm::stopped(new.id, &new.node, Config::default());
    let mut edit = Edit::toward(&spec, &empty, observed, &[])?;
    edit.set.insert("name".into(), name);
    // The API's default is an emulated controller that cloud images have no driver for.
    edit.set.insert("scsihw".into(), "virtio-scsi-single".into());
    if edit.names(&boot_slot) {
        edit.set.insert("boot".into(), format!("order={boot_slot}"));
    }
    let vm = empty.after(&edit);
    let write = Write::Create { edit, pool: pool(&spec) };
    let step = planned(&vm, write, format!("create {} on {}", new.id, new.node));
    Ok((vec![step.changing(changes((), vm.config.state()))], vm))
}

fn clone(request: &Request<'_>, new: &NewVm, source: &Source, name: String) -> Result<Made, Failure> {
    let (params, spec) = (&request.job.params, request.job.vm_spec());
    if spec.image.is_some() {
        return Err(Failure::invalid("spec.image", "a clone's boot disk comes from params.from"));
    }
    let mut config = source.config.clone();
    config.0.retain(|key, _| !matches!(key.as_str(), "template" | "smbios1" | "lock"));
    config.put("name", Some(name.clone()));
    if let Some(storage) = &params.storage {
        source.config.disks().for_each(|(slot, drive)| config.put(slot, Some(drive.moved_to(storage))));
    }
    let mut vm = Vm::stopped(new.id, &source.node, config);
    let leaves = new.node != source.node;
    let write = Write::Clone {
        source: source.id,
        name,
        full: source.full,
        snapshot: params.snapshot.clone(),
        storage: params.storage.clone(),
        target: (leaves && source.is_shared).then(|| new.node.clone()),
        pool: pool(spec),
    };
    let made_on = if source.is_shared { &new.node } else { &source.node };
    let mut steps = vec![planned(&vm, write, format!("clone {} to {} on {made_on}", source.id, new.id))];
    if leaves && !source.is_shared {
        steps.push(migrate(&vm, &new.node, None));
    }
    vm.node.clone_from(&new.node);
    Ok((steps, vm))
}

fn pool(spec: &VmSpec) -> Option<String> {
    spec.proxmox.as_ref()?.pool.clone()
}
