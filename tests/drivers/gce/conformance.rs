//! Every write of every action, broken in every way. Thanks to request ids, none may end in doubt.

use serde_json::{Value, json};
use vmjobs_tests::conformance::check;

use super::world::{Cloud, DEBIAN, UBUNTU, job};

/// As `prefix` would have named it, so that `keep` prunes it.
const OLD: &str = "nightly-20260101-020000-1a2b";

async fn update(before: Value, spec: Value) {
    let arrange = async || {
        Cloud::running().await.after("update", json!({"spec": before, "disruption": "restart"})).await
    };
    check(&job("update", json!({"spec": spec, "disruption": "restart"})), arrange).await;
}

async fn with_two_disks_and_a_snapshot() -> Cloud {
    let cloud =
        Cloud::running().await.after("update", json!({"spec": {"disks": {"data": {"size": "20GiB"}}}})).await;
    cloud.after("snapshot", json!({"params": {"snapshot": OLD}})).await
}

#[tokio::test]
async fn create_and_ensure() {
    let spec = json!({"cpu": {"cores": 2}, "memory": "8GiB", "image": DEBIAN, "labels": {"team": "web"}, "power": "stopped"});
    check(&job("create", json!({"spec": spec})), Cloud::empty).await;
    let spec = json!({"cpu": {"cores": 2}, "labels": {"team": "web"}});
    check(&job("ensure", json!({"spec": spec})), Cloud::running).await;
}

#[tokio::test]
async fn clone() {
    let arrange = async || {
        let cloud = Cloud::empty().await;
        cloud.sim.add_instance("template", json!({})).unwrap();
        cloud
    };
    check(
        &job(
            "clone",
            json!({"params": {"from": "template"}, "spec": {"disks": {"boot": {"size": "20GiB"}}}}),
        ),
        arrange,
    )
    .await;
}

#[tokio::test]
async fn live_update() {
    let block = json!({"metadata": {"a": "1"}, "tags": ["web"], "partner_metadata": {"a.example.com": {"k": 1}}, "deletion_protection": true});
    update(json!({}), json!({"description": "shop", "gce": block})).await;
}

#[tokio::test]
async fn update_of_disks() {
    let spec = json!({"disks": {"old": null, "new": {"size": "5GiB"}}, "gce": {"disks": {"boot": {"auto_delete": false}}}});
    update(json!({"disks": {"old": {"size": "5GiB"}}}), spec).await;
}

#[tokio::test]
async fn update_of_a_nic() {
    let nic = |range, tier| json!({"gce": {"nics": {"nic0": {"alias_ip_ranges": [{"ip_cidr_range": range}], "access_config": {"network_tier": tier}}}}});
    update(nic("10.1.0.0/24", "PREMIUM"), nic("10.2.0.0/24", "STANDARD")).await;
}

#[tokio::test]
async fn update_of_the_machine() {
    let block = json!({"machine_type": "n2d-standard-4", "min_cpu_platform": "AMD Milan", "service_account": {"email": "a@b.example"}});
    update(json!({"gce": {"min_cpu_platform": "Intel Ice Lake"}}), json!({"gce": block})).await;
}

#[tokio::test]
async fn update_of_what_else_needs_a_stop() {
    let block = json!({"post_key_revocation_action_type": "SHUTDOWN", "shielded_vm_config": {"enable_secure_boot": true}});
    update(json!({}), json!({"autostart": false, "nics": {"nic0": {"network": "backend"}}, "gce": block}))
        .await;
}

#[tokio::test]
async fn rebuild() {
    check(&job("rebuild", json!({"spec": {"image": UBUNTU, "labels": {"os": "ubuntu"}}})), Cloud::running)
        .await;
}

#[tokio::test]
async fn power_actions_and_delete() {
    check(&job("start", json!({})), async || Cloud::running().await.after("stop", json!({})).await).await;
    check(&job("resume", json!({})), async || Cloud::running().await.after("pause", json!({})).await).await;
    for action in ["stop", "reboot", "reset", "pause"] {
        check(&job(action, json!({})), Cloud::running).await;
    }
    check(&job("delete", json!({"params": {"force": true}})), Cloud::running).await;
}

#[tokio::test]
async fn snapshot_and_delete_snapshot() {
    check(
        &job("snapshot", json!({"params": {"prefix": "nightly-", "keep": 1}})),
        with_two_disks_and_a_snapshot,
    )
    .await;
    check(&job("delete_snapshot", json!({"params": {"snapshot": OLD}})), with_two_disks_and_a_snapshot).await;
}

#[tokio::test]
async fn rollback() {
    check(&job("rollback", json!({"params": {"snapshot": OLD}})), with_two_disks_and_a_snapshot).await;
}

#[tokio::test]
async fn special_hardware() {
    update(json!({"gce": {"resource_policies": ["days"]}}), json!({"gce": super::fields::hardware()})).await;
}
