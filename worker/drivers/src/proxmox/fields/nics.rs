//! NICs, by their keys.

use std::collections::BTreeMap;

use vmjobs_schemas::{Code, Failure, Patch, VmSpec, spec::Nic};

use super::{
    firewall, limits,
    text::{shown_text, word},
    wanted::Wanted,
};
use crate::proxmox::model::{
    Config, Edit, Firewall, NIC_MODELS, Properties, Seen,
    keys::{is_true, nic_index},
};

pub fn shown(config: &Config, filters: &Firewall) -> BTreeMap<String, Patch<Nic>> {
    let nic = |key: &str, device: Properties| Nic {
        network: device.get("bridge").map(String::from),
        model: shown_text(device.get("model")),
        mac: device.get("macaddr").map(String::from),
        vlan: Patch::observed(device.get("tag").and_then(|tag| tag.parse().ok())),
        rate: limits::shown_rate(device.get("rate")),
        connected: Patch::observed(device.get("link_down").is_some_and(is_true).then_some(false)),
        allowed_addresses: Patch::observed(firewall::shown_addresses(key, config, filters)),
    };
    config.nics().map(|key| (key.to_owned(), nic(key, config.properties(key)).into())).collect()
}

pub fn want(wanted: &mut Wanted<'_>, spec: &VmSpec, seen: &Seen) -> Result<(), Failure> {
    let filtered = firewall::nics_to_filter(spec, &wanted.vm.config, &seen.firewall);
    let filter = |key: &str, mut device: Properties| {
        if filtered.contains(key) && !device.get("firewall").is_some_and(is_true) {
            device.put("firewall", Some(1));
        }
        device.to_string()
    };
    for key in wanted.vm.config.nics().filter(|key| filtered.contains(*key)) {
        wanted.put(key, Some(filter(key, wanted.vm.config.properties(key))));
    }
    for (key, nic) in &spec.nics {
        let path = format!("spec.nics.{key}");
        if nic_index(key).is_none() {
            return Err(Failure::invalid(path, "expected net0 to net31"));
        }
        let device = Properties::parse(key, wanted.device(key).unwrap_or_default());
        let device = nic.value().map(|nic| changed(&path, device, nic)).transpose()?;
        wanted.put(key, device.map(|device| filter(key, device)));
        if let Some(bridge) = nic.value().and_then(|nic| seen.missing.bridges.get(nic.network.as_ref()?)) {
            let node = &wanted.vm.node;
            let message =
                format!("{path}.network: {node} has no bridge or vnet {bridge} that the credential may use");
            return Err(Failure::new(Code::NotFound, message));
        }
    }
    Ok(())
}

/// Proxmox moves a NIC to a bridge of any MTU, and compares the two only at the next start.
pub fn check(edit: &Edit, after: &Config, seen: &Seen) -> Result<(), Failure> {
    let mut written = edit.set.keys().filter(|key| nic_index(key).is_some());
    match written.find_map(|key| Some((key, misfit(&after.properties(key), &seen.bridge_mtus)?))) {
        Some((key, why)) => {
            Err(Failure::invalid(format_args!("spec.nics.{key}"), format_args!("it has {why}")))
        }
        None => Ok(()),
    }
}

/// Why a VM would not start with this NIC, on a node whose bridges have these `mtus`.
pub fn misfit(nic: &Properties, mtus: &BTreeMap<String, u32>) -> Option<String> {
    let (mtu, (bridge, most)) = nic.mtu().zip(mtus.get_key_value(nic.get("bridge")?))?;
    (mtu > *most).then(|| format!("an MTU of {mtu}, and the bridge {bridge} has {most}"))
}

/// Proxmox makes up a new MAC for a NIC that is written without one, so the old one is sent back.
fn changed(path: &str, mut device: Properties, nic: &Nic) -> Result<Properties, Failure> {
    match &nic.network {
        Some(network) => device.put("bridge", Some(word(&format!("{path}.network"), network)?)),
        None if device.text().is_some() => {}
        None => return Err(Failure::invalid(format_args!("{path}.network"), "a new NIC needs a bridge")),
    }
    if nic.model.value().is_some_and(|model| !NIC_MODELS.contains(&model.as_str())) {
        let why = format_args!("expected one of: {}", NIC_MODELS.join(", "));
        return Err(Failure::invalid(format_args!("{path}.model"), why));
    }
    let model = nic.model.clone().over(device.get("model").map(String::from));
    device.put("model", Some(model.as_deref().unwrap_or("virtio")));
    if let Some(mac) = &nic.mac {
        let first_octet = mac.get(..2).and_then(|octet| u8::from_str_radix(octet, 16).ok());
        if first_octet.is_some_and(|octet| octet & 1 == 1) {
            return Err(Failure::invalid(format_args!("{path}.mac"), "this is a multicast address"));
        }
        device.put("macaddr", Some(mac.to_uppercase()));
    }
    if !nic.vlan.is_absent() {
        device.put("tag", nic.vlan.value());
    }
    if !nic.rate.is_absent() && nic.rate != limits::shown_rate(device.get("rate")) {
        device.put("rate", nic.rate.value().map(limits::stored_rate));
    }
    let is_down = device.get("link_down").is_some_and(is_true);
    if nic.connected.over(Some(!is_down)).unwrap_or(true) == is_down {
        device.put("link_down", (!is_down).then_some(1));
    }
    Ok(device)
}
