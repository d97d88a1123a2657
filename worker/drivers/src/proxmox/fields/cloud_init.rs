//! Cloud-init keys, and the drive that carries them to the guest.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use vmjobs_schemas::{
    Failure, Patch, Sensitive, VmSpec,
    spec::{Address, CloudInit},
};

use super::{
    text::{joined, shown_text},
    wanted::Wanted,
};
use crate::proxmox::model::{
    Config, Edit, Properties, Seen, Vm,
    key_file::is_whole_key,
    keys::{index, is_cloud_init, items, nic_index, ssh_keys},
};

pub(super) const DHCP: &str = "ip=dhcp";

/// Only what the guest gets: Proxmox also stores keys that a snippet overrides, or that no drive carries.
pub(super) fn shown(config: &Config) -> CloudInit {
    let mut shown = CloudInit::default();
    let is_used = |part| config.has_cloud_init_drive() && config.properties("cicustom").get(part).is_none();
    if is_used("user") {
        shown.user = shown_text(config.get("ciuser"));
        shown.ssh_keys = Patch::observed(config.get("sshkeys").map(ssh_keys));
    }
    if is_used("network") {
        // Proxmox also takes host names, which a spec does not. Part of the list would be another list.
        let servers =
            config.get("nameserver").and_then(|list| items(list).map(|it| it.parse().ok()).collect());
        shown.nameservers = Patch::observed(servers);
        shown.addresses = shown_addresses(config);
        shown.search_domain = shown_text(config.get("searchdomain"));
    }
    shown
}

fn shown_addresses(config: &Config) -> BTreeMap<String, Patch<Address>> {
    let of_nic = |key: &String| {
        let (number, read) = (index(key, "ipconfig")?, config.properties(key));
        // A spec has no word for `manual`.
        let ip = |name| shown_text(read.get(name).filter(|ip| *ip != "manual"));
        let address = Address {
            ip: ip("ip"),
            gateway: Patch::observed(read.get("gw").and_then(|gateway| gateway.parse().ok())),
            ip6: ip("ip6"),
            gateway6: Patch::observed(read.get("gw6").and_then(|gateway| gateway.parse().ok())),
        };
        Some((format!("net{number}"), address.into()))
    };
    config.0.keys().filter_map(of_nic).collect()
}

/// The path in a spec of the field that a cloud-init key holds.
pub fn path_of(key: &str) -> String {
    match (key, index(key, "ipconfig")) {
        (_, Some(number)) => format!("cloud_init.addresses.net{number}"),
        ("ciuser", _) => "cloud_init.user".into(),
        ("cipassword", _) => "cloud_init.password".into(),
        ("sshkeys", _) => "cloud_init.ssh_keys".into(),
        ("nameserver", _) => "cloud_init.nameservers".into(),
        _ => "cloud_init.search_domain".into(),
    }
}

pub fn password(spec: &VmSpec) -> Option<&Sensitive> {
    spec.cloud_init.value()?.password.value()
}

