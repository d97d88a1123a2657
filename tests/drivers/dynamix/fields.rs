//! Every attribute: set, changed, removed and read.

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::{
    Fault, Rule,
    dynamix::{Options, PLANTED_SECRET},
};

use super::world::{Cloud, VM};

fn rule(key: &str) -> Value {
    json!({"topology": "node", "policy": "REQUIRED", "mode": "NE", "key": key, "value": "x"})
}

fn everything() -> Value {
    json!({
        "cpu": {"cores": 4}, "memory": "8GiB", "image": "2", "description": "the shop & its =cart=", "autostart": true,
        "power": "running", "labels": {"team": "web", "a b&c": "d=e"},
        "disks": {"boot": {"size": "30GiB", "storage": "fast", "iops": 900}, "logs": {"size": "5GiB", "storage": "slow", "iops": 800}},
        "boot_order": ["cdrom", "boot"],
        "dynamix": {
            "name": VM, "rg_id": 11, "driver": "SVA_KVM_X86", "sep_id": 2, "custom_fields": {"xml": {"a": null}},
            "extra_disks": [70, 71], "pci_devices": [60], "cd": {"cdrom_id": 50},
            "networks": [
                {"net_type": "VINS", "net_id": 21, "address": "10.21.0.9"},
                {"net_type": "EXTNET", "net_id": 30, "address": "10.30.0.9"},
                {"net_type": "VFNIC", "net_id": 40, "address": "10.40.0.9"},
                {"net_type": "DPDK", "net_id": 41, "address": "10.41.0.9", "mtu": 9000},
            ],
            "affinity_label": "web", "affinity_rules": [rule("ssd")], "anti_affinity_rules": [rule("old")],
            "port_forwarding": [{"public_port_start": 8000, "public_port_end": 8009, "local_port": 80, "proto": "tcp"}],
            "user_access": [{"username": "audit", "access_type": "R"}, {"username": "ops", "access_type": "ARCXDU"}],
            "pin_to_stack": true, "numa_affinity": "strict", "cpu_pin": true, "hp_backed": true, "chipset": "Q35",
            "enabled": true,
        },
    })
}

async fn populated() -> Cloud {
    Cloud::empty().await.after("create", json!({"spec": everything()})).await
}

#[tokio::test]
async fn a_fully_populated_spec_is_created_read_back_and_plans_nothing() {
    let (cloud, mut spec) = (Cloud::empty().await, everything());
    spec["cloud_init"] =
        json!({"user": "deploy", "password": "correct horse", "ssh_keys": ["ssh-ed25519 AAAA me"]});
    for (field, value) in [("is", json!("linux")), ("ipa_type", json!("web")), ("stateless", json!(true))] {
        spec["dynamix"][field] = value;
    }
    let created = cloud.run("create", json!({"spec": spec})).await.success();
    assert_eq!(created.state, Some(everything()));
    assert!(cloud.bodies("kvmx86/create")[0].contains("&IS=linux&ipaType=web"));
    let userdata = cloud.compute()["userdata"].take();
    assert_eq!(userdata["users"][0]["ssh_authorized_keys"], json!(["ssh-ed25519 AAAA me"]));
    assert!(!cloud.kinds().contains(&"stop".into()), "it is configured before its first start");

    assert_eq!(cloud.run("ensure", json!({"spec": spec})).await.success().steps, [""; 0]);
    assert_eq!(cloud.update(everything()).await.success().steps, [""; 0]);
}

