//! The changes that only the driver can stop.

use serde_json::{Value, json};
use vmjobs_schemas::Code::{DisruptionNotAllowed, InvalidState, NotFound, PreconditionFailed, UnsafeChange};
use vmjobs_schemas::{Outcome, Status, ThingKind};
use vmjobs_sim::rancher::{CLUSTER, Release, VSPHERE_CONFIG};

use super::{config, disruptive, edit_pools, forced, new_workers, pools};
use crate::kube::lab::Lab;

fn etcd(quantity: u32) -> Value {
    json!({"quantity": quantity, "etcd_role": true, "machine_config": config("small")})
}

#[tokio::test]
async fn removing_or_replacing_machines_needs_permission() {
    let lab = Lab::rancher(None).await;
    lab.succeeds(disruptive("other", new_workers(1))).await;
    for spec in
        [json!({"quantity": 1}), json!({"quantity": null}), json!({"machine_config": config("large")})]
    {
        lab.refuses(json!({"action": "update", "spec": spec}), DisruptionNotAllowed, "disruption: restart")
            .await;
    }
    for force in [false, true] {
        let delete = json!({"action": "delete", "params": {"force": force}});
        lab.refuses(delete, DisruptionNotAllowed, "disruption: restart").await;
    }
    assert!(
        !lab.update(json!({"quantity": 3, "labels": {"a": "b"}, "drain_before_delete": true}))
            .await
            .disruptive
    );
    assert!(lab.succeeds(disruptive("workers", json!({"quantity": 0}))).await.disruptive);
    assert!(lab.succeeds(json!({"action": "delete"})).await.changed, "an empty pool has nothing to lose");
}

#[tokio::test]
async fn machines_are_listed_by_name_unless_cluster_api_chooses_them() {
    let lab = Lab::rancher(None).await;
    lab.succeeds(disruptive("other", new_workers(1))).await;
    lab.create(VSPHERE_CONFIG, json!({"metadata": {"name": "twin"}, "cpuCount": "2"})).await.unwrap();
    let workers = async || {
        let machines = lab.list(Release::default().machine()).await;
        let names = machines.iter().map(|machine| machine["metadata"]["name"].as_str().unwrap().to_owned());
        Vec::from_iter(names.filter(|name| name.starts_with("prod-workers-")))
    };
    let machines = |outcome: &Outcome| {
        let things = outcome.destroys.iter().filter(|thing| thing.kind == ThingKind::Machine);
        Vec::from_iter(things.map(|thing| thing.name.clone()))
    };
    let change = async |spec| machines(&lab.succeeds(disruptive("workers", spec)).await);

    assert!(change(json!({"quantity": 4, "machine_config": config("twin")})).await.is_empty());
    let chosen = [1, 2].map(|number| format!("prod/workers/* ({number} of 2, chosen by Cluster API)"));
    assert_eq!(change(json!({"quantity": 2})).await, chosen);
    assert_eq!(workers().await, change(json!({"machine_config": config("large")})).await);

    let last = workers().await;
    let deleted = lab.succeeds(json!({"action": "delete", "disruption": "restart"})).await;
    assert_eq!((deleted.destroys[0].to_string(), machines(&deleted)), ("pool prod/workers".to_owned(), last));
}

#[tokio::test]
async fn the_last_machine_of_a_role_stays_even_with_force() {
    let lab = Lab::rancher(None).await;
    lab.refuses(forced("workers", json!({"quantity": 0})), UnsafeChange, "worker_role").await;
    lab.refuses(forced("control", json!({"quantity": 0})), UnsafeChange, "etcd_role").await;
    lab.succeeds(disruptive("etcd", etcd(3))).await;
    let delete = json!({"pool": "prod/control", "action": "delete", "params": {"force": true}});
    lab.refuses(delete, UnsafeChange, "control_plane_role").await;
}

