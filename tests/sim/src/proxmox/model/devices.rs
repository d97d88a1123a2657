//! Disks and NICs, as a configuration spells them.

use std::{collections::BTreeMap, fmt};

use super::{
    formats,
    property::{self, Checked, Kind, MISSING, Properties, ensure, fits},
};

#[derive(Clone, Default)]
pub struct Drive {
    /// A volume id, `none`, or a request for a new volume such as `ceph:8`.
    pub file: String,
    pub options: Properties,
}

impl Drive {
    /// Reads a value that was checked, or seeded.
    pub fn read(text: &str) -> Self {
        Self::parse(text, |_| Some(Kind::ANY)).unwrap_or_default()
    }

    pub fn check(bus: &str, text: &str) -> Checked {
        Self::parse(text, |key| drive_option(bus, key)).map(drop)
    }

    /// Reads a checked value, and spells its booleans as Proxmox stores them.
    pub fn normalised(bus: &str, text: &str) -> Self {
        Self::parse(text, |key| drive_option(bus, key)).unwrap_or_default()
    }

    fn parse(text: &str, kind_of: impl Fn(&str) -> Option<Kind>) -> Checked<Self> {
        let mut options = property::split(text, "file")?;
        let file = options.remove("file").or_else(|| options.remove("volume"));
        let file = file.ok_or_else(|| format!("format error\nfile: {MISSING}"))?;
        let plausible = file.contains(':') || file.starts_with('/') || matches!(&*file, "none" | "cdrom");
        ensure(plausible, || {
            format!("format error\nfile: invalid format - unable to parse volume ID '{file}'")
        })?;
        property::check_all(&mut options, kind_of)?;
        Ok(Self { file, options })
    }

    pub fn storage(&self) -> Option<&str> {
        self.file.split_once(':').map(|(storage, _)| storage)
    }

    /// The size asked for, if this is a request for a new volume.
    pub fn requested_bytes(&self) -> Option<u64> {
        property::parse_size(&format!("{}G", self.file.split_once(':')?.1))
    }

    pub fn is_cloud_init(&self) -> bool {
        self.file.trim_end_matches(".qcow2").ends_with("cloudinit")
    }

    pub fn is_cdrom(&self) -> bool {
        self.option("media") == Some("cdrom") || self.is_cloud_init()
    }

    /// Whether it is a disk or a cloud-init drive, and so lives and dies with its VM.
    pub fn is_vm_volume(&self) -> bool {
        self.storage().is_some() && (self.is_cloud_init() || !self.is_cdrom())
    }

    pub fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    pub fn size(&self) -> Option<u64> {
        property::parse_size(self.option("size")?)
    }

    pub fn set_size(&mut self, bytes: u64) {
        self.options.insert("size".into(), property::print_size(bytes));
    }
}

impl fmt::Display for Drive {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&property::print(&self.file, &self.options))
    }
}

fn drive_option(bus: &str, key: &str) -> Option<Kind> {
    Some(match (bus, key) {
        (_, "size") => Kind::Format(formats::size),
        (_, "import-from") => Kind::ANY,
        (_, "format") => Kind::OneOf(&["raw", "qcow", "qed", "qcow2", "vmdk", "cloop"]),
        ("efidisk", "efitype") => Kind::OneOf(&["2m", "4m"]),
        ("efidisk", "pre-enrolled-keys") => Kind::Flag,
        ("efidisk", "ms-cert") | ("tpmstate", "version") => Kind::ANY,
        ("efidisk" | "tpmstate", _) => return None,
        (_, "backup" | "detect_zeroes" | "replicate" | "shared" | "snapshot") => Kind::Flag,
        (_, "aio") => Kind::OneOf(&["native", "threads", "io_uring"]),
        (_, "cache") => Kind::OneOf(&["none", "writethrough", "writeback", "unsafe", "directsync"]),
        (_, "discard") => Kind::OneOf(&["ignore", "on"]),
        (_, "media") => Kind::OneOf(&["cdrom", "disk"]),
        (_, "rerror" | "werror") => Kind::OneOf(&["enospc", "ignore", "report", "stop"]),
        (_, "serial") => Kind::Format(|text| Kind::Text(60).check(text).and(formats::url_encoded(text))),
        ("scsi" | "virtio", "iothread" | "ro") | ("scsi", "scsiblock") => Kind::Flag,
        ("scsi" | "sata" | "ide", "ssd") => Kind::Flag,
        ("scsi" | "sata" | "ide", "wwn") | ("scsi", "product" | "vendor") | ("ide", "model") => Kind::ANY,
        ("scsi", "queues") => Kind::Integer(2, i64::MAX),
        _ if fits!(key, "(bps|iops)(_rd|_wr)?(_max_length)?|iops(_rd|_wr)?_max") => Kind::COUNT,
        _ if fits!(key, "mbps(_rd|_wr)?(_max)?") => Kind::RATE,
        _ => return None,
    })
}

