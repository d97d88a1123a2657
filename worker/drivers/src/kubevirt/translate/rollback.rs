//! Going back to a snapshot. The restore is an object that the job names, so a second request for it is refused
//! rather than carried out.

use serde_json::json;
use vmjobs_engine::{Plan, Planned};
use vmjobs_schemas::spec::kubevirt::RunStrategy;
use vmjobs_schemas::{Code, Failure, Power, Thing, ThingKind};

use super::settings;
use crate::kube::{Marker, Write};
use crate::kubevirt::api::{INSTANCE, RESTORE, VM, is_a_jobs, operation_name, reference};
use crate::kubevirt::model::{Named, Snapshot};
use crate::kubevirt::operation::{Course, Followed};
use crate::kubevirt::seen::Seen;
use crate::kubevirt::step::{Act, Step, Until};
use crate::kubevirt::vm::Vm;

pub fn roll_back(
    vm: &Vm,
    name: &str,
    done: &[Step],
    seen: &Seen,
    marker: &Marker,
) -> Result<Plan<Step>, Failure> {
    match &seen.operation {
        Some(own) if !matches!(own.course, Course::Succeeded) => return Ok(abandon(own)),
        None if restore_among(done).is_none() => {}
        _ => return Ok(seen.snapshot(name)?.map(|it| put_back_settings(vm, it)).unwrap_or_default()),
    }
    let missing = || Failure::new(Code::NotFound, format_args!("params.snapshot: {name} does not exist"));
    let snapshot = seen.snapshot(name)?.ok_or_else(missing)?;
    let mut plan = seen.restores.iter().map(clear_away).collect::<Result<Plan<Step>, _>>()?;
    if plan.steps.is_empty() {
        if vm.power() != Power::Stopped {
            return Ok(Plan::needs_stopped());
        }
        plan.steps.extend(remove_instance(vm));
    }
    if plan.steps.is_empty() {
        let then_replan = settings::noted(snapshot).is_some();
        return Ok(Plan { then_replan, ..restore(vm, snapshot, seen, marker).into() });
    }
    Ok(Plan { then_replan: true, ..plan })
}

/// A restore leaves the VM with none of the DataVolumes that it had.
pub fn took_effect(vm: &Vm, done: &[Step]) -> Option<bool> {
    let Some(Step { discards, .. }) = restore_among(done) else { return Some(false) };
    let is_kept = |claim: &str| discards.iter().any(|gone| gone == claim);
    (!discards.is_empty()).then(|| !vm.template().claim_names().any(is_kept))
}

fn restore_among(steps: &[Step]) -> Option<&Step> {
    steps.iter().find(|step| step.creates(&RESTORE).is_some())
}

/// One that has failed counts as in progress for ever. Somebody else's that has only stalled may yet go on.
fn clear_away(restore: &Followed) -> Result<Planned<Step>, Failure> {
    let is_over = match restore.course {
        Course::Failed(_) => true,
        Course::Stalled(_) => is_a_jobs(&RESTORE, restore.name()) || restore.object.metadata.is_deleting(),
        Course::Running | Course::Succeeded => false,
    };
    if !is_over {
        return Err(Failure::new(Code::InvalidState, restore.complaint(&RESTORE)));
    }
    let step = Step::write(Write::delete(RESTORE, &restore.object), Until::Gone);
    Ok(Planned::new(step, format!("remove the failed restore {}", restore.name())))
}

/// A restore needs the instance gone, and under `Manual` and `Once` that outlives a guest which has shut down.
fn remove_instance(vm: &Vm) -> Option<Planned<Step>> {
    let instance = vm.instance.as_ref()?;
    Some(if vm.object.run_strategy() == Some(RunStrategy::Once) {
        // With no instance it would run once more.
        Planned::new(Step::new(Act::choose(vm, RunStrategy::Halted), Until::Stored), "halt")
    } else {
        Planned::new(Step::write(Write::delete(INSTANCE, instance), Until::Gone), "remove the ended instance")
    })
}

fn restore(vm: &Vm, snapshot: &Snapshot, seen: &Seen, marker: &Marker) -> Planned<Step> {
    // If somebody starts the VM meanwhile, the restore must not lie in wait for its next stop.
    let spec = json!({
        "target": reference(&VM, vm.name()), "virtualMachineSnapshotName": snapshot.metadata.name,
        "targetReadinessPolicy": "FailImmediate",
    });
    let restore = json!({"metadata": vm.child(operation_name(&RESTORE, vm.name(), marker)), "spec": spec});
    // A restore makes every disk anew, and deletes the DataVolume of each template that the VM had until then.
    let templates = vm.object.spec.data_volume_templates.iter().map(Named::name);
    let disks =
        Vec::from_iter(templates.filter(|disk| vm.data_volumes.contains_key(*disk)).map(String::from));
    let step =
        Step { discards: disks.clone(), ..Step::write(Write::create(RESTORE, &restore), Until::Ended) };
    let mut planned = Planned::new(step, format!("roll back to {}", vm.snapshot_name(snapshot)));
    for disk in &disks {
        planned = planned.destroying(Thing::new(ThingKind::Disk, disk), seen.ownership(disk));
    }
    planned
}

fn put_back_settings(vm: &Vm, snapshot: &Snapshot) -> Plan<Step> {
    let object = settings::noted(snapshot).map(|noted| settings::put(&noted, &vm.object));
    let step = |object| Step::new(Act::patch(vm, &object), Until::Stored);
    let differing = object.filter(|object| *object != vm.object);
    differing.map(|object| Planned::new(step(object), "put back what was plugged in")).into_iter().collect()
}

/// While it exists, the VM's run strategy is locked and no other restore is taken.
fn abandon(own: &Followed) -> Plan<Step> {
    let give_up = Planned::new(Step::abandon(RESTORE, own), "give up the restore");
    Planned { undo: Step::clear_up_after(own), ..give_up }.into()
}
