//! No disk is mistaken for another, deleted while it may be needed, or replaced by a lesser one.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Outcome};
use vmjobs_sim::{Fault, Rule};

use super::world::{Cloud, DEBIAN, UBUNTU, VM};

const KEY: &str = "projects/keys/locations/us/keyRings/ring/cryptoKeys/disks";

/// Makes a disk as its owner would, and gives an entry that attaches it.
fn disk(cloud: &Cloud, name: &str, mut fields: Value, mut entry: Value) -> Value {
    (fields["name"], fields["sourceImage"]) = (name.into(), DEBIAN.into());
    cloud.sim.call("POST", "beta", "disks", fields).unwrap();
    entry["source"] = find(cloud, name).unwrap()["selfLink"].clone();
    entry["autoDelete"] = true.into();
    entry
}

fn find(cloud: &Cloud, name: &str) -> Option<Value> {
    cloud.sim.all("disks").into_iter().find(|disk| disk["name"] == name)
}

fn attached(cloud: &Cloud, position: usize) -> Value {
    find(cloud, cloud.instance()["disks"][position]["source"].as_str().unwrap().rsplit('/').next().unwrap())
        .unwrap()
}

fn attach(cloud: &Cloud, vm: &str, entry: &Value) {
    cloud.sim.call("POST", "v1", &format!("instances/{vm}/attachDisk"), entry.clone()).unwrap();
}

async fn booting_from(fields: Value) -> Cloud {
    let cloud = Cloud::empty().await;
    let entry = disk(&cloud, "system", fields, json!({"boot": true}));
    cloud.sim.add_instance(VM, json!({"disks": [entry]})).unwrap();
    cloud
}

/// The names in `destroys`, and those in `spared`.
fn fates(outcome: &Outcome) -> [Vec<&str>; 2] {
    let spared = outcome.spared.iter().map(|spared| spared.thing.name.as_str());
    [outcome.destroys.iter().map(|thing| thing.name.as_str()).collect(), spared.collect()]
}

fn snapshot() -> Value {
    json!({"params": {"snapshot": "before"}})
}

fn tuned() -> Value {
    json!({
        "type": "pd-extreme", "provisionedIops": "10000", "labels": {"owner": "ann"},
        "resourcePolicies": ["projects/sim-project/regions/us-central1/resourcePolicies/nightly"],
        "diskEncryptionKey": {"kmsKeyName": KEY},
    })
}

#[track_caller]
fn assert_has_settings_of(new: &Value, old: &Value) {
    assert_ne!(new["id"], old["id"]);
    for kept in
        ["/type", "/provisionedIops", "/labels/owner", "/resourcePolicies/0", "/diskEncryptionKey/kmsKeyName"]
    {
        assert_eq!(new.pointer(kept), Some(old.pointer(kept).unwrap()), "{kept}");
    }
}

#[tokio::test]
async fn a_disk_that_is_called_by_another_of_its_names_is_refused() {
    let cloud = booting_from(json!({})).await;
    attach(&cloud, VM, &disk(&cloud, "logs", json!({}), json!({"deviceName": "sdb"})));
    for (spec, slot) in [
        (json!({"disks": {"logs": {"size": "20GiB"}}}), "`sdb`"),
        (json!({"disks": {"logs": null}}), "`sdb`"),
        (json!({"gce": {"disks": {"logs": {"auto_delete": false}}}}), "`sdb`"),
        (json!({"gce": {"disks": {"x": {"source": "logs", "auto_delete": false}}}}), "`sdb`"),
        (json!({"disks": {"system": {"size": "20GiB"}}}), "`boot`"),
        (json!({"disks": {"persistent-disk-0": null}}), "`boot`"),
    ] {
        let refusal = cloud.update(spec).await.failure();
        assert!(refusal.code == Code::InvalidSpec && refusal.message.contains(slot), "{refusal}");
    }
    assert_eq!(cloud.writes(), []);
    cloud
        .update(json!({"disks": {"sdb": null}, "gce": {"disks": {"x": {"source": "logs"}}}}))
        .await
        .success();
    assert_eq!(cloud.instance()["disks"][1]["deviceName"], "x");
}

#[tokio::test]
async fn boot_is_refused_where_a_data_disk_has_that_device_name() {
    let cloud = booting_from(json!({})).await;
    attach(&cloud, VM, &disk(&cloud, "logs", json!({}), json!({"deviceName": "boot"})));
    let refusal = cloud.update(json!({"disks": {"boot": {"size": "20GiB"}}})).await.failure();
    assert!(refusal.message.contains("the boot disk, or logs"), "{refusal}");
    assert!(!cloud.update(cloud.read().await.state.unwrap()).await.success().changed);
}

