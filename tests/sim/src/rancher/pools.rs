//! Rancher's controller, which turns each pool of a Cluster into a MachineDeployment.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::node_config::{LABELS, TAINTS, is_restarting};
use super::{CLUSTER, CONFIGS, EXTERNAL_TEMPLATE, Release, pools_of};
use crate::kube::object::{items, merge, name, set_condition, text};
use crate::kube::{Draft, Progress, SECRET};

pub const POOL_LABEL: &str = "rke.cattle.io/rke-machine-pool-name";
/// Marks the machines that will never come up.
pub const BROKEN: &str = "sim.cattle.io/broken";

pub fn reconcile(draft: &mut Draft<'_>, release: Release, stored: &Value) {
    let mut cluster = stored.clone();
    let metadata = &stored["metadata"];
    // Another controller sets these, so they say nothing of the machines.
    merge(&mut cluster, &json!({"status": {"ready": true, "observedGeneration": metadata["generation"]}}));
    let change = format!("{}/{}", metadata["uid"], metadata["generation"]);
    if draft.task_for("generate", change, None) == Progress::Running {
        return draft.put(CLUSTER, cluster);
    }
    let wanted: Result<Vec<Value>, String> =
        pools_of(stored).iter().map(|pool| deployment(draft, release, stored, pool)).collect();
    match wanted {
        // One bad pool, and nothing is generated for any.
        Err(why) => set_condition(&mut cluster, "RKECluster", false, "Error", &why),
        Ok(mut wanted) => {
            wanted.retain(|it| release != Release::V2_12 || it["spec"]["replicas"] != 0);
            let kind = release.deployment();
            let existing: Vec<&Value> =
                draft.list(kind).filter(|it| it["spec"]["clusterName"] == name(stored)).collect();
            for gone in existing.iter().filter(|old| !wanted.iter().any(|it| name(it) == name(old))) {
                draft.delete(kind, name(gone));
            }
            for deployment in wanted {
                let mut merged = draft.get(kind, name(&deployment)).unwrap_or(&deployment).clone();
                merged["spec"] = deployment["spec"].clone();
                merged["metadata"]["labels"] = deployment["metadata"]["labels"].clone();
                // Rancher removes only the annotations that it has set.
                let mut annotations = deployment["metadata"]["annotations"].clone();
                let stored = merged["metadata"]["annotations"].as_object().into_iter().flatten();
                for (key, value) in stored.filter(|(key, _)| key.contains("clusters.x-k8s.io/")) {
                    annotations[key] = value.clone();
                }
                merged["metadata"]["annotations"] = annotations;
                merged["metadata"]
                    .as_object_mut()
                    .into_iter()
                    .for_each(|it| it.retain(|_, it| !it.is_null()));
                draft.put(kind, merged);
            }
            let updated = existing
                .iter()
                .all(|it| it["status"]["readyReplicas"].as_u64().unwrap_or(0) == it["spec"]["replicas"]);
            let restarts = draft
                .list(release.machine())
                .any(|it| it["spec"]["clusterName"] == name(stored) && is_restarting(it));
            match pools_of(stored).iter().find_map(refused_health_check) {
                Some(why) => set_condition(&mut cluster, "RKECluster", false, "Error", why),
                None => set_condition(&mut cluster, "RKECluster", true, "", ""),
            }
            set_updated(&mut cluster, updated && !restarts);
            rewrite_new_pools(&mut cluster);
        }
    }
    draft.put(CLUSTER, cluster);
}

/// Rancher stamps a condition when it changes. Here many changes fit in a second, so the stamp is finer.
fn set_updated(cluster: &mut Value, holds: bool) {
    let before = cluster["status"]["conditions"].clone();
    set_condition(cluster, "Updated", holds, "", if holds { "" } else { "waiting for machines" });
    let conditions = cluster["status"]["conditions"].as_array_mut().into_iter().flatten();
    for changed in conditions.filter(|it| !items(&before).contains(it)) {
        changed["lastUpdateTime"] = jiff::Timestamp::now().to_string().into();
    }
}

/// Cluster API's webhook, which refuses only the MachineHealthCheck.
fn refused_health_check(pool: &Value) -> Option<&'static str> {
    (seconds(&pool["unhealthyNodeTimeout"])? > 0 && (1..30).contains(&seconds(&pool["nodeStartupTimeout"])?))
        .then_some("nodeStartupTimeoutSeconds: must be at least 30s")
}

/// Some of the fields of each node driver.
fn driver_schema(config_kind: &str) -> Value {
    let fields: &[&str] = match config_kind {
        "VmwarevsphereConfig" => &["cpuCount", "memorySize", "network", "template"],
        "HarvesterConfig" => &["diskInfo", "networkInfo", "vmNamespace"],
        _ => &["ami", "instanceType"],
    };
    json!({"resourceFields": Value::from_iter(fields.iter().map(|field| (*field, json!({}))))})
}