#[tokio::test]
async fn every_attribute_changes_with_one_stop() {
    let spec = json!({
        "cpu": {"cores": 2}, "memory": "16GiB", "image": "2", "description": "new", "autostart": false,
        "power": "running", "labels": {"team": "db", "a b&c": "d=e"},
        "disks": {"boot": {"size": "40GiB", "storage": "fast", "iops": 700}, "logs": {"size": "6GiB", "storage": "slow", "iops": 800}},
        "boot_order": ["boot"],
        "dynamix": {
            "name": "renamed", "rg_id": 10, "driver": "SVA_KVM_X86", "sep_id": 2, "custom_fields": {"other": 1},
            "extra_disks": [71, 72], "pci_devices": [61], "cd": {"cdrom_id": 51},
            "networks": [
                {"net_type": "EXTNET", "net_id": 30, "address": "10.30.0.9"},
                {"net_type": "VINS", "net_id": 21, "address": "10.21.0.10"},
                {"net_type": "DPDK", "net_id": 41, "address": "10.41.0.9", "mtu": 1400},
            ],
            "affinity_label": "db", "affinity_rules": [rule("nvme")], "anti_affinity_rules": [rule("old"), rule("slow")],
            "port_forwarding": [{"public_port_start": 8005, "public_port_end": 8005, "local_port": 53, "proto": "tcp"}],
            "user_access": [{"username": "ops", "access_type": "R"}, {"username": "portal", "access_type": "RCX"}],
            "pin_to_stack": false, "numa_affinity": "loose", "cpu_pin": false, "hp_backed": false, "chipset": "i440fx",
            "enabled": true,
        },
    });
    let cloud = populated().await;
    let outcome = cloud.update(spec.clone()).await.success();
    assert_eq!(outcome.state, Some(spec));
    let cores = outcome.changes.iter().find(|change| change.path == "cpu.cores").unwrap();
    assert_eq!((&cores.from, &cores.to), (&json!(4), &json!(2)));
    let power: Vec<_> = cloud.kinds().into_iter().filter(|kind| kind == "stop" || kind == "start").collect();
    assert_eq!(power, ["stop", "start"]);
}

#[tokio::test]
async fn null_removes_whatever_can_be_removed() {
    let removable = [
        "custom_fields",
        "extra_disks",
        "pci_devices",
        "cd",
        "networks",
        "affinity_label",
        "affinity_rules",
        "anti_affinity_rules",
        "port_forwarding",
        "user_access",
        "pin_to_stack",
        "numa_affinity",
        "cpu_pin",
        "hp_backed",
        "chipset",
    ];
    let block: Value = removable.into_iter().map(|field| (field, Value::Null)).collect();
    let spec = json!({"description": null, "autostart": null, "labels": {"team": null, "a b&c": null}, "disks": {"boot": {"iops": null}, "logs": null}, "dynamix": block});
    let cloud = populated().await;
    let logs = cloud.disk_id("logs");
    let bare = json!({
        "cpu": {"cores": 4}, "memory": "8GiB", "image": "2", "autostart": false, "power": "running",
        "disks": {"boot": {"size": "30GiB", "storage": "fast"}}, "boot_order": ["cdrom", "boot"],
        "dynamix": {
            "name": VM, "rg_id": 11, "driver": "SVA_KVM_X86", "sep_id": 2, "custom_fields": {}, "extra_disks": [],
            "pci_devices": [], "networks": [], "affinity_rules": [], "anti_affinity_rules": [], "port_forwarding": [],
            "user_access": [], "pin_to_stack": false, "numa_affinity": "none", "cpu_pin": false, "hp_backed": false,
            "chipset": "i440fx", "enabled": true,
        },
    });
    assert_eq!(cloud.update(spec.clone()).await.success().state, Some(bare));
    assert!(!cloud.update(spec).await.success().changed);
    assert!(!cloud.update(cloud.read().await.state.unwrap()).await.success().changed);
    assert_eq!(cloud.disk_status(&logs), "CREATED");
}

/// The fields of the platform's record that a result has under no spelling.
fn left_out(sent: &Value, shown: &Value) -> String {
    let plain = |name: &String| name.replace('_', "").to_lowercase();
    let shown: Vec<_> = shown.as_object().unwrap().keys().map(plain).collect();
    let mut names: Vec<_> =
        sent.as_object().unwrap().keys().filter(|name| !shown.contains(&plain(name))).cloned().collect();
    names.sort();
    names.join(" ")
}

