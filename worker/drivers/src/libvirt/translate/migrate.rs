//! Moving a domain between hosts that share its disks.

use vmjobs_engine::{Migration, Plan};
use vmjobs_schemas::Failure;

use crate::libvirt::model::{At, Domain, Seen, Step, Write};

pub fn migrate(
    domain: &Domain,
    seen: &Seen,
    asked: &Migration<'_>,
    done: &[Step],
) -> Result<Plan<Step>, Failure> {
    if asked.storage.is_some() {
        return Err(Failure::unsupported("params.storage", "a migration moves no disks here"));
    }
    // Read after the move, the destination would be yet another host.
    let has_moved = done.iter().any(|step| matches!(step.write, Write::Migrate { .. }));
    let Some(to) = seen.destination.clone().filter(|_| !has_moved).transpose()? else {
        return Ok(Plan::default());
    };
    domain.require_settled()?;
    if let Some(slot) = to.lacks.first() {
        return Err(domain.unfit(format_args!("has `{slot}` outside the pools that {} shares", to.node)));
    }
    if !domain.snapshots.is_empty() {
        return Err(domain.unfit("has snapshots, which libvirt cannot migrate"));
    }
    let write = Write::Migrate { to: to.node.clone(), live: domain.live.is_some() };
    let mut plan = Plan::from(domain.at.plan(write, format!("migrate to {}", to.node)));
    if domain.autostart {
        // It is a setting of the host, which does not travel.
        let there = At { node: to.node, vm: domain.at.vm };
        plan.push(there.plan(Write::SetAutostart { on: true }, "set autostart"));
    }
    Ok(plan)
}
