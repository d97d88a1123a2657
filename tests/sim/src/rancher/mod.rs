//! Rancher's management cluster: machine pools, and the Cluster API objects that they become.
//!
//! Effects are logged on `cluster/pool`: `create`, `update` and `delete` for a pool's entry, and the
//! tasks `add_machine`, `remove_machine` and `restart_node`. The tasks `generate` and `plan`, which are not
//! logged, are Rancher's delays in noticing a change to a pool and to a machine. Machines of a config whose `template` is `missing` never come up.

mod deployments;
mod node_config;
mod nodes;
mod pools;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::EffectLog;
use crate::kube::object::{items, name, text};
use crate::kube::{self, Cluster, Draft, Kind, Platform, Reply, SECRET, World};

pub const CLUSTER: Kind = Kind::new("provisioning.cattle.io", "v1", "clusters", "Cluster");
pub const VSPHERE_CONFIG: Kind = config_kind("vmwarevsphereconfigs", "VmwarevsphereConfig");
const CONFIGS: [Kind; 3] = [
    VSPHERE_CONFIG,
    config_kind("amazonec2configs", "Amazonec2Config"),
    config_kind("harvesterconfigs", "HarvesterConfig"),
];

/// A machine template of another Cluster API provider than Rancher's own.
pub const EXTERNAL_TEMPLATE: Kind =
    Kind::new("infrastructure.cluster.x-k8s.io", "v1beta2", "awsmachinetemplates", "AWSMachineTemplate");

const fn config_kind(plural: &'static str, name: &'static str) -> Kind {
    Kind::new("rke-machine-config.cattle.io", "v1", plural, name).without_status()
}

/// The releases of Rancher that differ in how they run pools.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Release {
    /// Cluster API v1beta1; a pool of no machines has no MachineDeployment
    #[value(name = "2.12")]
    V2_12,
    /// Cluster API v1beta1
    #[value(name = "2.13")]
    V2_13,
    /// Cluster API v1beta2
    #[default]
    #[value(name = "2.15")]
    V2_15,
}

impl Release {
    pub fn deployment(self) -> Kind {
        Kind::new("cluster.x-k8s.io", self.cluster_api(), "machinedeployments", "MachineDeployment")
    }

    pub fn machine(self) -> Kind {
        Kind::new("cluster.x-k8s.io", self.cluster_api(), "machines", "Machine")
    }

    fn cluster_api(self) -> &'static str {
        if self == Self::V2_15 { "v1beta2" } else { "v1beta1" }
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub cluster: kube::Options,
    /// The namespace that holds the clusters
    #[arg(long, default_value = "fleet-default")]
    pub namespace: String,
    /// The release of Rancher to behave like
    #[arg(long, value_enum, default_value_t)]
    pub release: Release,
}

impl Default for Options {
    fn default() -> Self {
        let namespace = "fleet-default".to_owned();
        Self { cluster: kube::Options::default(), namespace, release: Release::default() }
    }
}

/// Starts with the cluster `prod`, whose pools are `control` (three machines with etcd and the
/// control plane) and `workers` (two), the vSphere configs `small` and `large`, and the cloud
/// credential `vsphere`.
pub async fn start(options: Options) -> anyhow::Result<Cluster> {
    let cluster = Cluster::start(&options.cluster, &options.namespace, Arc::new(options.release)).await?;
    cluster.create(SECRET, json!({"metadata": {"name": "vsphere"}})).await?;
    for (name, cpus) in [("small", "2"), ("large", "8")] {
        cluster.create(VSPHERE_CONFIG, json!({"metadata": {"name": name}, "cpuCount": cpus})).await?;
    }
    let pools =
        [sample_pool("control", 3, &["etcd", "controlPlane"]), sample_pool("workers", 2, &["worker"])];
    cluster.create(CLUSTER, sample_cluster("prod", &pools)).await?;
    cluster.settle().await;
    cluster.controls.effects.clear();
    Ok(cluster)
}

pub fn sample_cluster(name: &str, pools: &[Value]) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {
            "kubernetesVersion": "v1.34.3+rke2r1",
            "cloudCredentialSecretName": "vsphere",
            "rkeConfig": {"machinePools": pools},
        },
    })
}

/// A pool of `small` machines. The roles are `etcd`, `controlPlane` and `worker`.
pub fn sample_pool(name: &str, quantity: u32, roles: &[&str]) -> Value {
    let config = json!({"kind": VSPHERE_CONFIG.name, "name": "small"});
    let mut pool = json!({"name": name, "quantity": quantity, "machineConfigRef": config});
    for role in roles {
        pool[format!("{role}Role")] = true.into();
    }
    pool
}

fn pools_of(cluster: &Value) -> &[Value] {
    items(&cluster["spec"]["rkeConfig"]["machinePools"])
}

impl Platform for Release {
    fn driver(&self) -> &'static str {
        "rancher"
    }

    fn kinds(&self) -> Vec<Kind> {
        [CLUSTER, SECRET, EXTERNAL_TEMPLATE, self.deployment(), self.machine()]
            .into_iter()
            .chain(CONFIGS)
            .collect()
    }

    fn cluster_wide(&self, path: &str) -> Option<Value> {
        let version = match self {
            Self::V2_12 => "v2.12.3",
            Self::V2_13 => "v2.13.1",
            Self::V2_15 => "v2.15.0",
        };
        (path == "/apis/management.cattle.io/v3/settings/server-version")
            .then(|| json!({"metadata": {"name": "server-version"}, "default": "dev", "value": version}))
    }

    /// The webhook checks nothing about roles, quantities or etcd.
    fn admit(&self, _: &World, _: &str, kind: Kind, old: Option<&Value>, new: &Value) -> Result<(), Reply> {
        let imported = |cluster: &Value| cluster["spec"]["rkeConfig"].is_null();
        if kind == CLUSTER && old.is_some_and(|old| imported(old) != imported(new)) {
            let webhook = "rancher.cattle.io.clusters.provisioning.cattle.io";
            return Err(Reply::denied(400, webhook, "RKEConfig cannot be changed to or from null"));
        }
        Ok(())
    }

    fn log_write(&self, effects: &EffectLog, kind: Kind, old: Option<&Value>, new: Option<&Value>) {
        let (CLUSTER, Some(old), Some(new)) = (kind, old, new) else { return };
        let record = |pool: &Value, effect| {
            let id = format!("{}/{}", name(new), text(&pool["name"]));
            effects.record(&id, &id, effect, json!({"quantity": pool["quantity"]}));
        };
        for pool in pools_of(new) {
            match pools_of(old).iter().find(|it| it["name"] == pool["name"]) {
                None => record(pool, "create"),
                Some(before) if before != pool => record(pool, "update"),
                Some(_) => {}
            }
        }
        let removed = |pool: &&Value| !pools_of(new).iter().any(|it| it["name"] == pool["name"]);
        pools_of(old).iter().filter(removed).for_each(|pool| record(pool, "delete"));
    }

    fn reconcile(&self, draft: &mut Draft<'_>) {
        for cluster in draft.list(CLUSTER) {
            pools::reconcile(draft, *self, cluster);
        }
        deployments::reconcile(draft, *self);
        nodes::reconcile(draft, *self);
    }
}