#[tokio::test]
async fn a_read_shows_what_the_platform_computes_and_no_password() {
    let mut spec = everything();
    spec["cloud_init"] = json!({"user_data": "#cloud-config\npassword: hunter2hunter2"});
    let cloud = Cloud::empty().await;
    let created = cloud.run("create", json!({"spec": spec})).await.success();
    cloud.call("snapshotCreate", "label=first");
    let read = cloud.read().await;
    let details = Value::from(read.resource.clone().unwrap().details);
    assert_eq!((&details["status"], &details["tech_status"]), (&json!("ENABLED"), &json!("STARTED")));
    assert_eq!(details["disks"][0]["size_max"], 30);
    assert_eq!(details["interfaces"][0]["mac"], cloud.compute()["interfaces"][0]["mac"]);
    assert_eq!(details["acl"]["compute_acl"][0]["user_group_id"], "audit");
    assert_eq!(details["os_users"][0]["login"], "user");
    let sent = cloud.compute();
    let elsewhere = "affinityLabel affinityRules antiAffinityRules autoStart chipset cpupin cpus customFields desc driver \
        hpBacked id imageId name numaAffinity ram snapSets tags userdata vncPasswd";
    assert_eq!(left_out(&sent, &details), elsewhere);
    assert_eq!(left_out(&sent["disks"][0], &details["disks"][0]), "_ckey login passwd");
    assert_eq!(left_out(&sent["interfaces"][0], &details["interfaces"][0]), "");
    assert_eq!(left_out(&sent["ACL"]["computeAcl"][0], &details["acl"]["compute_acl"][0]), "");
    assert_eq!(details["snapshots"][0]["label"], "first");
    assert!(cloud.compute().to_string().contains(PLANTED_SECRET));
    let shown = json!([created, read]).to_string();
    assert!(!shown.contains(PLANTED_SECRET) && !shown.contains("hunter2"), "{shown}");
}

fn with_user_data(text: &str) -> Value {
    json!({"spec": {"cpu": {"cores": 1}, "memory": "1GiB", "image": "1", "cloud_init": {"user_data": text}}})
}

#[tokio::test]
async fn user_data_is_sent_and_compared_as_data() {
    let cloud = Cloud::empty().await;
    for no_mapping in ["#!/bin/sh\necho note: hello\n", "[nginx]", "a: ["] {
        let refusal = cloud.run("create", with_user_data(no_mapping)).await.failure();
        assert!(refusal.message.starts_with("spec.cloud_init.user_data:"), "{refusal}");
    }
    assert_eq!(cloud.sim.controls.requests.writes(), []);

    let config = "#cloud-config\nssh_pwauth: no\nwrite_files: [{path: /a, permissions: 0644}]\n";
    let created = cloud.run("ensure", with_user_data(config)).await.success();
    assert!(created.changes.iter().any(|it| it.path == "cloud_init.user_data" && it.to == "(hidden)"));
    let data = json!({"ssh_pwauth": false, "write_files": [{"path": "/a", "permissions": "0644"}]});
    assert_eq!(cloud.compute()["userdata"], data);
    for same in [config, &data.to_string()] {
        assert!(!cloud.run("ensure", with_user_data(same)).await.success().changed);
    }
    assert_eq!(
        cloud.run("ensure", with_user_data("ssh_pwauth: yes")).await.failure().code,
        Code::Unsupported
    );
}

#[tokio::test]
async fn the_job_that_sent_user_data_does_not_mind_that_the_platform_rewrote_it() {
    let cloud = Cloud::with(Options { adds_user_data: true, ..Options::default() }).await;
    cloud.run("create", with_user_data("packages: [nginx]")).await.success();
    assert_eq!(cloud.compute()["userdata"], json!({"packages": ["nginx"], "manage_etc_hosts": true}));
}

