//! Autostart, the hardware options of platform 4, and custom fields.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use vmjobs_schemas::{Failure, Patch, VmSpec, spec::dynamix::DynamixSpec};

use super::values::{not_shown, or_default, typed};
use crate::dynamix::{draft::Draft, model::Compute, step::Write, unverified};

pub fn show(compute: &Compute, state: &mut VmSpec, block: &mut DynamixSpec) {
    fn shown<T: DeserializeOwned>(compute: &Compute, name: &str) -> Patch<T> {
        compute.recent.0.get(name).cloned().map_or(Patch::Absent, typed)
    }
    state.autostart = shown(compute, unverified::AUTO_START);
    block.numa_affinity = shown(compute, unverified::NUMA_AFFINITY);
    block.cpu_pin = shown(compute, unverified::CPU_PIN);
    block.hp_backed = shown(compute, unverified::HP_BACKED);
    block.chipset = shown(compute, unverified::CHIPSET);
    block.custom_fields = compute.custom_fields.clone().into();
}

pub fn autostart(draft: &mut Draft, spec: &VmSpec) -> Result<(), Failure> {
    let Some(wanted) = or_default(&spec.autostart).map(Value::from) else { return Ok(()) };
    if differs(&draft.compute, "autostart", unverified::AUTO_START, &wanted)? {
        let options = Map::from_iter([(unverified::AUTO_START.into(), wanted)]);
        draft.push(Write::SetOptions { options }, "set autostart");
    }
    Ok(())
}

pub fn hardware(draft: &mut Draft, block: &DynamixSpec) -> Result<(), Failure> {
    let mut options = Map::new();
    for (path, name, wanted) in wanted_hardware(block) {
        if differs(&draft.compute, path, name, &wanted)? {
            draft.stop_for(path);
            options.insert(name.into(), wanted);
        }
    }
    draft.ensure(Write::SetOptions { options }, "set the hardware options");
    Ok(())
}

/// The hardware options that a spec gives: each one's path, its wire name and its value.
pub fn wanted_hardware(block: &DynamixSpec) -> Vec<(&'static str, &'static str, Value)> {
    fn value<T: Clone + Default + Serialize>(field: &Patch<T>) -> Option<Value> {
        or_default(field).map(|value| json!(value))
    }
    let options = [
        ("dynamix.numa_affinity", unverified::NUMA_AFFINITY, value(&block.numa_affinity)),
        ("dynamix.cpu_pin", unverified::CPU_PIN, value(&block.cpu_pin)),
        ("dynamix.hp_backed", unverified::HP_BACKED, value(&block.hp_backed)),
        ("dynamix.chipset", unverified::CHIPSET, value(&block.chipset)),
    ];
    options.into_iter().filter_map(|(path, name, value)| Some((path, name, value?))).collect()
}

/// An option that the platform does not show is refused, since it could not be read back.
fn differs(compute: &Compute, path: &str, name: &str, wanted: &Value) -> Result<bool, Failure> {
    compute.recent.0.get(name).map(|held| held != wanted).ok_or_else(|| not_shown(path, name))
}

pub fn custom_fields(draft: &mut Draft, block: &DynamixSpec) {
    let held = &draft.compute.custom_fields;
    let Some(fields) = or_default(&block.custom_fields).filter(|fields| fields != held) else {
        return;
    };
    // Whether setting them merges or replaces is not known.
    if held.iter().any(|(key, old)| fields.get(key).is_none_or(|new| old.is_object() && new != old)) {
        draft.push(Write::ClearCustomFields, "clear the custom fields");
    }
    draft.ensure(Write::SetCustomFields { fields }, "set the custom fields");
}
