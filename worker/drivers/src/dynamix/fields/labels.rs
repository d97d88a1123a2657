//! Labels, which the platform calls tags.

use vmjobs_schemas::{Failure, VmSpec};

use super::values::is_name;
use crate::dynamix::{draft::Draft, model::Compute, step::Write};

/// Each label takes a call or two of its own.
const MAX_CHANGES: usize = 256;

pub fn show(compute: &Compute, state: &mut VmSpec) {
    let tags = compute.summary.tags.iter().filter(|(key, _)| is_name(key));
    state.labels = tags.map(|(key, value)| (key.clone(), value.clone().into())).collect();
}

pub fn plan(draft: &mut Draft, spec: &VmSpec) -> Result<(), Failure> {
    let held = &draft.compute.summary.tags;
    let differing: Vec<_> =
        spec.labels.iter().filter(|(key, value)| held.get(*key) != value.value()).collect();
    if differing.len() > MAX_CHANGES {
        return Err(Failure::invalid(
            "spec.labels",
            format_args!("one job may change at most {MAX_CHANGES}"),
        ));
    }
    for (key, value) in differing {
        if value.value().is_some_and(String::is_empty) {
            let why = "the platform takes no tag without a value; null removes one";
            return Err(Failure::invalid(format_args!("spec.labels.{key}"), why));
        }
        // Whether adding a tag that exists replaces it is not known.
        draft.ensure(Write::RemoveTag { key: key.clone() }, format!("remove tag {key}"));
        if let Some(value) = value.value() {
            draft.push(Write::AddTag { key: key.clone(), value: value.clone() }, format!("add tag {key}"));
        }
    }
    Ok(())
}