#[tokio::test]
async fn custom_fields_are_staged_and_come_back_whole_if_the_compute_does_not_start_with_new_ones() {
    let (cloud, fields) = (Cloud::running().await, |fields| json!({"dynamix": {"custom_fields": fields}}));
    assert!(cloud.run("update", json!({"spec": fields(json!({"a": 1}))})).await.success().reboot_required);
    cloud.sim.controls.tasks.hold_next_of("start").fail("The XML is not valid");
    assert!(cloud.update(fields(json!({"a": 1, "b": 2}))).await.outcome.reverted);
    let compute = cloud.compute();
    assert_eq!((&compute["customFields"], &compute["techStatus"]), (&json!({"a": 1}), &json!("STARTED")));
}

#[tokio::test]
async fn a_disk_that_someone_else_made_grows_by_its_name_and_never_shrinks() {
    let (cloud, sized) = (Cloud::running().await, |size| json!({"disks": {"spare-70": {"size": size}}}));
    cloud.call("diskAttach", "diskId=70");
    let changes = cloud.update(sized("30GiB")).await.success().changes;
    assert_eq!(json!(changes), json!([{"path": "disks.spare-70.size", "from": "20GiB", "to": "30GiB"}]));
    assert_eq!(cloud.update(sized("20GiB")).await.failure().code, Code::InvalidSpec);
}

#[tokio::test]
async fn a_name_that_could_mean_two_disks_is_refused() {
    let cloud = Cloud::running().await;
    cloud.call("diskAttach", "diskId=70");
    cloud.call("diskAdd", "diskName=boot&size=5");
    for disks in [json!({"70": null}), json!({"boot": {"size": "20GiB"}})] {
        assert!(cloud.update(json!({"disks": disks})).await.failure().message.contains("could mean"));
    }
    assert!(!cloud.update(cloud.read().await.state.unwrap()).await.success().changed);
}

#[tokio::test]
async fn networks_attach_lowest_weight_first_and_zero_last() {
    let network = |id, weight| json!({"net_type": "VINS", "net_id": id, "weight": weight});
    let block = json!({"networks": [network(20, 0), network(21, 9), network(22, 1)]});
    let spec = json!({"cpu": {"cores": 1}, "memory": "1GiB", "image": "1", "dynamix": block});
    let created = Cloud::empty().await.after("create", json!({"spec": spec})).await;
    let updated =
        Cloud::running().await.after("update", json!({"spec": {"dynamix": {"networks": null}}})).await;
    updated.update(json!({"dynamix": block})).await.success();
    for cloud in [created, updated] {
        let order: Vec<_> = cloud.compute()["interfaces"]
            .as_array()
            .unwrap()
            .iter()
            .map(|nic| nic["netId"].clone())
            .collect();
        assert_eq!(order, [22, 21, 20]);
    }
}

#[tokio::test]
async fn forwarded_ports_survive_a_change_of_address() {
    let cloud = populated().await;
    let networks = json!([{"net_type": "VINS", "net_id": 22}]);
    let state = cloud.update(json!({"dynamix": {"networks": networks}})).await.success().state.unwrap();
    assert_eq!(state["dynamix"]["port_forwarding"], everything()["dynamix"]["port_forwarding"]);
}

#[tokio::test]
async fn growth_is_live_and_shrinking_needs_permission() {
    let cloud = Cloud::running().await;
    cloud
        .run("update", json!({"spec": {"cpu": {"cores": 4}}, "params": {"force_resize": true}}))
        .await
        .success();
    assert!(cloud.bodies("compute/resize")[0].ends_with("cpu=4&ram=2048&force=true"));
    let refusal =
        cloud.run("update", json!({"spec": {"memory": "1GiB", "labels": {"a": "b"}}})).await.failure();
    assert_eq!(refusal.code, Code::DisruptionNotAllowed);
    assert!(refusal.message.starts_with("spec.memory:"), "{refusal}");
    assert_eq!(cloud.kinds(), ["resize"]);
}

