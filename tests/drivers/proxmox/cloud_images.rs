//! A stock cloud image gets what it needs to boot and to let its owner in, and is then left alone.

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::proxmox::{CLOUD_IMAGE, HOST_KEY, Power, TEMPLATE_ID};
use vmjobs_tests::conformance::{World, apply, job};

use super::lab::{ACCOUNT, Lab, SSH_KEY, WEB, clone_as, on_web, update};

fn order(password: &str, address: &str) -> Value {
    let spec = json!({
        "image": CLOUD_IMAGE, "memory": "2GiB", "disks": {"boot": {"size": "20GiB"}},
        "nics": {"net0": {"network": "vmbr0"}}, "power": "running",
        "cloud_init": {"user": "ann", "password": password, "ssh_keys": [SSH_KEY], "addresses": {"net0": {"ip": address}}},
    });
    json!({"vm": "new", "action": "ensure", "disruption": "restart", "spec": spec})
}

#[tokio::test]
async fn an_image_a_nic_and_a_key_are_enough() {
    let lab = Lab::new().await;
    let spec = json!({
        "image": CLOUD_IMAGE, "nics": {"net0": {"network": "vmbr0"}}, "cloud_init": {"ssh_keys": [SSH_KEY]},
        "power": "running",
    });
    let (forecast, outcome) = lab.dry_and_real(json!({"vm": "new", "action": "create", "spec": spec})).await;
    assert_eq!(forecast.steps, outcome.steps);
    let vm = lab.sim.vm_named("new").unwrap();
    assert_eq!(
        ["boot", "scsihw", "serial0", "cpu", "ipconfig0"].map(|key| vm.get(key).unwrap_or("unset")),
        ["order=scsi0", "virtio-scsi-single", "socket", "x86-64-v2-AES", "ip=dhcp"]
    );
    assert!(
        vm.config["scsi0"].starts_with("local:") && vm.config["ide2"].contains("cloudinit"),
        "{}",
        vm.file
    );
    assert!(lab.sim.guest_files(vm.id)["/home/debian/.ssh/authorized_keys"].contains(SSH_KEY));
}

#[tokio::test]
async fn a_disk_goes_to_the_only_storage_and_is_not_put_on_one_of_several_by_a_guess() {
    let lab = Lab::new().await;
    let create = json!({"vm": "new", "action": "create", "spec": {"disks": {"scsi0": {"size": "1GiB"}}}});
    lab.foresees(create.clone(), Code::InvalidSpec, "spec.disks.scsi0.storage").await;
    ["local", "ceph"].iter().for_each(|storage| lab.sim.remove_storage(storage));
    assert_eq!(lab.ok(create).await.state.unwrap()["disks"]["scsi0"]["storage"], "local-lvm");
}

#[tokio::test]
async fn the_usual_model_is_left_out_where_it_is_unwanted_or_not_allowed() {
    let lab = Lab::new().await;
    lab.ok(json!({"vm": "a", "action": "create", "spec": {"cpu": {"model": null}}})).await;
    lab.sim.revoke(ACCOUNT, "VM.Config.CPU");
    lab.ok(json!({"vm": "b", "action": "create"})).await;
    assert!(["a", "b"].iter().all(|name| lab.sim.vm_named(name).unwrap().get("cpu").is_none()));
}

#[tokio::test]
async fn a_guest_is_told_of_its_first_nic_though_its_template_was_not() {
    let lab = Lab::new().await;
    lab.sim.set_config(TEMPLATE_ID, "ipconfig0", None);
    lab.ok(clone_as("a", json!({}))).await;
    lab.sim.set_config(TEMPLATE_ID, "net0", None);
    lab.ok(clone_as("b", json!({"nics": {"net0": {"network": "vmbr0"}}}))).await;
    for name in ["a", "b"] {
        assert_eq!(lab.sim.vm_named(name).unwrap().get("ipconfig0"), Some("ip=dhcp"), "{name}");
    }
}

