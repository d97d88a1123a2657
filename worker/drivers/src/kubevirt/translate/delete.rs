//! Deleting a VM. The garbage collector then takes all that the VM owns, so a disk that is to stay is first given up.

use vmjobs_engine::{Deletion, Ownership, Plan, Planned};
use vmjobs_schemas::{Spared, Thing, ThingKind};

use super::power::hasten;
use crate::kube::Write;
use crate::kubevirt::api::{CLAIM, DATA_VOLUME, VM};
use crate::kubevirt::model::Metadata;
use crate::kubevirt::seen::Seen;
use crate::kubevirt::step::{Step, Until};
use crate::kubevirt::vm::Vm;

/// On the claim in which KubeVirt keeps a VM's TPM and EFI variables. No volume names it.
const STATE_LABEL: &str = "persistent-state-for";

pub fn delete(vm: &Vm, deletion: Deletion, seen: &Seen) -> Plan<Step> {
    let step = Step::write(Write::delete_unchanged(VM, &vm.object), Until::Gone);
    let mut delete =
        Planned::new(step, "delete").destroying(Thing::new(ThingKind::Vm, vm.name()), Ownership::Sole);
    let mut plan = Plan::default();
    for (disk, give_up) in own_disks(vm, seen) {
        let (name, thing) = (&disk.name, Thing::new(ThingKind::Disk, &disk.name));
        let is_attached =
            vm.template().claims_in_use().any(|claim| claim == name) || disk.labels.contains_key(STATE_LABEL);
        let ownership = match seen.ownership(name) {
            Ownership::Sole if !is_attached => Ownership::Detached,
            ownership => ownership,
        };
        // The controller would take back a disk that the VM still lists.
        if is_attached || (ownership == Ownership::Detached && deletion.detached_too) {
            delete = delete.destroying(thing, ownership);
        } else {
            plan.push(Planned::new(Step::write(give_up, Until::Stored), format!("keep {name}")));
            plan.spared.extend(ownership.reason_to_spare().map(|reason| Spared { thing, reason }));
        }
    }
    for snapshot in seen.snapshots.iter().filter(|snapshot| snapshot.metadata.goes_with(vm.uid())) {
        delete =
            delete.destroying(Thing::new(ThingKind::Snapshot, vm.snapshot_name(snapshot)), Ownership::Sole);
    }
    for secret in vm.secrets.values().flatten().filter(|secret| secret.metadata.goes_with(vm.uid())) {
        delete = delete.destroying(Thing::new(ThingKind::Secret, &secret.metadata.name), Ownership::Sole);
    }
    // The VM goes only once a read has shown that those disks are no longer its own.
    if plan.steps.is_empty() {
        plan.push(hasten(vm).unwrap_or(delete));
    }
    plan
}

/// Each disk that would go with the VM, and the write that prevents that.
fn own_disks<'a>(vm: &Vm, seen: &'a Seen) -> Vec<(&'a Metadata, Write)> {
    let volumes = seen.own_volumes.iter().map(|volume| {
        let mut free = volume.clone();
        free.metadata.owners.clear();
        (&volume.metadata, Write::patch(DATA_VOLUME, volume, &free, "kept"))
    });
    let claims = seen.own_claims.iter().map(|claim| {
        let mut free = claim.clone();
        free.metadata.owners.clear();
        (&claim.metadata, Write::patch(CLAIM, claim, &free, "kept"))
    });
    volumes.chain(claims).filter(|(disk, _)| disk.goes_with(vm.uid())).collect()
}
