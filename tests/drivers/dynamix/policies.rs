//! Platform 4.6, which makes no disk without a storage policy.

use serde_json::{Value, json};
use vmjobs_engine::Finding;
use vmjobs_schemas::Code;
use vmjobs_sim::dynamix::Options;
use vmjobs_tests::conformance::World;

use super::world::{Cloud, VM};

async fn on_4_6() -> Cloud {
    Cloud::with(Options { platform_4_6: true, ..Options::default() }).await
}

fn new(block: Value) -> Value {
    json!({"spec": {"cpu": {"cores": 1}, "memory": "1GiB", "image": "1", "dynamix": block}})
}

fn policies(cloud: &Cloud, name: &str) -> Value {
    let disks = cloud.sim.compute(name).unwrap()["disks"].take();
    disks.as_array().unwrap().iter().map(|disk| disk["storage_policy_id"].clone()).collect()
}

#[tokio::test]
async fn a_new_compute_needs_an_enabled_policy_from_its_job_or_its_target() {
    let mut cloud = on_4_6().await;
    for block in [json!({}), json!({"storage_policy_id": 92})] {
        let refusal = cloud.run("create", new(block)).await.failure();
        assert!(refusal.message.ends_with("90 (standard), 91 (fast)"), "{refusal}");
    }
    assert_eq!(cloud.sim.controls.requests.writes(), []);
    let findings = cloud.platform().check().await;
    assert!(
        matches!(&findings[..], [.., Finding::Good(version), Finding::Warning(_)] if version.contains("4.6")),
        "{findings:?}"
    );

    cloud.settings["storage_policy_id"] = 90.into();
    assert!(cloud.platform().check().await.iter().all(|finding| matches!(finding, Finding::Good(_))));
    cloud.run("create", new(json!({}))).await.success();
    assert_eq!(policies(&cloud, VM), json!([90]));
}

#[tokio::test]
async fn later_disks_get_the_policy_of_the_boot_disk() {
    let mut cloud = on_4_6().await;
    cloud.settings["storage_policy_id"] = 90.into();
    cloud.run("create", new(json!({"storage_policy_id": 91}))).await.success();
    cloud.update(json!({"disks": {"logs": {"size": "1GiB"}}})).await.success();
    cloud.run("rebuild", json!({"spec": {"image": "2"}})).await.success();
    let copy = cloud.run("clone", json!({"vm": "copy", "params": {"from": VM}})).await.success();
    assert_eq!(copy.state.unwrap()["dynamix"]["storage_policy_id"], 91);
    assert_eq!(policies(&cloud, VM), json!([91, 91]));
    assert_eq!(
        cloud.update(json!({"dynamix": {"storage_policy_id": 90}})).await.failure().code,
        Code::Unsupported
    );
}

#[tokio::test]
async fn an_earlier_platform_is_sent_no_policy_and_a_job_that_gives_one_is_refused() {
    let mut cloud = Cloud::empty().await;
    cloud.settings["storage_policy_id"] = 90.into();
    assert_eq!(
        cloud.run("create", new(json!({"storage_policy_id": 90}))).await.failure().code,
        Code::Unsupported
    );
    cloud.run("create", new(json!({}))).await.success();
    assert!(!cloud.bodies("kvmx86/create")[0].contains("storage_policy_id"));
}
