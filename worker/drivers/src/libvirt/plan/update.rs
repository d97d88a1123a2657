//! `update` and `rebuild`: store the new definition, then bring the running guest as near to it as it goes.

use vmjobs_engine::{Plan, Planned, change, changes_at};
use vmjobs_schemas::{Action, Failure, Patch, spec::WantedPower};

use super::{Request, Steps, cloud_init, draft::Draft, power, require_settled, stop_until_done, unfit};
use crate::libvirt::{
    definition::Definition,
    gap::{self, Gap},
    observe::{
        Observed,
        domain::{Domain, Vm},
    },
    steps::{Device, Step, Write},
    view,
};

pub(super) fn plan(request: &Request<'_>, observed: &Observed, vm: &Vm) -> Result<Plan<Step>, Failure> {
    let domain = &vm.domain;
    let mut draft = Draft::new(request, observed, super::At::of(domain), domain.next.clone());
    let spec = draft.spec;
    refuse_what_needs_a_new_vm(&draft)?;
    let is_rebuild = request.action == Action::Rebuild;
    let old_boot_disk = if is_rebuild { replace_boot_disk(&mut draft, vm)? } else { Vec::new() };
    draft.apply_hardware()?;

    let define = (draft.definition != domain.next)
        .then(|| draft.define(Some(view::state(&domain.next, &vm.disks)), Some(domain.digest.clone())));
    let define = [draft.seed.clone(), draft.volumes.clone(), define.into_iter().collect()].concat();
    let settings = settings(&draft, domain)?;
    if !define.is_empty() || !draft.growth.is_empty() || (!settings.is_empty() && !domain.persistent) {
        require_settled(domain)?;
    }

    let live = domain.live.as_ref().map(|live| Live::new(&draft, domain, live)).unwrap_or_default();
    let stops = spec.power == Some(WantedPower::Stopped);
    let restarts =
        domain.live.is_some() && !stops && (is_rebuild || (request.may_restart() && live.falls_short));
    let power = match spec.power {
        _ if restarts => stop_until_done(request, domain)?,
        Some(wanted) => power(request, domain, wanted)?,
        None => Vec::new(),
    };
    let keeps_running = domain.live.as_ref().filter(|_| !restarts && !stops);
    let old_seed = domain.next.seed().filter(|old| {
        let is_held = keeps_running.is_some_and(|live| live.seed().as_ref() == Some(old));
        let is_own = old.contains(&crate::libvirt::seed::prefix(domain.uuid));
        is_own && draft.definition.seed().as_ref() != Some(old) && !is_held && domain.snapshots.is_empty()
    });
    let old_seed = old_seed.iter().map(|path| cloud_init::delete(&draft.at, path)).collect();

    let mut plan = Plan::default();
    let growth = draft.growth;
    plan.steps = if is_rebuild && domain.live.is_some() {
        // Stopping comes first here, so that a guest that will not stop leaves no copy of the image behind.
        [growth, power, define, old_boot_disk, old_seed, settings].concat()
    } else if keeps_running.is_some() {
        plan.reboot_required = live.is_staged;
        // A guest may refuse a device, and then the job has to restart it after all.
        plan.then_replan = request.may_restart() && !live.devices.is_empty();
        [live.memory, define, growth, settings, live.devices, old_seed, power].concat()
    } else if domain.live.is_some() {
        [define, growth, settings, power, old_seed].concat()
    } else {
        [define, old_boot_disk, old_seed, growth, settings, power].concat()
    };
    Ok(plan)
}

/// `ensure` and `create` may give these, and mean them only for a VM that they make.
fn refuse_what_needs_a_new_vm(draft: &Draft<'_>) -> Result<(), Failure> {
    let action = draft.request.job.action;
    if action == Action::Update && draft.spec.image.is_some() {
        return Err(Failure::unsupported("spec.image", "only `rebuild` replaces a boot disk"));
    }
    if !matches!(action, Action::Update | Action::Rebuild) {
        return Ok(());
    }
    if draft.block().machine.is_some() {
        return Err(Failure::unsupported("spec.libvirt.machine", "a VM keeps its machine type"));
    }
    let mut filled =
        draft.spec.disks.iter().filter(|(_, disk)| disk.value().is_some_and(|it| it.image.is_some()));
    match filled.find(|(slot, _)| draft.definition.disk(slot).is_some()) {
        Some((slot, _)) if draft.request.done.is_empty() => {
            Err(Failure::unsupported(format_args!("spec.disks.{slot}.image"), "this disk exists already"))
        }
        _ => Ok(()),
    }
}

