//! Copying a VM. What the copy must not inherit is patched out before the cluster stores it, so no job that ends
//! early leaves a VM with another's login.

use serde_json::json;
use vmjobs_engine::{NewVm, Plan, Planned, Source};
use vmjobs_schemas::spec::kubevirt::RunStrategy;
use vmjobs_schemas::{Code, Failure};

use super::settings::{self, TEMPLATE};
use super::snapshots::require_snapshot_support;
use crate::kube::{Marker, Write};
use crate::kubevirt::api::{CLONE, LAST_APPLIED, SNAPSHOT, TEMPLATE_LABEL, VM, operation_name, reference};
use crate::kubevirt::fields::cloud_init;
use crate::kubevirt::model::{Cloning, InstanceSpec, JsonPatch, MachineStatus, Metadata, Volume};
use crate::kubevirt::seen::Seen;
use crate::kubevirt::step::{Step, Until};
use crate::kubevirt::vm::Vm;

pub fn clone(
    name: &str,
    new: NewVm<'_>,
    source: Source<'_>,
    seen: &Seen,
    marker: &Marker,
) -> Result<Plan<Step>, Failure> {
    if let Some(own) = &seen.operation {
        let give_up = Planned::new(Step::abandon(CLONE, own), "give up the clone");
        return Ok(Planned { undo: Step::clear_up_after(own), ..give_up }.into());
    }
    let from = source.vm;
    let missing = || Failure::new(Code::NotFound, format_args!("params.from: {from} does not exist"));
    let vm = seen.source.as_ref().ok_or_else(missing)?;
    if source.full == Some(false) {
        return Err(Failure::unsupported("params.full", "a KubeVirt clone never depends on its source"));
    }
    let source = match (source.snapshot, &seen.source_snapshot) {
        // A clone goes by way of a snapshot, and would wait for ever for one that cannot be taken.
        (None, _) => require_snapshot_support(vm, "params.from").map(|()| reference(&VM, from))?,
        (_, Some(snapshot)) if vm.can_go_back_to(snapshot) => reference(&SNAPSHOT, &snapshot.metadata.name),
        (Some(snapshot), Some(_)) => {
            let message = format!("params.snapshot: {snapshot} is not complete");
            return Err(Failure::new(Code::InvalidState, message));
        }
        (Some(snapshot), None) => {
            let message = format!("params.snapshot: {from} has no snapshot {snapshot}");
            return Err(Failure::new(Code::NotFound, message));
        }
    };
    let unread = "params.snapshot: its VirtualMachineSnapshotContent cannot be read";
    let original = seen.original().ok_or_else(|| Failure::new(Code::PermissionDenied, unread))?;
    let is_template = vm.is_template();
    let stored = match &seen.source_snapshot {
        Some(snapshot) => settings::noted(snapshot),
        None => vm.instance.as_ref().map(|_| vm.template().clone()),
    };
    let mut patches = stored.map(|stored| settings::patches(&without_macs(stored))).unwrap_or_default();
    if !new.inherits_login(is_template) {
        let user_data = cloud_init::shedding_keys(original, marker)?;
        patches.extend(without_login(original.template(), &user_data, is_template));
    }
    let spec = json!({
        "source": source, "target": reference(&VM, name),
        "labelFilters": ["*", format!("!{TEMPLATE_LABEL}")], "annotationFilters": ["*", format!("!{LAST_APPLIED}")],
        "patches": Vec::from_iter(patches.iter().flat_map(JsonPatch::texts)),
    });
    let clone = json!({"metadata": {"name": operation_name(&CLONE, name, marker)}, "spec": spec});
    let step = Step::write(Write::create(CLONE, &clone), Until::Ended);
    let has_keys_on_disk = vm.has_booted() && !is_template;
    let keys_left =
        has_keys_on_disk.then(|| cloud_init::keys_not_shed(original, new.spec.vm().cloud_init.as_ref()));
    let planned = Planned::new(step, format!("clone {from}")).leaving_keys(keys_left.unwrap_or_default());
    Ok(planned.creating(Some(name.to_owned())).into())
}

fn without_macs(mut template: InstanceSpec) -> InstanceSpec {
    template.domain.devices.interfaces.iter_mut().for_each(|interface| interface.mac = None);
    template
}

/// A login can come from cloud-init, from Windows' answer file, or from the Secrets that `accessCredentials` names.
fn without_login(template: &InstanceSpec, user_data: &str, keeps_addresses: bool) -> Vec<JsonPatch> {
    let mut patches =
        vec![JsonPatch::Add { path: format!("{TEMPLATE}/accessCredentials"), value: json!(null) }];
    // The source may have changed by the time that its snapshot is taken.
    let is_still =
        |path: &str, name: &str| JsonPatch::Test { path: format!("{path}/name"), value: name.to_owned() };
    let volumes = Vec::from_iter(template.volumes.iter().filter(|volume| is_copied(volume)));
    // From the end, so that a removal moves no item that is still to come.
    for (position, volume) in volumes.iter().enumerate().rev() {
        let path = format!("{TEMPLATE}/volumes/{position}");
        if volume.cloud_init().is_some() {
            let value = json!(cloud_init::without_login(volume, user_data, keeps_addresses));
            patches.extend([is_still(&path, &volume.name), JsonPatch::Replace { path, value }]);
        } else if volume.sysprep.is_some() {
            patches.extend([is_still(&path, &volume.name), JsonPatch::Remove { path }]);
        }
    }
    for (position, disk) in template.domain.devices.disks.iter().enumerate().rev() {
        if volumes.iter().any(|volume| volume.name == disk.name && volume.sysprep.is_some()) {
            let path = format!("{TEMPLATE}/domain/devices/disks/{position}");
            patches.extend([is_still(&path, &disk.name), JsonPatch::Remove { path }]);
        }
    }
    patches
}

fn is_copied(volume: &Volume) -> bool {
    volume.memory_dump.is_none()
}

/// What `clone` should make of `original`. The copy is halted, and has no MAC addresses.
pub fn copy_of(original: &Vm, name: &str, clone: &Cloning) -> Vm {
    let mut object = original.object.clone();
    object.metadata = Metadata { name: name.to_owned(), uid: String::new(), ..object.metadata };
    object.metadata.labels.remove(TEMPLATE_LABEL);
    object.status = MachineStatus::default();
    object.set_run_strategy(RunStrategy::Halted);
    *object.template_mut() = without_macs(original.template().clone());
    object.template_mut().volumes.retain(is_copied);
    let mut object = json!(object);
    for patch in clone.spec.patches.iter().filter_map(|patch| serde_json::from_str::<JsonPatch>(patch).ok()) {
        patch.apply(&mut object);
    }
    Vm { object: object.into(), instance: None, ..original.clone() }
}
