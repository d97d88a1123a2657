//! Property strings, such as `virtio=BC:24:11:00:00:01,bridge=vmbr0`. A write replaces the whole
//! string, so whatever the job does not name is carried over.

use std::{collections::BTreeMap, fmt};

use vmjobs_schemas::Size;

use super::nic_index;

pub const NIC_MODELS: [&str; 14] = [
    "virtio",
    "e1000",
    "e1000e",
    "e1000-82540em",
    "e1000-82544gc",
    "e1000-82545em",
    "i82551",
    "i82557b",
    "i82559er",
    "ne2k_isa",
    "ne2k_pci",
    "pcnet",
    "rtl8139",
    "vmxnet3",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    /// The property that may be written without its name.
    bare: &'static str,
    values: BTreeMap<String, String>,
}

impl Properties {
    /// Reads the value of the configuration key `key`.
    pub fn parse(key: &str, text: &str) -> Self {
        let bare = match key {
            "cpu" => "cputype",
            "memory" => "current",
            "agent" => "enabled",
            _ if nic_index(key).is_some() => "model",
            _ => "file",
        };
        let mut properties = Self { bare, values: BTreeMap::new() };
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            match part.split_once('=').unwrap_or((bare, part)) {
                (model, mac) if NIC_MODELS.contains(&model) => {
                    properties.put("model", Some(model));
                    properties.put("macaddr", Some(mac.to_uppercase()));
                }
                ("macaddr", mac) => properties.put("macaddr", Some(mac.to_uppercase())),
                ("volume", volume) => properties.put("file", Some(volume)),
                (name, value) => properties.put(name, Some(value)),
            }
        }
        properties
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn put(&mut self, name: &str, value: Option<impl ToString>) {
        match value {
            Some(value) => self.values.insert(name.to_owned(), value.to_string()),
            None => self.values.remove(name),
        };
    }

    /// The text to store, or `None` if no property is left.
    pub fn text(&self) -> Option<String> {
        (!self.values.is_empty()).then(|| self.to_string())
    }
}

impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.values.clone();
        let first = rest.remove(self.bare).map(|value| match rest.remove("macaddr") {
            Some(mac) => format!("{value}={mac}"),
            None => value,
        });
        let parts: Vec<_> =
            first.into_iter().chain(rest.iter().map(|(name, value)| format!("{name}={value}"))).collect();
        f.write_str(&parts.join(","))
    }
}

/// What is in a disk slot, or what a write asks to be put there.
#[derive(Clone, Debug)]
pub struct Drive(Properties);

impl Drive {
    const GIB: f64 = (1_u64 << 30) as f64;

    pub fn parse(text: &str) -> Self {
        Self(Properties::parse("drive", text))
    }

    /// Asks for a new, empty volume.
    pub fn allocate(storage: &str, size: Size) -> String {
        format!("{storage}:{}", size.bytes() as f64 / Self::GIB)
    }

    /// Asks for a copy of `source` in place of this drive's volume, with this drive's options.
    pub fn import(mut self, storage: &str, source: &str) -> String {
        self.0.put("size", None::<&str>);
        self.0.put("format", None::<&str>);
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

    pub fn volume(&self) -> &str {
        self.0.get("file").unwrap_or_default()
    }

    /// `None` for a device of the host.
    pub fn storage(&self) -> Option<&str> {
        self.volume().split_once(':').map(|(storage, _)| storage).filter(|storage| !storage.starts_with('/'))
    }

    pub fn is_cd(&self) -> bool {
        self.0.get("media") == Some("cdrom") || self.is_cloud_init()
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
