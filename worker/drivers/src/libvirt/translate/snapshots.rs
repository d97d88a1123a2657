//! Snapshots, which are internal to the qcow2 disks.

use vmjobs_engine::{Ownership, Plan};
use vmjobs_schemas::{Failure, Name, Thing, ThingKind};

use crate::libvirt::model::{Domain, Snapshot, Step, Vm, Write};

pub fn take(vm: &Vm, name: &str, with_memory: bool) -> Result<Plan<Step>, Failure> {
    let domain = &vm.domain;
    domain.require_settled()?;
    // libvirt keeps a snapshot in a file of that name, and QEMU takes a number for a snapshot's id.
    let is_usable = !name.contains('/') && !name.starts_with('.') && name.parse::<u64>().is_err();
    if !is_usable || name.parse::<Name>().is_err() || name.len() > 200 {
        let why = "must be up to 200 bytes of printable text, with no `/`, no `.` in front, and not a number";
        return Err(Failure::invalid("params.snapshot", why));
    }
    if domain.live.is_some() && !with_memory {
        let why = "a snapshot of a running guest includes its memory, and the guest stands still while \
                   that is written; set this to allow it, or stop the VM";
        return Err(Failure::unsupported("params.with_memory", why));
    }
    let write = Write::Snapshot { name: name.into(), description: Some(Snapshot::describe(vm)) };
    Ok(domain.at.plan(write, format!("snapshot {name}")).into())
}

pub fn delete(domain: &Domain, name: &str) -> Plan<Step> {
    let step = domain.at.plan(Write::DeleteSnapshot { name: name.into() }, format!("delete snapshot {name}"));
    step.destroying(Thing::new(ThingKind::Snapshot, name), Ownership::Sole).into()
}

/// libvirt leaves the guest as the snapshot found it. One that is up it would simply kill, which is a cut of its
/// power unless the snapshot replaces its memory and every disk that it writes to.
pub fn roll_back(domain: &Domain, name: &str, snapshot: Option<&Snapshot>) -> Result<Plan<Step>, Failure> {
    domain.require_settled()?;
    if domain.live.as_ref().is_some_and(|live| !snapshot.is_some_and(|it| it.replaces_all_of(live))) {
        return Ok(Plan::needs_stopped());
    }
    let step = domain
        .at
        .plan(Write::Rollback { name: name.into(), was_current: false }, format!("roll back to {name}"));
    Ok(if domain.live.is_some() { step.interrupting() } else { step }.into())
}
