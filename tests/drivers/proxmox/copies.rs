//! A copy shares nothing with its source, and a VM goes only where it can start.

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::proxmox::{Power, StorageKind, StorageSetup, TEMPLATE_ID};

use super::lab::{ACCOUNT, Lab, WEB, clone_as, on_web};

const GIB: u64 = 1 << 30;

fn copy_of(from: &str, mut params: Value) -> Value {
    params["from"] = from.into();
    json!({"vm": "new", "action": "clone", "params": params, "spec": {"power": "running"}})
}

fn move_to(node: &str) -> Value {
    on_web("migrate", json!({"params": {"node": node}}))
}

/// `pve3` has the most free memory, and then `pve2`.
async fn lab() -> Lab {
    let lab = Lab::new().await;
    for (node, used) in [("pve1", 200), ("pve2", 100), ("pve3", 10)] {
        lab.sim.set_node_memory(node, 256 * GIB, used * GIB);
    }
    lab
}

#[tokio::test]
async fn no_identity_volume_or_address_is_the_same_in_a_source_and_its_copies() {
    for (id, from) in [(WEB, "web-1"), (TEMPLATE_ID, "tpl-debian")] {
        let lab = Lab::new().await;
        lab.sim.set_config(id, "ipconfig0", Some("ip=192.0.2.7/24,gw=192.0.2.1,ip6=2001:db8::7/64"));
        lab.ok(copy_of(from, json!({}))).await;
        let (source, copy) = (lab.sim.vm(id).unwrap(), lab.sim.vm_named("new").unwrap());
        for key in ["name", "smbios1", "vmgenid", "net0", "scsi0", "ide2"] {
            assert_ne!(source.get(key), copy.get(key), "{key}");
        }
        assert_eq!(copy.get("ipconfig0"), Some("ip=dhcp,ip6=auto"));
    }
}

#[tokio::test]
async fn a_source_with_a_device_of_the_host_is_not_copied_and_one_with_a_pooled_device_is() {
    let lab = Lab::new().await;
    for (key, value) in [
        ("hostpci0", "0000:01:00.0,pcie=1"),
        ("usb0", "host=046d:c52b"),
        ("usb1", "mapping=dongle"),
        ("serial0", "/dev/ttyS0"),
        ("parallel0", "/dev/parport0"),
        ("scsi1", "/dev/sdb"),
        ("ivshmem", "size=32,name=glass"),
        ("args", "-cpu host -vnc 0.0.0.0:77"),
        ("args", "-chardev socket,id=a,path=/run/a.sock,server=on"),
    ] {
        lab.sim.add_vm(200, "pve1", &format!("name: special\n{key}: {value}\n"));
        lab.foresees(copy_of("special", json!({})), Code::InvalidState, key).await;
    }
    for (key, value) in [
        ("hostpci0", "mapping=gpus"),
        ("usb0", "spice"),
        ("serial0", "socket"),
        ("ivshmem", "size=32"),
        ("args", "-cpu host"),
    ] {
        lab.sim.set_config(TEMPLATE_ID, key, Some(value));
    }
    lab.ok(clone_as("new", json!({}))).await;
}

#[tokio::test]
async fn a_tpm_is_copied_only_from_a_vm_that_is_off() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "tpmstate0", Some("ceph:vm-101-disk-1,size=4M,version=v2.0"));
    lab.foresees(copy_of("web-1", json!({})), Code::InvalidState, "TPM").await;
    lab.sim.set_power(WEB, Power::Stopped);
    lab.ok(copy_of("web-1", json!({}))).await;
}

#[tokio::test]
async fn what_only_one_node_has_keeps_a_vm_and_its_copies_there() {
    let lab = lab().await;
    lab.sim.set_config(WEB, "ide0", Some("local:iso/tools.iso,media=cdrom"));
    lab.foresees(copy_of("web-1", json!({"node": "pve2"})), Code::InvalidSpec, "tools.iso").await;
    lab.foresees(move_to("pve2"), Code::InvalidState, "tools.iso").await;
    assert_eq!(lab.ok(copy_of("web-1", json!({}))).await.resource.unwrap().node.as_deref(), Some("pve1"));

    lab.sim.set_config(WEB, "ide0", None);
    for (key, value) in [
        ("hostpci0", "01:00.0"),
        ("scsi1", "/dev/sdb"),
        ("scsi1", "local:9/base-9-disk-0.qcow2/101/vm-101-disk-1.qcow2"),
    ] {
        lab.sim.set_config(WEB, key, Some(value));
        lab.foresees(move_to("pve2"), Code::InvalidState, key).await;
        lab.sim.set_config(WEB, key, None);
    }

    lab.sim.set_config(TEMPLATE_ID, "hookscript", Some("local:snippets/hook.sh"));
    assert_eq!(lab.ok(clone_as("hooked", json!({}))).await.resource.unwrap().node.as_deref(), Some("pve1"));
}

