//! Stores the new definition, then brings a running guest as near to it as it goes. What the guest does not get
//! is staged, apart from a filter, which has to be in force.

use uuid::Uuid;
use vmjobs_engine::{Options, Plan, Planned, Precondition, change};
use vmjobs_schemas::{Code, Failure, Patch, Sensitive, VmSpec};

use crate::libvirt::{
    fields::{self, Draft, metadata},
    model::{
        Definition, Device, Domain, Drive, Limits, Seen, Source, Step, Vm, Write,
        gap::{self, Gap},
        volume,
    },
};

pub fn configure(
    vm: &Vm,
    seen: &Seen,
    spec: &VmSpec,
    marker: Uuid,
    options: Options,
) -> Result<Plan<Step>, Failure> {
    if let Some(disk) = vm.unmade_disk(marker) {
        let message = format!("spec.disks.{}: its new volume is not there", disk.slot());
        return Err(Failure::new(Code::NotApplied, message));
    }
    check_disks_exist(vm, spec)?;
    let (domain, mut draft) = (&vm.domain, Draft::of(vm, seen, spec, marker));
    draft.replaces_firewalls = options.keeps_filters;
    fields::apply_hardware(&mut draft)?;
    let (settings, next) = (settings(domain, spec)?, &draft.definition);
    let define = (*next != domain.next).then(|| draft.define(None));
    if define.is_some() || !draft.growth.is_empty() || (!settings.is_empty() && !domain.persistent) {
        domain.require_settled()?;
    }

    // A read shows a new volume only once the definition names it.
    let unnamed = |step: Planned<Step>| if define.is_some() { step.traceless() } else { step };
    let mut plan: Plan<_> =
        draft.seed.into_iter().chain(draft.volumes).chain(draft.filters).map(unnamed).collect();
    // The balloon goes first: if it were not told, that would leave no gap to notice.
    plan.steps.extend(domain.live.as_ref().and_then(|live| balloon(domain, live, next)));
    plan.steps.extend(define.into_iter().chain(draft.growth).chain(settings));
    if let Some(live) = &domain.live {
        // What was staged before has been tried, or was meant to wait.
        let old = gap::between(live, &domain.next);
        let is_refiltered = |mac: &str| spec.names_filters() && filter_of(live, mac) != filter_of(next, mac);
        let gaps = gap::between(live, next);
        if gaps.iter().any(|gap| matches!(gap, Gap::OtherNic(mac) if is_refiltered(mac))) {
            plan.then_needs = Some(Precondition::Stopped(vec!["firewall".into()]));
        }
        let is_due =
            |gap: &Gap| !old.contains(gap) || matches!(gap, Gap::OtherLink(mac, _) if is_refiltered(mac));
        let new = gaps.into_iter().filter(is_due);
        plan.steps.extend(
            new.filter_map(|gap| closing(gap, live)).map(|(write, summary)| domain.at.plan(write, summary)),
        );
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

fn filter_of(definition: &Definition, mac: &str) -> Option<String> {
    definition.nics().iter().find(|nic| nic.mac == mac)?.link().filter
}

fn closing(gap: Gap, live: &Definition) -> Option<(Write, String)> {
    let plug = |device| Write::Plug { device, xml: None };
    let unplug = |device| Write::Unplug { device, xml: None };
    Some(match gap {
        Gap::OnlineCpus(count) => (Write::SetOnlineCpus { count }, format!("put {count} processors online")),
        Gap::MissingDisk(slot) => (plug(Device::Disk(slot.clone())), format!("plug in {slot}")),
        Gap::MissingNic(mac) => (plug(Device::Nic(mac.clone())), format!("plug in NIC {mac}")),
        Gap::ExtraDisk(slot) => (unplug(Device::Disk(slot.clone())), format!("unplug {slot}")),
        Gap::ExtraNic(mac) => (unplug(Device::Nic(mac.clone())), format!("unplug NIC {mac}")),
        Gap::OtherLink(mac, link) => {
            let refilters = link.filter != filter_of(live, &mac);
            (Write::Relink { mac: mac.clone(), xml: None, refilters }, format!("reconnect NIC {mac}"))
        }
        Gap::Medium(slot, _) => {
            (Write::ChangeMedium { slot: slot.clone(), xml: None }, format!("change the medium in {slot}"))
        }
        Gap::Limits(slot, wanted) => {
            let held = live.disk(&slot)?.limits();
            let changed = |wanted: Option<u64>, held| (wanted != held).then(|| wanted.unwrap_or(0));
            let limits =
                Limits { iops: changed(wanted.iops, held.iops), bytes: changed(wanted.bytes, held.bytes) };
            (Write::SetLimits { slot: slot.clone(), limits }, format!("limit {slot}"))
        }
        Gap::Firmware | Gap::Tpm | Gap::Serial | Gap::BootOrder | Gap::Cdrom(_) => return None,
        Gap::Topology | Gap::CpuModel | Gap::MaxMemory | Gap::Seed | Gap::OtherDisk(_) | Gap::OtherNic(_) => {
            return None;
        }
    })
}

pub fn set_password(domain: &Domain, user: &str) -> Result<Plan<Step>, Failure> {
    if domain.live.as_ref().and_then(Definition::agent).is_none() {
        return Err(domain.unfit("has no channel for a guest agent"));
    }
    let step =
        domain.at.plan(Write::SetPassword { user: user.into() }, format!("set the password of {user}"));
    Ok(step.changing_unseen([change(format!("passwords.{user}"), (), Sensitive::HIDDEN)]).into())
}
