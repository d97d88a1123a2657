//! The firewall and the allowed addresses, judged by what the stored rules would let pass.

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::proxmox::{Firewall, Power};

use super::{
    backups::{backup, restore},
    lab::{Lab, WEB, on_web, update},
};

const PORTS: [u16; 4] = [22, 25, 80, 443];

pub async fn filtering() -> Lab {
    let lab = Lab::new().await;
    lab.sim.set_cluster_firewall(true);
    lab
}

pub fn rule(action: &str, port: u16) -> Value {
    json!({"direction": "in", "action": action, "protocol": "tcp", "port": port})
}

fn stored(lab: &Lab) -> Value {
    let Firewall { options, rules, sets, .. } = lab.sim.firewall(WEB);
    json!({"options": options, "rules": rules, "sets": sets})
}

/// Those of [`PORTS`] that can be reached through a NIC which is filtered.
fn open_ports(firewall: &Value) -> Vec<u16> {
    let is_open = |port: &u16| {
        let port = port.to_string();
        let fits = |rule: &&Value| rule["enable"] == "1" && rule["type"] == "in" && rule["dport"] == port;
        let first = firewall["rules"].as_array().unwrap().iter().find(fits);
        firewall["options"]["enable"] != "1"
            || *first.map_or(&firewall["options"]["policy_in"], |rule| &rule["action"]) == "ACCEPT"
    };
    PORTS.into_iter().filter(is_open).collect()
}

fn add_by_hand(lab: &Lab, action: &str, port: &str) {
    let mut firewall = lab.sim.firewall(WEB);
    let fields = [("type", "in"), ("action", action), ("proto", "tcp"), ("dport", port), ("enable", "1")];
    firewall.rules.insert(0, fields.map(|(name, value)| (name.into(), value.into())).into());
    lab.sim.set_firewall(WEB, firewall);
}

#[tokio::test]
async fn no_moment_of_a_change_is_more_open_than_before_or_after() {
    let (lab, mut rng) = (filtering().await, fastrand::Rng::with_seed(25));
    lab.ok(update(json!({"firewall": {"inbound": "drop"}}))).await;
    add_by_hand(&lab, "DROP", "25");
    let theirs = stored(&lab)["rules"][0].take();
    for _ in 0..12 {
        let mut rules = json!({});
        for name in ["a", "b", "c", "d"] {
            let action = rng.choice(["accept", "accept", "drop", ""]).unwrap();
            rules[name] =
                if action.is_empty() { Value::Null } else { rule(action, rng.choice(PORTS).unwrap()) };
            if let Some(rule) = rules[name].as_object_mut() {
                rule.insert("priority".into(), rng.u8(1..4).into());
            }
        }
        let spec = json!({"firewall": {"inbound": rng.choice(["drop", "accept"]), "rules": rules}});
        let before = open_ports(&stored(&lab));
        lab.forget();
        let (dry, real) = lab.dry_and_real(update(spec.clone())).await;
        assert_eq!((dry.changes, dry.steps), (real.changes, real.steps));

        let after = open_ports(&stored(&lab));
        for effect in lab.sim.controls.effects.all().iter().filter(|effect| effect.kind == "firewall") {
            let open = open_ports(&effect.detail);
            assert!(
                open.iter().all(|port| before.contains(port) || after.contains(port)),
                "{spec} opened {open:?}"
            );
        }
        assert!(stored(&lab)["rules"][0] == theirs && !after.contains(&25));
        assert!(!lab.ok(update(spec)).await.changed);
    }
}

#[tokio::test]
async fn it_is_switched_on_where_that_is_the_vms_own_setting_and_brings_nothing_else() {
    let lab = Lab::new().await;
    let job = update(json!({"firewall": {"inbound": "drop", "rules": {"ssh": rule("accept", 22)}}}));
    lab.foresees(job.clone(), Code::InvalidState, "datacenter's firewall is switched off").await;
    lab.sim.set_cluster_firewall(true);
    add_by_hand(&lab, "ACCEPT", "80");
    lab.foresees(job.clone(), Code::UnsafeChange, "its rule 0").await;

    lab.sim.set_firewall(WEB, Firewall::default());
    assert!(!lab.ok(job).await.reboot_required);
    assert!(lab.web().get("net0").unwrap().contains("firewall=1"));
    assert_eq!(open_ports(&stored(&lab)), [22]);
    lab.ok(update(json!({"firewall": null}))).await;
    assert_eq!(open_ports(&stored(&lab)), PORTS);
}

#[tokio::test]
async fn allowed_addresses_close_no_port_and_are_not_handed_to_a_copy() {
    let lab = filtering().await;
    let addresses = json!(["192.0.2.11", "2001:db8::/64"]);
    let state =
        lab.ok(update(json!({"nics": {"net0": {"allowed_addresses": addresses}}}))).await.state.unwrap();
    assert_eq!((&state["nics"]["net0"]["allowed_addresses"], &state["firewall"]), (&addresses, &Value::Null));
    assert_eq!(
        (lab.sim.firewall(WEB).sets["ipfilter-net0"].len(), open_ports(&stored(&lab))),
        (2, PORTS.into())
    );

    let (_, copy) =
        lab.dry_and_real(json!({"vm": "copy", "action": "clone", "params": {"from": "web-1"}})).await;
    assert_eq!(copy.state.unwrap()["nics"]["net0"]["allowed_addresses"], json!([]));
}

async fn closed_since_a_backup() -> Lab {
    let lab = filtering().await;
    let spec = |port, address| {
        let firewall = json!({"inbound": "drop", "rules": {"main": rule("accept", port)}});
        update(json!({"firewall": firewall, "nics": {"net0": {"allowed_addresses": [address]}}}))
    };
    lab.ok(spec(22, "192.0.2.11")).await;
    lab.ok(backup(json!({}))).await;
    lab.ok(spec(443, "192.0.2.12")).await;
    lab
}

#[tokio::test]
async fn a_restore_leaves_todays_rules_whoever_made_them() {
    let lab = closed_since_a_backup().await;
    add_by_hand(&lab, "ACCEPT", "80");
    let today = stored(&lab);
    lab.ok(restore()).await;
    assert_eq!(stored(&lab), today);
}

#[tokio::test]
async fn a_restore_that_fails_does_not_start_the_vm_behind_the_backups_firewall() {
    let lab = closed_since_a_backup().await;
    let today = stored(&lab);
    lab.sim.controls.tasks.hold_next_of("qmrestore").fail("wrong checksum in chunk");
    lab.run(restore()).await.failure();
    assert_eq!((stored(&lab), lab.web().power), (today, Power::Running));
    assert_eq!(lab.kinds().last().unwrap(), "start");
}

#[tokio::test]
async fn a_rollback_to_before_the_firewall_never_runs_without_it() {
    let lab = filtering().await;
    for (name, with_memory) in [("cold", false), ("warm", true)] {
        lab.ok(on_web("snapshot", json!({"params": {"snapshot": name, "with_memory": with_memory}}))).await;
    }
    let nic = json!({"rate": "100Mbit/s", "allowed_addresses": ["192.0.2.11"]});
    let today = lab.ok(update(json!({"firewall": {"inbound": "drop"}, "nics": {"net0": nic}}))).await.state;

    let rollback = |name| on_web("rollback", json!({"params": {"snapshot": name, "preserve": ["nics"]}}));
    lab.foresees(rollback("warm"), Code::UnsafeChange, "without today's firewall").await;
    assert_eq!(lab.dry_and_real(rollback("cold")).await.1.state, today);
    assert_eq!(lab.kinds().last().unwrap(), "start");
}