fn is_external(pool: &Value) -> bool {
    pool["machineConfigRef"]["apiVersion"] == EXTERNAL_TEMPLATE.api_version()
}

/// Rancher notes the driver's schema in each new pool, and in doing so writes all pools as Go does.
fn rewrite_new_pools(cluster: &mut Value) {
    let Some(Value::Array(pools)) = cluster.pointer_mut("/spec/rkeConfig/machinePools") else { return };
    if pools.iter().all(|pool| !pool["dynamicSchemaSpec"].is_null() || is_external(pool)) {
        return;
    }
    for pool in pools {
        if pool["dynamicSchemaSpec"].is_null() && !is_external(pool) {
            pool["dynamicSchemaSpec"] =
                driver_schema(text(&pool["machineConfigRef"]["kind"])).to_string().into();
        }
        let Some(pool) = pool.as_object_mut() else { continue };
        pool.retain(|_, value| *value != false);
        for (_, value) in pool.iter_mut().filter(|(field, _)| field.ends_with("Timeout")) {
            *value = match seconds(value).unwrap_or(0) {
                s @ 3600.. => format!("{}h{}m{}s", s / 3600, s / 60 % 60, s % 60),
                s @ 60.. => format!("{}m{}s", s / 60, s % 60),
                s => format!("{s}s"),
            }
            .into();
        }
    }
}

fn seconds(duration: &Value) -> Option<i64> {
    text(duration).parse::<jiff::SignedDuration>().ok().map(|it| it.as_secs())
}

fn deployment(draft: &Draft<'_>, release: Release, cluster: &Value, pool: &Value) -> Result<Value, String> {
    let pool_name = text(&pool["name"]);
    let config = checked_config(draft, cluster, pool)?;
    let content = pruned(config, pool);
    let hash = hex::encode(&Sha256::digest(content.to_string())[..4]);
    let name = safe_name(&format!("{}-{pool_name}", name(cluster)));
    let mut infrastructure =
        json!({"kind": "VmwarevsphereMachineTemplate", "name": format!("{name}-{hash}")});
    if is_external(pool) {
        infrastructure = json!({"kind": config["kind"], "name": config["metadata"]["name"]});
    }
    match release {
        Release::V2_15 => infrastructure["apiGroup"] = "rke-machine.cattle.io".into(),
        _ => infrastructure["apiVersion"] = "rke-machine.cattle.io/v1".into(),
    }
    let cluster_name = &cluster["metadata"]["name"];
    let mut labels =
        json!({"cluster.x-k8s.io/cluster-name": cluster_name, "cluster.x-k8s.io/deployment-name": name});
    let selector = json!({"matchLabels": labels});
    merge(
        &mut labels,
        &json!({POOL_LABEL: pool_name, BROKEN: (content["template"] == "missing").then_some("true")}),
    );
    for (key, value) in pool["labels"].as_object().into_iter().flatten() {
        labels[key] = value.clone();
    }
    let mut deployment = release.deployment().child_of(cluster, &name);
    let mut own_labels = pool["labels"].clone();
    pool.get("machineDeploymentLabels").into_iter().for_each(|labels| merge(&mut own_labels, labels));
    own_labels["cattle.io/os"] = pool["machineOS"].as_str().unwrap_or("linux").into();
    let metadata =
        json!({"labels": own_labels, "annotations": filled(&pool["machineDeploymentAnnotations"])});
    merge(&mut deployment["metadata"], &metadata);
    deployment["spec"] = json!({
        "clusterName": cluster_name, "replicas": pool["quantity"].as_u64().unwrap_or(1),
        "paused": pool["paused"] == true, "selector": selector,
        "template": {
            "metadata": {"labels": labels},
            "spec": {"clusterName": cluster_name, "bootstrap": {"dataSecretName": name}, "infrastructureRef": infrastructure},
        },
    });
    merge(&mut deployment["spec"], &in_place(release, pool));
    Ok(deployment)
}

/// A map or a list, unless it is empty.
fn filled(value: &Value) -> Option<&Value> {
    Some(value).filter(|it| !it.is_null() && **it != json!({}) && **it != json!([]))
}

