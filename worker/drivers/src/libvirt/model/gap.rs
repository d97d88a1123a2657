//! How a running guest differs from its definition: what a restart would change.

use super::{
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

    let slots = live.disks().map(|disk| disk.slot());
    gaps.extend(slots.filter(|slot| next.disk(slot).is_none()).map(Gap::ExtraDisk));
    let (live_nics, next_nics) = (live.nics(), next.nics());
    let gone = live_nics.iter().filter(|nic| next_nics.iter().all(|other| other.mac != nic.mac));
    gaps.extend(gone.map(|nic| Gap::ExtraNic(nic.mac.clone())));

    gaps.extend(next.disks().filter_map(|disk| match live.disk(&disk.slot()) {
        None => Some(Gap::MissingDisk(disk.slot())),
        Some(running) => (running.source() != disk.source()).then(|| Gap::OtherDisk(disk.slot())),
    }));
    gaps.extend(next_nics.into_iter().filter_map(|nic| {
        let Some(running) = live_nics.iter().find(|other| other.mac == nic.mac) else {
            return Some(Gap::MissingNic(nic.mac));
        };
        let (has, wants) = (running.link(), nic.link());
        // A running NIC shows the tag that it has from its network as if it were its own.
        let inherits = wants.vlan.is_none() && running.element.value("source/@portid").is_some();
        if running.model() != nic.model() {
            Some(Gap::OtherNic(nic.mac))
        } else if has.network != wants.network || (has.vlan != wants.vlan && !inherits) {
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
