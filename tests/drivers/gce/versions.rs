//! Which version of the API a job writes through, and why.

use serde_json::{Value, json};
use vmjobs_schemas::Code;

use super::world::{Cloud, DEBIAN};

/// Runs an update, and checks that every write of fields went through `version`, and that the result says so.
/// A stop or a start carries none.
async fn assert_uses(cloud: &Cloud, spec: Value, version: &str, because: Option<&str>) {
    let earlier = cloud.writes().len();
    let steps = cloud.update(spec).await.success().steps;
    let note =
        because.map_or_else(|| format!("({version})"), |field| format!("({version}, for gce.{field})"));
    assert!(
        !steps.is_empty()
            && steps
                .iter()
                .all(|step| step.ends_with(&note) || step.starts_with("stop") || step == "start again"),
        "{steps:?}"
    );
    assert!(
        cloud.writes()[earlier..]
            .iter()
            .filter(|write| !write.path.ends_with("/stop") && !write.path.ends_with("/start"))
            .all(|write| write.path.starts_with(&format!("/compute/{version}/")))
    );
}

#[tokio::test]
async fn v1_serves_unless_a_beta_feature_is_changed_in_use_or_removed() {
    let (cloud, field) = (Cloud::running().await, "post_key_revocation_action_type");
    let once_beta = json!({"min_cpu_platform": "Intel Ice Lake", "nics": {"nic0": {"alias_ip_ranges": [{"ip_cidr_range": "/24"}]}}});
    assert_uses(&cloud, json!({"gce": once_beta}), "v1", None).await;
    assert_uses(&cloud, json!({"gce": {field: "SHUTDOWN"}}), "beta", Some(field)).await;
    assert_uses(&cloud, json!({"labels": {"a": "b"}}), "beta", Some(field)).await;
    assert_eq!(
        cloud.read().await.resource.unwrap().details["api"],
        json!({"version": "beta", "because": format!("gce.{field}")})
    );
    assert_uses(&cloud, json!({"gce": {field: null}}), "beta", Some(field)).await;
    assert_uses(&cloud, json!({"labels": {"a": "c"}}), "v1", None).await;
}

#[tokio::test]
async fn a_beta_field_in_a_list_counts_also_when_it_goes_with_its_element() {
    let cloud = Cloud::holding(json!({"networkInterfaces": [{}, {"network": "backend"}]})).await;
    let ranges = |ranges| json!({"gce": {"nics": {"nic1": {"alias_ip_ranges": ranges}}}});
    let (plain, field) = (
        json!({"ip_cidr_range": "10.1.0.0/24"}),
        "nics.*.alias_ip_ranges.*.candidate_subnetwork_range_names",
    );
    assert_uses(
        &cloud,
        ranges(json!([plain, {"ip_cidr_range": "/28", "candidate_subnetwork_range_names": ["a"]}])),
        "beta",
        Some(field),
    )
    .await;
    assert_uses(&cloud, ranges(json!([plain])), "beta", Some(field)).await;
    assert_uses(&cloud, ranges(json!([])), "v1", None).await;
    let shared =
        json!({"disks": {"data": {"size": "10GiB"}}, "gce": {"disks": {"data": {"multi_writer": true}}}});
    assert_uses(&cloud, shared, "beta", Some("disks.*.multi_writer")).await;
}

#[tokio::test]
async fn some_features_depend_on_a_value() {
    let (cloud, field) = (Cloud::running().await, "reservation_affinity.consume_reservation_type");
    let reserving = |kind| json!({"gce": {"reservation_affinity": {"consume_reservation_type": kind}}});
    assert_uses(&cloud, reserving("NO_RESERVATION"), "v1", None).await;
    assert_uses(&cloud, reserving("ANY_RESERVATION_THEN_FAIL"), "beta", Some(field)).await;
    assert_uses(&cloud, reserving("ANY_RESERVATION"), "beta", Some(field)).await;
}

#[tokio::test]
async fn what_beta_shows_unasked_needs_beta_only_to_update() {
    let cloud = Cloud::running().await;
    let secure = json!({"shielded_vm_config": {"enable_secure_boot": true}});
    assert_uses(&cloud, json!({"gce": secure}), "beta", Some("shielded_vm_config")).await;
    assert_uses(&cloud, json!({"description": "x", "gce": secure}), "v1", None).await;
    assert_eq!(cloud.instance()["shieldedVmConfig"]["enableSecureBoot"], true);
    let spec = json!({"image": DEBIAN, "cpu": {"cores": 2}, "memory": "4GiB", "gce": secure});
    assert_eq!(
        cloud.run("create", json!({"vm": "new", "spec": spec})).await.success().steps,
        ["create (v1)"]
    );
    assert_eq!(cloud.sim.instance("new").unwrap()["shieldedVmConfig"]["enableSecureBoot"], true);
}

#[tokio::test]
async fn an_update_of_the_whole_instance_keeps_what_v1_cannot_see() {
    let hidden = json!({"partnerMetadata": {"a.example.com": {"entries": {"k": 1}}}, "advancedMachineFeatures": {"threadsPerCore": 1}});
    let cloud = Cloud::holding(hidden.clone()).await;
    assert_uses(&cloud, json!({"description": "new"}), "beta", Some("partner_metadata")).await;
    for (field, value) in hidden.as_object().unwrap() {
        assert_eq!(cloud.instance()[field], *value);
    }
}

#[tokio::test]
async fn a_job_that_would_write_both_kinds_of_field_is_refused() {
    let tier = json!({"protection_tier": "PROTECTION_TIER_STANDARD"});
    let mixed = json!({"image": DEBIAN, "gce": {"machine_type": "e2-small", "post_key_revocation_action_type": "NOOP", "scheduling": tier}});
    let cloud = Cloud::empty().await;
    let refusal = cloud.run("create", json!({"spec": mixed})).await.failure();
    assert_eq!(refusal.code, Code::Unsupported);
    assert!(
        refusal.message.starts_with("spec.gce.post_key_revocation_action_type:")
            && refusal.message.contains("gce.scheduling.protection_tier")
    );
    assert_eq!(cloud.writes(), []);

    // Separate calls can give an instance both. Then it cannot be sent back whole in either version.
    let cloud = Cloud::holding(json!({"postKeyRevocationActionType": "NOOP"})).await;
    assert_uses(&cloud, json!({"gce": {"scheduling": tier}}), "v1", Some("scheduling.protection_tier")).await;
    assert_eq!(cloud.update(json!({"description": "x"})).await.failure().code, Code::Unsupported);
    assert_uses(&cloud, json!({"autostart": false}), "v1", Some("scheduling.protection_tier")).await;
    assert!(!cloud.update(cloud.read().await.state.unwrap()).await.success().changed);
    assert_eq!(cloud.instance()["scheduling"]["protectionTier"], "PROTECTION_TIER_STANDARD");
}
