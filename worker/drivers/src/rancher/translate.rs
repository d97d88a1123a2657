//! From an op to the one write that a pool needs. Nothing here does I/O.

use serde_json::Value;
use vmjobs_engine::{Op, Ownership, Plan, Planned, Request};
use vmjobs_schemas::{Code, Failure, Period, Thing, ThingKind};

use super::api::{self, CLUSTER, POOLS};
use super::call::Step;
use super::fields::quantity;
use super::safety::Proposal;
use super::seen::Seen;
use super::validity;
use crate::kube::Write;
use crate::kube::object::{is_deleting, put_named};

pub fn translate(request: &Request<'_, Step>, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let new = match request.op {
        Op::Create(new) if !new.begun => Some(seen.pool_with(new.spec.pool())),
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
    Proposal { cluster, old, new: new.as_ref(), machines: &seen.machines, force: request.options.force }
        .check()?;

    let step = store(seen, cluster, new.clone());
    let Some(old) = old else {
        return Ok(Planned::new(step, "add the pool").creating(Some(request.vm.to_owned())).into());
    };
    let (before, after) = (quantity(old), new.as_ref().map_or(0, quantity));
    let mut planned = match &new {
        None if before > 0 => Planned::new(step, "remove the pool and its machines").interrupting(),
        None => Planned::new(step, "remove the pool"),
        Some(new) if old["machineConfigRef"] != new["machineConfigRef"] && before > 0 => {
            Planned::new(step, "replace every machine").interrupting()
        }
        _ if after < before => {
            Planned::new(step, format!("scale down from {before} to {after}")).interrupting()
        }
        _ => Planned::new(step, "change the pool"),
    };
    if new.is_none() {
        planned = planned.destroying(Thing::new(ThingKind::Pool, request.vm), Ownership::Sole);
    }
    if planned.interrupts {
        for machine in machines_that_go(request.vm, seen, before, after) {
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

/// The whole list is sent, guarded by the cluster's version: two jobs must not each remove "not the last".
fn store(seen: &Seen, cluster: &Value, pool: Option<Value>) -> Step {
    let mut edited = cluster.clone();
    put_named(&mut edited, &POOLS, &seen.name, pool);
    let template = seen.machines.get(&seen.name).map(|machines| machines.template().to_owned());
    let within = seen.take_up_time.filter(|_| seen.config_differs()).map(Period);
    Step::Store {
        write: Write::patch(CLUSTER, cluster, &edited, &seen.name),
        replaces_template: template.filter(|template| within.is_some() && !template.is_empty()),
        within,
    }
}

/// By name where all of them go. Where some do, Cluster API chooses, so each gets a name that says so.
fn machines_that_go(pool: &str, seen: &Seen, before: u32, after: u32) -> Vec<String> {
    let present = seen.machines.get(&seen.name).map(|machines| machines.staying.clone()).unwrap_or_default();
    if after == 0 || seen.config_differs() {
        return present;
    }
    let count = present.len().min(before as usize).saturating_sub(after as usize);
    Vec::from_iter((1..=count).map(|number| format!("{pool}/* ({number} of {count}, chosen by Cluster API)")))
}
