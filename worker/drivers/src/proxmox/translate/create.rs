//! Making a VM, from nothing or as a copy.

use vmjobs_engine::{NewVm, Plan, Planned, Source, change};
use vmjobs_schemas::{
    Code, Failure, Patch, VmSpec,
    spec::{Cpu, Disk},
};

use super::migrate::migrate;
use crate::proxmox::{
    fields::{
        self,
        disks::{new_boot_slot, usable_storage},
        general::{is_id, vm_name, wanted_name},
        login::disinherit,
    },
    model::{Config, FirewallWrite, Original, Placed, Restore, Seen, Step, Vm, Write},
};

pub fn create(subject: &str, new: NewVm<'_>, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let (spec, placed) = (new.spec.vm(), seen.placed()?);
    let name = name(subject, spec, placed.id)?;
    if let Some(pool) = &seen.missing.pool {
        return Err(Failure::new(Code::NotFound, format_args!("spec.proxmox.pool: there is no pool {pool}")));
    }
    match new.source.zip(placed.original.as_ref()) {
        Some(_) if spec.proxmox.as_ref().is_some_and(|own| own.os_type.is_some()) => {
            Err(Failure::unsupported("spec.proxmox.os_type", "a copy has its source's"))
        }
        Some((source, Original { archive: Some(archive), config, .. })) => {
            restore(spec, name, placed, source, (archive, config), seen)
        }
        Some((source, original)) => clone(new, name, placed, source, original, seen),
        None => define(spec, name, placed, seen).map(Plan::from),
    }
}

/// Proxmox makes a VM whole or removes it, unless its task is killed. All that can be left is a clone's own
/// settings, and its move.
pub fn finish(new: NewVm<'_>, vm: &Vm, seen: &Seen) -> Result<Plan<Step>, Failure> {
    if let Some(lock @ ("create" | "clone")) = vm.lock() {
        let message = format!("vm: VM {} is half made, and locked ({lock}); only root can unlock it", vm.id);
        return Err(Failure::new(Code::InvalidState, message));
    }
    let mut plan = Plan::default();
    let edit = disinherit(new, seen.is_from_template, vm);
    if new.source.is_some() && !edit.is_empty() {
        let drops_login = edit.names("sshkeys") || edit.names("cipassword");
        let remark = (drops_login && !seen.is_from_template)
            .then(|| "the copied disks still hold the source's accounts and keys".into());
        let write = Write::Configure { edit, digest: vm.digest(), in_task: false };
        plan.push(Planned { remark, ..Planned::new(Step::on(vm, write), "drop what is the source's alone") });
    }
    for (nic, cidr) in inherited_addresses(new, seen.is_from_template, seen) {
        let write = FirewallWrite::RemoveAddress { nic: nic.clone(), cidr: cidr.clone() };
        plan.push(Planned::new(
            Step::on(vm, Write::Firewall { write }),
            format!("take its source's {cidr} from {nic}"),
        ));
    }
    if !new.placement.allows(&vm.node) {
        plan.steps.extend(migrate(vm, seen.destination()?, None).steps);
    }
    Ok(plan)
}

/// The allowed addresses that a copy has from another VM, as which it could then pass. A template's are for all.
fn inherited_addresses<'s>(
    new: NewVm<'_>,
    is_from_template: bool,
    seen: &'s Seen,
) -> Vec<(&'s String, &'s String)> {
    let is_named = |nic: &String| {
        new.spec.vm().nics.get(nic).is_some_and(|it| !it.field(|it| &it.allowed_addresses).is_absent())
    };
    let sets = seen
        .firewall
        .sets
        .iter()
        .filter(|(nic, _)| new.source.is_some() && !is_from_template && !is_named(nic));
    let entries = sets.flat_map(|(nic, set)| set.iter().map(move |cidr| (nic, cidr)));
    entries.filter(|(_, cidr)| !cidr.starts_with('!')).collect()
}

/// Whether the write that a clone needed to be rid of its source's settings did anything.
///
/// A retried job asks again after its spec was applied, which may have put the very same user or keys back.
pub fn is_disinherited(spec: &VmSpec, done: &[Step], vm: &Vm) -> Option<bool> {
    let is_given = |key: &str| match key {
        "ciuser" => spec.cloud_init.field(|it| &it.user).value().is_some(),
        "sshkeys" => spec.cloud_init.field(|it| &it.ssh_keys).value().is_some(),
        _ => false,
    };
    done.iter().find_map(|step| match &step.write {
        Write::Configure { edit, digest, .. } => Some(*digest != vm.digest() || edit.keys().all(is_given)),
        _ => None,
    })
}

