//! bpg/terraform-provider-proxmox.

use serde_json::Value;
use vmjobs_schemas::api::VmView;

use super::{
    attributes::{Attributes, Draft},
    provider::{Provider, Subject},
};

pub const PROVIDER: Provider = Provider {
    types: &[
        "proxmox_virtual_environment_vm",
        "proxmox_virtual_environment_vm2",
        "proxmox_vm",
        "proxmox_virtual_environment_cloned_vm",
        "proxmox_cloned_vm",
    ],
    split,
    convert,
    secrets: &["initialization.user_account.password"],
    computed: &[
        "id",
        "ipv4_addresses",
        "ipv6_addresses",
        "mac_addresses",
        "network_interface_names",
        "initialization.file_format",
    ],
    defaults: &[
        ("acpi", "true"),
        ("bios", "seabios"),
        ("keyboard_layout", "en-us"),
        ("scsi_hardware", "virtio-scsi-pci"),
        ("tablet_device", "true"),
        ("reboot_after_update", "true"),
        ("purge_on_destroy", "true"),
        ("delete_unreferenced_disks_on_destroy", "true"),
        ("agent.timeout", "15m"),
        ("agent.type", "virtio"),
        ("disk.aio", "io_uring"),
        ("disk.backup", "true"),
        ("disk.cache", "none"),
        ("disk.file_format", "raw"),
        ("disk.discard", "ignore"),
        ("disk.replicate", "true"),
        ("network_device.enabled", "true"),
        ("operating_system.type", "other"),
        ("initialization.datastore_id", "local-lvm"),
        ("vga.memory", "16"),
        ("vga.type", "std"),
        ("timeout_clone", "1800"),
        ("timeout_create", "1800"),
        ("timeout_migrate", "1800"),
        ("timeout_move_disk", "1800"),
        ("timeout_reboot", "1800"),
        ("timeout_shutdown_vm", "1800"),
        ("timeout_start_vm", "1800"),
        ("timeout_stop_vm", "300"),
    ],
};

fn split(mut attributes: Attributes) -> Vec<Subject> {
    let spelling = attributes.text("vm_id").or_else(|| attributes.text("id")).unwrap_or_default();
    vec![Subject { spelling, name: attributes.text("name"), uid: attributes.text("smbios.uuid"), attributes }]
}

fn convert(from: &mut Attributes, spec: &mut Draft, vm: &VmView) {
    // The provider writes these where the VM has no such key, and they are not what Proxmox then uses.
    let has = |pointer| vm.state.as_ref().is_some_and(|state| state.pointer(pointer).is_some());
    spec.set("cpu.model", from.text("cpu.type").filter(|model| model != "qemu64" || has("/cpu/model")));
    spec.set(
        "proxmox.cpu.units",
        from.text("cpu.units").filter(|units| units != "1024" || has("/proxmox/cpu/units")),
    );
    let hotplug =
        from.text("hotplug").filter(|features| features != "network,disk,usb" || has("/proxmox/hotplug"));
    match hotplug.as_deref() {
        Some("1") | None => {}
        Some("0") => spec.set_empty("proxmox.hotplug"),
        Some(features) => spec.set("proxmox.hotplug", Vec::from_iter(features.split(',').map(str::trim))),
    }
    for (theirs, ours) in [
        ("description", "description"),
        ("cpu.cores", "cpu.cores"),
        ("cpu.sockets", "cpu.sockets"),
        ("protection", "proxmox.protection"),
        ("agent.enabled", "proxmox.agent"),
    ] {
        spec.set(ours, from.given(theirs));
    }
    for field in ["architecture", "flags", "hotplugged", "limit", "numa", "affinity"] {
        spec.set(&format!("proxmox.cpu.{field}"), from.given(&format!("cpu.{field}")));
    }
    spec.set("memory", from.measure("memory.dedicated", "MiB"));
    spec.set("autostart", from.take("on_boot"));
    spec.leave_out("power", from.take("started"));
    // Only some tags can be labels, and the VM's show which.
    for tag in from.blocks("tags") {
        let is_its_tag = |text: &str, (name, value): (&String, &String)| {
            text.strip_prefix(name.as_str()).and_then(|rest| rest.get(1..)) == Some(value)
                || text == name && value.is_empty()
        };
        if let Some((name, value)) =
            from.peek(&tag).and_then(|text| vm.labels.iter().find(|label| is_its_tag(&text, *label)))
        {
            from.take(&tag);
            spec.set(&format!("labels.{name}"), value);
        }
    }
    devices(from, spec, vm);
    cloud_init(from, spec);
}

fn devices(from: &mut Attributes, spec: &mut Draft, vm: &VmView) {
    for disk in from.blocks("disk") {
        // The provider lists a CD among the disks.
        let is_disk = |slot: &String| vm.state.as_ref().is_some_and(|state| state["disks"][slot].is_object());
        if let Some(slot) = from.peek(&format!("{disk}.interface")).filter(is_disk) {
            from.take(&format!("{disk}.interface"));
            // Any other volume was chosen by somebody.
            let volume = format!("{disk}.path_in_datastore");
            if from.peek(&volume).is_some_and(|name| name.contains(&format!("vm-{}-disk-", vm.resource.id))) {
                from.take(&volume);
            }
            spec.set(&format!("disks.{slot}.size"), from.measure(&format!("{disk}.size"), "GiB"));
            spec.set(&format!("disks.{slot}.storage"), from.given(&format!("{disk}.datastore_id")));
        }
    }
    for (number, nic) in from.blocks("network_device").iter().enumerate() {
        // A gap in the numbers is a device that is not enabled.
        if from.take(&format!("{nic}.enabled")) == false {
            from.take(nic);
        }
        for (theirs, ours) in
            [("bridge", "network"), ("model", "model"), ("mac_address", "mac"), ("vlan_id", "vlan")]
        {
            spec.set(&format!("nics.net{number}.{ours}"), from.given(&format!("{nic}.{theirs}")));
        }
    }
}

fn cloud_init(from: &mut Attributes, spec: &mut Draft) {
    spec.set("cloud_init.user", from.given("initialization.user_account.username"));
    let keys = from.given("initialization.user_account.keys");
    let trimmed = |key: &Value| key.as_str().map(|key| key.trim().to_owned());
    spec.set("cloud_init.ssh_keys", keys.as_array().map(|keys| Vec::from_iter(keys.iter().map(trimmed))));
    spec.set("cloud_init.nameservers", from.given("initialization.dns.servers"));
    spec.set("cloud_init.search_domain", from.given("initialization.dns.domain"));
    for (number, config) in from.blocks("initialization.ip_config").iter().enumerate() {
        for (theirs, ours) in [
            ("ipv4.address", "ip"),
            ("ipv4.gateway", "gateway"),
            ("ipv6.address", "ip6"),
            ("ipv6.gateway", "gateway6"),
        ] {
            spec.set(
                &format!("cloud_init.addresses.net{number}.{ours}"),
                from.given(&format!("{config}.{theirs}")),
            );
        }
    }
}
