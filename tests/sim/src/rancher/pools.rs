//! Rancher's controller, which turns each pool of a Cluster into a MachineDeployment.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{CLUSTER, CONFIGS, Release, pools_of};
use crate::kube::object::{items, merge, name, remove, set_condition, text};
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
                draft.put(kind, merged);
            }
            let updated = existing
                .iter()
                .all(|it| it["status"]["readyReplicas"].as_u64().unwrap_or(0) == it["spec"]["replicas"]);
            set_condition(&mut cluster, "RKECluster", true, "", "");
            set_condition(
                &mut cluster,
                "Updated",
                updated,
                "",
                if updated { "" } else { "waiting for machines" },
            );
            rewrite_new_pools(&mut cluster);
        }
    }
    draft.put(CLUSTER, cluster);
}

/// Rancher notes the driver's schema in each new pool, and in doing so writes all pools as Go does.
fn rewrite_new_pools(cluster: &mut Value) {
    let Some(Value::Array(pools)) = cluster.pointer_mut("/spec/rkeConfig/machinePools") else { return };
    if pools.iter().all(|pool| !pool["dynamicSchemaSpec"].is_null()) {
        return;
    }
    for pool in pools.iter_mut().filter_map(Value::as_object_mut) {
        pool.entry("dynamicSchemaSpec").or_insert(r#"{"resourceFields":{}}"#.into());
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
    let mut content = config.clone();
    remove(&mut content, "metadata");
    let hash = hex::encode(&Sha256::digest(content.to_string())[..4]);
    let name = safe_name(&format!("{}-{pool_name}", name(cluster)));
    let mut infrastructure =
        json!({"kind": "VmwarevsphereMachineTemplate", "name": format!("{name}-{hash}")});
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
        &json!({POOL_LABEL: pool_name, BROKEN: (config["template"] == "missing").then_some("true")}),
    );
    for (key, value) in pool["labels"].as_object().into_iter().flatten() {
        labels[key] = value.clone();
    }
    let mut deployment = release.deployment().child_of(cluster, &name);
    deployment["spec"] = json!({
        "clusterName": cluster_name, "replicas": pool["quantity"].as_u64().unwrap_or(1),
        "paused": pool["paused"] == true, "selector": selector,
        "template": {
            "metadata": {"labels": labels},
            "spec": {"clusterName": cluster_name, "bootstrap": {"dataSecretName": name}, "infrastructureRef": infrastructure},
        },
    });
    Ok(deployment)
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
    let (namespace, secret) = credential.split_once(':').unwrap_or((draft.namespace, credential));
    if !secret.is_empty() && draft.world.get(SECRET, namespace, secret).is_none() {
        return Err(format!("secrets \"{secret}\" not found"));
    }
    let reference = &pool["machineConfigRef"];
    let kind = CONFIGS.into_iter().find(|kind| reference["kind"] == kind.name);
    let config = kind.and_then(|kind| draft.get(kind, text(&reference["name"])));
    let config =
        config.ok_or_else(|| format!("{} {} not found", text(&reference["kind"]), reference["name"]))?;
    let foreign = |owner: &Value| owner["kind"] == "Cluster" && owner["name"] != name(cluster);
    if items(&config["metadata"]["ownerReferences"]).iter().any(foreign) {
        return Err(flawed("uses a machine config that is owned by another cluster"));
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
