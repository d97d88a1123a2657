//! Disks, NICs, cloud-init, labels and text.

use serde_json::json;
use vmjobs_schemas::Code;
use vmjobs_sim::proxmox::{CLOUD_IMAGE, TEMPLATE_ID};

use super::lab::{Lab, SSH_KEY, WEB, clone_as, on_web, update};

#[tokio::test]
async fn disks_are_added_imported_and_grown_once() {
    let lab = Lab::new().await;
    let job = update(json!({"disks": {
        "scsi0": {"size": "10752MiB"},
        "scsi1": {"size": "512MiB", "storage": "local-lvm"},
        "virtio1": {"image": CLOUD_IMAGE, "size": "5GiB"},
    }}));
    let disks = json!({
        "scsi0": {"size": "10752MiB", "storage": "ceph"},
        "scsi1": {"size": "512MiB", "storage": "local-lvm"},
        "virtio1": {"size": "5GiB", "storage": "ceph"},
    });
    assert_eq!(lab.ok(job.clone()).await.state.unwrap()["disks"], disks);
    assert!(!lab.ok(on_web("ensure", json!({"spec": job["spec"]}))).await.changed);
    lab.refuses(job, Code::Unsupported, "spec.disks.virtio1.image").await;
    assert_eq!(lab.kinds(), ["config", "resize", "resize"]);
}

#[tokio::test]
async fn a_disk_is_grown_by_its_real_size_whatever_the_configuration_notes() {
    const MIB: u64 = 1 << 20;
    // In MiB. The configuration notes 10240.
    for (real, wanted, after) in [
        (20480, 20480, 20480),
        (20480, 30720, 30720),
        (5120, 10240, 10240),
        (5120, 8192, 8192),
        (10272, 10240, 10272),
    ] {
        let lab = Lab::new().await;
        lab.sim.set_volume_size(WEB, "ceph:vm-101-disk-0", real * MIB);
        let job = update(json!({"disks": {"boot": {"size": format!("{wanted}MiB")}}}));
        assert_eq!(lab.ok(job.clone()).await.changed, real != after, "{real} to {wanted}");
        assert_eq!(lab.sim.volumes(WEB)["ceph:vm-101-disk-0"], after * MIB, "{real} to {wanted}");
        assert!(!lab.ok(job).await.changed, "{real} to {wanted}");
    }

    let lab = Lab::new().await;
    lab.sim.set_volume_size(WEB, "ceph:vm-101-disk-0", 20480 * MIB);
    lab.refuses(update(json!({"disks": {"scsi0": {"size": "15GiB"}}})), Code::InvalidSpec, "has 20GiB").await;
    for job in [on_web("read", json!({})), on_web("rebuild", json!({"spec": {"image": CLOUD_IMAGE}}))] {
        assert_eq!(lab.ok(job).await.state.unwrap()["disks"]["scsi0"]["size"], "20GiB");
    }
}

#[tokio::test]
async fn a_new_file_is_qcow2_so_that_the_vm_can_be_snapshotted_and_a_rebuilt_one_keeps_its_format() {
    let lab = Lab::new().await;
    lab.ok(update(json!({"disks": {"scsi1": {"size": "1GiB", "storage": "local"}}}))).await;
    lab.ok(on_web("snapshot", json!({"params": {"snapshot": "s1"}}))).await;
    for format in ["qcow2", "raw"] {
        lab.sim.set_config(WEB, "scsi0", Some(&format!("local:101/vm-101-old.{format},size=3G")));
        lab.ok(on_web("rebuild", json!({"spec": {"image": CLOUD_IMAGE}}))).await;
        assert!(lab.web().config["scsi0"].ends_with(&format!(".{format},size=3G")), "{}", lab.web().file);
    }
}

#[tokio::test]
async fn a_vm_that_has_no_disk_to_boot_from_boots_from_the_system_disk_that_it_is_given() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "boot", Some("order=scsi0;net0"));
    let boot = async |disks| {
        let outcome = lab.ok(update(json!({"disks": disks}))).await;
        (lab.web().config["boot"].clone(), outcome.reboot_required)
    };
    assert_eq!(boot(json!({"scsi0": null})).await, ("order=scsi0;net0".into(), true));
    assert_eq!(boot(json!({"scsi0": {"size": "10GiB"}})).await, ("order=scsi0;net0".into(), false));

    lab.ok(on_web("stop", json!({}))).await;
    let data = json!({"size": "1GiB", "storage": "ceph"});
    assert_eq!(boot(json!({"scsi0": null, "scsi1": data, "sata0": data})).await.0, "order=net0");
    assert_eq!(
        boot(json!({"virtio0": {"image": CLOUD_IMAGE, "storage": "ceph"}})).await.0,
        "order=virtio0;net0"
    );
}

