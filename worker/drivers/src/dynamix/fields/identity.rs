//! The compute's name, description and resource group, and whether it is enabled.

use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::{WantedPower, dynamix::DynamixSpec},
};

use super::values::{block, or_default, text};
use crate::dynamix::{draft::Draft, model::Compute, step::Write};

pub fn show(compute: &Compute, state: &mut VmSpec, block: &mut DynamixSpec) {
    let summary = &compute.summary;
    state.description = Patch::observed(text(summary.description()));
    block.name = summary.name.parse().ok();
    block.rg_id = Some(summary.rg_id);
    block.enabled = (!summary.is_disabled()).into();
}

pub fn name_and_description(draft: &mut Draft, spec: &VmSpec) {
    let block = block(spec);
    // A move renames too, and the new name need only be free in the new group.
    if let Some(name) = block.name.as_ref().filter(|_| new_group(draft, block).is_none()) {
        draft.ensure(Write::Rename { name: name.to_string() }, format!("rename to {name}"));
    }
    if let Some(text) = or_default(&spec.description) {
        let text = if text.trim().is_empty() { String::new() } else { text };
        draft.ensure(Write::Describe { text }, "set the description");
    }
}

pub fn resource_group(draft: &mut Draft, block: &DynamixSpec) {
    if let Some(rg_id) = new_group(draft, block) {
        let name = block.name.as_deref().unwrap_or(&draft.compute.summary.name).to_owned();
        draft.stop_for("dynamix.rg_id");
        draft.push(Write::Move { rg_id, name }, format!("move to resource group {rg_id}"));
    }
}

fn new_group(draft: &Draft, block: &DynamixSpec) -> Option<u64> {
    block.rg_id.filter(|group| *group != draft.compute.summary.rg_id)
}

pub fn enable(draft: &mut Draft, block: &DynamixSpec) {
    if draft.compute.summary.is_disabled() && matches!(block.enabled, Patch::Null | Patch::Value(true)) {
        draft.push(Write::Enable { enabled: true }, "enable");
    }
}

pub fn disable(draft: &mut Draft, block: &DynamixSpec) {
    if !draft.compute.summary.is_disabled() && block.enabled == Patch::Value(false) {
        draft.stop_for("dynamix.enabled");
        draft.push(Write::Enable { enabled: false }, "disable");
    }
}

/// A disabled compute is stopped.
pub fn wanted_power(spec: &VmSpec) -> Result<Option<WantedPower>, Failure> {
    match (block(spec).enabled.value(), spec.power) {
        (Some(false), Some(WantedPower::Running)) => {
            Err(Failure::invalid("spec.power", "contradicts `dynamix.enabled`"))
        }
        (Some(false), _) => Ok(Some(WantedPower::Stopped)),
        (_, power) => Ok(power),
    }
}
