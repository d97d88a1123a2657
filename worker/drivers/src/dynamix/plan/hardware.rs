//! The changes that a guest notices, some of which need it stopped.

use vmjobs_schemas::{
    Failure, Patch,
    spec::dynamix::{NetType, Network, PortForward},
};

use super::{
    draft::Draft,
    limits::{self, or_default},
};
use crate::dynamix::{
    compute::{Disk, Forward, Interface, OUR_DISK},
    state::BOOT,
    steps::Write,
    unverified,
};

/// What the planned changes ask of a running compute.
#[derive(Default)]
pub struct Needs {
    /// The first field that cannot change while it runs.
    pub stop: Option<&'static str>,
    /// Something can be written now, and takes effect at the next start.
    pub restart_to_show: bool,
    pub grows_boot_disk: bool,
}

impl Needs {
    fn stop_for(&mut self, field: &'static str) {
        self.stop.get_or_insert(field);
    }
}

pub fn plan(draft: &mut Draft<'_>) -> Result<Needs, Failure> {
    let mut needs = Needs::default();
    let (spec, block) = (draft.spec, limits::block(draft.spec));
    if let Some(rg_id) = block.rg_id.filter(|group| *group != draft.compute.summary.rg_id) {
        let name = block.name.as_deref().unwrap_or(&draft.compute.summary.name).to_owned();
        needs.stop_for("dynamix.rg_id");
        draft.push(Write::Move { rg_id, name }, format!("move to resource group {rg_id}"));
    }
    resize(draft, &mut needs)?;
    let options = limits::hardware_options(spec);
    let changed = limits::differing(&draft.compute.recent.0, options.clone())?;
    if let Some((path, ..)) = options.iter().find(|(_, name, _)| changed.contains_key(*name)) {
        needs.stop_for(path);
        draft.push(Write::SetOptions { options: changed }, "set the hardware options");
    }
    custom_fields(draft, &mut needs);
    disks(draft, &mut needs)?;
    networks(draft, &mut needs)?;
    pci_devices(draft, &mut needs)?;
    cd(draft);
    Ok(needs)
}

fn resize(draft: &mut Draft<'_>, needs: &mut Needs) -> Result<(), Failure> {
    let (old_cpus, old_ram) = (draft.compute.cpus, draft.compute.ram);
    let cpus = limits::cpus(draft.spec, Some(old_cpus))?.unwrap_or(old_cpus);
    let ram_mb = limits::ram_mb(draft.spec, Some(old_ram))?.unwrap_or(old_ram);
    if cpus < old_cpus || ram_mb < old_ram {
        needs.stop_for(if cpus < old_cpus { "cpu.cores" } else { "memory" });
    }
    let force = draft.request.job.params.force_resize;
    draft.ensure(Write::Resize { cpus, ram_mb, force }, format!("resize to {cpus} CPUs and {ram_mb}MiB"));
    Ok(())
}

fn custom_fields(draft: &mut Draft<'_>, needs: &mut Needs) {
    let held = &draft.compute.custom_fields;
    let Some(fields) = or_default(&limits::block(draft.spec).custom_fields).filter(|fields| fields != held)
    else {
        return;
    };
    needs.restart_to_show = true;
    // Whether setting them merges or replaces is not known.
    if held.iter().any(|(key, old)| fields.get(key).is_none_or(|new| old.is_object() && new != old)) {
        draft.push(Write::ClearCustomFields, "clear the custom fields");
    }
    draft.ensure(Write::SetCustomFields { fields }, "set the custom fields");
}