#[tokio::test]
async fn a_node_that_lacks_what_the_vm_already_has_is_passed_over_or_refused() {
    let only_on_pve1 = |lab: &Lab| {
        lab.sim.set_storage("ceph", StorageSetup { node: Some("pve1"), ..StorageSetup::default() });
    };
    type Case<'a> = (&'a dyn Fn(&Lab), Code, &'a str, &'a str);
    let cases: [Case; 4] = [
        (&|lab| lab.sim.remove_bridge("pve3", "vmbr0"), Code::NotFound, "pve3 has no bridge vmbr0", "pve2"),
        (&|lab| lab.sim.set_node_cpus("pve3", 1), Code::NoCapacity, "has 1 processors", "pve2"),
        (&|lab| lab.sim.set_node_memory("pve3", GIB, 0), Code::NoCapacity, "the node has 1GiB", "pve2"),
        (&only_on_pve1, Code::NotFound, "pve3 has no storage ceph", "pve1"),
    ];
    for (arrange, code, words, instead) in cases {
        let lab = lab().await;
        arrange(&lab);
        lab.foresees(copy_of("tpl-debian", json!({"node": "pve3"})), code, words).await;
        lab.foresees(move_to("pve3"), code, words).await;
        let made = lab.ok(copy_of("tpl-debian", json!({}))).await;
        assert_eq!(made.resource.unwrap().node.as_deref(), Some(instead), "{words}");
    }
}

#[tokio::test]
async fn a_new_vm_goes_where_its_bridge_is_and_a_hidden_bridge_stops_no_move() {
    let lab = lab().await;
    lab.sim.remove_bridge("pve3", "vmbr1");
    let create = json!({"vm": "new", "action": "create", "spec": {"nics": {"net0": {"network": "vmbr1"}}}});
    assert_eq!(lab.ok(create).await.resource.unwrap().node.as_deref(), Some("pve2"));
    lab.sim.set_privileges(ACCOUNT, "/sdn", &[]);
    lab.ok(move_to("pve3")).await;
}

#[tokio::test]
async fn a_template_on_plain_lvm_is_copied_whole() {
    let lab = Lab::new().await;
    lab.sim.add_storage("vg", StorageKind::Lvm);
    lab.sim.set_config(TEMPLATE_ID, "scsi0", Some("vg:vm-9000-disk-0,size=10G"));
    lab.foresees(copy_of("tpl-debian", json!({"full": false})), Code::InvalidSpec, "params.full").await;
    lab.ok(copy_of("tpl-debian", json!({}))).await;
    assert_eq!(lab.sim.vm_named("new").unwrap().get("scsi0"), Some("vg:vm-100-disk-0,size=10G"));
}

#[tokio::test]
async fn a_templates_data_disk_is_no_image() {
    let lab = Lab::new().await;
    lab.sim.set_config(TEMPLATE_ID, "boot", Some("order=hostpci0"));
    lab.foresees(on_web("rebuild", json!({"spec": {"image": "tpl-debian"}})), Code::NotFound, "no boot disk")
        .await;
}

#[tokio::test]
async fn a_copy_has_no_serial_number_unless_a_templates_is_for_cloud_init() {
    // `shop-1`, and `ds=nocloud`.
    let (number, hint) = ("serial=c2hvcC0x", "serial=ZHM9bm9jbG91ZA==");
    for (id, serial, is_kept) in
        [(WEB, number, false), (TEMPLATE_ID, number, false), (WEB, hint, false), (TEMPLATE_ID, hint, true)]
    {
        let lab = Lab::new().await;
        let uuid = lab.sim.vm(id).unwrap().config["smbios1"].clone();
        lab.sim.set_config(id, "smbios1", Some(&format!("{uuid},base64=1,product=U2hvcA==,{serial}")));
        let (forecast, outcome) = lab.dry_and_real(copy_of(&id.to_string(), json!({}))).await;
        assert_eq!(forecast.steps, outcome.steps);
        let smbios = lab.sim.vm_named("new").unwrap().config["smbios1"].clone();
        assert!(
            smbios.contains(&outcome.resource.unwrap().uid.unwrap()) && smbios.contains("U2hvcA=="),
            "{smbios}"
        );
        assert_eq!(smbios.contains("serial="), is_kept, "{smbios}");
    }
}
