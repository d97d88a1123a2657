//! `gce.scheduling`, and `autostart`, which is Google's `automaticRestart`.

use vmjobs_schemas::{
    Failure, Patch, Period, VmSpec,
    spec::gce::{self, GceSpec},
};

use super::values::{block, set, shown};
use crate::gce::model::{Instance, Long, RunLimit, Scheduling};

pub fn show(held: &Scheduling, state: &mut VmSpec, gce: &mut GceSpec) {
    let count = |count: u32| Patch::observed((count > 0).then_some(count));
    state.autostart = Patch::observed(held.automatic_restart);
    gce.scheduling = Patch::Value(gce::Scheduling {
        on_host_maintenance: shown(&held.on_host_maintenance),
        provisioning_model: shown(&held.provisioning_model),
        preemptible: Patch::observed(held.preemptible),
        instance_termination_action: shown(&held.instance_termination_action),
        min_node_cpus: count(held.min_node_cpus),
        max_run_duration: Patch::observed(
            Some(held.max_run_duration.seconds.0).filter(|it| *it > 0).map(Period::from_secs),
        ),
        maintenance_interval: shown(&held.maintenance_interval),
        maintenance_freeze_duration_hours: count(held.maintenance_freeze_duration_hours),
        protection_tier: shown(&held.protection_tier),
    });
}

/// The fields that have the value which follows from the others.
pub fn derived(instance: &Instance) -> Vec<&'static str> {
    let (held, is_interruptible) = (&instance.scheduling, instance.scheduling.is_interruptible());
    let paths = [
        ("autostart", held.automatic_restart != Some(is_interruptible)),
        ("gce.scheduling.preemptible", held.preemptible == Some(held.is_spot())),
        (
            "gce.scheduling.on_host_maintenance",
            (held.on_host_maintenance == "MIGRATE") == (instance.can_migrate() && !is_interruptible),
        ),
        ("gce.scheduling.instance_termination_action", held.instance_termination_action == "STOP"),
    ];
    paths.into_iter().filter_map(|(path, is_derived)| is_derived.then_some(path)).collect()
}

pub fn apply(spec: &VmSpec, could_migrate: bool, instance: &mut Instance) -> Result<(), Failure> {
    let (can_migrate, has_gpu) = (instance.can_migrate(), !instance.guest_accelerators.is_empty());
    let (asked, before, held) =
        (&block(spec).scheduling, instance.scheduling.clone(), &mut instance.scheduling);
    set(&mut held.provisioning_model, asked.field(|it| &it.provisioning_model), "STANDARD");
    let is_spot = held.is_spot();
    let has_new_model = is_spot != before.is_spot();
    set(&mut held.preemptible, or_reset(asked.field(|it| &it.preemptible), has_new_model), is_spot);

    // An instance that Google may stop neither migrates nor restarts.
    let is_interruptible = held.is_interruptible();
    let has_new_kind = is_interruptible != before.is_interruptible();
    let on_maintenance = if is_interruptible || !can_migrate { "TERMINATE" } else { "MIGRATE" };
    set(
        &mut held.on_host_maintenance,
        or_reset(asked.field(|it| &it.on_host_maintenance), has_new_kind || could_migrate != can_migrate),
        on_maintenance,
    );
    set(&mut held.automatic_restart, or_reset(spec.autostart.as_ref(), has_new_kind), !is_interruptible);
    let limit = asked.field(|it| &it.max_run_duration);
    if !limit.is_absent() {
        let seconds = Long(limit.value().map_or(0, |limit| limit.0.as_secs()));
        held.max_run_duration = RunLimit { seconds, ..RunLimit::default() };
    }
    let never_ends = (has_new_model || before.has_run_limit()) && !is_spot && !held.has_run_limit();
    set(
        &mut held.instance_termination_action,
        or_reset(asked.field(|it| &it.instance_termination_action), never_ends),
        "",
    );
    if held.has_run_limit() && held.instance_termination_action.is_empty() && !limit.is_absent() {
        held.instance_termination_action = "STOP".into();
    }
    set(&mut held.min_node_cpus, asked.field(|it| &it.min_node_cpus), 0_u32);
    set(&mut held.maintenance_interval, asked.field(|it| &it.maintenance_interval), "");
    set(
        &mut held.maintenance_freeze_duration_hours,
        asked.field(|it| &it.maintenance_freeze_duration_hours),
        0_u32,
    );
    set(&mut held.protection_tier, asked.field(|it| &it.protection_tier), "");

    // Google would say so only after the instance had been stopped.
    let refuse = |path, value| {
        Err(Failure::invalid(path, format_args!("must be {value} on a Spot or preemptible instance")))
    };
    if has_gpu && (could_migrate || *held != before) && held.on_host_maintenance == "MIGRATE" {
        Err(Failure::invalid(
            "spec.gce.scheduling.on_host_maintenance",
            "must be TERMINATE on an instance with a GPU",
        ))
    } else if !is_interruptible || *held == before {
        Ok(())
    } else if held.automatic_restart == Some(true) {
        refuse("spec.autostart", "false")
    } else if held.on_host_maintenance == "MIGRATE" {
        refuse("spec.gce.scheduling.on_host_maintenance", "TERMINATE")
    } else if held.preemptible == Some(false) && (has_new_model || before.preemptible == Some(true)) {
        refuse("spec.gce.scheduling.preemptible", "true")
    } else {
        Ok(())
    }
}

/// A field that the job leaves out goes back to its default if what it depends on has changed.
fn or_reset<T>(asked: Patch<T>, has_changed: bool) -> Patch<T> {
    if has_changed && asked.is_absent() { Patch::Null } else { asked }
}