fn disks(draft: &mut Draft<'_>, needs: &mut Needs) -> Result<(), Failure> {
    let (spec, before) = (draft.spec, draft.compute.clone());
    let extra = or_default(&limits::block(spec).extra_disks);
    let listed = |disk: &Disk| extra.as_ref().map(|ids| ids.contains(&disk.id));
    for disk in before.data_disks() {
        let named = spec.disks.get(&disk.name).filter(|_| disk.name != BOOT);
        match (named, listed(disk)) {
            (Some(Patch::Null), Some(true)) => {
                return Err(Failure::invalid(
                    format_args!("disks.{}", disk.name),
                    "is null, but `dynamix.extra_disks` lists it",
                ));
            }
            (Some(Patch::Null), _) => needs.stop_for("disks"),
            (None, Some(false)) if disk.desc != OUR_DISK => needs.stop_for("dynamix.extra_disks"),
            _ => continue,
        }
        draft.push(Write::DetachDisk { id: disk.id }, format!("detach disk {}", disk.id));
    }
    for id in extra.into_iter().flatten() {
        draft.ensure(Write::AttachDisk { id }, format!("attach disk {id}"));
    }
    for (name, wanted) in &spec.disks {
        let invalid = |field: &str, why: &str| Failure::invalid(format_args!("disks.{name}{field}"), why);
        let found: Vec<_> = match name.as_str() {
            BOOT => before.boot_disk().into_iter().collect(),
            _ => before.data_disks().filter(|disk| disk.name == *name).collect(),
        };
        match (found.as_slice(), wanted.value(), limits::disk_gb(spec, name)?) {
            ([_, _, ..], ..) => {
                return Err(invalid("", "several disks have this name; use `dynamix.extra_disks`"));
            }
            ([_], None, _) if name == BOOT => return Err(invalid("", "the boot disk cannot be detached")),
            (_, None, _) => {}
            ([], ..) if name == BOOT => {
                return Err(invalid("", "the compute has no boot disk; `rebuild` gives it one"));
            }
            ([], _, None) => return Err(invalid(".size", "a new disk needs this")),
            ([], Some(new), Some(size_gb)) => {
                let image = limits::numeric(&format!("disks.{name}.image"), new.image.as_ref())?;
                // A pool's name means something only within a storage endpoint.
                let sep_id = new.storage.as_ref().and(before.boot_disk()).map(|boot| boot.sep_id);
                let write =
                    Write::AddDisk { name: name.clone(), size_gb, pool: new.storage.clone(), sep_id, image };
                draft.push(write, format!("add disk {name}"));
                limits::require_few_disks(draft.compute.data_disks().count())?;
            }
            ([disk], Some(new), _) if new.storage.as_ref().is_some_and(|pool| *pool != disk.pool) => {
                return Err(invalid(".storage", "a disk cannot move to another pool"));
            }
            ([disk], _, Some(size_gb)) if size_gb < disk.size_max => {
                return Err(invalid(
                    ".size",
                    &format!("the disk has {}GiB, and cannot shrink", disk.size_max),
                ));
            }
            ([disk], _, Some(size_gb)) if size_gb > disk.size_max => {
                needs.grows_boot_disk |= name == BOOT;
                draft.push(
                    Write::GrowDisk { id: disk.id, size_gb, boot: name == BOOT },
                    format!("grow disk {name}"),
                );
            }
            _ => {}
        }
    }
    let count = draft.compute.data_disks().count();
    if count > before.data_disks().count() { limits::require_few_disks(count) } else { Ok(()) }
}

/// Forwards come off before the cards that they lead to, and go on after them.
fn networks(draft: &mut Draft<'_>, needs: &mut Needs) -> Result<(), Failure> {
    let held = draft.compute.summary.interfaces.clone();
    let (unwanted, missing) = match limits::networks(draft.spec) {
        Some(wanted) => unmatched(held.clone(), wanted)?,
        None => Default::default(),
    };
    let cold = |kind: &str| !matches!(kind, "VINS" | "EXTNET");
    let attaches_a_first_card = unwanted.len() == held.len() && !missing.is_empty();
    if attaches_a_first_card
        || unwanted.iter().any(|nic| cold(&nic.net_type))
        || missing.iter().any(|network| cold(&network.net_type.to_string()))
    {
        needs.stop_for("dynamix.networks");
    }

    let asked = or_default(&limits::block(draft.spec).port_forwarding);
    let forwards = asked
        .map_or_else(|| draft.compute.forwards.clone(), |rules| rules.into_iter().map(forward).collect());
    for rule in draft.compute.forwards.clone() {
        let loses_its_card = unwanted.iter().any(|nic| nic.ip_address == rule.local_ip);
        if loses_its_card || forwards.iter().all(|wanted| wanted.ports() != rule.ports()) {
            draft.push(
                Write::DeleteForward { id: rule.id },
                format!("stop forwarding port {}", rule.public_port_start),
            );
        }
    }
    for nic in unwanted {
        draft.push(Write::DetachNetwork { mac: nic.mac }, format!("detach {} {}", nic.net_type, nic.net_id));
    }
    for network in missing {
        let summary = format!("attach {} {}", network.net_type, network.net_id);
        draft.push(Write::AttachNetwork { network, known: None }, summary);
    }
    let in_a_vins =
        draft.compute.summary.interfaces.iter().any(|nic| nic.net_type == NetType::Vins.to_string());
    if !forwards.is_empty() && !in_a_vins {
        return Err(Failure::invalid(
            "dynamix.port_forwarding",
            "forwarded ports need a network of type VINS; keep one, or empty this list",
        ));
    }
    for rule in forwards {
        let summary = format!("forward port {}", rule.public_port_start);
        draft.ensure(Write::AddForward { rule }, summary);
    }
    Ok(())
}

