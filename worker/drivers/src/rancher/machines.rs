//! A pool's machines. The Cluster's own status can be left over from before a change, so it is the
//! MachineDeployment that says whether a pool has settled.

use serde_json::Value;
use vmjobs_engine::Fault;
use vmjobs_schemas::Code;

use super::api::{self, CLUSTER_API};
use super::fields::quantity;
use crate::kube::Client;
use crate::kube::object::{condition, explanation, is_deleting, items, name, text};

#[derive(Clone, Default)]
pub struct Machines {
    pub deployment: Option<Value>,
    /// The names of the Machines that are not being deleted.
    pub staying: Vec<String>,
    /// How many are being deleted.
    pub leaving: usize,
    /// What a Machine that is not well has to say.
    complaint: Option<String>,
}

impl Machines {
    pub async fn of(client: &Client, cluster: &str, pool: &str) -> Result<Self, Fault> {
        match Self::read(client, CLUSTER_API[0], cluster, pool).await {
            Err(fault) if fault.failure().code == Code::Unsupported => {
                Self::read(client, CLUSTER_API[1], cluster, pool).await
            }
            found => found,
        }
    }

    async fn read(client: &Client, version: &'static str, cluster: &str, pool: &str) -> Result<Self, Fault> {
        // `a-b` with `c`, and `a` with `b-c`, come to the same name.
        let is_ours = |object: &Value| object["spec"]["clusterName"] == cluster;
        let deployment_name = api::deployment_name(cluster, pool);
        let deployment = client.get(&api::deployment(version), &deployment_name).await?.filter(is_ours);
        let label = Some(("cluster.x-k8s.io/deployment-name", deployment_name.as_str()));
        let summary = |machine: Value| {
            let staying = (!is_deleting(&machine)).then(|| name(&machine).to_owned());
            is_ours(&machine).then(|| (staying, complaint(&machine)))
        };
        let machines =
            Vec::from_iter(client.list(&api::machine(version), label, summary).await?.into_iter().flatten());
        let staying = Vec::from_iter(machines.iter().filter_map(|(staying, _)| staying.clone()));
        Ok(Self {
            deployment,
            leaving: machines.len() - staying.len(),
            staying,
            complaint: machines.into_iter().find_map(|(_, complaint)| complaint),
        })
    }

    pub fn existing(&self) -> usize {
        self.staying.len() + self.leaving
    }

    fn deployment(&self) -> &Value {
        self.deployment.as_ref().unwrap_or(&Value::Null)
    }

    /// One of the MachineDeployment's counts, which are left out when they are 0.
    pub fn count(&self, field: &str) -> u64 {
        self.deployment()["status"][field].as_u64().unwrap_or(0)
    }

    pub fn up_to_date(&self) -> u64 {
        self.count(if self.deployment()["apiVersion"] == CLUSTER_API[1] {
            "updatedReplicas"
        } else {
            "upToDateReplicas"
        })
    }

    /// The machine template, whose name changes with the machine config's content.
    pub fn template(&self) -> &str {
        text(&self.deployment()["spec"]["template"]["spec"]["infrastructureRef"]["name"])
    }

    /// Whether the counts are those for the pool as it is now. Before 2.13, a pool of none has no deployment.
    pub fn describe(&self, pool: &Value) -> bool {
        let deployment = self.deployment();
        deployment["spec"]["replicas"].as_u64().unwrap_or(0) == u64::from(quantity(pool))
            && self.count("observedGeneration") >= deployment["metadata"]["generation"].as_u64().unwrap_or(0)
    }

    /// Why `pool` has not settled, with what Rancher has to say about it.
    pub fn unsettled(&self, cluster: &Value, pool: &Value) -> Option<String> {
        let wanted = u64::from(quantity(pool));
        let (total, ready, current) =
            (self.count("replicas"), self.count("readyReplicas"), self.up_to_date());
        let ready = ready.min(self.count("availableReplicas"));
        let state = if !self.describe(pool) {
            "Rancher has not taken up the change".to_owned()
        } else if [total, ready, current] != [wanted; 3] {
            let paused = if pool["paused"] == true { ", and the pool is paused" } else { "" };
            format!("machines: {wanted} wanted, {total} there, {ready} ready, {current} up to date{paused}")
        } else if self.leaving > 0 {
            format!("machines still being deleted: {}", self.leaving)
        } else if condition(cluster, "Updated", true).is_none() || is_stuck(cluster) {
            "the cluster is not up to date".to_owned()
        } else {
            return None;
        };
        Some(self.with_complaints(cluster, state))
    }

    pub fn with_complaints(&self, cluster: &Value, state: String) -> String {
        let said = |kind: &&str| {
            let it = items(&cluster["status"]["conditions"])
                .iter()
                .find(|it| it["type"] == *kind && it["status"] != "True");
            Some(format!("{kind}: {}", explanation(it?)?))
        };
        let parts = [state].into_iter().chain(["RKECluster", "Updated"].iter().filter_map(said));
        Vec::from_iter(parts.chain(self.complaint.clone())).join("; ")
    }
}

/// Whether Rancher failed when it last applied the cluster's pools. One bad pool holds up all of them.
pub fn is_stuck(cluster: &Value) -> bool {
    condition(cluster, "RKECluster", false).is_some()
}

fn complaint(machine: &Value) -> Option<String> {
    let unwell = |it: &&Value| it["status"] == "False" && text(&it["type"]).ends_with("Ready");
    let said = items(&machine["status"]["conditions"]).iter().filter(unwell).find_map(explanation)?;
    Some(format!("machine {}: {said}", name(machine)))
}
