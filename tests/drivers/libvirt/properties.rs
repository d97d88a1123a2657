//! Random specs, applied one after another to a real domain.

use fastrand::Rng;
use serde_json::{Value, json};
use vmjobs_engine::changes;

use super::guest::Guest;

/// Disks only grow, so their size follows `round`.
fn random_spec(random: &mut Rng, round: u32) -> Value {
    let mut pick = |choices: Value| random.choice(choices.as_array().unwrap()).unwrap().clone();
    let size = json!({"size": format!("{}MiB", round + 2)});
    let nic = json!([null, {"network": "user"}, {"network": "user", "model": "e1000"}]);
    let fields = [
        (
            "cpu",
            pick(
                json!([{"cores": 2}, {"sockets": 3, "threads": null}, {"model": "kvm64"}, {"model": null}, null]),
            ),
        ),
        ("memory", pick(json!(["16MiB", "48MiB", "64MiB"]))),
        (
            "libvirt",
            pick(
                json!([{"max_memory": "96MiB"}, {"max_memory": null}, {"online_cpus": 1}, {"online_cpus": null}]),
            ),
        ),
        ("disks", pick(json!([{"vda": size}, {"vdb": size}, {"vdb": null, "sda": size}]))),
        ("nics", json!({"net0": pick(nic.clone()), "wan": pick(nic)})),
        ("cloud_init", pick(json!([null, {"user": "ops"}, {"user": null, "ssh_keys": null}]))),
        ("labels", pick(json!([{"a": "1"}, {"a": null, "b": ""}, {"b": null}]))),
        ("description", pick(json!([null, "one\n  two"]))),
        ("autostart", pick(json!([null, true, false]))),
    ];
    fields.into_iter().filter(|_| random.u8(..3) == 0).collect()
}

/// The value that `spec` gives for the field at `path`, if it names that field or resets a group around it.
fn asked<'a>(spec: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(spec, |value, name| if value.is_null() { Some(value) } else { value.get(name) })
}

#[tokio::test]
async fn a_spec_once_applied_holds_plans_nothing_and_leaves_all_else_alone() {
    let Some(guest) = Guest::stopped("random").await else { return };
    let (mut random, mut before) = (Rng::with_seed(4), guest.state().await);
    for round in 0..30 {
        let spec = random_spec(&mut random, round);
        let has_topology = guest.virsh("dumpxml VM").await.contains("<topology");
        let after = guest.update(spec.clone()).await.state.unwrap();

        for change in changes(&before, &after) {
            // A new device comes with its defaults, and a ceiling shows only where there is room under it.
            let device = change.path.splitn(3, '.').take(2).collect::<Vec<_>>().join(".");
            let is_default = change.from.is_null() && asked(&spec, &device).is_some();
            // `cores` also takes the place of the sockets that a domain with no topology has by default.
            let follows = (change.path == "libvirt.online_cpus" && spec.get("cpu").is_some())
                || (change.path == "cpu.sockets" && change.to == 1 && !has_topology);
            assert!(asked(&spec, &change.path).is_some() || is_default || follows, "{spec} made {change:?}");
        }
        for wanted in changes(Value::Null, &spec).into_iter().filter(|it| it.path != "libvirt.online_cpus") {
            assert_eq!(asked(&after, &wanted.path), Some(&wanted.to), "{} of {spec}", wanted.path);
        }
        for again in [&spec, &after] {
            let plan =
                guest.run(json!({"action": "update", "spec": again, "dry_run": true})).await.success().steps;
            assert!(plan.is_empty(), "after {spec}, {again} plans {plan:?}");
        }
        before = after;
    }
}
