//! Every write of every action, broken in every way.

use serde_json::{Value, json};
use vmjobs_tests::conformance::{check, check_with_doubt};

use super::world::{Cloud, job};

async fn update(before: Value, spec: Value) {
    let arrange = async || {
        Cloud::running().await.after("update", json!({"spec": before, "disruption": "restart"})).await
    };
    check(&job("update", json!({"spec": spec, "disruption": "restart"})), arrange).await;
}

async fn with_snapshots(labels: &[&str]) -> Cloud {
    let cloud = Cloud::running().await;
    labels.iter().for_each(|label| cloud.call("snapshotCreate", &format!("label={label}")));
    cloud
}

#[tokio::test]
async fn create_and_ensure() {
    let spec = json!({"cpu": {"cores": 2}, "memory": "2GiB", "image": "1", "labels": {"team": "web"}, "power": "running"});
    check(&job("create", json!({"spec": spec})), Cloud::empty).await;
    check(&job("ensure", json!({"spec": spec})), async || Cloud::empty().await.and_vm(false)).await;
}

#[tokio::test]
async fn clone() {
    let arrange = async || {
        let cloud = Cloud::empty().await;
        cloud.sim.add_compute("template", false).unwrap();
        cloud
    };
    check(
        &job(
            "clone",
            json!({"params": {"from": "template"}, "spec": {"memory": "1GiB", "power": "running"}}),
        ),
        arrange,
    )
    .await;
}

#[tokio::test]
async fn update_of_names_and_tags() {
    let spec = json!({"description": "shop", "autostart": true, "labels": {"tier": "2"}, "dynamix": {"name": "renamed", "pin_to_stack": true}});
    update(json!({"labels": {"tier": "1"}}), spec).await;
}

#[tokio::test]
async fn update_of_rules_and_access() {
    let rule =
        |key| json!([{"topology": "node", "policy": "REQUIRED", "mode": "NE", "key": key, "value": "1"}]);
    let user = |name, right| json!({"username": name, "access_type": right});
    let before = json!({"affinity_rules": rule("a"), "user_access": [user("ops", "R"), user("audit", "R")]});
    let after = json!({"affinity_label": "web", "affinity_rules": [], "anti_affinity_rules": rule("b"), "user_access": [user("ops", "RCX")]});
    update(json!({"dynamix": before}), json!({"dynamix": after})).await;
}

#[tokio::test]
async fn update_of_disks() {
    let spec = json!({"disks": {"boot": {"size": "20GiB"}, "logs": {"size": "5GiB"}}, "dynamix": {"extra_disks": [71]}});
    update(json!({"dynamix": {"extra_disks": [70]}}), spec).await;
}

#[tokio::test]
async fn update_of_networks() {
    let vins = |id| json!({"net_type": "VINS", "net_id": id});
    let forward = |port| json!([{"public_port_start": port, "proto": "tcp"}]);
    let before = json!({"networks": [vins(20), vins(22)], "port_forwarding": forward(80)});
    let after = json!({"networks": [vins(20), vins(21), vins(21)], "port_forwarding": forward(443)});
    update(json!({"dynamix": before}), json!({"dynamix": after})).await;
}

#[tokio::test]
async fn update_that_needs_a_stop() {
    let block = json!({"rg_id": 11, "chipset": "Q35", "pci_devices": [60]});
    let (id, spec) =
        (Cloud::running().await.compute()["id"].take(), json!({"cpu": {"cores": 1}, "dynamix": block}));
    check(&job("update", json!({"vm": id, "spec": spec, "disruption": "restart"})), Cloud::running).await;
}

#[tokio::test]
async fn update_of_the_cd_and_custom_fields() {
    let block = |cd, key: &str| json!({"dynamix": {"cd": {"cdrom_id": cd}, "custom_fields": {key: 1}}});
    update(block(50, "a"), block(51, "b")).await;
}

#[tokio::test]
async fn disabling() {
    update(json!({}), json!({"dynamix": {"enabled": false}})).await;
}

#[tokio::test]
async fn rebuild() {
    check(&job("rebuild", json!({"spec": {"image": "2", "labels": {"os": "ubuntu"}}})), Cloud::running).await;
}

#[tokio::test]
async fn rebuild_from_the_same_image() {
    check_with_doubt(&job("rebuild", json!({"spec": {"image": "1"}})), &["redeploy"], Cloud::running).await;
}

#[tokio::test]
async fn delete_and_restore() {
    check(&job("delete", json!({"params": {"force": true}})), Cloud::running).await;
    check(&job("delete", json!({"params": {"force": true, "permanently": true}})), Cloud::running).await;
    let binned = async || Cloud::running().await.after("delete", json!({"params": {"force": true}})).await;
    check(&job("restore", json!({})), binned).await;
}

#[tokio::test]
async fn delete_that_spares_a_disk() {
    let spec = json!({"disks": {"logs": {"size": "1GiB"}}, "dynamix": {"extra_disks": [70]}});
    let arrange = async || Cloud::empty().await.and_vm(false).after("update", json!({"spec": spec})).await;
    check(&job("delete", json!({})), arrange).await;
}

#[tokio::test]
async fn power_actions() {
    check(&job("start", json!({})), async || Cloud::empty().await.and_vm(false)).await;
    check(&job("resume", json!({})), async || Cloud::running().await.after("pause", json!({})).await).await;
    for action in ["stop", "reboot", "pause"] {
        check(&job(action, json!({})), Cloud::running).await;
    }
    check(&job("stop", json!({"params": {"force": true, "timeout": "0s"}})), Cloud::running).await;
    check_with_doubt(&job("reset", json!({})), &["reset"], Cloud::running).await;
}

#[tokio::test]
async fn snapshots() {
    let (older, newer) = ("nightly-20260101-020000-1a2b", "nightly-20260102-020000-1a2b");
    let arrange = async || with_snapshots(&[older, newer]).await;
    check(&job("snapshot", json!({"params": {"prefix": "nightly-", "keep": 2}})), arrange).await;
    check(&job("delete_snapshot", json!({"params": {"snapshot": older}})), arrange).await;
    check_with_doubt(&job("rollback", json!({"params": {"snapshot": older}})), &["roll back"], arrange).await;
}

#[tokio::test]
async fn update_of_limits_and_the_boot_order() {
    update(json!({}), json!({"disks": {"boot": {"iops": 500}}, "boot_order": ["cdrom", "boot"]})).await;
}
