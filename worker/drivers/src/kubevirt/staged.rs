//! What a VM stores that its guest does not have yet, found by comparing the instance with the template.
//!
//! The cluster fills defaults into an instance, and its webhooks may rewrite more. A difference that is taken for
//! staged can restart a VM, so most count only while the cluster says that a restart is required, or has not yet
//! had its say. Hotplug and new disks always count, since it can leave those undone without a word.

use vmjobs_engine::View;
use vmjobs_schemas::{Size, VmSpec};

use super::{
    fields,
    model::{Instance, InstanceSpec, MIGRATION_REQUIRED, MachineSpec, Volume, find, put, size_of},
    vm::Vm,
};

/// Stands for a staged change that no field of a spec shows.
pub const TEMPLATE: &str = "template";
/// By default sockets and memory can be plugged in up to this many times what the VM booted with.
const HEADROOM: u32 = 4;

pub fn note(vm: &Vm, view: &mut View) {
    let Some(boot) = vm.boot() else { return };
    let (stored, all_counts) = (vm.template(), vm.restart_required() || vm.controller_lags());
    let mut running = vm.clone();
    if all_counts {
        take_settings(running.object.template_mut(), boot, &vm.object.spec);
    }
    take_plugged(running.object.template_mut(), boot);
    if running.template() != stored {
        view.runs_with(VmSpec { power: view.state.vm().power, ..fields::read(&running) });
    }

    for volume in stored.volumes.iter().chain(boot.spec.volumes.iter().filter(|_| all_counts)) {
        let name = &volume.name;
        let [wanted, held] = [stored, &boot.spec].map(|spec| find(&spec.volumes, name));
        let boot_order = |spec: &InstanceSpec| find(&spec.domain.devices.disks, name)?.boot_order;
        // A volume that is no disk, such as a memory dump's, is in the instance only for a while.
        let is_missing = held.is_none() && find(&stored.domain.devices.disks, name).is_some();
        if volume.cloud_init().is_some() {
            view.staged.extend((all_counts && wanted != held).then(|| "cloud_init".to_owned()));
        } else if is_missing || (all_counts && wanted.map(Volume::claim_name) != held.map(Volume::claim_name))
        {
            view.staged.insert(format!("disks.{name}"));
        } else if all_counts && boot_order(stored) != boot_order(&boot.spec) {
            view.staged.insert(format!("kubevirt.disks.{name}.boot_order"));
        }
    }
    // The instance has a NIC's new network before the guest does, and does not say which NIC is not on it yet.
    if awaits_nics(boot) && stored.pluggable_nics().all(|nic| boot.has_nic(&nic.name)) {
        view.staged.extend(stored.pluggable_nics().map(|nic| format!("nics.{}.network", nic.name)));
    }
    if view.staged.iter().any(|path| path.ends_with(".boot_order")) {
        view.staged.insert("boot_order".into());
    }
    view.staged.extend(vm.restart_required().then(|| TEMPLATE.to_owned()));
}

/// Gives `template` the CPU, memory, firmware, TPM and NICs of the instance, without what the cluster filled in.
fn take_settings(template: &mut InstanceSpec, boot: &Instance, spec: &MachineSpec) {
    /// A default is no difference from a field that is unset.
    fn take<T: Clone>(stored: &mut Option<T>, running: &Option<T>, is_default: impl Fn(&T) -> bool) {
        if stored.is_some() || !running.as_ref().is_some_and(is_default) {
            stored.clone_from(running);
        }
    }
    let (has_instancetype, has_preference) = (spec.instancetype.is_some(), spec.preference.is_some());
    let has_implicit_nic = template.has_implicit_nic();
    let (stored, running) = (&mut template.domain, &boot.spec.domain);
    let is_usual_count = |count: &u32| *count == 1 || has_instancetype;
    take(&mut stored.cpu.sockets, &running.cpu.sockets, is_usual_count);
    take(&mut stored.cpu.cores, &running.cpu.cores, is_usual_count);
    take(&mut stored.cpu.threads, &running.cpu.threads, is_usual_count);
    take(&mut stored.cpu.model, &running.cpu.model, |model| model == "host-model" || has_instancetype);
    take(&mut stored.cpu.dedicated, &running.cpu.dedicated, |_| has_instancetype);
    take(&mut stored.memory.guest, &running.memory.guest, |_| true);
    for (stored, running) in [
        (&mut stored.resources.requests, &running.resources.requests),
        (&mut stored.resources.limits, &running.resources.limits),
    ] {
        take(&mut stored.cpu, &running.cpu, |_| true);
        take(&mut stored.memory, &running.memory, |_| true);
    }

    if !has_preference {
        stored.firmware.bootloader.clone_from(&running.firmware.bootloader);
        stored.devices.tpm.clone_from(&running.devices.tpm);
    }
    let devices = &mut stored.devices;
    if has_implicit_nic {
        return;
    }
    let mut interfaces = running.devices.interfaces.clone();
    for interface in &mut interfaces {
        let Some(mut stored) = find(&devices.interfaces, &interface.name).cloned() else { continue };
        let is_unbound = stored.binding().is_none();
        take(&mut stored.mac, &interface.mac, |_| true);
        take(&mut stored.model, &interface.model, |model| model == "virtio" || has_preference);
        take(&mut stored.masquerade, &interface.masquerade, |_| has_preference && is_unbound);
        (interface.mac, interface.model, interface.masquerade) =
            (stored.mac, stored.model, stored.masquerade);
    }
    devices.interfaces = interfaces;
    template.networks.clone_from(&boot.spec.networks);
}

