//! Volumes, and the names by which the driver knows those that it made.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

const TAG_LENGTH: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Qcow2,
    Raw,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Qcow2 => "qcow2",
            Self::Raw => "raw",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub pool: String,
    pub name: String,
    pub path: String,
    /// What its pool knows it by. That is only the path, unless the device has an id of its own.
    pub key: String,
    pub capacity: u64,
    /// What libvirt has guessed from its first bytes.
    pub format: String,
    /// The bytes that it takes up.
    pub allocation: u64,
    /// When it was last written, in seconds and nanoseconds. `None` unless it is a file.
    pub modified: Option<(u64, u32)>,
}

impl Volume {
    /// Whether another host's volume is this very device. Each host may have one of its own at the same path.
    pub fn is_same_device(&self, other: &Self) -> bool {
        let is_id = !self.key.is_empty() && !self.key.starts_with('/') && self.key != self.path;
        is_id && (&self.key, self.capacity) == (&other.key, other.capacity)
    }
}

/// It is in the name of every volume that the run with this marker makes, and of no other.
pub fn tag(marker: Uuid) -> String {
    Uuid::new_v5(&marker, b"volume").simple().to_string()[..TAG_LENGTH].into()
}

pub fn disk_name(vm: &str, slot: &str, marker: Uuid, format: Format) -> String {
    format!("{}-{slot}-{}.{}", plain(vm), tag(marker), format.name())
}

pub fn is_made_by(path: &str, marker: Uuid) -> bool {
    stem(path).is_some_and(|stem| stem.ends_with(&format!("-{}", tag(marker))))
}

/// Whether [`disk_name`] could have given `name` to a disk of a VM called `vm`.
pub fn is_named_after(name: &str, vm: &str) -> bool {
    vm_in(name).is_some_and(|found| found == plain(vm))
}

/// The VM in a name that [`disk_name`] could have given.
pub fn vm_in(name: &str) -> Option<&str> {
    match stem(name)?.rsplitn(3, '-').collect::<Vec<_>>()[..] {
        [tag, _slot, vm] if tag.len() == TAG_LENGTH && tag.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
            Some(vm)
        }
        _ => None,
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn stem(name: &str) -> Option<&str> {
    name.strip_suffix(".qcow2").or(name.strip_suffix(".raw"))
}

fn plain(vm: &str) -> String {
    vm.chars().take(64).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}