#[tokio::test]
async fn a_cloud_init_drive_goes_where_the_guest_finds_it() {
    for (bios, slot) in [("ovmf", "scsi30"), ("seabios", "sata5")] {
        let lab = Lab::new().await;
        for (key, value) in [("bios", bios), ("ide0", "none,media=cdrom"), ("ide2", "none,media=cdrom")] {
            lab.sim.set_config(TEMPLATE_ID, key, Some(value));
        }
        lab.ok(clone_as("new", json!({"cloud_init": {"user": "me"}}))).await;
        assert!(lab.sim.vm_named("new").unwrap().config[slot].contains("cloudinit"));
    }
}

#[tokio::test]
async fn an_address_for_one_nic_leaves_the_first_as_it_was() {
    let second = json!({"nics": {"net1": {"network": "vmbr1"}}, "cloud_init": {"addresses": {"net1": {"ip": "192.0.2.9/24"}}}});
    for (before, after) in [(None, "ip=dhcp"), (Some("ip=198.51.100.9/24"), "ip=198.51.100.9/24")] {
        let lab = Lab::new().await;
        lab.sim.set_config(WEB, "ipconfig0", before);
        lab.ok(update(second.clone())).await;
        assert_eq!(lab.web().get("ipconfig0"), Some(after));
    }
}

#[tokio::test]
async fn a_null_disk_is_detached_and_keeps_its_data() {
    let lab = Lab::new().await;
    lab.ok(update(json!({"disks": {"scsi1": {"size": "1GiB"}}}))).await;
    let volumes = lab.sim.volumes(WEB);
    lab.ok(update(json!({"disks": {"scsi1": null}}))).await;
    assert!(lab.web().get("scsi1").is_none() && lab.web().get("unused0").is_some());
    assert_eq!(lab.sim.volumes(WEB), volumes);
}

#[tokio::test]
async fn a_disk_whose_removal_is_staged_is_kept_rather_than_replaced() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "sata0", Some("ceph:vm-101-disk-7,size=2G"));
    assert!(lab.ok(update(json!({"disks": {"sata0": null}}))).await.reboot_required);
    assert!(!lab.ok(update(json!({"disks": {"sata0": {"size": "2GiB"}}}))).await.reboot_required);
    assert_eq!(lab.web().get("sata0"), Some("ceph:vm-101-disk-7,size=2G"));
}

#[tokio::test]
async fn an_import_that_needs_a_restart_grows_while_the_vm_is_down() {
    let lab = Lab::new().await;
    let spec = json!({"disks": {"sata0": {"image": CLOUD_IMAGE, "size": "6GiB"}}});
    lab.refuses(update(spec.clone()), Code::DisruptionNotAllowed, "sata0").await;
    lab.ok(on_web("update", json!({"spec": spec, "disruption": "restart"}))).await;
    assert_eq!(lab.kinds(), ["config", "shutdown", "resize", "start"]);
}

#[tokio::test]
async fn a_nic_keeps_its_mac_and_its_other_settings() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "net0", Some("virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1,tag=5"));
    lab.ok(update(json!({"nics": {"net0": {"network": "vmbr1", "model": "e1000", "vlan": null}}}))).await;
    assert_eq!(lab.web().get("net0"), Some("e1000=BC:24:11:00:00:01,bridge=vmbr1,firewall=1"));
    assert!(!lab.ok(update(json!({"nics": {"net0": {"mac": "bc:24:11:00:00:01"}}}))).await.changed);
    lab.ok(update(json!({"nics": {"net0": null}}))).await;
    assert_eq!(lab.web().get("net0"), None);
}

#[tokio::test]
async fn cloud_init_reads_back_without_its_password_and_gets_a_drive() {
    let lab = Lab::new().await;
    lab.sim.remove_vm(WEB);
    let devices = "ide2: none,media=cdrom\nnet0: virtio=BC:24:11:00:00:01\nscsi0: ceph:vm-101-disk-0,size=1G";
    lab.sim.add_vm(WEB, "pve1", &format!("name: web-1\n{devices}\n"));
    let shown = json!({
        "user": "deploy", "ssh_keys": [SSH_KEY, SSH_KEY.replace("me@", "you;=&@")], "search_domain": "example.com",
        "nameservers": ["192.0.2.53", "2001:db8::53"],
        "addresses": {"net0": {"ip": "192.0.2.10/24", "gateway": "192.0.2.1", "ip6": "auto"}},
    });
    let mut wanted = shown.clone();
    wanted["password"] = "hunter2-hunter2".into();
    let outcome = lab.ok(update(json!({"cloud_init": wanted}))).await;
    assert!(
        !format!("{outcome:?}").contains("hunter2") && lab.writes()[0].contains("cipassword=hunter2-hunter2")
    );
    assert_eq!(outcome.state.unwrap()["cloud_init"], shown);
    assert!(lab.web().config["ide0"].contains("cloudinit"));

    lab.ok(update(json!({"cloud_init": {"addresses": {"net0": {"ip": "dhcp"}}}}))).await;
    assert_eq!(lab.web().get("ipconfig0"), Some("ip=dhcp,ip6=auto"));
    lab.sim.set_config(WEB, "sshkeys", None);
    assert_eq!(lab.ok(update(json!({"cloud_init": null}))).await.state.unwrap().get("cloud_init"), None);
    assert_eq!(lab.web().get("cipassword"), None);
}

