//! Property strings, such as `virtio=BC:24:11:00:00:01,bridge=vmbr0`. A write replaces the whole
//! string, so whatever the job does not name is carried over.

use std::{collections::BTreeMap, fmt};

use super::keys::nic_index;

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
            "boot" => "legacy",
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

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.values.values().map(String::as_str)
    }

    /// The MTU that a NIC needs of its bridge. 1 stands for the bridge's own, and other models than VirtIO ignore it.
    pub fn mtu(&self) -> Option<u32> {
        self.get("mtu")?.parse().ok().filter(|mtu| *mtu > 1 && self.get("model") == Some("virtio"))
    }

    pub fn put(&mut self, name: &str, value: Option<impl ToString>) {
        match value {
            Some(value) => self.values.insert(name.to_owned(), value.to_string()),
            None => self.values.remove(name),
        };
    }

    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.values.retain(|name, _| is_kept(name));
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
