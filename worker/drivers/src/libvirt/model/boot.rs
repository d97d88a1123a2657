//! What a domain boots from. Either its devices have a `<boot order>`, or `<os>` lists kinds of device.

use vmjobs_schemas::spec::Firmware;

use super::{
    definition::Definition,
    devices::Drive,
    xml::{Element, Paths},
};
use crate::common::qemu;

impl Definition {
    /// The disk that the firmware tries first. `None` if the guest may boot from anything else.
    pub fn boot_disk(&self) -> Option<Drive<'_>> {
        let is_empty = |device: &Element| Drive(device).is_removable() && Drive(device).source().is_none();
        let first = self.boot_order().into_iter().find(|device| !is_empty(device));
        first.filter(|device| is_disk(device) && !self.bypasses_boot_order()).map(Drive)
    }

    /// Whether the firmware is offered nothing that could hold a system but NICs and removable media.
    pub fn has_no_system(&self) -> bool {
        let is_no_disk = |it: &Element| it.name == "interface" || (it.name == "disk" && !is_disk(it));
        !self.bypasses_boot_order() && self.boot_order().into_iter().all(is_no_disk)
    }

    /// Puts the disk in `slot` before every other disk, or first of all if the order has none.
    pub fn boot_from(&mut self, slot: &str) {
        let Some(disk) = self.disk(slot).filter(|_| self.boot_disk().is_none_or(|it| it.slot() != slot))
        else {
            return;
        };
        let mut order = self.boot_order();
        order.retain(|device| *device != disk.0 && !Drive(device).is_seed());
        order.insert(order.iter().position(|device| is_disk(device)).unwrap_or(0), disk.0);
        self.set_boot_order(&Vec::from_iter(order.into_iter().cloned()));
    }

    /// The order by the names that a spec has for its devices. `None` if that cannot say it.
    pub fn boot_names(&self) -> Option<Vec<String>> {
        let named = self.bootable();
        let name =
            |device: &Element| named.iter().find(|(_, it)| *it == device).map(|(name, _)| name.clone());
        let names: Vec<_> = self.boot_order().into_iter().map(name).collect::<Option<_>>()?;
        Some(names).filter(|names| !names.is_empty() && !self.bypasses_boot_order())
    }

    /// Its disks, CD drives and NICs, by name.
    pub fn bootable(&self) -> Vec<(String, &Element)> {
        let drives = self.disks().chain(self.cdroms()).map(|drive| (drive.slot(), drive.0));
        drives.chain(self.nics().into_iter().map(|nic| (nic.name, nic.element))).collect()
    }

    pub fn firmware(&self) -> Firmware {
        let is = |path: &str, value: &str| self.0.value(path).as_deref() == Some(value);
        let mut features = self.0.find("os/firmware").into_iter().flat_map(Element::children);
        let has_keys = match features.find(|it| it.attribute("name") == Some("enrolled-keys")) {
            Some(feature) => feature.attribute("enabled") == Some("yes"),
            // As Debian and Red Hat name the variables that have them.
            None => {
                self.nvram_template().is_some_and(|path| path.contains(".ms.") || path.contains(".secboot."))
            }
        };
        match (is("os/@firmware", "efi") || is("os/loader/@type", "pflash"), has_keys) {
            (false, _) => Firmware::Bios,
            (true, false) => Firmware::Uefi,
            (true, true) => Firmware::UefiSecure,
        }
    }

    pub fn set_boot_order(&mut self, order: &[Element]) {
        // libvirt takes only one of the two forms.
        self.0.unset("os/boot");
        for device in self.0.entry("devices").children_mut() {
            match order.iter().position(|listed| listed == device) {
                Some(position) => device.set("boot/@order", position + 1),
                None => device.unset("boot"),
            }
        }
    }

    pub fn bypasses_boot_order(&self) -> bool {
        self.0.value("os/kernel").is_some() || qemu::may_choose_boot(self.qemu_arguments())
    }

    /// The devices that the firmware is offered.
    fn boot_order(&self) -> Vec<&Element> {
        let order = |device: &Element| device.number::<u32>("boot/@order");
        let devices = self.0.find("devices").into_iter().flat_map(Element::children);
        let mut listed: Vec<_> = devices.filter(|device| order(device).is_some()).collect();
        if !listed.is_empty() {
            listed.sort_by_key(|device| order(device));
            return listed;
        }
        // libvirt offers the first of each kind.
        let kinds = self.0.find("os").into_iter().flat_map(Element::children);
        let kinds: Vec<_> =
            kinds.filter(|it| it.name == "boot").filter_map(|it| it.attribute("dev")).collect();
        let first_of = |kind: &str| match kind {
            "hd" => self.devices("disk").find(|it| !Drive(it).is_removable()),
            "network" => self.devices("interface").next(),
            "fd" => self.devices("disk").find(|it| it.attribute("device") == Some("floppy")),
            kind => self.devices("disk").find(|it| it.attribute("device") == Some(kind)),
        };
        kinds.iter().copied().chain(kinds.is_empty().then_some("hd")).filter_map(first_of).collect()
    }
}

fn is_disk(device: &Element) -> bool {
    device.name == "disk" && Drive(device).is_disk()
}
