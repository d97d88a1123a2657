//! The firmware, the TPM and the boot order.

use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::{Firmware, kubevirt::KubevirtSpec},
};

use crate::kubevirt::model::{Bootloader, Devices, Domain, Efi, Feature, Tpm, VirtualMachine, find};

/// The boot order is shown in the driver's own block.
pub fn read(domain: &Domain, spec: &mut VmSpec) {
    spec.firmware = Patch::observed(Some(firmware(domain)).filter(|it| *it != Firmware::Bios));
    spec.tpm = Patch::observed(has_tpm(domain).then_some(true));
}

fn firmware(domain: &Domain) -> Firmware {
    match &domain.firmware.bootloader.efi {
        None => Firmware::Bios,
        Some(Efi { secure_boot: Some(false), .. }) => Firmware::Uefi,
        Some(_) => Firmware::UefiSecure,
    }
}

fn has_tpm(domain: &Domain) -> bool {
    domain.devices.tpm.as_ref().is_some_and(|tpm| tpm.enabled != Some(false))
}

pub fn write(object: &mut VirtualMachine, spec: &VmSpec) -> Result<(), Failure> {
    let preference = object.spec.preference.as_ref().map(|it| it.name.clone());
    let domain = &mut object.template_mut().domain;
    let left_open = [
        ("firmware", !spec.firmware.is_absent() && domain.firmware.bootloader == Bootloader::default()),
        ("tpm", !spec.tpm.is_absent() && domain.devices.tpm.is_none()),
    ];
    if let Some((name, (field, _))) = preference.zip(left_open.into_iter().find(|(_, is_open)| *is_open)) {
        let why = format_args!("the preference `{name}` decides this");
        return Err(Failure::unsupported(format_args!("spec.{field}"), why));
    }

    let wanted = spec.firmware.over(Some(firmware(domain))).unwrap_or_default();
    if wanted != firmware(domain) {
        let (is_secure, held) = (wanted == Firmware::UefiSecure, domain.firmware.bootloader.efi.take());
        let new = || Efi { persistent: Some(true), ..Efi::default() };
        let efi = Efi { secure_boot: Some(is_secure), ..held.unwrap_or_else(new) };
        domain.firmware.bootloader =
            Bootloader { efi: (wanted != Firmware::Bios).then_some(efi), ..Bootloader::default() };
        if is_secure {
            domain.features.smm = Some(Feature { enabled: Some(true), ..Feature::default() });
        }
    }
    let wants_tpm = spec.tpm.over(Some(has_tpm(domain))) == Some(true);
    if wants_tpm != has_tpm(domain) {
        domain.devices.tpm = wants_tpm.then(|| Tpm { persistent: Some(true), ..Tpm::default() });
    }
    Ok(())
}

/// Numbers the devices as `boot_order` lists them, unless they come in that order already.
pub fn write_order(devices: &mut Devices, spec: &VmSpec, block: &KubevirtSpec) -> Result<(), Failure> {
    let Some(order) = &spec.boot_order else { return Ok(()) };
    let refuse = |why: String| Err(Failure::invalid("spec.boot_order", why));
    for name in order {
        match (find(&devices.disks, name), find(&devices.interfaces, name)) {
            (None, None) => return refuse(format!("the VM has no disk or NIC `{name}`")),
            (Some(_), Some(_)) => return refuse(format!("`{name}` is both a disk and a NIC")),
            _ => {}
        }
    }
    let disks = devices.disks.iter_mut().map(|disk| (&mut disk.boot_order, &disk.name));
    let nics = devices.interfaces.iter_mut().map(|nic| (&mut nic.boot_order, &nic.name));
    let mut places = Vec::from_iter(disks.chain(nics));
    places.sort();
    if places.iter().filter(|(place, _)| place.is_some()).map(|(_, name)| *name).eq(order) {
        return Ok(());
    }
    let mut own =
        block.disks.values().map(|it| it.boot_order).chain(block.nics.values().map(|it| it.boot_order));
    if own.any(|place| !place.is_absent()) {
        return refuse("contradicts the places in `kubevirt`; give one or the other".into());
    }
    for (place, name) in places {
        *place = (1..).zip(order).find_map(|(place, listed)| (listed == name).then_some(place));
    }
    Ok(())
}