#[tokio::test]
async fn a_change_that_needs_a_stop_leaves_the_power_as_it_was_even_when_it_fails() {
    for (running, after) in [(true, "STARTED"), (false, "STOPPED")] {
        let cloud = Cloud::empty().await.and_vm(running);
        cloud.update(json!({"dynamix": {"extra_disks": [70]}})).await.success();
        cloud.update(json!({"dynamix": {"extra_disks": []}})).await.success();
        assert_eq!(cloud.compute()["techStatus"], after);
        let failed = cloud.update(json!({"cpu": {"cores": 1}, "dynamix": {"pci_devices": [999]}})).await;
        assert_eq!(
            failed.outcome.changes.iter().map(|change| &change.path).collect::<Vec<_>>(),
            ["cpu.cores"]
        );
        assert!(failed.failure().message.contains("Device is not available"));
        assert_eq!(cloud.compute()["techStatus"], after);
    }
}

#[tokio::test]
async fn a_202_to_a_disk_resize_is_success_that_needs_a_restart() {
    let grow = |size| json!({"disks": {"boot": {"size": size}}});
    for platform_3 in [false, true] {
        let cloud = Cloud::with(Options { no_online_resize: true, platform_3, ..Options::default() })
            .await
            .and_vm(true);
        assert!(cloud.run("update", json!({"spec": grow("20GiB")})).await.success().reboot_required);
        let lost = cloud.sim.controls.faults.add(Rule::new(Fault::LostReply).writes().times(1));
        assert!(!cloud.update(grow("30GiB")).await.success().reboot_required);
        assert_eq!(lost.fired(), 1);
        assert_eq!(cloud.kinds(), ["resize2", "resize2", "stop", "start"]);
    }
}

#[tokio::test]
async fn a_size_that_shows_only_after_a_restart_is_staged_until_then_and_read_back_afterwards() {
    let options = Options { no_online_resize: true, old_size_until_restart: true, ..Options::default() };
    let (cloud, grow) =
        (Cloud::with(options).await.and_vm(true), |size| json!({"disks": {"boot": {"size": size}}}));
    assert!(cloud.run("update", json!({"spec": grow("20GiB")})).await.success().reboot_required);
    assert_eq!(cloud.update(grow("30GiB")).await.success().state.unwrap()["disks"]["boot"]["size"], "30GiB");
    cloud.sim.controls.faults.add(Rule::new(Fault::NoEffect).path("resize2"));
    assert_eq!(cloud.update(grow("40GiB")).await.failure().code, Code::NotApplied);
}

#[tokio::test]
async fn false_and_no_networks_are_sent_rather_than_left_out() {
    let spec = json!({"cpu": {"cores": 1}, "memory": "128MiB", "dynamix": {"networks": [], "without_boot_disk": true}});
    let cloud = Cloud::empty().await.after("create", json!({"spec": spec})).await;
    let compute = cloud.compute();
    assert_eq!((&compute["interfaces"], &compute["disks"]), (&json!([]), &json!([])));
    assert!(cloud.bodies("kvmx86/create")[0].contains("&start=false&"));
}

#[tokio::test]
async fn one_port_is_sent_with_a_signed_end_and_a_rule_may_lack_its_value() {
    let rule = json!({"topology": "compute", "policy": "RECOMMENDED", "mode": "ANY", "key": "web"});
    let block =
        json!({"port_forwarding": [{"public_port_start": 22, "proto": "udp"}], "affinity_rules": [rule]});
    let cloud = Cloud::running().await.after("update", json!({"spec": {"dynamix": block}})).await;
    assert!(
        cloud.bodies("pfwAdd")[0].ends_with("publicPortStart=22&publicPortEnd=-1&localBasePort=22&proto=udp")
    );
    assert!(!cloud.update(json!({"dynamix": block})).await.success().changed);
}

#[tokio::test]
async fn a_rule_that_is_there_twice_is_removed_twice() {
    let cloud = Cloud::running().await;
    (0..2)
        .for_each(|_| cloud.call("affinityRuleAdd", "topology=node&policy=REQUIRED&mode=NE&key=ssd&value=x"));
    assert_eq!(cloud.read().await.state.unwrap()["dynamix"]["affinity_rules"], json!([rule("ssd")]));
    cloud.update(json!({"dynamix": {"affinity_rules": null}})).await.success();
    assert_eq!(cloud.compute()["affinityRules"], json!([]));
}

