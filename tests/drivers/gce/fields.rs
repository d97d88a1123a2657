//! Every field: set, changed, removed and read.

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::{Fault, Rule, gce::DEFAULT_ACCOUNT};

use super::world::{Cloud, DEBIAN, UBUNTU};

const SCOPE: &str = "https://www.googleapis.com/auth/devstorage.read_only";

/// Everything that a read shows again.
fn everything() -> Value {
    json!({
        "cpu": {"cores": 4}, "memory": "10GiB", "image": DEBIAN, "description": "the shop", "autostart": false,
        "power": "running", "labels": {"team": "web", "tier": "1"},
        "disks": {"boot": {"size": "30GiB", "storage": "pd-balanced"}, "data": {"size": "50GiB", "storage": "pd-ssd"}},
        "nics": {"nic0": {"network": "default", "model": "GVNIC"}, "nic1": {"network": "backend"}},
        "gce": {
            "min_cpu_platform": "Intel Ice Lake", "tags": ["http", "ssh"],
            "disks": {"data": {"auto_delete": false, "multi_writer": true}},
            "nics": {"nic0": {
                "subnetwork": "default", "network_ip": "10.128.0.50", "access_config": {"network_tier": "STANDARD"},
                "alias_ip_ranges": [
                    {"ip_cidr_range": "10.1.0.0/24", "subnetwork_range_name": "pods"},
                    {"ip_cidr_range": "10.2.0.0/24", "candidate_subnetwork_range_names": ["a", "b"]},
                ],
            }},
            "scheduling": {
                "on_host_maintenance": "TERMINATE", "provisioning_model": "SPOT", "preemptible": true, "min_node_cpus": 2,
                "instance_termination_action": "STOP", "maintenance_interval": "PERIODIC", "maintenance_freeze_duration_hours": 24,
            },
            "service_account": {"email": "web@example.iam.gserviceaccount.com", "scopes": [SCOPE]},
            "deletion_protection": true, "can_ip_forward": true, "local_ssd_encryption_mode": "CMEK_ENCRYPTION",
            "reservation_affinity": {"consume_reservation_type": "SPECIFIC_RESERVATION", "key": "name", "values": ["r1"]},
            "post_key_revocation_action_type": "SHUTDOWN", "erase_windows_vss_signature": true,
            "shielded_vm_config": {"enable_secure_boot": true, "enable_vtpm": true, "enable_integrity_monitoring": false},
        },
    })
}

fn with_secrets(mut spec: Value) -> Value {
    spec["cloud_init"] = json!({"user": "deploy", "ssh_keys": ["ssh-ed25519 AAAA me"]});
    spec["gce"]["metadata"] = json!({"startup-script": "echo hunter2hunter2"});
    spec["gce"]["partner_metadata"] =
        json!({"a.example.com": {"token": "hunter2hunter2", "more": {"x": 1, "y": 2}}});
    spec
}

#[track_caller]
fn assert_holds(state: &Value, spec: &Value, at: &str) {
    match spec.as_object() {
        Some(fields) => {
            fields.iter().for_each(|(name, field)| assert_holds(&state[name], field, &format!("{at}.{name}")))
        }
        None => assert_eq!(state, spec, "{at}"),
    }
}

async fn populated() -> Cloud {
    Cloud::empty().await.after("create", json!({"spec": with_secrets(everything())})).await
}

#[tokio::test]
async fn a_fully_populated_spec_is_created_read_back_and_plans_nothing() {
    let (cloud, spec) = (Cloud::empty().await, with_secrets(everything()));
    let created = cloud.run("create", json!({"spec": spec})).await.success();
    assert_eq!(cloud.kinds(), ["create"]);
    let read = cloud.read().await;
    assert_holds(read.state.as_ref().unwrap(), &everything(), "state");
    assert_eq!(
        read.resource.as_ref().unwrap().details["metadata_keys"],
        json!(["ssh-keys", "startup-script"])
    );
    assert_eq!(cloud.instance()["partnerMetadata"]["a.example.com"]["entries"]["token"], "hunter2hunter2");
    assert!(!json!([created, read]).to_string().contains("hunter2"));
    for again in [spec, read.state.unwrap()] {
        assert_eq!(cloud.run("ensure", json!({"spec": again})).await.success().steps, [""; 0]);
    }
}

