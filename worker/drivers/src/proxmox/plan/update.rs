//! Applying a spec: configure, grow disks, then stop, restart or start.

use serde_json::Value;
use vmjobs_engine::{Plan, Planned, change, changes};
use vmjobs_schemas::{Action, Code, Failure, Power, Size, VmSpec, WaitFor, spec::WantedPower};

use super::{Request, has_done, planned, power};
use crate::proxmox::{
    config::index,
    edit::Edit,
    observe::{Observed, Vm, no_way_to_an_address},
    steps::{Step, Write},
};

/// Storages round a volume up, LVM to 4 MiB. A disk that is larger by less than this has the size asked for.
const ROUNDING: u64 = 4 << 20;

/// Every write that `spec` is expected to need. Only the first is certain.
pub fn plan(
    request: &Request<'_>,
    spec: &VmSpec,
    observed: &Observed,
    vm: &Vm,
) -> Result<Plan<Step>, Failure> {
    let mut plan = Plan::default();
    let edits = request.done.iter().filter_map(|step| match &step.write {
        Write::Create { edit, .. } | Write::Configure { edit, .. } => Some(edit),
        _ => None,
    });
    let edit = Edit::toward(spec, vm, observed, &edits.flat_map(Edit::keys).collect::<Vec<_>>())?;
    let after = vm.after(&edit);
    let can_tell_address = after.config.has_agent() || !after.config.static_addresses().is_empty();
    if request.job.params.wait_for == Some(WaitFor::Address) && !can_tell_address {
        return Err(no_way_to_an_address());
    }
    if !edit.is_empty() {
        plan.push(configure(vm, &after, edit));
    }

    let vm = &after;
    let (attached, staged): (Vec<_>, Vec<_>) =
        growth(request, spec, vm)?.into_iter().partition(|(slot, _)| {
            let volume = |drive: crate::proxmox::config::Drive| drive.volume().to_owned();
            vm.in_force.drive(slot).map(volume) == vm.config.drive(slot).map(volume)
        });
    plan.steps.extend(attached.into_iter().map(|(_, step)| step));

    let has_stopped = has_done(request, |write| matches!(write, Write::Shutdown { .. } | Write::Stop));
    let needs_restart = awaits_restart(spec, vm) || !staged.is_empty();
    if vm.is_up() && !has_stopped && spec.power == Some(WantedPower::Stopped) {
        plan.push(power::shut_down(request, vm)?);
    } else if vm.power == Power::Running && !has_stopped && needs_restart && request.may_restart() {
        plan.push(power::restart(request, vm)?);
    } else if let Some((slot, _)) = staged.first().filter(|_| vm.is_up()) {
        let message = format!(
            "{slot} is attached at the next start, and only then can grow; set `disruption: restart`"
        );
        return Err(Failure::new(Code::DisruptionNotAllowed, message));
    } else {
        plan.reboot_required = vm.reboot_required();
    }
    plan.steps.extend(staged.into_iter().map(|(_, step)| step));

    let has_started =
        request.stopped || has_done(request, |write| matches!(write, Write::Start | Write::Resume));
    if spec.power == Some(WantedPower::Running) && vm.power != Power::Running && !has_started {
        plan.push(power::run(vm));
    }
    Ok(plan)
}

/// `ensure` may carry these for the day that there is no VM. In an `update` they could only be ignored.
pub fn refuse_fields_of_new_vms(request: &Request<'_>) -> Result<(), Failure> {
    let (action, spec) = (request.job.action, request.job.vm_spec());
    if action == Action::Update && spec.image.is_some() {
        return Err(Failure::unsupported(
            "spec.image",
            "`update` keeps the boot disk; `rebuild` replaces it",
        ));
    }
    let has_pool = spec.proxmox.as_ref().is_some_and(|own| own.pool.is_some());
    if matches!(action, Action::Update | Action::Rebuild) && has_pool {
        return Err(Failure::unsupported("spec.proxmox.pool", "only a new VM can be put in a pool"));
    }
    Ok(())
}

fn configure(vm: &Vm, after: &Vm, edit: Edit) -> Planned<Step> {
    let summary = format!("set {}", edit.keys().collect::<Vec<_>>().join(", "));
    let changes = edit.changes(vm, after);
    let write = Write::Configure { digest: vm.digest(), in_task: edit.needs_task(vm), edit };
    planned(vm, write, summary).changing(changes)
}

fn growth<'a>(
    request: &Request<'_>,
    spec: &'a VmSpec,
    vm: &Vm,
) -> Result<Vec<(&'a str, Planned<Step>)>, Failure> {
    let mut steps = Vec::new();
    for (slot, size) in spec.disks.iter().filter_map(|(slot, disk)| Some((slot, disk.value()?.size?))) {
        let current = vm.config.drive(slot).and_then(|drive| drive.size());
        if let Some(current) = current.filter(|current| current.bytes() >= size.bytes() + ROUNDING) {
            let why = format_args!("the disk has {current}, and cannot shrink to {size}");
            return Err(Failure::invalid(format_args!("spec.disks.{slot}.size"), why));
        }
        let has_grown =
            has_done(request, |write| matches!(write, Write::Grow { slot: grown, .. } if grown == slot));
        if current.is_none_or(|current| current < size) && !has_grown {
            steps.push((slot.as_str(), grow(vm, slot, current, size)));
        }
    }
    Ok(steps)
}

fn grow(vm: &Vm, slot: &str, from: Option<Size>, size: Size) -> Planned<Step> {
    planned(vm, Write::Grow { slot: slot.to_owned(), size }, format!("grow {slot} to {size}"))
        .changing([change(format!("disks.{slot}.size"), from, size)])
}

/// Whether something that the spec names is staged. What others have staged is no reason to restart.
fn awaits_restart(spec: &VmSpec, vm: &Vm) -> bool {
    if !vm.reboot_required() {
        return false;
    }
    let staged = changes(vm.in_force.state(), vm.config.state()).into_iter().map(|change| change.path);
    let cloud_init = vm.staged_cloud_init.iter().map(|key| match (key.as_str(), index(key, "ipconfig")) {
        (_, Some(number)) => format!("cloud_init.addresses.net{number}"),
        ("ciuser", _) => "cloud_init.user".into(),
        ("cipassword", _) => "cloud_init.password".into(),
        ("sshkeys", _) => "cloud_init.ssh_keys".into(),
        ("nameserver", _) => "cloud_init.nameservers".into(),
        _ => "cloud_init.search_domain".into(),
    });
    let drive = vm.config.has_cloud_init_drive() && !vm.in_force.has_cloud_init_drive();
    let spec = serde_json::to_value(spec).unwrap_or_default();
    staged.chain(cloud_init).chain(drive.then(|| "cloud_init".into())).any(|path| names(&spec, &path))
}

/// A null group names all that is in it, and a disk is staged whole.
fn names(spec: &Value, path: &str) -> bool {
    let depth = if path.starts_with("disks.") { 2 } else { usize::MAX };
    let mut parts = path.split('.').take(depth);
    parts.try_fold(spec, |group, name| if group.is_null() { Some(group) } else { group.get(name) }).is_some()
}
