//! Taking, deleting and going back to snapshots.

use vmjobs_engine::{Ownership, Plan, Planned};
use vmjobs_schemas::{Code, Failure, Thing, ThingKind};

use crate::proxmox::model::{Seen, Step, Vm, Write};

pub fn take(name: &str, with_memory: bool, vm: &Vm, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let is_valid = (2..=40).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
        && !matches!(name.to_lowercase().as_str(), "current" | "pending");
    if !is_valid {
        let why = format_args!(
            "`{name}` cannot be a snapshot's name. That is a letter, then letters, digits, `-` or `_`; \
             2 to 40 in all, and neither `current` nor `pending`"
        );
        return Err(Failure::invalid("params.snapshot", why));
    }
    if vm.is_template() {
        return Err(Failure::new(Code::InvalidState, "vm: a template cannot have snapshots"));
    }
    if seen.cannot_snapshot {
        let message =
            "vm: one of its disks takes no snapshots, as is so of a raw file, plain LVM or a host's device";
        return Err(Failure::new(Code::InvalidState, message));
    }
    let write = Write::Snapshot { name: name.into(), with_memory };
    Ok(Planned::new(Step::on(vm, write), format!("take snapshot {name}")).into())
}

pub fn delete(name: &str, vm: &Vm) -> Plan<Step> {
    let step = Step::on(vm, Write::DeleteSnapshot { name: name.into() });
    let snapshot = Thing::new(ThingKind::Snapshot, name);
    Planned::new(step, format!("delete snapshot {name}")).destroying(snapshot, Ownership::Sole).into()
}

/// Proxmox would cut the power of a VM that runs. It starts the VM afterwards if the snapshot holds its memory.
pub fn roll_back(name: &str, vm: &Vm) -> Plan<Step> {
    if vm.is_up() {
        return Plan::needs_stopped();
    }
    let generation = vm.in_force.get("vmgenid").map(String::from);
    let write = Write::Rollback { name: name.into(), generation };
    Planned::new(Step::on(vm, write), format!("roll back to {name}")).into()
}
