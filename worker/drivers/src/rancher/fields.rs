//! How a pool's spec maps onto its entry in `spec.rkeConfig.machinePools`. Nothing here does I/O.

use serde_json::{Value, json};
use vmjobs_schemas::spec::kubevirt::names::Entries;
use vmjobs_schemas::spec::pool::{MachineConfig, PoolSpec, RollingUpdate, Taint};
use vmjobs_schemas::{Patch, Period};

use super::api::POOLS;
use crate::kube::object::{
    apply, apply_entries, apply_flag, apply_plain, entries, get, given, items, set, text, typed,
};

/// Each role as a job and as Rancher spells it.
pub const ROLES: [(&str, &str); 3] =
    [("etcd_role", "etcdRole"), ("control_plane_role", "controlPlaneRole"), ("worker_role", "workerRole")];

/// Where a pool that a job made has that job's marker, which tells it from an earlier pool of its name.
/// No job can write a key with this prefix, and no state shows it.
pub const ORIGIN: [&str; 2] = ["machineDeploymentAnnotations", "receipts.vmjobs.io/created"];

pub fn pools(cluster: &Value) -> &[Value] {
    items(get(cluster, &POOLS))
}

/// Whether the pool's machines have a role. Rancher goes by their labels, over which it writes the pool's own.
pub fn has_role(pool: &Value, role: &str) -> bool {
    let label = match role {
        "etcdRole" => "rke.cattle.io/etcd-role",
        "controlPlaneRole" => "rke.cattle.io/control-plane-role",
        _ => "rke.cattle.io/worker-role",
    };
    pool["labels"][label].as_str().map_or(pool[role] == true, |value| value == "true")
}

/// Cluster API takes a missing quantity for 1.
pub fn quantity(pool: &Value) -> u32 {
    typed(&pool["quantity"]).unwrap_or(1)
}

pub fn unpauses(old: &Value, new: &Value) -> bool {
    old["paused"] == true && new["paused"] != true
}

fn machine_config(pool: &Value) -> Option<MachineConfig> {
    let reference = &pool["machineConfigRef"];
    Some(MachineConfig { kind: given(&reference["kind"])?, name: given(&reference["name"])? })
}

/// Go has no unit above hours, so one that it could not read is not read here either.
pub fn read_period(duration: &Value) -> Option<Period> {
    duration.as_str().filter(|text| !text.contains(['d', 'w', ' ']))?.parse().ok()
}

fn write_period(period: &Period) -> Value {
    format!("{}s", period.0.as_secs_f64()).into()
}

/// A number in quotes is no number to Cluster API, so it is not read as one.
pub fn read_bound<T: serde::de::DeserializeOwned>(bound: &Value) -> Option<T> {
    typed(bound).filter(|_| bound.as_str().is_none_or(|text| text.ends_with('%')))
}

pub fn read_taints(taints: &Value) -> Option<Vec<Taint>> {
    let read = |taint: &Value| {
        let (key, value) = (given(&taint["key"])?, text(&taint["value"]).to_owned());
        Some(Taint { key, value, effect: typed(&taint["effect"])? })
    };
    items(taints).iter().map(read).collect()
}

/// The pool as a spec that plans no change.
pub fn read(pool: &Value) -> PoolSpec {
    let flag = |field: &str| Patch::Value(pool[field] == true);
    let period = |field: &str| Patch::observed(read_period(&pool[field]));
    let map = |field: &str| Patch::observed(Some(visible(&pool[field])).filter(|map| !map.is_empty()));
    let rolling_update = RollingUpdate {
        max_unavailable: Patch::observed(read_bound(&pool["rollingUpdate"]["maxUnavailable"])),
        max_surge: Patch::observed(read_bound(&pool["rollingUpdate"]["maxSurge"])),
    };
    PoolSpec {
        quantity: quantity(pool).into(),
        machine_config: machine_config(pool),
        cloud_credential_secret_name: Patch::observed(given(&pool["cloudCredentialSecretName"])),
        control_plane_role: flag("controlPlaneRole"),
        etcd_role: flag("etcdRole"),
        worker_role: flag("workerRole"),
        drain_before_delete: flag("drainBeforeDelete"),
        drain_before_delete_timeout: period("drainBeforeDeleteTimeout"),
        paused: flag("paused"),
        rolling_update: Patch::observed(Some(rolling_update).filter(|it| *it != RollingUpdate::default())),
        taints: Patch::observed(read_taints(&pool["taints"]).filter(|taints| !taints.is_empty())),
        unhealthy_node_timeout: period("unhealthyNodeTimeout"),
        node_startup_timeout: period("nodeStartupTimeout"),
        max_unhealthy: Patch::observed(typed(&pool["maxUnhealthy"])),
        unhealthy_range: Patch::observed(given(&pool["unhealthyRange"])),
        machine_labels: map("labels"),
        labels: map("machineDeploymentLabels"),
        annotations: map("machineDeploymentAnnotations"),
    }
}

