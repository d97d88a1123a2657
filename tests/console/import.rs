//! `import`. The states in `terraform/` were written from each provider's schema, and no Terraform has made them.

use std::fs;

use serde_json::{Value, json};
use vmjobs_sim::{dynamix, gce, kube, kubevirt, rancher};
use vmjobs_tests::{conformance::jobs_in, needs::repository};

use super::desk::{Desk, Printed};

fn state(name: &str) -> String {
    fs::read_to_string(repository().join(format!("tests/console/terraform/{name}.json"))).unwrap()
}

async fn desk_with_other(settings: Value) -> Desk {
    Desk::with(0, &toml::to_string(&json!({"targets": {"other": settings}})).unwrap()).await
}

/// Imports a state, and finds no difference. Gives what the command said, and the jobs of its files.
async fn import(desk: &Desk, target: &str, state: String) -> (Printed, Vec<Value>) {
    let folder = desk.site.folder().join("fleet");
    let printed =
        desk.feed(&format!("import --target {target} --dir {}", folder.display()), state).await.exits(0);
    desk.run(&format!("diff {}", folder.display())).await.exits(0);
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    paths.sort();
    let texts: Vec<_> = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let all = texts.concat() + &printed.err;
    assert!(!all.contains("hunter2") && !all.contains("null"), "{all}");
    (printed, texts.iter().map(|text| json!(jobs_in(text.as_bytes())[0])).collect())
}

