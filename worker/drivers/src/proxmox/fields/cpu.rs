//! Processors, and the rules that Proxmox would enforce only at the next start.

use vmjobs_schemas::{
    Code, Failure, Patch, VmSpec,
    spec::{
        Cpu,
        proxmox::{ProxmoxCpu, cpu_set},
    },
};

use super::{
    text::{shown_text, word},
    wanted::Wanted,
};
use crate::proxmox::model::{Config, Edit, Seen, Vm, keys::items, meaning::DEFAULT_MODEL};

/// Proxmox stores this in place of anything larger, and says nothing.
const MOST_UNITS: u32 = 10_000;
const MODELS_OF_32_BITS: [&str; 9] =
    ["486", "athlon", "coreduo", "kvm32", "n270", "pentium", "pentium2", "pentium3", "qemu32"];
/// Keys, and their fields in `proxmox.cpu`.
const ROOT_ONLY: [(&str, &str); 2] = [("affinity", "affinity"), ("arch", "architecture")];

pub(super) fn shown(config: &Config) -> Cpu {
    Cpu {
        cores: config.parsed("cores").unwrap_or(1).into(),
        sockets: config.parsed("sockets").unwrap_or(1).into(),
        model: shown_text(config.properties("cpu").get("cputype")),
        ..Cpu::default()
    }
}

pub(super) fn shown_own(config: &Config) -> ProxmoxCpu {
    let flags = config.properties("cpu").get("flags").map(|flags| items(flags).map(String::from).collect());
    ProxmoxCpu {
        architecture: Patch::observed(config.parsed("arch")),
        flags: Patch::observed(flags),
        hotplugged: Patch::observed(config.parsed("vcpus").filter(|count| *count > 0)),
        limit: Patch::observed(config.parsed("cpulimit")),
        numa: Patch::observed(config.get("numa").map(|_| config.flag("numa"))),
        units: Patch::observed(config.parsed("cpuunits").filter(|units| *units > 0)),
        affinity: shown_text(config.get("affinity")),
    }
}

pub(super) fn want(wanted: &mut Wanted<'_>, spec: &VmSpec) -> Result<(), Failure> {
    let own: &Patch<ProxmoxCpu> = spec.proxmox.as_ref().map_or(&Patch::Absent, |own| &own.cpu);
    wanted.patch("cores", spec.cpu.field(|cpu| &cpu.cores));
    wanted.patch("sockets", spec.cpu.field(|cpu| &cpu.sockets));
    wanted.patch("arch", own.field(|cpu| &cpu.architecture));
    wanted.patch("cpulimit", own.field(|cpu| &cpu.limit));
    wanted.patch("cpuunits", own.field(|cpu| &cpu.units));
    wanted.patch("numa", own.field(|cpu| &cpu.numa).map(|numa| u8::from(*numa)));
    wanted.patch("affinity", own.field(|cpu| &cpu.affinity).map(|list| list.replace(' ', "")));

    let hotplugged = own.field(|cpu| &cpu.hotplugged);
    if !hotplugged.value().is_some_and(|count| runs_with_all_of(wanted.vm, spec, **count)) {
        wanted.patch("vcpus", hotplugged);
    }
    want_model(wanted, spec.cpu.field(|cpu| &cpu.model), own.field(|cpu| &cpu.flags))
}

/// How many processors a VM with `config` has room for once it has `spec`.
pub fn processors(spec: &VmSpec, config: &Config) -> u64 {
    let count = |field: Patch<&u32>, key| u64::from(field.map(|n| *n).over(config.parsed(key)).unwrap_or(1));
    count(spec.cpu.field(|cpu| &cpu.sockets), "sockets") * count(spec.cpu.field(|cpu| &cpu.cores), "cores")
}