#[tokio::test]
async fn the_same_ensure_twice_keeps_the_guest_running_with_its_host_keys() {
    let lab = Lab::new().await;
    let id: u32 = lab.ok(order("first-one", "192.0.2.7/24")).await.resource.unwrap().id.parse().unwrap();
    let host_key = || lab.sim.guest_files(id)[HOST_KEY].clone();
    let first = host_key();
    lab.forget();
    let again = apply(&*lab.platform(), &job(order("first-one", "192.0.2.7/24"))).await.success();
    assert!(!again.changed && !again.reboot_required && lab.writes().is_empty(), "{again:?}");
    lab.ok(json!({"vm": "new", "action": "reboot"})).await;
    assert_eq!(host_key(), first);

    lab.ok(order("second-one", "192.0.2.7/24")).await;
    assert_ne!(host_key(), first, "a write would have shown");
}

#[tokio::test]
async fn a_later_job_on_another_worker_finds_a_staged_password_or_address_and_applies_it() {
    for change in [order("second-one", "192.0.2.7/24"), order("first-one", "192.0.2.8/24")] {
        let lab = Lab::new().await;
        lab.sim.revoke(ACCOUNT, "Sys.Audit");
        lab.ok(order("first-one", "192.0.2.7/24")).await;
        let elsewhere = async |fields: &Value| apply(&*lab.platform(), &job(fields.clone())).await.success();
        let (read, mut gentle) = (json!({"vm": "new", "action": "read"}), change.clone());
        gentle["disruption"] = "none".into();
        lab.forget();
        for job in [&gentle, &gentle, &read] {
            assert!(elsewhere(job).await.reboot_required, "{job}");
        }
        for job in [&change, &change, &read] {
            assert!(!elsewhere(job).await.reboot_required, "{job}");
        }
        assert_eq!(lab.kinds(), ["config", "shutdown", "start"]);
    }
}

#[tokio::test]
async fn a_description_that_quotes_a_password_option_stages_nothing() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "cipassword", Some("theirs"));
    let text = "qm set 101 -cipassword x -ipconfig0 ip=192.0.2.1/24 ";
    lab.ok(update(json!({"description": text, "disks": {"scsi1": {"size": "1GiB"}}}))).await;
    assert!(!lab.ok(on_web("read", json!({}))).await.reboot_required);
}

#[tokio::test]
async fn a_read_shows_only_what_the_guest_gets_and_a_job_does_not_trust_the_rest() {
    let lab = Lab::new().await;
    lab.sim.set_power(WEB, Power::Stopped);
    let shown = async || lab.ok(on_web("read", json!({}))).await.state.unwrap()["cloud_init"].clone();
    let (as_ann, dhcp) = (update(json!({"cloud_init": {"user": "ann"}})), json!({"net0": {"ip": "dhcp"}}));
    for (key, value) in [
        ("ciuser", "ann"),
        ("nameserver", "192.0.2.53 ns.example.com"),
        ("cicustom", "user=local:snippets/u.yaml"),
    ] {
        lab.sim.set_config(WEB, key, Some(value));
    }
    assert_eq!(shown().await, json!({"addresses": dhcp}));
    lab.foresees(as_ann.clone(), Code::Unsupported, "snippet").await;
    lab.ok(update(json!({"cloud_init": {"nameservers": ["192.0.2.53"]}}))).await;
    assert_eq!(lab.web().get("nameserver"), Some("192.0.2.53"));

    ["cicustom", "nameserver", "ide2"].iter().for_each(|key| lab.sim.set_config(WEB, key, None));
    lab.sim.set_volume("pve1", "ceph:vm-101-cloudinit", None);
    assert_eq!(shown().await, Value::Null);
    assert!(lab.ok(as_ann).await.changed);
    assert_eq!(shown().await, json!({"user": "ann", "addresses": dhcp}));
}

#[tokio::test]
async fn a_new_vm_boots_from_the_disk_that_has_an_image() {
    for slot in ["virtio0", "scsi1"] {
        let lab = Lab::new().await;
        let disks = json!({"scsi0": {"size": "1GiB", "storage": "ceph"}, slot: {"image": CLOUD_IMAGE}});
        lab.ok(json!({"vm": "new", "action": "create", "spec": {"disks": disks}})).await;
        let vm = lab.sim.vm_named("new").unwrap();
        assert!(
            vm.config["boot"] == format!("order={slot}") && vm.config[slot].starts_with("ceph:"),
            "{}",
            vm.file
        );
    }
}
