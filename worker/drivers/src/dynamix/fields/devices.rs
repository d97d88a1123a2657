//! PCI devices, the CD drive and the boot order.

use vmjobs_engine::{BOOT, change};
use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::dynamix::{Cd, DynamixSpec},
};

use super::values::or_default;
use crate::dynamix::{draft::Draft, model::Compute, step::Write};

/// The platform orders kinds of device. Each one's name in a spec, and on the wire.
const BOOTABLE: [(&str, &str); 3] = [(BOOT, "hd"), ("cdrom", "cdrom"), ("network", "network")];

pub fn show(compute: &Compute, state: &mut VmSpec, block: &mut DynamixSpec) {
    let name = |kind: &String| BOOTABLE.iter().find(|it| it.1 == kind).map(|it| it.0.to_owned());
    state.boot_order =
        compute.boot_order.iter().map(name).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
    block.pci_devices = Patch::observed(compute.pci_devices.clone());
    block.cd = Patch::observed(compute.cd().filter(|id| *id != 0).map(|cdrom_id| Cd { cdrom_id }));
}

pub fn pci(draft: &mut Draft, block: &DynamixSpec) -> Result<(), Failure> {
    let Some(wanted) = or_default(&block.pci_devices) else { return Ok(()) };
    let unlisted = || {
        Failure::unsupported(
            "spec.dynamix.pci_devices",
            "the platform will not list this compute's PCI devices",
        )
    };
    let held = draft.compute.pci_devices.clone().ok_or_else(unlisted)?;
    for (these, but_not, attached, verb) in
        [(&held, &wanted, false, "detach"), (&wanted, &held, true, "attach")]
    {
        for id in these.iter().filter(|id| !but_not.contains(id)) {
            draft.stop_for("dynamix.pci_devices");
            draft.push(Write::PciDevice { id: *id, attached }, format!("{verb} PCI device {id}"));
        }
    }
    Ok(())
}

/// Where the drive cannot be read, every job that names it changes the CD.
pub fn cd(draft: &mut Draft, block: &DynamixSpec) {
    let held = draft.compute.cd();
    let Some(image) = or_default(&block.cd.map(|cd| cd.cdrom_id)).filter(|image| held != Some(*image)) else {
        return;
    };
    let blind = held.is_none();
    if held != Some(0) {
        draft.push(Write::EjectCd { blind }, "eject the CD").traceless = blind;
    }
    if image != 0 {
        let insert = draft.push(Write::InsertCd { image }, format!("insert CD {image}"));
        insert.traceless = blind;
        insert.unseen.extend(blind.then(|| change("dynamix.cd.cdrom_id", (), image)));
    }
}

pub fn boot_order(draft: &mut Draft, spec: &VmSpec) -> Result<(), Failure> {
    let Some(names) = &spec.boot_order else { return Ok(()) };
    let kind = |name: &String| BOOTABLE.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    let unknown = || Failure::invalid("spec.boot_order", "may list `boot`, `cdrom` and `network`");
    let order = names.iter().map(kind).collect::<Option<_>>().ok_or_else(unknown)?;
    draft.ensure(Write::SetBootOrder { order }, "set the boot order");
    Ok(())
}