/// Spelling out the default on a running VM would ask for a restart that changes nothing.
fn runs_with_all_of(vm: &Vm, spec: &VmSpec, count: u32) -> bool {
    let is_unset = vm.in_force.get("vcpus").or(vm.config.get("vcpus")).is_none();
    vm.is_up()
        && is_unset
        && [vm.in_force.processors(), processors(spec, &vm.config)] == [u64::from(count); 2]
}

/// The model and the flags share a key with settings such as `hidden`, which stay.
fn want_model(
    wanted: &mut Wanted<'_>,
    model: Patch<&String>,
    flags: Patch<&Vec<String>>,
) -> Result<(), Failure> {
    if model.is_absent() && flags.is_absent() {
        return Ok(());
    }
    let mut cpu = wanted.vm.config.properties("cpu");
    if let Some(model) = model.value() {
        word("spec.cpu.model", model)?;
    }
    if !model.is_absent() {
        cpu.put("cputype", model.value());
    }
    if !flags.is_absent() {
        cpu.put("flags", flags.value().filter(|flags| !flags.is_empty()).map(|flags| flags.join(";")));
    }
    if cpu.text().is_some() && cpu.get("cputype").is_none() {
        cpu.put("cputype", Some(DEFAULT_MODEL));
    }
    wanted.put("cpu", cpu.text());
    Ok(())
}

pub(super) fn check(edit: &Edit, after: &Config, seen: &Seen) -> Result<(), Failure> {
    if edit.names("cpuunits") && after.parsed("cpuunits").is_some_and(|units: u32| units > MOST_UNITS) {
        return Err(Failure::invalid("spec.proxmox.cpu.units", "Proxmox keeps at most 10000"));
    }
    let (plugged, room) = (after.parsed::<u64>("vcpus").unwrap_or(0), after.processors());
    let topology = ["cores", "sockets"].into_iter().find(|key| edit.names(key));
    if (topology.is_some() || edit.names("vcpus")) && plugged > room {
        let why = format_args!("{plugged} processors would be plugged in, and sockets × cores is {room}");
        return Err(Failure::invalid("spec.proxmox.cpu.hotplugged", why));
    }
    if let Some(field) = topology {
        seen.capacity.check_processors(&format!("spec.cpu.{field}"), room)?;
    }
    if edit.names("cpu") {
        check_model(after, seen)?;
    }
    let pinned = after.get("affinity").filter(|_| edit.names("affinity")).and_then(cpu_set);
    let first = pinned.and_then(|ranges| Some(u64::from(*ranges.first()?.start())));
    if let Some(count) = seen.capacity.processors.filter(|count| first >= Some(*count)) {
        let why = format_args!("the node's processors are 0 to {}", count - 1);
        return Err(Failure::invalid("spec.proxmox.cpu.affinity", why));
    }
    if let Some((_, field)) = ROOT_ONLY.iter().find(|(key, _)| !seen.is_root && edit.names(key)) {
        let why = "only root@pam, logged in by password, can change this; no API token can";
        return Err(Failure::new(Code::PermissionDenied, format_args!("spec.proxmox.cpu.{field}: {why}")));
    }
    Ok(())
}

fn check_model(after: &Config, seen: &Seen) -> Result<(), Failure> {
    if let Some(model) = &seen.missing.cpu_model {
        return Err(Failure::invalid("spec.cpu.model", format_args!("the node has no CPU model {model}")));
    }
    if let Some(flag) = seen.missing.cpu_flags.first() {
        let why = format_args!("Proxmox does not let a VM set {flag}; a custom CPU model can");
        return Err(Failure::invalid("spec.proxmox.cpu.flags", why));
    }
    let is_32_bit = after.properties("cpu").get("cputype").is_some_and(|it| MODELS_OF_32_BITS.contains(&it));
    if is_32_bit && after.get("bios") == Some("ovmf") {
        return Err(Failure::invalid(
            "spec.cpu.model",
            "the VM has UEFI firmware, which needs a 64-bit model",
        ));
    }
    Ok(())
}