/// The part of a MachineDeployment's spec that changes with no rollout, as a merge patch.
fn in_place(release: Release, pool: &Value) -> Value {
    let mut spec = json!({});
    let encoded = |field: &str| filled(&pool[field]).map(|it| Value::from(it.to_string()));
    let undrained = (pool["drainBeforeDelete"] != true).then(|| json!("true"));
    let annotations = [
        (LABELS, encoded("labels")),
        (TAINTS, encoded("taints")),
        ("machine.cluster.x-k8s.io/exclude-node-draining", undrained),
    ];
    for (key, value) in annotations.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        spec["template"]["metadata"]["annotations"][key] = value;
    }
    let mut bounds = json!({"maxUnavailable": 0, "maxSurge": 1});
    pool.get("rollingUpdate").into_iter().for_each(|given| merge(&mut bounds, given));
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": bounds});
    let limit = &pool["drainBeforeDeleteTimeout"];
    if release == Release::V2_15 {
        spec["rollout"]["strategy"] = strategy;
        spec["template"]["spec"]["deletion"] =
            json!(seconds(limit).map(|it| json!({"nodeDrainTimeoutSeconds": it})));
    } else {
        spec["strategy"] = strategy;
        spec["template"]["spec"]["nodeDrainTimeout"] = limit.clone();
    }
    spec
}

/// What counts of a config: the fields that are not empty, and that the schema noted in the pool has.
/// Clusters that were saved with a blank schema keep every field.
fn pruned(config: &Value, pool: &Value) -> Value {
    let noted = serde_json::from_str(text(&pool["dynamicSchemaSpec"]))
        .unwrap_or(driver_schema(text(&config["kind"])));
    let is_known = |field: &str| {
        ["apiVersion", "kind"].contains(&field)
            || filled(&noted["resourceFields"]).is_none_or(|it| !it[field].is_null())
    };
    let mut content = config.as_object().cloned().unwrap_or_default();
    content
        .retain(|field, value| field != "metadata" && is_known(field) && *value != "" && *value != json!([]));
    content.into()
}

/// The pool's machine config, unless the pool has a flaw that the API server let through.
fn checked_config<'a>(draft: &Draft<'a>, cluster: &Value, pool: &Value) -> Result<&'a Value, String> {
    let flawed = |flaw: &str| format!("machinePool [{}] {flaw}", text(&pool["name"]));
    if ["etcdRole", "controlPlaneRole", "workerRole"].iter().all(|role| pool[role] != true) {
        return Err(flawed("must be assigned at least one of the roles etcd, control-plane or worker"));
    }
    let mut fields = pool.as_object().into_iter().flatten();
    if fields.any(|(field, value)| field.ends_with("Timeout") && seconds(value).is_none()) {
        return Err(flawed("has a duration that cannot be parsed"));
    }
    let mut bounds = pool["rollingUpdate"].as_object().into_iter().flat_map(|it| it.values());
    if bounds.any(|bound| bound.as_str().is_some_and(|text| !text.ends_with('%'))) {
        return Err(flawed("has an invalid value for IntOrString: string is not a percentage"));
    }
    let effects = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
    if items(&pool["taints"]).iter().any(|taint| !effects.contains(&text(&taint["effect"]))) {
        return Err(flawed("has a taint with an unsupported effect"));
    }
    let credential = pool["cloudCredentialSecretName"].as_str();
    let credential = credential.unwrap_or(text(&cluster["spec"]["cloudCredentialSecretName"]));
    let (namespace, secret) = match credential.split_once(':') {
        Some(global @ ("cattle-global-data", _)) => global,
        _ => (draft.namespace, credential),
    };
    if !secret.is_empty() && draft.world.get(SECRET, namespace, secret).is_none() {
        return Err(format!("secrets \"{secret}\" not found"));
    }
    let reference = &pool["machineConfigRef"];
    let kinds = if is_external(pool) { &[EXTERNAL_TEMPLATE][..] } else { &CONFIGS };
    let kind = kinds.iter().copied().find(|kind| reference["kind"] == kind.name);
    let config = kind.and_then(|kind| draft.get(kind, text(&reference["name"])));
    let config =
        config.ok_or_else(|| format!("{} {} not found", text(&reference["kind"]), reference["name"]))?;
    let foreign = |owner: &Value| {
        if owner["kind"] == "Cluster" { owner["name"] != name(cluster) } else { owner["controller"] == true }
    };
    if items(&config["metadata"]["ownerReferences"]).iter().any(foreign) {
        return Err(flawed("uses a machine config that is owned by something else"));
    }
    Ok(config)
}

/// Shortens a name to 63 characters, with a hash of the whole.
fn safe_name(full: &str) -> String {
    if full.len() < 64 || !full.is_ascii() {
        return full.to_owned();
    }
    let digest = hex::encode(Sha256::digest(full));
    match full.as_bytes()[56] {
        b'a'..=b'z' | b'0'..=b'9' => format!("{}-{}", &full[..57], &digest[..5]),
        _ => format!("{}-{}", &full[..56], &digest[..6]),
    }
}
