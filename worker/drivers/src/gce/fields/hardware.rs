//! GPUs, local SSDs, confidential memory, the processors' features, resource policies and the host name.

use std::{collections::BTreeSet, num::NonZeroU16};

use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::gce::{self, GceSpec},
};

use super::values::{block, set, shown, text};
use crate::gce::{
    model::{Accelerator, AttachedDisk, InitializeParams, Instance, Link},
    place::Place,
};

pub fn show(instance: &Instance, place: &Place, gce: &mut GceSpec) {
    fn unless_empty<T>(list: impl Iterator<Item = T>) -> Option<Vec<T>> {
        Some(list.collect::<Vec<_>>()).filter(|list| !list.is_empty())
    }
    let card = |card: &Accelerator| {
        let accelerator_type = card.accelerator_type.name().into();
        Some(gce::Accelerator {
            accelerator_type,
            accelerator_count: NonZeroU16::new(card.accelerator_count)?,
        })
    };
    let policy = |link: &Link| {
        if place.resource_policy(link.name()) == *link { link.name().into() } else { link.to_string() }
    };
    gce.hostname = text(&instance.hostname);
    gce.guest_accelerators =
        Patch::observed(unless_empty(instance.guest_accelerators.iter().filter_map(card)));
    gce.scratch_disks = unless_empty(scratch_disks(instance));
    gce.resource_policies = Patch::observed(unless_empty(instance.resource_policies.iter().map(policy)));
    gce.confidential_instance_type = instance.confidential_type().map(String::from);

    let held = &instance.advanced_machine_features;
    let features = gce::AdvancedMachineFeatures {
        enable_nested_virtualization: Patch::observed(held.enable_nested_virtualization.then_some(true)),
        enable_uefi_networking: Patch::observed(held.enable_uefi_networking.then_some(true)),
        threads_per_core: Patch::observed(NonZeroU16::new(held.threads_per_core)),
        visible_core_count: Patch::observed(NonZeroU16::new(held.visible_core_count)),
        turbo_mode: shown(&held.turbo_mode),
        performance_monitoring_unit: shown(&held.performance_monitoring_unit),
    };
    gce.advanced_machine_features = Patch::observed(Some(features).filter(|it| *it != Default::default()));
}

pub fn apply(spec: &VmSpec, place: &Place, instance: &mut Instance) {
    let gce = block(spec);
    set(&mut instance.hostname, Patch::observed(gce.hostname.as_ref()), "");
    if let Some(kind) =
        gce.confidential_instance_type.as_deref().filter(|kind| Some(*kind) != instance.confidential_type())
    {
        instance.confidential_instance_config.confidential_instance_type = kind.into();
    }
    if !gce.guest_accelerators.is_absent() {
        let card = |card: &gce::Accelerator| Accelerator {
            accelerator_type: place.zonal(&format!("acceleratorTypes/{}", card.accelerator_type)).into(),
            accelerator_count: card.accelerator_count.get(),
            ..Accelerator::default()
        };
        instance.guest_accelerators =
            gce.guest_accelerators.value().into_iter().flatten().map(card).collect();
    }
    let policies: BTreeSet<_> =
        gce.resource_policies.value().into_iter().flatten().map(|it| place.resource_policy(it)).collect();
    if !gce.resource_policies.is_absent() {
        instance.resource_policies.retain(|held| policies.contains(held));
        let new: Vec<_> =
            policies.into_iter().filter(|policy| !instance.resource_policies.contains(policy)).collect();
        instance.resource_policies.extend(new);
    }
    let (asked, held) = (&gce.advanced_machine_features, &mut instance.advanced_machine_features);
    set(&mut held.enable_nested_virtualization, asked.field(|it| &it.enable_nested_virtualization), false);
    set(&mut held.enable_uefi_networking, asked.field(|it| &it.enable_uefi_networking), false);
    set(&mut held.threads_per_core, asked.field(|it| &it.threads_per_core), 0_u16);
    set(&mut held.visible_core_count, asked.field(|it| &it.visible_core_count), 0_u16);
    set(&mut held.turbo_mode, asked.field(|it| &it.turbo_mode), "");
    set(&mut held.performance_monitoring_unit, asked.field(|it| &it.performance_monitoring_unit), "");
}

/// The entries that give a new instance its local SSDs.
pub fn new_scratch_disks(spec: &VmSpec, place: &Place) -> Vec<AttachedDisk> {
    let entry = |(number, disk): (usize, &gce::ScratchDisk)| AttachedDisk {
        device_name: format!("local-ssd-{number}"),
        disk_type: "SCRATCH".into(),
        auto_delete: Some(true),
        interface: disk.interface.clone().into(),
        initialize_params: Some(InitializeParams {
            disk_type: place.disk_type("local-ssd"),
            ..InitializeParams::default()
        }),
        ..AttachedDisk::default()
    };
    block(spec).scratch_disks.iter().flatten().enumerate().map(entry).collect()
}

/// Refuses another value for what only an insert can set.
pub fn require_as_made(spec: &VmSpec, held: &Instance, wanted: &Instance) -> Result<(), Failure> {
    let differing = [
        ("hostname", held.hostname != wanted.hostname),
        ("confidential_instance_type", held.confidential_type() != wanted.confidential_type()),
        (
            "scratch_disks",
            block(spec)
                .scratch_disks
                .as_ref()
                .is_some_and(|asked| !scratch_disks(held).eq(asked.iter().cloned())),
        ),
        ("local_ssd_encryption_mode", held.local_ssd_encryption_mode != wanted.local_ssd_encryption_mode),
        (
            "erase_windows_vss_signature",
            held.erase_windows_vss_signature != wanted.erase_windows_vss_signature,
        ),
    ];
    differing.iter().find(|(_, differs)| *differs).map_or(Ok(()), |(field, _)| {
        Err(Failure::unsupported(format_args!("spec.gce.{field}"), "is fixed when an instance is created"))
    })
}

fn scratch_disks(instance: &Instance) -> impl Iterator<Item = gce::ScratchDisk> {
    instance.local_ssds().map(|disk| gce::ScratchDisk { interface: disk.interface.to_string() })
}
