//! How a running guest differs from its definition: what a restart would change.

use super::definition::{Definition, Link};

/// Disks go by slot and cards by MAC address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Gap {
    Processors,
    OnlineCpus(u32),
    MaxMemory,
    Seed,
    MissingDisk(String),
    ExtraDisk(String),
    OtherDisk(String),
    MissingCard(String),
    ExtraCard(String),
    OtherCard(String),
    OtherLink(String, Link),
}

/// What goes comes before what is added, which may need its place.
pub(super) fn between(live: &Definition, next: &Definition) -> Vec<Gap> {
    let mut gaps = Vec::new();
    if (live.cpus(), live.topology()) != (next.cpus(), next.topology()) || !same_model(live, next) {
        gaps.push(Gap::Processors);
    } else if live.online_cpus() != next.online_cpus() {
        gaps.push(Gap::OnlineCpus(next.online_cpus()));
    }
    // libvirt rounds memory up to a MiB as it starts a guest.
    let mib = |definition: &Definition| definition.max_memory().div_ceil(1 << 20);
    gaps.extend((mib(live) != mib(next)).then_some(Gap::MaxMemory));
    gaps.extend((live.seed() != next.seed()).then_some(Gap::Seed));

    let slots = live.disks().map(|disk| disk.slot());
    gaps.extend(slots.filter(|slot| next.disk(slot).is_none()).map(Gap::ExtraDisk));
    let (live_cards, next_cards) = (live.cards(), next.cards());
    let gone = live_cards.iter().filter(|card| next_cards.iter().all(|other| other.mac != card.mac));
    gaps.extend(gone.map(|card| Gap::ExtraCard(card.mac.clone())));

    gaps.extend(next.disks().filter_map(|disk| match live.disk(&disk.slot()) {
        None => Some(Gap::MissingDisk(disk.slot())),
        Some(running) => (running.source() != disk.source()).then(|| Gap::OtherDisk(disk.slot())),
    }));
    gaps.extend(next_cards.into_iter().filter_map(|card| {
        let Some(running) = live_cards.iter().find(|other| other.mac == card.mac) else {
            return Some(Gap::MissingCard(card.mac));
        };
        let (has, wants) = (running.link(), card.link());
        // A running card shows the tag that it has from its network as if it were its own.
        let inherits = wants.vlan.is_none() && running.element.value("source/@portid").is_some();
        if running.model() != card.model() {
            Some(Gap::OtherCard(card.mac))
        } else if has.network != wants.network || (has.vlan != wants.vlan && !inherits) {
            Some(Gap::OtherLink(card.mac, wants))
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

/// The model that libvirt fills in on x86.
pub(super) const DEFAULT_CPU: &str = "qemu64";
