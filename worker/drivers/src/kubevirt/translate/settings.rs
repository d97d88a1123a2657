//! A snapshot of a running VM holds the processors, memory and NICs that it booted with, and so lacks all that was
//! plugged in or staged since. A rollback or a clone puts in those that the VM had stored.

use serde_json::{Value, json};

use crate::kubevirt::model::{InstanceSpec, JsonPatch, Metadata, Snapshot, VirtualMachine};

/// Where a VirtualMachine has its instances' spec.
pub const TEMPLATE: &str = "/spec/template/spec";
const FIELDS: [&str; 5] =
    ["/domain/cpu", "/domain/memory", "/domain/resources", "/domain/devices/interfaces", "/networks"];
/// On the snapshots that jobs take of running VMs.
const ANNOTATION: &str = "vmjobs.io/settings";

/// The edits that give a VM these settings of `template`, and no others.
pub fn patches(template: &InstanceSpec) -> Vec<JsonPatch> {
    let template = json!(template);
    let value = |field| template.pointer(field).cloned().unwrap_or_default();
    FIELDS.map(|field| JsonPatch::Add { path: format!("{TEMPLATE}{field}"), value: value(field) }).into()
}

pub fn put(template: &InstanceSpec, vm: &VirtualMachine) -> VirtualMachine {
    let mut vm = json!(vm);
    for patch in patches(template) {
        patch.apply(&mut vm);
    }
    let mut vm = VirtualMachine::from(vm);
    // The snapshot has today's cloud-init documents, and they are applied only with the UUID that came with them.
    if !template.domain.firmware.uuid.is_empty() {
        vm.template_mut().domain.firmware.uuid.clone_from(&template.domain.firmware.uuid);
    }
    vm
}

pub fn note(template: &InstanceSpec, snapshot: &mut Metadata) {
    let bare = json!({"spec": {"template": {"spec": {"domain": {"devices": {}}}}}}).into();
    snapshot.annotations.insert(ANNOTATION.to_owned(), json!(put(template, &bare).template()).to_string());
}

pub fn noted(snapshot: &Snapshot) -> Option<InstanceSpec> {
    let noted = serde_json::from_str(snapshot.metadata.annotations.get(ANNOTATION)?).ok();
    noted.filter(Value::is_object).map(InstanceSpec::from)
}
