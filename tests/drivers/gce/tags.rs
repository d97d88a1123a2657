//! A disk's Resource Manager tags, on which policies may depend, pass to the disk that replaces it.

use serde_json::{Value, json};
use vmjobs_engine::Finding;
use vmjobs_schemas::Code;
use vmjobs_sim::{Fault, Rule, gce::Options};
use vmjobs_tests::conformance::World;

use super::world::{Cloud, DEBIAN, UBUNTU, VM};

fn tags(disk: usize) -> Value {
    json!({"tagKeys/7": format!("tagValues/7{disk}"), "tagKeys/8": "tagValues/80"})
}

fn snapshot() -> Value {
    json!({"params": {"snapshot": "before"}})
}

fn rebuild() -> Value {
    json!({"spec": {"image": UBUNTU}})
}

/// With two tagged disks, and a snapshot.
async fn tagged() -> Cloud {
    let cloud = Cloud::with(Options { page_size: 2, ..Options::default() }).await;
    let disks = [0, 1].map(|disk| {
        let name = format!("disk-{disk}");
        let body =
            json!({"name": name, "sourceImage": DEBIAN, "params": {"resourceManagerTags": tags(disk)}});
        cloud.sim.call("POST", "v1", "disks", body).unwrap();
        let source = format!("zones/us-central1-a/disks/{name}");
        json!({"source": source, "deviceName": format!("sd{disk}"), "boot": disk == 0, "autoDelete": true})
    });
    cloud.sim.add_instance(VM, json!({"disks": disks})).unwrap();
    cloud.after("snapshot", snapshot()).await
}

fn attached_tags(cloud: &Cloud) -> [Value; 2] {
    let instance = cloud.instance();
    [0, 1].map(|disk| {
        cloud
            .sim
            .tags_of_disk(instance["disks"][disk]["source"].as_str().unwrap().rsplit('/').next().unwrap())
    })
}

#[tokio::test]
async fn each_new_disk_gets_the_own_tags_of_the_one_that_it_follows() {
    let cloud = tagged().await.after("update", json!({"spec": {"disks": {"sd1": null}}})).await;
    for (action, fields) in [("rollback", snapshot()), ("rebuild", rebuild()), ("rollback", snapshot())] {
        let steps = cloud.run(action, fields).await.success().steps;
        assert_eq!(attached_tags(&cloud), [tags(0), tags(1)], "{action}");
        assert!(!steps.concat().contains("tags"), "{steps:?}");
    }
}

#[tokio::test]
async fn a_job_that_cannot_pass_the_tags_on_fails_before_the_stop() {
    let cloud = tagged().await;
    cloud.sim.deny("resourcemanager.tagValueBindings.create");
    assert_eq!(cloud.run("rollback", snapshot()).await.failure().code, Code::PermissionDenied);
    assert_eq!(cloud.kinds(), [""; 0]);

    let cloud = tagged().await;
    cloud.sim.controls.faults.add(Rule::new(Fault::error(500, "backend error")).path("/effectiveTags"));
    cloud.run("rebuild", rebuild()).await.failure();
    assert_eq!(cloud.kinds(), [""; 0]);
}

#[tokio::test]
async fn an_account_that_may_not_read_tags_can_roll_back_and_is_told() {
    let cloud = Cloud::running().await.after("snapshot", snapshot()).await;
    cloud.sim.deny("compute.disks.listEffectiveTags");
    let steps = cloud.run("rollback", snapshot()).await.success().steps;
    assert_eq!(steps[0], "make a new disk for boot (v1; the old disk's tags could not be read)");
    let findings = cloud.platform().check().await;
    assert!(matches!(findings.last(), Some(Finding::Warning(text)) if text.contains("tags")), "{findings:?}");
}