#[rustfmt::skip]
const NIC_MODELS: &[&str] = &[
    "e1000", "e1000-82540em", "e1000-82544gc", "e1000-82545em", "e1000e", "i82551", "i82557b", "i82559er",
    "ne2k_isa", "ne2k_pci", "pcnet", "rtl8139", "virtio", "vmxnet3",
];

/// The zone in which privileges on a node's own bridges are granted.
pub const LOCAL_ZONE: &str = "localnetwork";
/// The bridges and SDN vnets that a node starts with, each with its zone.
pub const BRIDGES: [(&str, &str); 3] = [("vmbr0", LOCAL_ZONE), ("vmbr1", LOCAL_ZONE), ("vnet0", "zone0")];

/// That of a bridge for which none is set.
pub const USUAL_MTU: u32 = 1500;

/// Where privileges on a bridge or vnet are granted.
pub fn bridge_path(bridge: &str) -> String {
    let zone = BRIDGES.iter().find(|(name, _)| *name == bridge).map_or(LOCAL_ZONE, |(_, zone)| zone);
    format!("/sdn/zones/{zone}/{bridge}")
}

#[derive(Default)]
pub struct Nic {
    pub model: String,
    pub mac: Option<String>,
    pub options: Properties,
}

impl Nic {
    /// Reads a value that was checked, or seeded.
    pub fn read(text: &str) -> Self {
        Self::parse(text).unwrap_or_default()
    }

    pub fn parse(text: &str) -> Checked<Self> {
        let mut options = property::split(text, "model")?;
        if let Some((model, mac)) = NIC_MODELS.iter().find_map(|model| options.remove_entry(*model)) {
            options.extend([("model".to_owned(), model), ("macaddr".to_owned(), mac)]);
        }
        property::check_all(&mut options, |key| match key {
            "model" => Some(Kind::OneOf(NIC_MODELS)),
            "macaddr" => Some(Kind::Format(unicast_mac)),
            "bridge" => Some(Kind::Format(|name| {
                ensure(fits!(name, r"[-_.\w]+"), || format!("invalid bridge id '{name}'"))
            })),
            "firewall" | "link_down" => Some(Kind::Flag),
            "mtu" => Some(Kind::Integer(1, 65_520)),
            "queues" => Some(Kind::Integer(0, 64)),
            "rate" => Some(Kind::RATE),
            "tag" => Some(Kind::Integer(1, 4094)),
            "trunks" => Some(Kind::ANY),
            _ => None,
        })?;
        let model = options.remove("model").ok_or_else(|| format!("format error\nmodel: {MISSING}"))?;
        Ok(Self { model, mac: options.remove("macaddr"), options })
    }

    /// Its bridge, if there is no such thing. Proxmox stores any name, and notices only when it connects the NIC.
    pub fn missing_bridge(&self, bridges: &BTreeMap<&str, u32>) -> Option<&str> {
        self.options.get("bridge").map(String::as_str).filter(|bridge| !bridges.contains_key(bridge))
    }

    /// Its MTU and its bridge's, if that is less. Proxmox compares them only as it makes the device.
    pub fn excess_mtu(&self, bridges: &BTreeMap<&str, u32>) -> Option<(u32, u32)> {
        let mtu = self.options.get("mtu").filter(|_| self.model == "virtio")?.parse().ok()?;
        Some((mtu, *bridges.get(self.options.get("bridge")?.as_str())?)).filter(|(mtu, most)| mtu > most)
    }

    /// Whether changing this NIC into `new` means unplugging it.
    pub fn needs_replug(&self, new: &Self) -> bool {
        let differs = |key: &str| self.options.get(key) != new.options.get(key);
        self.model != new.model || self.mac != new.mac || differs("queues") || differs("mtu")
    }
}

impl fmt::Display for Nic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let head = self.mac.as_ref().map_or(self.model.clone(), |mac| format!("{}={mac}", self.model));
        out.write_str(&property::print(&head, &self.options))
    }
}

fn unicast_mac(text: &str) -> Checked {
    let valid = fits!(text, "[0-9a-fA-F][02468aceACE](:[0-9a-fA-F]{2}){5}");
    ensure(valid, || "value does not look like a valid unicast MAC address")
}
