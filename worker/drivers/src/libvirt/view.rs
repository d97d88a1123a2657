//! A domain in portable terms.

use std::collections::BTreeMap;

use serde_json::json;
use vmjobs_engine::View;
use vmjobs_schemas::{
    Patch, Power, Resource, Size, VmSpec,
    spec::{Cpu, Disk, Nic, libvirt::LibvirtSpec},
};

use super::{
    definition::Definition,
    gap,
    observe::domain::{Backing, Vm},
};
use crate::common::power_in_state;

pub(super) fn of(vm: &Vm) -> View {
    let domain = &vm.domain;
    let mut resource = resource(&domain.node, &domain.next, domain.power);
    resource.addresses = vm.addresses.clone();
    let details = [
        ("machine", domain.next.0.value("os/type/@machine").map(|machine| json!(machine))),
        ("snapshots", Some(json!(domain.snapshots))),
        ("memory_in_use", domain.live.as_ref().map(|live| json!(Size::from_bytes(live.memory())))),
        ("transient", (!domain.persistent).then_some(json!(true))),
        ("saved", domain.saved.then_some(json!(true))),
    ];
    resource.details = details.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
    let power = power_in_state(domain.power);
    let state = VmSpec { autostart: domain.autostart.into(), power, ..state(&domain.next, &vm.disks) };
    let is_staged = domain.live.as_ref().is_some_and(|live| !gap::between(live, &domain.next).is_empty());
    View { reboot_required: is_staged, ..View::new(resource, state) }
}

pub(super) fn resource(node: &str, definition: &Definition, power: Power) -> Resource {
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

/// All that the definition and its disks tell.
pub(super) fn state(definition: &Definition, backings: &BTreeMap<String, Backing>) -> VmSpec {
    let topology = definition.topology();
    let disks = definition.disks().map(|disk| {
        let backing = backings.get(&disk.slot()).cloned().unwrap_or_default();
        let size = backing.capacity.filter(|bytes| *bytes > 0).map(Size::from_bytes);
        (disk.slot(), Disk { size, storage: backing.volume.map(|volume| volume.pool), image: None }.into())
    });
    let nics = definition.cards().into_iter().map(|card| {
        let (link, model) = (card.link(), Patch::observed(card.model()));
        let nic = Nic { network: link.network, model, mac: Some(card.mac), vlan: Patch::observed(link.vlan) };
        (card.name, nic.into())
    });
    let libvirt = LibvirtSpec {
        online_cpus: Patch::observed(
            Some(definition.online_cpus()).filter(|count| *count < definition.cpus()),
        ),
        max_memory: Patch::observed(
            definition.has_ceiling().then(|| Size::from_bytes(definition.max_memory())),
        ),
        machine: None,
    };
    VmSpec {
        cpu: Patch::Value(Cpu {
            sockets: topology.sockets.into(),
            cores: topology.cores.into(),
            threads: topology.threads.into(),
            model: Patch::observed(definition.cpu_model()),
        }),
        memory: Size::from_bytes(definition.memory()).into(),
        disks: disks.collect(),
        nics: nics.collect(),
        cloud_init: Patch::observed(definition.seed().and(definition.notes().cloud_init)),
        labels: definition.labels().into_iter().map(|(name, value)| (name, value.into())).collect(),
        description: Patch::observed(definition.description()),
        libvirt: Some(libvirt).filter(|block| *block != LibvirtSpec::default()),
        ..VmSpec::default()
    }
}
