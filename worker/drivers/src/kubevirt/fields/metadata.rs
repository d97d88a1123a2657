//! Labels, annotations and the description.

use vmjobs_schemas::spec::kubevirt::KubevirtSpec;
use vmjobs_schemas::spec::kubevirt::names::{self, Entries};
use vmjobs_schemas::{Failure, Patch, VmSpec};

use super::edit::invalid;
use crate::kubevirt::api::LAST_APPLIED;
use crate::kubevirt::model::{Texts, VirtualMachine, given};

/// Where consoles look for a VM's description.
const DESCRIPTION: &str = "description";

pub fn read(object: &VirtualMachine, spec: &mut VmSpec, block: &mut KubevirtSpec) {
    let (own, instance) = (&object.metadata, &object.spec.template.metadata);
    let is_shown = |key: &str| key != LAST_APPLIED && names::key(key).is_ok();
    spec.labels = entries(&own.labels, |_| true);
    spec.description = Patch::observed(own.annotations.get(DESCRIPTION).and_then(|text| given(text)));
    block.annotations = entries(&own.annotations, |key| is_shown(key) && key != DESCRIPTION);
    block.instance_labels = entries(&instance.labels, |_| true);
    block.instance_annotations = entries(&instance.annotations, is_shown);
}

fn entries(texts: &Texts, is_shown: impl Fn(&str) -> bool) -> Entries {
    texts
        .iter()
        .filter(|(key, _)| is_shown(key))
        .map(|(key, text)| (key.clone(), text.clone().into()))
        .collect()
}

pub fn write(object: &mut VirtualMachine, spec: &VmSpec, block: &KubevirtSpec) -> Result<(), Failure> {
    names::labels(&spec.labels).map_err(invalid("spec.labels"))?;
    if block.annotations.contains_key(DESCRIPTION) {
        return Err(Failure::invalid(
            "spec.kubevirt.annotations.description",
            "set this through `description`",
        ));
    }
    let (own, instance) = (&mut object.metadata, &mut object.spec.template.metadata);
    apply_entries(&mut own.labels, &spec.labels);
    apply_entries(&mut own.annotations, &block.annotations);
    apply_entries(&mut own.annotations, &[(DESCRIPTION.to_owned(), spec.description.clone())].into());
    apply_entries(&mut instance.labels, &block.instance_labels);
    apply_entries(&mut instance.annotations, &block.instance_annotations);
    Ok(())
}

fn apply_entries(texts: &mut Texts, wanted: &Entries) {
    for (key, text) in wanted {
        let text = text.clone().over(texts.remove(key));
        texts.extend(text.map(|text| (key.clone(), text)));
    }
}