pub(super) fn want(wanted: &mut Wanted<'_>, spec: &VmSpec, seen: &Seen) -> Result<(), Failure> {
    let config = &wanted.vm.config;
    let Some(cloud_init) = spec.cloud_init.value() else {
        let keys = config.0.keys().filter(|key| spec.cloud_init == Patch::Null && is_cloud_init(key));
        keys.for_each(|key| wanted.put(key, None));
        return Ok(());
    };
    // Proxmox wants this value encoded, apart from the form's own encoding.
    let encoded = |keys: &Vec<String>| {
        utf8_percent_encode(&joined(keys.iter().map(|key| key.trim()), "\n"), NON_ALPHANUMERIC).to_string()
    };
    // Proxmox would refuse it too, but only after the old keys had been taken from the guest.
    if let Some(position) =
        cloud_init.ssh_keys.value().and_then(|keys| keys.iter().position(|key| !is_whole_key(key)))
    {
        return Err(Failure::invalid(
            format_args!("spec.cloud_init.ssh_keys.{position}"),
            "this is not a whole public key",
        ));
    }
    wanted.patch("ciuser", cloud_init.user.as_ref());
    // Each write salts it anew. The guest then takes itself for a new instance, and makes new host keys.
    if seen.has_password != Some(true) {
        wanted.patch("cipassword", cloud_init.password.as_ref().map(|_| Sensitive::HIDDEN));
    }
    wanted.patch("sshkeys", cloud_init.ssh_keys.as_ref().map(encoded));
    wanted.patch("nameserver", cloud_init.nameservers.as_ref().map(|servers| joined(servers, " ")));
    wanted.patch("searchdomain", cloud_init.search_domain.as_ref());
    if cloud_init.search_domain.value().is_some_and(|domain| domain.contains(char::is_control)) {
        return Err(Failure::invalid("spec.cloud_init.search_domain", "must be one line"));
    }
    for (field, text) in [("user", &cloud_init.user), ("search_domain", &cloud_init.search_domain)] {
        if text.value().is_some_and(|text| text.chars().any(|letter| u8::try_from(letter).is_err())) {
            return Err(Failure::invalid(
                format_args!("spec.cloud_init.{field}"),
                "Proxmox garbles letters beyond Latin-1",
            ));
        }
    }
    for (nic, address) in &cloud_init.addresses {
        let path = format!("spec.cloud_init.addresses.{nic}");
        let number = nic_index(nic).ok_or_else(|| Failure::invalid(&path, "expected net0 to net31"))?;
        let key = format!("ipconfig{number}");
        let text = address.value().map(|address| readdress(&path, config.properties(&key), address));
        wanted.put(&key, text.transpose()?.flatten());
    }
    Ok(())
}

fn readdress(path: &str, mut stored: Properties, address: &Address) -> Result<Option<String>, Failure> {
    let families = [
        ("ip", &address.ip, "gw", address.gateway.map(|gateway| gateway.to_string())),
        ("ip6", &address.ip6, "gw6", address.gateway6.map(|gateway| gateway.to_string())),
    ];
    for (ip_name, ip, gateway_name, gateway) in families {
        if !ip.is_absent() {
            stored.put(ip_name, ip.value());
        }
        let is_fixed = stored.get(ip_name).is_some_and(|ip| ip.contains('/'));
        if gateway.value().is_some() && !is_fixed {
            return Err(Failure::invalid(path, "a gateway needs a fixed address"));
        }
        // Proxmox refuses a gateway that is left over from a fixed address.
        if !gateway.is_absent() || (!ip.is_absent() && !is_fixed) {
            stored.put(gateway_name, gateway.value());
        }
    }
    Ok(stored.text())
}

/// Proxmox has no key for it, and gives the guest the VM's name.
pub(super) fn check_hostname(spec: &VmSpec, after: &Config) -> Result<(), Failure> {
    match spec.cloud_init.field(|it| &it.hostname).value().zip(after.get("name")) {
        Some((wanted, name)) if *wanted != name => {
            let why =
                format_args!("Proxmox gives the guest the VM's name, {name}; set proxmox.name to the same");
            Err(Failure::unsupported("spec.cloud_init.hostname", why))
        }
        _ => Ok(()),
    }
}

