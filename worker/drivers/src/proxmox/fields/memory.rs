//! Memory, and the rules for it that Proxmox would enforce only at the next start.

use vmjobs_schemas::{Failure, Size, VmSpec, spec::proxmox::Hotplug};

use super::wanted::Wanted;
use crate::proxmox::model::{Config, Edit, Seen, keys::index};

pub fn shown(config: &Config) -> Size {
    Size::from_mib(config.memory_mib())
}

pub fn want(wanted: &mut Wanted<'_>, spec: &VmSpec) -> Result<(), Failure> {
    if spec.memory.value().is_some_and(|size| size.whole_mib().is_none_or(|mib| mib < 16)) {
        return Err(Failure::invalid("spec.memory", "must be a whole number of MiB, and at least 16MiB"));
    }
    wanted.patch("memory", spec.memory.map(|size| size.bytes() >> 20));
    Ok(())
}

pub fn check(edit: &Edit, after: &Config, seen: &Seen) -> Result<(), Failure> {
    if edit.names("memory") {
        seen.capacity.check_memory("spec.memory", shown(after))?;
        if let Some(least) = after.parsed::<u64>("balloon").filter(|least| *least > after.memory_mib()) {
            let why = format_args!("the VM's `balloon` gives it a minimum of {least}MiB");
            return Err(Failure::invalid("spec.memory", why));
        }
    }
    if !after.hotplug().contains(&Hotplug::Memory) {
        return Ok(());
    }
    let touches = |key| edit.names("hotplug") || edit.names(key);
    if touches("numa") && !after.flag("numa") {
        return Err(Failure::invalid("spec.proxmox.cpu.numa", "memory hot-plug needs this to be true"));
    }
    if edit.names("hotplug") && after.0.keys().any(|key| index(key, "virtiofs").is_some()) {
        return Err(Failure::invalid("spec.proxmox.hotplug", "a VM with virtiofs cannot hot-plug memory"));
    }
    let fitting = in_whole_dimms(after.memory_mib());
    if touches("memory") && after.memory_mib() != fitting {
        let why = format_args!("with hot-plug, memory comes in modules; the next size is {fitting}MiB");
        return Err(Failure::invalid("spec.memory", why));
    }
    Ok(())
}

/// Hot-plugged memory is 1 GiB, then 32 modules of 512 MiB, 32 of 1 GiB, and so on.
fn in_whole_dimms(mib: u64) -> u64 {
    let modules = (0..8).flat_map(|doubling| std::iter::repeat_n(512 << doubling, 32));
    modules.fold(1024, |total, module| if total < mib { total + module } else { total })
}