#[tokio::test]
async fn two_jobs_cannot_each_remove_not_the_last_pool() {
    let lab = Lab::rancher(None).await;
    lab.succeeds(disruptive("other", new_workers(1))).await;
    let delete = |pool: &str| lab.run(json!({"pool": pool, "action": "delete", "disruption": "restart"}));
    let (first, second) = tokio::join!(delete("prod/workers"), delete("prod/other"));
    let (won, lost) = if first.status == Status::Succeeded { (first, second) } else { (second, first) };
    assert!(won.success().changed);
    assert_eq!(lost.failure().code, UnsafeChange);
}

#[tokio::test]
async fn etcd_shrinks_by_one_member_and_to_a_weak_size_only_with_force() {
    let lab = Lab::rancher(None).await;
    lab.refuses(disruptive("control", json!({"quantity": 2})), UnsafeChange, "params.force").await;
    lab.succeeds(disruptive("control", json!({"quantity": 5}))).await;
    lab.refuses(forced("control", json!({"quantity": 3})), UnsafeChange, "one at a time").await;
    lab.refuses(disruptive("control", json!({"quantity": 4})), UnsafeChange, "params.force").await;
    lab.succeeds(forced("control", json!({"quantity": 4}))).await;
    lab.succeeds(disruptive("control", json!({"quantity": 3}))).await;
}

#[tokio::test]
async fn etcd_does_not_shrink_while_another_member_is_leaving() {
    let lab = Lab::rancher(None).await;
    lab.succeeds(disruptive("etcd", etcd(2))).await;
    let leaving = lab.controls.tasks.hold_next_of("remove_machine");
    lab.succeeds(forced("etcd", json!({"quantity": 1}))).await;
    lab.refuses(forced("control", json!({"quantity": 2})), UnsafeChange, "`etcd` has not settled").await;
    leaving.finish();
    lab.settle().await;

    lab.freeze(true).await;
    lab.succeeds(forced("control", json!({"quantity": 2}))).await;
    lab.refuses(forced("etcd", json!({"quantity": 0})), UnsafeChange, "`control` has not settled").await;
}

#[tokio::test]
async fn etcd_keeps_its_ready_members_while_others_are_not_ready() {
    let lab = Lab::rancher(None).await;
    let _stuck = [(); 2].map(|()| lab.controls.tasks.hold_next_of("add_machine"));
    lab.succeeds(disruptive("etcd", etcd(2))).await;
    lab.refuses(forced("control", json!({"quantity": 2})), UnsafeChange, "only 2 of 4").await;
    lab.succeeds(forced("etcd", json!({"quantity": 1}))).await;
}

#[tokio::test]
async fn a_rollout_may_not_take_most_of_etcd_down_at_once() {
    let lab = Lab::rancher(None).await;
    let down = |share: Value| forced("control", json!({"rolling_update": {"max_unavailable": share}}));
    lab.refuses(down(2.into()), UnsafeChange, "2 of 3").await;
    lab.refuses(down("100%".into()), UnsafeChange, "3 of 3").await;
    lab.succeeds(down("50%".into())).await;
    lab.succeeds(disruptive("control", json!({"machine_config": config("large")}))).await;
}

#[tokio::test]
async fn a_pool_drains_its_nodes_unless_a_job_says_otherwise() {
    let lab = Lab::rancher(None).await;
    let drains = async |pool: &str, spec| {
        lab.succeeds(disruptive(pool, spec)).await;
        let stored = pools(&lab).await;
        stored.as_array().unwrap().iter().any(|it| it["name"] == pool && it["drainBeforeDelete"] == true)
    };
    assert!(drains("new", new_workers(0)).await);
    let mut undrained = new_workers(0);
    undrained["drain_before_delete"] = false.into();
    assert!(!drains("hasty", undrained).await);
    assert!(!drains("hasty", json!({"quantity": 1})).await);
    assert!(drains("hasty", json!({"drain_before_delete": null})).await);
}

