//! Stores the new definition, then brings a running guest as near to it as it goes. Nothing here needs a stop:
//! what the guest does not get is staged.

use uuid::Uuid;
use vmjobs_engine::{Plan, Planned};
use vmjobs_schemas::{Code, Failure, Patch, VmSpec};

use crate::libvirt::{
    fields::{self, Draft, metadata},
    model::{
        Definition, Device, Domain, Drive, Seen, Source, Step, Vm, Write,
        gap::{self, Gap},
        volume,
    },
};

pub fn configure(vm: &Vm, seen: &Seen, spec: &VmSpec, marker: Uuid) -> Result<Plan<Step>, Failure> {
    if let Some(disk) = vm.unmade_disk(marker) {
        let message = format!("spec.disks.{}: its new volume is not there", disk.slot());
        return Err(Failure::new(Code::NotApplied, message));
    }
    check_disks_exist(vm, spec)?;
    let (domain, mut draft) = (&vm.domain, Draft::of(vm, seen, spec, marker));
    fields::apply_hardware(&mut draft)?;
    let (settings, next) = (settings(domain, spec)?, &draft.definition);
    let define = (*next != domain.next).then(|| draft.define(None));
    if define.is_some() || !draft.growth.is_empty() || (!settings.is_empty() && !domain.persistent) {
        domain.require_settled()?;
    }

    // A read shows a new volume only once the definition names it.
    let unnamed = |step: Planned<Step>| if define.is_some() { step.traceless() } else { step };
    let mut plan: Plan<_> = draft.seed.into_iter().chain(draft.volumes).map(unnamed).collect();
    // The balloon goes first: if it were not told, that would leave no gap to notice.
    plan.steps.extend(domain.live.as_ref().and_then(|live| balloon(domain, live, next)));
    plan.steps.extend(define.into_iter().chain(draft.growth).chain(settings));
    if let Some(live) = &domain.live {
        // What was staged before has been tried, or was meant to wait.
        let old = gap::between(live, &domain.next);
        let new = gap::between(live, next).into_iter().filter(|gap| !old.contains(gap));
        plan.steps.extend(new.filter_map(closing).map(|(write, summary)| domain.at.plan(write, summary)));
    }
    Ok(plan)
}

/// A job that failed to copy a disk leaves a VM that cannot start, which a later `ensure` must not call good. It can
/// still be labelled.
fn check_disks_exist(vm: &Vm, spec: &VmSpec) -> Result<(), Failure> {
    let (next, labels) = (&vm.domain.next, spec.labels.clone());
    let only_labels = !labels.is_empty() && *spec == VmSpec { labels, ..VmSpec::default() };
    let is_ours = |source: Source| volume::is_named_after(volume::file_name(&source.name()), &next.name());
    let is_missing = |disk: &Drive<'_>| {
        disk.source().is_some_and(is_ours)
            && vm.backing(*disk).capacity.is_none()
            && spec.disks.get(&disk.slot()) != Some(&Patch::Null)
    };
    match next.disks().find(is_missing).filter(|_| !only_labels) {
        Some(disk) => Err(vm.domain.unfit(format_args!(
            "has no volume for `{}`; retry the job that was to make it, rebuild the VM, or detach the disk",
            disk.slot()
        ))),
        None => Ok(()),
    }
}

/// Each has a call of its own, which reaches the running guest too and touches no other XML.
fn settings(domain: &Domain, spec: &VmSpec) -> Result<Vec<Planned<Step>>, Failure> {
    let (at, mut steps) = (&domain.at, Vec::new());
    let labels = metadata::labels(&domain.next, spec)?;
    if labels != domain.next.labels() {
        steps.push(at.plan(Write::SetLabels { labels, live: false }, "set labels"));
    }
    let text = metadata::description(&domain.next, spec)?;
    if text != domain.next.description() {
        let write = Write::SetDescription { text: text.unwrap_or_default(), live: false };
        steps.push(at.plan(write, "set the description"));
    }
    let on = spec.autostart.over(Some(domain.autostart)).unwrap_or_default();
    steps.extend((on != domain.autostart).then(|| at.plan(Write::SetAutostart { on }, "set autostart")));
    Ok(steps)
}

/// A read shows what the guest has given up so far, and never what it was told.
fn balloon(domain: &Domain, live: &Definition, next: &Definition) -> Option<Planned<Step>> {
    let size = next.memory();
    let can_move = live.has_balloon() && !gap::between(live, next).contains(&Gap::MaxMemory);
    (can_move && size != domain.next.memory())
        .then(|| domain.at.plan(Write::SetMemory { size }, "move the memory balloon").traceless())
}

fn closing(gap: Gap) -> Option<(Write, String)> {
    let plug = |device| Write::Plug { device, xml: None };
    let unplug = |device| Write::Unplug { device, xml: None };
    Some(match gap {
        Gap::OnlineCpus(count) => (Write::SetOnlineCpus { count }, format!("put {count} processors online")),
        Gap::MissingDisk(slot) => (plug(Device::Disk(slot.clone())), format!("plug in {slot}")),
        Gap::MissingNic(mac) => (plug(Device::Nic(mac.clone())), format!("plug in NIC {mac}")),
        Gap::ExtraDisk(slot) => (unplug(Device::Disk(slot.clone())), format!("unplug {slot}")),
        Gap::ExtraNic(mac) => (unplug(Device::Nic(mac.clone())), format!("unplug NIC {mac}")),
        Gap::OtherLink(mac, _) => {
            (Write::Relink { mac: mac.clone(), xml: None }, format!("reconnect NIC {mac}"))
        }
        Gap::Topology | Gap::CpuModel | Gap::MaxMemory | Gap::Seed | Gap::OtherDisk(_) | Gap::OtherNic(_) => {
            return None;
        }
    })
}