#[tokio::test]
async fn no_job_waits_for_a_disk_that_has_failed() {
    let cloud = booting_from(json!({})).await;
    disk(&cloud, "logs", json!({}), json!({}));
    cloud.sim.set_disk_status("logs", "FAILED");
    cloud.sim.set_disk_status("system", "UNAVAILABLE");
    for (action, fields) in [
        ("update", json!({"spec": {"gce": {"disks": {"data": {"source": "logs"}}}}})),
        ("update", json!({"spec": {"disks": {"boot": {"size": "20GiB"}}}})),
        ("snapshot", snapshot()),
    ] {
        assert_eq!(cloud.run(action, fields).await.failure().code, Code::InvalidState);
    }
    assert_eq!(cloud.writes(), []);
}

#[tokio::test]
async fn a_new_disk_has_the_key_and_settings_of_the_one_that_it_replaces() {
    let cloud = booting_from(tuned()).await.after("snapshot", snapshot()).await;
    for (action, fields) in [("rollback", snapshot()), ("rebuild", json!({"spec": {"image": UBUNTU}}))] {
        let old = attached(&cloud, 0);
        let outcome = cloud.run(action, fields).await.success();
        assert_eq!(fates(&outcome), [vec![old["name"].as_str().unwrap()], vec![]]);
        assert_has_settings_of(&attached(&cloud, 0), &old);
        assert_eq!(cloud.sim.all("disks").len(), 1);
    }
}

#[tokio::test]
async fn a_disk_whose_settings_cannot_be_carried_over_is_not_replaced() {
    let rebuild = json!({"spec": {"image": UBUNTU}});
    for (disk, job, word) in [
        (json!({"diskEncryptionKey": {"rawKey": "a2V5"}}), rebuild.clone(), "customer-supplied"),
        (json!({"asyncPrimaryDisk": {"disk": "other"}}), rebuild.clone(), "replication"),
        (
            tuned(),
            json!({"spec": {"image": UBUNTU, "disks": {"boot": {"storage": "pd-ssd"}}}}),
            "provisioned",
        ),
    ] {
        let cloud = booting_from(disk).await;
        let refusal = cloud.run("rebuild", job).await.failure();
        assert!(refusal.code == Code::Unsupported && refusal.message.contains(word), "{refusal}");
        assert_eq!(cloud.writes(), []);
    }

    let cloud = Cloud::running().await.after("snapshot", snapshot()).await;
    cloud.sim.grant_on_disk(VM, "user:ann@example.com");
    for (action, fields) in [("rebuild", rebuild.clone()), ("rollback", snapshot())] {
        assert!(cloud.run(action, fields).await.failure().message.contains("IAM policy"));
    }

    let cloud = Cloud::running().await;
    let mut regional = cloud.instance();
    regional["disks"][0]["source"] = "projects/sim-project/regions/us-central1/disks/web-1".into();
    cloud.sim.controls.faults.add(Rule::new(Fault::error(200, regional.to_string())).path("/instances/"));
    assert!(cloud.run("rebuild", rebuild).await.failure().message.contains("not in the zone"));
    assert_eq!(cloud.writes(), []);
}

#[tokio::test]
async fn no_clone_takes_a_disk_out_from_under_its_key() {
    let cloud = booting_from(tuned()).await;
    let refusal = cloud.run("clone", json!({"vm": "copy", "params": {"from": VM}})).await.failure();
    assert_eq!((refusal.code, cloud.writes()), (Code::Unsupported, vec![]));

    let mut regional = cloud.instance();
    regional["disks"][0]["source"] = "projects/sim-project/regions/us-central1/disks/system".into();
    regional["disks"][0]["diskEncryptionKey"] = json!({"kmsKeyName": KEY});
    cloud
        .sim
        .controls
        .faults
        .add(Rule::new(Fault::error(200, regional.to_string())).path("/instances/web-1"));
    let refusal = cloud.run("clone", json!({"vm": "copy", "params": {"from": VM}})).await.failure();
    assert_eq!((refusal.code, cloud.writes()), (Code::Unsupported, vec![]));
}

#[tokio::test]
async fn an_instance_that_starts_only_with_its_owners_key_is_stopped_only_for_good() {
    let cloud = booting_from(json!({"diskEncryptionKey": {"rawKey": "a2V5"}})).await;
    for (action, fields) in [
        ("reboot", json!({})),
        ("pause", json!({})),
        ("snapshot", snapshot()),
        ("update", json!({"spec": {"memory": "4GiB"}, "disruption": "restart"})),
    ] {
        assert!(cloud.run(action, fields).await.failure().message.contains("customer-supplied"), "{action}");
    }
    assert_eq!(cloud.writes(), []);
    cloud.run("stop", json!({})).await.success();
}