#[tokio::test]
async fn a_platform_that_ignores_newer_parameters_is_found_out() {
    let cloud =
        Cloud::with(Options { platform_3: true, bare_lists: true, ..Options::default() }).await.and_vm(false);
    for spec in [json!({"dynamix": {"cpu_pin": true}}), json!({"autostart": true})] {
        assert_eq!(cloud.update(spec).await.failure().code, Code::Unsupported);
    }
    let valueless = json!({"topology": "node", "policy": "REQUIRED", "mode": "ANY", "key": "ssd"});
    let refusal = cloud.update(json!({"dynamix": {"anti_affinity_rules": [valueless]}})).await.failure();
    assert!(refusal.message.starts_with("spec.dynamix.anti_affinity_rules:"), "{refusal}");
    assert_eq!(cloud.kinds(), [""; 0]);
    let spec = json!({"cpu": {"cores": 1}, "memory": "1GiB", "image": "1", "dynamix": {"chipset": "Q35"}});
    let created = cloud.run("create", json!({"vm": "new", "spec": spec})).await;
    assert!(created.outcome.resource.is_some());
    assert!(created.failure().message.contains("`chipset`"));

    // Its CD drive cannot be read, and still can be changed.
    for cd in [json!({"cdrom_id": 50}), json!({"cdrom_id": 51}), Value::Null] {
        cloud.update(json!({"dynamix": {"cd": cd}})).await.success();
    }
    assert_eq!(cloud.sim.controls.effects.kinds(VM), ["cdInsert", "cdEject", "cdInsert", "cdEject"]);
}