#[tokio::test]
async fn labels_are_tags_and_other_tags_stay() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "tags", Some("c++;old+x;prod;team+db"));
    let outcome =
        lab.ok(update(json!({"labels": {"team": "web", "old": null, "os.name": "", "Gone": null}}))).await;
    assert_eq!(lab.web().get("tags"), Some("c++;os.name+;prod;team+web"));
    assert_eq!(outcome.state.unwrap()["labels"], json!({"os.name": "", "team": "web"}));
    assert_eq!(outcome.resource.unwrap().details["tags"], json!(["c++", "prod"]));
}

#[tokio::test]
async fn a_description_stays_text_and_a_clone_has_the_one_it_asked_for_or_inherited() {
    let lab = Lab::new().await;
    let text = "a=b; c&d+e 100%\n\n[PENDING]\nlock: ü";
    lab.sim.set_config(TEMPLATE_ID, "description", Some("from the template"));
    for (name, spec, expected) in [
        ("a", json!({}), Some("from the template")),
        ("b", json!({"description": format!("{text} \n")}), Some(text)),
        ("c", json!({"description": null}), None),
    ] {
        lab.ok(clone_as(name, spec.clone())).await;
        assert_eq!(lab.sim.vm_named(name).unwrap().get("description"), expected);
        assert!(!lab.ok(json!({"vm": name, "action": "update", "spec": spec})).await.changed);
    }
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_by_its_path_before_any_write() {
    let lab = Lab::new().await;
    let (invalid, unsupported) = (Code::InvalidSpec, Code::Unsupported);
    for (spec, code, words) in [
        (json!({"labels": {"team": "Web"}}), invalid, "spec.labels.team"),
        (json!({"labels": {"a+b": "c"}}), invalid, "spec.labels.a+b"),
        (json!({"labels": {"team": "a;b"}}), invalid, "spec.labels.team"),
        (json!({"memory": "1500KiB"}), invalid, "spec.memory"),
        (json!({"description": "x".repeat(8193)}), invalid, "spec.description"),
        (json!({"cpu": {"model": "host,hidden=1"}}), invalid, "spec.cpu.model"),
        (json!({"disks": {"scsi0": {"size": "9GiB"}}}), invalid, "cannot shrink"),
        (json!({"disks": {"scsi0": {"storage": "local-lvm"}}}), unsupported, "spec.disks.scsi0.storage"),
        (json!({"disks": {"scsi31": {"size": "1GiB"}}}), invalid, "spec.disks.scsi31"),
        (json!({"disks": {"unused0": null}}), invalid, "spec.disks.unused0"),
        (json!({"disks": {"ide2": null}}), invalid, "cloud-init drive"),
        (json!({"disks": {"scsi1": {}}}), invalid, "spec.disks.scsi1.size"),
        (json!({"disks": {"scsi1": {"size": "1GiB", "storage": "ceph:1,ro=1"}}}), invalid, "scsi1.storage"),
        (json!({"disks": {"scsi1": {"image": "local:import/no.qcow2"}}}), Code::NotFound, "no such volume"),
        (json!({"nics": {"eth0": {"network": "vmbr0"}}}), invalid, "spec.nics.eth0"),
        (json!({"nics": {"net0": {"network": "vmbr0,firewall=0"}}}), invalid, "spec.nics.net0.network"),
        (json!({"nics": {"net1": {"vlan": 4}}}), invalid, "needs a bridge"),
        (json!({"cloud_init": {"ssh_keys": [SSH_KEY, &SSH_KEY[..41]]}}), invalid, "ssh_keys.1"),
        (json!({"description": "0"}), invalid, "spec.description"),
        (json!({"nics": {"net0": {"mac": "01:00:5e:00:00:01"}}}), invalid, "multicast"),
        (json!({"cloud_init": {"search_domain": "пример.example"}}), invalid, "Latin-1"),
        (json!({"cloud_init": {"user_data": "#cloud-config"}}), unsupported, "cloud_init.user_data"),
        (json!({"cloud_init": {"addresses": {"net3": {"ip": "dhcp"}}}}), invalid, "no such NIC"),
        (json!({"cloud_init": {"addresses": {"net0": {"gateway": "192.0.2.1"}}}}), invalid, "fixed address"),
        (json!({"proxmox": {"name": "104"}}), invalid, "spec.proxmox.name"),
    ] {
        lab.refuses(update(spec.clone()), code, words).await;
        if spec.pointer("/proxmox/name").is_none() {
            lab.refuses(clone_as("new", spec), code, words).await;
        }
    }
    lab.refuses(update(json!({"image": CLOUD_IMAGE})), unsupported, "rebuild").await;
    lab.refuses(update(json!({"proxmox": {"pool": "shop"}})), unsupported, "spec.proxmox.pool").await;
    lab.sim.set_config(WEB, "cicustom", Some("user=local:snippets/user.yaml"));
    lab.refuses(update(json!({"cloud_init": {"user": "me"}})), unsupported, "snippet").await;
}