/// The entry of a pool that a spec has yet to fill. Left to itself, Rancher would delete its nodes undrained.
pub fn blank(name: &str) -> Value {
    json!({"name": name, "quantity": 1, "drainBeforeDelete": true})
}

/// The entry with `spec` applied. Every other field stays, above all `dynamicSchemaSpec` and the config's `apiVersion`.
pub fn write(pool: &Value, spec: &PoolSpec) -> Value {
    let mut edited = pool.clone();
    let entry = &mut edited;
    let wanted_quantity =
        if spec.quantity == Patch::Null { Patch::Value(&1) } else { spec.quantity.as_ref() };
    apply(entry, &["quantity"], wanted_quantity, |_| Some(quantity(pool)), |quantity| json!(quantity));
    if let Some(config) = &spec.machine_config {
        set(entry, &["machineConfigRef", "kind"], config.kind.as_str());
        set(entry, &["machineConfigRef", "name"], config.name.as_str());
    }
    apply_plain(entry, &["cloudCredentialSecretName"], spec.cloud_credential_secret_name.as_ref());
    apply_plain(entry, &["unhealthyRange"], spec.unhealthy_range.as_ref());
    apply(entry, &["maxUnhealthy"], spec.max_unhealthy.as_ref(), typed, |share| share.to_string().into());
    apply(entry, &["taints"], spec.taints.as_ref(), read_taints, |taints| json!(taints));
    let drains =
        if spec.drain_before_delete == Patch::Null { Patch::Value(true) } else { spec.drain_before_delete };
    for (field, flag) in [
        ("controlPlaneRole", spec.control_plane_role),
        ("etcdRole", spec.etcd_role),
        ("workerRole", spec.worker_role),
        ("drainBeforeDelete", drains),
        ("paused", spec.paused),
    ] {
        apply_flag(entry, &[field], flag.as_ref());
    }
    for (field, period) in [
        ("drainBeforeDeleteTimeout", spec.drain_before_delete_timeout),
        ("unhealthyNodeTimeout", spec.unhealthy_node_timeout),
        ("nodeStartupTimeout", spec.node_startup_timeout),
    ] {
        apply(entry, &[field], period.as_ref(), read_period, write_period);
    }
    for (field, bound) in [
        ("maxUnavailable", spec.rolling_update.field(|it| &it.max_unavailable)),
        ("maxSurge", spec.rolling_update.field(|it| &it.max_surge)),
    ] {
        apply(entry, &["rollingUpdate", field], bound, read_bound, |bound| json!(bound));
    }
    write_map(entry, "labels", &spec.machine_labels);
    write_map(entry, "machineDeploymentLabels", &spec.labels);
    write_map(entry, "machineDeploymentAnnotations", &spec.annotations);
    edited
}

fn visible(map: &Value) -> Entries {
    let mut entries = entries(map);
    entries.remove(ORIGIN[1]);
    entries
}

/// A null map is emptied of all but Rancher's own keys, which go only when a job names them.
fn write_map(entry: &mut Value, field: &str, wanted: &Patch<Entries>) {
    match wanted {
        Patch::Absent => {}
        Patch::Value(wanted) => apply_entries(entry, &[field], wanted),
        Patch::Null => {
            for key in
                visible(&entry[field]).keys().filter(|key| !is_under(key, &["cattle.io", "rancher.io"]))
            {
                set(entry, &[field, key], Value::Null);
            }
        }
    }
}

/// Whether a key's prefix is one of these domains, or lies below one.
pub fn is_under(key: &str, domains: &[&str]) -> bool {
    let prefix = format!(".{}", key.split_once('/').map_or("", |(prefix, _)| prefix));
    domains.iter().any(|domain| prefix.ends_with(&format!(".{domain}")))
}
