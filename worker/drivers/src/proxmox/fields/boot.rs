//! How a VM boots: its firmware and TPM, its CD drives, and the order.

use vmjobs_schemas::{
    Code, Failure, Patch, VmSpec,
    spec::{Cdrom, Firmware},
};

use super::{disks, wanted::Wanted};
use crate::proxmox::model::{
    Config, Drive, Edit, Seen, Vm,
    keys::{is_passed_through, is_slot, is_true, nic_index},
};

const EMPTY: &str = "none";

pub(super) fn show(config: &Config, state: &mut VmSpec) {
    for (slot, drive) in config.drives().filter(|(_, drive)| drive.is_cd() && !drive.is_cloud_init()) {
        let image = Patch::observed(drive.has_medium().then(|| drive.volume().to_owned()));
        state.cdroms.insert(slot.into(), Cdrom { image }.into());
    }
    state.boot_order = order(config);
    state.firmware = Patch::observed(Some(firmware(config)).filter(|it| *it != Firmware::Bios));
    state.tpm = Patch::observed(config.get("tpmstate0").map(|_| true));
}

/// The older form of `boot` names kinds of device, which a spec cannot.
fn order(config: &Config) -> Option<Vec<String>> {
    Some(config.boot_order())
        .filter(|order| !order.is_empty() && config.properties("boot").get("order").is_some())
}

fn firmware(config: &Config) -> Firmware {
    match (config.get("bios"), config.properties("efidisk0").get("pre-enrolled-keys").is_some_and(is_true)) {
        (Some("ovmf"), true) => Firmware::UefiSecure,
        (Some("ovmf"), false) => Firmware::Uefi,
        _ => Firmware::Bios,
    }
}

pub(super) fn want(wanted: &mut Wanted<'_>, spec: &VmSpec, seen: &Seen) -> Result<(), Failure> {
    let vm = wanted.vm;
    for (slot, cdrom) in &spec.cdroms {
        let text = cdrom_text(slot, wanted.device(slot), cdrom.value(), vm, seen)?;
        wanted.put(slot, text);
    }
    if let Some(devices) = spec.boot_order.as_ref().filter(|_| spec.boot_order != order(&vm.config)) {
        let in_force = vm.in_force.get("boot").filter(|_| spec.boot_order == order(&vm.in_force));
        wanted
            .put("boot", Some(in_force.map_or_else(|| format!("order={}", devices.join(";")), String::from)));
    }
    let storage = |field: &str| {
        let needs_disk = || {
            Failure::invalid(
                format_args!("spec.{field}"),
                "this is stored beside the boot disk, and the VM has none",
            )
        };
        disks::usual_storage(None, spec, vm, seen).ok_or_else(needs_disk)
    };
    let held = firmware(&vm.config);
    match spec.firmware.over(Some(held)).unwrap_or_default() {
        same if same == held => {}
        Firmware::Bios => wanted.put("bios", None),
        uefi => {
            let storage = storage("firmware")?;
            let variables = Drive::parse(&format!("{storage}:1,efitype=4m"))
                .with_option("pre-enrolled-keys", Some(u8::from(uefi == Firmware::UefiSecure)))
                .with_option("format", seen.format(&storage, None));
            wanted.put("bios", Some("ovmf".into()));
            wanted.put("efidisk0", Some(variables.to_string()));
        }
    }
    // To write it again would make a new, empty one.
    match (spec.tpm, wanted.device("tpmstate0")) {
        (Patch::Absent, _) => {}
        (Patch::Value(true), Some(held)) => wanted.put("tpmstate0", Some(held.into())),
        (Patch::Value(true), None) => {
            wanted.put("tpmstate0", Some(format!("{}:1,version=v2.0", storage("tpm")?)))
        }
        _ => wanted.put("tpmstate0", None),
    }
    Ok(())
}

fn cdrom_text(
    slot: &str,
    held: Option<&str>,
    cdrom: Option<&Cdrom>,
    vm: &Vm,
    seen: &Seen,
) -> Result<Option<String>, Failure> {
    let (path, drive) = (format!("spec.cdroms.{slot}"), Drive::parse(held.unwrap_or("none,media=cdrom")));
    if !is_slot(slot) || slot.starts_with("virtio") {
        return Err(Failure::invalid(path, "expected ide0-3, sata0-5 or scsi0-30"));
    }
    if !drive.is_cd() || drive.is_cloud_init() {
        return Err(Failure::invalid(path, "this slot holds a disk or the cloud-init drive"));
    }
    let Some(cdrom) = cdrom else { return Ok(None) };
    let image =
        cdrom.image.as_ref().map(String::as_str).over(Some(drive.volume())).unwrap_or(EMPTY).to_owned();
    if image == drive.volume() {
        return Ok(Some(held.map_or_else(|| drive.to_string(), String::from)));
    }
    // A `,` would start another property of the drive.
    if cdrom.image.value().is_some() && (!image.contains(":iso/") || image.contains([',', '='])) {
        return Err(Failure::invalid(
            format_args!("{path}.image"),
            "expected an ISO image such as local:iso/rescue.iso",
        ));
    }
    if seen.missing.media.contains(&image) {
        return Err(Failure::new(Code::NotFound, format_args!("{path}.image: {} has no {image}", vm.node)));
    }
    Ok(Some(drive.without(&["size"]).with_option("file", Some(image)).to_string()))
}

pub(super) fn check(spec: &VmSpec, edit: &Edit, after: &Config) -> Result<(), Failure> {
    let is_device = |key: &&String| {
        after.get(key).is_some() && (is_slot(key) || nic_index(key).is_some() || is_passed_through(key))
    };
    let is_touched = |key: &&String| edit.names("boot") || edit.delete.contains(*key);
    match spec.boot_order.iter().flatten().filter(is_touched).find(|key| !is_device(key)) {
        Some(key) => Err(Failure::invalid(
            "spec.boot_order",
            format_args!("the VM has no disk, CD drive or NIC {key}"),
        )),
        None => Ok(()),
    }
}
