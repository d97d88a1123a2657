//! A compute in a job's terms.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use vmjobs_engine::View;
use vmjobs_schemas::{
    Name, Patch, Resource, Size, VmSpec,
    spec::{
        self, Cpu,
        dynamix::{Cd, DynamixSpec, MAX_DATA_DISKS, PortForward},
    },
};

use super::{
    compute::{Compute, Disk, OUR_DISK, Summary},
    unverified,
};
use crate::common::power_in_state;

/// The name of the boot disk in `disks`.
pub const BOOT: &str = "boot";

pub fn view(compute: &Compute) -> View {
    let mut resource = resource(&compute.summary);
    let computed = [
        ("image_name", json!(compute.image_name)),
        ("disks", json!(compute.disks)),
        ("interfaces", json!(compute.summary.interfaces)),
        ("acl", json!(compute.acl)),
        ("snapshots", json!(compute.snap_sets)),
    ];
    resource.details.extend(computed.map(|(name, value)| (name.to_owned(), value)));
    View { reboot_required: compute.needs_reboot() == Some(true), ..View::new(resource, state(compute)) }
}

pub fn resource(compute: &Summary) -> Resource {
    let addresses = compute.interfaces.iter().map(|nic| nic.ip_address.clone());
    let details = [
        ("rg_id", json!(compute.rg_id)),
        ("status", json!(compute.status)),
        ("tech_status", json!(compute.tech_status)),
    ];
    Resource {
        id: compute.id.to_string(),
        uid: Some(compute.uid()),
        name: Some(compute.name.clone()),
        // The tenant API does not say which host a compute is on.
        node: None,
        power: Some(compute.power()),
        addresses: addresses.filter(|address| !address.is_empty()).collect(),
        details: details.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
    }
}

/// A spec that plans no change. What a spec could not say is left out, a set as a whole.
pub fn state(compute: &Compute) -> VmSpec {
    let summary = &compute.summary;
    let sayable = |name: &str| name.parse::<Name>().is_ok();
    let shown = |disk: &Disk| {
        let (size, storage) = (Some(disk.size_max).filter(|size| *size > 0), text(&disk.pool));
        Patch::Value(spec::Disk { size: size.map(Size::from_gib), storage, image: None })
    };
    let unique = |disk: &&Disk| compute.data_disks().filter(|other| other.name == disk.name).count() == 1;
    let ours =
        compute.data_disks().filter(|disk| disk.desc == OUR_DISK && sayable(&disk.name)).filter(unique);
    let boot = compute.boot_disk().map(|disk| (BOOT.to_owned(), shown(disk)));
    VmSpec {
        cpu: Cpu { cores: compute.cpus.into(), ..Cpu::default() }.into(),
        memory: Size::from_mib(compute.ram).into(),
        disks: ours.map(|disk| (disk.name.clone(), shown(disk))).chain(boot).collect(),
        image: (compute.image_id != 0).then(|| compute.image_id.to_string()),
        labels: summary
            .tags
            .iter()
            .filter(|(key, _)| sayable(key))
            .map(|(key, value)| (key.clone(), value.clone().into()))
            .collect(),
        description: Patch::observed(text(summary.description())),
        autostart: recent(compute, unverified::AUTO_START),
        power: power_in_state(summary.power()),
        dynamix: Some(block(compute)),
        ..VmSpec::default()
    }
}

fn block(compute: &Compute) -> DynamixSpec {
    let summary = &compute.summary;
    let networks = summary.interfaces.iter().map(|nic| {
        let mtu = nic.mtu().filter(|_| nic.net_type == "DPDK");
        json!({"net_type": nic.net_type, "net_id": nic.net_id, "address": text(&nic.ip_address), "mtu": mtu})
    });
    let forwards = compute.forwards.iter().map(|rule| {
        let (proto, start, end, local) = rule.ports();
        json!({"proto": proto, "public_port_start": start, "public_port_end": end, "local_port": local})
    });
    let rules = |anti| {
        let all = compute.rules(anti);
        let distinct = all.iter().enumerate().filter(|(position, rule)| !all[..*position].contains(rule));
        typed(distinct.map(|(_, rule)| json!(rule)).collect())
    };
    let access = compute
        .acl
        .compute_acl
        .iter()
        .map(|grant| json!({"username": grant.user_group_id, "access_type": grant.right}));
    let extra: Vec<_> =
        compute.data_disks().filter(|disk| disk.desc != OUR_DISK).map(|disk| disk.id).collect();
    DynamixSpec {
        name: summary.name.parse().ok(),
        rg_id: Some(summary.rg_id),
        driver: compute.driver.parse().ok(),
        without_boot_disk: compute.boot_disk().is_none().then_some(true),
        sep_id: compute.boot_disk().map(|disk| disk.sep_id),
        custom_fields: compute.custom_fields.clone().into(),
        extra_disks: Patch::observed((extra.len() <= MAX_DATA_DISKS).then_some(extra)),
        networks: typed(networks.collect()),
        pci_devices: Patch::observed(compute.pci_devices.clone()),
        cd: Patch::observed(compute.cd().filter(|id| *id != 0).map(|cdrom_id| Cd { cdrom_id })),
        affinity_label: Patch::observed(text(&compute.affinity_label)),
        affinity_rules: rules(false),
        anti_affinity_rules: rules(true),
        port_forwarding: typed::<Vec<PortForward>>(forwards.collect()),
        user_access: typed(access.collect()),
        pin_to_stack: compute.pinned.into(),
        numa_affinity: recent(compute, unverified::NUMA_AFFINITY),
        cpu_pin: recent(compute, unverified::CPU_PIN),
        hp_backed: recent(compute, unverified::HP_BACKED),
        chipset: recent(compute, unverified::CHIPSET),
        enabled: (summary.status != "DISABLED").into(),
        ..DynamixSpec::default()
    }
}

fn recent<T: DeserializeOwned>(compute: &Compute, name: &str) -> Patch<T> {
    compute.recent.0.get(name).cloned().map_or(Patch::Absent, typed)
}

fn typed<T: DeserializeOwned>(value: Value) -> Patch<T> {
    Patch::observed(serde_json::from_value(value).ok())
}

fn text(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}
