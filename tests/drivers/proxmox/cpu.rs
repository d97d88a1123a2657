//! Processors, and knowing exactly when a restart is needed.

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::proxmox::{Guest, Power, ROOT_TOKEN, TEMPLATE_ID};

use super::lab::{Lab, WEB, clone_as, driver, on_web, update};

fn own(cpu: Value) -> Value {
    update(json!({"proxmox": {"cpu": cpu}}))
}

fn restarting(spec: Value) -> Value {
    on_web("update", json!({"spec": spec, "disruption": "restart"}))
}

#[tokio::test]
async fn every_cpu_field_is_set_read_and_reset_on_create_clone_and_update() {
    let mut lab = Lab::new().await;
    lab.log_in_as("root@pam");
    lab.sim.set_power(WEB, Power::Stopped);
    let spec = json!({
        "cpu": {"cores": 4, "sockets": 2, "model": "host"},
        "proxmox": {"cpu": {"architecture": "aarch64", "flags": ["+aes", "-pcid"], "hotplugged": 6, "limit": 2.5,
                            "numa": true, "units": 1024, "affinity": "0,4-7"}},
    });
    let stored = [
        ("cores", "4"),
        ("sockets", "2"),
        ("cpu", "host,flags=+aes;-pcid"),
        ("arch", "aarch64"),
        ("vcpus", "6"),
        ("cpulimit", "2.5"),
        ("numa", "1"),
        ("cpuunits", "1024"),
        ("affinity", "0,4-7"),
    ];
    for (name, action, params) in [
        ("a", "create", json!({})),
        ("b", "clone", json!({"from": "tpl-debian"})),
        ("web-1", "update", json!({})),
    ] {
        let state = lab
            .ok(json!({"vm": name, "action": action, "params": params, "spec": spec}))
            .await
            .state
            .unwrap();
        assert_eq!((&state["cpu"], &state["proxmox"]["cpu"]), (&spec["cpu"], &spec["proxmox"]["cpu"]));
        let vm = lab.sim.vm_named(name).unwrap();
        assert_eq!(stored.map(|(key, _)| (key, vm.get(key).unwrap_or("unset"))), stored, "{action}");

        lab.ok(json!({"vm": name, "action": "update", "spec": {"cpu": null, "proxmox": {"cpu": null}}}))
            .await;
        let vm = lab.sim.vm_named(name).unwrap();
        assert_eq!(stored.map(|(key, _)| vm.get(key)), [None; 9], "{action}");
    }
}

#[tokio::test]
async fn only_what_proxmox_stages_needs_a_reboot_and_a_dry_run_says_the_same() {
    let cases = [
        (json!({"proxmox": {"cpu": {"limit": 0.5, "units": 200}}}), None, false),
        (json!({"cpu": {"cores": 4}}), None, true),
        (json!({"cpu": {"cores": 4}}), Some("cpu"), true),
        (json!({"proxmox": {"cpu": {"hotplugged": 1}}}), None, true),
        (json!({"proxmox": {"cpu": {"hotplugged": 1}}}), Some("cpu"), false),
        (json!({"memory": "4GiB"}), None, true),
        (json!({"memory": "4GiB"}), Some("memory"), false),
        (json!({"disks": {"scsi1": {"size": "1GiB"}}}), None, false),
        (json!({"disks": {"sata0": {"size": "1GiB"}}}), None, true),
        (json!({"nics": {"net0": {"vlan": 7}}}), Some("0"), false),
        (json!({"nics": {"net1": {"network": "vmbr0"}}}), Some("0"), true),
        (json!({"cloud_init": {"user": "me"}}), None, true),
    ];
    for (spec, hotplug, needs_reboot) in cases {
        let lab = Lab::new().await;
        lab.sim.set_config(WEB, "hotplug", hotplug);
        lab.sim.set_config(WEB, "numa", Some("1"));
        let (forecast, mut outcome) = lab.dry_and_real(update(spec.clone())).await;
        assert_eq!(
            (forecast.reboot_required, outcome.reboot_required),
            (needs_reboot, needs_reboot),
            "{spec}"
        );
        outcome.changes.retain(|change| !change.path.ends_with(".mac"));
        assert_eq!(forecast.changes, outcome.changes, "{spec}");

        let restarted = lab.ok(restarting(spec.clone())).await;
        assert_eq!((restarted.disruptive, restarted.reboot_required), (needs_reboot, false), "{spec}");
        assert_eq!(lab.web().power, Power::Running);
    }
}

#[tokio::test]
async fn defaults_that_are_spelled_out_change_nothing() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "cpu", Some("cputype=kvm64"));
    lab.sim.set_config(WEB, "memory", Some("current=2048"));
    let defaults = json!({"architecture": "x86_64", "flags": [], "hotplugged": 2, "limit": 0, "numa": false,
                          "units": 100, "affinity": null});
    let spec = json!({"cpu": {"sockets": 1, "model": "kvm64"}, "memory": "2GiB", "autostart": false,
                      "proxmox": {"cpu": defaults, "hotplug": ["usb", "disk", "network"]}});
    assert!(!lab.ok(restarting(spec)).await.changed);
    assert!(lab.writes().is_empty());
}

