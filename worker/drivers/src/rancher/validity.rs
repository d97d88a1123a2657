//! The pools that Rancher would store, and then ignore or choke on.

use serde_json::Value;
use vmjobs_schemas::spec::kubevirt::names;
use vmjobs_schemas::spec::pool::Share;
use vmjobs_schemas::{Code, Failure};

use super::api::{self, GLOBAL_NAMESPACE};
use super::fields::{ROLES, quantity, read_bound, read_period};
use super::seen::Seen;
use super::{config, nodes};
use crate::kube::object::text;

/// Checks the entry that is to take the place of the pool that was seen, if there is one.
pub fn check(seen: &Seen, cluster: &Value, new: &Value) -> Result<(), Failure> {
    seen.pool().map_or_else(|| check_new_pool(seen, new), |old| check_changed_pool(old, new))?;
    let old = seen.pool().unwrap_or(&Value::Null);
    check_settings(old, new)?;
    check_pause(old, new)?;
    nodes::check_labels(seen.pool(), new)?;
    check_credential(seen, old, new)?;
    config::check(seen.configs(), cluster, seen.pool().unwrap_or(&Value::Null), new)
}

fn check_new_pool(seen: &Seen, pool: &Value) -> Result<(), Failure> {
    names::short_name(text(&pool["name"])).map_err(|problem| Failure::invalid("pool", problem))?;
    if let Some(other) = seen.own_machines().and_then(|machines| machines.name_taken_by.as_ref()) {
        let why = format_args!("its MachineDeployment would have the name of one of the cluster {other}");
        return Err(Failure::invalid("pool", why));
    }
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
    let startup = read_period(&new["nodeStartupTimeout"]).map(|timeout| timeout.0.as_millis());
    let is_changed =
        ["nodeStartupTimeout", "unhealthyNodeTimeout"].iter().any(|field| old[field] != new[field]);
    if checks_health && is_changed && matches!(startup, Some(1..30_000)) {
        return Err(Failure::invalid("spec.node_startup_timeout", "Cluster API takes 0s, or at least 30s"));
    }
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

/// Rancher stores a credential that it cannot find, and then generates nothing for any pool.
fn check_credential(seen: &Seen, old: &Value, new: &Value) -> Result<(), Failure> {
    const PATH: &str = "spec.cloud_credential_secret_name";
    let secret = text(&new["cloudCredentialSecretName"]);
    if old["cloudCredentialSecretName"] != secret && api::credential("", secret).is_none() {
        let why = format_args!("Rancher takes only `{GLOBAL_NAMESPACE}:` before a Secret's name");
        return Err(Failure::invalid(PATH, why));
    }
    if seen.credential_is_missing {
        return Err(Failure::new(Code::NotFound, format_args!("{PATH}: {secret} does not exist")));
    }
    Ok(())
}

/// A paused MachineDeployment gets no MachineSet, which its first machine needs. Cluster API's own annotation
/// halts scaling too, and nothing shows what it has held up.
fn check_pause(old: &Value, new: &Value) -> Result<(), Failure> {
    const HALT: &str = "cluster.x-k8s.io/paused";
    if old["machineDeploymentAnnotations"][HALT] != new["machineDeploymentAnnotations"][HALT] {
        let why = "this halts all that Cluster API does for the pool; use `paused`";
        return Err(Failure::unsupported(format_args!("spec.annotations.{HALT}"), why));
    }
    if new["paused"] == true && quantity(new) > 0 && (old.is_null() || quantity(old) == 0) {
        return Err(Failure::invalid(
            "spec.paused",
            "a paused pool gets no first machine; pause it once it has one",
        ));
    }
    Ok(())
}
