//! Deleting a VM. The garbage collector then takes all that the VM owns, so nothing of that can be spared.

use vmjobs_engine::{Ownership, Plan, Planned};
use vmjobs_schemas::{Thing, ThingKind};

use crate::kube::Write;
use crate::kubevirt::api::VM;
use crate::kubevirt::seen::Seen;
use crate::kubevirt::step::{Step, Until};
use crate::kubevirt::vm::Vm;

pub fn delete(vm: &Vm, seen: &Seen) -> Plan<Step> {
    let step = Step::write(Write::delete_unchanged(VM, &vm.object), Until::Gone);
    let mut planned =
        Planned::new(step, "delete").destroying(Thing::new(ThingKind::Vm, vm.name()), Ownership::Sole);
    let volumes = seen.own_volumes.iter().map(|volume| &volume.metadata.name);
    for disk in volumes.chain(seen.own_claims.iter().map(|claim| &claim.metadata.name)) {
        planned = planned.destroying(Thing::new(ThingKind::Disk, disk), seen.ownership(disk));
    }
    for snapshot in seen.snapshots.iter().filter(|snapshot| snapshot.metadata.goes_with(vm.uid())) {
        planned =
            planned.destroying(Thing::new(ThingKind::Snapshot, vm.snapshot_name(snapshot)), Ownership::Sole);
    }
    planned.into()
}
