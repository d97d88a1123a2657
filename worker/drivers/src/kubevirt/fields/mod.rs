//! How a spec's fields map onto a VirtualMachine. Each file reads one group back and writes it, so
//! that the two stay alike. Nothing here does I/O.

mod cloud_config;
pub mod cloud_init;
pub mod compute;
pub mod disks;
pub mod nics;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use vmjobs_schemas::spec::kubevirt::{KubevirtSpec, names};
use vmjobs_schemas::{Failure, Patch, Problem, Size, VmSpec};

use super::vm::Vm;
use crate::common::power_in_state;
use crate::kube::Marker;
use crate::kube::object::{apply_entries, apply_plain, entries, given, items, set, text};

/// Where consoles look for a VM's description.
const DESCRIPTION: &str = "description";
/// `kubectl apply` copies the whole VM here, cloud-init included.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// What it takes to bring a VM to a spec, apart from its run state.
pub struct Edit {
    /// The VirtualMachine afterwards.
    pub object: Value,
    /// A Secret that `object` refers to, which has to be created.
    pub secret: Option<Value>,
    /// The disks whose claims have to grow.
    pub grow: Vec<(String, Size)>,
}

/// A halted VM with nothing in it, for a spec to fill.
pub fn blank(name: &str) -> Vm {
    let spec = json!({"runStrategy": "Halted", "template": {"spec": {"domain": {"devices": {}}}}});
    Vm { object: json!({"metadata": {"name": name}, "spec": spec}), ..Vm::default() }
}

/// The VM as a spec that plans no change.
pub fn read(vm: &Vm) -> VmSpec {
    let (metadata, instance) = (&vm.object["metadata"], &vm.object["spec"]["template"]["metadata"]);
    let annotations = |map: &Value| {
        let mut annotations = entries(map);
        annotations.retain(|key, _| key != LAST_APPLIED && names::key(key).is_ok());
        annotations
    };
    let mut block = KubevirtSpec {
        run_strategy: vm.run_strategy(),
        annotations: annotations(&metadata["annotations"]),
        instance_labels: entries(&instance["labels"]),
        instance_annotations: annotations(&instance["annotations"]),
        ..KubevirtSpec::default()
    };
    block.annotations.remove(DESCRIPTION);
    let mut spec = VmSpec {
        labels: entries(&metadata["labels"]),
        description: Patch::observed(given(&metadata["annotations"][DESCRIPTION])),
        cloud_init: Patch::observed(cloud_init::read(vm)),
        power: power_in_state(vm.power()),
        ..VmSpec::default()
    };
    compute::read(vm.template(), &mut spec, &mut block);
    disks::read(vm, &mut spec, &mut block);
    nics::read(vm, &mut spec, &mut block);
    VmSpec { kubevirt: Some(block), ..spec }
}

/// Works out the VM with `spec` applied. What it has to name, it names after `marker`.
pub fn write(vm: &Vm, spec: &VmSpec, marker: &Marker) -> Result<Edit, Failure> {
    let block = &spec.kubevirt.clone().unwrap_or_default();
    let mut object = vm.object.clone();
    write_metadata(&mut object, spec, block)?;
    let mut template = vm.template().clone();
    compute::write(&mut template, &vm.object["spec"]["instancetype"], spec, block)?;
    nics::write(&mut template, vm, spec, block)?;
    set(&mut object, &["spec", "template", "spec"], template);
    let grow = disks::write(&mut object, vm, spec, block, marker)?;
    // After the disks, so that the cloud-init disk comes last.
    let mut template = object["spec"]["template"]["spec"].clone();
    let secret = cloud_init::write(&mut template, vm, spec.cloud_init.as_ref(), marker)?;
    set(&mut object, &["spec", "template", "spec"], template);
    check_boot_order(&object)?;
    Ok(Edit { object, secret, grow })
}

fn write_metadata(object: &mut Value, spec: &VmSpec, block: &KubevirtSpec) -> Result<(), Failure> {
    names::labels(&spec.labels).map_err(invalid("labels"))?;
    if block.annotations.contains_key(DESCRIPTION) {
        return Err(Failure::invalid("kubevirt.annotations.description", "set this through `description`"));
    }
    apply_entries(object, &["metadata", "labels"], &spec.labels);
    apply_entries(object, &["metadata", "annotations"], &block.annotations);
    apply_plain(object, &["metadata", "annotations", DESCRIPTION], spec.description.as_ref());
    apply_entries(object, &["spec", "template", "metadata", "labels"], &block.instance_labels);
    apply_entries(object, &["spec", "template", "metadata", "annotations"], &block.instance_annotations);
    Ok(())
}

/// Disks and cards share one sequence.
fn check_boot_order(object: &Value) -> Result<(), Failure> {
    let devices = &object["spec"]["template"]["spec"]["domain"]["devices"];
    let mut taken = BTreeSet::new();
    for (group, list) in [("disks", "disks"), ("nics", "interfaces")] {
        for device in items(&devices[list]) {
            if device["bootOrder"].as_u64().is_some_and(|order| !taken.insert(order)) {
                let path = format!("kubevirt.{group}.{}.boot_order", text(&device["name"]));
                return Err(Failure::invalid(path, "another disk or card has this place"));
            }
        }
    }
    Ok(())
}

/// Turns a broken naming rule into a refusal of the field at `path`.
pub fn invalid(path: impl ToString) -> impl FnOnce(Problem) -> Failure {
    move |problem| {
        Failure::invalid([vec![path.to_string()], problem.path].concat().join("."), problem.message)
    }
}

/// A group that holds nothing is left out of the state.
fn unless_empty<T: Default + PartialEq>(group: T) -> Option<T> {
    (group != T::default()).then_some(group)
}
