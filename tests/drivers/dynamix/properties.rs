//! Properties over seeded random specs and replies.

use fastrand::Rng;
use serde_json::{Value, json};
use vmjobs_schemas::{Code, Job, Status};
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::properties::{PartialSpec, check_updates, corrupt, partial_spec};

use super::world::{Cloud, VM};

fn some_of(rng: &mut Rng, items: impl IntoIterator<Item = Value>) -> Value {
    let mut chosen: Vec<_> = items.into_iter().filter(|_| rng.bool()).collect();
    rng.shuffle(&mut chosen);
    chosen.into()
}

/// A spec that any compute can take.
fn random_spec(rng: &mut Rng) -> PartialSpec {
    let rules = ["a", "b", "c"]
        .map(|key| json!({"topology": "node", "policy": "REQUIRED", "mode": "EQ", "key": key}));
    let mut networks = some_of(
        rng,
        [("VINS", 20), ("VINS", 21), ("EXTNET", 30), ("DPDK", 41)]
            .map(|(kind, id)| json!({"net_type": kind, "net_id": id})),
    );
    let address = rng.bool().then(|| format!("10.22.0.{}", rng.u8(2..4)));
    networks.as_array_mut().unwrap().push(address.map_or(
        json!({"net_type": "VINS", "net_id": 22}),
        |address| json!({"net_type": "VINS", "net_id": 22, "address": address}),
    ));
    let users =
        ["ops", "audit"].map(|user| json!({"username": user, "access_type": rng.choice(["R", "RCX"])}));
    let fields = [
        ("/cpu", false, json!({"cores": rng.u8(1..5)})),
        ("/memory", false, json!(format!("{}GiB", rng.u8(1..5)))),
        ("/power", false, json!(rng.choice(["running", "stopped"]))),
        ("/description", true, json!(rng.choice(["", "a&b=c", "ü\n"]))),
        ("/autostart", true, json!(rng.bool())),
        ("/labels/a", true, json!(rng.choice(["1", "2"]))),
        ("/labels/b", true, json!("1")),
        ("/disks/logs", true, json!({"size": "2GiB"})),
        ("/dynamix/rg_id", false, json!(rng.u8(10..12))),
        ("/dynamix/networks", false, networks),
        ("/dynamix/extra_disks", true, some_of(rng, (70..74).map(Value::from))),
        ("/dynamix/pci_devices", true, some_of(rng, (60..62).map(Value::from))),
        ("/dynamix/cd", true, json!({"cdrom_id": rng.u8(50..52)})),
        ("/dynamix/custom_fields", true, json!({rng.choice(["a", "b"]).unwrap(): rng.u8(..2)})),
        ("/dynamix/affinity_label", true, json!("web")),
        ("/dynamix/affinity_rules", true, some_of(rng, rules.clone())),
        ("/dynamix/anti_affinity_rules", true, some_of(rng, rules)),
        (
            "/dynamix/port_forwarding",
            true,
            some_of(rng, [80, 443].map(|port| json!({"public_port_start": port, "proto": "tcp"}))),
        ),
        ("/dynamix/user_access", true, some_of(rng, users)),
        ("/dynamix/pin_to_stack", true, json!(rng.bool())),
        ("/dynamix/chipset", true, json!("Q35")),
    ];
    partial_spec(rng, fields)
}

/// Sets have no order.
fn at(state: &Value, pointer: &str) -> Option<Value> {
    let mut value = state.pointer(pointer)?.clone();
    value.as_array_mut().into_iter().for_each(|set| set.sort_by_key(Value::to_string));
    Some(value)
}

#[tokio::test]
async fn an_applied_plan_plans_nothing_stops_once_at_most_and_leaves_the_rest_alone() {
    for seed in 0..4 {
        let cloud = Cloud::running().await;
        let before = cloud.read().await.state.unwrap();
        let update = async |spec: Value| cloud.update(spec).await.success();
        let stops = || cloud.sim.controls.effects.count(VM, "stop");
        check_updates(seed, before, random_spec, update, stops, at).await;
    }
}

#[tokio::test]
async fn no_spec_and_no_reply_panics_the_driver() {
    let (mut rng, cloud) = (Rng::with_seed(1), Cloud::running().await);
    let (record, mut unreadable) = (cloud.compute(), 0);
    for _ in 0..150 {
        let (mut spec, mut reply) = (random_spec(&mut rng).0, record.clone());
        corrupt(if rng.bool() { &mut spec } else { &mut reply }, &mut rng);
        let fields =
            json!({"key": "k", "target": "lab", "vm": VM, "action": "update", "spec": spec, "dry_run": true});
        // A reply with no id is taken for a proxy's, and waited out.
        if reply.get("id").is_some() && Job::from_value(fields.clone()).is_ok() {
            let odd = cloud
                .sim
                .controls
                .faults
                .add(Rule::new(Fault::error(200, reply.to_string())).path("compute/get"));
            let finished = cloud.run("update", fields).await;
            assert!(matches!(finished.status, Status::Succeeded | Status::Failed));
            unreadable +=
                usize::from(finished.outcome.error.is_some_and(|error| error.code == Code::PlatformError));
            odd.remove();
        }
    }
    assert!(unreadable > 0);
}
