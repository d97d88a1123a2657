//! What a running VM takes at once. This only forecasts, for dry runs and to choose how to write:
//! whether a restart is needed is always read from Proxmox afterwards.

use vmjobs_schemas::spec::proxmox::Hotplug;

use super::Edit;
use crate::proxmox::{
    config::{Config, Drive, Properties, index, is_cloud_init, is_slot, nic_index},
    observe::Vm,
};

impl Vm {
    /// The VM as it is expected to be once `edit` is written.
    pub fn after(&self, edit: &Edit) -> Self {
        let mut vm = self.clone();
        for key in edit.keys() {
            let reverted = edit.revert.contains(key);
            let value =
                if reverted { self.in_force.get(key).map(String::from) } else { edit.set.get(key).cloned() };
            if reverted || !self.is_up() || is_live(key, value.as_deref(), &self.in_force) {
                vm.in_force.put(key, value.clone());
                vm.staged.remove(key);
            } else {
                vm.staged.insert(key.to_owned());
            }
            vm.config.put(key, value);
            if self.is_up() && is_cloud_init(key) {
                vm.staged_cloud_init.insert(key.to_owned());
            }
        }
        vm
    }

    /// Whether `key` is staged though nothing kept it from applying, as a write that broke off leaves it.
    pub fn is_half_written(&self, key: &str) -> bool {
        self.staged.contains(key) && (!self.is_up() || is_always_live(key))
    }
}

impl Edit {
    /// Whether the guest has to take part, by accepting or giving up a device.
    pub(super) fn plugs_into(&self, vm: &Vm) -> bool {
        let plugs =
            |key| !is_always_live(key) && is_live(key, self.set.get(key).map(String::as_str), &vm.in_force);
        vm.is_up() && self.keys().any(plugs)
    }
}

fn is_always_live(key: &str) -> bool {
    matches!(key, "name" | "description" | "tags" | "onboot" | "protection" | "cpulimit" | "cpuunits")
        || is_cloud_init(key)
}

fn is_live(key: &str, value: Option<&str>, in_force: &Config) -> bool {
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
            let (before, after) =
                (in_force.properties(key), Properties::parse(key, value.unwrap_or_default()));
            let same_card = ["model", "macaddr"].iter().all(|name| before.get(name) == after.get(name));
            same_card || features.contains(&Hotplug::Network)
        }
        _ if is_slot(key) => {
            let pluggable = index(key, "scsi").or(index(key, "virtio")).is_some();
            let boots = in_force.boot_disk().is_some_and(|(slot, _)| slot == key);
            let is_cd = value.is_some_and(|text| Drive::parse(text).is_cd());
            features.contains(&Hotplug::Disk) && pluggable && !boots && !is_cd
        }
        _ => is_always_live(key),
    }
}
