//! Basis's terraform-provider-dynamix, and terraform-provider-decort before it.

use serde_json::Value;
use vmjobs_schemas::api::VmView;

use super::{
    attributes::{Attributes, Draft},
    provider::{Provider, Subject},
};

pub const PROVIDER: Provider = Provider {
    types: &["dynamix_kvmvm", "dynamix_cb_kvmvm", "decort_kvmvm", "decort_cb_kvmvm"],
    split,
    convert,
    secrets: &["cloud_init", "vnc_password", "os_users.password"],
    computed: &[
        "account_id",
        "account_name",
        "acl",
        "affinity_weight",
        "arch",
        "boot_disk",
        "boot_disk_id",
        "boot_order",
        "cd_image_id",
        "clone_reference",
        "clones",
        "compute_id",
        "computeci_id",
        "created_by",
        "created_time",
        "custom_fields.key",
        "custom_fields.val",
        "deleted_by",
        "deleted_time",
        "devices",
        "disks.disk_id",
        "disks.disk_type",
        "disks.size_max",
        "disks.size_used",
        "gid",
        "guid",
        "interfaces",
        "lock_status",
        "manager_id",
        "manager_type",
        "migrationjob",
        "milestones",
        "natable_vins_id",
        "natable_vins_ip",
        "natable_vins_name",
        "natable_vins_network",
        "natable_vins_network_name",
        "need_reboot",
        "network.mac",
        "os_users",
        "pinned",
        "reference_id",
        "registered",
        "res_name",
        "rg_name",
        "snap_sets",
        "stateless_sep_id",
        "stateless_sep_type",
        "status",
        "tech_status",
        "updated_by",
        "updated_time",
        "user_managed",
        "vgpus",
        "virtual_image_id",
        "virtual_image_name",
    ],
    // Those that are true by default are named, since no job does by default what they ask for.
    defaults: &[("data_disks", "DETACH")],
};

fn split(mut attributes: Attributes) -> Vec<Subject> {
    vec![Subject {
        spelling: attributes.text("id").unwrap_or_default(),
        name: attributes.text("name"),
        uid: None,
        attributes,
    }]
}

fn convert(from: &mut Attributes, spec: &mut Draft, vm: &VmView) {
    spec.set("cpu.cores", from.given("cpu"));
    spec.set("memory", from.measure("ram", "MiB"));
    spec.set("image", from.text("image_id"));
    spec.set("description", from.given("description"));
    spec.set("autostart", from.given("auto_start_w_node"));
    spec.leave_out("power", from.take("started"));
    spec.set("disks.boot.size", from.measure("boot_disk_size", "GiB"));
    spec.set("disks.boot.storage", from.given("pool"));
    for disk in from.blocks("disks") {
        let is_named =
            |name: &String| vm.state.as_ref().is_some_and(|state| state["disks"][name].is_object());
        if let Some(name) = from.peek(&format!("{disk}.disk_name")).filter(is_named) {
            from.take(&format!("{disk}.disk_name"));
            spec.set(&format!("disks.{name}.size"), from.measure(&format!("{disk}.size"), "GiB"));
            spec.set(&format!("disks.{name}.storage"), from.given(&format!("{disk}.pool")));
        }
    }
    for tag in from.list("tags", &["key", "value"]) {
        tag["key"].as_str().inspect(|key| spec.set(&format!("labels.{key}"), &tag["value"]));
    }
    let alike = [
        "rg_id",
        "driver",
        "sep_id",
        "storage_policy_id",
        "extra_disks",
        "pci_devices",
        "affinity_label",
        "pin_to_stack",
        "numa_affinity",
        "cpu_pin",
        "hp_backed",
        "chipset",
        "cd.cdrom_id",
        "without_boot_disk",
    ];
    alike.iter().for_each(|field| spec.set(&format!("dynamix.{field}"), from.given(field)));
    // It is JSON in text, where the older provider only showed a list.
    if let Some(fields) =
        from.peek("custom_fields").and_then(|text| text.parse::<Value>().ok()).filter(Value::is_object)
    {
        from.take("custom_fields");
        spec.set("dynamix.custom_fields", fields);
    }
    spec.set("dynamix.enabled", from.take("enabled"));
    for rules in ["affinity_rules", "anti_affinity_rules"] {
        spec.set(
            &format!("dynamix.{rules}"),
            from.list(rules, &["topology", "policy", "mode", "key", "value"]),
        );
    }
    spec.set("dynamix.user_access", from.list("user_access", &["username", "access_type"]));

    let mut forwards =
        from.list("port_forwarding", &["public_port_start", "public_port_end", "local_port", "proto"]);
    forwards
        .iter_mut()
        .filter_map(Value::as_object_mut)
        .for_each(|ports| ports.retain(|_, port| *port != -1));
    spec.set("dynamix.port_forwarding", forwards);
    let mut networks = from.list("network", &["net_type", "net_id", "ip_address", "weight", "mtu"]);
    for network in networks.iter_mut().filter_map(Value::as_object_mut) {
        // The provider fills in an MTU for every kind.
        let has_mtu = network.get("net_type").is_some_and(|kind| kind == "DPDK");
        network.retain(|name, _| name != "mtu" || has_mtu);
    }
    spec.set("dynamix.networks", networks);
}