/// Pairs cards with wanted networks, and returns what is left of each.
fn unmatched(
    mut cards: Vec<Interface>,
    wanted: Vec<Network>,
) -> Result<(Vec<Interface>, Vec<Network>), Failure> {
    if wanted.iter().any(|network| network.mtu.is_some())
        && cards.iter().any(|nic| !nic.mac.is_empty() && nic.mtu().is_none() && nic.net_type == "DPDK")
    {
        return Err(limits::not_shown("dynamix.networks", unverified::MTU));
    }
    // The most particular choose first, so that one that takes any card does not take theirs.
    let mut wanted: Vec<_> = wanted.into_iter().enumerate().collect();
    wanted.sort_by_key(|(_, network)| (network.address.is_none(), network.mtu.is_none()));
    wanted.retain(|(_, network)| {
        let fits = |nic: &Interface| {
            (&nic.net_type, nic.net_id) == (&network.net_type.to_string(), network.net_id)
                && network.address.is_none_or(|address| address.to_string() == nic.ip_address)
                && network.mtu.is_none_or(|mtu| Some(mtu) == nic.mtu())
        };
        cards.iter().position(fits).map(|position| cards.remove(position)).is_none()
    });
    wanted.sort_by_key(|(position, _)| *position);
    Ok((cards, wanted.into_iter().map(|(_, network)| network).collect()))
}

fn forward(rule: PortForward) -> Forward {
    let or_start = |port: Option<u16>| port.unwrap_or(rule.public_port_start).into();
    Forward {
        protocol: rule.proto.to_string(),
        public_port_start: rule.public_port_start.into(),
        public_port_end: or_start(rule.public_port_end),
        local_port: or_start(rule.local_port),
        ..Forward::default()
    }
}

fn pci_devices(draft: &mut Draft<'_>, needs: &mut Needs) -> Result<(), Failure> {
    let Some(wanted) = or_default(&limits::block(draft.spec).pci_devices) else { return Ok(()) };
    let unlisted = || {
        Failure::unsupported("dynamix.pci_devices", "the platform will not list this compute's PCI devices")
    };
    let held = draft.compute.pci_devices.clone().ok_or_else(unlisted)?;
    for (these, but_not, attached, verb) in
        [(&held, &wanted, false, "detach"), (&wanted, &held, true, "attach")]
    {
        for id in these.iter().filter(|id| !but_not.contains(id)) {
            needs.stop_for("dynamix.pci_devices");
            draft.push(Write::PciDevice { id: *id, attached }, format!("{verb} PCI device {id}"));
        }
    }
    Ok(())
}

fn cd(draft: &mut Draft<'_>) {
    let Some(image) = or_default(&limits::block(draft.spec).cd.map(|cd| cd.cdrom_id)) else { return };
    let held = draft.compute.cd();
    // Where the drive cannot be read, every job changes the CD, but only once.
    let done = draft.request.done.iter().any(|step| matches!(step.write, Write::EjectCd { blind: true }));
    if held == Some(image) || done {
        return;
    }
    draft.ensure(Write::EjectCd { blind: held.is_none() }, "eject the CD");
    if image != 0 {
        draft.push(Write::InsertCd { image }, format!("insert CD {image}"));
    }
}
