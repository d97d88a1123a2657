//! Changing the config that a pool's machines are made from.

use serde_json::json;
use vmjobs_schemas::Code::{InvalidSpec, Unsupported};
use vmjobs_sim::kube::SECRET;
use vmjobs_sim::rancher::{EXTERNAL_TEMPLATE, VSPHERE_CONFIG};

use super::{config, disruptive, edit_pools, pools, waiting};
use crate::kube::lab::Lab;

#[tokio::test]
async fn a_config_that_rancher_would_not_use_whole_is_refused() {
    let lab = Lab::rancher(None).await;
    let newer = json!({"metadata": {"name": "newer"}, "cpuCount": "4", "gracefulShutdownTimeout": "30"});
    lab.create(VSPHERE_CONFIG, newer).await.unwrap();
    let owner = lab.get(SECRET, "vsphere").await.unwrap();
    lab.create(VSPHERE_CONFIG, VSPHERE_CONFIG.child_of(&owner, "owned")).await.unwrap();
    for (config, code, words) in [
        (json!({"kind": "HarvesterConfig", "name": "hv"}), Unsupported, "keeps its provider"),
        (config("newer"), Unsupported, "would ignore `gracefulShutdownTimeout`"),
        (config("owned"), InvalidSpec, "belongs to the secret vsphere"),
    ] {
        lab.refuses(disruptive("workers", json!({"machine_config": config})), code, words).await;
    }
}

#[tokio::test]
async fn a_pool_of_another_provider_changes_its_template() {
    let lab = Lab::rancher(None).await;
    let template = |name: &str| json!({"kind": EXTERNAL_TEMPLATE.name, "name": name});
    for name in ["a", "b"] {
        lab.create(EXTERNAL_TEMPLATE, json!({"metadata": {"name": name}})).await.unwrap();
    }
    let mut reference = template("a");
    reference["apiVersion"] = EXTERNAL_TEMPLATE.api_version().into();
    let pool = json!({"name": "workers", "quantity": 2, "workerRole": true, "machineConfigRef": reference});
    edit_pools(&lab, |pools| pools[1] = pool).await;

    let replaced = lab.succeeds(waiting("workers", json!({"machine_config": template("b")}), "60s")).await;
    assert_eq!(replaced.destroys.len(), 2, "though the templates have the same content");
    lab.succeeds(waiting("more", json!({"worker_role": true, "machine_config": template("a")}), "60s")).await;
    assert_eq!(pools(&lab).await[2]["machineConfigRef"], reference);
}
