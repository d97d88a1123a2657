//! Snapshots. Each is an object that the job names, so a second request for the same one is refused rather than
//! carried out.

use jiff::Timestamp;
use serde_json::json;
use vmjobs_engine::{Ownership, Plan, Planned};
use vmjobs_schemas::spec::kubevirt::names;
use vmjobs_schemas::{Code, Failure, Thing, ThingKind};

use super::settings;
use crate::kube::Write;
use crate::kubevirt::api::{SNAPSHOT, TAKEN_ANNOTATION, VM, VM_UID_LABEL, reference};
use crate::kubevirt::fields::invalid;
use crate::kubevirt::model::Named;
use crate::kubevirt::operation::{Course, Followed};
use crate::kubevirt::seen::Seen;
use crate::kubevirt::step::{Step, Until};
use crate::kubevirt::vm::Vm;

pub fn take(vm: &Vm, name: &str, now: Timestamp, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let taken = format!("{now:.6}");
    let own = seen.snapshots.iter().find(|it| {
        it.metadata.name == vm.snapshot_object_name(name)
            && it.metadata.annotations.get(TAKEN_ANNOTATION) == Some(&taken)
    });
    // One that is of no use would keep its name from the job's next try.
    if let Some(own) = own.map(|it| Followed::of(&SNAPSHOT, json!(it).into()))
        && matches!(own.course, Course::Stalled(_) | Course::Failed(_))
    {
        return Ok(Planned::new(Step::abandon(SNAPSHOT, &own), "give up the snapshot").into());
    }
    let mut metadata = vm.child(vm.snapshot_object_name(name));
    names::object_name(&metadata.name).map_err(invalid("params.snapshot"))?;
    require_snapshot_support(vm, "vm")?;
    metadata.labels.insert(VM_UID_LABEL.to_owned(), vm.uid().to_owned());
    metadata.annotations.insert(TAKEN_ANNOTATION.to_owned(), taken);
    if vm.instance.is_some() {
        settings::note(vm.template(), &mut metadata);
    }
    let snapshot = json!({"metadata": metadata, "spec": {"source": reference(&VM, vm.name())}});
    let step = Step::write(Write::create(SNAPSHOT, &snapshot), Until::Ended);
    Ok(Planned::new(step, format!("take snapshot {name}")).into())
}

/// Refuses a VM, which the job names at `path`, if its snapshot would lack a disk.
pub fn require_snapshot_support(vm: &Vm, path: &str) -> Result<(), Failure> {
    if let Some(empty) =
        vm.data_volumes.values().find(|volume| volume.is_provisioned() && !volume.is_filled())
    {
        let message =
            format!("{path}: the disk {} is made only when {} first starts", empty.name(), vm.name());
        return Err(Failure::new(Code::InvalidState, message));
    }
    let mut volumes = vm.object.status.snapshot_support.iter();
    volumes.find(|it| !it.enabled && vm.has_claim_behind(&it.volume)).map_or(Ok(()), |left_out| {
        let (disk, reason) = (&left_out.volume, &left_out.reason);
        let message =
            format!("{path}: a snapshot of {} would leave out the disk `{disk}`: {reason}", vm.name());
        Err(Failure::new(Code::InvalidState, message))
    })
}

pub fn delete(name: &str, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let delete = |snapshot| {
        let step = Step::write(Write::delete(SNAPSHOT, snapshot), Until::Gone);
        Planned::new(step, format!("delete snapshot {name}"))
            .destroying(Thing::new(ThingKind::Snapshot, name), Ownership::Sole)
    };
    Ok(seen.snapshot(name)?.map(delete).into_iter().collect())
}
