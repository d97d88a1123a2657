//! A pool's machines. The Cluster's own status can be left over from before a change, so it is the
//! MachineDeployment that says whether a pool has settled.

use serde_json::Value;
use vmjobs_engine::{Fault, Readiness};
use vmjobs_schemas::Code;
use vmjobs_schemas::spec::pool::Share;

use super::api::{self, CLUSTER_API};
use super::fields::{is_under, quantity, read_bound};
use super::nodes::NodeSettings;
use crate::kube::Client;
use crate::kube::object::{condition, explanation, given, is_deleting, items, name, text};

#[derive(Clone, Default)]
pub struct Machines {
    pub deployment: Option<Value>,
    /// The other cluster that has a MachineDeployment of the name that this pool's would have.
    pub name_taken_by: Option<String>,
    /// The Machines that are not being deleted.
    pub staying: Vec<Machine>,
    /// How many are being deleted.
    pub leaving: usize,
    /// What a Machine that is not well has to say.
    complaint: Option<Complaint>,
}

#[derive(Clone)]
struct Complaint {
    text: String,
    /// Whether the provider has failed to create or delete the machine. Any other may only be slow.
    is_failure: bool,
}

#[derive(Clone)]
pub struct Machine {
    pub name: String,
    pub settings: NodeSettings,
    /// Whether Cluster API says that no rollout is to replace it.
    pub is_current: bool,
    is_running: bool,
}

