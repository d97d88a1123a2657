//! From an op to the one write that a pool needs. Nothing here does I/O.

use serde_json::Value;
use vmjobs_engine::{Op, Ownership, Plan, Planned, Request};
use vmjobs_schemas::{Code, Failure, Period, Thing, ThingKind};

use super::api::{self, CLUSTER, POOLS};
use super::call::Step;
use super::fields::{ORIGIN, quantity};
use super::machines::is_stuck;
use super::nodes::NodeSettings;
use super::read::TAKE_UP_TIME;
use super::safety::Proposal;
use super::seen::Seen;
use super::validity;
use crate::kube::Write;
use crate::kube::object::{condition, is_deleting, put_named, set};

pub fn translate(request: &Request<'_, Step>, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let new = match request.op {
        Op::Create(new) if !new.begun => {
            let mut pool = seen.pool_with(new.spec.pool());
            set(&mut pool, &ORIGIN, request.marker.to_string());
            Some(pool)
        }
        Op::Configure(spec) => Some(seen.pool_with(spec.pool())),
        Op::Delete(_) => None,
        Op::Create(_) | Op::CleanUp => return Ok(Plan::default()),
        op => return Err(op.unsupported()),
    };
    let (cluster, old) = (usable_cluster(seen, api::split(request.vm).0)?, seen.pool());
    if old == new.as_ref() {
        return Ok(Plan::default());
    }
    new.iter().try_for_each(|new| validity::check(seen, cluster, new))?;
    let (force, both) = (request.options.force, old.zip(new.as_ref()));
    let changes_config = both.is_some_and(|(old, new)| old["machineConfigRef"] != new["machineConfigRef"]);
    let resumes = new.as_ref().is_some_and(|new| seen.resumes_rollout(new));
    let replaces = changes_config || resumes;
    Proposal { cluster, old, new: new.as_ref(), machines: &seen.machines, replaces, force }.check()?;

    let Some(old) = old else {
        let step = store(seen, cluster, new, false);
        return Ok(Planned::new(step, "add the pool").creating(Some(request.vm.to_owned())).into());
    };
    let (before, after) = (quantity(old), new.as_ref().map_or(0, quantity));
    let [from, to] = [old, new.as_ref().unwrap_or(old)].map(NodeSettings::of_pool);
    let keeps_nodes = before > 0 && after > 0 && !seen.config_differs();
    let unreached = from.cannot_take(&to).filter(|_| keeps_nodes);
    if let Some((path, why)) = unreached.as_ref().filter(|_| !force) {
        let advice = "replace the machines with another `machine_config` in the same job, or set params.force to change only later ones";
        return Err(Failure::unsupported(path, format_args!("{why}; {advice}")));
    }
    if (seen.config_differs() || resumes) && !force {
        check_drain_reaches_old_machines(seen, &to)?;
    }

    let restarts = keeps_nodes && from.restart_for(&to);
    let step = store(seen, cluster, new.clone(), restarts);
    let mut planned = match &new {
        None if before > 0 => Planned::new(step, "remove the pool and its machines").interrupting(),
        None => Planned::new(step, "remove the pool"),
        _ if changes_config && before > 0 => Planned::new(step, "replace every machine").interrupting(),
        _ if resumes => Planned::new(step, "resume replacing machines").interrupting(),
        _ if after < before => {
            Planned::new(step, format!("scale down from {before} to {after}")).interrupting()
        }
        _ if restarts => Planned::new(step, "restart Kubernetes on every node").interrupting(),
        _ => Planned::new(step, "change the pool"),
    };
    planned.remark = unreached.map(|(_, why)| why.to_owned());
    if new.is_none() {
        planned = planned.destroying(Thing::new(ThingKind::Pool, request.vm), Ownership::Sole);
    }
    if planned.interrupts {
        for machine in machines_that_go(request.vm, seen, before, after, resumes) {
            planned = planned.destroying(Thing::new(ThingKind::Machine, machine), Ownership::Sole);
        }
    }
    Ok(planned.into())
}

fn usable_cluster<'a>(seen: &'a Seen, name: &str) -> Result<&'a Value, Failure> {
    match &seen.cluster {
        None => Err(Failure::new(Code::NotFound, format_args!("the cluster {name} does not exist"))),
        Some(cluster) if is_deleting(cluster) => {
            Err(Failure::new(Code::InvalidState, format_args!("the cluster {name} is being deleted")))
        }
        Some(cluster) if cluster["spec"]["rkeConfig"].is_null() => Err(Failure::unsupported(
            "pool",
            format_args!("{name} was imported, so Rancher makes no machines for it"),
        )),
        Some(cluster) => Ok(cluster),
    }
}

/// The older Cluster API passes a pool's settings only to the machines that it does not replace.
fn check_drain_reaches_old_machines(seen: &Seen, wanted: &NodeSettings) -> Result<(), Failure> {
    let Some(machines) = seen.own_machines().filter(|it| it.is_v1beta1() && wanted.drain.is_some()) else {
        return Ok(());
    };
    let Some(machine) = machines.staying.iter().find(|machine| machine.settings.drain != wanted.drain) else {
        return Ok(());
    };
    let message = format!(
        "before Rancher 2.14, {} would be replaced without the pool's drain settings; \
         send those first with `wait_for: ready`, or set params.force",
        machine.name
    );
    Err(Failure::new(Code::UnsafeChange, message))
}

/// The whole list is sent, guarded by the cluster's version: two jobs must not each remove "not the last".
fn store(seen: &Seen, cluster: &Value, pool: Option<Value>, restarts: bool) -> Step {
    let mut edited = cluster.clone();
    put_named(&mut edited, &POOLS, &seen.name, pool);
    // A stuck Rancher takes no change up, unless this is the one that frees it. Its template may be of any config.
    let is_stuck = is_stuck(cluster);
    let waits = seen.take_up_time.is_some() && !is_stuck;
    let template = seen.own_machines().map(|machines| machines.template().to_owned());
    Step::Store {
        write: Write::patch(CLUSTER, cluster, &edited, &seen.name),
        replaces_template: template.filter(|template| waits && seen.config_differs() && !template.is_empty()),
        outdates: condition(cluster, "Updated", true).filter(|_| waits && restarts).cloned(),
        within: seen.take_up_time.or(is_stuck.then_some(TAKE_UP_TIME)).map(Period),
    }
}

/// By name where that is known. Where Cluster API chooses, each gets a name that says so.
fn machines_that_go(pool: &str, seen: &Seen, before: u32, after: u32, resumes: bool) -> Vec<String> {
    let present = seen.own_machines().map_or(&[][..], |machines| &machines.staying);
    // If a rollout may be on its way and no machine is marked for it yet, it takes them all.
    let all_go = after == 0 || seen.config_differs() || (resumes && present.iter().all(|it| it.is_current));
    let going = present.iter().filter(|machine| all_go || (resumes && !machine.is_current));
    let mut names = Vec::from_iter(going.map(|machine| machine.name.clone()));
    let count = present.len().min(before as usize).saturating_sub(after as usize + names.len());
    names.extend((1..=count).map(|number| format!("{pool}/* ({number} of {count}, chosen by Cluster API)")));
    names
}