fn awaits_nics(boot: &Instance) -> bool {
    boot.status.conditions.get(MIGRATION_REQUIRED).is_some()
}

/// Gives `template` the sockets, memory and NICs that have reached the guest.
fn take_plugged(template: &mut InstanceSpec, boot: &Instance) {
    let missing = template.pluggable_nics().filter(|nic| awaits_nics(boot) && !boot.has_nic(&nic.name));
    for name in Vec::from_iter(missing.map(|nic| nic.name.clone())) {
        put(&mut template.networks, &name, None);
        put(&mut template.domain.devices.interfaces, &name, None);
    }
    let (stored, asked, status) = (&mut template.domain, &boot.spec.domain, &boot.status);
    if stored.cpu.sockets.is_some_and(|sockets| sockets > 0) {
        stored.cpu.sockets = status.topology.sockets.or(asked.cpu.sockets).or(stored.cpu.sockets);
    }
    // A guest may round what it booted with, so its own word counts only once more has been asked for.
    let was_plugged =
        size_of(&status.memory.at_boot).is_some_and(|size| Some(size) != size_of(&asked.memory.guest));
    let reached = status.memory.current.as_ref().filter(|_| was_plugged).or(asked.memory.guest.as_ref());
    if stored.memory.guest.is_some() && reached.is_some_and(|it| it.size() != size_of(&stored.memory.guest)) {
        stored.memory.guest = reached.cloned();
    }
}

/// Whether sockets, memory or NICs are still on their way to the guest.
pub fn is_plugging(vm: &Vm) -> bool {
    let Some(boot) = vm.boot().filter(|_| !vm.restart_required()) else { return false };
    let mut reached = vm.template().clone();
    take_plugged(&mut reached, boot);
    reached != *vm.template()
        || ["HotVCPUChange", "HotMemoryChange"].iter().any(|kind| boot.status.conditions.hold(kind))
        || awaits_nics(boot)
        || (vm.is_up() && vm.template().pluggable_nics().any(|nic| !boot.has_nic(&nic.name)))
}

/// Whether a hotplug waits for a migration that cannot come.
pub fn cannot_plug(vm: &Vm) -> bool {
    let waits = |boot: &Instance| {
        ["HotVCPUChange", MIGRATION_REQUIRED].iter().any(|it| boot.status.conditions.hold(it))
    };
    vm.boot().is_some_and(|boot| !boot.can_migrate() && waits(boot))
}

/// A forecast of the cluster's word: a migration brings sockets, memory and Multus NICs, and nothing else does.
pub fn may_go_live(boot: &Instance, before: &InstanceSpec, after: &InstanceSpec) -> bool {
    if !boot.can_migrate() {
        return before == after;
    }
    let (mut rest, limits) = (after.clone(), &boot.spec.domain);
    if let Some((old, new)) = before.domain.cpu.sockets.zip(after.domain.cpu.sockets)
        && (old..=limits.cpu.max_sockets.unwrap_or(old.saturating_mul(HEADROOM))).contains(&new)
    {
        rest.domain.cpu.sockets = Some(old);
    }
    let at_boot = size_of(&boot.status.memory.at_boot).filter(|size| *size >= Size::from_gib(1));
    if let Some((least, new)) = at_boot.map(Size::bytes).zip(after.guest_memory())
        && let most =
            size_of(&limits.memory.max_guest).map_or(least.saturating_mul(HEADROOM.into()), Size::bytes)
        && (least..=most).contains(&new.bytes())
    {
        rest.domain.memory.clone_from(&before.domain.memory);
    }
    let is_plugged = |name: &str| {
        find(&before.networks, name).is_none()
            && find(&after.networks, name).is_some_and(|it| it.multus.is_some() || before.has_implicit_nic())
    };
    for network in rest.networks.iter_mut().filter(|network| network.multus.is_some()) {
        if let Some(old) = find(&before.networks, &network.name).filter(|old| old.multus.is_some()) {
            network.clone_from(old);
        }
    }
    rest.networks.retain(|network| !is_plugged(&network.name));
    rest.domain.devices.interfaces.retain(|interface| !is_plugged(&interface.name));
    // A list that was emptied is still written, and one that was never there is not.
    let lists = |spec: &mut InstanceSpec| {
        spec.rest.remove(&["networks"]);
        spec.domain.devices.rest.remove(&["interfaces"]);
    };
    let mut before = before.clone();
    [&mut rest, &mut before].into_iter().for_each(lists);
    rest == before
}