#[tokio::test]
async fn every_field_changes_with_one_stop() {
    let spec = json!({
        "cpu": {"cores": 8}, "memory": "20GiB", "description": "new", "autostart": true, "labels": {"team": "db"},
        "disks": {"boot": {"size": "40GiB"}, "logs": {"size": "5GiB", "storage": "pd-standard"}},
        "nics": {"nic1": {"network": "storage"}},
        "gce": {
            "min_cpu_platform": "Intel Cascade Lake", "tags": ["db"], "disks": {"data": {"auto_delete": true}},
            "nics": {
                "nic0": {"network_ip": "10.128.0.51", "access_config": {"network_tier": "PREMIUM"}, "alias_ip_ranges": [{"ip_cidr_range": "10.3.0.0/24"}]},
                "nic1": {"alias_ip_ranges": [{"ip_cidr_range": "10.4.0.1/32"}]},
            },
            "scheduling": {"on_host_maintenance": "MIGRATE", "provisioning_model": "STANDARD", "preemptible": false, "maintenance_interval": "AS_NEEDED"},
            "service_account": {"email": "db@example.iam.gserviceaccount.com"}, "deletion_protection": false, "can_ip_forward": false,
            "reservation_affinity": {"consume_reservation_type": "NO_RESERVATION"},
            "post_key_revocation_action_type": "NOOP", "shielded_vm_config": {"enable_secure_boot": false},
        },
    });
    let cloud = populated().await;
    let state = cloud.update(spec.clone()).await.success().state.unwrap();
    assert_holds(&state, &spec, "state");
    assert_holds(
        &state,
        &json!({"labels": {"tier": "1"}, "gce": {"service_account": {"scopes": [SCOPE]}, "scheduling": {"min_node_cpus": 2}}}),
        "kept",
    );
    let power: Vec<_> = cloud.kinds().into_iter().filter(|kind| kind == "stop" || kind == "start").collect();
    assert_eq!(power, ["stop", "start"]);
    assert!(!cloud.update(spec).await.success().changed);
}

#[tokio::test]
async fn null_removes_whatever_can_be_removed() {
    let spec = json!({
        "description": null, "autostart": null, "labels": {"team": null}, "disks": {"data": null}, "cloud_init": null,
        "gce": {
            "min_cpu_platform": null, "tags": null, "nics": {"nic0": {"access_config": null, "alias_ip_ranges": null}},
            "metadata": {"startup-script": null}, "partner_metadata": {"a.example.com": null}, "scheduling": null,
            "service_account": null, "deletion_protection": null, "can_ip_forward": null, "reservation_affinity": null,
            "post_key_revocation_action_type": null, "shielded_vm_config": null,
        },
    });
    let defaults = json!({
        "description": null, "autostart": true, "labels": {"team": null, "tier": "1"}, "disks": {"data": null},
        "gce": {
            "min_cpu_platform": null, "tags": [], "nics": {"nic0": {"access_config": null, "alias_ip_ranges": []}},
            "scheduling": {"on_host_maintenance": "MIGRATE", "preemptible": false, "maintenance_interval": null},
            "service_account": null, "deletion_protection": false, "can_ip_forward": false, "post_key_revocation_action_type": null,
            "reservation_affinity": {"consume_reservation_type": "ANY_RESERVATION"}, "shielded_vm_config": {"enable_secure_boot": false},
        },
    });
    let cloud = populated().await;
    let outcome = cloud.update(spec.clone()).await.success();
    assert_holds(&outcome.state.unwrap(), &defaults, "state");
    assert_holds(
        &outcome.resource.unwrap().details.into(),
        &json!({"metadata_keys": [], "partner_metadata_namespaces": []}),
        "details",
    );
    assert!(!cloud.update(spec).await.success().changed);

    // The disk was only detached, and can come back.
    let detached = cloud.sim.all("disks").into_iter().find(|disk| disk["users"] == json!([])).unwrap();
    let state = cloud
        .update(json!({"gce": {"disks": {"back": {"source": detached["name"]}}}}))
        .await
        .success()
        .state
        .unwrap();
    assert_holds(
        &state,
        &json!({"disks": {"back": {"size": "50GiB"}}, "gce": {"disks": {"back": {"auto_delete": false}}}}),
        "state",
    );
}

