//! Disks and CD drives, and whose volumes they are.

use std::fmt;

use vmjobs_schemas::Size;

use super::{keys::is_true, properties::Properties};

/// What is in a disk slot, or what a write asks to be put there.
#[derive(Clone, Debug)]
pub struct Drive(Properties);

impl Drive {
    const GIB: f64 = (1_u64 << 30) as f64;

    pub fn parse(text: &str) -> Self {
        Self(Properties::parse("drive", text))
    }

    /// Asks for a new, empty volume.
    pub fn allocate(storage: &str, size: Size, format: Option<&str>) -> String {
        let mut drive = Self::parse(&format!("{storage}:{}", size.bytes() as f64 / Self::GIB));
        drive.0.put("format", format);
        drive.to_string()
    }

    /// Asks for a copy of `source` in place of this drive's volume, with this drive's options.
    pub fn import(mut self, storage: &str, source: &str, format: Option<&str>) -> String {
        self.0.put("size", None::<&str>);
        self.0.put("format", format);
        self.0.put("file", Some(format!("{storage}:0")));
        self.0.put("import-from", Some(source));
        self.0.to_string()
    }

    /// The same drive, as a copy on `storage` will read.
    pub fn moved_to(mut self, storage: &str) -> String {
        let name = self.volume().split_once(':').map(|(_, name)| format!("{storage}:{name}"));
        self.0.put("file", name);
        self.0.to_string()
    }

    pub fn with_size(mut self, size: Size) -> Self {
        self.0.put("size", Some(size.bytes()));
        self
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.0.get(name)
    }

    pub fn with_option(mut self, name: &str, value: Option<impl ToString>) -> Self {
        self.0.put(name, value);
        self
    }

    /// Without the options whose names begin with any of `families`.
    pub fn without(mut self, families: &[&str]) -> Self {
        self.0.retain(|name| !families.iter().any(|family| name.starts_with(family)));
        self
    }

    /// The volume that a write asks to have copied.
    pub fn imported_from(&self) -> Option<&str> {
        self.0.get("import-from")
    }

    pub fn volume(&self) -> &str {
        self.0.get("file").unwrap_or_default()
    }

    /// The format, where the volume is a file that is named for it.
    pub fn format(&self) -> Option<&str> {
        self.volume()
            .rsplit_once('.')
            .map(|(_, extension)| extension)
            .filter(|it| ["raw", "qcow2", "vmdk"].contains(it))
    }

    /// `None` for a device of the host.
    pub fn storage(&self) -> Option<&str> {
        self.volume().split_once(':').map(|(storage, _)| storage).filter(|storage| !storage.starts_with('/'))
    }

    /// The VM that the volume belongs to, whose id is part of its name. Proxmox frees it with no other VM.
    pub fn owner(&self) -> Option<u32> {
        self.storage()?;
        let path: Vec<_> = self.volume().split([':', '/']).collect();
        match path[..] {
            // On directory storage it is the folder that counts, and the file may have any name.
            [_, .., folder, _] if folder.bytes().all(|digit| digit.is_ascii_digit()) => folder.parse().ok(),
            [.., name] => {
                let rest = name.strip_prefix("vm-").or(name.strip_prefix("base-"))?;
                rest.split('-').next()?.parse().ok()
            }
            [] => None,
        }
    }

    /// Whether `other` is this volume too: with or without a linked clone's base, or by its path on the host.
    pub fn is_also(&self, other: &Self) -> bool {
        let [name, other_name] = [self, other].map(|drive| drive.volume().rsplit([':', '/']).next());
        let is_same_place = self.storage() == other.storage() && self.owner() == other.owner();
        name == other_name && (is_same_place || other.storage().is_none())
    }

    /// Whether this asks for a new volume.
    pub fn is_request(&self) -> bool {
        self.volume()
            .split_once(':')
            .is_some_and(|(_, name)| name == "cloudinit" || name.parse::<f64>().is_ok())
    }

    /// Whether it is a template's volume, which linked clones can be based on.
    pub fn is_base(&self) -> bool {
        self.volume().rsplit([':', '/']).next().is_some_and(|name| name.starts_with("base-"))
    }

    /// Whether it holds only what differs from a template's volume.
    pub fn is_linked(&self) -> bool {
        self.volume()
            .split_once(':')
            .is_some_and(|(_, path)| path.rsplit('/').skip(1).any(|it| it.starts_with("base-")))
    }

    /// Whether somebody has vouched that each node has this device.
    pub fn is_marked_shared(&self) -> bool {
        self.0.get("shared").is_some_and(is_true)
    }

    pub fn is_cd(&self) -> bool {
        self.0.get("media") == Some("cdrom") || self.is_cloud_init()
    }

    /// Whether it is a CD drive that may have something to boot from in it.
    pub fn has_medium(&self) -> bool {
        self.is_cd() && !self.is_cloud_init() && self.volume() != "none"
    }

    pub fn is_cloud_init(&self) -> bool {
        let name = self.volume().rsplit([':', '-']).next().unwrap_or_default();
        matches!(name, "cloudinit" | "cloudinit.qcow2" | "cloudinit.raw" | "cloudinit.vmdk")
    }

    /// `None` until an import has been made.
    pub fn size(&self) -> Option<Size> {
        let bytes = match self.0.get("size") {
            Some(size) => {
                let unit =
                    ["K", "M", "G", "T"].iter().position(|unit| size.ends_with(unit)).map_or(0, |n| n + 1);
                size.trim_end_matches(['K', 'M', 'G', 'T']).parse::<f64>().ok()?
                    * (1_u64 << (10 * unit)) as f64
            }
            None => self.volume().split_once(':')?.1.parse::<f64>().ok()? * Self::GIB,
        };
        (bytes >= 1.0).then(|| Size::from_bytes(bytes as u64))
    }
}

impl fmt::Display for Drive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
