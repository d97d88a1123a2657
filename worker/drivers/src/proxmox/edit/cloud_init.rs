//! Cloud-init keys, and the drive that carries them to the guest.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use vmjobs_schemas::{Failure, Patch, Sensitive, VmSpec, spec::Address};

use super::{Edit, Wanted, joined};
use crate::proxmox::{
    config::{Properties, index, is_cloud_init, nic_index},
    observe::Vm,
};

impl Wanted<'_> {
    pub(super) fn cloud_init(&mut self, spec: &VmSpec) -> Result<(), Failure> {
        let config = &self.vm.config;
        let Some(cloud_init) = spec.cloud_init.value() else {
            let keys = config.0.keys().filter(|key| spec.cloud_init == Patch::Null && is_cloud_init(key));
            keys.for_each(|key| self.put(key, None));
            return Ok(());
        };
        // Proxmox wants this value encoded, apart from the form's own encoding.
        let encoded = |keys: &Vec<String>| {
            utf8_percent_encode(&joined(keys.iter().map(|key| key.trim()), "\n"), NON_ALPHANUMERIC)
                .to_string()
        };
        self.patch("ciuser", cloud_init.user.as_ref());
        self.patch("cipassword", cloud_init.password.as_ref().map(|_| Sensitive::HIDDEN));
        self.patch("sshkeys", cloud_init.ssh_keys.as_ref().map(encoded));
        self.patch("nameserver", cloud_init.nameservers.as_ref().map(|servers| joined(servers, " ")));
        self.patch("searchdomain", cloud_init.search_domain.as_ref());
        if cloud_init.search_domain.value().is_some_and(|domain| domain.contains(char::is_control)) {
            return Err(Failure::invalid("spec.cloud_init.search_domain", "must be one line"));
        }
        for (card, address) in &cloud_init.addresses {
            let path = format!("spec.cloud_init.addresses.{card}");
            let number = nic_index(card).ok_or_else(|| Failure::invalid(&path, "expected net0 to net31"))?;
            let key = format!("ipconfig{number}");
            let text = address.value().map(|address| readdress(&path, config.properties(&key), address));
            self.put(&key, text.transpose()?.flatten());
        }
        Ok(())
    }
}

fn readdress(path: &str, mut card: Properties, address: &Address) -> Result<Option<String>, Failure> {
    let families = [
        ("ip", &address.ip, "gw", address.gateway.map(|gateway| gateway.to_string())),
        ("ip6", &address.ip6, "gw6", address.gateway6.map(|gateway| gateway.to_string())),
    ];
    for (ip_name, ip, gateway_name, gateway) in families {
        if !ip.is_absent() {
            card.put(ip_name, ip.value());
        }
        let is_fixed = card.get(ip_name).is_some_and(|ip| ip.contains('/'));
        if gateway.value().is_some() && !is_fixed {
            return Err(Failure::invalid(path, "a gateway needs a fixed address"));
        }
        // Proxmox refuses a gateway that is left over from a fixed address.
        if !gateway.is_absent() || (!ip.is_absent() && !is_fixed) {
            card.put(gateway_name, gateway.value());
        }
    }
    Ok(card.text())
}

impl Edit {
    /// Proxmox stores cloud-init keys even where the guest will never get them. This sees that it does.
    pub(super) fn provide_cloud_init_drive(&mut self, vm: &Vm) -> Result<(), Failure> {
        let config = vm.after(self).config;
        let keys: Vec<_> = self.set.keys().filter(|key| is_cloud_init(key)).collect();
        let snippets = config.properties("cicustom");
        for key in &keys {
            let number = index(key, "ipconfig");
            let is_account = matches!(key.as_str(), "ciuser" | "cipassword" | "sshkeys");
            if let Some(snippet) = snippets.get(if is_account { "user" } else { "network" }) {
                let why =
                    format_args!("the VM takes this from the snippet {snippet}, and would ignore `{key}`");
                return Err(Failure::unsupported("spec.cloud_init", why));
            }
            if let Some(card) =
                number.map(|number| format!("net{number}")).filter(|card| config.get(card).is_none())
            {
                let path = format_args!("spec.cloud_init.addresses.{card}");
                return Err(Failure::invalid(path, "the VM has no such network card"));
            }
        }
        if keys.is_empty() || config.has_cloud_init_drive() {
            return Ok(());
        }
        let disks = config.boot_disk().into_iter().chain(config.disks());
        let storage = disks.filter_map(|(_, drive)| drive.storage().map(String::from)).next();
        // Arm machines have no IDE.
        let slots =
            if config.get("arch") == Some("aarch64") { ["scsi30", "scsi29"] } else { ["ide2", "ide0"] };
        let is_free = |slot: &&str| config.get(slot).or(vm.in_force.get(slot)).is_none() && !self.names(slot);
        let (Some(storage), Some(slot)) = (storage, slots.into_iter().find(is_free)) else {
            let why = format_args!(
                "the VM needs a cloud-init drive, and for that a disk and {} free",
                slots.join(" or ")
            );
            return Err(Failure::invalid("spec.cloud_init", why));
        };
        self.set.insert(slot.to_owned(), format!("{storage}:cloudinit"));
        Ok(())
    }
}
