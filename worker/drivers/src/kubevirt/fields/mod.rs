//! How a spec's fields map onto a VirtualMachine. Each file reads one group back and writes it, so
//! that the two stay alike. Nothing here does I/O.

mod boot;
mod cloud_config;
pub mod cloud_init;
pub mod compute;
pub mod disks;
mod edit;
mod metadata;
mod nics;
pub mod parts;

use std::collections::BTreeSet;

use vmjobs_schemas::{Failure, Patch, VmSpec, spec::kubevirt::KubevirtSpec};

use self::disks::Growth;
pub use self::edit::invalid;
use super::{
    model::{Devices, Secret, VirtualMachine},
    vm::Vm,
};
use crate::kube::Marker;

/// What it takes to bring a VM to a spec, apart from its run strategy.
pub struct Edit {
    /// The VirtualMachine afterwards.
    pub object: VirtualMachine,
    /// A Secret that `object` refers to, which has to be created.
    pub secret: Option<Secret>,
    pub growths: Vec<Growth>,
}

impl Edit {
    /// The VM with the edited VirtualMachine and its Secret.
    pub fn applied_to(&self, vm: &Vm) -> Vm {
        let mut vm = Vm { object: self.object.clone(), ..vm.clone() };
        vm.secrets.extend(self.secret.clone().map(|secret| (secret.metadata.name.clone(), Some(secret))));
        vm
    }
}

/// The VM as a spec that plans no change.
pub fn read(vm: &Vm) -> VmSpec {
    let mut block = KubevirtSpec { run_strategy: vm.object.run_strategy(), ..KubevirtSpec::default() };
    let mut spec = VmSpec { cloud_init: Patch::observed(cloud_init::read(vm)), ..VmSpec::default() };
    metadata::read(&vm.object, &mut spec, &mut block);
    compute::read(vm.template(), &mut spec, &mut block);
    boot::read(&vm.template().domain, &mut spec);
    disks::read(vm, &mut spec, &mut block);
    nics::read(&vm.object, &mut spec, &mut block);
    VmSpec { kubevirt: Some(block), ..spec }
}

/// Works out the VM with `spec` applied. What it has to name, it names after `marker`.
pub fn write(vm: &Vm, spec: &VmSpec, marker: &Marker) -> Result<Edit, Failure> {
    let block = &spec.kubevirt.clone().unwrap_or_default();
    let mut object = vm.object.clone();
    metadata::write(&mut object, spec, block)?;
    compute::write(&mut object, spec, block)?;
    boot::write(&mut object, spec)?;
    nics::keep_implicit(&mut object, vm, spec, block)?;
    nics::write(&mut object, spec, block)?;
    let growths = disks::write(&mut object, vm, spec, block, marker)?;
    // After the disks, so that the cloud-init disk comes last.
    let secret = cloud_init::write(object.template_mut(), vm, spec.cloud_init.as_ref(), marker)?;
    boot::write_order(&mut object.template_mut().domain.devices, spec, block)?;
    check_boot_order(&object.template().domain.devices)?;
    Ok(Edit { object, secret, growths })
}

/// Disks and NICs share one sequence.
fn check_boot_order(devices: &Devices) -> Result<(), Failure> {
    let disks = devices.disks.iter().map(|disk| ("disks", &disk.name, disk.boot_order));
    let nics = devices.interfaces.iter().map(|interface| ("nics", &interface.name, interface.boot_order));
    let mut taken = BTreeSet::new();
    match disks.chain(nics).find(|(.., order)| order.is_some_and(|order| !taken.insert(order))) {
        Some((group, name, _)) => Err(Failure::invalid(
            format_args!("spec.kubevirt.{group}.{name}.boot_order"),
            "another disk or NIC has this place",
        )),
        None => Ok(()),
    }
}