/// Returns the step that deletes the old volume.
fn replace_boot_disk(draft: &mut Draft<'_>, vm: &Vm) -> Result<Steps, Failure> {
    let domain = &vm.domain;
    let name =
        draft.spec.image.as_ref().ok_or_else(|| Failure::invalid("spec.image", "`rebuild` needs this"))?;
    let image = draft.image("spec.image", name)?;
    let disk = domain.next.boot_disk().filter(|disk| disk.is_private());
    let slot = disk.ok_or_else(|| unfit(domain, "has no boot disk of its own"))?.slot();
    if !domain.snapshots.is_empty() {
        return Err(unfit(domain, "has snapshots, which live in its boot disk; delete them first"));
    }
    if draft.spec.disks.get(&slot) == Some(&Patch::Null) {
        return Err(Failure::invalid(
            format_args!("spec.disks.{slot}"),
            "`rebuild` cannot detach the boot disk",
        ));
    }
    let old = vm.disks.get(&slot).cloned().unwrap_or_default();
    let pool = old.volume.as_ref().map_or(&draft.observed.site.default_pool, |volume| &volume.pool);
    draft.give_new_volume(&slot, pool, Some(image), old.capacity.unwrap_or_default())?;
    draft.unseen.push(change("image", (), name));

    let new = draft.backings.get(&slot).and_then(|backing| backing.volume.as_ref());
    let is_spare =
        |volume: &_| volume != image && Some(volume) != new && !draft.observed.survey.needs(volume);
    let delete = old.volume.filter(is_spare).map(|volume| Write::DeleteVolume { path: volume.path });
    Ok(delete.into_iter().map(|write| draft.at.step(write, format!("delete the old {slot}"))).collect())
}

/// Each has a call of its own, which reaches the running guest too and touches no other XML.
fn settings(draft: &Draft<'_>, domain: &Domain) -> Result<Steps, Failure> {
    let mut steps = Vec::new();
    let (had, labels) = (domain.next.labels(), draft.labels()?);
    if labels != had {
        let changed = changes_at("labels", had, &labels);
        steps.push(draft.at.step(Write::SetLabels { labels, live: false }, "set labels").changing(changed));
    }
    let (had, text) = (domain.next.description(), draft.description()?);
    if text != had {
        let changed = [change("description", had, &text)];
        let write = Write::SetDescription { text: text.unwrap_or_default(), live: false };
        steps.push(draft.at.step(write, "set the description").changing(changed));
    }
    let autostart = draft.spec.autostart.over(Some(domain.autostart)).unwrap_or_default();
    steps.extend((autostart != domain.autostart).then(|| draft.at.autostart(autostart)));
    Ok(steps)
}

/// What can be done to the running guest.
#[derive(Default)]
struct Live {
    /// Goes before the definition: a balloon that was not told leaves no gap to notice.
    memory: Steps,
    devices: Steps,
    /// Something is left for a restart.
    is_staged: bool,
    /// Something that this job names is.
    falls_short: bool,
}

impl Live {
    fn new(draft: &Draft<'_>, domain: &Domain, running: &Definition) -> Self {
        let (mut live, next) = (Self::default(), &draft.definition);
        // What was staged before has been tried, or was meant to wait.
        let (old_gaps, gaps) = (gap::between(running, &domain.next), gap::between(running, next));
        for gap in &gaps {
            match closing(draft, gap).filter(|_| !old_gaps.contains(gap)) {
                Some(step) => live.devices.push(step),
                None => {
                    live.is_staged = true;
                    live.falls_short |= is_named(draft, domain, gap);
                }
            }
        }
        let size = next.memory();
        if size != domain.next.memory() && running.has_balloon() && !gaps.contains(&Gap::MaxMemory) {
            live.memory.push(draft.at.step(Write::SetMemory { size }, "move the memory balloon"));
        }
        live
    }
}

fn closing(draft: &Draft<'_>, gap: &Gap) -> Option<Planned<Step>> {
    let (write, summary) = match gap.clone() {
        Gap::OnlineCpus(count) => (Write::SetOnlineCpus { count }, format!("put {count} processors online")),
        Gap::MissingDisk(slot) => (plug(Device::Disk(slot.clone())), format!("plug in {slot}")),
        Gap::MissingCard(mac) => (plug(Device::Card(mac.clone())), format!("plug in card {mac}")),
        Gap::ExtraDisk(slot) => (unplug(Device::Disk(slot.clone())), format!("unplug {slot}")),
        Gap::ExtraCard(mac) => (unplug(Device::Card(mac.clone())), format!("unplug card {mac}")),
        Gap::OtherLink(mac, _) => {
            (Write::Relink { mac: mac.clone(), xml: None }, format!("reconnect card {mac}"))
        }
        Gap::Processors | Gap::MaxMemory | Gap::Seed | Gap::OtherDisk(_) | Gap::OtherCard(_) => return None,
    };
    Some(draft.at.step(write, summary))
}

fn plug(device: Device) -> Write {
    Write::Plug { device, xml: None }
}

fn unplug(device: Device) -> Write {
    Write::Unplug { device, xml: None }
}

/// A job may restart a guest for its own changes, and not for another's.
fn is_named(draft: &Draft<'_>, domain: &Domain, gap: &Gap) -> bool {
    let (spec, block) = (draft.spec, draft.block());
    match gap {
        Gap::Processors | Gap::OnlineCpus(_) => !spec.cpu.is_absent() || !block.online_cpus.is_absent(),
        Gap::MaxMemory => !spec.memory.is_absent() || !block.max_memory.is_absent(),
        Gap::Seed => !spec.cloud_init.is_absent() || draft.definition.seed() != domain.next.seed(),
        Gap::MissingDisk(slot) | Gap::ExtraDisk(slot) | Gap::OtherDisk(slot) => spec.disks.contains_key(slot),
        Gap::MissingCard(mac) | Gap::OtherCard(mac) | Gap::OtherLink(mac, _) => {
            draft.definition.card(mac).is_some_and(|card| spec.nics.contains_key(&card.name))
        }
        // Its name went with it.
        Gap::ExtraCard(_) => spec.nics.values().any(|nic| nic.value().is_none_or(|nic| nic.mac.is_some())),
    }
}