#[tokio::test]
async fn a_rollback_restores_a_detached_disk_and_spares_one_that_has_taken_its_place() {
    let (cloud, data) = (Cloud::running().await, json!({"deviceName": "data"}));
    attach(&cloud, VM, &disk(&cloud, "first", tuned(), data.clone()));
    let cloud = cloud.after("snapshot", snapshot()).await;
    cloud.update(json!({"disks": {"data": null}})).await.success();
    attach(&cloud, VM, &disk(&cloud, "second", json!({}), data));

    assert_eq!(fates(&cloud.run("rollback", snapshot()).await.success()), [[VM], ["second"]]);
    assert_has_settings_of(&attached(&cloud, 1), &find(&cloud, "first").unwrap());
    assert_eq!(find(&cloud, "second").unwrap()["users"], json!([]));

    // What one rollback made, the next may delete.
    assert_eq!(fates(&cloud.run("rollback", snapshot()).await.success()).map(|names| names.len()), [2, 0]);
}

#[tokio::test]
async fn a_disk_that_another_instance_uses_outlives_a_delete_and_a_rollback() {
    for (action, fields, destroyed, spared) in [
        ("delete", json!({"params": {"force": true}}), vec![VM, "system"], vec!["shared", "before"]),
        ("rollback", snapshot(), vec!["system"], vec!["shared"]),
    ] {
        let cloud = booting_from(json!({})).await;
        cloud.sim.add_instance("other", json!({})).unwrap();
        let shared = disk(&cloud, "shared", json!({"multiWriter": true}), json!({"deviceName": "data"}));
        [VM, "other"].into_iter().for_each(|vm| attach(&cloud, vm, &shared));
        let cloud = cloud.after("snapshot", snapshot()).await;

        let mut dry = fields.clone();
        dry["dry_run"] = true.into();
        for fields in [dry, fields] {
            assert_eq!(
                fates(&cloud.run(action, fields).await.success()),
                [destroyed.clone(), spared.clone()]
            );
        }
        assert!(find(&cloud, "shared").is_some() && find(&cloud, "system").is_none());
    }
}

#[tokio::test]
async fn a_rebuild_does_not_claim_to_have_deleted_a_disk_that_is_still_there() {
    let cloud = Cloud::running().await;
    cloud.sim.controls.faults.add(Rule::new(Fault::NoEffect).method("DELETE"));
    let ended = cloud.run("rebuild", json!({"spec": {"image": UBUNTU}})).await;
    assert_eq!(ended.outcome.destroys, []);
    assert_eq!(ended.failure().code, Code::NotApplied);
}

#[tokio::test]
async fn a_job_that_fails_removes_what_it_made_and_never_used() {
    let cloud = Cloud::running().await.after("snapshot", snapshot()).await;
    let data = |size| json!({"spec": {"disks": {"data": {"size": size}}, "memory": "4GiB"}, "disruption": "restart"});
    for (action, fields, failing, disks) in [
        ("clone", json!({"vm": "copy", "params": {"from": VM}}), "create", 1),
        ("rebuild", json!({"spec": {"image": UBUNTU}}), "update", 1),
        ("rollback", snapshot(), "stop", 1),
        ("update", data("5GiB"), "attachDisk", 1),
        ("update", data("6GiB"), "setMachineType", 2),
    ] {
        cloud.sim.controls.tasks.hold_next_of(failing).fail("QUOTA_EXCEEDED: no room");
        let ended = cloud.run(action, fields).await;
        assert_eq!(ended.outcome.warnings, [""; 0], "{failing}");
        assert!(ended.failure().message.contains("no room"), "{failing}");
        assert_eq!(
            (cloud.sim.all("disks").len(), cloud.sim.all("machineImages").len()),
            (disks, 0),
            "{failing}"
        );
        assert_eq!(cloud.instance()["status"], "RUNNING");
    }

    // Nor does it matter if the instance then fails to start again.
    for failing in ["update", "start"] {
        cloud.sim.controls.tasks.hold_next_of(failing).fail("QUOTA_EXCEEDED: no room");
    }
    cloud.run("rebuild", json!({"spec": {"image": UBUNTU}})).await.failure();
    assert_eq!(cloud.sim.all("disks").len(), 2);
}