#[tokio::test]
async fn metadata_changes_key_by_key_and_its_values_stay_hidden() {
    let cloud = populated().await;
    let spec = json!({
        "cloud_init": {"user": "ops", "ssh_keys": ["ssh-ed25519 BBBB you"]},
        "gce": {"metadata": {"startup-script": "echo swordfish"}, "partner_metadata": {"a.example.com": {"more": {"x": 3}}}},
    });
    let refusal = Fault::error(400, "Invalid value: 'echo swordfish' beside deploy:ssh-ed25519 AAAA me");
    cloud.sim.controls.faults.add(Rule::new(refusal).writes().times(1));
    assert_eq!(
        cloud.update(spec.clone()).await.failure().message,
        "Invalid value: '(hidden)' beside (hidden)"
    );

    let outcome = cloud.run("update", json!({"spec": spec})).await.success();
    assert!(
        outcome.changes.len() == 3
            && outcome.changes.iter().all(|change| change.from == "(hidden)" && change.to == "(hidden)")
    );
    let instance = cloud.instance();
    assert_eq!(
        instance["metadata"]["items"][0]["value"],
        "deploy:ssh-ed25519 AAAA me\nops:ssh-ed25519 BBBB you"
    );
    assert_eq!(instance["partnerMetadata"], json!({"a.example.com": {"entries": {"more": {"x": 3}}}}));
}

#[tokio::test]
async fn a_custom_type_that_google_renames_does_not_reboot_the_instance_on_every_run() {
    let cloud = Cloud::running().await;
    let figures = json!({"cpu": {"cores": 16}, "memory": "128GiB"});
    assert_eq!(
        cloud.update(figures.clone()).await.success().state.unwrap()["gce"]["machine_type"],
        "n2-highmem-16"
    );
    for same in
        [figures, json!({"gce": {"machine_type": "n2-custom-16-131072"}}), json!({"gce": {"series": "n2"}})]
    {
        assert!(!cloud.update(same).await.success().changed);
    }
}

#[tokio::test]
async fn the_default_account_and_short_scopes_are_compared_as_google_stores_them() {
    let spec = json!({"gce": {"service_account": {"email": "default", "scopes": ["storage-ro"]}}});
    for may_read_project in [true, false] {
        let cloud = Cloud::running().await;
        if !may_read_project {
            cloud.sim.deny("compute.projects.get");
        }
        assert!(cloud.update(spec.clone()).await.success().changed);
        assert_eq!(
            cloud.instance()["serviceAccounts"],
            json!([{"email": DEFAULT_ACCOUNT, "scopes": [SCOPE]}])
        );
        assert!(!cloud.update(spec.clone()).await.success().changed);
    }
    let foreign = json!([{"email": "1-compute@developer.gserviceaccount.com", "scopes": [SCOPE]}]);
    let cloud = Cloud::holding(json!({"serviceAccounts": foreign})).await;
    cloud.update(spec).await.success();
    assert_eq!(cloud.instance()["serviceAccounts"][0]["email"], DEFAULT_ACCOUNT);
}

#[tokio::test]
async fn what_depends_on_the_provisioning_model_follows_it() {
    let cloud = Cloud::running().await;
    let standard = cloud.instance()["scheduling"].take();
    let model = |scheduling| json!({"gce": {"scheduling": scheduling}});
    for (there, back) in [
        (
            json!({"provisioning_model": "SPOT", "instance_termination_action": "STOP"}),
            json!({"provisioning_model": "STANDARD"}),
        ),
        (json!({"preemptible": true}), json!({"preemptible": false})),
    ] {
        cloud.update(model(there)).await.success();
        let interruptible =
            json!({"preemptible": true, "automaticRestart": false, "onHostMaintenance": "TERMINATE"});
        assert_holds(&cloud.instance()["scheduling"], &interruptible, "scheduling");
        cloud.update(model(back)).await.success();
        assert_eq!(cloud.instance()["scheduling"], standard);
    }
}

