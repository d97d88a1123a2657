//! Properties over seeded random specs and replies.

use fastrand::Rng;
use serde_json::{Value, json};
use vmjobs_schemas::{Job, Status};
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::properties::{PartialSpec, check_updates, corrupt, partial_spec};

use super::world::{Cloud, VM};

fn some_of(rng: &mut Rng, items: impl IntoIterator<Item = Value>) -> Value {
    items.into_iter().filter(|_| rng.bool()).collect()
}

/// A spec that any instance can take.
fn random_spec(rng: &mut Rng) -> PartialSpec {
    let ranges = [
        json!({"ip_cidr_range": "10.1.0.0/24"}),
        json!({"ip_cidr_range": "/28"}),
        json!({"ip_cidr_range": "10.2.0.0/24", "candidate_subnetwork_range_names": ["a"]}),
    ];
    let fields = [
        ("/cpu", false, json!({"cores": 2 * rng.u8(1..3)})),
        ("/memory", false, json!(format!("{}GiB", 4 * rng.u8(1..9)))),
        ("/power", false, json!(rng.choice(["running", "stopped"]))),
        ("/description", true, json!(rng.choice(["", "a&b=c", "ü\n"]))),
        ("/autostart", true, json!(rng.bool())),
        ("/labels/a", true, json!(rng.choice(["", "1", "2"]))),
        ("/labels/b", true, json!("1")),
        ("/disks/logs", true, json!({"size": "2GiB"})),
        ("/nics/nic0/network", false, json!(rng.choice(["default", "backend"]))),
        (
            "/gce/min_cpu_platform",
            true,
            json!(rng.choice(["Intel Ice Lake", "Intel Cascade Lake", "Automatic"])),
        ),
        ("/gce/nics/nic0/alias_ip_ranges", true, some_of(rng, ranges)),
        ("/gce/nics/nic0/access_config", true, json!({"network_tier": rng.choice(["PREMIUM", "STANDARD"])})),
        ("/gce/metadata/a", true, json!(rng.choice(["", "1"]))),
        ("/gce/partner_metadata/a.example.com", true, json!({rng.choice(["a", "b"]).unwrap(): rng.u8(..2)})),
        ("/gce/tags", true, some_of(rng, [json!("b"), json!("a")])),
        ("/gce/scheduling/on_host_maintenance", true, json!("TERMINATE")),
        ("/gce/scheduling/maintenance_interval", true, json!("PERIODIC")),
        (
            "/gce/service_account",
            true,
            json!({"email": "a@b.example", "scopes": some_of(rng, [json!("compute"), json!("pubsub")])}),
        ),
        ("/gce/deletion_protection", true, json!(rng.bool())),
        ("/gce/can_ip_forward", true, json!(rng.bool())),
        ("/gce/post_key_revocation_action_type", true, json!("SHUTDOWN")),
        ("/gce/shielded_vm_config/enable_vtpm", true, json!(rng.bool())),
    ];
    partial_spec(rng, fields)
}

/// The state, with the values that it hides.
fn with_secrets(cloud: &Cloud, mut state: Value) -> Value {
    let instance = cloud.instance();
    state["gce"]["metadata"]["a"] = instance["metadata"]["items"][0]["value"].clone();
    state["gce"]["partner_metadata"]["a.example.com"] =
        instance["partnerMetadata"]["a.example.com"]["entries"].clone();
    state
}

#[tokio::test]
async fn an_applied_plan_plans_nothing_stops_once_at_most_and_leaves_the_rest_alone() {
    for seed in 0..4 {
        let cloud = Cloud::running().await;
        let before = with_secrets(&cloud, cloud.read().await.state.unwrap());
        let update = async |spec: Value| {
            let mut outcome = cloud.update(spec).await.success();
            outcome.state = outcome.state.map(|state| with_secrets(&cloud, state));
            outcome
        };
        let stops = || cloud.sim.controls.effects.count(VM, "stop");
        check_updates(seed, before, random_spec, update, stops, |state, pointer| {
            state.pointer(pointer).cloned()
        })
        .await;
    }
}

#[tokio::test]
async fn no_spec_and_no_reply_panics_the_driver() {
    let (mut rng, cloud) = (Rng::with_seed(1), Cloud::running().await);
    let (instance, mut planned) = (cloud.instance(), 0);
    for _ in 0..200 {
        let (mut spec, mut reply) = (random_spec(&mut rng).0, instance.clone());
        corrupt(if rng.bool() { &mut spec } else { &mut reply }, &mut rng);
        // An unknown status is waited out, which is not what this tests.
        reply
            .as_object_mut()
            .into_iter()
            .for_each(|fields| drop(fields.insert("status".into(), "RUNNING".into())));
        let fields = json!({"key": "k", "target": "lab", "vm": VM, "action": "update", "spec": spec, "dry_run": true, "disruption": "restart"});
        // So is a reply of no kind, which is taken for a proxy's.
        if reply["kind"] == instance["kind"] && Job::from_value(fields.clone()).is_ok() {
            let odd = cloud
                .sim
                .controls
                .faults
                .add(Rule::new(Fault::error(200, reply.to_string())).path("/instances/"));
            planned += usize::from(cloud.run("update", fields).await.status == Status::Succeeded);
            odd.remove();
        }
    }
    assert!(planned > 50, "{planned}");
}