/// The fields that the spec gives a value, each with the snippet that would override it.
fn given(spec: &VmSpec) -> Vec<(String, &'static str)> {
    let Some(it) = spec.cloud_init.value() else { return Vec::new() };
    let fields = [
        ("hostname", "user", it.hostname.value().is_some()),
        ("user", "user", it.user.value().is_some()),
        ("password", "user", it.password.value().is_some()),
        ("ssh_keys", "user", it.ssh_keys.value().is_some_and(|keys| !keys.is_empty())),
        ("nameservers", "network", it.nameservers.value().is_some_and(|servers| !servers.is_empty())),
        ("search_domain", "network", it.search_domain.value().is_some_and(|domain| !domain.is_empty())),
    ];
    let fields =
        fields.into_iter().filter(|(.., is_given)| *is_given).map(|(name, part, _)| (name.to_owned(), part));
    let addresses = it
        .addresses
        .iter()
        .filter(|(_, address)| address.value().is_some_and(|it| it.ip.value().or(it.ip6.value()).is_some()));
    fields.chain(addresses.map(|(nic, _)| (format!("addresses.{nic}"), "network"))).collect()
}

/// Proxmox stores cloud-init keys even where the guest will never get them. This sees that it does.
pub(super) fn provide_drive(edit: &mut Edit, spec: &VmSpec, vm: &Vm, after: &Config) -> Result<(), Failure> {
    let (given, snippets) = (given(spec), after.properties("cicustom"));
    if let Some((field, snippet)) = given.iter().find_map(|(field, part)| Some((field, snippets.get(part)?)))
    {
        let why = format_args!("the VM takes this from the snippet {snippet}, and would ignore it");
        return Err(Failure::unsupported(format_args!("spec.cloud_init.{field}"), why));
    }
    for key in edit.set.keys() {
        if index(key, "ipconfig").is_some_and(|number| after.get(&format!("net{number}")).is_none()) {
            return Err(Failure::invalid(format_args!("spec.{}", path_of(key)), "the VM has no such NIC"));
        }
    }
    if given.is_empty() || after.has_cloud_init_drive() {
        return Ok(());
    }
    let disks = after.boot_disk().into_iter().chain(after.disks());
    let storage = disks.filter_map(|(_, drive)| drive.storage().map(String::from)).next();
    // Arm machines have no IDE, and some images do not find a drive there under UEFI.
    let has_virtio_scsi = after.get("scsihw").is_some_and(|controller| controller.starts_with("virtio"));
    let avoids_ide =
        after.get("arch") == Some("aarch64") || (after.get("bios") == Some("ovmf") && has_virtio_scsi);
    let slots = if avoids_ide { ["scsi30", "scsi29", "scsi28"] } else { ["ide2", "ide0", "sata5"] };
    let is_free = |slot: &&str| after.get(slot).or(vm.in_force.get(slot)).is_none() && !edit.names(slot);
    let (Some(storage), Some(slot)) = (storage, slots.into_iter().find(is_free)) else {
        let slots = slots.join(" or ");
        let why = format_args!("the VM needs a cloud-init drive, and for that a disk and {slots} free");
        return Err(Failure::invalid("spec.cloud_init", why));
    };
    edit.set.insert(slot.to_owned(), format!("{storage}:cloudinit"));
    Ok(())
}

/// A guest that is told nothing uses DHCP on its first NIC. Once it is told anything, it leaves out each NIC that has
/// no `ipconfigN`, so the edit that first does that spells out the DHCP.
pub(super) fn keep_first_nic_connected(edit: &mut Edit, spec: &VmSpec, vm: &Vm) {
    let (before, after) = (&vm.config, edit.applied_to(vm));
    let has_address = |config: &Config| config.0.keys().any(|key| index(key, "ipconfig").is_some());
    let is_first_word = (after.has_cloud_init_drive() && !before.has_cloud_init_drive())
        || (has_address(&after) && !has_address(before))
        || (after.has_cloud_init_drive() && before.first_nic().is_none());
    let Some(nic) = after.first_nic().filter(|_| is_first_word) else { return };
    let key = format!("ipconfig{nic}");
    let is_named = spec.cloud_init.value().is_some_and(|it| it.addresses.contains_key(&format!("net{nic}")));
    if !is_named && after.get(&key).is_none() && after.properties("cicustom").get("network").is_none() {
        edit.include(vm, key, Some(DHCP.into()));
    }
}
