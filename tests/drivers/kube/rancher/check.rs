//! What `check` says of Rancher itself.

use vmjobs_engine::Finding::{Good, Problem, Warning};
use vmjobs_sim::rancher::{CLUSTER, Release};
use vmjobs_sim::{Fault, Rule};

use super::edit_pools;
use crate::kube::lab::Lab;

#[tokio::test]
async fn check_names_the_version_and_tries_a_change_without_making_one() {
    let lab = Lab::rancher_of(None, Release::V2_13).await;
    let before = lab.get(CLUSTER, "prod").await;
    let wanted = ["Rancher v2.13.1 is supported", "a dry run of a change to prod is admitted"];
    let found = lab.driver.check().await;
    assert!(found.ends_with(&wanted.map(|line| Good(line.into()))), "{found:?}");
    assert_eq!(lab.get(CLUSTER, "prod").await, before);

    let last = async || lab.driver.check().await.pop().unwrap();
    let dead = Rule::new(Fault::error(500, "failed calling webhook")).path("/clusters/prod");
    let dead = lab.controls.faults.add(dead);
    assert_eq!(last().await, Problem("failed calling webhook".into()));
    dead.remove();

    edit_pools(&lab, |pools| pools[0]["cloudCredentialSecretName"] = "gone".into()).await;
    assert!(matches!(last().await, Warning(line) if line.contains("pools of prod; RKECluster: secrets")));
    lab.delete(CLUSTER, "prod").await.unwrap();
    assert!(matches!(last().await, Warning(line) if line.contains("has no cluster")));
}