#[tokio::test]
async fn a_delete_succeeds_only_where_the_pool_is_shown_to_be_absent() {
    let lab = Lab::rancher(None).await;
    let delete = |pool: &str| json!({"pool": pool, "action": "delete", "disruption": "restart"});
    for absent in ["prod/gone", "gone/workers"] {
        assert!(!lab.succeeds(delete(absent)).await.changed);
    }

    let uid = lab.succeeds(json!({"action": "read"})).await.resource.unwrap().uid;
    for misspelt in ["prod/wrokers", "prdo/workers"] {
        let job = json!({"pool": misspelt, "action": "delete", "expect": {"uid": uid}});
        lab.refuses(job, PreconditionFailed, "as prod/workers").await;
    }

    edit_pools(&lab, |pools| pools[1]["displayName"] = "web".into()).await;
    lab.patch(CLUSTER, "prod/status", json!({"status": {"clusterName": "c-m-abc123"}})).await.unwrap();
    for shown in ["prod/web", "c-m-abc123/workers"] {
        lab.refuses(delete(shown), NotFound, "as prod/workers").await;
    }

    edit_pools(&lab, |pools| {
        pools[0]["machineConfigRef"]["name"] = "gone".into();
        pools.as_array_mut().unwrap().pop();
    })
    .await;
    lab.refuses(delete("prod/workers"), InvalidState, "not removed its machines; RKECluster").await;

    lab.delete(CLUSTER, "prod").await.unwrap();
    lab.refuses(delete("prod/workers"), NotFound, "has no cluster at all").await;
    lab.deny("get", "clusters").await.unwrap();
    lab.refuses(delete("prod/workers"), vmjobs_schemas::Code::PermissionDenied, "cannot get").await;
}

#[tokio::test]
async fn ending_a_pause_is_the_replacement_that_it_held() {
    for release in [Release::V2_13, Release::V2_15] {
        let lab = Lab::rancher_of(None, release).await;
        let resume = json!({"action": "update", "spec": {"paused": false}});
        lab.update(json!({"paused": true})).await;
        assert!(!lab.succeeds(resume.clone()).await.disruptive, "nothing was held");

        let held = json!({"paused": true, "machine_config": config("large")});
        let named = lab.succeeds(disruptive("workers", held.clone())).await.destroys;
        lab.refuses(resume, DisruptionNotAllowed, "resume replacing machines").await;
        assert_eq!(lab.succeeds(disruptive("workers", json!({"paused": false}))).await.destroys, named);

        lab.succeeds(disruptive("control", held)).await;
        lab.freeze(true).await;
        let down = json!({"status": {"readyReplicas": 1}});
        lab.patch(release.deployment(), "prod-control/status", down).await.unwrap();
        lab.refuses(forced("control", json!({"paused": false})), UnsafeChange, "only 1 of 3").await;
    }
}

#[tokio::test]
async fn a_role_label_that_somebody_else_set_counts() {
    let lab = Lab::rancher(None).await;
    lab.succeeds(disruptive("other", new_workers(1))).await;
    edit_pools(&lab, |pools| pools[2]["labels"] = json!({"rke.cattle.io/worker-role": "false"})).await;
    lab.refuses(forced("workers", json!({"quantity": 0})), UnsafeChange, "worker_role").await;
}

#[tokio::test]
async fn a_job_for_one_pool_does_not_reach_a_later_one_of_its_name() {
    let lab = Lab::rancher(None).await;
    lab.succeeds(disruptive("other", new_workers(1))).await;
    let delete =
        |uid: &Option<String>| json!({"action": "delete", "disruption": "restart", "expect": {"uid": uid}});
    let mut uid = lab.succeeds(json!({"action": "read"})).await.resource.unwrap().uid;
    for _ in 0..2 {
        lab.succeeds(delete(&uid)).await;
        let later = lab.succeeds(disruptive("workers", new_workers(1))).await.resource.unwrap().uid;
        lab.refuses(delete(&uid), PreconditionFailed, "expect.uid").await;
        uid = lab.update(json!({"annotations": null})).await.resource.unwrap().uid;
        assert_eq!(uid, later);
    }

    let _stuck = lab.controls.tasks.hold_next_of("remove_machine");
    let mut waits = delete(&uid);
    waits["params"] = json!({"wait_for": "ready", "timeout": "200ms"});
    for _ in 0..2 {
        lab.fails(waits.clone(), vmjobs_schemas::Code::Timeout, "machines still there: 1").await;
    }
}