fn name(subject: &str, spec: &VmSpec, id: u32) -> Result<String, Failure> {
    let name = match wanted_name(spec) {
        Some(name) if is_id(subject) || name == subject => vm_name("spec.proxmox.name", name)?,
        Some(_) => return Err(Failure::invalid("spec.proxmox.name", "`vm` gives the new VM another name")),
        // Proxmox would give every clone of a template the same name.
        None if is_id(subject) => return Ok(format!("vm-{id}")),
        None => vm_name("vm", subject)?,
    };
    Ok(name.to_owned())
}

fn define(spec: &VmSpec, name: String, placed: &Placed, seen: &Seen) -> Result<Planned<Step>, Failure> {
    let Placed { id, node, .. } = placed;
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
    // The API's default lacks instructions without which Enterprise Linux 9 and others do not boot.
    if let Some(model) = seen.usual_model.clone() {
        spec.cpu = Cpu { model: model.into(), ..spec.cpu.value().cloned().unwrap_or_default() }.into();
    }
    let empty = Vm::stopped(*id, node, Config([("name".into(), name.clone())].into()));
    let mut edit = fields::edit(&spec, &empty, seen)?;
    edit.set.insert("name".into(), name);
    // The API's default is an emulated controller that cloud images have no driver for.
    edit.set.insert("scsihw".into(), "virtio-scsi-single".into());
    // Cloud images log to it, and some panic without it at the first boot on a disk that has grown.
    if spec.proxmox.as_ref().is_none_or(|own| own.serial.is_absent()) {
        edit.set.insert("serial0".into(), "socket".into());
    }
    if edit.names(&boot_slot) && spec.boot_order.is_none() {
        edit.set.insert("boot".into(), format!("order={boot_slot}"));
    }
    // A create would store it as it is. The update that follows stores a hash.
    edit.set.remove("cipassword");
    // Proxmox checks the right to set tags before the VM is in the pool that may be what grants it.
    if pool(&spec).is_some() {
        edit.set.remove("tags");
    }
    let step = Step::on_new(*id, node, Write::Create { edit, pool: pool(&spec) });
    Ok(Planned::new(step, format!("create {id} on {node}")).creating(Some(id.to_string())))
}

fn clone(
    new: NewVm<'_>,
    name: String,
    placed: &Placed,
    source: Source<'_>,
    original: &Original,
    seen: &Seen,
) -> Result<Plan<Step>, Failure> {
    let Placed { id, node, .. } = placed;
    let storage =
        source.storage.map(|storage| usable_storage("params.storage", storage, node, seen)).transpose()?;
    let made_on = if original.is_shared { node } else { &original.node };
    let write = Write::Clone {
        source: original.id,
        name,
        full: original.full,
        snapshot: source.snapshot.map(String::from),
        storage: storage.map(String::from),
        // Proxmox would keep the source's, and the copy of a block device would be a raw file.
        format: storage.and_then(|storage| seen.format(storage, None)).map(String::from),
        target: (*made_on != original.node).then(|| made_on.clone()),
        pool: pool(new.spec.vm()),
    };
    let summary = format!("clone {} to {id} on {made_on}", original.id);
    let copy = Planned::new(Step::on_new(*id, &original.node, write), summary).creating(Some(id.to_string()));
    let made = Vm::stopped(*id, made_on, original.config.clone());
    let moving = migrate(&Vm::stopped(*id, made_on, Config::default()), node, None);
    let then_replan = !disinherit(new, original.is_template, &made).is_empty()
        || !inherited_addresses(new, original.is_template, seen).is_empty();
    Ok(Plan { then_replan, ..[copy].into_iter().chain(moving.steps).collect() })
}

fn restore(
    spec: &VmSpec,
    name: String,
    placed: &Placed,
    source: Source<'_>,
    (archive, saved): (&String, &Config),
    seen: &Seen,
) -> Result<Plan<Step>, Failure> {
    let Placed { id, node, .. } = placed;
    let storage =
        source.storage.map(|storage| usable_storage("params.storage", storage, node, seen)).transpose()?;
    let restore = Restore {
        archive: archive.clone(),
        storage: storage.map(String::from),
        own: [("name".into(), name)]
            .into_iter()
            .chain(pool(spec).map(|pool| ("pool".into(), pool)))
            .chain(saved.get("template").map(|_| ("template".into(), "0".into())))
            .collect(),
        is_new: true,
        slots: super::backups::slots_held(saved)?,
        kept: Default::default(),
        rules: Vec::new(),
    };
    let step = Planned::new(
        Step::on_new(*id, node, Write::Restore(restore)),
        format!("restore {archive} as {id} on {node}"),
    );
    let step = step.creating(Some(id.to_string())).changing_unseen([change("backup", (), archive)]);
    Ok(Plan {
        then_replan: true,
        ..Planned { undo: Some(Step::on_new(*id, node, Write::DestroyEmpty)), ..step }.into()
    })
}

fn pool(spec: &VmSpec) -> Option<String> {
    spec.proxmox.as_ref()?.pool.clone()
}
