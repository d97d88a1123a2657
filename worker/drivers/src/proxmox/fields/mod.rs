//! A spec's fields as configuration keys, and back. Each file has both directions of its fields. Pure.

use crate::proxmox::model::Firewall;
mod boot;
pub mod cloud_init;
pub mod cpu;
pub mod disks;
pub mod firewall;
pub mod general;
pub mod labels;
mod limits;
pub mod login;
mod memory;
pub mod nics;
mod numa;
mod text;
mod wanted;

use vmjobs_schemas::{Failure, Patch, VmSpec, spec::proxmox::ProxmoxSpec};

use self::{text::unless_default, wanted::Wanted};
use super::model::{Config, Edit, Seen, Vm};

/// The spec that a configuration fulfils, without `power`.
pub fn state(config: &Config, filters: &Firewall) -> VmSpec {
    let own = ProxmoxSpec { cpu: unless_default(cpu::shown_own(config)), ..general::shown_own(config) };
    let mut state = VmSpec {
        cpu: Patch::Value(cpu::shown(config)),
        memory: memory::shown(config).into(),
        disks: disks::shown(config),
        nics: nics::shown(config, filters),
        firewall: unless_default(firewall::shown(config, filters)),
        cloud_init: unless_default(cloud_init::shown(config)),
        proxmox: Some(own).filter(|own| *own != ProxmoxSpec::default()),
        ..general::shown(config)
    };
    boot::show(config, &mut state);
    state
}

/// The paths at which [`state`] shows Proxmox's default, for a key that is absent.
pub fn defaults(config: &Config) -> Vec<&'static str> {
    let paths =
        [("cores", "cpu.cores"), ("sockets", "cpu.sockets"), ("memory", "memory"), ("onboot", "autostart")];
    paths.into_iter().filter(|(key, _)| config.get(key).is_none()).map(|(_, path)| path).collect()
}

/// The write that takes `vm` to `spec`, or why none can. Growing a disk is a call of its own, and no part of it.
pub fn edit(spec: &VmSpec, vm: &Vm, seen: &Seen) -> Result<Edit, Failure> {
    let mut wanted = Wanted::new(vm);
    general::want(&mut wanted, spec)?;
    memory::want(&mut wanted, spec)?;
    cpu::want(&mut wanted, spec)?;
    disks::want(&mut wanted, spec, seen)?;
    nics::want(&mut wanted, spec, seen)?;
    boot::want(&mut wanted, spec, seen)?;
    cloud_init::want(&mut wanted, spec, seen)?;

    // A rule is checked only if the edit touches it: an old mistake does not block other changes.
    let mut edit = wanted.into_edit();
    let after = edit.applied_to(vm);
    cloud_init::provide_drive(&mut edit, spec, vm, &after)?;
    cloud_init::keep_first_nic_connected(&mut edit, spec, vm);
    if spec.boot_order.is_none() {
        disks::provide_boot_disk(&mut edit, vm, &after);
    }
    boot::check(spec, &edit, &after)?;
    cloud_init::check_hostname(spec, &after)?;
    disks::forget_stale_records(&mut edit, vm, &after);
    cpu::check(&edit, &after, seen)?;
    memory::check(&edit, &after, seen)?;
    numa::check(&edit, &after)?;
    nics::check(&edit, &after, seen)?;
    disks::check(&edit, vm, &after)?;
    Ok(edit)
}
