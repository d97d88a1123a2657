//! Making a VM, from nothing or as a copy.

use uuid::Uuid;
use vmjobs_engine::{NewVm, Placement, Plan, Request, Source, change};
use vmjobs_schemas::{Code, Failure, Patch, VmSpec};

use super::identity::{exclusive_device, give_own_identity};
use crate::libvirt::{
    fields::{self, Draft, disks, metadata},
    model::{
        Definition, Seen, Step, Vm,
        xml::{self, Paths},
    },
};

/// What cloud images expect: ACPI, a serial console, a display adapter, entropy, and a channel for their agent.
const BLANK: &str = "<domain>
  <memory>1048576</memory>
  <vcpu>1</vcpu>
  <os><type>hvm</type></os>
  <features><acpi/><apic/></features>
  <devices>
    <serial type='pty'/>
    <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
    <video><model type='vga'/></video>
    <memballoon model='virtio'/>
    <rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>
  </devices>
</domain>";

/// The plan is the same each time, so for a VM that is half made the engine leaves out what is done.
pub fn create(request: &Request<'_, Step>, new: &NewVm<'_>, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let (name, marker, spec) = (request.vm, request.marker, new.spec.vm());
    if seen.vm.as_ref().is_some_and(|vm| vm.unmade_disk(marker).is_none()) {
        return Ok(Plan::default());
    }
    if name.contains('/') || name.len() > 200 || name.parse::<Uuid>().is_ok() || !xml::can_hold(name) {
        return Err(Failure::invalid("vm", "a new VM needs a name, of up to 200 bytes and with no `/`"));
    }
    // The engine judges these against a copy's own, once it has those.
    let of_copy = VmSpec { firmware: Patch::Absent, tpm: Patch::Absent, ..spec.clone() };
    let spec = if new.source.is_some() { &of_copy } else { spec };
    let mut draft = Draft::new(seen, spec, marker, Definition::parse(BLANK)?);
    if let Some(source) = &seen.source {
        draft.definition = source.domain.next.clone();
    }
    draft.definition.0.set("name", name);
    draft.definition.0.set("uuid", marker);
    match (new.source, &seen.source) {
        (Some(asked), Some(source)) => {
            check_can_copy(&draft, &asked, new.placement, source)?;
            draft.pool = asked.storage.unwrap_or(draft.pool);
            give_own_identity(&mut draft, &source.domain.next);
            draft.remove_drive(|drive| seen.foreign_seeds.contains(&drive.slot()));
            // By default a copy lies beside its source, which for a backup is no place to run from.
            let storage = asked.storage.or(asked.backup.map(|_| draft.pool));
            copy_disks(&mut draft, source, storage)?;
            draft.unseen.extend(seen.restored.iter().flatten().map(|(name, _)| change("backup", (), name)));
        }
        (Some(asked), None) => {
            return Err(Failure::new(Code::NotFound, format_args!("params.from: there is no {}", asked.vm)));
        }
        (None, _) => furnish(&mut draft)?,
    }
    fields::apply_hardware(&mut draft)?;
    if let Some(source) = &seen.source {
        check_can_start_beside(&draft, source)?;
    }
    let definition = &mut draft.definition;
    definition.set_labels(&metadata::labels(definition, spec)?);
    definition.set_description(metadata::description(definition, spec)?.as_deref());

    // The definition comes last, so that nobody ever sees a VM without its disks.
    let define = draft.define(None).creating(Some(marker.to_string()));
    Ok(draft.seed.into_iter().chain(draft.volumes).chain(draft.filters).chain([define]).collect())
}

fn furnish(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let kind = draft.seen.site.capabilities.as_ref().and_then(|it| it.value("domain"));
    draft.definition.0.set("@type", kind.as_deref().unwrap_or("kvm"));
    // libvirt's own default lacks instructions that current distributions are built with.
    if draft.seen.site.capabilities.as_ref().is_some_and(|it| fields::cpu_mode(it, "host-model").is_some()) {
        draft.definition.0.set("cpu/@mode", "host-model");
    }
    if let Some(machine) = fields::new_machine(draft.spec) {
        draft.definition.0.set("os/type/@machine", machine);
    }
    let Some(image) = &draft.spec.image else { return Ok(()) };
    match draft.spec.disks.get("vda") {
        Some(Patch::Value(disk)) if disk.image.is_none() => {}
        Some(_) => return Err(Failure::invalid("spec.disks.vda", "`image` already says what this disk is")),
        None => {}
    }
    let image = disks::image(draft, "spec.image", image)?;
    disks::add(draft, "vda", Some(image))
}

fn check_can_copy(
    draft: &Draft<'_>,
    asked: &Source<'_>,
    placement: Placement<'_>,
    source: &Vm,
) -> Result<(), Failure> {
    let domain = &source.domain;
    let placed_by = if placement.node.is_some() { "params.node" } else { "params.exclude_nodes" };
    let refusals = [
        (asked.full == Some(false), "params.full", "a clone is always a full copy here"),
        (asked.snapshot.is_some(), "params.snapshot", "libvirt cannot copy a disk as of a snapshot"),
        (!placement.allows(&domain.at.node), placed_by, "a clone is made on its source's node"),
        (draft.block().machine.is_some(), "spec.libvirt.machine", "a clone has its source's machine type"),
    ];
    if let Some((_, path, why)) = refusals.into_iter().find(|(applies, ..)| *applies) {
        return Err(Failure::unsupported(path, why));
    }
    domain.require_settled()?;
    match domain.live {
        Some(_) => Err(domain.unfit("is not stopped, so a copy of its disks would be damaged")),
        None => Ok(()),
    }
}

/// By what the clone has kept of its source's devices.
fn check_can_start_beside(draft: &Draft<'_>, source: &Vm) -> Result<(), Failure> {
    if let Some(device) = exclusive_device(&draft.definition) {
        return Err(source.domain.unfit(format_args!("has {device}, which two guests cannot share")));
    }
    for nic in draft.definition.nics() {
        if let Some(why) = draft.seen.site.lack_of_link(&nic) {
            return Err(Failure::new(Code::NotFound, format_args!("spec.nics.{}.network: {why}", nic.name)));
        }
    }
    Ok(())
}

fn copy_disks(draft: &mut Draft<'_>, source: &Vm, storage: Option<&str>) -> Result<(), Failure> {
    let (domain, spec, seeds) = (&source.domain, draft.spec, &draft.seen.foreign_seeds);
    for disk in domain.next.disks().filter(|disk| !seeds.contains(&disk.slot())) {
        let slot = disk.slot();
        let (path, asked) = (format!("spec.disks.{slot}"), spec.disks.get(&slot));
        match asked {
            Some(Patch::Null) => continue,
            Some(Patch::Value(asked)) if asked.image.is_some() => {
                return Err(Failure::unsupported(format_args!("{path}.image"), "the source has this disk"));
            }
            Some(Patch::Value(asked)) if asked.size.is_some() && !disk.is_private() => {
                return Err(Failure::invalid(path, "the source shares this disk"));
            }
            _ if !disk.is_private() => continue,
            _ if disk.is_encrypted() => {
                return Err(domain.unfit(format_args!("has `{slot}` encrypted, and it cannot be copied so")));
            }
            _ => {}
        }
        let outside = || domain.unfit(format_args!("has `{slot}` outside any pool"));
        let volume = source.backing(disk).volume.ok_or_else(outside)?;
        if draft.seen.restored.is_none() {
            source.require_copyable(disk)?;
        }
        disks::give_new_volume(draft, &slot, storage.unwrap_or(&volume.pool), Some(&volume), 0)?;
    }
    Ok(())
}
