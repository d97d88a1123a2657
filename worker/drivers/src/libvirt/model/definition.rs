//! What a domain's XML says, in the terms of a spec.

use std::collections::BTreeMap;

use uuid::Uuid;
use vmjobs_schemas::Failure;

use super::{
    devices::{Device, Drive, Interface, point_at},
    xml::{self, Element, Paths},
};

/// The processor model that libvirt fills in on x86.
pub const DEFAULT_CPU: &str = "qemu64";

/// A `<domain>`: as it runs, or as it will next start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition(pub Element);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topology {
    pub sockets: u32,
    pub cores: u32,
    pub threads: u32,
}

impl Definition {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        xml::parse(text).map(Self)
    }

    pub fn uuid(&self) -> Option<Uuid> {
        self.0.number("uuid")
    }

    pub fn name(&self) -> String {
        self.0.value("name").unwrap_or_default()
    }

    /// The number of this run of the domain, which a restart changes. `None` if it is off.
    pub fn run(&self) -> Option<u32> {
        self.0.number("@id")
    }

    pub fn description(&self) -> Option<String> {
        self.0.value("description").filter(|text| !text.is_empty())
    }

    pub fn cpus(&self) -> u32 {
        self.0.number("vcpu").unwrap_or(1)
    }

    pub fn online_cpus(&self) -> u32 {
        self.0.number("vcpu/@current").unwrap_or(self.cpus())
    }

    pub fn topology(&self) -> Topology {
        let count = |name: &str| self.0.number(&format!("cpu/topology/@{name}"));
        // Without a topology, libvirt gives each processor a socket.
        Topology {
            sockets: count("sockets").unwrap_or(self.cpus()),
            cores: count("cores").unwrap_or(1),
            threads: count("threads").unwrap_or(1),
        }
    }

    pub fn cpu_model(&self) -> Option<String> {
        match self.0.value("cpu/@mode").as_deref() {
            Some("host-passthrough") => Some("host".into()),
            Some("custom") | None => self.0.value("cpu/model"),
            Some(mode) => Some(mode.into()),
        }
    }

    /// In bytes. libvirt prints every amount in KiB.
    pub fn max_memory(&self) -> u64 {
        self.0.number::<u64>("memory").unwrap_or_default().saturating_mul(1024)
    }

    pub fn memory(&self) -> u64 {
        let current = self.0.number::<u64>("currentMemory").filter(|_| self.has_balloon());
        current.map_or(self.max_memory(), |kib| kib.saturating_mul(1024))
    }

    pub fn has_balloon(&self) -> bool {
        self.0.value("devices/memballoon/@model").is_some_and(|model| model != "none")
    }

    pub fn has_ceiling(&self) -> bool {
        self.memory() < self.max_memory() || self.notes().has_ceiling
    }

    pub fn devices(&self, kind: &'static str) -> impl Iterator<Item = &Element> {
        self.0.find("devices").into_iter().flat_map(Element::children).filter(move |it| it.name == kind)
    }

    /// Everything with a slot: disks, the seed, and CD-ROM and floppy drives.
    pub fn drives(&self) -> impl Iterator<Item = Drive<'_>> {
        self.devices("disk").map(Drive)
    }

    pub fn disks(&self) -> impl Iterator<Item = Drive<'_>> {
        self.drives().filter(|drive| drive.is_disk())
    }

    pub fn disk(&self, slot: &str) -> Option<Drive<'_>> {
        self.disks().find(|disk| disk.slot() == slot)
    }

    pub fn cdroms(&self) -> impl Iterator<Item = Drive<'_>> {
        self.drives().filter(|drive| drive.is_cdrom())
    }

    pub fn cdrom(&self, slot: &str) -> Option<Drive<'_>> {
        self.cdroms().find(|drive| drive.slot() == slot)
    }

    pub fn drive_mut(&mut self, slot: &str) -> Option<&mut Element> {
        self.0
            .entry("devices")
            .children_mut()
            .find(|device| device.name == "disk" && Drive(device).slot() == slot)
    }

    pub fn has(&self, kind: &'static str) -> bool {
        self.devices(kind).next().is_some()
    }

    /// The path of the file that holds its UEFI variables.
    pub fn nvram(&self) -> Option<String> {
        let path = self.0.value("os/nvram/source/@file").or_else(|| self.0.value("os/nvram"))?;
        Some(path.trim().to_owned()).filter(|path| !path.is_empty())
    }

    /// The path of the file that libvirt copies its UEFI variables from if it has none.
    pub fn nvram_template(&self) -> Option<String> {
        self.0.value("os/nvram/@template")
    }

    /// What it passes to QEMU itself.
    pub fn qemu_arguments(&self) -> impl Iterator<Item = &str> {
        let lists = self.0.children().filter(|it| it.name.ends_with(":commandline"));
        let arguments = lists.flat_map(Element::children).filter(|it| it.name.ends_with(":arg"));
        arguments.filter_map(|it| it.attribute("value"))
    }

    /// The path of the cloud-init volume.
    pub fn seed(&self) -> Option<String> {
        self.drives().find(|drive| drive.is_seed())?.0.value("source/@file")
    }

    /// Its channel to the guest agent.
    pub fn agent(&self) -> Option<&Element> {
        self.devices("channel")
            .find(|it| it.value("target/@name").as_deref() == Some("org.qemu.guest_agent.0"))
    }

    /// Whether the host is on the same network as a NIC, and so may have a lease or an ARP entry for it.
    pub fn is_seen_by_host(&self) -> bool {
        self.devices("interface")
            .any(|it| matches!(it.attribute("type"), Some("network" | "bridge" | "ethernet")))
    }

    /// A NIC that has no name yet takes the first free one of `net0`, `net1`, ….
    pub fn nics(&self) -> Vec<Interface<'_>> {
        let mac = |element: &Element| element.value("mac/@address").unwrap_or_default();
        let mut names = self.notes().nics;
        names.retain(|noted, _| self.devices("interface").any(|element| mac(element) == *noted));
        let mut free =
            (0..).map(|number| format!("net{number}")).filter(|it| !names.values().any(|n| n == it));
        let nic = |element| {
            let name = names.get(&mac(element)).cloned().or_else(|| free.next()).unwrap_or_default();
            Interface { name, mac: mac(element), element }
        };
        self.devices("interface").map(nic).collect()
    }

    pub fn nic(&self, mac: &str) -> Option<Interface<'_>> {
        self.nics().into_iter().find(|nic| nic.mac == mac)
    }

    pub fn device(&self, device: &Device) -> Option<&Element> {
        match device {
            Device::Disk(slot) => self.disk(slot).map(|disk| disk.0),
            Device::Nic(mac) => self.nic(mac).map(|nic| nic.element),
        }
    }

    pub fn set_description(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.0.set("description", text),
            None => self.0.unset("description"),
        }
    }

    /// Gives each drive whose path is a key of `moved` the new one. A disk's name says its format there.
    pub fn move_files(&mut self, moved: &BTreeMap<String, String>) {
        for drive in self.0.entry("devices").children_mut().filter(|device| device.name == "disk") {
            if let Some(path) = drive.value("source/@file").and_then(|old| moved.get(&old)) {
                let format = if Drive(drive).is_seed() || path.ends_with(".raw") { "raw" } else { "qcow2" };
                point_at(drive, path, format);
            }
        }
        self.note(|notes| notes.chores.iter_mut().for_each(|chores| chores.follow(moved)));
    }
}
