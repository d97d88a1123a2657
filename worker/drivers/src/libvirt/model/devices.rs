//! A domain's drives and NICs.

use serde::{Deserialize, Serialize};

use super::{
    Format,
    xml::{Element, Paths},
};

/// Tells our cloud-init disk from a VM's own.
pub const SEED_SERIAL: &str = "vmjobs-cidata";

/// Where a disk's data is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Path(String),
    Volume {
        pool: String,
        name: String,
    },
    /// On the network, by its name there.
    Remote(String),
}

/// A `<disk>` of any kind.
#[derive(Clone, Copy, Debug)]
pub struct Drive<'a>(pub &'a Element);

/// A NIC, with the name that specs know it by.
#[derive(Clone, Debug)]
pub struct Interface<'a> {
    pub name: String,
    pub mac: String,
    pub element: &'a Element,
}

/// What a NIC is plugged into.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub network: Option<String>,
    pub vlan: Option<u16>,
    /// What it may send, in bytes a second.
    pub rate: Option<u64>,
    pub is_down: bool,
    pub filter: Option<String>,
}

/// A disk's totals a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub iops: Option<u64>,
    pub bytes: Option<u64>,
}

/// One that can be plugged into a running guest. It is journaled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    /// By slot.
    Disk(String),
    /// By MAC address.
    #[serde(rename = "card")]
    Nic(String),
}

impl Source {
    /// As a result gives it.
    pub fn name(&self) -> String {
        match self {
            Self::Path(name) | Self::Remote(name) => name.clone(),
            Self::Volume { pool, name } => format!("{pool}/{name}"),
        }
    }
}

/// Points a `<disk>` at a file with nothing below it.
pub fn point_at(disk: &mut Element, path: &str, format: &str) {
    ["source", "backingStore", "auth"].into_iter().for_each(|old| disk.unset(old));
    // By path, not by pool and name, which AppArmor's helper cannot follow.
    disk.set("@type", "file");
    disk.set("source/@file", path);
    disk.set("driver/@name", "qemu");
    disk.set("driver/@type", format);
}

/// `wanted`, as a guest that runs with `running` can be given it: its place in the boot order cannot change.
pub fn in_place_of(running: &Element, wanted: &Element) -> Element {
    let mut device = wanted.clone();
    device.unset("boot");
    running.find("boot").into_iter().for_each(|boot| device.push(boot.clone()));
    device
}

impl Drive<'_> {
    pub fn slot(self) -> String {
        self.0.value("target/@dev").unwrap_or_default()
    }

    pub fn is_seed(self) -> bool {
        self.0.value("serial").as_deref() == Some(SEED_SERIAL)
    }

    pub fn is_disk(self) -> bool {
        !self.is_seed() && !self.is_removable()
    }

    pub fn is_removable(self) -> bool {
        matches!(self.0.attribute("device"), Some("cdrom" | "floppy"))
    }

    pub fn is_cdrom(self) -> bool {
        self.0.attribute("device") == Some("cdrom") && !self.is_seed()
    }

    pub fn limits(self) -> Limits {
        Limits {
            iops: self.0.number("iotune/total_iops_sec"),
            bytes: self.0.number("iotune/total_bytes_sec"),
        }
    }

    /// The format that a copy of it keeps.
    pub fn format(self) -> Format {
        if self.is_raw() { Format::Raw } else { Format::Qcow2 }
    }

    /// The file that libvirt is copying it to, and whether that has caught up.
    pub fn mirror(self) -> Option<(String, bool)> {
        Some((self.0.value("mirror/source/@file")?, self.0.value("mirror/@ready").as_deref() == Some("yes")))
    }

    /// Whether the guest writes to a throwaway overlay, so that the source is only a base.
    pub fn is_transient(self) -> bool {
        self.0.find("transient").is_some()
    }

    pub fn is_raw(self) -> bool {
        self.0.value("driver/@type").is_none_or(|format| format == "raw")
    }

    pub fn is_encrypted(self) -> bool {
        self.0.find("encryption").or_else(|| self.0.find("source/encryption")).is_some()
    }

    /// Whether it is meant for this VM alone, and so a clone gets a copy.
    pub fn is_private(self) -> bool {
        self.is_disk() && self.is_written() && self.0.find("shareable").is_none()
    }

    /// Whether the guest can change it.
    pub fn is_written(self) -> bool {
        self.0.find("readonly").is_none()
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

    /// The last of its chain, if that may be layered on more. An empty `<backingStore/>` says that it is not.
    pub fn open_end(self) -> Option<Source> {
        let last = std::iter::successors(Some(self.0), |layer| layer.find("backingStore")).last()?;
        let format = last.value("driver/@type").or_else(|| last.value("format/@type"))?;
        Drive(last).source().filter(|_| format != "raw")
    }
}

impl Interface<'_> {
    pub fn model(&self) -> Option<String> {
        self.element.value("model/@type")
    }

    /// The bridge that it names itself. While it runs, a NIC on a network also shows the bridge behind that.
    pub fn bridge(&self) -> Option<String> {
        self.element.value("source/@bridge").filter(|_| self.element.value("source/@network").is_none())
    }

    /// The VLANs that the guest sees tagged. A spec cannot say this.
    pub fn trunk(&self) -> Option<Vec<u16>> {
        let vlan = self.element.find("vlan")?;
        let tags: Vec<u16> = vlan.children().filter_map(|tag| tag.number("@id")).collect();
        (vlan.attribute("trunk") == Some("yes") || tags.len() > 1).then_some(tags)
    }

    pub fn link(&self) -> Link {
        let is_user = self.element.attribute("type") == Some("user");
        let network = (self.element.value("source/@network"))
            .or_else(|| self.bridge().map(|bridge| format!("bridge:{bridge}")))
            .or_else(|| is_user.then(|| "user".into()));
        Link {
            network,
            vlan: self.element.number("vlan/tag/@id").filter(|_| self.trunk().is_none()),
            rate: self
                .element
                .number("bandwidth/outbound/@average")
                .map(|kilobytes: u64| kilobytes.saturating_mul(1000)),
            is_down: self.element.value("link/@state").as_deref() == Some("down"),
            filter: self.element.value("filterref/@filter"),
        }
    }
}
