//! A domain in portable terms.

use serde_json::{Map, json};
use vmjobs_engine::{Backup, Snapshot, View};
use vmjobs_schemas::{Power, Resource, Size, VmSpec, spec::Cpu};

use super::{
    fields,
    model::{
        Definition, Seen, Topology, Vm,
        gap::{self, Gap},
        xml::Paths,
    },
};

pub fn of(vm: &Vm) -> View {
    let domain = &vm.domain;
    let mut resource = resource(&domain.at.node, &domain.next, domain.power);
    resource.addresses = vm.addresses.clone();
    // What a spec cannot say, and a state would otherwise hide.
    let trunks: Map<_, _> = domain
        .next
        .nics()
        .into_iter()
        .filter_map(|nic| Some((nic.name.clone(), json!(nic.trunk()?))))
        .collect();
    let (cpus, Topology { sockets, cores, threads }) = (domain.next.cpus(), domain.next.topology());
    let has_dies = sockets.saturating_mul(cores).saturating_mul(threads) != cpus;
    let details = [
        ("trunks", (!trunks.is_empty()).then(|| trunks.into())),
        ("cpus", has_dies.then(|| cpus.into())),
        ("machine", domain.next.0.value("os/type/@machine").map(|machine| json!(machine))),
        ("snapshots", Some(json!(domain.snapshots))),
        ("memory_in_use", domain.live.as_ref().map(|live| json!(Size::from_bytes(live.memory())))),
        ("transient", (!domain.persistent).then_some(json!(true))),
        ("saved", domain.saved.then_some(json!(true))),
    ];
    resource.details = details.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();

    let mut view = View::new(resource, fields::state(&domain.next, vm));
    let snapshot = |name: &String| Snapshot {
        taken_at: domain.snapshot_times.get(name).copied(),
        ..Snapshot::new(name, true)
    };
    (view.snapshots, view.detached) =
        (domain.snapshots.iter().map(snapshot).collect(), vm.detached().collect());
    (view.busy, view.hibernated) = (domain.busy.clone(), domain.saved);
    view.no_address = why_no_address(domain.live.as_ref().unwrap_or(&domain.next)).map(String::from);
    if let Some(live) = &domain.live {
        note_what_is_staged(&mut view, vm, live);
    }
    view
}

pub fn seen(seen: &Seen) -> Option<View> {
    seen.vm.as_ref().map(|vm| View {
        agent: seen.agent,
        usage: seen.usage.clone(),
        backups: backups(seen),
        ..of(vm)
    })
}

/// All that is left of a deleted VM is its backups.
pub fn deleted(seen: &Seen) -> Option<View> {
    let uuid = seen.deleted.filter(|_| !seen.backups.is_empty())?.to_string();
    let resource = Resource { id: uuid.clone(), uid: Some(uuid), ..Resource::default() };
    Some(View { backups: backups(seen), ..View::new(resource, VmSpec::default()) })
}

fn backups(seen: &Seen) -> Vec<Backup> {
    seen.backups.iter().map(|archive| archive.backup.clone()).collect()
}

pub fn resource(node: &str, definition: &Definition, power: Power) -> Resource {
    let uuid = definition.uuid().unwrap_or_default().to_string();
    Resource {
        id: uuid.clone(),
        uid: Some(uuid),
        name: Some(definition.name()),
        node: Some(node.into()),
        power: Some(power),
        ..Resource::default()
    }
}

fn why_no_address(guest: &Definition) -> Option<&'static str> {
    if guest.devices("interface").chain(guest.devices("hostdev")).next().is_none() {
        return Some("the VM has no NIC, so it will have no address");
    }
    let why = "nothing can report an address: the VM has no channel for a guest agent, and no NIC on a network or bridge";
    (guest.agent().is_none() && !guest.is_seen_by_host()).then_some(why)
}

/// libvirt fills in and rounds much as it starts a guest, so the live XML is believed only where there is a gap.
fn note_what_is_staged(view: &mut View, vm: &Vm, live: &Definition) {
    let (next, running) = (&vm.domain.next, fields::state(live, vm));
    let (mut in_force, mut paths) = (view.state.vm().clone(), Vec::new());
    let cpu = |state: &VmSpec| state.cpu.value().cloned().unwrap_or_default();
    let block = running.libvirt.clone().unwrap_or_default();
    for gap in gap::between(live, next) {
        match gap {
            Gap::Topology | Gap::OnlineCpus(_) => {
                in_force.cpu = Cpu { model: cpu(&in_force).model, ..cpu(&running) }.into();
                in_force.libvirt.get_or_insert_default().online_cpus = block.online_cpus;
                // Dies and clusters are in no state.
                paths.extend(
                    (gap == Gap::Topology && live.topology() == next.topology()).then(|| "cpu".into()),
                );
            }
            Gap::CpuModel => {
                in_force.cpu = Cpu { model: cpu(&running).model, ..cpu(&in_force) }.into();
                paths.push("cpu.model".into());
            }
            Gap::MaxMemory => {
                in_force.memory = running.memory;
                in_force.libvirt.get_or_insert_default().max_memory = block.max_memory;
            }
            Gap::Seed => {
                in_force.cloud_init = running.cloud_init.clone();
                paths.push("cloud_init".into());
            }
            Gap::Firmware => in_force.firmware = running.firmware,
            Gap::Tpm => in_force.tpm = running.tpm,
            Gap::Serial => in_force.libvirt.get_or_insert_default().serial = block.serial,
            Gap::BootOrder => in_force.boot_order.clone_from(&running.boot_order),
            Gap::Cdrom(slot) | Gap::Medium(slot, _) => {
                in_force.cdroms.insert(slot.clone(), running.cdroms.get(&slot).cloned().unwrap_or_default());
                paths.push(format!("cdroms.{slot}"));
            }
            Gap::MissingDisk(slot) | Gap::ExtraDisk(slot) | Gap::OtherDisk(slot) | Gap::Limits(slot, _) => {
                in_force.disks.insert(slot.clone(), running.disks.get(&slot).cloned().unwrap_or_default());
                paths.push(format!("disks.{slot}"));
            }
            Gap::MissingNic(mac) | Gap::ExtraNic(mac) | Gap::OtherNic(mac) | Gap::OtherLink(mac, _) => {
                let (has, wants) = (live.nic(&mac), next.nic(&mac));
                let name = wants.map(|nic| nic.name).or_else(|| next.notes().nics.remove(&mac));
                let name = name.or_else(|| has.as_ref().map(|nic| nic.name.clone())).unwrap_or_default();
                // One whose MAC address changes is extra first and missing next, under one name.
                let path = format!("nics.{name}");
                in_force.firewall.clone_from(&running.firewall);
                if !paths.contains(&path) {
                    in_force.nics.insert(
                        name,
                        has.and_then(|nic| running.nics.get(&nic.name).cloned()).unwrap_or_default(),
                    );
                    paths.push(path);
                }
            }
        }
    }
    in_force.disks.retain(|_, disk| !disk.is_absent());
    in_force.cdroms.retain(|_, drive| !drive.is_absent());
    in_force.nics.retain(|_, nic| !nic.is_absent());
    view.runs_with(in_force);
    view.staged.extend(paths);
}
