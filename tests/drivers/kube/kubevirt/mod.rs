mod check;
mod cloud_init;
mod conformance;
mod destroying;
mod fields;
mod operations;
mod portable;
mod power;
mod properties;
mod remains;
mod staging;
mod stalls;
mod upgrade;

use serde_json::{Value, json};

pub const IMAGE: &str = "https://images.example.com/debian-12.qcow2";
pub const NEWER_IMAGE: &str = "https://images.example.com/debian-13.qcow2";

/// User data that is too large to go inline.
pub fn large_user_data() -> String {
    format!("#cloud-config\npassword: hunter2-hunter2\n{}", "# padding\n".repeat(300))
}

/// Every field that reads back, spelled as it does.
pub fn full_spec() -> Value {
    json!({
        "cpu": {"sockets": 2, "cores": 2, "threads": 1, "model": "host-passthrough"},
        "memory": "4GiB",
        "firmware": "uefi_secure",
        "tpm": true,
        "image": IMAGE,
        "disks": {
            "root": {"size": "20GiB", "storage": "fast"},
            "data": {"size": "100GiB", "storage": "standard", "image": "docker://registry.example.com/data:1"},
        },
        "nics": {
            "default": {"network": "pod", "model": "virtio", "mac": "52:54:00:12:34:56"},
            "storage": {"network": "infra/storage-net", "model": "e1000e", "mac": "52:54:00:12:34:57"},
            "fast": {"network": "sriov-net"},
        },
        "cloud_init": {
            "user": "debian",
            "ssh_keys": ["ssh-ed25519 AAAAC3Nza ops: \"night\" shift"],
            "addresses": {
                "default": {"ip": "dhcp", "ip6": "auto"},
                "storage": {"ip": "192.0.2.10/24", "gateway": "192.0.2.1", "ip6": "2001:db8::10/64", "gateway6": "2001:db8::1"},
            },
            "nameservers": ["192.0.2.53"],
            "search_domain": "example.com",
        },
        "labels": {"team": "web", "example.com/tier": "gold"},
        "description": "The shop's front end",
        "power": "running",
        "kubevirt": {
            "run_strategy": "RerunOnFailure",
            "annotations": {"example.com/owner": "Web Team <web@example.com>"},
            "instance_labels": {"app": "shop"},
            "instance_annotations": {"example.com/backup": "nightly"},
            "cpu": {"dedicated": true, "requests": "4", "limits": "4"},
            "memory": {"requests": "4GiB", "limits": "5GiB"},
            "disks": {"root": {"access_modes": ["ReadWriteMany"], "boot_order": 1}},
            "nics": {
                "default": {
                    "binding": "masquerade", "pci_address": "0000:81:00.1", "boot_order": 2,
                    "ports": [{"port": 443, "protocol": "TCP", "name": "https"}, {"port": 53, "protocol": "UDP"}],
                },
                "storage": {"binding": "bridge"},
                "fast": {"binding": "sriov"},
            },
        },
    })
}
