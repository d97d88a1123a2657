//! The parts of Rancher's API that the driver uses. `deploy/rbac/rancher.yaml` grants exactly these.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::kube::object::{given, text};
use crate::kube::{Kind, Need};

pub const CLUSTER: Kind = Kind::new("provisioning.cattle.io/v1", "Cluster", "clusters");
/// Only `check` reads one, and does without if it may not.
pub const SETTING: Kind = Kind::new("management.cattle.io/v3", "Setting", "settings");
/// The one namespace but its own from which a cluster can take a credential.
pub const GLOBAL_NAMESPACE: &str = "cattle-global-data";
pub const POOLS: [&str; 3] = ["spec", "rkeConfig", "machinePools"];
/// Rancher 2.14 and later use the first, and earlier releases the second.
pub const CLUSTER_API: [&str; 2] = ["cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/v1beta1"];
const CONFIG_API: &str = "rke-machine-config.cattle.io/v1";

pub const fn deployment(api_version: &'static str) -> Kind {
    Kind::new(api_version, "MachineDeployment", "machinedeployments")
}

pub const fn machine(api_version: &'static str) -> Kind {
    Kind::new(api_version, "Machine", "machines")
}

/// The kind that a pool's `machineConfigRef` names.
pub fn config(reference: &Value) -> Kind {
    let kind = text(&reference["kind"]);
    let api_version = given(&reference["apiVersion"]).unwrap_or(CONFIG_API.to_owned());
    Kind {
        api_version: api_version.into(),
        name: kind.to_owned().into(),
        plural: format!("{}s", kind.to_lowercase()).into(),
    }
}

/// Whether a `machineConfigRef` names the template of another Cluster API provider than Rancher's own.
pub fn is_external(reference: &Value) -> bool {
    given(&reference["apiVersion"]).is_some_and(|version| version != CONFIG_API)
}

pub fn needs(cluster_api: &'static str) -> [Need; 4] {
    let waiting = Some("`read`, `wait_for`, new pools, and removing or replacing machines");
    [
        Need::new(CLUSTER, &["get", "list", "patch"], None),
        Need::new(deployment(cluster_api), &["get"], waiting),
        Need::new(machine(cluster_api), &["list"], waiting),
        Need::new(Kind::new(CONFIG_API, "", "*"), &["get"], Some("setting `machine_config`")),
    ]
}

/// The cluster and the pool that a job names.
pub fn split(subject: &str) -> (&str, &str) {
    subject.split_once('/').unwrap_or_default()
}

/// The namespace and name of a cloud credential, if Rancher would look for it there.
pub fn credential<'a>(own_namespace: &'a str, reference: &'a str) -> Option<(&'a str, &'a str)> {
    match reference.split_once(':') {
        None => Some((own_namespace, reference)),
        found => found.filter(|(namespace, _)| *namespace == GLOBAL_NAMESPACE),
    }
}

/// The name that Rancher gives a pool's MachineDeployment. A long one is cut, and ends in a hash.
pub fn deployment_name(cluster: &str, pool: &str) -> String {
    let whole = format!("{cluster}-{pool}");
    if whole.len() < 64 {
        return whole;
    }
    let kept = if matches!(whole.as_bytes()[56], b'a'..=b'z' | b'0'..=b'9') { 57 } else { 56 };
    let digest = hex::encode(Sha256::digest(&whole));
    format!("{}-{}", &whole[..whole.floor_char_boundary(kept)], &digest[..62 - kept])
}
