//! `create` and `clone`.

use uuid::Uuid;
use vmjobs_engine::Plan;
use vmjobs_schemas::{Failure, Patch, spec::WantedPower};

use super::{At, Request, draft::Draft, require_settled, unfit};
use crate::libvirt::{
    definition::Definition,
    observe::{Observed, domain::Vm},
    steps::Step,
    xml::{self, Element},
};

/// What cloud images expect: ACPI, a serial console, a display adapter, and a channel for their agent.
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
  </devices>
</domain>";

pub(super) fn plan(request: &Request<'_>, observed: &Observed) -> Result<Plan<Step>, Failure> {
    let name = request.job.subject();
    if name.contains('/') || name.len() > 200 || name.parse::<Uuid>().is_ok() || !xml::can_hold(name) {
        return Err(Failure::invalid("vm", "a new VM needs a name, of up to 200 bytes and with no `/`"));
    }
    let at = At { node: observed.site.node.clone(), vm: request.marker };
    let mut definition = match &observed.source {
        Some(source) => source.domain.next.clone(),
        None => Definition(Element::parse(BLANK)?),
    };
    definition.0.set("name", name);
    definition.0.set("uuid", at.vm);
    let mut draft = Draft::new(request, observed, at.clone(), definition);
    match &observed.source {
        Some(source) => copy(&mut draft, source)?,
        None => furnish(&mut draft)?,
    }
    draft.apply_hardware()?;
    let labels = draft.labels()?;
    draft.definition.set_labels(&labels);
    match draft.description()? {
        Some(text) => draft.definition.0.set("description", text),
        None => draft.definition.0.unset("description"),
    }

    // Disks come after the definition, so that if libvirt refuses it none is left without an owner.
    let define = draft.define(None, None).creating(Some(at.vm.to_string()));
    let mut plan: Plan<_> = [draft.seed, vec![define], draft.volumes].concat().into_iter().collect();
    plan.steps.extend((draft.spec.autostart == Patch::Value(true)).then(|| at.autostart(true)));
    plan.steps.extend((draft.spec.power == Some(WantedPower::Running)).then(|| at.start()));
    Ok(plan)
}

fn furnish(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let kind = draft.observed.site.capabilities.value("domain");
    draft.definition.0.set("@type", kind.as_deref().unwrap_or("kvm"));
    if let Some(machine) = draft.block().machine {
        draft.definition.0.set("os/type/@machine", machine);
    }
    let Some(image) = &draft.spec.image else { return Ok(()) };
    match draft.spec.disks.get("vda") {
        Some(Patch::Value(disk)) if disk.image.is_none() => {}
        Some(_) => return Err(Failure::invalid("spec.disks.vda", "`image` already says what this disk is")),
        None => {}
    }
    draft.add_disk("vda", Some(draft.image("spec.image", image)?))
}

fn copy(draft: &mut Draft<'_>, source: &Vm) -> Result<(), Failure> {
    let (params, domain) = (&draft.request.job.params, &source.domain);
    let elsewhere = params.node.as_ref().is_some_and(|node| *node != domain.node);
    let refusals = [
        (params.full == Some(false), "params.full", "a clone is always a full copy here"),
        (params.snapshot.is_some(), "params.snapshot", "libvirt cannot copy a disk as of a snapshot"),
        (elsewhere, "params.node", "a clone is made on its source's node"),
        (
            params.exclude_nodes.contains(&domain.node),
            "params.exclude_nodes",
            "a clone is made on its source's node",
        ),
        (draft.spec.image.is_some(), "spec.image", "a clone has its source's disks"),
        (draft.block().machine.is_some(), "spec.libvirt.machine", "a clone has its source's machine type"),
    ];
    if let Some((_, path, why)) = refusals.into_iter().find(|(applies, ..)| *applies) {
        return Err(Failure::unsupported(path, why));
    }
    require_settled(domain)?;
    if domain.live.is_some() {
        return Err(unfit(domain, "is not stopped, so a copy of its disks would be damaged"));
    }

    // Two domains cannot share these, and libvirt makes new ones.
    let xml = &mut draft.definition.0;
    ["os/nvram", "devices/interface/target", "devices/graphics/@port"]
        .into_iter()
        .for_each(|it| xml.unset(it));
    if let Some(template) = domain.next.0.value("os/nvram/@template") {
        xml.set("os/nvram/@template", template);
    }
    if xml.find("genid").is_some() {
        xml.set("genid", "");
    }
    if xml.find("sysinfo/system").is_some() {
        xml.entry("sysinfo/system").remove(|entry| entry.attribute("name") == Some("uuid"));
    }
    for device in xml.entry("devices").children_mut() {
        match (device.name.as_str(), device.attribute("type")) {
            ("channel", Some("unix")) => device.unset("source"),
            ("graphics", Some("vnc" | "spice")) => device.set("@autoport", "yes"),
            _ => {}
        }
    }

    let names: Vec<_> =
        domain.next.cards().into_iter().map(|card| (draft.new_mac(&card.name), card.name)).collect();
    let cards =
        draft.definition.0.entry("devices").children_mut().filter(|device| device.name == "interface");
    cards.zip(&names).for_each(|(card, (mac, _))| card.set("mac/@address", mac));
    draft.definition.note(|notes| notes.nics = names.into_iter().collect());

    for disk in domain.next.disks() {
        let slot = disk.slot();
        let backing = source.disks.get(&slot).cloned().unwrap_or_default();
        let asked = draft.spec.disks.get(&slot);
        if asked.and_then(Patch::value).is_some_and(|it| it.image.is_some()) {
            return Err(Failure::unsupported(
                format_args!("spec.disks.{slot}.image"),
                "the source has this disk",
            ));
        }
        if !disk.is_private() || asked == Some(&Patch::Null) {
            if asked.and_then(Patch::value).is_some_and(|it| it.size.is_some()) {
                return Err(Failure::invalid(
                    format_args!("spec.disks.{slot}"),
                    "the source shares this disk",
                ));
            }
            draft.backings.insert(slot, backing);
            continue;
        }
        let volume =
            backing.volume.ok_or_else(|| unfit(domain, format_args!("has `{slot}` outside any pool")))?;
        draft.give_new_volume(&slot, params.storage.as_ref().unwrap_or(&volume.pool), Some(&volume), 0)?;
    }
    Ok(())
}
