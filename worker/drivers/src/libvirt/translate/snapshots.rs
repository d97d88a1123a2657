//! Snapshots, which are internal to the qcow2 disks.

use vmjobs_engine::{Ownership, Plan};
use vmjobs_schemas::{Failure, Name, Thing, ThingKind};

use super::remove::spared;
use crate::libvirt::model::{Domain, Drive, Snapshot, Step, Vm, Write, xml::Paths};

pub fn take(
    vm: &Vm,
    name: &str,
    with_memory: bool,
    version: Option<(u32, u32)>,
) -> Result<Plan<Step>, Failure> {
    let domain = &vm.domain;
    domain.require_settled()?;
    // libvirt keeps a snapshot in a file of that name, and QEMU takes a number for a snapshot's id.
    let is_usable = !name.contains('/') && !name.starts_with('.') && name.parse::<u64>().is_err();
    if !is_usable || name.parse::<Name>().is_err() || name.len() > 200 {
        let why = "must be up to 200 bytes of printable text, with no `/`, no `.` in front, and not a number";
        return Err(Failure::invalid("params.snapshot", why));
    }
    check_can_hold_one(domain, version)?;
    if domain.live.is_some() && !with_memory {
        let why = "a snapshot of a running guest includes its memory, and the guest stands still while \
                   that is written; set this to allow it, or stop the VM";
        return Err(Failure::unsupported("params.with_memory", why));
    }
    let write = Write::Snapshot { name: name.into(), description: Some(Snapshot::describe(vm)) };
    Ok(domain.at.plan(write, format!("snapshot {name}")).into())
}

/// libvirt would refuse these itself, but only at the write.
fn check_can_hold_one(domain: &Domain, version: Option<(u32, u32)>) -> Result<(), Failure> {
    let guest = domain.live.as_ref().unwrap_or(&domain.next);
    let is_included = |disk: &Drive<'_>| {
        disk.is_private() && matches!(disk.0.attribute("snapshot"), None | Some("internal"))
    };
    let has_raw_variables = domain.has_raw_variables();
    let why = match guest.disks().find(|disk| is_included(disk) && disk.is_raw()) {
        Some(disk) => format!("`{}` is raw, and a snapshot is kept inside qcow2 disks", disk.slot()),
        None if has_raw_variables && domain.live.is_some() => {
            "libvirt takes no such snapshot of a running guest whose UEFI variables are in a raw file".into()
        }
        None if has_raw_variables && version.is_some_and(|version| version < (10, 9)) => {
            "before version 10.9, libvirt takes no such snapshot of a guest with UEFI variables".into()
        }
        None if !guest.disks().any(|disk| is_included(&disk)) => {
            "the VM has no disk to keep a snapshot in".into()
        }
        None => return Ok(()),
    };
    Err(Failure::unsupported("action", why))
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
    let mut plan = Plan::from(if domain.live.is_some() { step.interrupting() } else { step });
    let is_lost = |source: &_| {
        snapshot.is_some_and(|it| it.next.disks().all(|disk| disk.source().as_ref() != Some(source)))
    };
    let added =
        domain.next.disks().filter(|disk| disk.is_private()).filter_map(Drive::source).filter(is_lost);
    plan.spared.extend(added.map(|it| spared(it.name(), "the snapshot does not have it, so it is detached")));
    Ok(plan)
}
