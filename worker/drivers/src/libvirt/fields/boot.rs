//! How a VM boots: its firmware and TPM, its CD drives, its serial console, and the order.

use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::{Cdrom, Firmware},
};

use super::{Draft, disks};
use crate::libvirt::model::{
    Definition, Drive, Vm, point_at,
    xml::{Element, Paths},
};

pub fn show(definition: &Definition, vm: &Vm, state: &mut VmSpec) {
    for drive in definition.cdroms() {
        state.cdroms.insert(drive.slot(), Cdrom { image: Patch::observed(medium(drive, vm)) }.into());
    }
    state.boot_order = definition.boot_names();
    state.firmware = Patch::observed(Some(definition.firmware()).filter(|it| *it != Firmware::Bios));
    state.tpm = Patch::observed(definition.has("tpm").then_some(true));
    state.libvirt.get_or_insert_default().serial = Patch::observed(definition.has("serial").then_some(true));
}

/// As a spec would name it, or by its path outside any pool.
pub fn medium(drive: Drive<'_>, vm: &Vm) -> Option<String> {
    let in_pool = vm.backing(drive).volume.map(|volume| format!("{}/{}", volume.pool, volume.name));
    in_pool.or_else(|| Some(drive.source()?.name()))
}

pub fn apply(draft: &mut Draft<'_>) -> Result<(), Failure> {
    draft.spec.cdroms.iter().try_for_each(|(slot, cdrom)| apply_cdrom(draft, slot, cdrom.value()))?;
    apply_firmware(draft)?;
    if turn(draft, "tpm", draft.spec.tpm, |tpm| {
        tpm.with("backend/@type", "emulator").with("backend/@version", "2.0")
    }) && !offers(draft, "devices/tpm", "emulator")
    {
        return Err(Failure::unsupported("spec.tpm", "this host has no swtpm"));
    }
    turn(draft, "serial", draft.block().serial, |port| port.with("@type", "pty"));
    if !draft.block().serial.is_absent() && !draft.definition.has("serial") {
        // libvirt would make the port again from its console.
        draft
            .definition
            .0
            .entry("devices")
            .remove(|it| it.name == "console" && it.value("target/@type").as_deref() == Some("serial"));
    }
    apply_order(draft)
}

/// Adds or removes the devices of a kind. Returns whether it added one.
fn turn(
    draft: &mut Draft<'_>,
    kind: &'static str,
    wanted: Patch<bool>,
    furnish: fn(Element) -> Element,
) -> bool {
    let has = draft.definition.has(kind);
    let (wanted, devices) = (wanted.over(Some(has)) == Some(true), draft.definition.0.entry("devices"));
    match (has, wanted) {
        (false, true) => devices.push(furnish(Element::new(kind))),
        (true, false) => devices.remove(|device| device.name == kind),
        _ => {}
    }
    wanted && !has
}

/// Whether one of the lists at `path` in the host's capabilities has `value`.
fn offers(draft: &Draft<'_>, path: &str, value: &str) -> bool {
    let lists =
        draft.seen.site.capabilities.iter().filter_map(|it| it.find(path)).flat_map(Element::children);
    lists.flat_map(Element::children).any(|it| it.text() == value)
}

fn apply_cdrom(draft: &mut Draft<'_>, slot: &str, wanted: Option<&Cdrom>) -> Result<(), Failure> {
    let path = format!("spec.cdroms.{slot}");
    let held = draft.definition.drives().find(|drive| drive.slot() == slot);
    if held.is_some_and(|drive| !drive.is_cdrom()) {
        return Err(Failure::invalid(path, "this slot holds a disk or the seed"));
    }
    let (exists, shown) = (held.is_some(), held.zip(draft.origin).and_then(|(drive, vm)| medium(drive, vm)));
    let Some(wanted) = wanted else {
        draft.remove_drive(|drive| drive.slot() == slot);
        return Ok(());
    };
    if !exists {
        let Some(bus) = disks::bus_of(&draft.definition, slot).filter(|bus| *bus != "virtio") else {
            return Err(Failure::invalid(path, "a new CD drive needs a slot such as `sda`"));
        };
        let drive = Element::new("disk").with("@type", "file").with("@device", "cdrom").with("readonly", "");
        draft.definition.0.entry("devices").push(drive.with("target/@dev", slot).with("target/@bus", bus));
    }
    let image = match &wanted.image {
        Patch::Value(name) if shown.as_ref() != Some(name) => {
            Some(disks::image(draft, &format!("{path}.image"), name)?)
        }
        Patch::Null if shown.is_some() => None,
        _ => return Ok(()),
    };
    match (draft.definition.drive_mut(slot), image) {
        (Some(drive), Some(image)) if drive.value("source/@file").as_ref() != Some(&image.path) => {
            point_at(drive, &image.path, "raw")
        }
        (Some(drive), None) => drive.unset("source"),
        _ => {}
    }
    Ok(())
}

fn apply_firmware(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let held = draft.definition.firmware();
    let wanted = draft.spec.firmware.over(Some(held)).unwrap_or_default();
    let is_q35 = draft.definition.0.value("os/type/@machine").is_some_and(|machine| machine.contains("q35"));
    let why = match (held, wanted) {
        _ if held == wanted => return Ok(()),
        (_, Firmware::Bios) => None,
        (Firmware::Bios, _) if !offers(draft, "os", "efi") => Some("this host has no UEFI firmware"),
        (Firmware::Bios, Firmware::UefiSecure) if !is_q35 => Some("Secure Boot needs a q35 machine"),
        (Firmware::Bios, _) => None,
        _ => Some("libvirt would keep the VM's UEFI variables, which decide whether Secure Boot is on"),
    };
    why.map_or(Ok(()), |why| Err(Failure::unsupported("spec.firmware", why)))?;
    let xml = &mut draft.definition.0;
    ["os/@firmware", "os/firmware", "os/loader", "os/nvram"].into_iter().for_each(|old| xml.unset(old));
    if wanted != Firmware::Bios {
        xml.set("os/@firmware", "efi");
        let enabled = if wanted == Firmware::UefiSecure { "yes" } else { "no" };
        for feature in ["enrolled-keys", "secure-boot"] {
            xml.entry("os/firmware")
                .push(Element::new("feature").with("@enabled", enabled).with("@name", feature));
        }
    }
    Ok(())
}

fn apply_order(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let definition = &mut draft.definition;
    let Some(names) =
        draft.spec.boot_order.as_ref().filter(|_| draft.spec.boot_order != definition.boot_names())
    else {
        return Ok(());
    };
    if definition.bypasses_boot_order() {
        return Err(Failure::unsupported(
            "spec.boot_order",
            "the domain names a kernel, or tells QEMU itself what to boot",
        ));
    }
    let bootable = definition.bootable();
    let device = |name: &String| {
        let found = bootable.iter().find(|(other, _)| other == name).map(|(_, device)| (*device).clone());
        found.ok_or_else(|| {
            Failure::invalid("spec.boot_order", format_args!("the VM has no disk, CD drive or NIC {name}"))
        })
    };
    let order = names.iter().map(device).collect::<Result<Vec<_>, _>>()?;
    definition.set_boot_order(&order);
    definition.note(|notes| notes.lacks_boot_disk = false);
    Ok(())
}
