//! The pools that Rancher would store, and then ignore or choke on.

use serde_json::Value;
use vmjobs_schemas::spec::kubevirt::names;
use vmjobs_schemas::spec::pool::Share;
use vmjobs_schemas::{Code, Failure};

use super::fields::{ROLES, quantity, read_bound, read_period};
use super::seen::Seen;
use crate::kube::object::{is_deleting, items, name, text};

/// Checks the entry that is to take the place of the pool that was seen, if there is one.
pub fn check(seen: &Seen, cluster: &Value, new: &Value) -> Result<(), Failure> {
    seen.pool().map_or_else(|| check_new_pool(new), |old| check_changed_pool(old, new))?;
    check_settings(seen.pool().unwrap_or(&Value::Null), new)?;
    check_references(seen, cluster, new)
}

fn check_new_pool(pool: &Value) -> Result<(), Failure> {
    names::short_name(text(&pool["name"])).map_err(|problem| Failure::invalid("pool", problem))?;
    if pool["machineConfigRef"].is_null() {
        return Err(Failure::invalid("spec.machine_config", "a new pool needs this"));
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
        return Err(Failure::unsupported(format_args!("spec.{field}"), why));
    }
    if quantity(old) != quantity(new) && !old["autoscalingMaxSize"].is_null() {
        return Err(Failure::unsupported(
            "spec.quantity",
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
        return Err(Failure::invalid(
            "spec.rolling_update",
            "`max_surge` and `max_unavailable` cannot both be 0",
        ));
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
        Some((field, _)) => Err(Failure::invalid(
            format_args!("spec.{field}"),
            "Rancher ignores this unless `unhealthy_node_timeout` is above 0",
        )),
        None => Ok(()),
    }
}

/// Rancher stores a reference to what does not exist, and then generates nothing for any pool.
fn check_references(seen: &Seen, cluster: &Value, new: &Value) -> Result<(), Failure> {
    if seen.credential_is_missing {
        let secret = text(&new["cloudCredentialSecretName"]);
        return Err(Failure::new(
            Code::NotFound,
            format_args!("spec.cloud_credential_secret_name: {secret} does not exist"),
        ));
    }
    let reference = &new["machineConfigRef"];
    if seen.pool().is_some_and(|old| old["machineConfigRef"] == *reference) {
        return Ok(());
    }
    let config = format!("{} {}", text(&reference["kind"]), text(&reference["name"]));
    let Some(found) = seen.new_config.as_ref().filter(|found| !is_deleting(found)) else {
        let message = format!(
            "spec.machine_config: {config} does not exist; Rancher deletes one that no cluster has used for an hour"
        );
        return Err(Failure::new(Code::NotFound, message));
    };
    let is_foreign = |owner: &&Value| owner["kind"] == "Cluster" && owner["name"] != name(cluster);
    match items(&found["metadata"]["ownerReferences"]).iter().find(is_foreign) {
        Some(owner) => Err(Failure::invalid(
            "spec.machine_config",
            format_args!("{config} belongs to the cluster {}", text(&owner["name"])),
        )),
        None => Ok(()),
    }
}
