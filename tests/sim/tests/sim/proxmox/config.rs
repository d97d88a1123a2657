//! Hot-plug, disks and cloud-init, beyond what the vendor's cases cover.

use serde_json::json;
use vmjobs_sim::proxmox::{CLOUD_IMAGE, Guest, Power};

use super::{Lab, WEB_1, row};

#[tokio::test]
async fn scsi_disks_and_cards_plug_in_live_and_a_sata_disk_waits() {
    let lab = Lab::new().await;
    let import = format!("local-lvm:0,import-from={CLOUD_IMAGE},ssd=on");
    let devices = json!({"scsi1": import, "net1": "virtio,bridge=vmbr1", "sata0": "ceph:1"});
    assert_eq!(lab.run(WEB_1, "config", devices).await, "OK");
    let vm = lab.vm(101).unwrap();
    assert_eq!(vm.get("scsi1"), Some("local-lvm:vm-101-disk-0,size=3G,ssd=1"));
    assert!(vm.config["net1"].starts_with("virtio=BC:24:11:"));
    assert_eq!(Vec::from_iter(vm.pending.keys()), ["sata0"]);

    lab.configure(WEB_1, json!({"revert": "sata0"})).await.data();
    assert_eq!(lab.value(101, "unused0").unwrap(), "ceph:vm-101-disk-1");
}

#[tokio::test]
async fn a_boot_disk_or_an_unwilling_guest_leaves_the_removal_pending() {
    let lab = Lab::new().await;
    lab.set_guest(101, Guest { refuses_unplug: true, ..Guest::default() });
    let reply = lab.configure(WEB_1, json!({"delete": "scsi0,net0"})).await;
    assert_eq!(reply.body["errors"]["scsi0"], "hotplug problem - can't unplug bootdisk 'scsi0'\n");
    assert_eq!(lab.vm(101).unwrap().pending_deletes, ["net0", "scsi0"]);

    assert_eq!(lab.run(WEB_1, "status/stop", json!({})).await, "OK");
    assert_eq!(
        (lab.value(101, "scsi0"), lab.value(101, "unused0")),
        (None, Some("ceph:vm-101-disk-0".into()))
    );
}

#[tokio::test]
async fn hot_plugged_memory_is_stored_in_whole_dimms() {
    let lab = Lab::new().await;
    lab.set_config(101, "hotplug", Some("memory,cpu"));
    for (asked, stored) in [(3000, "3072"), (2000, "1536")] {
        lab.configure(WEB_1, json!({"memory": asked, "vcpus": 1})).await.data();
        assert_eq!(lab.value(101, "memory").unwrap(), stored);
    }
    assert_eq!(lab.get(&format!("{WEB_1}/status/current")).await["cpus"], 1);
}

#[tokio::test]
async fn a_write_that_fails_midway_leaves_some_keys_pending() {
    let lab = Lab::new().await;
    lab.set_power(101, Power::Stopped);
    let doomed =
        json!({"scsi1": "ceph:0,import-from=local:import/absent.qcow2", "cores": 8, "onboot": 1, "numa": 1});
    for _ in 0..10 {
        assert_eq!(lab.configure(WEB_1, doomed.clone()).await.status, 500);
    }
    let vm = lab.vm(101).unwrap();
    assert_eq!((vm.get("cores"), vm.pending["cores"].as_str()), (Some("2"), "8"));
    assert_eq!(lab.controls.effects.count("101", "config"), 0);
}

#[tokio::test]
async fn cloud_init_values_reach_the_guest_at_its_next_start_and_passwords_reach_no_log() {
    let lab = Lab::new().await;
    let address = async || {
        let cards = lab.get(&format!("{WEB_1}/agent/network-get-interfaces")).await;
        row(&cards["result"], "name", "eth0")["ip-addresses"][0]["ip-address"].clone()
    };
    lab.configure(WEB_1, json!({"ipconfig0": "ip=192.0.2.7/24,gw=192.0.2.1", "cipassword": "hunter2"}))
        .await
        .data();
    assert!(lab.vm(101).unwrap().pending.is_empty());
    // Neither change shows as pending here either.
    let rows = lab.get(&format!("{WEB_1}/cloudinit")).await;
    assert_eq!(rows, json!([{"key": "cipassword", "value": "**********"}]));
    assert_eq!(address().await, "10.0.0.101");

    assert_eq!(lab.run(WEB_1, "status/reboot", json!({})).await, "OK");
    super::until(async || (lab.running_tasks() == 0).then_some(())).await;
    assert_eq!(address().await, "192.0.2.7");
    assert_eq!(lab.get(&format!("{WEB_1}/config")).await["cipassword"], "**********");
    assert_eq!(lab.controls.effects.all()[0].detail["set"]["cipassword"], "**********");
}

#[tokio::test]
async fn ssh_keys_must_be_encoded_and_be_keys() {
    let lab = Lab::new().await;
    let key = "ssh-ed25519%20AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA%20me%0A";
    lab.configure(WEB_1, json!({"sshkeys": key})).await.data();
    assert_eq!(lab.value(101, "sshkeys").unwrap(), key);
    assert_eq!(
        lab.configure(WEB_1, json!({"sshkeys": "hello"})).await.refusal(),
        "500 SSH public key validation error"
    );
}

#[tokio::test]
async fn no_value_for_any_key_panics_the_simulator() {
    let lab = Lab::new().await;
    let keys = [
        "scsi1",
        "ide0",
        "net0",
        "cpu",
        "memory",
        "boot",
        "cores",
        "sockets",
        "tags",
        "ipconfig0",
        "description",
        "delete",
        "unused0",
        "agent",
    ];
    let pieces = [
        "",
        ",",
        "=",
        ":",
        ";",
        "/",
        "ceph",
        "9223372036854775807",
        "1",
        "é",
        "\n",
        "virtio",
        "size",
        "order",
        "cloudinit",
        "none",
    ];
    let mut dice = fastrand::Rng::with_seed(1);
    for round in 0..600 {
        let value: String = (0..dice.usize(..5)).map(|_| dice.choice(pieces).unwrap()).collect();
        let reply = lab.configure(WEB_1, json!({dice.choice(keys).unwrap(): value})).await;
        assert!([200, 400, 500].contains(&reply.status), "{reply:?}");
        if round % 20 == 0 {
            lab.set_power(101, dice.choice([Power::Running, Power::Stopped]).unwrap());
            lab.get(&format!("{WEB_1}/status/current")).await;
        }
    }
}
