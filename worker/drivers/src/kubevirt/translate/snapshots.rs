//! Snapshots and restores. Each is an object that the job names, so a second request for the same one is refused
//! rather than carried out.

use jiff::Timestamp;
use serde_json::json;
use vmjobs_engine::{Ownership, Plan, Planned};
use vmjobs_schemas::spec::kubevirt::names;
use vmjobs_schemas::{Code, Failure, Power, Thing, ThingKind};

use crate::kube::{Marker, Write};
use crate::kubevirt::api::{RESTORE, SNAPSHOT, TAKEN_ANNOTATION, VM, VM_UID_LABEL, reference};
use crate::kubevirt::fields::invalid;
use crate::kubevirt::model::Named;
use crate::kubevirt::seen::Seen;
use crate::kubevirt::step::{Step, Until};
use crate::kubevirt::vm::Vm;

pub fn take(vm: &Vm, name: &str, now: Timestamp) -> Result<Plan<Step>, Failure> {
    let mut metadata = vm.child(vm.snapshot_object_name(name));
    names::object_name(&metadata.name).map_err(invalid("params.snapshot"))?;
    require_snapshot_support(vm, "vm")?;
    metadata.labels.insert(VM_UID_LABEL.to_owned(), vm.uid().to_owned());
    metadata.annotations.insert(TAKEN_ANNOTATION.to_owned(), format!("{now:.6}"));
    let snapshot = json!({"metadata": metadata, "spec": {"source": reference(&VM, vm.name())}});
    let step = Step::write(Write::create(SNAPSHOT, &snapshot), Until::Ended);
    Ok(Planned::new(step, format!("take snapshot {name}")).into())
}

/// Refuses a VM, which the job names at `path`, if its snapshot would lack a disk.
pub fn require_snapshot_support(vm: &Vm, path: &str) -> Result<(), Failure> {
    let mut volumes = vm.object.status.snapshot_support.iter();
    volumes.find(|it| !it.enabled && vm.has_claim_behind(&it.volume)).map_or(Ok(()), |left_out| {
        let (disk, reason) = (&left_out.volume, &left_out.reason);
        let message =
            format!("{path}: a snapshot of {} would leave out the disk `{disk}`: {reason}", vm.name());
        Err(Failure::new(Code::InvalidState, message))
    })
}

pub fn delete(name: &str, seen: &Seen) -> Plan<Step> {
    let delete = |snapshot| {
        let step = Step::write(Write::delete(SNAPSHOT, snapshot), Until::Gone);
        Planned::new(step, format!("delete snapshot {name}"))
            .destroying(Thing::new(ThingKind::Snapshot, name), Ownership::Sole)
    };
    seen.snapshot(name).map(delete).into_iter().collect()
}

pub fn roll_back(vm: &Vm, name: &str, seen: &Seen, marker: &Marker) -> Result<Plan<Step>, Failure> {
    let missing = || Failure::new(Code::NotFound, format_args!("params.snapshot: {name} does not exist"));
    let snapshot = seen.snapshot(name).ok_or_else(missing)?;
    if vm.power() != Power::Stopped {
        return Ok(Plan::needs_stopped());
    }
    // If somebody starts the VM meanwhile, the restore must not lie in wait for its next stop.
    let spec = json!({
        "target": reference(&VM, vm.name()), "virtualMachineSnapshotName": snapshot.metadata.name,
        "targetReadinessPolicy": "FailImmediate",
    });
    let restore = json!({"metadata": vm.child(marker.name_for(vm.name(), "restore")), "spec": spec});
    // A restore makes every disk anew, and deletes the DataVolume of each template that the VM had until then.
    let templates = vm.object.spec.data_volume_templates.iter().map(Named::name);
    let disks =
        Vec::from_iter(templates.filter(|disk| vm.data_volumes.contains_key(*disk)).map(String::from));
    let step =
        Step { discards: disks.clone(), ..Step::write(Write::create(RESTORE, &restore), Until::Ended) };
    let mut planned = Planned::new(step, format!("roll back to {name}"));
    for disk in &disks {
        planned = planned.destroying(Thing::new(ThingKind::Disk, disk), seen.ownership(disk));
    }
    Ok(planned.into())
}
