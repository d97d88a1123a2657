//! How a running guest differs from its definition: what a restart would change.

use vmjobs_schemas::spec::Firmware;

use super::{
    Limits, Source,
    definition::{DEFAULT_CPU, Definition},
    devices::Link,
    xml::Paths,
};

/// Disks go by slot and NICs by MAC address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    Topology,
    CpuModel,
    OnlineCpus(u32),
    MaxMemory,
    Seed,
    Firmware,
    Tpm,
    Serial,
    BootOrder,
    /// A CD drive that only one of the two has.
    Cdrom(String),
    Medium(String, Option<Source>),
    Limits(String, Limits),
    MissingDisk(String),
    ExtraDisk(String),
    OtherDisk(String),
    MissingNic(String),
    ExtraNic(String),
    OtherNic(String),
    OtherLink(String, Link),
}

/// What goes comes before what is added, which may need its place.
pub fn between(live: &Definition, next: &Definition) -> Vec<Gap> {
    let mut gaps = Vec::new();
    if (live.cpus(), live.topology()) != (next.cpus(), next.topology()) {
        gaps.push(Gap::Topology);
    } else if live.online_cpus() != next.online_cpus() {
        gaps.push(Gap::OnlineCpus(next.online_cpus()));
    }
    gaps.extend((!same_model(live, next)).then_some(Gap::CpuModel));
    // libvirt rounds memory up to a MiB as it starts a guest.
    let mib = |definition: &Definition| definition.max_memory().div_ceil(1 << 20);
    gaps.extend((mib(live) != mib(next)).then_some(Gap::MaxMemory));
    gaps.extend((live.seed() != next.seed()).then_some(Gap::Seed));

    let is_bios = |definition: &Definition| definition.firmware() == Firmware::Bios;
    gaps.extend((is_bios(live) != is_bios(next)).then_some(Gap::Firmware));
    gaps.extend((live.has("tpm") != next.has("tpm")).then_some(Gap::Tpm));
    gaps.extend((live.has("serial") != next.has("serial")).then_some(Gap::Serial));
    gaps.extend((first_tried(live, next) != first_tried(next, live)).then_some(Gap::BootOrder));
    gaps.extend(live.cdroms().map(|it| it.slot()).filter(|slot| next.cdrom(slot).is_none()).map(Gap::Cdrom));
    gaps.extend(next.cdroms().filter_map(|drive| match live.cdrom(&drive.slot()) {
        None => Some(Gap::Cdrom(drive.slot())),
        Some(running) => {
            (running.source() != drive.source()).then(|| Gap::Medium(drive.slot(), drive.source()))
        }
    }));
    let slots = live.disks().map(|disk| disk.slot());
    gaps.extend(slots.filter(|slot| next.disk(slot).is_none()).map(Gap::ExtraDisk));
    let (live_nics, next_nics) = (live.nics(), next.nics());
    let owns_rate = next.notes().rated;
    let gone = live_nics.iter().filter(|nic| next_nics.iter().all(|other| other.mac != nic.mac));
    gaps.extend(gone.map(|nic| Gap::ExtraNic(nic.mac.clone())));

    gaps.extend(next.disks().filter_map(|disk| match live.disk(&disk.slot()) {
        None => Some(Gap::MissingDisk(disk.slot())),
        Some(running) if running.source() != disk.source() => Some(Gap::OtherDisk(disk.slot())),
        Some(running) => (running.limits() != disk.limits()).then(|| Gap::Limits(disk.slot(), disk.limits())),
    }));
    gaps.extend(next_nics.into_iter().filter_map(|nic| {
        let Some(running) = live_nics.iter().find(|other| other.mac == nic.mac) else {
            return Some(Gap::MissingNic(nic.mac));
        };
        let (has, wants) = (running.link(), nic.link());
        // A running NIC shows the tag and the rate that it has from its network as if they were its own.
        let inherits = running.element.value("source/@portid").is_some();
        let (vlan, rate) = (
            wants.vlan.or(has.vlan.filter(|_| inherits)),
            wants.rate.or(has.rate.filter(|_| inherits && !owns_rate.contains(&nic.mac))),
        );
        if running.model() != nic.model() {
            Some(Gap::OtherNic(nic.mac))
        } else if has != (Link { vlan, rate, ..wants.clone() }) {
            Some(Gap::OtherLink(nic.mac, wants))
        } else {
            None
        }
    }));
    gaps
}

/// As it starts a guest, libvirt replaces `host-model` with the nearest named model, and adds its vendor.
fn same_model(live: &Definition, next: &Definition) -> bool {
    let has_vendor = |definition: &Definition| definition.0.find("cpu/vendor").is_some();
    match next.cpu_model().as_deref() {
        Some("host-model") => has_vendor(live) || live.cpu_model() == next.cpu_model(),
        Some(_) => live.cpu_model() == next.cpu_model() && (has_vendor(next) || !has_vendor(live)),
        None => live.cpu_model().is_none_or(|model| model == DEFAULT_CPU),
    }
}

/// The boot order, as far as the guest could tell it from that of `other`. NICs go by MAC address, since only the next
/// definition has their latest names, and a device that the other lacks is a gap of its own.
fn first_tried(definition: &Definition, other: &Definition) -> Vec<String> {
    let id = |definition: &Definition, name: String| {
        definition.nics().into_iter().find(|nic| nic.name == name).map_or(name, |nic| nic.mac)
    };
    let theirs: Vec<_> = other.bootable().into_iter().map(|(name, _)| id(other, name)).collect();
    definition
        .boot_names()
        .into_iter()
        .flatten()
        .map(|name| id(definition, name))
        .filter(|id| theirs.contains(id))
        .collect()
}
