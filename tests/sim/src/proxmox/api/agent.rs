//! The guest agent.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::{Value, json};

use super::Call;
use crate::proxmox::{
    Release,
    error::{Result, die},
    model::{cluster::VmRef, devices::Nic, keys, property, vm::Vm},
};

pub fn is_configured(vm: &Vm) -> bool {
    let enabled = vm.config.get("agent").and_then(|text| property::lookup(text, "enabled", "enabled"));
    enabled.is_some_and(|flag| property::parse_flag(&flag) == Some(true))
}

pub fn ping(call: &Call, at: &VmRef) -> Result<Value> {
    ask(call, at, |_| json!({}))
}

pub fn interfaces(call: &Call, at: &VmRef) -> Result<Value> {
    ask(call, at, |vm| {
        let loopback = interface(
            "lo",
            "00:00:00:00:00:00",
            [(Ipv4Addr::LOCALHOST.into(), 8), (Ipv6Addr::LOCALHOST.into(), 128)],
        );
        let nics = vm.config.current.iter().filter_map(|(key, value)| {
            let ("net", number) = keys::slot(key)? else { return None };
            let link_local = Ipv6Addr::new(0xfe80, 0, 0, 0, 0xbe24, 0x11ff, vm.id as u16, number as u16);
            let addresses = addresses(vm, number).into_iter().chain([(link_local.into(), 64)]);
            Some(interface(&format!("eth{number}"), &Nic::read(value).mac?.to_lowercase(), addresses))
        });
        std::iter::once(loopback).chain(nics).collect()
    })
}

fn ask(call: &Call, at: &VmRef, answer: impl FnOnce(&Vm) -> Value) -> Result<Value> {
    match call.sim.options.release {
        Release::V9 => {
            call.caller.require_on_vm(at.id, &["VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted"])?
        }
        _ => call.caller.require_on_vm(at.id, &["VM.Monitor"])?,
    }
    call.params.allow(&[])?;
    let cluster = call.sim.cluster();
    let vm = cluster.vm(at)?;
    if !is_configured(vm) {
        die!("No QEMU guest agent configured");
    }
    let Some(process) = &vm.process else { die!("VM {} is not running", at.id) };
    if vm.guest.agent_down || process.paused || process.uptime() < call.sim.options.boot_time {
        die!("QEMU guest agent is not running");
    }
    Ok(json!({"result": answer(vm)}))
}

/// A NIC's static addresses, with one made up from the VM's id in place of DHCP.
fn addresses(vm: &Vm, nic: u32) -> Vec<(IpAddr, u8)> {
    if let Some(addresses) = vm.guest.addresses.as_ref().filter(|_| nic == 0) {
        return addresses.iter().map(|address| (*address, if address.is_ipv4() { 24 } else { 64 })).collect();
    }
    let key = format!("ipconfig{nic}");
    // The guest knows only what its cloud-init image says.
    let in_image = vm.config.cloud_init.get(&key).or(vm.config.current.get(&key));
    let fixed = |family: &str| {
        let network = property::lookup(in_image?, "", family)?;
        let (address, prefix) = network.split_once('/')?;
        Some((address.parse().ok()?, prefix.parse().ok()?))
    };
    let [_, _, high, low] = vm.id.to_be_bytes();
    let leased = (Ipv4Addr::new(10, nic as u8, high, low).into(), 16);
    std::iter::once(fixed("ip").unwrap_or(leased)).chain(fixed("ip6")).collect()
}

fn interface(name: &str, mac: &str, addresses: impl IntoIterator<Item = (IpAddr, u8)>) -> Value {
    let row = |(address, prefix): (IpAddr, u8)| {
        let family = if address.is_ipv4() { "ipv4" } else { "ipv6" };
        json!({"ip-address": address, "ip-address-type": family, "prefix": prefix})
    };
    json!({"name": name, "hardware-address": mac, "ip-addresses": addresses.into_iter().map(row).collect::<Value>()})
}