#[tokio::test]
async fn proxmox_in_modules_with_count_and_for_each() {
    let desk = Desk::new(0).await;
    for (id, name) in [(110, "shop-0"), (111, "db")] {
        let config = format!(
            "name: {name}\ncores: 2\nmemory: 4096\nonboot: 1\nagent: 1\ntags: terraform\nscsi0: ceph:vm-{id}-disk-0,size=20G\n\
             ide2: ceph:vm-{id}-cloudinit,media=cdrom\nnet1: virtio=BC:24:11:00:00:01,bridge=vmbr0,tag=7,firewall=1\nciuser: ops\n\
             ipconfig0: ip=192.0.2.10/24,gw=192.0.2.1\nsmbios1: uuid=00000000-0000-4000-8000-000000000{id}\n"
        );
        desk.sim.add_vm(id, "pve1", &config);
    }
    desk.sim.set_config(111, "cpu", Some("host,flags=+aes"));
    let (printed, jobs) = import(&desk, "lab", state("proxmox")).await;
    let expected = json!({
        "cpu": {"cores": 2, "sockets": 1}, "memory": "4GiB", "autostart": true, "disks": {"scsi0": {"size": "20GiB"}},
        "nics": {"net1": {"network": "vmbr0", "model": "virtio", "vlan": 7}}, "proxmox": {"agent": true},
        "cloud_init": {"user": "ops", "addresses": {"net0": {"ip": "192.0.2.10/24", "gateway": "192.0.2.1"}}},
    });
    assert_eq!(
        (&jobs[1]["spec"], &jobs[1]["expect"]["uid"]),
        (&expected, &json!("00000000-0000-4000-8000-000000000110"))
    );
    assert_eq!((&jobs[0]["vm"], &jobs[0]["spec"]["cpu"]["model"]), (&json!("db"), &json!("host")));
    printed
        .notes("module.shop.proxmox_virtual_environment_vm.vm[0]: Cannot be expressed: clone.0.full, clone.0.retries, clone.0.vm_id, disk.0.backup, network_device.1.firewall, node_name")
        .notes("Sensitive, and so left out: initialization.0.user_account.0.password")
        .notes("[\"db\"]: Sensitive, and so left out: description")
        .notes("not VMs, and so left out: random_password");

    desk.sim.set_config(110, "name", Some("somebody-elses"));
    let command = format!("import --target lab --dir {}", desk.site.folder().join("again").display());
    desk.feed(&command, state("proxmox"))
        .await
        .exits(1)
        .notes("not imported: lab does not have this VM, `110`");
    for (input, cause) in [
        (r#"{"version": 4, "lineage": "a"}"#, "own state file"),
        (r#"{"planned_values": {}}"#, "a plan"),
        ("# a:", "not JSON"),
    ] {
        desk.feed(&command, input).await.exits(2).notes(cause);
    }
}

#[tokio::test]
async fn google() {
    let sim = gce::start(gce::Options::default()).await.unwrap();
    let fields = json!({
        "hostname": "web.example.com", "labels": {"team": "web"}, "tags": {"items": ["http"]},
        "networkInterfaces": [{"accessConfigs": [{}], "stackType": "IPV4_IPV6"}],
        "guestAccelerators": [{"acceleratorType": "projects/sim-project/zones/us-central1-a/acceleratorTypes/nvidia-tesla-t4", "acceleratorCount": 1}],
        "scheduling": {"onHostMaintenance": "TERMINATE", "maxRunDuration": {"seconds": "3600"}, "instanceTerminationAction": "DELETE"},
        "advancedMachineFeatures": {"threadsPerCore": 1},
        "serviceAccounts": [{"email": "web@example.iam.gserviceaccount.com", "scopes": ["https://www.googleapis.com/auth/cloud-platform"]}],
    });
    sim.add_instance("web", fields).unwrap();
    let desk = desk_with_other(json!({"driver": "gce", "url": sim.server.url(), "project": gce::PROJECT, "zone": gce::ZONE, "key": sim.key()})).await;
    let state = state("google").replace("INSTANCE_ID", sim.instance("web").unwrap()["id"].as_str().unwrap());
    let (printed, jobs) = import(&desk, "other", state).await;
    let own = &jobs[0]["spec"]["gce"];
    assert_eq!(
        own["scheduling"],
        json!({"provisioning_model": "STANDARD", "max_run_duration": "1h", "instance_termination_action": "DELETE"})
    );
    assert_eq!(
        (&own["nics"]["nic0"]["access_config"], &own["guest_accelerators"][0]["accelerator_count"]),
        (&json!({"network_tier": "PREMIUM"}), &json!(1))
    );
    printed
        .notes("Cannot be expressed: allow_stopping_for_update, enable_display")
        .notes("left out: metadata.startup-script")
        .notes("gce.hostname");
}

#[tokio::test]
async fn dynamix() {
    let sim = dynamix::start(dynamix::Options::default()).await.unwrap();
    let url = sim.server.url();
    let desk = desk_with_other(json!({"driver": "dynamix", "url": url, "sso_url": url, "app_id": dynamix::APP_ID, "app_secret": dynamix::APP_SECRET, "rg_id": [10]})).await;
    let example = fs::read_to_string(repository().join("docs/examples/dynamix.yaml")).unwrap();
    let made = desk
        .feed("submit - --wait --json", example.replace("target: lab", "target: other"))
        .await
        .exits(0)
        .json();
    let state = state("dynamix").replace("COMPUTE_ID", made[0]["data"]["resource"]["id"].as_str().unwrap());
    let (printed, jobs) = import(&desk, "other", state).await;
    let spec = &jobs[0]["spec"];
    assert_eq!((&spec["disks"]["logs"]["size"], &spec["labels"]["team"]), (&json!("100GiB"), &json!("web")));
    assert_eq!(
        spec["dynamix"]["port_forwarding"],
        json!([{"public_port_start": 8443, "local_port": 443, "proto": "tcp"}])
    );
    printed.notes("Cannot be expressed: detach_disks, permanently, restore").notes("left out: cloud_init");
}

#[tokio::test]
async fn kubevirt_in_both_shapes() {
    let cluster = kubevirt::start(kubevirt::Options::default()).await.unwrap();
    let desk = desk_with_other(json!({"driver": "kubevirt", "url": cluster.url(), "token": kube::TOKEN, "namespace": cluster.namespace})).await;
    for vm in ["flat", "nested"] {
        let spec = json!({
            "cpu": {"cores": 2}, "memory": "8000000000B", "image": "https://images.example.com/debian-12.qcow2", "power": "running",
            "disks": {"root": {"size": "10GiB"}}, "nics": {"main": {"network": "pod"}}, "labels": {"team": "web"},
            "kubevirt": {"instance_labels": {"app": "shop"}, "cpu": {"requests": "500m"}},
        });
        desk.feed("submit - --wait", json!({"target": "other", "vm": vm, "action": "create", "spec": spec}))
            .await
            .exits(0);
    }
    let (printed, jobs) = import(&desk, "other", state("kubevirt")).await;
    for spec in jobs.iter().map(|job| &job["spec"]) {
        assert_eq!(
            (&spec["memory"], &spec["kubevirt"]["instance_labels"]),
            (&json!("7812500KiB"), &json!({"app": "shop"}))
        );
        assert_eq!(
            (&spec["nics"]["main"]["network"], &spec["kubevirt"]["nics"]["main"]["binding"]),
            (&json!("pod"), &json!("masquerade"))
        );
    }
    assert_eq!(
        (&jobs[0]["spec"]["labels"], &jobs[1]["spec"]["labels"]),
        (&Value::Null, &json!({"team": "web"}))
    );
    printed
        .notes("flat: Cannot be expressed: image.accessmodes, wait")
        .notes("spec.0.template.0.spec.0.eviction_strategy");
}

#[tokio::test]
async fn the_pools_of_a_rancher_cluster() {
    let cluster = rancher::start(rancher::Options::default()).await.unwrap();
    let desk = desk_with_other(json!({"driver": "rancher", "url": cluster.url(), "token": kube::TOKEN, "namespace": cluster.namespace})).await;
    let example = fs::read_to_string(repository().join("docs/examples/rancher.yaml")).unwrap();
    desk.feed(
        "submit - --wait",
        example.split("---").next().unwrap().replace("target: lab", "target: other"),
    )
    .await
    .exits(0);
    let (printed, jobs) = import(&desk, "other", state("rancher")).await;
    let spec = &jobs[0]["spec"];
    assert_eq!(
        (&jobs[0]["pool"], &spec["drain_before_delete_timeout"], &spec["quantity"]),
        (&json!("prod/gpu"), &json!("10m"), &json!(3))
    );
    assert_eq!(spec["machine_labels"], json!({"example.com/gpu": "true"}));
    printed.notes("Cannot be expressed: hostname_length_limit");

    let mut state: Value = state("rancher").parse().unwrap();
    let resources = &mut state["values"]["root_module"]["resources"];
    resources[0]["values"]["rke_config"][0]["machine_pools"][0]["taints"][0]["value"] = "hunter2".into();
    resources[0]["sensitive_values"] =
        json!({"rke_config": [{"machine_pools": [{"taints": [{"value": true}]}]}]});
    *resources = json!([resources[0], resources[0]]);
    let command = format!("import --target other --dir {}", desk.site.folder().join("twice").display());
    desk.feed(&command, &state).await.exits(2).notes("each could be the same VM");
    state["values"]["root_module"]["resources"].as_array_mut().unwrap().pop();
    fs::remove_dir_all(desk.site.folder().join("fleet")).unwrap();
    let (printed, jobs) = import(&desk, "other", state.to_string()).await;
    assert!(jobs[0]["spec"]["taints"].is_null());
    printed.notes("left out: taints.0.value");
}
