//! Labels and the description. Each has a call of its own, so these give the value and edit nothing.

use std::collections::BTreeMap;

use vmjobs_schemas::{Failure, Patch, VmSpec};

use crate::libvirt::model::{
    Definition, labels_element,
    xml::{self, Paths},
};

/// Each travels as one argument to virsh.
const LONGEST_TEXT: usize = 64 << 10;
const NOT_XML: &str = "holds a control character, which XML cannot carry";

pub fn show(definition: &Definition, state: &mut VmSpec) {
    state.labels = definition.labels().into_iter().map(|(name, value)| (name, value.into())).collect();
    state.description = Patch::observed(definition.description());
}

pub fn labels(definition: &Definition, spec: &VmSpec) -> Result<BTreeMap<String, String>, Failure> {
    let mut labels = definition.labels();
    for (name, value) in &spec.labels {
        match value {
            Patch::Value(value) if !xml::can_hold(name) || !xml::can_hold(value) => {
                return Err(Failure::invalid(format_args!("spec.labels.{name}"), NOT_XML));
            }
            Patch::Value(value) => labels.insert(name.clone(), value.clone()),
            Patch::Null | Patch::Absent => labels.remove(name),
        };
    }
    let written = labels_element(&labels, "").to_xml();
    if written.len() > LONGEST_TEXT && labels != definition.labels() {
        return Err(Failure::invalid("spec.labels", "together they take more than 64 KiB"));
    }
    Ok(labels)
}

pub fn description(definition: &Definition, spec: &VmSpec) -> Result<Option<String>, Failure> {
    let current = definition.description();
    // libvirt gives every line ending back as `\n`.
    let wanted = spec.description.as_ref().map(|text| text.replace("\r\n", "\n").replace('\r', "\n"));
    match wanted.over(current.clone()).filter(|text| !text.is_empty()) {
        wanted if wanted == current => Ok(wanted),
        Some(text) if !xml::can_hold(&text) => Err(Failure::invalid("spec.description", NOT_XML)),
        Some(text) if text.len() > LONGEST_TEXT => {
            Err(Failure::invalid("spec.description", "is over 64 KiB"))
        }
        wanted => Ok(wanted),
    }
}
