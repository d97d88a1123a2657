//! The guest agent.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::{Value, json};

use super::Call;
use crate::proxmox::{
    Release,
    error::{Result, die},
    model::{
        cluster::VmRef,
        devices::Nic,
        keys,
        property::{self, Kind},
        vm::Vm,
    },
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

pub fn read_file(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[("file", Kind::ANY)])?;
    let path: String = call.params.required("file")?;
    reach(call, at, "VM.GuestAgent.FileRead")?;
    match call.sim.cluster().vm(at)?.files.contents.get(&path) {
        Some(content) => Ok(json!({"content": content, "bytes-read": content.chars().count()})),
        None => die!(
            "VM {} qga command 'guest-file-open' failed - failed to open file '{path}' (mode: 'r'): No such file or directory",
            at.id
        ),
    }
}

pub fn write_file(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[("file", Kind::ANY), ("content", Kind::Text(60 * 1024))])?;
    let (path, content): (String, String) = (call.params.required("file")?, call.params.required("content")?);
    reach(call, at, "VM.GuestAgent.FileWrite")?;
    if content.chars().any(|letter| u8::try_from(letter).is_err()) {
        die!("Wide character in subroutine entry");
    }
    {
        let mut cluster = call.sim.cluster();
        let vm = cluster.vm_mut(at)?;
        // Proxmox opens the file with `wb`, writes and closes, in three commands.
        if std::mem::take(&mut vm.guest.breaks_next_file_write) {
            vm.files.contents.insert(path, String::new());
            die!("VM {} qga command 'guest-file-write' failed - got timeout", at.id);
        }
    }
    call.sim.commit(call.sim.open_effect(at, "guest_file", json!({"file": path})), |cluster| {
        cluster.vm_mut(at)?.files.contents.insert(path, content);
        Ok(Value::Null)
    })
}

/// To set the password that an account has is no effect.
pub fn set_password(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[("username", Kind::ANY), ("password", Kind::Text(1024)), ("crypted", Kind::Flag)])?;
    let (user, password): (String, String) =
        (call.params.required("username")?, call.params.required("password")?);
    reach(call, at, "VM.GuestAgent.Unrestricted")?;
    let is_new = {
        let cluster = call.sim.cluster();
        let vm = cluster.vm(at)?;
        if !vm
            .files
            .contents
            .get("/etc/passwd")
            .is_some_and(|file| file.lines().any(|line| line.split(':').next() == Some(&user)))
        {
            die!("Agent error: child process has failed to set user password");
        }
        vm.passwords.get(&user) != Some(&password)
    };
    if is_new {
        call.sim.commit(call.sim.open_effect(at, "password", json!({"user": user})), |cluster| {
            cluster.vm_mut(at).map(|vm| vm.passwords.insert(user, password))
        })?;
    }
    Ok(json!({"result": {}}))
}

fn ask(call: &Call, at: &VmRef, answer: impl FnOnce(&Vm) -> Value) -> Result<Value> {
    call.params.allow(&[])?;
    reach(call, at, "VM.GuestAgent.Audit")?;
    Ok(json!({"result": answer(call.sim.cluster().vm(at)?)}))
}

/// Fails unless the caller has `privilege`, or what stands for it, and the agent answers.
fn reach(call: &Call, at: &VmRef, privilege: &str) -> Result {
    match call.sim.options.release {
        Release::V9 => call.caller.require_on_vm(at.id, &[privilege, "VM.GuestAgent.Unrestricted"])?,
        _ => call.caller.require_on_vm(at.id, &["VM.Monitor"])?,
    }
    let cluster = call.sim.cluster();
    let vm = cluster.vm(at)?;
    if !is_configured(vm) {
        die!("No QEMU guest agent configured");
    }
    let Some(process) = &vm.process else { die!("VM {} is not running", at.id) };
    if vm.guest.agent_down
        || vm.guest_hangs()
        || process.paused
        || process.uptime() < call.sim.options.boot_time
    {
        die!("QEMU guest agent is not running");
    }
    Ok(())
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
