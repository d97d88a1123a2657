//! What a result shows of the platform's record, under the names that the vendor's Terraform provider uses.
//!
//! These lists are all that is ever copied, so a password in a reply goes nowhere. A name is matched whatever its
//! case and underscores, since the platform spells its older fields in camel case and its newer ones in snake case.

use std::collections::HashMap;

use serde_json::{Map, Value};

const COMPUTE: &str = "account_id account_name acl affinity_weight arch boot_order bootdisk_size cd_image_id \
    clone_reference clones computeci_id created_by created_time deleted_by deleted_time devices disks gid guid \
    image_name interfaces lock_status manager_id manager_type migrationjob milestones natable_vins_id \
    natable_vins_ip natable_vins_name natable_vins_network natable_vins_network_name need_reboot numa_node_id \
    os_users pinned reference_id registered res_name reserved_node_cpus rg_name snapshots=snapsets \
    stateless_sep_id stateless_sep_type updated_by updated_time user_managed vgpus virtual_image_id \
    virtual_image_name zone_id";
const DISK: &str = "account_id acl boot_partition bus_number created_time deleted_time desc destruction_time \
    disk_path gid guid id image_id images iotune iqn milestones name order params parent_id pci_slot pool \
    present_to purge_time reality_device_number replication res_id role sep_id shareable size_available size_max \
    size_used snapshots status storage_policy_id tech_status type vmid";
const DISK_SNAPSHOT: &str = "guid label reference_id res_id snap_set_guid snap_set_time timestamp";
const INTERFACE: &str = "bus_number conn_id conn_type def_gw enabled flip_group_id gateway=defgw guid ip_address \
    libvirt_settings listen_ssh mac mtu name net_id net_mask net_type netmask node_id pci_slot qos target type vnfs";
const GRANT: &str = "explicit guid right status type user_group_id";

/// The computed fields in a reply to `compute/get`.
pub fn details(reply: &Value) -> Map<String, Value> {
    pick(reply, COMPUTE)
}

fn pick(record: &Value, names: &'static str) -> Map<String, Value> {
    let plain = |name: &str| name.replace('_', "").to_lowercase();
    let sent: HashMap<_, _> =
        record.as_object().into_iter().flatten().map(|(key, it)| (plain(key), it)).collect();
    let field = |entry: &str| {
        let (name, on_the_wire) = entry.split_once('=').unwrap_or((entry, entry));
        let value = *sent.get(&plain(on_the_wire))?;
        let shown = match (fields_within(names, name), value) {
            (None, value) => value.clone(),
            (Some(inner), Value::Array(items)) => items.iter().map(|item| pick(item, inner)).collect(),
            (Some(inner), record) => pick(record, inner).into(),
        };
        Some((name.to_owned(), shown))
    };
    names.split_whitespace().filter_map(field).collect()
}

/// The list for a field that is itself a record, or several.
fn fields_within(record: &str, field: &str) -> Option<&'static str> {
    Some(match (record, field) {
        (COMPUTE, "acl") => "account_acl compute_acl rg_acl",
        (COMPUTE, "disks") => DISK,
        (COMPUTE, "interfaces") => INTERFACE,
        (COMPUTE, "os_users") => "guid login public_key=pubkey",
        (COMPUTE, "snapshots") => "disks guid label timestamp",
        (DISK, "snapshots") => DISK_SNAPSHOT,
        (INTERFACE, "qos") => "e_rate guid in_burst in_rate",
        (_, "account_acl" | "compute_acl" | "rg_acl") => GRANT,
        _ => return None,
    })
}