#[tokio::test]
async fn a_write_that_is_accepted_and_does_not_show_is_a_failure() {
    let cloud = Cloud::empty().await.and_vm(false);
    cloud.sim.controls.faults.add(Rule::new(Fault::error(200, "true")).writes());
    let failed = cloud.update(json!({"dynamix": {"hp_backed": true}})).await;
    assert!(!failed.outcome.changed);
    let failure = failed.failure();
    assert_eq!(failure.code, Code::NotApplied);
    assert!(failure.message.starts_with("spec.dynamix.hp_backed:"), "{failure}");
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_before_any_write() {
    let cloud = Cloud::running().await;
    let thirteen: Value = (0..13).map(|n| (format!("d{n}"), json!({"size": "1GiB"}))).collect();
    let refused = [
        (json!({"cpu": {"cores": 129}}), "cpu.cores"),
        (json!({"cpu": {"sockets": 2}}), "cpu.sockets"),
        (json!({"memory": "100MiB"}), "memory"),
        (json!({"memory": null}), "memory"),
        (json!({"image": "2"}), "image"),
        (json!({"image": "debian"}), "image"),
        (json!({"disks": thirteen}), "disks"),
        (json!({"disks": {"boot": null}}), "disks.boot"),
        (json!({"disks": {"boot": {"size": "5GiB"}}}), "disks.boot.size"),
        (json!({"disks": {"new": {"size": "1536MiB"}}}), "disks.new.size"),
        (json!({"disks": {"boot": {"storage": "fast"}}}), "disks.boot.storage"),
        (json!({"nics": {"net0": {"network": "a"}}}), "nics"),
        (json!({"cloud_init": {"user": "me"}}), "cloud_init"),
        (json!({"labels": {"team": ""}}), "labels.team"),
        (json!({"dynamix": {"rg_id": 12}}), "dynamix.rg_id"),
        (json!({"dynamix": {"networks": []}}), "dynamix.networks"),
        (json!({"disks": {"bootdisk": {"size": "20GiB"}}}), "disks.bootdisk"),
        (json!({"dynamix": {"stateless": true}}), "dynamix.driver"),
        (json!({"dynamix": {"is": "linux"}}), "dynamix.is"),
        (json!({"power": "running", "dynamix": {"enabled": false}}), "power"),
        (
            json!({"dynamix": {"networks": null, "port_forwarding": [{"public_port_start": 1, "proto": "tcp"}]}}),
            "dynamix.port_forwarding",
        ),
    ];
    for (mut spec, path) in refused {
        spec["description"] = "would be written first".into();
        let message = cloud.update(spec).await.failure().message;
        assert!(message.starts_with(&format!("spec.{path}:")), "{path}: {message}");
    }
    let late_flaw = json!({"cpu": {"cores": 1}, "memory": "1GiB", "image": "1", "disks": {"logs": {}}});
    assert_eq!(
        cloud.run("create", json!({"vm": "new", "spec": late_flaw})).await.failure().code,
        Code::InvalidSpec
    );
    assert_eq!(cloud.sim.controls.requests.writes(), []);
}

#[test]
fn limits_and_enumerations_make_a_job_invalid() {
    let network = |kind: &str, mtu: u32| json!({"net_type": kind, "net_id": 1, "mtu": mtu});
    let ports =
        |start: u32, end: u32| json!({"public_port_start": start, "public_port_end": end, "proto": "tcp"});
    let invalid = [
        (json!({"extra_disks": (1..=13).collect::<Vec<_>>()}), "extra_disks"),
        (json!({"extra_disks": [1, 1]}), "extra_disks.1"),
        (json!({"networks": vec![network("DPDK", 1); 9]}), "networks"),
        (json!({"networks": [network("DPDK", 9217)]}), "networks.0"),
        (json!({"networks": [network("VINS", 1500)]}), "networks.0"),
        (json!({"networks": [network("VLAN", 1500)]}), "networks.0.net_type"),
        (json!({"port_forwarding": [ports(9, 8)]}), "port_forwarding.0"),
        (json!({"port_forwarding": [ports(1, 8), ports(8, 9)]}), "port_forwarding.1"),
        (json!({"user_access": [{"username": "a", "access_type": "W"}]}), "user_access.0.access_type"),
        (
            json!({"affinity_rules": [{"topology": "node", "policy": "REQUIRED", "mode": "EN", "key": "a"}]}),
            "affinity_rules.0.mode",
        ),
        (json!({"driver": "KVM_PPC"}), "driver"),
        (json!({"driver": "KVM_X86", "stateless": true}), "stateless"),
    ];
    for (block, path) in invalid {
        let job =
            json!({"key": "k", "target": "lab", "vm": VM, "action": "update", "spec": {"dynamix": block}});
        assert_eq!(
            vmjobs_schemas::Job::from_value(job).unwrap_err().path.join("."),
            format!("spec.dynamix.{path}")
        );
    }
}

#[tokio::test]
async fn limits_reach_old_and_new_disks_and_the_boot_order_lists_kinds_of_device() {
    let cloud = Cloud::running().await;
    let disks = json!({"boot": {"iops": null, "bandwidth": "1MiB/s"}, "a": {"size": "1GiB", "iops": 100}, "b": {"size": "1GiB", "iops": 200}});
    let mut update = json!({"spec": {"disks": disks, "boot_order": ["network", "boot"]}, "dry_run": true});
    let dry = cloud.run("update", update.clone()).await.success();
    update["dry_run"] = false.into();
    let real = cloud.run("update", update.clone()).await.success();
    assert!(dry.steps == real.steps && real.reboot_required, "{dry:?} {real:?}");

    let compute = cloud.compute();
    let limits = |disk: &Value| {
        ["total_iops_sec", "total_bytes_sec"].map(|name| disk["iotune"][name].as_u64().unwrap_or(0))
    };
    assert_eq!(
        Vec::from_iter(compute["disks"].as_array().unwrap().iter().map(limits)),
        [[0, 1 << 20], [100, 0], [200, 0]]
    );
    assert_eq!(compute["bootOrder"], json!(["network", "hd"]));
    assert!(!cloud.run("update", update).await.success().changed);
    assert_eq!(cloud.update(json!({"boot_order": ["a"]})).await.failure().code, Code::InvalidSpec);
}
