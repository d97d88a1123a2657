//! From a job and an observation to writes. Pure.

mod new;
mod power;
mod rebuild;
mod update;

use vmjobs_engine::{Plan, Planned, change};
use vmjobs_schemas::{Action, Code, Failure, Power};

use super::{
    observe::{Observed, Vm},
    steps::{Step, Write},
};

type Request<'a> = vmjobs_engine::Request<'a, Step>;

pub fn plan(request: &Request<'_>, observed: &Observed) -> Result<Plan<Step>, Failure> {
    if let Some(holder) = observed.name_holder {
        let message = format!("spec.proxmox.name: VM {holder} already has this name");
        return Err(Failure::new(Code::AlreadyExists, message));
    }
    let vm = match (&observed.vm, &observed.new) {
        (Some(vm), _) => vm,
        (None, Some(new)) => return new::plan(request, observed, new),
        (None, None) => return Err(Failure::new(Code::NotFound, "the VM does not exist")),
    };
    match request.action {
        Action::Update => {
            update::refuse_fields_of_new_vms(request)?;
            Ok(stepwise(request, update::plan(request, request.job.vm_spec(), observed, vm)?, 1))
        }
        Action::Rebuild => Ok(stepwise(request, rebuild::plan(request, observed, vm)?, 1)),
        Action::Delete => delete(request, vm),
        Action::Snapshot | Action::DeleteSnapshot => snapshots(request, observed, vm),
        Action::Rollback => rollback(request, observed, vm).map(Plan::from),
        Action::Migrate => {
            let target = observed.destination.as_ref().filter(|target| **target != vm.node);
            Ok(target
                .map(|target| migrate(vm, target, request.job.params.storage.clone()))
                .into_iter()
                .collect())
        }
        _ => power::plan(request, vm),
    }
}

/// Only a dry run keeps the forecast of what follows the first `certain` writes. A real run looks
/// again: each write changes the digest, and only Proxmox knows what it could apply at once.
fn stepwise(request: &Request<'_>, mut plan: Plan<Step>, certain: usize) -> Plan<Step> {
    if !request.job.dry_run {
        plan.interrupts_later = plan.interrupts();
        plan.steps.truncate(certain);
        plan.then_replan = true;
    }
    plan
}

fn planned(vm: &Vm, write: Write, summary: impl Into<String>) -> Planned<Step> {
    Planned::new(Step::on(vm, write), summary)
}

fn has_done(request: &Request<'_>, is_it: impl Fn(&Write) -> bool) -> bool {
    request.done.iter().any(|step| is_it(&step.write))
}

fn refuse_if_protected(vm: &Vm) -> Result<(), Failure> {
    if vm.config.flag("protection") {
        let message = format!("VM {} is protected; set proxmox.protection to false first", vm.id);
        return Err(Failure::new(Code::InvalidState, message));
    }
    Ok(())
}

fn delete(request: &Request<'_>, vm: &Vm) -> Result<Plan<Step>, Failure> {
    refuse_if_protected(vm)?;
    let mut plan = Plan::default();
    if vm.is_up() {
        let gently = request.job.params.timeout.is_some();
        plan.push(if gently { power::shut_down(request, vm)? } else { power::cut(vm) });
    }
    plan.push(planned(vm, Write::Destroy, "delete"));
    Ok(plan)
}

fn snapshots(request: &Request<'_>, observed: &Observed, vm: &Vm) -> Result<Plan<Step>, Failure> {
    let mut plan = Plan::default();
    let existing = || observed.snapshots.iter().map(|snapshot| snapshot.name.as_str());
    if request.action == Action::Snapshot
        && !has_done(request, |write| matches!(write, Write::Snapshot { .. }))
    {
        let name = request.snapshot_name();
        check_snapshot_name(request, &name)?;
        if existing().any(|other| other == name) {
            return Err(Failure::new(Code::AlreadyExists, format_args!("snapshot {name} already exists")));
        }
        let write = Write::Snapshot { name: name.clone(), with_memory: request.job.params.with_memory };
        let made = change(format!("snapshots.{name}"), (), true);
        plan.push(planned(vm, write, format!("take snapshot {name}")).changing([made]));
    }
    for name in request.snapshots_to_delete(existing()) {
        let (write, gone) =
            (Write::DeleteSnapshot { name: name.into() }, change(format!("snapshots.{name}"), true, ()));
        plan.push(planned(vm, write, format!("delete snapshot {name}")).changing([gone]));
    }
    Ok(plan)
}

fn check_snapshot_name(request: &Request<'_>, name: &str) -> Result<(), Failure> {
    let is_valid = (2..=40).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
        && !matches!(name.to_lowercase().as_str(), "current" | "pending");
    let rule = "a letter, then letters, digits, `-` or `_`";
    match request.job.params.prefix {
        _ if is_valid => Ok(()),
        Some(_) => Err(Failure::invalid("params.prefix", format_args!("expected {rule}; at most 20 in all"))),
        None => Err(Failure::invalid(
            "params.snapshot",
            format_args!("expected {rule}; 2 to 40 in all, and neither `current` nor `pending`"),
        )),
    }
}

fn rollback(request: &Request<'_>, observed: &Observed, vm: &Vm) -> Result<Planned<Step>, Failure> {
    let name = request.snapshot_name();
    if !observed.snapshots.iter().any(|snapshot| snapshot.name == name) {
        return Err(Failure::new(Code::NotFound, format_args!("params.snapshot: {name} does not exist")));
    }
    let step = planned(vm, Write::Rollback { name: name.clone() }, format!("roll back to {name}"));
    // Proxmox stops the VM for it, and starts it only if the snapshot holds its memory.
    Ok(match vm.power {
        Power::Running => step.until_done(Step::on(vm, Write::Start)),
        Power::Stopped => step,
        Power::Paused | Power::Unknown => step.interrupting(),
    })
}

fn migrate(vm: &Vm, target: &str, storage: Option<String>) -> Planned<Step> {
    let write = Write::Migrate { target: target.to_owned(), online: vm.is_up(), storage };
    planned(vm, write, format!("migrate to {target}")).changing([change("node", &vm.node, target)])
}