#[tokio::test]
async fn custom_types_are_named_by_series_and_extended_where_they_must_be() {
    let cloud = Cloud::running().await;
    for (series, cores, memory, name) in [
        ("n1", 1, "1GiB", "custom-1-1024"),
        ("n2", 2, "32GiB", "n2-custom-2-32768-ext"),
        ("n2d", 48, "24GiB", "n2d-custom-48-24576"),
        ("e2", 2, "3GiB", "e2-custom-2-3072"),
    ] {
        let state = cloud
            .update(json!({"cpu": {"cores": cores}, "memory": memory, "gce": {"series": series}}))
            .await
            .success()
            .state
            .unwrap();
        assert_eq!(state["gce"]["machine_type"], name);
    }
}

#[tokio::test]
async fn an_alias_range_given_by_its_size_is_allocated_once() {
    let cloud = Cloud::running().await;
    let spec = json!({"gce": {"nics": {"nic0": {"alias_ip_ranges": [{"ip_cidr_range": "/24"}, {"ip_cidr_range": "10.9.0.1"}]}}}});
    assert!(cloud.update(spec.clone()).await.success().changed);
    assert!(!cloud.update(spec).await.success().changed);
}

#[tokio::test]
async fn a_change_that_needs_a_stop_leaves_the_power_as_it_was_even_when_it_fails() {
    for (first, after) in [("start", "RUNNING"), ("stop", "TERMINATED")] {
        let cloud = Cloud::running().await.after(first, json!({})).await;
        let failed =
            cloud.update(json!({"cpu": {"cores": 4}, "gce": {"min_cpu_platform": "AMD Milan"}})).await;
        assert_eq!(
            failed.outcome.changes.iter().map(|change| &change.path).collect::<Vec<_>>(),
            ["cpu.cores", "gce.machine_type"]
        );
        assert!(failed.failure().message.contains("not compatible with CPU platform"));
        assert_eq!(cloud.instance()["status"], after);
    }
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_before_any_write() {
    let cloud = Cloud::running().await;
    let refused = [
        (json!({"cpu": {"cores": 3}}), "cpu.cores"),
        (json!({"cpu": {"model": "host"}}), "cpu.model"),
        (json!({"memory": "8200MiB"}), "memory"),
        (json!({"memory": "64GiB", "gce": {"series": "e2"}}), "memory"),
        (json!({"cpu": {"cores": 8}, "gce": {"machine_type": "n2-standard-4"}}), "gce.machine_type"),
        (json!({"gce": {"machine_type": "n9-huge-1"}}), "gce.machine_type"),
        (json!({"image": UBUNTU}), "image"),
        (json!({"labels": {"Team": "web"}}), "labels.Team"),
        (json!({"labels": {"vmjobs-job": null}}), "labels.vmjobs-job"),
        (json!({"disks": {"boot": null}}), "disks.boot"),
        (json!({"disks": {"boot": {"size": "5GiB"}}}), "disks.boot.size"),
        (json!({"disks": {"boot": {"storage": "pd-ssd"}}}), "disks.boot.storage"),
        (json!({"disks": {"../x": {"size": "5GiB"}}}), "disks.../x"),
        (json!({"nics": {"nic1": {"network": "backend"}}}), "nics.nic1"),
        (json!({"nics": {"nic0": null}}), "nics.nic0"),
        (json!({"nics": {"nic0": {"vlan": 5}}}), "nics.nic0.vlan"),
        (json!({"cloud_init": {"user": "me"}}), "cloud_init"),
        (
            json!({"cloud_init": {"user_data": "#cloud-config"}, "gce": {"metadata": {"user-data": "b"}}}),
            "gce.metadata.user-data",
        ),
        (json!({"autostart": true, "gce": {"scheduling": {"provisioning_model": "SPOT"}}}), "autostart"),
        (
            json!({"gce": {"scheduling": {"preemptible": true, "on_host_maintenance": "MIGRATE"}}}),
            "gce.scheduling.on_host_maintenance",
        ),
        (
            json!({"gce": {"scheduling": {"provisioning_model": "SPOT", "preemptible": false}}}),
            "gce.scheduling.preemptible",
        ),
        (json!({"nics": {"nic0": {"network": "missing"}}}), "nics.nic0.network"),
        (json!({"gce": {"nics": {"nic0": {"subnetwork": "missing"}}}}), "gce.nics.nic0.subnetwork"),
        (json!({"nics": {"nic0": {"network": "projects/123/global/networks/default"}}}), "nics.nic0.network"),
        (json!({"disks": {"new": {"image": "projects/123/global/images/a"}}}), "disks.new.image"),
        (
            json!({"gce": {"service_account": {"email": "a@b.example", "scopes": ["default"]}}}),
            "gce.service_account.scopes",
        ),
        (json!({"disks": {"new": {"image": "missing"}}}), "disks.new.image"),
        (json!({"disks": {"new": {"image": DEBIAN, "size": "5GiB"}}}), "disks.new.size"),
        (json!({"gce": {"disks": {"new": {"source": "missing"}}}}), "gce.disks.new.source"),
        (json!({"gce": {"erase_windows_vss_signature": true}}), "gce.erase_windows_vss_signature"),
    ];
    for (mut spec, path) in refused {
        spec["description"] = "would be written first".into();
        let message = cloud.update(spec).await.failure().message;
        assert!(message.starts_with(&format!("spec.{path}:")), "{path}: {message}");
    }
    let unpermitted =
        cloud.run("update", json!({"spec": {"description": "x", "cpu": {"cores": 4}}})).await.failure();
    assert!(
        unpermitted.code == Code::DisruptionNotAllowed && unpermitted.message.starts_with("spec.cpu.cores:")
    );
    assert_eq!(cloud.run("delete", json!({"vm": "../disks/web-1"})).await.failure().code, Code::InvalidSpec);
    assert_eq!(cloud.writes(), []);
}

const KEY: &str = "projects/sim-project/locations/us-central1/keyRings/ring/cryptoKeys/key";

#[tokio::test]
async fn special_hardware_is_made_read_changed_and_removed() {
    let fixed = json!({
        "hostname": "web.example.com", "scratch_disks": [{"interface": "NVME"}], "confidential_instance_type": "SEV",
        "disks": {"boot": {"kms_key_name": KEY}}, "nics": {"nic0": {"stack_type": "IPV4_IPV6", "external_ipv6": true}},
        "machine_type": "n2d-standard-2",
    });
    let (spec, cloud) = (json!({"image": DEBIAN, "gce": fixed}), Cloud::empty().await);
    let made = cloud.run("create", json!({"spec": spec})).await.success();
    assert_holds(&made.state.unwrap(), &spec, "");
    let raw = cloud.instance();
    assert_eq!((&raw["hostname"], &raw["disks"][1]["type"]), (&json!("web.example.com"), &json!("SCRATCH")));
    assert_eq!(raw["networkInterfaces"][0]["ipv6AccessConfigs"][0]["type"], "DIRECT_IPV6");
    assert!(!cloud.run("ensure", json!({"spec": spec})).await.success().changed);
    for other in [
        json!({"hostname": "db.example.com"}),
        json!({"scratch_disks": []}),
        json!({"confidential_instance_type": "TDX"}),
        json!({"disks": {"boot": {"kms_key_name": "other"}}}),
        json!({"nics": {"nic0": {"external_ipv6": false}}}),
    ] {
        assert!(cloud.update(json!({"gce": other})).await.failure().message.contains("is fixed"), "{other}");
    }

    let cloud = Cloud::running().await;
    let (before, spec) = (cloud.read().await.state, json!({"gce": hardware()}));
    let changed = cloud.run("update", json!({"spec": spec, "disruption": "restart"})).await.success();
    assert_holds(&changed.state.unwrap(), &spec, "");
    let scheduling = cloud.instance()["scheduling"].take();
    assert_eq!(
        (&scheduling["maxRunDuration"]["seconds"], &scheduling["instanceTerminationAction"]),
        (&json!("7200"), &json!("STOP"))
    );
    let without = json!({"gce": {
        "guest_accelerators": null, "resource_policies": null, "advanced_machine_features": null,
        "scheduling": {"max_run_duration": null}, "nics": {"nic0": {"stack_type": null}},
    }});
    assert_eq!(
        cloud.run("update", json!({"spec": without, "disruption": "restart"})).await.success().state,
        before
    );
}

pub fn hardware() -> Value {
    json!({
        "guest_accelerators": [{"accelerator_type": "nvidia-tesla-t4", "accelerator_count": 2}], "resource_policies": ["nights"],
        "advanced_machine_features": {"enable_nested_virtualization": true, "threads_per_core": 1},
        "scheduling": {"max_run_duration": "2h"}, "nics": {"nic0": {"stack_type": "IPV4_IPV6"}},
    })
}
