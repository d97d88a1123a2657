//! Labels, taints and draining, which Rancher passes to the machines that a pool has.

use serde_json::json;
use vmjobs_schemas::Code::{DisruptionNotAllowed, InvalidSpec, Timeout, UnsafeChange, Unsupported};
use vmjobs_sim::rancher::Release;

use super::{config, disruptive, edit_pools, forced, new_workers, waiting};
use crate::kube::lab::Lab;

#[tokio::test]
async fn a_label_restarts_every_node_with_permission_and_is_waited_for() {
    let label = |value: &str| json!({"machine_labels": {"tier": value}});
    for release in [Release::V2_12, Release::V2_15] {
        let lab = Lab::rancher_of(None, release).await;
        lab.refuses(json!({"action": "update", "spec": label("a")}), DisruptionNotAllowed, "every node")
            .await;
        let outcome = lab.succeeds(waiting("workers", label("a"), "60s")).await;
        assert!(outcome.disruptive && outcome.destroys.is_empty());
        assert_eq!(lab.happened(), ["update", "restart_node", "restart_node"]);
    }
    for (task, words) in [("plan", "has not taken it up"), ("restart_node", "waiting for plan to be applied")]
    {
        let lab = Lab::rancher(None).await;
        let _slow = lab.controls.tasks.hold_next_of(task);
        lab.fails(waiting("workers", label("a"), "200ms"), Timeout, words).await;
    }
}

#[tokio::test]
async fn what_reaches_only_new_nodes_needs_new_nodes_or_force() {
    let lab = Lab::rancher(None).await;
    lab.succeeds(disruptive("workers", json!({"machine_labels": {"tier": "a"}}))).await;
    let (taints, unlabel) = (json!([{"key": "a"}, {"key": "b"}]), json!({"machine_labels": {"tier": null}}));
    lab.refuses(disruptive("workers", json!({"taints": taints})), Unsupported, "only when it joins").await;
    lab.refuses(disruptive("workers", unlabel.clone()), Unsupported, "machine_labels.tier").await;
    assert!(lab.succeeds(forced("workers", unlabel)).await.disruptive);

    let replace = json!({"taints": taints, "machine_config": config("large")});
    assert_eq!(lab.succeeds(waiting("workers", replace, "60s")).await.destroys.len(), 2);

    lab.succeeds(disruptive("empty", new_workers(0))).await;
    let first = json!({"pool": "prod/empty", "action": "update", "spec": {"taints": taints, "quantity": 1}});
    assert!(!lab.succeeds(first).await.disruptive);
}

#[tokio::test]
async fn a_label_that_would_break_a_node_or_change_its_role_is_refused() {
    let lab = Lab::rancher(None).await;
    let label = |key: &str, value: &str| json!({"machine_labels": {key: value}});
    for (key, code, words) in [
        ("node-role.kubernetes.io/infra", InvalidSpec, "kubelet"),
        ("kubernetes.io/role", InvalidSpec, "kubelet"),
        ("a.k8s.io/b", InvalidSpec, "kubelet"),
        ("rke.cattle.io/etcd-role", InvalidSpec, "role and owner"),
        ("cluster.x-k8s.io/deployment-name", InvalidSpec, "role and owner"),
        ("cattle.io/os", Unsupported, "another system"),
    ] {
        lab.refuses(forced("control", label(key, "false")), code, words).await;
    }
    for key in
        ["topology.kubernetes.io/zone", "a.node.kubernetes.io/b", "node.cluster.x-k8s.io/a", "notk8s.io/a"]
    {
        lab.succeeds(disruptive("workers", label(key, "a"))).await;
    }

    edit_pools(&lab, |pools| pools[0]["labels"] = json!({"node-role.kubernetes.io/infra": "true"})).await;
    lab.fails(waiting("control", json!({}), "200ms"), Timeout, "waiting for probes: kubelet").await;
    lab.succeeds(waiting("control", json!({"machine_labels": null}), "60s")).await;
}

#[tokio::test]
async fn machines_are_not_replaced_undrained_by_a_job_that_asks_for_draining() {
    let drain = json!({"drain_before_delete": true, "drain_before_delete_timeout": "10m"});
    let mut both = drain.clone();
    both["machine_config"] = config("large");
    for release in [Release::V2_13, Release::V2_15] {
        let lab = Lab::rancher_of(None, release).await;
        if release == Release::V2_13 {
            lab.refuses(disruptive("workers", both.clone()), UnsafeChange, "drain settings").await;
            lab.succeeds(waiting("workers", drain.clone(), "60s")).await;
        }
        let _leaving = lab.controls.tasks.hold_next_of("remove_machine");
        lab.succeeds(disruptive("workers", both.clone())).await;
        let machines = lab.list(release.machine()).await;
        let leaving = machines.iter().find(|it| it["metadata"]["deletionTimestamp"].is_string()).unwrap();
        assert!(
            leaving["metadata"]["annotations"]["machine.cluster.x-k8s.io/exclude-node-draining"].is_null()
        );
    }
}
