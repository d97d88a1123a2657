//! `gce.scheduling`, and `autostart`, which is Google's `automaticRestart`.

use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::gce::{self, GceSpec},
};

use super::values::{block, set, shown};
use crate::gce::model::Scheduling;

pub fn show(held: &Scheduling, state: &mut VmSpec, gce: &mut GceSpec) {
    let count = |count: u32| Patch::observed((count > 0).then_some(count));
    state.autostart = Patch::observed(held.automatic_restart);
    gce.scheduling = Patch::Value(gce::Scheduling {
        on_host_maintenance: shown(&held.on_host_maintenance),
        provisioning_model: shown(&held.provisioning_model),
        preemptible: Patch::observed(held.preemptible),
        instance_termination_action: shown(&held.instance_termination_action),
        min_node_cpus: count(held.min_node_cpus),
        maintenance_interval: shown(&held.maintenance_interval),
        maintenance_freeze_duration_hours: count(held.maintenance_freeze_duration_hours),
        protection_tier: shown(&held.protection_tier),
    });
}

pub fn apply(spec: &VmSpec, held: &mut Scheduling) -> Result<(), Failure> {
    let (asked, before) = (&block(spec).scheduling, held.clone());
    set(&mut held.provisioning_model, asked.field(|it| &it.provisioning_model), "STANDARD");
    let is_spot = held.provisioning_model == "SPOT";
    set(&mut held.preemptible, asked.field(|it| &it.preemptible), is_spot);
    // An instance that Google may stop neither migrates nor restarts.
    let is_interruptible = is_spot || held.preemptible == Some(true);
    let on_maintenance = if is_interruptible { "TERMINATE" } else { "MIGRATE" };
    set(&mut held.on_host_maintenance, asked.field(|it| &it.on_host_maintenance), on_maintenance);
    set(&mut held.automatic_restart, spec.autostart.as_ref(), !is_interruptible);
    set(&mut held.instance_termination_action, asked.field(|it| &it.instance_termination_action), "");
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
    if !is_interruptible || *held == before {
        Ok(())
    } else if held.automatic_restart == Some(true) {
        refuse("spec.autostart", "false")
    } else if held.on_host_maintenance == "MIGRATE" {
        refuse("spec.gce.scheduling.on_host_maintenance", "TERMINATE")
    } else {
        Ok(())
    }
}
