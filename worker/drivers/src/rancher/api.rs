//! The parts of Rancher's API that the driver uses. `deploy/rbac/rancher.yaml` grants exactly these.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::kube::object::{given, text};
use crate::kube::{Kind, Need};

pub const CLUSTER: Kind = Kind::new("provisioning.cattle.io/v1", "Cluster", "clusters");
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

pub fn needs(cluster_api: &'static str) -> [Need; 4] {
    let waiting = Some("`read`, `wait_for`, and removing or replacing machines");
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
