//! Who can log in after a clone or a change of keys, and when new user data counts.

use serde_json::{Value, json};
use vmjobs_schemas::Code;

use super::world::{Cloud, VM};

const OLD: &str = "ssh-ed25519 AAAAold";
const NEW: &str = "ssh-ed25519 AAAAnew";

fn metadata(entries: Value) -> Value {
    let items = entries.as_object().unwrap().iter().map(|(key, value)| json!({"key": key, "value": value}));
    json!({"metadata": {"items": items.collect::<Value>()}})
}

fn keys(user: &str, key: &str) -> Value {
    json!({"cloud_init": {"user": user, "ssh_keys": [key]}})
}

#[tokio::test]
async fn a_clone_has_no_login_but_its_own_from_its_first_boot() {
    let login = json!({"ssh-keys": format!("ann:{OLD}"), "sshKeys": format!("root:{OLD}"), "user-data": "#cloud-config"});
    let cloud = Cloud::holding(metadata(login)).await;
    for (vm, spec, left) in
        [("bare", json!({}), String::new()), ("own", keys("bob", NEW), format!("bob:{NEW}"))]
    {
        cloud.run("clone", json!({"vm": vm, "params": {"from": VM}, "spec": spec})).await.success();
        let items = &cloud.sim.instance(vm).unwrap()["metadata"]["items"];
        assert_eq!(*items, json!([{"key": "ssh-keys", "value": left}]));
    }
    assert!(!cloud.kinds().contains(&"setMetadata".into()));
}

#[tokio::test]
async fn a_removed_key_that_the_guest_still_accepts_fails_the_job() {
    let (cloud, seed) =
        (Cloud::empty().await, |key| format!("#cloud-config\nssh_authorized_keys: [\"{key}\"]"));
    cloud.sim.add_project_metadata("ssh-keys", &format!("ops:{OLD} laptop"));
    let line = |user| format!("{user}:{OLD} me");
    let cases = [
        (json!({"ssh-keys": line("ann")}), keys("ann", NEW), false),
        (json!({"ssh-keys": line("ubuntu")}), keys("ubuntu", NEW), true),
        (json!({"ssh-keys": line("ubuntu")}), keys("ubuntu", OLD), false),
        (json!({"ssh-keys": line("ops")}), keys("ops", NEW), true),
        (json!({"ssh-keys": line("ops"), "block-project-ssh-keys": "TRUE"}), keys("ops", NEW), false),
        (json!({"user-data": seed(OLD)}), json!({"cloud_init": {"user_data": seed(NEW)}}), true),
    ];
    for (number, (held, spec, stays)) in cases.into_iter().enumerate() {
        let vm = format!("vm-{number}");
        cloud.sim.add_instance(&vm, metadata(held)).unwrap();
        let outcome = cloud.run("update", json!({"vm": vm, "spec": spec})).await.outcome;
        let told = outcome.error.map(|error| (error.code, error.message.contains(OLD)));
        assert_eq!((outcome.changed, told), (true, stays.then_some((Code::NotApplied, true))), "{spec}");
    }
}

#[tokio::test]
async fn a_key_that_os_login_would_ignore_is_refused() {
    let (cloud, mut spec) = (Cloud::running().await, keys("ann", NEW));
    cloud.sim.add_project_metadata("enable-oslogin", "TRUE");
    assert_eq!(cloud.update(spec.clone()).await.failure().code, Code::Unsupported);
    spec["gce"] = json!({"metadata": {"enable-oslogin": "FALSE"}});
    cloud.update(spec).await.success();
}

#[tokio::test]
async fn what_a_guest_reads_at_boot_is_staged_or_restarts_it() {
    let specs: [fn(&str) -> Value; 2] = [
        |text| json!({"cloud_init": {"user_data": text}}),
        |text| json!({"gce": {"metadata": {"startup-script": text}}}),
    ];
    for spec in specs {
        let cloud = Cloud::running().await;
        assert!(cloud.run("update", json!({"spec": spec("#!/bin/true")})).await.success().reboot_required);
        assert!(!cloud.update(spec("#!/bin/false")).await.success().reboot_required);
        assert_eq!(cloud.kinds(), ["setMetadata", "setMetadata", "stop", "start"]);
    }
}
