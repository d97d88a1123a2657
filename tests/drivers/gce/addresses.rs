//! External addresses: a reserved one is part of the state, and the loss of an ephemeral one is announced.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Outcome};

use super::world::{Cloud, UBUNTU};

const RESERVED: [&str; 2] = ["203.0.113.1", "203.0.113.2"];

async fn with_an_ephemeral_address() -> Cloud {
    let cloud = Cloud::holding(json!({"networkInterfaces": [{"accessConfigs": [{}]}]})).await;
    RESERVED.iter().for_each(|address| cloud.sim.reserve_address(address));
    cloud
}

fn address(cloud: &Cloud) -> Value {
    cloud.instance()["networkInterfaces"][0]["accessConfigs"][0]["natIP"].clone()
}

fn with_config(config: Value) -> Value {
    json!({"gce": {"nics": {"nic0": {"access_config": config}}}})
}

/// What `changes` says of the address.
fn told(outcome: Outcome) -> Value {
    let change = outcome.changes.into_iter().find(|it| it.path == "gce.nics.nic0.access_config.nat_ip");
    json!(change.map(|change| [change.from, change.to]))
}

#[tokio::test]
async fn whatever_loses_an_ephemeral_address_says_so_beforehand_and_afterwards() {
    let cloud = with_an_ephemeral_address().await;
    for (action, fields) in [
        ("reboot", json!({})),
        ("update", json!({"spec": {"memory": "4GiB"}, "disruption": "restart"})),
        ("rebuild", json!({"spec": {"image": UBUNTU}})),
        ("pause", json!({})),
        ("stop", json!({})),
        ("update", json!({"spec": with_config(Value::Null)})),
    ] {
        cloud.run("start", json!({})).await.success();
        let (old, mut dry) = (address(&cloud), fields.clone());
        dry["dry_run"] = true.into();
        for fields in [dry, fields] {
            assert_eq!(told(cloud.run(action, fields).await.success()), json!([old, null]), "{action}");
        }
        assert_ne!(address(&cloud), old, "{action}");
    }
}

#[tokio::test]
async fn a_reserved_address_shows_in_changes_survives_a_restart_and_is_put_back() {
    let cloud = with_an_ephemeral_address().await;
    let ephemeral = address(&cloud);
    let outcome = cloud.update(with_config(json!({"nat_ip": RESERVED[0]}))).await.success();
    assert_eq!(told(outcome), json!([ephemeral, RESERVED[0]]));
    assert_eq!(cloud.run("reboot", json!({})).await.success().changes, []);

    for config in [json!({"nat_ip": RESERVED[1]}), Value::Null] {
        let mut spec = with_config(config);
        spec["memory"] = "4GiB".into();
        cloud.sim.controls.tasks.hold_next_of("start").fail("UNSUPPORTED_OPERATION: not on this type");
        assert!(cloud.update(spec).await.outcome.reverted);
        assert_eq!(address(&cloud), RESERVED[0]);
    }
}

#[tokio::test]
async fn an_address_that_the_instance_cannot_have_is_refused_while_it_still_has_its_own() {
    let cloud = with_an_ephemeral_address().await;
    let nics = json!([{"accessConfigs": [{"natIP": RESERVED[0]}]}]);
    cloud.sim.add_instance("other", json!({"networkInterfaces": nics})).unwrap();
    let mut kept_over_a_restart = with_config(json!({"nat_ip": address(&cloud)}));
    kept_over_a_restart["memory"] = "4GiB".into();
    for (spec, code) in [
        (with_config(json!({"nat_ip": "203.0.113.9"})), Code::NotFound),
        (with_config(json!({"nat_ip": RESERVED[0]})), Code::InvalidState),
        (kept_over_a_restart, Code::NotFound),
    ] {
        assert_eq!(cloud.update(spec).await.failure().code, code);
    }
    assert_eq!(cloud.writes(), []);
}

#[tokio::test]
async fn the_address_that_a_stopped_instance_keeps_ends_no_wait() {
    let cloud = Cloud::running().await.after("stop", json!({})).await;
    let waited = cloud.run("read", json!({"params": {"wait_for": "address", "timeout": "1ms"}})).await;
    assert_eq!(waited.failure().code, Code::Timeout);
}
