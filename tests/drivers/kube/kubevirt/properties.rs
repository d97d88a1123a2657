//! Seeded random specs and replies.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Job, Status};
use vmjobs_sim::kubevirt::{CLAIM, DATA_VOLUME, VM, VMI};
use vmjobs_tests::conformance::apply;

use super::{NEWER_IMAGE, full_spec, large_user_data};
use crate::kube::lab::{Lab, WEB, garble, random_spec};
use crate::kube::wire::Canned;

fn choices() -> Vec<(&'static str, Value)> {
    vec![
        ("/cpu/cores", json!([null, 1, 4])),
        ("/cpu/sockets", json!([null, 1, 2])),
        ("/cpu/model", json!([null, "host-model"])),
        ("/memory", json!(["2GiB", "3072MiB"])),
        ("/disks/data", json!([null, {"size": "5GiB"}, {"size": "50GiB"}])),
        ("/nics/default/mac", json!(["52:54:00:AA:BB:CC", "52:54:00:00:00:01"])),
        ("/nics/default/model", json!([null, "e1000"])),
        ("/nics/b", json!([null, {"network": "net-b", "mac": "52:54:00:00:00:02"}, {"network": "lab/pod"}])),
        ("/labels/a", json!([null, "", "1"])),
        ("/description", json!([null, "", "ü\n\"x\""])),
        ("/power", json!(["running", "stopped"])),
        (
            "/cloud_init",
            json!([null, {"user": "a"}, {"ssh_keys": []}, {"password": null}, {"user_data": large_user_data()},
            {"user_data": null, "password": "hunter2-hunter2"}, {"addresses": {"default": {"ip": "dhcp"}}},
            {"addresses": {"default": null}}, {"addresses": {"default": {"ip6": "dhcp"}}, "nameservers": ["::1"]}]),
        ),
        ("/kubevirt/annotations/note", json!([null, "x y"])),
        ("/kubevirt/instance_labels/app", json!([null, "shop"])),
        ("/kubevirt/cpu", json!([null, {"requests": 0.25}, {"limits": "2000m"}, {"dedicated": false}])),
        ("/kubevirt/memory", json!([null, {"requests": "1024MiB"}, {"limits": "8GiB"}])),
        ("/kubevirt/nics/default/ports", json!([null, [], [{"port": 80}]])),
        ("/kubevirt/nics/default/binding", json!(["bridge", "masquerade"])),
        ("/kubevirt/disks/root/boot_order", json!([null, 1])),
    ]
}

#[tokio::test]
async fn a_spec_once_applied_plans_nothing_and_changes_only_what_it_names() {
    let mut applied = 0;
    for seed in 0..6 {
        let (lab, mut random) = (Lab::with_vm("Always").await, fastrand::Rng::with_seed(seed));
        for _ in 0..10 {
            let (before, spec) = (lab.state().await, random_spec(&mut random, &choices()));
            let finished = lab.run(json!({"action": "update", "spec": spec, "disruption": "restart"})).await;
            let after = lab.state().await;
            if finished.status != Status::Succeeded {
                assert!(
                    matches!(finished.failure().code, Code::InvalidSpec | Code::Unsupported),
                    "seed {seed}: {spec}"
                );
                assert_eq!(after, before, "seed {seed}: {spec}");
                continue;
            }
            applied += 1;
            lab.assert_plans_nothing(&spec).await;
            lab.assert_plans_nothing(&after).await;
            for change in vmjobs_engine::changes(&before, &after) {
                assert!(is_named(&spec, &change.path), "seed {seed}: {spec} changed {change:?}");
            }
        }
    }
    assert!(applied > 35, "only {applied} specs were valid");
}

/// Whether `spec` speaks of the field, of a group that holds it, or of the thing that it describes.
fn is_named(spec: &Value, path: &str) -> bool {
    let has = |path: &str| {
        let reached = path
            .split('.')
            .try_fold(spec, |spec, field| if spec.is_null() { Some(spec) } else { spec.get(field) });
        reached.is_some()
    };
    let portable = path.trim_start_matches("kubevirt.");
    has(path)
        || match portable.split('.').collect::<Vec<_>>()[..] {
            ["run_strategy"] => has("power"),
            ["cpu", "sockets"] => has("cpu"),
            ["disks", "data", ..] => has("disks.data"),
            ["nics", "b", ..] => has("nics.b"),
            ["cloud_init", ..] => has("cloud_init"),
            _ => false,
        }
}

#[tokio::test]
async fn no_reply_panics_the_driver() {
    let lab = Lab::kubevirt(None).await;
    lab.succeeds(json!({"action": "create", "spec": full_spec()})).await;
    let mut objects = json!({});
    for kind in [VM, VMI, DATA_VOLUME, CLAIM] {
        objects[kind.plural] = lab.list(kind).await.remove(0);
    }
    let jobs: Vec<Job> = [
        json!({"action": "update", "spec": full_spec(), "disruption": "restart"}),
        json!({"action": "update", "spec": {"cloud_init": null, "nics": {"default": null}, "disks": {"data": null}}}),
        json!({"action": "rebuild", "spec": {"image": NEWER_IMAGE}}),
        json!({"action": "reboot"}),
    ]
    .map(|mut job| {
        (job["dry_run"], job["vm"]) = (true.into(), WEB.into());
        lab.job(job)
    })
    .into();
    let (canned, mut random, mut planned) = (Canned::start("kubevirt").await, fastrand::Rng::with_seed(1), 0);
    for job in jobs.iter().cycle().take(300) {
        let mut garbled = objects.clone();
        for _ in 0..8 {
            let kind = if random.u8(..4) > 0 { VM } else { VMI };
            garble(&mut random, &mut garbled[kind.plural]);
        }
        canned.serve(garbled);
        planned += usize::from(apply(&*canned.driver, job).await.status == Status::Succeeded);
    }
    assert!(planned > 20, "only {planned} garbled VMs got as far as a plan");
}
