//! What a running VM takes at once. This only forecasts, for dry runs and to choose how to write:
//! whether a restart is needed is always read from Proxmox afterwards.

use vmjobs_schemas::spec::proxmox::Hotplug;

use super::{
    config::Config,
    drive::Drive,
    keys::{index, is_cloud_init, is_slot, nic_index},
    properties::Properties,
};

pub fn is_always_live(key: &str) -> bool {
    matches!(key, "name" | "description" | "tags" | "onboot" | "protection" | "cpulimit" | "cpuunits")
        || is_cloud_init(key)
}

/// Whether a VM that runs with `in_force` takes this value at once. `None` removes the key.
pub fn is_live(key: &str, value: Option<&str>, in_force: &Config) -> bool {
    let features = in_force.hotplug();
    match key {
        "memory" => features.contains(&Hotplug::Memory),
        "vcpus" => {
            let fits = value.and_then(|count| count.parse().ok()).unwrap_or(0) <= in_force.processors();
            features.contains(&Hotplug::Cpu) && fits
        }
        "hotplug" => {
            let needs_restart = |list: &str| list.contains("cpu") || list.contains("memory");
            !value.into_iter().chain(in_force.get(key)).any(needs_restart)
        }
        _ if nic_index(key).is_some() => {
            is_same_nic(key, value, in_force) || features.contains(&Hotplug::Network)
        }
        _ if is_slot(key) && is_same_drive(in_force.drive(key), value.map(Drive::parse)) => true,
        _ if is_slot(key) => {
            let pluggable = index(key, "scsi").or(index(key, "virtio")).is_some();
            let boots = in_force.boot_order().iter().any(|device| device == key);
            let is_cd = value.is_some_and(|text| Drive::parse(text).is_cd());
            features.contains(&Hotplug::Disk) && pluggable && !boots && !is_cd
        }
        _ => is_always_live(key),
    }
}

/// Whether `value` only connects a NIC differently, so that the guest keeps the device.
pub(super) fn is_same_nic(key: &str, value: Option<&str>, in_force: &Config) -> bool {
    let Some((before, after)) = in_force.get(key).zip(value).filter(|_| nic_index(key).is_some()) else {
        return false;
    };
    let [before, after] = [before, after].map(|text| Properties::parse(key, text));
    ["model", "macaddr", "queues", "mtu"].iter().all(|name| before.get(name) == after.get(name))
}

/// Whether only the medium or the limits differ, so that the guest keeps the device.
fn is_same_drive(before: Option<Drive>, after: Option<Drive>) -> bool {
    let unlimited = |drive: Drive| drive.without(&["iops", "bps", "mbps", "size"]).to_string();
    before.zip(after).is_some_and(|(before, after)| {
        before.is_cd() && after.is_cd() || unlimited(before) == unlimited(after)
    })
}
