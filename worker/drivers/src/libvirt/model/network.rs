//! A seed's `network-config`.

use std::net::IpAddr;

use serde_json::{Map, Value, json};
use vmjobs_schemas::spec::{Address, CloudInit};

use super::definition::Definition;

/// `None` leaves the guest to its default, which is DHCP on the first NIC and nothing on the others. A config takes
/// the place of that, so it repeats it for a first NIC that has no address of its own.
pub fn config(settings: &CloudInit, vm: &Definition) -> Option<Value> {
    let (nics, by_mac) = (vm.nics(), vm.notes().dhcp_by_mac);
    let named = nics.iter().filter_map(|nic| {
        let address = settings.addresses.get(&nic.name)?.value()?;
        Some((nic.name.clone(), ethernet(&nic.mac, address, settings)))
    });
    let mut ethernets: Map<_, _> = named.collect();
    let first = nics.first().filter(|_| by_mac || !ethernets.is_empty())?;
    ethernets.entry(&first.name).or_insert(json!({"match": {"macaddress": first.mac}, "dhcp4": true}));
    for ethernet in ethernets.values_mut().filter(|it| by_mac && it["dhcp4"] == true) {
        ethernet["dhcp-identifier"] = "mac".into();
    }
    Some(json!({"version": 2, "ethernets": ethernets}))
}

/// Whether `ip` is an address, rather than `dhcp` or `auto`.
pub fn is_fixed(ip: &str) -> bool {
    ip.contains('/')
}

fn ethernet(mac: &str, address: &Address, settings: &CloudInit) -> Value {
    let (ip, ip6) = (address.ip.value().map(String::as_str), address.ip6.value().map(String::as_str));
    let fixed: Vec<_> = [ip, ip6].into_iter().flatten().filter(|ip| is_fixed(ip)).collect();
    let (servers, search) = (settings.nameservers.value(), settings.search_domain.value());
    let domains = search.map(|text| Vec::from_iter(text.split([' ', ',']).filter(|it| !it.is_empty())));
    let nameservers =
        present([("addresses", servers.map(|it| json!(it))), ("search", domains.map(|it| json!(it)))]);
    let gateways = [
        ip.zip(address.gateway.value().map(|it| IpAddr::V4(*it))),
        ip6.zip(address.gateway6.value().map(|it| IpAddr::V6(*it))),
    ];
    let routes: Vec<_> =
        gateways.into_iter().flatten().filter_map(|(ip, gateway)| route_to(gateway, ip)).collect();
    present([
        ("match", Some(json!({"macaddress": mac}))),
        ("dhcp4", Some(json!(ip == Some("dhcp")))),
        ("dhcp6", Some(json!(ip6 == Some("dhcp")))),
        ("accept-ra", (ip6 == Some("auto")).then_some(json!(true))),
        ("addresses", (!fixed.is_empty()).then(|| json!(fixed))),
        ("gateway4", address.gateway.value().map(|gateway| json!(gateway))),
        ("gateway6", address.gateway6.value().map(|gateway| json!(gateway))),
        ("routes", (!routes.is_empty()).then(|| json!(routes))),
        ("nameservers", (servers.is_some() || search.is_some()).then_some(nameservers)),
    ])
}

/// A gateway outside the subnet of `ip`, as that of a /32 is, cannot be reached without a route of its own.
fn route_to(gateway: IpAddr, ip: &str) -> Option<Value> {
    let (ip, length) = ip.split_once('/')?;
    let (shared_bits, width, direct) = match (ip.parse().ok()?, gateway) {
        (IpAddr::V4(ip), IpAddr::V4(gateway)) => {
            ((ip.to_bits() ^ gateway.to_bits()).leading_zeros(), 32, "0.0.0.0")
        }
        (IpAddr::V6(ip), IpAddr::V6(gateway)) if !gateway.is_unicast_link_local() => {
            ((ip.to_bits() ^ gateway.to_bits()).leading_zeros(), 128, "::")
        }
        _ => return None,
    };
    let is_outside = shared_bits < length.parse::<u32>().ok()?;
    is_outside.then(|| json!({"to": format!("{gateway}/{width}"), "via": direct, "scope": "link"}))
}

/// A mapping of the fields that have a value.
pub(super) fn present<const N: usize>(fields: [(&str, Option<Value>); N]) -> Value {
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
