//! What a domain's XML says, in the terms of a spec.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vmjobs_schemas::spec::CloudInit;

use super::xml::Element;

pub(super) const LABELS: &str = "urn:vmjobs:labels:1";
const NOTES: &str = "urn:vmjobs:notes:1";
/// Tells our cloud-init disk from a VM's own.
pub(super) const SEED_SERIAL: &str = "vmjobs-cidata";

/// A `<domain>`: as it runs, or as it will next start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Definition(pub Element);

/// What libvirt has no place for, kept in the domain's metadata. It is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Notes {
    /// Names the write that last defined the domain.
    pub stamp: String,
    /// Card names by MAC address, so that removing one card does not rename the others.
    pub nics: BTreeMap<String, String>,
    /// The memory ceiling stays, though memory may have reached it.
    pub has_ceiling: bool,
    /// What is in the seed, without its secrets.
    pub cloud_init: Option<CloudInit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Topology {
    pub sockets: u32,
    pub cores: u32,
    pub threads: u32,
}

/// Where a disk's data is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Path(String),
    Volume {
        pool: String,
        name: String,
    },
    /// On the network, by its name there.
    Remote(String),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Drive<'a>(pub &'a Element);

#[derive(Clone, Debug)]
pub(super) struct Card<'a> {
    pub name: String,
    pub mac: String,
    pub element: &'a Element,
}

/// What a card is plugged into.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Link {
    pub network: Option<String>,
    pub vlan: Option<u16>,
}

impl Definition {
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

    pub fn boot_disk(&self) -> Option<Drive<'_>> {
        self.disks().min_by_key(|disk| disk.0.number("boot/@order").unwrap_or(u32::MAX))
    }

    /// The path of the cloud-init volume.
    pub fn seed(&self) -> Option<String> {
        self.drives().find(|drive| drive.is_seed())?.0.value("source/@file")
    }

    /// A card that has no name yet takes the first free one of `net0`, `net1`, ….
    pub fn cards(&self) -> Vec<Card<'_>> {
        let mac = |element: &Element| element.value("mac/@address").unwrap_or_default();
        let mut names = self.notes().nics;
        names.retain(|noted, _| self.devices("interface").any(|element| mac(element) == *noted));
        let mut free =
            (0..).map(|number| format!("net{number}")).filter(|it| !names.values().any(|n| n == it));
        let card = |element| {
            let name = names.get(&mac(element)).cloned().or_else(|| free.next()).unwrap_or_default();
            Card { name, mac: mac(element), element }
        };
        self.devices("interface").map(card).collect()
    }

    pub fn card(&self, mac: &str) -> Option<Card<'_>> {
        self.cards().into_iter().find(|card| card.mac == mac)
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        let labels = self.metadata(LABELS).into_iter().flat_map(Element::children);
        labels.filter_map(|label| Some((label.value("@name")?, label.value("@value")?))).collect()
    }

    pub fn set_labels(&mut self, labels: &BTreeMap<String, String>) {
        self.set_metadata(LABELS, labels_element(labels, "vmjobs:"));
    }

    pub fn notes(&self) -> Notes {
        self.metadata(NOTES).and_then(|notes| serde_json::from_str(&notes.text()).ok()).unwrap_or_default()
    }

    pub fn note(&mut self, edit: impl FnOnce(&mut Notes)) {
        let mut notes = self.notes();
        edit(&mut notes);
        if notes != self.notes() {
            let mut element = Element::new("vmjobs:notes");
            element.set_text(serde_json::to_string(&notes).expect("notes have only text for keys"));
            self.set_metadata(NOTES, element);
        }
    }

    fn metadata(&self, uri: &str) -> Option<&Element> {
        self.0.find("metadata")?.children().find(|entry| entry.declares(uri))
    }

    fn set_metadata(&mut self, uri: &str, entry: Element) {
        let metadata = self.0.entry("metadata");
        metadata.remove(|old| old.declares(uri));
        metadata.push(entry.with("@xmlns:vmjobs", uri));
    }
}

pub(super) fn labels_element(labels: &BTreeMap<String, String>, prefix: &str) -> Element {
    let mut element = Element::new(&format!("{prefix}labels"));
    for (name, value) in labels {
        element.push(Element::new(&format!("{prefix}label")).with("@name", name).with("@value", value));
    }
    element
}

impl Drive<'_> {
    pub fn slot(self) -> String {
        self.0.value("target/@dev").unwrap_or_default()
    }

    pub fn is_seed(self) -> bool {
        self.0.value("serial").as_deref() == Some(SEED_SERIAL)
    }

    pub fn is_disk(self) -> bool {
        !self.is_seed() && !matches!(self.0.attribute("device"), Some("cdrom" | "floppy"))
    }

    /// Whether it is meant for this VM alone, and so is copied and deleted with it.
    pub fn is_private(self) -> bool {
        self.is_disk() && self.0.find("readonly").is_none() && self.0.find("shareable").is_none()
    }

    pub fn source(self) -> Option<Source> {
        let source = self.0.find("source")?;
        let volume = || Some(Source::Volume { pool: source.value("@pool")?, name: source.value("@volume")? });
        let path = || source.value("@file").or_else(|| source.value("@dev")).map(Source::Path);
        volume().or_else(path).or_else(|| source.value("@name").map(Source::Remote))
    }

    /// Its source, and the images below it as far as the XML names them.
    pub fn chain(self) -> impl Iterator<Item = Source> {
        let layers = std::iter::successors(Some(self.0), |layer| layer.find("backingStore"));
        layers.filter_map(|layer| Drive(layer).source())
    }
}

impl Card<'_> {
    pub fn model(&self) -> Option<String> {
        self.element.value("model/@type")
    }

    pub fn link(&self) -> Link {
        // While it runs, a card on a network is shown as the bridge behind it, and still names the network.
        let network =
            self.element.value("source/@network").or_else(|| match self.element.attribute("type") {
                Some("bridge") => {
                    self.element.value("source/@bridge").map(|bridge| format!("bridge:{bridge}"))
                }
                Some("user") => Some("user".into()),
                _ => None,
            });
        Link { network, vlan: self.element.number("vlan/tag/@id") }
    }
}