#[tokio::test]
async fn the_model_and_the_flags_keep_each_other_and_the_rest_of_their_key() {
    let lab = Lab::new().await;
    lab.sim.set_power(WEB, Power::Stopped);
    lab.sim.set_config(WEB, "cpu", None);
    lab.ok(own(json!({"flags": ["+aes"]}))).await;
    assert_eq!(lab.web().get("cpu"), Some("kvm64,flags=+aes"));

    lab.sim.set_config(WEB, "cpu", Some("kvm64,flags=+aes,hidden=1"));
    lab.ok(update(json!({"cpu": {"model": "host"}}))).await;
    assert_eq!(lab.web().get("cpu"), Some("host,flags=+aes,hidden=1"));
    lab.ok(update(json!({"cpu": {"model": null}, "proxmox": {"cpu": {"flags": null}}}))).await;
    assert_eq!(lab.web().get("cpu"), Some("kvm64,hidden=1"));
}

#[tokio::test]
async fn root_only_keys_are_named_only_when_they_must_change() {
    let mut lab = Lab::new().await;
    lab.sim.set_config(WEB, "affinity", Some("0-2"));
    lab.ok(own(json!({"affinity": "2,1,0", "architecture": null, "limit": 1}))).await;
    assert_eq!(lab.web().get("cpulimit"), Some("1"));

    lab.driver = driver(&json!({"url": lab.sim.url(), "token": ROOT_TOKEN})).unwrap();
    lab.refuses(own(json!({"affinity": null})), Code::PermissionDenied, "proxmox.cpu.affinity").await;
    let pinned = json!({"proxmox": {"cpu": {"affinity": "1"}}});
    lab.refuses(clone_as("new", pinned), Code::PermissionDenied, "root@pam").await;
}

#[tokio::test]
async fn a_clone_can_drop_what_it_inherits() {
    let lab = Lab::new().await;
    lab.sim.set_config(TEMPLATE_ID, "vcpus", Some("2"));
    lab.sim.set_config(TEMPLATE_ID, "cpulimit", Some("0.5"));
    lab.refuses(clone_as("new", json!({"cpu": {"cores": 1}})), Code::InvalidSpec, "hotplugged").await;
    let spec = json!({"cpu": {"cores": 1}, "proxmox": {"cpu": {"hotplugged": null, "limit": null}}});
    lab.ok(clone_as("new", spec)).await;
    let vm = lab.sim.vm_named("new").unwrap();
    assert_eq!(
        ["cores", "vcpus", "cpulimit", "cpuunits"].map(|key| vm.get(key)),
        [Some("1"), None, None, None]
    );
}

#[tokio::test]
async fn values_that_proxmox_would_alter_or_fail_to_start_with_are_refused() {
    let lab = Lab::new().await;
    lab.refuses(own(json!({"units": 10_001})), Code::InvalidSpec, "at most 10000").await;
    lab.refuses(own(json!({"hotplugged": 3})), Code::InvalidSpec, "sockets × cores is 2").await;
    lab.refuses(update(json!({"proxmox": {"hotplug": ["memory"]}})), Code::InvalidSpec, "numa").await;
    lab.refuses(update(json!({"cpu": {"threads": 2}})), Code::Unsupported, "cpu.threads").await;
    lab.sim.set_config(WEB, "hotplug", Some("memory"));
    lab.refuses(update(json!({"memory": "2100MiB"})), Code::InvalidSpec, "2560MiB").await;
}

#[tokio::test]
async fn asking_for_what_is_in_force_takes_back_a_staged_change() {
    let lab = Lab::new().await;
    assert!(lab.ok(update(json!({"cpu": {"sockets": 2, "cores": null}}))).await.reboot_required);
    let outcome = lab.ok(restarting(json!({"cpu": {"sockets": 1, "cores": 2}}))).await;
    assert!(outcome.changed && !outcome.reboot_required && !outcome.disruptive);
    assert!(lab.web().pending.is_empty() && lab.web().pending_deletes.is_empty());
}

#[tokio::test]
async fn what_another_job_staged_is_reported_and_restarts_nothing() {
    let lab = Lab::new().await;
    lab.ok(update(json!({"cpu": {"cores": 4}}))).await;
    let outcome = lab.ok(restarting(json!({"cpu": {"sockets": 1}, "description": "hello"}))).await;
    assert!(outcome.reboot_required && !outcome.disruptive);
}

#[tokio::test]
async fn a_change_that_the_guest_refuses_stays_staged_or_gets_its_restart() {
    for (disruption, stays_staged) in [("none", true), ("restart", false)] {
        let lab = Lab::new().await;
        lab.sim.set_config(WEB, "hotplug", Some("cpu"));
        lab.sim.set_guest(WEB, Guest { refuses_unplug: true, ..Guest::default() });
        let spec = json!({"proxmox": {"cpu": {"hotplugged": 1}}});
        let outcome = lab.ok(on_web("update", json!({"spec": spec, "disruption": disruption}))).await;
        assert!(outcome.warnings[0].contains("hotplug problem"), "{outcome:?}");
        assert_eq!(
            (outcome.reboot_required, lab.web().pending.contains_key("vcpus")),
            (stays_staged, stays_staged)
        );
    }
}
