//! Processors, and the rules that Proxmox would enforce only at the next start.

use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::proxmox::{Hotplug, ProxmoxCpu},
};

use super::{Edit, Wanted, word};
use crate::proxmox::{config::DEFAULT_MODEL, observe::Vm};

/// Proxmox stores this in place of anything larger, and says nothing.
const MOST_UNITS: u32 = 10_000;

impl Wanted<'_> {
    pub(super) fn cpu(&mut self, spec: &VmSpec) -> Result<(), Failure> {
        let own: &Patch<ProxmoxCpu> = spec.proxmox.as_ref().map_or(&Patch::Absent, |own| &own.cpu);
        self.patch("cores", spec.cpu.field(|cpu| &cpu.cores));
        self.patch("sockets", spec.cpu.field(|cpu| &cpu.sockets));
        self.patch("arch", own.field(|cpu| &cpu.architecture));
        self.patch("cpulimit", own.field(|cpu| &cpu.limit));
        self.patch("cpuunits", own.field(|cpu| &cpu.units));
        self.patch("numa", own.field(|cpu| &cpu.numa).map(|numa| u8::from(*numa)));
        self.patch("affinity", own.field(|cpu| &cpu.affinity).map(|list| list.replace(' ', "")));

        let hotplugged = own.field(|cpu| &cpu.hotplugged);
        if !hotplugged.value().is_some_and(|count| self.runs_with_all_of(**count)) {
            self.patch("vcpus", hotplugged);
        }
        self.model(spec.cpu.field(|cpu| &cpu.model), own.field(|cpu| &cpu.flags))
    }

    /// Spelling out the default on a running VM would ask for a restart that changes nothing.
    fn runs_with_all_of(&self, count: u32) -> bool {
        let mut after = self.vm.config.clone();
        self.keys.iter().for_each(|(key, value)| after.put(key, value.clone()));
        let has_all = |config: &crate::proxmox::config::Config| {
            config.get("vcpus").is_none() && config.processors() == u64::from(count)
        };
        self.vm.is_up() && has_all(&self.vm.in_force) && has_all(&after)
    }

    /// The model and the flags share a key with settings such as `hidden`, which stay.
    fn model(&mut self, model: Patch<&String>, flags: Patch<&Vec<String>>) -> Result<(), Failure> {
        if model.is_absent() && flags.is_absent() {
            return Ok(());
        }
        let mut cpu = self.vm.config.properties("cpu");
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
        self.put("cpu", cpu.text());
        Ok(())
    }
}

impl Edit {
    /// A rule is checked only if the edit touches it: an old mistake does not block other changes.
    pub(super) fn check_processors_and_memory(&self, vm: &Vm) -> Result<(), Failure> {
        let config = vm.after(self).config;
        let touches = |keys: &[&str]| keys.iter().any(|key| self.names(key));
        if touches(&["cpuunits"]) && config.parsed("cpuunits").is_some_and(|units: u32| units > MOST_UNITS) {
            return Err(Failure::invalid("spec.proxmox.cpu.units", "Proxmox keeps at most 10000"));
        }
        let (plugged, room) = (config.parsed::<u64>("vcpus").unwrap_or(0), config.processors());
        if touches(&["vcpus", "cores", "sockets"]) && plugged > room {
            let why = format_args!("{plugged} processors would be plugged in, and sockets × cores is {room}");
            return Err(Failure::invalid("spec.proxmox.cpu.hotplugged", why));
        }
        if config.hotplug().contains(&Hotplug::Memory) {
            if touches(&["hotplug", "numa"]) && !config.flag("numa") {
                return Err(Failure::invalid(
                    "spec.proxmox.cpu.numa",
                    "memory hot-plug needs this to be true",
                ));
            }
            let (mib, fitting) = (config.memory_mib(), in_whole_dimms(config.memory_mib()));
            if touches(&["hotplug", "memory"]) && mib != fitting {
                let why =
                    format_args!("with hot-plug, memory comes in modules; the next size is {fitting}MiB");
                return Err(Failure::invalid("spec.memory", why));
            }
        }
        Ok(())
    }
}

/// Hot-plugged memory is 1 GiB, then 32 modules of 512 MiB, 32 of 1 GiB, and so on.
fn in_whole_dimms(mib: u64) -> u64 {
    let modules = (0..8).flat_map(|doubling| std::iter::repeat_n(512 << doubling, 32));
    modules.fold(1024, |total, module| if total < mib { total + module } else { total })
}