impl Machine {
    fn of(machine: &Value) -> Self {
        let status = &machine["status"];
        let mut conditions =
            items(&status["conditions"]).iter().chain(items(&status["v1beta2"]["conditions"]));
        Self {
            name: name(machine).to_owned(),
            settings: NodeSettings::of_machine(machine),
            is_current: conditions.any(|it| it["type"] == "UpToDate" && it["status"] == "True"),
            is_running: status["phase"] == "Running",
        }
    }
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
        let mut deployment = client.get(&api::deployment(version), &deployment_name).await?;
        let name_taken_by =
            deployment.take_if(|it| !is_ours(it)).and_then(|it| given(&it["spec"]["clusterName"]));
        let label = Some(("cluster.x-k8s.io/deployment-name", deployment_name.as_str()));
        let summary = |machine: Value| {
            let staying = (!is_deleting(&machine)).then(|| Machine::of(&machine));
            is_ours(&machine).then(|| (staying, complaint(&machine)))
        };
        let machines =
            Vec::from_iter(client.list(&api::machine(version), label, summary).await?.into_iter().flatten());
        let staying = Vec::from_iter(machines.iter().filter_map(|(staying, _)| staying.clone()));
        Ok(Self {
            deployment,
            name_taken_by,
            leaving: machines.len() - staying.len(),
            staying,
            complaint: machines
                .into_iter()
                .filter_map(|(_, complaint)| complaint)
                .min_by_key(|it| !it.is_failure),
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

    /// Whether this is the Cluster API of Rancher 2.13 or earlier.
    pub fn is_v1beta1(&self) -> bool {
        self.deployment()["apiVersion"] == CLUSTER_API[1]
    }

    pub fn up_to_date(&self) -> u64 {
        self.count(if self.is_v1beta1() { "updatedReplicas" } else { "upToDateReplicas" })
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

    /// Whether the MachineDeployment has all that Rancher gives it of `pool`, but for a config's content.
    pub fn show(&self, pool: &Value) -> bool {
        let Some(deployment) = &self.deployment else { return quantity(pool) == 0 };
        let (spec, reference) = (&deployment["spec"], &pool["machineConfigRef"]);
        let strategy = if self.is_v1beta1() { &spec["strategy"] } else { &spec["rollout"]["strategy"] };
        let bounds = |holder: &Value| {
            [("maxUnavailable", 0), ("maxSurge", 1)].map(|(field, default)| {
                read_bound(&holder["rollingUpdate"][field]).unwrap_or(Share::Count(default))
            })
        };
        // Rancher and Cluster API write over some keys of their own.
        let has_all = |found: &str, wanted: &str| {
            pool[wanted].as_object().into_iter().flatten().all(|(key, value)| {
                deployment["metadata"][found][key] == *value || is_under(key, &["cattle.io", "x-k8s.io"])
            })
        };
        self.describe(pool)
            && (spec["paused"] == true) == (pool["paused"] == true)
            && bounds(strategy) == bounds(pool)
            && NodeSettings::of_machine(&spec["template"]) == NodeSettings::of_pool(pool)
            && has_all("labels", "machineDeploymentLabels")
            && has_all("annotations", "machineDeploymentAnnotations")
            && (!api::is_external(reference) || reference["name"] == self.template())
    }

    /// Why `pool` has not settled, with what Rancher has to say about it.
    pub fn unsettled(&self, cluster: &Value, pool: &Value) -> Option<String> {
        let wanted = u64::from(quantity(pool));
        let (total, ready, current) =
            (self.count("replicas"), self.count("readyReplicas"), self.up_to_date());
        let ready = ready.min(self.count("availableReplicas"));
        let settings = NodeSettings::of_pool(pool);
        let state = if !self.show(pool) {
            "Rancher has not taken up the change".to_owned()
        } else if [total, ready, current] != [wanted; 3] {
            let paused = if pool["paused"] == true { ", and the pool is paused" } else { "" };
            format!("machines: {wanted} wanted, {total} there, {ready} ready, {current} up to date{paused}")
        } else if self.leaving > 0 {
            format!("machines still being deleted: {}", self.leaving)
        } else if let Some(machine) = self.staying.iter().find(|machine| machine.settings != settings) {
            format!("machine {} does not have the pool's settings yet", machine.name)
        } else if condition(cluster, "Updated", true).is_none() || is_stuck(cluster) {
            "the cluster is not up to date".to_owned()
        } else {
            return None;
        };
        Some(self.with_complaints(cluster, state))
    }

    /// For a pool that has not settled, for `reason`. Rancher replaces a machine that it fails to create, for ever.
    pub fn readiness(&self, cluster: &Value, reason: String, progress: usize) -> Readiness {
        if is_stuck(cluster) || self.complaint.as_ref().is_some_and(|it| it.is_failure) {
            Readiness::Failing { reason, progress }
        } else {
            Readiness::Pending(reason)
        }
    }

    /// How many machines are as the pool wants them, and run.
    pub fn finished(&self) -> usize {
        self.staying.iter().filter(|machine| machine.is_current && machine.is_running).count()
    }

    pub fn with_complaints(&self, cluster: &Value, state: String) -> String {
        let said = |kind: &&str| {
            let it = items(&cluster["status"]["conditions"])
                .iter()
                .find(|it| it["type"] == *kind && it["status"] != "True");
            Some(format!("{kind}: {}", explanation(it?)?))
        };
        let parts = [state].into_iter().chain(["RKECluster", "Updated"].iter().filter_map(said));
        Vec::from_iter(parts.chain(self.complaint.as_ref().map(|it| it.text.clone()))).join("; ")
    }
}

/// Whether Rancher failed when it last applied the cluster's pools. One bad pool holds up all of them.
pub fn is_stuck(cluster: &Value) -> bool {
    condition(cluster, "RKECluster", false).is_some()
}

fn complaint(machine: &Value) -> Option<Complaint> {
    let has_failed = |it: &&Value| matches!(text(&it["reason"]), "CreateError" | "DeleteError");
    let unwell = |it: &&Value| match text(&it["type"]) {
        "Deleting" => it["status"] == "True",
        "Reconciled" | "DrainingSucceeded" => it["status"] != "True",
        kind => it["status"] == "False" && kind.ends_with("Ready"),
    };
    let conditions = || items(&machine["status"]["conditions"]).iter().filter(unwell);
    let failure = conditions().filter(has_failed).find_map(explanation);
    let is_failure = failure.is_some();
    let said = failure.or_else(|| conditions().find_map(explanation))?;
    Some(Complaint { text: format!("machine {}: {said}", name(machine)), is_failure })
}
