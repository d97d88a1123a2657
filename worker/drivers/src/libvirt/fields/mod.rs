//! The fields of a spec. Each file has both directions: `show` puts what libvirt has in a state, and `apply` edits
//! a draft. A state, applied to the definition that it came from, changes nothing.

pub mod boot;
use vmjobs_schemas::{Patch, spec::Firmware};
mod cloud_init;
mod cpu;
pub mod disks;
mod draft;
mod filters;
mod memory;
pub mod metadata;
pub mod nics;

use vmjobs_schemas::{Failure, VmSpec, spec::libvirt::LibvirtSpec};

pub use self::{
    cpu::{cpu_mode, has_cpu},
    draft::Draft,
    memory::may_raise_memory,
};
use crate::libvirt::model::{Definition, Vm};

/// What `definition` says, which is the one that `vm` runs with or the one that it next starts from.
pub fn state(definition: &Definition, vm: &Vm) -> VmSpec {
    let mut state = VmSpec { autostart: vm.domain.autostart.into(), ..VmSpec::default() };
    cpu::show(definition, &mut state);
    memory::show(definition, &mut state);
    disks::show(definition, vm, &mut state);
    nics::show(definition, &mut state);
    filters::show(definition, vm, &mut state);
    boot::show(definition, vm, &mut state);
    cloud_init::show(definition, &mut state);
    metadata::show(definition, &mut state);
    state.libvirt.take_if(|block| *block == LibvirtSpec::default());
    state
}

/// The seed comes last, since it holds the NICs' addresses.
pub fn apply_hardware(draft: &mut Draft<'_>) -> Result<(), Failure> {
    cpu::apply(draft)?;
    memory::apply(draft)?;
    disks::apply(draft)?;
    nics::apply(draft)?;
    filters::apply(draft)?;
    boot::apply(draft)?;
    cloud_init::apply(draft)
}

/// The machine type of a VM that is made from nothing, unless that is the host's usual one.
pub fn new_machine(spec: &VmSpec) -> Option<String> {
    let is_secure = spec.firmware == Patch::Value(Firmware::UefiSecure);
    spec.libvirt.as_ref().and_then(|block| block.machine.clone()).or_else(|| is_secure.then(|| "q35".into()))
}
