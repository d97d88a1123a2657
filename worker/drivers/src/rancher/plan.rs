//! From a job and an observation to the one write that a pool needs. Nothing here does I/O.

use serde_json::Value;
use vmjobs_engine::{Plan, Planned, Request, changes};
use vmjobs_schemas::spec::kubevirt::names;
use vmjobs_schemas::spec::pool::Share;
use vmjobs_schemas::{Code, Failure, WaitFor};

use super::api::{CLUSTER, POOLS};
use super::fields::{self, ROLES, quantity, read_bound, read_period};
use super::observe::{Observed, subject};
use super::safety::Proposal;
use super::steps::Step;
use crate::kube::Write;
use crate::kube::object::{is_deleting, items, name, put_named, set, text};

pub fn plan(request: &Request<'_, Step>, observed: &Observed) -> Result<Plan<Step>, Failure> {
    let job = request.job;
    if job.params.wait_for == Some(WaitFor::Address) {
        return Err(Failure::unsupported("params.wait_for", "a pool has no address; wait for `ready`"));
    }
    let cluster = usable_cluster(observed, subject(job).0)?;
    let (old, new) = (observed.pool(), observed.wanted(job));
    if old == new.as_ref() {
        return Ok(Plan::default());
    }
    if let Some(new) = &new {
        old.map_or_else(|| check_new_pool(new), |old| check_changed_pool(old, new))?;
        check_settings(old.unwrap_or(&Value::Null), new)?;
        check_references(observed, cluster, new)?;
    }
    Proposal { cluster, old, new: new.as_ref(), machines: &observed.machines, force: job.params.force }
        .check()?;

    // The whole list is sent, guarded by the cluster's version: two jobs must not each remove "not the last".
    let mut edited = cluster.clone();
    put_named(&mut edited, &POOLS, &observed.name, new.clone());
    let write = Write::patch(CLUSTER, cluster, &edited, &observed.name);
    let step = Step::Store { write, replaces_template: replaced_template(observed) };
    let (before, after) = (old.map_or(0, quantity), new.as_ref().map_or(0, quantity));
    let planned = match (old, &new) {
        (None, _) => Planned::new(step, "add the pool").creating(Some(job.subject().to_owned())),
        (Some(_), None) if before > 0 => {
            Planned::new(step, "remove the pool and its machines").interrupting()
        }
        (Some(_), None) => Planned::new(step, "remove the pool"),
        (Some(old), Some(new)) if old["machineConfigRef"] != new["machineConfigRef"] && before > 0 => {
            Planned::new(step, "replace every machine").interrupting()
        }
        _ if after < before => {
            Planned::new(step, format!("scale down from {before} to {after}")).interrupting()
        }
        _ => Planned::new(step, "change the pool"),
    };
    Ok(planned.changing(changes(old.map(fields::read), new.as_ref().map(fields::read))).into())
}

fn usable_cluster<'a>(observed: &'a Observed, name: &str) -> Result<&'a Value, Failure> {
    match &observed.cluster {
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

fn check_new_pool(pool: &Value) -> Result<(), Failure> {
    names::short_name(text(&pool["name"])).map_err(|problem| Failure::invalid("pool", problem))?;
    if pool["machineConfigRef"].is_null() {
        return Err(Failure::invalid("machine_config", "a new pool needs this"));
    }
    if ROLES.iter().all(|(_, role)| pool[role] != true) {
        return Err(Failure::invalid(
            "spec",
            "a pool needs `etcd_role`, `control_plane_role` or `worker_role`",
        ));
    }
    Ok(())
}

fn check_changed_pool(old: &Value, new: &Value) -> Result<(), Failure> {
    // A pool with no role has no machines, and giving it one is what unfreezes its cluster.
    let had_a_role = ROLES.iter().any(|(_, role)| old[role] == true);
    if let Some((field, _)) = ROLES.iter().find(|(_, role)| had_a_role && old[role] != new[role]) {
        let why =
            "Rancher would only relabel the machines; add a pool with the new roles, and delete this one";
        return Err(Failure::unsupported(field, why));
    }
    if quantity(old) != quantity(new) && !old["autoscalingMaxSize"].is_null() {
        return Err(Failure::unsupported(
            "quantity",
            "the autoscaler sets this pool's size, and would undo the change",
        ));
    }
    Ok(())
}

/// The rules that span fields, of which the job may give only some.
fn check_settings(old: &Value, new: &Value) -> Result<(), Failure> {
    let is_zero =
        |field: &str| read_bound(&new["rollingUpdate"][field]).map(|share: Share| share.of(100) == 0);
    if old["rollingUpdate"] != new["rollingUpdate"]
        && is_zero("maxSurge") == Some(true)
        && is_zero("maxUnavailable") != Some(false)
    {
        return Err(Failure::invalid("rolling_update", "`max_surge` and `max_unavailable` cannot both be 0"));
    }
    let checks_health = read_period(&new["unhealthyNodeTimeout"]).is_some_and(|timeout| !timeout.0.is_zero());
    let dependents = [
        ("node_startup_timeout", "nodeStartupTimeout"),
        ("max_unhealthy", "maxUnhealthy"),
        ("unhealthy_range", "unhealthyRange"),
    ];
    match dependents
        .iter()
        .find(|(_, field)| !checks_health && !new[field].is_null() && old[field] != new[field])
    {
        Some((field, _)) => {
            Err(Failure::invalid(field, "Rancher ignores this unless `unhealthy_node_timeout` is above 0"))
        }
        None => Ok(()),
    }
}

/// Rancher stores a reference to what does not exist, and then generates nothing for any pool.
fn check_references(observed: &Observed, cluster: &Value, new: &Value) -> Result<(), Failure> {
    if observed.credential_is_missing {
        let secret = text(&new["cloudCredentialSecretName"]);
        return Err(Failure::new(
            Code::NotFound,
            format_args!("cloud_credential_secret_name: {secret} does not exist"),
        ));
    }
    let reference = &new["machineConfigRef"];
    if observed.pool().is_some_and(|old| old["machineConfigRef"] == *reference) {
        return Ok(());
    }
    let config = format!("{} {}", text(&reference["kind"]), text(&reference["name"]));
    let Some(found) = observed.new_config.as_ref().filter(|found| !is_deleting(found)) else {
        let message = format!(
            "machine_config: {config} does not exist; Rancher deletes one that no cluster has used for an hour"
        );
        return Err(Failure::new(Code::NotFound, message));
    };
    let is_foreign = |owner: &&Value| owner["kind"] == "Cluster" && owner["name"] != name(cluster);
    match items(&found["metadata"]["ownerReferences"]).iter().find(is_foreign) {
        Some(owner) => Err(Failure::invalid(
            "machine_config",
            format_args!("{config} belongs to the cluster {}", text(&owner["name"])),
        )),
        None => Ok(()),
    }
}

/// The machine template that has to go before the pool's counts mean anything. It stays if the new
/// config has the same content as the old.
fn replaced_template(observed: &Observed) -> Option<String> {
    let content = |config: &Option<Value>| {
        let mut content = config.clone()?;
        set(&mut content, &["metadata"], Value::Null);
        Some(content)
    };
    let template = observed.machines.get(&observed.name)?.template();
    let differs = content(&observed.new_config).is_some_and(|new| Some(new) != content(&observed.old_config));
    (differs && !template.is_empty()).then(|| template.to_owned())
}
