//! The portable suite on Rancher, judged on the Cluster object and its machines.

use fastrand::Rng;
use serde_json::{Value, json};
use vmjobs_engine::Platform;
use vmjobs_schemas::{Power, ThingKind};
use vmjobs_sim::rancher::{CLUSTER, Release};

use super::{config, edit_pools, new_workers};
use crate::{
    kube::lab::{Lab, WORKERS},
    portable::{Adapter, Profile, Raw, Wire, Wish, suite, take, text, wish},
};

suite!(pools of Pool);

struct Pool(Lab);

impl Adapter for Pool {
    const PROFILE: Profile = Profile {
        pools: true,
        costly: false,
        lacks: &[],
        traceless: &[],
        chosen: &[],
        open_snapshots: false,
        boot_disk: "",
        data_disk: "",
        spare_disks: &[],
        disk_step_mib: 0,
        image: "",
    };

    async fn arrange(rng: &mut Rng, _: Power) -> Self {
        let lab = Lab::rancher(None).await;
        let sometimes = [
            ("displayName", json!("Workers")),
            ("machineOS", json!("linux")),
            ("hostnameLengthLimit", json!(40)),
            ("unhealthyNodeTimeout", json!("5m0s")),
            ("taints", json!([{"key": "spot", "effect": "NoSchedule"}])),
            ("machineDeploymentAnnotations", json!({"cattle.io/creator": "ann"})),
        ];
        edit_pools(&lab, |pools| {
            pools[1]["machineDeploymentLabels"] = json!({"team": "web"});
            sometimes.into_iter().filter(|_| rng.bool()).for_each(|(name, value)| pools[1][name] = value);
        })
        .await;
        // Without it, deleting the pool would leave the cluster no worker.
        edit_pools(&lab, |pools| pools[0]["workerRole"] = true.into()).await;
        Self(lab)
    }

    fn name(&self) -> String {
        WORKERS.into()
    }

    fn platform(&self) -> &dyn Platform {
        &*self.0.driver
    }

    fn wire(&self) -> &dyn Wire {
        &self.0.controls
    }

    async fn raw(&self, name: &str) -> Raw {
        let (mut raw, lab) = (Raw::default(), &self.0);
        lab.settle().await;
        for machine in lab.list(Release::default().machine()).await {
            raw.note_thing(ThingKind::Machine, [text(&machine["metadata"]["name"])]);
        }
        let mut cluster = lab.get(CLUSTER, "prod").await.unwrap();
        for pool in take(&mut cluster, "/spec/rkeConfig/machinePools").as_array().unwrap() {
            let whole = format!("prod/{}", text(&pool["name"]));
            raw.note_thing(ThingKind::Pool, [&whole, text(&pool["name"])]);
            if whole == name {
                read(&mut raw, pool.clone());
            } else if pool["name"] == "control" {
                raw.note("raw.control", pool.clone());
            }
        }
        raw.note("raw.cluster", cluster["spec"].take());
        raw
    }

    fn wishes(rng: &mut Rng) -> Vec<Wish> {
        vec![
            wish(rng, "quantity", json!([1, 2, 3])),
            wish(rng, "machine_config", json!([config("small"), config("large")])),
            wish(rng, "drain_before_delete", json!([true, false])),
            wish(rng, "rolling_update.max_surge", json!([1, "25%"])),
            wish(rng, "machine_labels.tier", json!(["a", "b"])),
            wish(rng, "annotations.owner", json!(["Ann", null])),
        ]
    }

    fn new_spec() -> Value {
        new_workers(1)
    }

    /// This is how a job on a pool gives leave to remove machines.
    fn complete(job: &mut Value, _: &Raw) {
        if job["action"] == "delete" {
            job["disruption"] = "restart".into();
        }
    }
}

fn read(raw: &mut Raw, mut pool: Value) {
    raw.exists = true;
    if let Some(annotations) = pool.get_mut("machineDeploymentAnnotations").and_then(Value::as_object_mut) {
        annotations.retain(|key, _| !key.starts_with("receipts.vmjobs.io/"));
    }
    let paths = [
        ("/quantity", "quantity"),
        ("/machineConfigRef", "machine_config"),
        ("/rollingUpdate/maxSurge", "rolling_update.max_surge"),
        ("/labels", "machine_labels"),
        ("/machineDeploymentLabels", "labels"),
        ("/machineDeploymentAnnotations", "annotations"),
    ];
    paths.into_iter().for_each(|(pointer, path)| raw.note(path, take(&mut pool, pointer)));
    // Rancher leaves out what is false.
    for (pointer, path) in [("/drainBeforeDelete", "drain_before_delete"), ("/workerRole", "worker_role")] {
        raw.note(path, take(&mut pool, pointer) == true);
    }
    raw.note("raw", pool);
}
